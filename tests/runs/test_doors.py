"""The estimators, the Lightning module, runs and the command line are doors to the same methods."""

import importlib
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer

from torchrda import runs
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.methods.end_to_end import EndToEnd

pytestmark = pytest.mark.slow

PLUGIN = Path(__file__).parents[2] / "examples/plugin.py"
FILES = {"data.source": "source.npz", "data.target": "target.npz"}
TASKS = {"classification": LambdaShiftClassifier, "regression": LambdaShiftRegressor}


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(EndToEnd, "steps", 60)


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN.parent)
    return importlib.import_module("plugin")


def write(task, gain=1.0, offset=0.6):
    """Two files whose rows differ by a gain and an offset. Returns the target's rows and labels."""
    rng = np.random.default_rng(0)
    for name in ("source", "target"):
        index = np.arange(400) % 4
        X = (3 * np.eye(6)[index] + rng.normal(size=(400, 6))).astype(np.float32)
        y = index if task == "classification" else X[:, 0] + np.abs(X[:, 1])
        X = X if name == "source" else (gain * X + offset * np.arange(6) / 5).astype(np.float32)
        np.savez(f"{name}.npz", X=X, y=y)
    return X, y


def through_every_door(task, settings, seed=3):
    """The target's predictions by a run, by the run when loaded, by Lightning and by the estimator."""
    overrides = FILES | {"seed": seed, "data.task": task, "model": settings}
    run, target = runs.fit("features", overrides, out="run"), np.load("target.npz")["X"]
    data = DomainDataModule("source.npz", "target.npz", task=task, seed=seed)
    torch.manual_seed(seed)
    module, steps = LambdaShiftModule("identity", **settings), run.model.trainer.global_step
    Trainer(max_steps=steps, barebones=True, accelerator="cpu").fit(module, data)
    scores = module.predict(target)
    estimator = TASKS[task](random_state=seed, **settings)
    estimator.fit(data.source.inputs, data.labels(data.source).numpy(), target)
    assert estimator.decisions_ == run.metrics["decisions"]
    return [
        pd.read_csv("run/predictions.csv").prediction.to_numpy(),
        runs.load("run").predict(target).prediction.to_numpy(float),
        (scores.argmax(1) if module.classes else scores).numpy(),
        estimator.predict(target),
    ]


@pytest.mark.parametrize("settings", [{}, {"lam": 0.15}, {"regions": "kmeans", "num_regions": 8}], ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_the_same_rows_and_seed_give_the_same_predictions(task, settings):
    write(task)
    first, *others = through_every_door(task, settings)
    assert len(np.unique(first)) > 1
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_an_alignment_from_outside_reaches_every_door(task, plugin):
    target, truth = write(task, gain=10, offset=200)
    source = np.load("source.npz")
    plain = TASKS[task](alignment=None).fit(source["X"], source["y"], target).predict(target)
    error = (lambda x: np.mean(x != truth)) if task == "classification" else lambda x: np.std(x - truth)
    for found in through_every_door(task, {"alignment": "moments"}):
        assert error(found) < error(plain) / 3
    metrics = runs.load("run").metrics
    assert metrics["adapted"]
    assert metrics["findings"][0] == {"code": "aligned", "name": "moments"}
    assert metrics["source_error"] < (0.2 if task == "classification" else 1)  # those rows skip the alignment


@pytest.mark.parametrize("task", TASKS)
def test_regions_from_outside_reach_every_door(task, plugin):
    write(task)
    with mock.patch.object(plugin.Slices, "fit", autospec=True, side_effect=plugin.Slices.fit) as fit:
        first, *others = through_every_door(task, {"regions": "slices", "num_regions": 5})
    used = {call.args[0] for call in fit.call_args_list}
    assert len(used) >= 3
    assert {len(regions.edges) for regions in used} == {4}
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)


def command(*words, after="pass"):
    code = f"import sys; from torchrda.cli import main; status = main(); {after}; sys.exit(status)"
    return subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True)


