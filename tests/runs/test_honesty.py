"""What a run says it did is what it did, and a setting takes effect or says that it has none."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

from torchrda import runs
from torchrda.estimators import LambdaShiftClassifier
from torchrda.lightning import DomainDataModule, LambdaShiftModule

FILES = {"data.source": "source.npz", "data.target": "target.npz"}


def write(case):
    """Domains that differ as `case` says."""
    rng = np.random.default_rng(0)
    for name, shift in ("source", 0), ("target", 1):
        index = np.arange(400) % 2
        X = rng.normal(size=(400, 5)) + 3 * index[:, None] + shift * (0 if case == "no_shift" else 100)
        y = X[:, 0] ** 2 if case in ("low_coverage", "no_shift") else index
        pd.DataFrame(X, columns=list("abcde")).assign(label=y).to_csv(f"{name}.csv", index=False)
    return "--data.task regression" * (y is not index)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["low_coverage", "no_shift"])
def test_a_run_that_did_not_adapt_is_the_source_only_run(case, cli):
    line = f"fit -c table --data.source source.csv --data.target target.csv {write(case)}"
    line += " --model.alignment null --model.trees false" * (case == "low_coverage")
    printed = cli(f"{line} --out kept").out
    cli(f"{line} --out plain --source-only")
    assert Path("kept/predictions.csv").read_bytes() == Path("plain/predictions.csv").read_bytes()
    metrics = runs.load("kept").metrics
    assert not metrics["adapted"]
    assert [each["code"] for each in metrics["findings"]] == [
        case,
        *["trees"] * (case == "no_shift"),
        "not_adapted",
    ]
    for text in (printed, Path("kept/report.html").read_text(encoding="utf-8")):
        assert "source-only model" in text.lower()
        assert "adapted model" not in text.lower()


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "model.lr 0.1",
        "model.cell max",
        "model.num_regions 7",
        "model.image_size 64",
        "data.batch_size 8 --model.head qp",
    ],
)
def test_a_setting_without_effect_is_named(setting, files, cli):
    printed = cli(f"fit -c features --data.source source.npz --data.target target.npz --out run --{setting}")
    assert f"--{setting.split()[0]} has no effect" in printed.err
    assert any(setting.split()[0] in note for note in runs.load("run").metrics["warnings"])


CHANGES = {"lam": 0.9, "cell": "max", "geometry": "counts", "target_term": False, "C": 1e-3, "lr": 0.05}
CHANGES |= {"num_regions": 3, "pretrained_lr": 0.1, "detach": True}
METHODS = {
    "frozen": {},
    "frozen, exact head": {"head": "qp"},
    "k-means": {"regions": "kmeans"},
    "end to end": {"encoder": "mlp"},
    "end to end, exact head": {"encoder": "mlp", "head": "qp"},
    "frozen regression": {"task": "regression"},
    "regression end to end": {"task": "regression", "encoder": "mlp"},
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_setting_changes_the_model_or_warns(method):
    settings, rng = dict(METHODS[method]), np.random.default_rng(0)
    task, index = settings.pop("task", "classification"), np.arange(150) % 3
    source, target = (2.5 * np.eye(5)[index] + rng.normal(size=(150, 5)) + shift for shift in (0, 1))
    data = DomainDataModule(
        (source, index if task == "classification" else source[:, 0] ** 2), target, task=task
    )

    def fit(**change):
        torch.manual_seed(0)
        model = LambdaShiftModule(**settings | change)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Trainer(max_steps=24, barebones=True, accelerator="cpu").fit(model, data)
        return model.predict(target), any("no effect" in str(each.message) for each in caught)

    plain, warned = fit()
    assert not warned
    for name, value in CHANGES.items():
        scores, warned = fit(**{name: value})
        assert torch.equal(scores, plain) == warned, name


def test_a_declined_target_does_not_choose_the_vocabulary():
    rng = np.random.default_rng(0)
    source = [" ".join(f"w{x}" for x in row) for row in rng.integers(40, size=(300, 8))]
    target = [f"{text} new" if row < 3 else text for row, text in enumerate(source)]
    data = DomainDataModule((source, rng.normal(size=300)), target, holdout=0, task="regression")
    declined, plain = (LambdaShiftModule("tfidf", source_only=each) for each in (False, True))
    for model in (declined, plain):
        Trainer(max_steps=10, barebones=True, accelerator="cpu").fit(model, data)
    assert "no_shift" in dict(declined.predictor.outcome.findings)
    assert torch.equal(declined.predict(target), plain.predict(target))


@pytest.mark.slow
def test_a_regression_end_to_end_says_how_far_it_reweighted(cli):
    line = f"fit -c table --data.source source.csv --data.target target.csv {write('low_coverage')}"
    cli(f"{line} --model.regions kmeans --trainer.max_steps 30 --out run")
    assert runs.load("run").metrics["findings"] == [{"code": "recent_weights", "coverage": 0, "trust": 0}]


def test_regions_that_part_the_domains_are_reported(cli):
    line = f"fit -c table --data.source source.csv --data.target target.csv {write('far_apart')}"
    cli(f"{line} --model.regions kmeans --trainer.max_steps 30 --out run")
    assert runs.load("run").metrics["findings"] == [{"code": "few_shared_regions", "coverage": 0}]


def test_class_shares_are_reported_only_if_the_predictions_show_them():
    data = DomainDataModule("demo/source", "demo/target")
    source, target = (data.source.inputs, data.source.labels), data.target.inputs
    model = LambdaShiftClassifier().fit(*source, target)
    assert "class_shares" not in dict(model.outcome_.findings)  # the demo's classes are equally common
    kept = (model.predict(target) == "amber") | (np.arange(len(target)) < 500)
    found = dict(model.fit(*source, target[kept]).outcome_.findings)["class_shares"]
    assert found["target"] == pytest.approx(np.mean(model.predict(target[kept]) == "amber"), abs=0.03)
