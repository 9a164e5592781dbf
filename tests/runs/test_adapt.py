import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs

pytestmark = pytest.mark.slow

QUICK = {"trainer.max_steps": 10}
RELEASED = Path(__file__).parent / "released/0.1.0"


def batch(path, rows, gain=1.0, offset=0.0, seed=0):
    """Four classes, as a sensor with this gain and offset in every other column measures them."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 4
    X = 4 * np.eye(8)[2 * y] + rng.normal(size=(rows, 8))
    X[:, :4] = gain * X[:, :4] + offset
    np.savez(path, X=X, y=y)
    return X, y


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run whose source is gone, and the rows that it had."""
    folder = tmp_path_factory.mktemp("first")
    X = batch(folder / "source.npz", 800)[0]
    batch(folder / "march.npz", 300, seed=1)
    files = {"data.source": folder / "source.npz", "data.target": folder / "march.npz"}
    runs.fit("features", files | QUICK, out=folder / "run")
    (folder / "source.npz").unlink()
    return folder / "run", X


def test_it_follows_a_drifting_sensor_and_charts_the_batches(first, cli):
    before = {path: path.read_bytes() for path in first[0].iterdir()}
    batch("april.npz", 300, 2, 7, seed=2)
    batch("may.npz", 300, 3, 12, seed=3)
    assert "stood in" in " ".join(cli(f"adapt {first[0]} april.npz --probabilities").out.split())
    assert before == {path: path.read_bytes() for path in first[0].iterdir()}
    april = runs.load("runs/april")
    oracle = april.metrics["oracle"]
    assert oracle["accuracy"] > max(0.95, oracle["source_only_accuracy"] + 0.2) and oracle["bound_holds"]
    assert "out_of_range" in [each["code"] for each in april.metrics["alarms"]]
    written = pd.read_csv("runs/april/predictions.csv")
    assert "probability_3" in written
    assert april.predict("april.npz").prediction.tolist() == written.prediction.tolist()
    certificate = april.certify("april.npz")
    assert certificate.value == pytest.approx(april.metrics["bound"]["value"])
    assert "source-only model" in certificate.assumption
    with pytest.raises(ValueError, match="already seen"):
        april.certify("april.npz", rows="future")

    sheet = april.ask(rows=40)
    audit = april.audit(sheet.assign(label=sheet.id.astype(int) % 4))
    assert Path("runs/april/report.html").read_text().count("The batches so far") == 1
    may = april.adapt("may.npz", out="may")
    history = may.metrics["history"]
    assert [Path(each["batch"]).stem for each in history] == ["march", "april", "may"]
    assert history[0]["bound"] == json.loads(before[first[0] / "metrics.json"])["bound"]["value"]
    assert [each["audit"] for each in history] == [None, {"low": audit.low, "high": audit.high}, None]
    assert "3. " in Path("may/report.html").read_text().split('id="history"')[1].split("</section>")[0]

    # Nothing of the batches between carries over, and the new rows' labels change nothing.
    direct = runs.load(first[0]).adapt(np.load("may.npz")["X"], out="direct")
    assert Path("direct/predictions.csv").read_bytes() == Path("may/predictions.csv").read_bytes()
    assert direct.metrics["bound"] == may.metrics["bound"] and len(direct.ask(rows=5)) == 5


def test_on_office_it_gains_and_its_estimate_is_near_the_truth(real_data):
    source, target = (real_data("office31_resnet50") / f"{name}.npz" for name in ("dslr", "webcam"))
    domains = {"data.source": source, "data.target": source, "model.source_only": True}
    metrics = runs.fit("features", domains | QUICK, out="first").adapt(target).metrics
    assert metrics["oracle"]["accuracy"] > metrics["oracle"]["source_only_accuracy"]
    assert abs(metrics["estimated_target_error"] - (1 - metrics["oracle"]["accuracy"])) < 0.15


