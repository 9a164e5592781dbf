import csv
import random
import runpy
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from torchrda.bounds import Certificate, certify, certify_regression
from torchrda.lightning import BoundMonitor, ShiftMonitor


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.BatchNorm1d(8).eval()
        )
        self.head = nn.Linear(8, 3)

    def forward(self, inputs):
        return self.head(self.body(inputs))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def domain(rows, seed, shift=0.0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (rows,), generator=generator)
    return torch.randn(rows, 3, generator=generator) + 2 * torch.eye(3)[labels] + shift, labels


SOURCE, TARGET = domain(201, 1), domain(153, 2, shift=0.5)[0]


def loader():
    return DataLoader(TensorDataset(*domain(128, 0)), batch_size=32, shuffle=True)


def fit(*callbacks, model=None, validate=False, resume=None, **options):
    L.seed_everything(0, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    options = {"max_epochs": 3, "accelerator": "cpu", "enable_checkpointing": saves, **quiet, **options}
    trainer = L.Trainer(callbacks=list(callbacks), **options)
    validation = DataLoader(TensorDataset(*SOURCE), batch_size=256) if validate else None
    trainer.fit(model or Model(), loader(), validation, ckpt_path=resume, weights_only=True)
    return trainer


def direct(model, **options):
    return certify(model.eval()(SOURCE[0]), SOURCE[1], model(TARGET), **options)


@pytest.fixture
def no_line(monkeypatch):
    """Checkpoints leave out the bound at every λ, which takes most of the time of saving one."""
    monkeypatch.setattr(Certificate, "line", None)


class Noisy(Dataset):
    def __len__(self):
        return len(TARGET)

    def __getitem__(self, row):
        return TARGET[row] + torch.rand(()) * random.random() * np.random.rand()


@pytest.mark.parametrize("validate", [False, True])
def test_monitors_leave_the_run_as_it_was(validate):
    def run(*callbacks):
        model = fit(*callbacks, validate=validate).lightning_module
        modes = [part.training for part in model.modules()]
        return model.state_dict(), (modes, torch.rand(1).item(), np.random.rand(), random.random())

    weights, rest = run()
    monitored = run(BoundMonitor(SOURCE, Noisy(), reference=Model()), ShiftMonitor(SOURCE, Noisy()))
    torch.testing.assert_close(monitored[0], weights, rtol=0, atol=0)
    assert monitored[1] == rest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, 4), ({"validate": True}, 4), ({"validate": True, "val_check_interval": 2}, 2)],
)
def test_stopping_and_checkpoint_choice_are_paid_for(tmp_path, options, steps, no_line):
    monitor, saver = BoundMonitor(SOURCE, TARGET), ModelCheckpoint(tmp_path, monitor="bound/value")
    trainer = fit(EarlyStopping("bound/value", patience=2), saver, monitor, max_epochs=50, **options)
    assert trainer.current_epoch < 50
    assert list(monitor.certificates) == list(range(steps, trainer.global_step + 1, steps))
    look = torch.load(saver.best_model_path, weights_only=True)["global_step"] // steps
    chosen = Model.load_from_checkpoint(saver.best_model_path, map_location="cpu")
    assert float(saver.best_model_score) == pytest.approx(direct(chosen).value)
    assert monitor.best.value == direct(chosen, looks=look * (look + 1)).value > direct(chosen).value


def test_the_selected_certificate_is_that_of_the_kept_checkpoint(tmp_path, no_line):
    reference = fit(max_steps=1).lightning_module
    monitor = BoundMonitor(SOURCE, TARGET, reference=reference)
    saver = ModelCheckpoint(tmp_path, monitor="bound/selection")
    fit(monitor, saver, max_epochs=8)
    chosen = Model.load_from_checkpoint(saver.best_model_path, map_location="cpu").eval()
    assert monitor.selected is monitor.certificates[torch.load(saver.best_model_path)["global_step"]]
    chances = chosen(TARGET).softmax(1).detach()
    vague = stats.entropy(chances, axis=1).mean() + stats.entropy(chances.mean(0), SOURCE[1].bincount())
    expected = direct(chosen).source_error + vague / np.log(3)
    assert float(saver.best_model_score) == pytest.approx(expected, abs=1e-3)


def test_a_resumed_run_remembers_its_looks(tmp_path):
    first, second = BoundMonitor(SOURCE, TARGET), BoundMonitor(SOURCE, TARGET)
    saver = ModelCheckpoint(tmp_path)
    fit(first, saver, max_epochs=2)
    fit(second, ModelCheckpoint(tmp_path), resume=saver.best_model_path)
    assert [certificate.looks for certificate in second.certificates.values()] == [2, 6, 12]
    assert second.certificates[4].to_dict() == first.certificates[4].to_dict()


