"""A source-only fit before there is a target."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

from torchrda import runs
from torchrda.lightning import DomainDataModule, LambdaShiftModule

ALONE = {"model.source_only": True, "trainer.max_steps": 10}
FIT = "fit -c features --data.source source.npz --trainer.max_steps 10 --out run"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "suffix", "settings"),
    [
        ("text", "_reviews.csv", {}),
        ("table", "_prices.csv", {"data.task": "regression", "data.label": "price"}),
    ],
)
def test_it_serves_as_a_source_only_run_with_a_target_does(config, suffix, settings, files):
    settings, batch = settings | ALONE | {"data.source": f"source{suffix}"}, f"target{suffix}"
    usual = runs.fit(config, settings | {"data.target": f"new{suffix}"}, out="usual")
    runs.fit(config, settings, out="run")
    run = runs.load("run")
    assert run.metrics["source_error"] == pytest.approx(usual.metrics["source_error"])
    assert run.certify(batch).to_dict() == usual.certify(batch).to_dict()

    first, other = run.adapt(batch, out="first"), usual.adapt(batch, out="other")
    assert Path("first/predictions.csv").read_text() == Path("other/predictions.csv").read_text()
    assert first.metrics["bound"] == other.metrics["bound"]
    assert "as the source-only model did" in runs.load("first").certify(batch).assumption
    assert [each["batch"] for each in first.metrics["history"]] == [batch]


@pytest.mark.slow
def test_it_claims_nothing_of_a_target_and_can_be_audited(files, cli):
    cli(f"{FIT} --data.target target.npz --source-only")
    before = runs.load("run")
    printed = cli(f"{FIT} -c demo --data.target null --source-only --overwrite").out
    assert "none yet" in printed and "torchrda adapt" in printed and "at most" not in printed
    assert {x.name for x in Path("run").glob("[!.]*")} == {
        "config.yaml",
        "metrics.json",
        "model.ckpt",
        "report.html",
    }
    run = runs.load("run")
    assert run.metrics["bound"] is run.metrics["estimated_target_error"] is None
    with pytest.raises(FileNotFoundError, match="load it again"):
        assert before.metrics

    assert "no target yet" in cli("ask run", status=2).err
    assert "--model.source_only false" in cli("ask run target.npz --purpose training --out few.csv").out
    cli("ask run target.npz --rows 20")
    sheet = pd.read_csv("sheet.csv")
    sheet.assign(label=[["007", "NA", "=1+1"][x % 3] for x in sheet.id]).to_csv("sheet.csv", index=False)
    assert "Audit of target.npz" in cli("audit run sheet.csv").out
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "There is no target yet" in page and ">adapt<" in page and 'id="batches"' in page
    assert not [x for x in ("verdict", "line", "regions", "map", "rows") if f'id="{x}"' in page]

    Path("run/predictions.csv").write_text("mine")
    assert "no run wrote" in cli("fit -c run/config.yaml --out run --overwrite", status=2).err
    Path("run/predictions.csv").unlink()
    printed = cli("fit -c run/config.yaml --model.regions kmeans --out run --overwrite").out
    assert "torchrda adapt" not in printed and "fit again" in printed
    with pytest.raises(FileNotFoundError, match="load it again"):
        assert run.metrics


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("", "--model.source_only true"),
        ("--source-only --data.labelled_target new.npz", "--data.labelled_target needs a target"),
        ("--source-only --data.target=", "is empty"),
    ],
)
def test_what_needs_a_target_says_so(extra, message, cli):
    assert message in cli(f"fit -c demo --data.target null --out run {extra}", status=2).err
    assert not Path("run").exists()


def test_the_lightning_module_trains_the_same_model():
    alone, both = DomainDataModule("demo/source"), DomainDataModule("demo/source", "demo/target")
    found = []
    for data in alone, both:
        Trainer(max_steps=5, barebones=True, devices=1).fit(
            model := LambdaShiftModule(source_only=True), data
        )
        found.append(model.predict(both.target.inputs))
    torch.testing.assert_close(*found)
    with pytest.raises(ValueError, match="no target to predict"):
        model.trainer.predict(model, alone)
    with pytest.raises(ValueError, match="source_only"):
        LambdaShiftModule().build(alone)
    with pytest.raises(ValueError, match="needs a target"):
        DomainDataModule("demo/source", labelled_target="demo/target")
