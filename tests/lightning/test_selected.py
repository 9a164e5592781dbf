"""`monitor.selected` is the certificate of the checkpoint that was kept, whenever that was saved."""

from datetime import timedelta

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchrda.bounds import Certificate, certify
from torchrda.lightning import BoundMonitor, DomainDataModule, LambdaShiftModule

LABELS = torch.arange(120) % 2
ROWS = torch.randn(120, 2, generator=torch.Generator().manual_seed(0)) + 2 * torch.eye(2)[LABELS]
SOURCE, TARGET, BEST = (ROWS[:60], LABELS[:60]), ROWS[60:], 8


class Scripted(L.LightningModule):
    """It is surest after `best` batches, and its bias tells each batch's model from every other."""

    def __init__(self, best=BEST):
        super().__init__()
        self.best, self.unused = best, nn.Parameter(torch.zeros(()))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, rows):
        bias = torch.tensor([0.03, 0]) * self.batches
        return (rows + bias) * 4 / (1 + (self.batches - self.best).abs())

    def training_step(self, batch):
        self.batches += 1
        return self.unused.square()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.fixture(autouse=True)
def no_line(monkeypatch):
    """Checkpoints leave out the bound at every λ, which takes most of the time of saving one."""
    monkeypatch.setattr(Certificate, "line", None)


def fit(*callbacks, model=None, resume=None, **options):
    """Epochs of four batches."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = L.Trainer(callbacks=list(callbacks), accelerator="cpu", **{"max_epochs": 4} | quiet | options)
    loader = DataLoader(TensorDataset(ROWS), 30)
    validates = {"check_val_every_n_epoch", "val_check_interval"} & {*options}
    trainer.fit(model or Scripted(), loader, loader if validates else None, ckpt_path=resume)
    return trainer


def pair(folder, **options):
    return BoundMonitor(SOURCE, TARGET), ModelCheckpoint(folder, monitor="bound/selection", **options)


def check(monitor, saver, best=BEST):
    kept = Scripted.load_from_checkpoint(saver.best_model_path, best=best, map_location="cpu")
    expected = certify(kept(SOURCE[0]), SOURCE[1], kept(TARGET), looks=monitor.selected.looks)
    assert (monitor.selected.value, monitor.selected.estimate) == (expected.value, expected.estimate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saving", "training"),
    [
        ({}, {"check_val_every_n_epoch": 3}),
        ({"every_n_epochs": 3}, {}),
        ({"every_n_epochs": 3, "save_weights_only": True}, {}),
        ({"every_n_epochs": 3, "filename": "best"}, {"max_epochs": 6}),
        ({"every_n_train_steps": 3}, {}),
        ({"every_n_train_steps": 4, "save_top_k": 2}, {}),
        ({"every_n_train_steps": 3}, {"accumulate_grad_batches": 2}),
        ({}, {"val_check_interval": 1, "accumulate_grad_batches": 4}),
    ],
    ids=str,
)
def test_selected_is_the_kept_checkpoints_certificate(tmp_path, saving, training):
    monitor, saver = pair(tmp_path, **saving)
    fit(monitor, saver, **training)
    check(monitor, saver)
    assert monitor.selected is monitor.certificates[torch.load(saver.best_model_path)["global_step"]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("saving", "training"),
    [({}, {}), ({}, {"val_check_interval": 2}), ({"every_n_train_steps": 3}, {})],
    ids=str,
)
def test_under_weight_averaging_it_is_that_of_the_averaged_weights(tmp_path, saving, training, order):
    monitor, saver = pair(tmp_path, **saving)
    trainer = fit(*[monitor, saver, WeightAveraging()][::order], **training)
    check(monitor, saver)
    assert trainer.lightning_module.batches == pytest.approx(8.5)  # the mean of 1 to 16, as without a look


def test_a_saver_that_counts_steps_chooses_by_fresh_scores(tmp_path):
    monitor, saver = pair(tmp_path, every_n_train_steps=3)
    fit(monitor, saver, model=Scripted(best=3))
    assert torch.load(saver.best_model_path)["global_step"] == 3


def test_best_is_still_the_lowest_bound_of_all_looks(tmp_path):
    monitor, saver = pair(tmp_path, every_n_epochs=3)
    fit(monitor, saver)
    alone = BoundMonitor(SOURCE, TARGET)
    fit(alone, enable_checkpointing=False)
    assert monitor.best.to_dict() == alone.best.to_dict()
    assert alone.selected is alone.certificates[BEST]


def test_a_resumed_fit_and_a_validation_remember_what_was_kept(tmp_path):
    fit(*(first := pair(tmp_path, every_n_epochs=3)), max_epochs=3)
    monitor, saver = pair(tmp_path, every_n_epochs=3)
    trainer = fit(monitor, saver, max_epochs=6, resume=first[1].best_model_path)
    check(monitor, saver)
    trainer.validate(dataloaders=DataLoader(TensorDataset(ROWS), 120), ckpt_path="best", verbose=False)
    assert monitor.selected is monitor.certificates[12]


def test_callbacks_that_serve_a_second_fit(tmp_path):
    monitor, saver = pair(tmp_path / "first")
    fit(monitor, saver)
    fit(monitor, saver, model=Scripted(best=50))
    check(monitor, saver)
    other = pair(tmp_path / "second")[1]
    fit(monitor, other, model=Scripted(best=50), max_epochs=1)
    check(monitor, other, best=50)


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch cannot fork once other tests have used the GPU")
@pytest.mark.slow
def test_the_kept_certificate_returns_from_other_processes(tmp_path):
    monitor, saver = pair(tmp_path, every_n_epochs=3)
    fit(monitor, saver, devices=2, strategy="ddp_fork", use_distributed_sampler=False)
    check(monitor, saver)


def test_a_checkpoint_from_between_two_looks_gets_no_other_models_certificate(tmp_path):
    monitor, saver = pair(tmp_path, train_time_interval=timedelta(0))
    fit(monitor, saver)
    with pytest.raises(RuntimeError, match=r"step 9 .* not by time"):
        monitor.selected  # noqa: B018


@pytest.mark.parametrize(
    "settings", [{"head": "qp"}, {"encoder": "mlp", "head": "qp"}, {"fine_tune": True}], ids=str
)
@pytest.mark.slow
def test_our_own_module_is_certified_as_its_checkpoint_holds_it(tmp_path, settings):
    def own():
        return {"encoder": nn.Linear(2, 4)} if "fine_tune" in settings else {}

    def train(*callbacks):
        L.seed_everything(0, verbose=False)
        model, data = LambdaShiftModule(**settings | own()), DomainDataModule((ROWS, LABELS), TARGET)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
        L.Trainer(max_epochs=2, accelerator="cpu", callbacks=list(callbacks), **quiet).fit(model, data)
        return model.predict(TARGET)

    monitor, saver = pair(tmp_path)
    torch.testing.assert_close(train(monitor, saver), train(), rtol=0, atol=0)
    kept = LambdaShiftModule.load_from_checkpoint(saver.best_model_path, map_location="cpu", **own())
    logits = kept.predict(SOURCE[0], domain="source"), kept.predict(TARGET)
    expected = certify(logits[0], SOURCE[1], logits[1], looks=monitor.selected.looks)
    assert (monitor.selected.value, monitor.selected.estimate) == pytest.approx(
        (expected.value, expected.estimate)
    )