def test_a_command_takes_both_from_a_plugin_and_asks_for_it_again():
    write("classification", gain=10, offset=200)
    settings = "--model.alignment moments --model.regions slices --trainer.max_steps 20 --out run"
    files = [word for name, path in FILES.items() for word in (f"--{name}", path)]
    assert command("fit", "-c", "features", "--plugin", PLUGIN, *files, *settings.split()).returncode == 0
    refused = command("predict", "run", "target.npz")
    assert refused.returncode == 2
    assert "'slices'" in refused.stderr and "--plugin" in refused.stderr
    assert command("predict", "run", "target.npz", "--plugin", PLUGIN).returncode == 0
    assert Path("predictions.csv").read_bytes() == Path("run/predictions.csv").read_bytes()


def test_predicting_a_table_imports_nothing_that_only_fitting_needs(files):
    runs.fit("table", {"data.source": "source.csv", "data.target": "target.csv"}, out="run")
    result = command("predict", "run", "new.csv", after="print(*sys.modules)")
    assert result.returncode == 0
    heavy = {"lightning", "sklearn", "matplotlib", "torchvision", "timm", "transformers", "scipy.stats"}
    assert "torchrda.methods.predictor" in result.stdout.split()
    assert not heavy & set(result.stdout.split())


def test_a_tables_model_refuses_tensors_that_skip_its_preprocessing(files):
    run = runs.fit("table", {"data.source": "source.csv", "data.target": "target.csv"}, out="run")
    for model in (run.model, runs.load("run").predictor):
        with pytest.raises(TypeError, match=r"run\.predict"):
            model(torch.zeros(2, run.predictor.encoder.out_features))


def test_a_model_of_features_agrees_with_predict():
    target, _ = write("classification")
    run = runs.fit("features", FILES, out="run")
    for model in (run.model, runs.load("run").predictor):
        assert model(torch.from_numpy(target)).argmax(1).tolist() == run.predict(target).prediction.tolist()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_run_takes_the_users_own_module(freeze):
    target, truth = write("classification")
    own, fresh = (torch.nn.Sequential(torch.nn.Linear(6, 32), torch.nn.ReLU()) for _ in range(2))
    before = own[0].weight.clone()
    settings = {"model.encoder": own, "model.freeze": freeze} | ({} if freeze else {"model.lr": 0.01})
    run = runs.fit(None, FILES | settings, out="run")
    assert np.mean(run.predict(target).prediction == truth) > 0.8
    assert torch.equal(own[0].weight, before)
    assert torch.equal(next(run.predictor.encoder.parameters()), before) == freeze
    pd.testing.assert_frame_equal(runs.load("run", encoder=fresh).predict(target), run.predict(target))
    with pytest.raises(ValueError, match="encoder"):
        runs.load("run")


@pytest.mark.parametrize(
    "forward", [lambda x: x[:5], lambda x: x[:, 1:], lambda x: x * torch.nan, lambda x: x.numpy()]
)
def test_an_alignment_that_gives_no_features_is_named(forward, plugin, monkeypatch):
    monkeypatch.setattr(plugin.Moments, "forward", staticmethod(forward))
    rows, labels = write("classification")
    with pytest.raises(ValueError, match=r"Moments\.forward must"):
        LambdaShiftClassifier(alignment="moments").fit(rows, labels, rows + 1)


@pytest.mark.parametrize("start", [{}, {"gain": 1.0, "offset": 0.0}])
def test_an_alignment_that_a_checkpoint_would_lose_is_refused(start, plugin, monkeypatch):
    def without_buffers(self):
        torch.nn.Module.__init__(self)
        vars(self).update(start)

    monkeypatch.setattr(plugin.Moments, "__init__", without_buffers)
    rows, labels = write("classification")
    with pytest.raises(ValueError, match="Moments would not survive saving"):
        LambdaShiftClassifier(alignment="moments").fit(rows, labels, rows + 1)


@pytest.mark.parametrize("forward", [lambda x: x[:, 0], lambda x: x.long(), lambda x: x[:, 0].long() + 99])
@pytest.mark.parametrize("task", TASKS)
def test_regions_that_give_no_indices_are_named(task, forward, plugin, monkeypatch):
    monkeypatch.setattr(plugin.Slices, "forward", staticmethod(forward))
    rows, labels = write(task)
    with pytest.raises(ValueError, match=r"Slices\.forward must"):
        TASKS[task](regions="slices").fit(rows, labels, rows + 1)
