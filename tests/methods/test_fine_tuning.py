"""Fine-tuning starts from the frozen classifier, ends in it, and keeps the start if it did harm."""

import copy

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from torchrda import runs
from torchrda.data import images
from torchrda.encoders import base
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.losses.class_shift import ClassShiftLoss
from torchrda.losses.neighbours import NeighbourLoss
from torchrda.shift.evidence import reverse_accuracy


def domain(rows, seed):
    labels = np.arange(rows) % 4
    noise = np.random.default_rng(seed).normal(size=(rows, 12))
    return (5 * np.eye(12)[labels] + noise + 0.5 * seed).astype(np.float32), labels


SOURCE, (TARGET, TRUTH) = domain(320, 0), domain(200, 1)


def pretrained():
    """It lets the four columns that tell the classes apart through, but drowns them in the other eight."""
    module = nn.Sequential(nn.Linear(12, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.05))
    noise = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    module[0].load_state_dict({"weight": 0.1 * torch.cat([torch.eye(4), noise], 1), "bias": torch.zeros(4)})
    return module


class Brittle(nn.Module):
    """Any training costs it the columns that tell the classes apart."""

    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(12))

    def forward(self, rows):
        return rows * ((torch.arange(12) >= 4) | ~self.offset.any()) + self.offset


def fit(settings, *callbacks, encoder=pretrained, resume=None, **options):
    model = LambdaShiftModule(encoder(), **{"fine_tune": True, "pretrained_lr": 2e-3} | settings)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = (
        {"max_steps": 40, "accelerator": "cpu", "enable_checkpointing": bool(callbacks)} | quiet | options
    )
    data = DomainDataModule(SOURCE, TARGET, holdout=0)
    Trainer(callbacks=list(callbacks), **options).fit(model, data, ckpt_path=resume, weights_only=True)
    return model


def frozen(module):
    model = LambdaShiftModule(module, freeze=True)
    model.build(data := DomainDataModule(SOURCE, TARGET, holdout=0))
    model._start(data, model.settings)
    model._method.fit(model.predictor, data._domains(False))
    return model.predict(TARGET)


def accuracy(scores):
    return (scores.argmax(1).numpy() == TRUTH).mean()


def verdict(model):
    return model.predictor.outcome.findings[0].code


@pytest.mark.slow
def test_it_beats_the_frozen_start_and_is_the_frozen_classifier_of_its_features():
    model = fit({})
    assert verdict(model) == "tuned" and model.predictor.outcome.method == "fine-tuned classifier"
    assert accuracy(model.predict(TARGET)) > accuracy(frozen(pretrained())) + 0.08
    torch.testing.assert_close(model.predict(TARGET), frozen(copy.deepcopy(model.encoder.module)))
    assert torch.equal(model.encoder.module[1].running_var, torch.ones(4))


@pytest.mark.slow
def test_the_guard_keeps_the_start_if_training_ruins_the_encoder():
    guarded, unguarded = (fit({"guard": guard}, encoder=Brittle) for guard in (True, False))
    assert (verdict(guarded), verdict(unguarded)) == ("kept_start", "tuned_unjudged")
    assert guarded.predictor.outcome.method == "frozen classifier"
    torch.testing.assert_close(guarded.predict(TARGET), frozen(Brittle()))
    assert accuracy(unguarded.predict(TARGET)) < 0.5 < accuracy(guarded.predict(TARGET))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [pretrained, Brittle])
def test_a_checkpoint_is_the_finished_model_and_resumes_exactly(encoder, tmp_path):
    expected = fit({}, encoder=encoder).predict(TARGET)
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=8, save_top_k=-1)
    assert torch.equal(fit({}, saver, encoder=encoder).predict(TARGET), expected)
    saved = LambdaShiftModule.load_from_checkpoint(tmp_path / "step=40.ckpt", encoder=encoder())
    assert torch.equal(saved.predict(TARGET), expected)
    assert torch.equal(fit({}, encoder=encoder, resume=tmp_path / "step=16.ckpt").predict(TARGET), expected)


