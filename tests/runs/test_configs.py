"""Every shipped config, from files to a run's folder and on to new predictions."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.lightning import LambdaShiftModule
from torchrda.runs.config import shipped_configs

pytestmark = pytest.mark.slow

SMALL_RESNET = "--model.encoder resnet18.a1_in1k --model.image_size 32"
CASES = {
    "office": ("", SMALL_RESNET),
    "office_finetune": ("", f"{SMALL_RESNET} --data.batch_size 8 --trainer.max_steps 8"),
    "images": ("", SMALL_RESNET),
    "digits": ("", ""),
    "digits_qp": ("", "--data.batch_size 12"),
    "features": (".npz", ""),
    "signals": ("_signals.npz", ""),
    "table": (".csv", ""),
    "table regression": ("_prices.csv", "--data.task regression --data.label price"),
    "text sentence": ("_reviews.csv", "--model.encoder sentence"),
    "text fine-tuned": (
        "_reviews.csv",
        "--model.encoder sentence --model.freeze false --trainer.max_steps 8",
    ),
    "text": ("_reviews.csv", ""),
}


def test_every_shipped_config_has_a_case():
    assert {f"{case.split()[0]}.yaml" for case in [*CASES, "demo"]} == set(shipped_configs())


@pytest.mark.parametrize("case", CASES)
def test_from_files_to_predictions(case, files, cli, monkeypatch):
    suffix, extra = CASES[case]
    domains = f"--data.source source{suffix} --data.target target{suffix}"
    cli(f"fit --config {case.split()[0]}.yaml {domains} --trainer.max_steps 30 --out run {extra}")
    names = {"config.yaml", "metrics.json", "model.ckpt", "predictions.csv", "report.html"}
    assert {path.name for path in Path("run").iterdir()} == names | {".torchrda.lock"}
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["format_version"] == torch.load("run/model.ckpt", weights_only=True)["format_version"] == 9
    assert metrics["oracle"]["rmse"] < 0.5 if "regression" in case else metrics["oracle"]["accuracy"] > 0.8

    # A new process, with no cache and no network, and without the source.
    Path(f"source{suffix}").rename("gone")
    monkeypatch.setenv("TORCHRDA_CACHE", "empty")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import sys; from torchrda.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "predict", "run", f"target{suffix}"], check=True)
    pd.testing.assert_frame_equal(
        pd.read_csv("predictions.csv"), pd.read_csv("run/predictions.csv"), atol=2e-4
    )


def test_the_demo_gains_and_its_saved_config_repeats_it(cli):
    assert "source-only" in cli("fit --config demo.yaml").out
    first = runs.load("runs/demo")
    assert first.metrics["oracle"]["accuracy"] > first.metrics["oracle"]["source_only_accuracy"] + 0.1
    assert first.certify("demo/target").value == pytest.approx(first.metrics["bound"]["value"])
    assert LambdaShiftModule.load_from_checkpoint("runs/demo/model.ckpt").classes == first.model.classes
    cli("fit --config runs/demo/config.yaml")
    for name in ("predictions.csv", "metrics.json", "config.yaml"):
        assert Path("runs/demo", name).read_text() == Path("runs/demo-2", name).read_text()
    plain = runs.fit("demo", {"model.source_only": True})
    assert plain.metrics["oracle"]["accuracy"] == first.metrics["oracle"]["source_only_accuracy"]


def test_office_features_gain_over_source_only(real_data):
    folder = real_data("office31_resnet50")
    run = runs.fit(
        "features.yaml", {"data.source": folder / "amazon.npz", "data.target": folder / "webcam.npz"}
    )
    oracle = run.metrics["oracle"]
    assert oracle["accuracy"] > max(0.89, oracle["source_only_accuracy"]) and oracle["bound_holds"]
