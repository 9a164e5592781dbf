"""What a run keeps of its held-out rows, its rare classes and its files gives none of them away."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from torchrda import runs
from torchrda.lightning import DomainDataModule

QUICK = {"trainer.max_steps": 5}
RELEASED = Path(__file__).parent / "released/0.2.0"


@pytest.fixture
def stored_share(stored_tensors):
    """The share of some `values` that stand in a checkpoint, among its tensors of a number for each row."""

    def share(values, folder="run"):
        saved = [x for x in stored_tensors(folder) if x.ndim and len(x) == len(values)]
        numbers = torch.cat([x.double().flatten() for x in saved if x.is_floating_point()])
        return float(((values.double()[:, None] - numbers).abs().amin(1) < 1e-6).double().mean())

    return share


def fit(X, y, **settings):
    np.savez("source.npz", X=X, y=y)
    np.savez("target.npz", X=X[::2] + 0.1)
    files = {"data.source": "source.npz", "data.target": "target.npz"}
    return runs.fit("features", files | QUICK | settings, out="run")


def written(path):
    """All text in a file, also in the parts of a checkpoint."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_no_held_out_row_can_be_solved_for(stored_share):
    """With two columns and five classes, a row's scores determine it, and one margin nearly does."""
    y = np.arange(400) % 5
    X = np.random.default_rng(0).normal(size=(400, 2)) + 2 * y[:, None]
    run = fit(X, y)
    rows = DomainDataModule((X, y), X).held_out.inputs
    for model in run.model, run.reference:
        logits = model.predict(rows, domain="source")
        assert stored_share(logits[:, 0]) == 0 and stored_share(-logits.topk(2).values.diff()[:, 0]) < 0.05


def test_nor_can_a_regressions_held_out_row_or_label(stored_share):
    X = np.random.default_rng(0).normal(size=(400, 1))
    y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=400)
    run = fit(X, y, **{"data.task": "regression"})
    held = DomainDataModule((X, y), X, task="regression").held_out
    predicted, labels = run.model.predict(held.inputs, domain="source"), torch.tensor(held.labels)
    assert max(map(stored_share, (predicted, labels, (predicted - labels).abs()))) < 0.05


@pytest.mark.parametrize("rows", [1, 4])
def test_a_class_of_few_rows_is_neither_learnt_nor_named(rows, stored_tensors):
    y = np.array(["cold", "flu"] * 60 + ["kuru"] * rows + ["mumps"] * 5)
    X = np.random.default_rng(0).normal(size=(len(y), 30)) + 3 * (y == "flu")[:, None]
    X[y == "kuru", :3] = 9
    with pytest.warns(UserWarning, match="'kuru' has fewer than 5 rows"):
        run = fit(X, y)
    assert run.model.classes == ["cold", "flu", "mumps"] and "fewer than 5" in run.metrics["warnings"][0]
    assert not [path for path in run.folder.iterdir() if b"kuru" in written(path)]
    saved = [x.reshape(-1, 30) for x in stored_tensors() if x.shape[-1:] == (30,)]
    assert (torch.cat(saved).nan_to_num() - torch.tensor(X[y == "kuru"].mean(0))).abs().amax(1).min() > 2
    assert run.metrics["held_out"]["classes"][2]["recall"]["rows"] == 0  # all five rows had to train


def test_the_bound_counts_the_rows_of_such_classes_as_errors():
    y = np.concatenate([np.arange(700) % 2, 2 + np.arange(300) // 2])
    X = np.random.default_rng(0).normal(size=(1000, 4)) + 8 * (y % 2)[:, None]
    with pytest.warns(UserWarning, match="fewer than 5 rows"):
        metrics = fit(X, y, **{"bound.lam": 0}).metrics
    assert 0.2 < metrics["source_error"] < 0.4 and 0.2 < metrics["estimated_target_error"] < 0.5
    assert metrics["bound"]["value"] > 0.3


def test_a_source_of_such_classes_alone_is_refused():
    with pytest.raises(ValueError, match=r"fewer than 5 rows.*LambdaShiftClassifier"):
        fit(np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) // 4)


@pytest.mark.slow
def test_so_is_a_regression_with_too_few_held_out_rows_to_pool():
    with pytest.raises(ValueError, match="too few rows"):
        fit(np.random.default_rng(0).normal(size=(14, 2)), np.arange(14.0), **{"data.task": "regression"})


def assert_no_path(folder):
    for name in "model.ckpt", "report.html", "model.onnx":
        assert not (path := Path(folder, name)).exists() or b"alice" not in written(path), path


@pytest.mark.slow
def test_no_path_is_in_a_checkpoint_a_report_or_an_exported_model(files):
    (home := Path("alice smith")).mkdir()
    for name in "source", "target", "new":
        table = pd.read_csv(f"{name}.csv", dtype=str, keep_default_na=False)
        table.assign(label=["", *table.label[1:]]).to_csv(home / f"{name}.csv", index=False)
    settings = {"data.source": [home / "source.csv", home / "new.csv"], "data.target": home / "target.csv"}
    with pytest.warns(UserWarning, match="alice smith.* have no label"):
        run = runs.fit("table", settings | QUICK, out="run")
    run.export("run/model.onnx")
    later = run.adapt(home / "target.csv", out="later")
    scored = run.predict(home / "target.csv", probabilities=True).filter(like="probability")
    scored.assign(label=np.resize(["007", "NA", "=1+1"], 45)).to_csv(home / "scored.csv", index=False)
    assessed = runs.assess(home / "scored.csv", home / "scored.csv", out="assessed")
    for each in run, later, assessed:
        each = runs.load(each.folder)
        each.audit(each.ask(rows=5).assign(label="NA"))  # it still finds its target
        assert_no_path(each.folder)
    assert "1 rows of source.csv have no label" in Path("run/report.html").read_text(encoding="utf-8")


def test_nor_is_that_of_an_encoder_or_of_listed_images(tmp_path):
    encoder = shutil.copytree(RELEASED / "tiny_dinov2", tmp_path / "alice/tiny_dinov2")
    paths = [tmp_path / f"alice/{row}.png" for row in range(24)]
    for row, path in enumerate(paths):
        Image.new("RGB", (8, 8), (200 * (row % 2), row, 0)).save(path)
    pd.DataFrame({"path": paths, "label": np.arange(24) % 2}).to_csv("list.csv", index=False)
    settings = {"data.source": "list.csv", "data.target": "list.csv", "model.encoder": encoder}
    runs.fit("office", settings | QUICK, out="run")
    assert_no_path("run")