def test_a_checkpoint_that_trained_end_to_end_goes_on_so(tmp_path):
    """Any of format 1 did, whatever its settings mean today."""
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=20, save_top_k=-1)
    expected = fit({"fine_tune": False}, saver).predict(TARGET)
    assert torch.equal(fit({}, resume=tmp_path / "step=20.ckpt").predict(TARGET), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings, options",
    [
        ({"head": "qp"}, {"precision": "bf16-mixed"}),
        ({"row_loss": "hinge"}, {"precision": "bf16-true"}),
        ({"target_term": False}, {"precision": "64-true", "accumulate_grad_batches": 2}),
        ({"source_only": True}, {}),
        ({}, {"strategy": "ddp_fork", "devices": 2}),
    ],
)
def test_it_trains_in_other_ways(settings, options):
    if "strategy" in options and torch.cuda.is_available():
        pytest.skip("torch cannot fork once other tests have used the GPU")
    model = fit(settings, **options)
    assert verdict(model).startswith("tuned")
    assert accuracy(model.predict(TARGET)) > accuracy(frozen(pretrained()))


@pytest.mark.slow
def test_it_trains_on_each_device(device):
    assert accuracy(fit({}, accelerator=device.type, devices=1).predict(TARGET)) > accuracy(
        frozen(pretrained())
    )


@pytest.mark.parametrize("settings", [{"freeze": True}, {"regions": "kmeans"}, {"encoder": "mlp"}])
def test_it_is_refused_where_it_cannot_apply(settings):
    model = LambdaShiftModule(**{"encoder": pretrained(), "fine_tune": True} | settings)
    with pytest.raises(ValueError, match="`fine_tune` is for"):
        model.build(DomainDataModule(SOURCE, TARGET))


@pytest.mark.slow
def test_a_run_has_a_frozen_reference_and_says_what_it_did(tmp_path):
    for name, (X, y) in {"source": SOURCE, "target": (TARGET, TRUTH)}.items():
        np.savez(tmp_path / name, X=X, y=y)
    settings = {f"data.{name}": tmp_path / f"{name}.npz" for name in ("source", "target")}
    settings |= {"model.encoder": Brittle(), "model.fine_tune": True}
    runs.fit(None, settings | {"trainer.max_steps": 20}, out=tmp_path / "run")
    run = runs.load(tmp_path / "run", encoder=Brittle())
    assert run.reference.predictor.frozen and not run.metrics["warnings"]
    assert "done harm" in run.metrics["decisions"][0] and "frozen encoder" in run.metrics["decisions"][1]


@pytest.mark.parametrize("fits", [True, False])
def test_training_decodes_each_image_once_if_they_fit_in_memory(fits, monkeypatch):
    pixels, decoded = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8), []
    data, model = DomainDataModule((pixels, np.arange(40) % 2), pixels, holdout=0), LambdaShiftModule("cnn")
    model.build(data)
    read = images.Images.__getitem__
    monkeypatch.setattr(images.Images, "__getitem__", lambda *args: decoded.append(1) or read(*args))
    monkeypatch.setattr(base, "RESIDENT_BYTES", pixels.nbytes - (not fits))
    Trainer(max_steps=5, barebones=True, accelerator="cpu").fit(model, data)
    assert len(decoded) <= 82 if fits else len(decoded) > 400


def test_the_terms_on_the_target_match_a_loop():
    (source, labels), target = map(torch.tensor, SOURCE), torch.tensor(TARGET)
    criterion, prior = (
        NeighbourLoss(ClassShiftLoss(0), 4, 10, guard=False),
        torch.tensor([0.1, 0.2, 0.3, 0.4]),
    )
    beliefs, logits, rows = torch.randn(200, 4).softmax(1), torch.randn(6, 4), torch.arange(6) * 7
    criterion.survey(source, labels, prior, target, beliefs.clone(), torch.Generator())
    assert (TRUTH[criterion.nearest] == TRUTH[:, None]).mean() > 0.9
    loss, p = criterion(logits, labels[:6], logits, rows), logits.softmax(1)
    apart = sum(1 - p[i] @ beliefs[j] for i, row in enumerate(rows) for j in criterion.nearest[row]) / 6
    chi_square = sum(p[i] @ (p[j] / prior) for i in range(6) for j in range(6) if i != j) / 30 - 1
    torch.testing.assert_close(loss, criterion.terms["source"] + apart + chi_square)
    assert torch.equal(criterion.beliefs[rows], p)


def test_reverse_validation_ranks_labellings_by_their_truth():
    (source, labels), target, truth = map(torch.tensor, SOURCE), torch.tensor(TARGET), torch.tensor(TRUTH)
    labellings = truth, truth.clamp(max=2), truth * 0, (truth + 1) % 4
    found = [reverse_accuracy(source, labels, target, each) for each in labellings]
    assert found == pytest.approx([1, 0.75, 0.25, 0], abs=0.03)