def test_a_checkpoint_holds_no_row_of_the_source(tmp_path, stored_tensors):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = np.hypot(X[:, 0], X[:, 1]) > 1.2  # a ring, which takes a kernel and so has landmarks
    np.savez("ring.npz", X=X, y=y.astype(int))
    files = {"data.source": "ring.npz", "data.target": "ring.npz", "model.source_only": True}
    run = runs.fit("features", files | QUICK, out="run")
    rows = torch.tensor(X).float()
    assert len(run.predictor.body.kernel.landmarks)
    forms = torch.cat([rows, run.predictor.body.components(rows)])
    saved = [x for x in stored_tensors() if x.shape[-1:] == (3,)]
    saved = torch.cat([x.reshape(-1, 3).float() for x in saved]).nan_to_num()
    assert len(saved) > 100 and (saved[:, None] - forms).abs().amax(2).min() > 1e-4


@pytest.mark.parametrize(
    ("config", "suffix", "more"),
    [
        ("table", ".csv", {"model.unknown": "other", "model.source_only": True}),
        ("text", "_reviews.csv", {}),
        ("signals", "_signals.npz", {"model.head": "qp"}),
        ("table", "_prices.csv", {"data.label": "price", "data.task": "regression"}),
    ],
)
def test_every_kind_of_input(config, suffix, more, files):
    domains = {"data.source": f"source{suffix}", "data.target": f"new{suffix}"}
    runs.fit(config, domains | QUICK | more, out="first")
    later = runs.load("first").adapt(f"target{suffix}", out="later")
    oracle = later.metrics["oracle"]
    assert oracle["rmse"] < 2 if "price" in suffix else oracle["accuracy"] > 0.85
    found = runs.load("later").predict(f"target{suffix}").prediction
    assert found.tolist() == later.predict(f"target{suffix}").prediction.tolist()


def test_a_regression_that_sees_no_shift_is_the_source_only_model(files):
    settings = {"data.source": "source_prices.csv", "data.target": "target_prices.csv", "data.label": "price"}
    run = runs.fit(
        "table", settings | QUICK | {"data.task": "regression", "model.source_only": True}, out="a"
    )
    run.adapt("source_prices.csv", out="b")
    later = runs.load("b")
    assert not later.metrics["adapted"]
    assert np.allclose(*(each.predict("new_prices.csv").prediction for each in (later, run)), atol=1e-4)


def test_what_cannot_adapt_says_why_and_leaves_nothing(first, files, cli):
    shutil.copytree(first[0], "own")
    pd.DataFrame({"p_a": [0.2, 0.9] * 9, "p_b": [0.8, 0.1] * 9, "label": ["b", "a"] * 9}).to_csv("p.csv")
    runs.assess("p.csv", "p.csv", out="assessed")
    for line, cause in {
        f"{RELEASED / 'frozen'} new.npz": "earlier release",
        f"{RELEASED / 'cnn'} new.npz": "frozen encoder",
        "assessed p.csv": "no model",
        "own new.npz": "4 features",
        "own nowhere.npz": "nowhere.npz",
        "own new.npz --model.lam 0": "no setting",
        "own new.npz --out own --overwrite": "is the run to start from",
        "own new.npz --out assessed": "already holds",
    }.items():
        assert cause in cli(f"adapt {line}", status=2).err
    for batches in ["new.npz", "target.npz"], [np.ones((5, 8))] * 2:
        with pytest.raises(ValueError, match="2 targets"):
            runs.load("own").adapt(batches)
    assert not Path("runs").exists()


def test_labels_of_the_first_target_are_said_to_be_unused_and_the_new_target_is_protected(files, cli):
    domains = {"data.source": "source.csv", "data.target": "target.csv", "data.labelled_target": "new.csv"}
    runs.fit("table", domains | QUICK, out="first")
    assert "labelled target rows" in cli("adapt first target.csv --out later").err
    assert "destroy an input" in cli("predict later new.csv --out target.csv --overwrite", status=2).err
