"""Inputs and labels far from 0 give what they give without their offset, in all that a run does."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.datasets import dump_svmlight_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchrda import runs
from torchrda.data import ReadOptions
from torchrda.lightning import DomainDataModule, LambdaShiftModule, ShiftMonitor

pytestmark = pytest.mark.slow

FAR, RANDOM, Y = 1e9, np.random.default_rng(0), np.arange(120) % 3
FEATURES = 4 * np.eye(4)[Y] + RANDOM.normal(size=(3, 120, 4)) + np.array([0, 0.3, 0.4])[:, None, None]
WAVES = np.sin(0.4 * (1 + Y[:, None, None]) * np.arange(32) + 7 * RANDOM.random((3, 120, 2, 1)))
WAVES += 0.2 * RANDOM.normal(size=WAVES.shape)
AMOUNTS = FEATURES @ [1, -2, 3, 0] + RANDOM.normal(0, 0.3, (3, 120))
REGRESSION = {"data.task": "regression"}
CASES = {
    "features": ("features", FEATURES, {}),
    "signals": ("signals", WAVES, {}),
    "cnn": ("signals", WAVES, {"model.encoder": "cnn"}),
    "regression": ("features", FEATURES, REGRESSION),
    "mlp regression": ("features", FEATURES, REGRESSION | {"model.encoder": "mlp"}),
}


def fit(case, offset, **more):
    """A run, and a new batch for it."""
    recipe, rows, settings = CASES[case]
    labels = AMOUNTS + offset if "regression" in case else [Y, Y]
    for name, X, y in zip(("source", "target"), rows + offset, labels, strict=False):
        np.savez(f"{name}{offset:g}.npz", X=X, y=y)
    files = {f"data.{name}": f"{name}{offset:g}.npz" for name in ("source", "target")}
    run = runs.fit(recipe, files | settings | {"trainer.max_steps": 5} | more, out=f"run{offset:g}")
    return runs.load(run.folder), rows[2] + offset


def outputs(run, rows, offset):
    found = run.predict(rows, probabilities=run.metrics["task"] != "regression")
    chances = found.filter(like="probability_").to_numpy(float)
    return chances if chances.size else found.prediction.to_numpy() - offset


@pytest.mark.parametrize("case", CASES)
def test_predictions_the_bound_and_the_alarms_are_those_without_the_offset(case):
    (plain, near), (run, far) = fit(case, 0), fit(case, FAR)
    np.testing.assert_allclose(outputs(run, far, FAR), outputs(plain, near, 0), atol=0.03)
    found, expected = run.certify(far, rows="future"), plain.certify(near, rows="future")
    assert found.value == pytest.approx(expected.value, rel=0.05)
    for move in 0, 8:
        codes = (
            [each["code"] for each in x.certify(rows + move).alarms]
            for x, rows in [(run, far), (plain, near)]
        )
        assert next(codes) == next(codes)
    if "regression" in case:
        written = (pd.read_csv(x.folder / "predictions.csv").prediction for x in (run, plain))
        np.testing.assert_allclose(next(written) - FAR, next(written), atol=0.03)
    if "model.encoder" not in CASES[case][2]:
        found, expected = (
            outputs(run.adapt(far, out="a"), far, FAR),
            outputs(plain.adapt(near, out="b"), near, 0),
        )
        np.testing.assert_allclose(found, expected, atol=0.05)


@pytest.mark.parametrize("case", ["signals", "regression"])
def test_an_exported_model_takes_and_gives_float64(case):
    onnxruntime = pytest.importorskip("onnxruntime")
    run, far = fit(case, FAR)
    session = onnxruntime.InferenceSession(run.export("model.onnx"))
    assert json.loads(session.get_modelmeta().custom_metadata_map["input"])["type"] == "float64"
    (found,) = session.run(None, {"input": far})
    if case == "signals":
        assert (found.argmax(1) == Y).mean() > 0.9
    else:
        assert np.abs(found - FAR - AMOUNTS[2]).mean() < 2


def test_rows_and_batches_are_told_apart():
    run, far = fit("features", FAR)
    with pytest.raises(ValueError, match="already seen 120 of"):
        run.certify(FEATURES[1] + FAR, rows="future")
    with pytest.warns(UserWarning, match="^30 rows .* are the source's"):
        sheet = run.ask(np.r_[FEATURES[0, :30] + FAR, far[30:]], rows=90)
    assert sorted(map(int, sheet.id)) == [*range(30, 120)]
    assert run.ask(far).torchrda_batch[0] != sheet.torchrda_batch[0]


def test_an_audit_of_a_regression():
    run, far = fit("regression", FAR)
    sheet = run.ask(far, rows=120)
    errors = np.abs(outputs(run, far, FAR) - AMOUNTS[2])
    found = run.audit(sheet.assign(label=AMOUNTS[2, sheet.id.astype(int)] + FAR))
    assert errors.mean() < 2 and found.error == pytest.approx(errors.mean(), abs=1e-3)


def test_a_table_whose_labelled_rows_are_not_taken_for_all_others():
    tables = [pd.DataFrame(x + FAR, columns=[*"abcd"]).assign(label=Y) for x in FEATURES]
    files = {"data.source": tables[0], "data.target": tables[1], "data.labelled_target": tables[1][:9]}
    for key, table in files.items():
        table.to_csv(f"{key}.csv", index=False)
    run = runs.fit("table", {key: f"{key}.csv" for key in files} | {"trainer.max_steps": 5}, out="run")
    assert (run.predict(tables[2]).prediction.astype(int) == Y).mean() > 0.9
    assert len(run.ask(tables[2], rows=120)) == 120


def test_sparse_files():
    for name, rows in zip(("source", "target"), FEATURES + FAR, strict=False):
        dump_svmlight_file(rows, Y, f"{name}.svm")
    files = {"data.source": "source.svm", "data.target": "target.svm", "trainer.max_steps": 5}
    assert (
        runs.fit("features", files, out="run").predict("target.svm").prediction.astype(int) == Y
    ).mean() > 0.9


def train(model, data, *callbacks, **options):
    quiet = dict.fromkeys(
        ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
    )
    trainer = Trainer(max_steps=5, accelerator="cpu", callbacks=list(callbacks), **quiet)
    trainer.fit(model, data, **options)
    return trainer


@pytest.mark.parametrize("signals", [False, True])
def test_every_way_to_call_a_lightning_module_trained_on_data_sets(signals):
    source, target, _ = torch.tensor((WAVES if signals else FEATURES) + FAR)
    options = ReadOptions(signals=signals)
    data = DomainDataModule(TensorDataset(source, torch.tensor(Y)), TensorDataset(target), options=options)
    trainer = train(model := LambdaShiftModule(), data)
    expected = model.predict(target)
    assert (expected.argmax(1).numpy() == Y).mean() > 0.9
    ours, own = trainer.predict(model, data), trainer.predict(model, DataLoader(target, 50))
    for found in model.eval()(target), torch.cat(ours), torch.cat(own):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_the_shift_is_measured_as_without_the_offset():
    def measured(offset):
        source, target, _ = torch.tensor(FEATURES + offset)
        monitor = ShiftMonitor((source, torch.tensor(Y)), target + 3, features=lambda module, rows: rows)
        data = DomainDataModule((source, Y), target)
        return float(train(LambdaShiftModule(), data, monitor).callback_metrics["shift/divergence"])

    assert measured(FAR) == pytest.approx(measured(0), abs=0.02)


def test_training_does_not_go_on_from_a_model_of_other_offsets():
    near, far = (DomainDataModule((FEATURES[0] + x, Y), FEATURES[1] + x) for x in (0, FAR))
    train(LambdaShiftModule("mlp"), near).save_checkpoint("near.ckpt")
    with pytest.raises(ValueError, match="other offsets"):
        train(LambdaShiftModule("mlp"), far, ckpt_path="near.ckpt")


def test_a_module_of_ones_own_gets_the_numbers_as_they_are_or_not_at_all():
    def build(offset):
        model = LambdaShiftModule(nn.Identity())
        model.build(DomainDataModule((FEATURES[0] + offset, Y), FEATURES[1] + offset))
        return model.encoder.encode(FEATURES[2] + offset)

    np.testing.assert_allclose(build(1e4), FEATURES[2] + 1e4, atol=1e-2)
    with pytest.raises(ValueError, match=r"near 1e\+09.*Subtract"):
        build(FAR)