def test_values_reach_csv_and_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    table, board = CSVLogger(tmp_path, "csv"), TensorBoardLogger(tmp_path, "board")
    monitor = BoundMonitor(SOURCE, TARGET)
    fit(monitor, ShiftMonitor(SOURCE, TARGET + 50), logger=[table, board], log_every_n_steps=1)
    rows = list(csv.DictReader(Path(table.log_dir, "metrics.csv").read_text().splitlines()))
    scalars = events.EventAccumulator(board.log_dir).Reload().Scalars
    expected = pytest.approx([certificate.value for certificate in monitor.certificates.values()])
    assert [float(row["bound/certified"]) for row in rows] == expected
    assert [event.value for event in scalars("bound/certified")] == expected
    assert float(rows[-1]["shift/divergence"]) == scalars("shift/unsupported_mass")[-1].value == 1
    assert sum(float(rows[0][f"bound/{term}"]) for term in monitor.best.terms) == pytest.approx(
        float(rows[0]["bound/value"])
    )


def test_a_loader_gives_each_of_its_rows_once_and_target_labels_are_ignored():
    padded = TensorDataset(*(torch.cat([part, part[:50]]) for part in SOURCE))
    source = DataLoader(padded, batch_size=64, sampler=SubsetRandomSampler(range(201)), drop_last=True)
    target = DataLoader([(row, "unused") for row in TARGET], batch_size=64, shuffle=True, drop_last=True)
    reference, monitor = Model().eval(), BoundMonitor(source, target)
    model = fit(monitor, max_epochs=1).lightning_module
    assert monitor.best.value == direct(model, looks=2).value
    trainer = fit(BoundMonitor(source, target, reference=reference), max_epochs=1)
    logged = trainer.validate(dataloaders=loader(), model=model, verbose=False)[0]
    expected = direct(
        model, reference_source_logits=reference(SOURCE[0]), reference_target_logits=reference(TARGET)
    )
    assert logged["bound/value"] == pytest.approx(expected.value)


def test_a_regressor_with_a_forward_of_its_own():
    def first(module, inputs):
        return module(inputs)[:, 0]

    monitor = BoundMonitor((SOURCE[0], SOURCE[0][:, 0]), TARGET, max_loss=3, forward=first)
    model = fit(monitor, max_epochs=1).lightning_module.eval()
    expected = certify_regression(
        first(model, SOURCE[0]), SOURCE[0][:, 0], first(model, TARGET), max_loss=3, looks=2
    )
    assert monitor.best.value == pytest.approx(expected.value)


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_precision(precision, device):
    shift = ShiftMonitor(SOURCE, TARGET, features=lambda module, inputs: module.body(inputs))
    metrics = fit(
        BoundMonitor(SOURCE, TARGET), shift, precision=precision, accelerator=device.type, devices=1
    ).callback_metrics
    assert 0.1 < metrics["bound/value"] < 0.6 and 0.1 < metrics["shift/divergence"] < 0.7


def test_a_diverged_model_gets_no_certificate_and_is_not_stopped():
    model, monitor = Model(), BoundMonitor(SOURCE, TARGET)
    nn.init.constant_(model.head.bias, torch.nan)
    with pytest.warns(UserWarning, match="NaN"):
        trainer = fit(monitor, ShiftMonitor(SOURCE, TARGET), model=model)
    assert trainer.current_epoch == 3 and trainer.callback_metrics["bound/value"].isnan()
    assert not monitor.certificates


def test_unusable_data_is_refused():
    with pytest.raises(TypeError, match="each row counts once"):
        BoundMonitor(DataLoader(TensorDataset(*SOURCE), sampler=WeightedRandomSampler([1, 2], 9)), TARGET)
    with pytest.raises(ValueError, match="no rows"):
        BoundMonitor(SOURCE, TARGET[:0])
    with pytest.raises(ValueError, match="labels"):
        fit(BoundMonitor(SOURCE[0], TARGET))


class SaveEachRank(L.Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_train_end(self, trainer, module):
        torch.save((module.state_dict(), trainer.callback_metrics), self.folder / f"{trainer.global_rank}.pt")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="torch cannot fork once other tests have used the GPU")
def test_two_ranks_log_what_one_process_does(tmp_path):
    def monitors():
        return [
            BoundMonitor(SOURCE, TARGET),
            BoundMonitor(SOURCE, TARGET[:1], name="one"),
            ShiftMonitor(SOURCE, TARGET),
        ]

    fit(*monitors(), SaveEachRank(tmp_path), devices=2, strategy="ddp_fork")
    (weights, logged), (other_weights, other_logged) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert not torch.equal(weights["body.1.running_mean"], other_weights["body.1.running_mean"])
    model = Model()
    model.load_state_dict(weights)
    alone = L.Trainer(callbacks=monitors(), logger=False, accelerator="cpu").validate(
        model, loader(), verbose=False
    )[0]
    for name, value in alone.items():
        if not name.endswith("certified"):  # that depends on the number of looks
            assert float(logged[name]) == float(other_logged[name]) == pytest.approx(value, abs=1e-6), name


@pytest.mark.slow
def test_example_stops_early_and_its_bound_holds(tmp_path, monkeypatch, no_line):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/bound_monitor.py"))
    assert names["trainer"].current_epoch < 100
    assert names["error"] < names["certificate"].value < 0.6
