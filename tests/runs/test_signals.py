"""Sensor windows, through every interface."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import TensorDataset

from torchrda import runs
from torchrda.data import ReadOptions, read_domain
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.lightning import DomainDataModule, LambdaShiftModule


def waves(count, seed, gain=1.0, length=64, classes=3):
    """The class is the frequency, at any phase. The second channel is noise around a level."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    angles = 0.4 * (1 + labels[:, None]) * np.arange(length) + 7 * rng.random((count, 1))
    clean = np.stack([np.sin(angles), 0 * angles - 5], 1)
    return gain * (clean + 0.2 * rng.normal(size=clean.shape)), labels


(SOURCE, LABELS), (TARGET, TRUTH) = waves(120, 0), waves(60, 1, gain=1.3)


def fit(source=SOURCE, target=TARGET, labels=LABELS, **settings):
    np.savez("source.npz", X=source, y=labels)
    np.savez("target.npz", X=target)
    files = {"data.source": "source.npz", "data.target": "target.npz", "trainer.max_steps": 10}
    return runs.fit("signals", files | settings, out="run", overwrite=True)


def accuracy(run, target=TARGET):
    return (run.predict(target).prediction == TRUTH).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "form",
    [lambda x: x[:, 0], lambda x: (-100 * x).astype(np.int16), lambda x: np.concatenate([x, 0 * x], 1)],
    ids=["one channel", "whole numbers", "constant channels"],
)
def test_forms_of_arrays(form):
    assert accuracy(fit(form(SOURCE), form(TARGET)), form(TARGET)) > 0.95


def test_npy_files_several_sources_and_groups():
    np.save("a.npy", SOURCE[:60]), np.save("a.labels.npy", LABELS[:60])
    np.savez("b.npz", X=SOURCE[60:], y=LABELS[60:], groups=np.arange(60) // 3)
    run = fit(**{"data.source": ["a.npy", "b.npz"]})
    assert accuracy(runs.load("run")) > 0.95 and run.certify(TARGET).to_dict()["groups"]["source"] == 3


def test_regression():
    run = fit(labels=10.0 * LABELS, **{"data.task": "regression"})
    assert np.abs(run.predict(TARGET).prediction - 10 * TRUTH).mean() < 2
    model = LambdaShiftRegressor().fit(SOURCE, 10.0 * LABELS, TARGET)
    assert np.abs(model.predict(TARGET) - 10 * TRUTH).mean() < 2


def test_the_estimator_and_an_unknown_frequency():
    target, truth = waves(120, 1, gain=1.1, classes=4)
    model = LambdaShiftClassifier(unknown=3).fit(SOURCE, LABELS, torch.tensor(target))
    assert model.score(target, truth) > 0.9 and model.outcome_.geometry == "signals"
    assert model.predictor_(torch.tensor(target[:3]).float()).argmax(1).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="swapped"):
        model.fit(SOURCE.transpose(0, 2, 1), LABELS)


def network():
    return nn.Sequential(nn.Conv1d(2, 16, 9), nn.BatchNorm1d(16), nn.ReLU(), nn.AdaptiveAvgPool1d(1))


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_an_encoder_trains_end_to_end(own):
    torch.manual_seed(0)
    settings = {"model.encoder": network() if own else "cnn", "trainer.max_steps": 150, "model.lr": 0.01}
    target = waves(60, 1, gain=1.03)[0]
    assert fit(target=target, **settings).metrics["method"]["name"] == "end-to-end classifier"
    run = runs.load("run", encoder=network() if own else None)
    assert accuracy(run, target) > 0.9
    with pytest.raises(ValueError, match="same length"):
        run.predict(TARGET[..., :50])


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_lightning_module(as_dataset):
    source, target = (SOURCE, LABELS), TARGET
    if as_dataset:
        source, target = TensorDataset(*map(torch.tensor, source)), TensorDataset(torch.tensor(target))
    data = DomainDataModule(source, target, options=ReadOptions(signals=True))
    model = LambdaShiftModule()
    Trainer(max_steps=5, barebones=True, accelerator="cpu").fit(model, data)
    assert (model.predict(data.target.inputs).argmax(1).numpy() == TRUTH).mean() > 0.95


WRONG = {
    "axes seem to be swapped": TARGET.transpose(0, 2, 1),
    "same channels": TARGET[:, :1],
    "Row 4 of .* NaN": np.where(np.arange(60)[:, None, None] == 4, np.nan, TARGET),
    "at least 9": TARGET[..., :5],
    r"Signals are \(rows": TARGET[:, None],
}


@pytest.mark.slow
def test_wrong_windows_are_refused_in_a_fit_and_later():
    run = fit()
    for message, rows in WRONG.items():
        for action in run.predict, lambda rows: fit(target=rows):
            with pytest.raises(ValueError, match=message):
                action(rows)


def test_domains_may_differ_in_length():
    np.savez("longer.npz", X=(longer := waves(60, 2, length=80))[0], y=longer[1])
    run = fit(target=TARGET[..., :56], **{"data.source": ["source.npz", "longer.npz"]})
    assert accuracy(run, TARGET[..., :56]) > 0.95
    assert run.predict(TARGET).equals(run.predict(np.pad(TARGET, [(0, 0), (0, 0), (0, 100)])))
    with pytest.raises(ValueError, match="already seen 120 of"):  # which the fit had padded
        run.certify(SOURCE, rows="future")
    ragged = [(torch.tensor(row[:, : 50 + place % 9]), 0) for place, row in enumerate(TARGET)]
    assert accuracy(run, ragged) > 0.95
    with pytest.raises(ValueError, match="Pad short signals"):
        run.predict([row.numpy() for row, _ in ragged])


def test_channels_may_come_last():
    source, target = (x.transpose(0, 2, 1) for x in (SOURCE, TARGET))
    fit(source, target, **{"data.signals": "channels_last"})
    assert accuracy(runs.load("run"), target) > 0.95


def test_without_the_config_three_axes_are_images_or_name_it():
    assert read_domain(np.zeros((4, 8, 8), np.uint8), labelled=False).kind == "images"
    with pytest.raises(ValueError, match=r"signals\.yaml"):
        read_domain(SOURCE, labelled=False)
    with pytest.raises(ValueError, match="no dense array"):
        read_domain(["a text"], ReadOptions(signals=True), labelled=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "target", "least"),
    [("activity", "subject02", "subject11", 0.9), ("spoken_digits", "french", "greek", 0.8)],
)
def test_real_signals_gain(real_data, name, source, target, least):
    folder = real_data(name)
    files = {"data.source": folder / f"{source}.npz", "data.target": folder / f"{target}.npz"}
    oracle = runs.fit("signals", files).metrics["oracle"]
    assert oracle["accuracy"] > max(least, oracle["source_only_accuracy"])


@pytest.mark.slow
def test_a_wearer_who_does_one_thing_is_not_spread_over_all_classes(real_data):
    source, target = (np.load(real_data("activity") / f"subject{x}.npz") for x in ("02", "11"))
    batches = [target["X"][target["y"] == label] for label in range(6)]
    found = [
        LambdaShiftClassifier(random_state=0).fit(source["X"], source["y"], x).predict(x) for x in batches
    ]
    assert np.mean([np.mean(each == label) for label, each in enumerate(found)]) > 0.6  # aligned: about 0.2
