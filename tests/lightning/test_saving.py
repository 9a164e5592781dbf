"""Whichever way a model leaves Lightning's Trainer, it is the model that was trained."""

import pickle

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from torchrda.lightning import BoundMonitor, DomainDataModule, LambdaShiftModule, ShiftMonitor

pytestmark = pytest.mark.slow

RECIPES = [("identity", {}), ("identity", {"head": "qp"}), ("mlp", {}), ("mlp", {"head": "qp"})]


def domain(rows, seed):
    labels = np.arange(rows) % 3
    noise = np.random.default_rng(seed).normal(size=(rows, 6))
    return (5 * np.eye(6)[labels] + noise + 0.3 * seed).astype(np.float32), labels


TARGET, TRUTH = domain(90, 1)


def fit(encoder, settings, *callbacks, source=None, task="classification", resume=None, **options):
    torch.manual_seed(0)
    model = LambdaShiftModule(encoder, **settings)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    options = {"max_steps": 20, "accelerator": "cpu", "enable_checkpointing": saves, **quiet, **options}
    data = DomainDataModule(source or domain(200, 0), TARGET, task=task)
    Trainer(callbacks=list(callbacks), **options).fit(model, data, ckpt_path=resume, weights_only=True)
    return model


@pytest.mark.parametrize("encoder, settings", RECIPES)
def test_lightnings_checkpoints_predict_as_the_model_does_and_resume_to_it(encoder, settings, tmp_path):
    expected = fit(encoder, settings).predict(TARGET)
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=10, save_top_k=-1)
    assert torch.equal(fit(encoder, settings, saver).predict(TARGET), expected)  # saving disturbs nothing
    restored = LambdaShiftModule.load_from_checkpoint(tmp_path / "step=20.ckpt", weights_only=True)
    torch.testing.assert_close(restored.predict(TARGET), expected)
    for step in (10, 20):
        resumed = fit(encoder, settings, resume=tmp_path / f"step={step}.ckpt")
        torch.testing.assert_close(resumed.predict(TARGET), expected)


@pytest.mark.parametrize(
    "strategy, devices, recipe", [("ddp_fork", 2, 1), ("ddp_fork", 2, 2), ("ddp_spawn", 1, 0)]
)
def test_weights_and_certificates_return_from_other_processes(strategy, devices, recipe, tmp_path):
    # A spawned process imports everything anew, and one shows what must pickle.
    if strategy == "ddp_fork" and torch.cuda.is_available():
        pytest.skip("torch cannot fork once other tests have used the GPU")
    held_out, rows = tuple(map(torch.tensor, domain(90, 2))), torch.tensor(TARGET)
    monitor = pickle.loads(pickle.dumps(BoundMonitor(held_out, rows)))
    callbacks = monitor, ShiftMonitor(held_out, rows), ModelCheckpoint(tmp_path, "last")
    model = fit(*RECIPES[recipe], *callbacks, strategy=strategy, devices=devices)
    saved = LambdaShiftModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    torch.testing.assert_close(model.predict(TARGET), saved.predict(TARGET))
    assert (model.predict(TARGET).argmax(1).numpy() == TRUTH).mean() > 0.9
    assert model.classes == [0, 1, 2] and list(monitor.certificates) == [20]


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
@pytest.mark.parametrize("encoder, settings", RECIPES)
def test_classifiers_train_in_any_precision(encoder, settings, precision):
    monitor = BoundMonitor(tuple(map(torch.tensor, domain(90, 2))), torch.tensor(TARGET))
    model = fit(encoder, settings, monitor, precision=precision)
    assert (model.predict(TARGET).argmax(1).numpy() == TRUTH).mean() > 0.9


def test_float16_is_refused_for_an_encoder_that_trains():
    with pytest.raises(ValueError, match="16-mixed"):
        fit("mlp", {}, precision="16-true")


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
@pytest.mark.parametrize("encoder", ["identity", "mlp"])
def test_regression_labels_are_not_rounded(encoder, precision):
    rows = domain(300, 0)[0]
    source = rows, 1000 + rows[:, 0]  # bfloat16 has steps of 4 there
    model = fit(encoder, {"lr": 0.005}, source=source, task="regression", precision=precision, max_steps=100)
    assert np.abs(model.predict(TARGET).numpy() - 1000 - TARGET[:, 0]).mean() < 0.6  # a constant gets 2.2
