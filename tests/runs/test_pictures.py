"""Whole runs on pictures of many bands, and which encoder "auto" stands for."""

import runpy
import shutil
from copy import deepcopy
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
import yaml
from lightning.pytorch import Trainer
from PIL import Image

from torchrda import runs
from torchrda.data import read_domain
from torchrda.encoders import building
from torchrda.encoders.vision import Dinov2, Timm, default_encoder
from torchrda.lightning import DomainDataModule, LambdaShiftModule

pytestmark = pytest.mark.slow

RELEASES = Path(__file__).parent / "released"
TINY = str(RELEASES / "0.2.0/tiny_dinov2")


def pictures(rows, seed, sign="level", bands=13, shifted=False):
    """Reflectances of three classes, which show only in the last band but one."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    X = rng.normal(3000, 300, (rows, bands, 16, 16)) + rng.normal(0, 100, (rows, bands, 1, 1))
    y, x = np.mgrid[:16, :16]
    waves = np.sin(np.stack([x, y, x + y])[labels] + rng.uniform(0, 7, (rows, 1, 1)))
    X[:, -2] += 800 * labels[:, None, None] if sign == "level" else 300 * waves
    if shifted:
        X = X * np.linspace(0.8, 1.4, bands)[:, None, None] + 600
    return X.astype(np.uint16), labels


def save_arrays(convert=lambda X: X, **options):
    for seed, (name, rows) in enumerate([("source", 160), ("target", 90)]):
        X, y = pictures(rows, seed, shifted=name == "target", **options)
        np.savez(name, X=convert(X), y=y)


def fit(ending=".npz", config="images", out="run", **settings):
    return runs.fit(config, {f"data.{x}": x + ending for x in ("source", "target")} | settings, out=out)


def saved_encoder(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())["model"]["encoder"]


def assert_exports(run, target):
    pytest.importorskip("onnxscript")
    predict = runpy.run_path(Path(__file__).parents[2] / "examples/onnx_predict.py")["predict"]
    found, own = predict(run.export("model.onnx"), target), run.predict(target)
    assert found.prediction.astype(str).tolist() == own.prediction.astype(str).tolist()
    np.testing.assert_allclose(found.confidence, own.confidence, atol=2e-3)


def decibels(X):
    """With gaps, and with the bands last."""
    values = 10 * np.log10(X / 1e5).transpose(0, 2, 3, 1)
    values[::3, :4, :4] = np.nan
    return values


@pytest.mark.parametrize(
    ("sign", "bands", "convert"),
    [("level", 13, np.asarray), ("pattern", 13, np.asarray), ("pattern", 2, decibels)],
)
def test_a_class_that_shows_in_one_band_is_found(sign, bands, convert):
    save_arrays(convert, sign=sign, bands=bands)
    assert fit().metrics["oracle"]["accuracy"] > 0.9
    assert saved_encoder("run") == "bands"


def test_a_regression_on_a_band():
    for seed, name in enumerate(["source", "target"]):
        X = pictures(120, seed)[0]
        np.savez(name, X=X, y=X[:, -2].mean((1, 2)) / 800)
    assert fit(**{"data.task": "regression"}).metrics["oracle"]["rmse"] < 0.2


def test_every_verb_on_folders_of_tiff_files():
    for seed, (name, rows) in enumerate([("source", 120), ("target", 60), ("new", 45)]):
        for row, (values, label) in enumerate(zip(*pictures(rows, seed, shifted=seed > 0), strict=True)):
            (folder := Path(name, "abc"[label])).mkdir(parents=True, exist_ok=True)
            values = values.repeat(2, 1) if row == 7 else values  # sizes may differ
            tifffile.imwrite(folder / f"{row}.tif", values, photometric="minisblack", compression="lzw")
    fit("")
    shutil.rmtree("source")
    run = runs.load("run")

    def accuracy(model):
        found = model.predict("new")
        return np.mean(found.prediction == found.id.str[0])

    assert accuracy(run) > 0.9 and accuracy(run.adapt("new", out="adapted")) > 0.9
    assert run.certify("new")
    sheet = run.ask(rows=12, out="sheet.csv")
    assert Path("sheet.html").read_text().count("data:image/jpeg") >= 12
    assert accuracy(run.improve(sheet.assign(label=sheet["id"].str[0]), out="better")) > 0.9
    assert_exports(run, "new")


@pytest.mark.parametrize(
    ("bands", "settings", "name"),
    [
        (5, {"model.freeze": False}, "cnn"),
        (3, {"model.encoder": TINY}, TINY),
        (2, {"model.encoder": "identity"}, "identity"),
    ],
    ids=["cnn", "pretrained", "identity"],
)
def test_other_encoders_export_with_their_levels(bands, settings, name):
    save_arrays(decibels, bands=bands)
    run = fit(**settings, **{"trainer.max_steps": 20})
    assert saved_encoder("run") == name
    assert_exports(runs.load("run"), "target.npz")
    raw = torch.from_numpy(np.load("target.npz")["X"]).permute(0, 3, 1, 2)
    if bands != 3:  # which is resized
        assert run.model(raw).argmax(1).tolist() == run.predict("target.npz").prediction.tolist()


@pytest.fixture
def asked(monkeypatch):
    """The names of the pretrained encoders that runs load. Each gets a tiny one in its place."""
    names, load = [], building._pretrained
    monkeypatch.setattr(building, "_pretrained", lambda name, *rest: names.append(name) or load(TINY, *rest))
    return names


def test_a_new_run_saves_the_name_of_its_encoder(files, asked):
    fit("")
    assert asked == [saved_encoder("run")] == ["dinov2"]


@pytest.mark.parametrize("release", ["0.1.0/dinov2", "0.2.0/office"])
def test_auto_in_a_config_that_a_release_saved_is_resnet(files, asked, release):
    settings = yaml.safe_load((RELEASES / release / "config.yaml").read_text())
    settings["model"] |= {"encoder": "auto", "image_size": None}
    Path("old.yaml").write_text(yaml.safe_dump(settings))
    fit("", "old.yaml")
    assert asked == [saved_encoder("run")] == ["resnet50.a1_in1k"]
    fit("", "old.yaml", "anew", **{"model.encoder": "auto"})
    fit(".npz", "old.yaml", "features")
    assert [saved_encoder("anew"), saved_encoder("features")] == ["dinov2", "auto"]


def test_a_run_that_a_release_began_with_auto_goes_on_with_resnet(files, asked, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runs.fitting, "with_named_encoder", lambda settings, *_, **__: settings)
        patch.setattr(runs.fitting, "make_record", lambda *_: 1 / 0)
        fit("", checkpoint_every=5)
    runs.fit("images", {"data.source": "source", "data.target": "target"}, out="run", resume=True)
    assert asked[-1] == saved_encoder("run") == "resnet50.a1_in1k"
    assert len(pd.read_csv("run/predictions.csv")) == 45


def trainer(steps):
    return Trainer(max_steps=steps, logger=False, enable_checkpointing=False, enable_progress_bar=False)


def test_a_module_resumes_with_the_encoder_that_auto_once_meant(files):
    data, old = DomainDataModule("source", "target"), LambdaShiftModule(Timm("test_resnet", 32, {}))
    old.hparams["encoder"] = "auto"
    (first := trainer(2)).fit(old, data)
    first.save_checkpoint("old.ckpt")
    hub = {"dinov2": Dinov2.load(TINY, None), "test_resnet": deepcopy(old.encoder)}
    with mock.patch.object(building, "_pretrained", lambda name, *_: hub[name]):
        trainer(4).fit(new := LambdaShiftModule(), data, ckpt_path="old.ckpt")
    assert new.encoder.spec() == old.encoder.spec()
    assert new.global_step == 4


def save_faint():
    """Grey stripes of 12 bits, in files of 16."""
    for seed, name in enumerate(("dim", "dimmer")):
        for row, (picture, label) in enumerate(zip(*pictures(60, seed, "direction", bands=2), strict=True)):
            Path(name, str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture[0].clip(0, 4095)).save(f"{name}/{label}/{row}.{('tif', 'png')[row % 2]}")


def test_a_run_on_faint_pictures_keeps_their_white_and_exports_it(files):
    onnxruntime = pytest.importorskip("onnxruntime")
    save_faint()
    settings = {"data.source": "dim", "data.target": "dimmer", "model.encoder": TINY, "model.image_size": 16}
    runs.fit("images", settings, out="run")
    run = runs.load("run")
    assert run.predictor.encoder.white == 1 / 16
    run.export("model.onnx")
    rows = torch.stack([*read_domain("dimmer", labelled=False).inputs.shaped((3, 16, 16))]).numpy()
    session = onnxruntime.InferenceSession("model.onnx")
    (found,) = session.run(["probabilities"], {session.get_inputs()[0].name: rows})
    np.testing.assert_allclose(found.max(1), run.predict("dimmer").confidence, atol=1e-3)
    assert_exports(run, "dimmer")


@pytest.mark.filterwarnings("ignore:.*nearly black")
@pytest.mark.parametrize("freeze", [True, False])
def test_a_module_resumes_with_the_white_that_it_began_with(files, freeze):
    save_faint()
    data, old = DomainDataModule("dim", "dimmer"), LambdaShiftModule(Dinov2.load(TINY, 16), freeze=freeze)
    (first := trainer(2)).fit(old, data)
    first.save_checkpoint("old.ckpt")
    trainer(4).fit(new := LambdaShiftModule(TINY, image_size=16, freeze=freeze), data, ckpt_path="old.ckpt")
    assert (new.encoder.white, new.global_step) == (1, 4)


def test_the_default_for_small_photographs():
    photos = read_domain(np.zeros((2, 8, 8, 3), np.uint8), labelled=False).inputs
    found = [default_encoder(photos, size, trains=False) for size in (None, 112, 64)]
    assert found == ["dinov2", "dinov2", "resnet50.a1_in1k"]
    assert default_encoder([torch.zeros(3, 8, 8)], None, trains=False) == "resnet50.a1_in1k"
