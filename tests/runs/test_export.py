"""An exported model repeats predictions.csv through the example, which shares no code with the library."""

import io
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.encoders.signals import Signals
from torchrda.runs import exporting
from torchrda.runs.storing import open_run

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

EXAMPLE = Path(__file__).parents[2] / "examples/onnx_predict.py"
RELEASED = Path(__file__).parent / "released/0.1.0"
predict = runpy.run_path(EXAMPLE)["predict"]


def fit(config, folder, ending, **settings):
    files = {f"data.{side}": str(folder / f"{side}.{ending}") for side in ("source", "target")}
    return runs.fit(config, files | {"trainer.max_steps": 5} | settings, out=folder / "run")


def assert_repeats(found, run):
    saved = pd.read_csv(run.folder / "predictions.csv").dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(found, saved[found.columns], atol=1e-3, rtol=1e-5, check_dtype=False)


def exported(run, target):
    """The file's metadata, once it has repeated the run's predictions."""
    path = run.export(Path("models/model.onnx"))
    for batch_size in 1, 500:
        assert_repeats(predict(path, target, batch_size), run)
    return metadata(path)


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    """A run with every part of the frozen classifier, and its file. Two of its classes need a curved rule."""
    folder, rng = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    corners = 6 * np.array([[1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0], [0, 0, 2], [0, 0, -6]])
    for side, count, gain in ("source", 5, 1), ("target", 6, 1.1):
        corner = np.arange(600) % count
        X = 100 + gain * (corners[corner] + rng.normal(size=(600, 3)))
        np.savez(folder / side, X=X, y=np.array(["a", "a", "b", "b", "ç", "new"])[corner])
    run = fit("features", folder, "npz", **{"model.unknown": "?", "model.geometry": "table"})
    return run, run.export(folder / "model.onnx")


@pytest.mark.slow
def test_features_with_unknown_classes_in_a_process_of_their_own(features):
    run, path = features
    body, target = run.predictor.body, path.with_name("target.npz")
    assert len(body.kernel.landmarks) and len(body.novelty.centres)
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__'); "
    code += "assert not {'torch', 'torchrda'} & set(sys.modules)"
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", code, EXAMPLE, path, target, "500"]
    )
    assert_repeats(found := pd.read_csv(io.BytesIO(printed)), run)
    assert_repeats(predict(path, target, 1), run)
    assert metadata(path)["classes"] == ["a", "b", "ç", "?"] and found.prediction.nunique() == 4


def test_the_file_is_valid_and_tells_nothing_of_the_machine(features):
    model, content = onnx.load(features[1]), features[1].read_bytes()
    onnx.checker.check_model(model, full_check=True)
    sizes = {
        each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in (*model.graph.input, *model.graph.output)
    }
    assert sizes == {"input": ["batch", 3], "probabilities": ["batch", 4]}
    assert not [x for x in (".py", "site-packages", str(features[1].parent)) if x.encode() in content]


@pytest.mark.parametrize("fault", ["weight", "batch"])
def test_a_file_that_differs_from_the_model_is_not_written(features, fault, monkeypatch):
    model = onnx.load(features[1])
    if fault == "weight":
        (weight,) = (each for each in model.graph.initializer if each.name.endswith("head.weight"))
        weight.raw_data = (1.05 * onnx.numpy_helper.to_array(weight)).tobytes()
    else:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    monkeypatch.setattr(exporting, "_convert", lambda _: model)
    Path("model.onnx").write_text("the last one")
    with pytest.raises(ValueError, match=r"ONNX Runtime .* nothing was written"):
        features[0].export("model.onnx")
    assert [each.read_text() for each in Path().iterdir()] == ["the last one"]


@pytest.mark.slow
def test_a_regression_on_a_table_with_gaps_dates_and_categories(tmp_path, capfd):
    rng = np.random.default_rng(0)
    for side, wards in ("source", ["East", "07", ""]), ("target", ["east", "7", "", "new"]):
        dose, days = rng.normal(size=200), rng.integers(60 if side == "source" else 90, size=200)
        ward = rng.integers(len(wards), size=200)
        table = pd.DataFrame({"Dose": dose, "ward": np.array(wards)[ward], "label": dose + ward + days / 30})
        table["seen"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
        table["stamp"] = 1.7e9 + 10 * table.label + rng.normal(size=200)  # float32 would lose its meaning
        table.loc[:9, "Dose"], table.loc[10:14, "Dose"], table.loc[:4, "seen"] = np.nan, -999.9, "?"
        table.to_csv(f"{side}.csv", index=False)
    settings = {"data.task": "regression", "data.missing": -999.9, "model.alignment": "always"}
    run = fit("table", tmp_path, "csv", **settings)
    capfd.readouterr()
    found = exported(run, "target.csv")
    assert capfd.readouterr() == ("", "")
    kinds = [(each["name"], each["type"]) for each in found["input"]["columns"]]
    assert kinds == [("dose", "number"), ("seen", "date"), ("stamp", "number"), ("ward", "category")]
    assert found["output"] == "prediction" and "classes" not in found


@pytest.mark.slow
def test_signals(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    for side, gain in ("source", 1), ("target", 2):
        waves = np.sin(0.5 * (1 + y[:, None, None]) * np.arange(30)[:, None] + rng.normal(size=(60, 1, 2)))
        np.savez(side, X=gain * waves + rng.normal(0, 0.1, waves.shape), y=y)
    run = fit("signals", tmp_path, "npz", **{"data.signals": "channels_last"})
    assert exported(run, "target.npz")["input"]["shape"] == ["batch", 2, "length"]


@pytest.mark.slow
def test_silent_bands_of_a_long_signal_stay_silent():
    tones = torch.sin(2 * torch.pi * torch.outer(torch.tensor([70.0, 300]), torch.arange(3001) / 3001))[
        :, None
    ]
    encoder = Signals.fit(tones.numpy()).eval()
    (found,) = torch.onnx.export(encoder, (tones,), dynamo=True, verbose=False)(tones)
    torch.testing.assert_close(found, encoder(tones), atol=0.01, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, target, shape",
    [
        ("exact_head", "images_target.npz", ["batch", 1, 8, 8]),
        ("sentence", "text_target.csv", ["batch", "length"]),
    ],
)
def test_a_released_run(name, target, shape):
    assert exported(runs.load(RELEASED / name), RELEASED / target)["input"]["shape"] == shape


def test_a_baseline_whose_encoder_trained_on_features(tmp_path):
    for side in "source", "target":
        np.savez(side, X=torch.randn(60, 4) + torch.arange(60)[:, None] % 2, y=np.arange(60) % 2)
    run = fit("features", tmp_path, "npz", **{"model.encoder": "mlp", "model.method": "mcc"})
    assert exported(run, "target.npz")["input"]["shape"] == ["batch", 4]


def test_a_pretrained_encoder_gets_the_pixels_that_it_expects():
    """Converting a transformer is slow, so this runs the module that would be converted."""
    run = runs.load(RELEASED / "dinov2")
    model = exporting._Exported(open_run(run.folder).record.scorer, None)
    _, rows = runpy.run_path(EXAMPLE)["read_rows"](
        RELEASED / "images_target.npz", {"input": model.input.about}
    )
    found = model(torch.tensor(np.array(rows)))[0].amax(1).detach()
    np.testing.assert_allclose(found, pd.read_csv(run.folder / "predictions.csv").confidence, atol=2e-4)


@pytest.mark.slow
def test_the_predictor_passes_torch_export(features):
    run, batch = features[0], {0: torch.export.Dim("batch")}
    rows = torch.from_numpy(np.load(features[1].with_name("target.npz"))["X"]).float()
    program = torch.export.export(run.predictor, (rows[:4],), dynamic_shapes=(batch,)).module()
    for count in 1, 500:
        torch.testing.assert_close(program(rows[:count]), run.predictor(rows[:count]), atol=1e-3, rtol=0)


def test_models_of_tables_and_of_words_take_named_tensors():
    run, table = runs.load(RELEASED / "table"), pd.read_csv(RELEASED / "target.csv")
    soil = table.soil.map(run.predictor.encoder.categories["soil"].index)
    columns = {name: torch.tensor(column.to_numpy()) for name, column in table.assign(soil=soil).items()}
    sizes = dict.fromkeys(columns, (torch.export.Dim("batch"),))
    program = torch.export.export(run.predictor, (columns,), dynamic_shapes=(sizes,)).module()
    found = program({name: column[:7] for name, column in columns.items()})
    torch.testing.assert_close(found, run.predictor.predict(table[:7]))
    with pytest.raises(ValueError, match="lacks 'length'"):
        run.predictor({})

    words, texts = runs.load(RELEASED / "tfidf").predictor, ["A good, good book", "", "a bad film"]
    count = runpy.run_path(EXAMPLE)["count_terms"]
    counts = [count(text, {"word_pattern": r"\w\w+", "terms": words.encoder.terms}) for text in texts]
    for words.encoder.binary in False, True:
        torch.testing.assert_close(words({"counts": torch.tensor(counts)}), words.predict(texts))


def test_refusals_are_quick_and_touch_nothing(monkeypatch):
    monkeypatch.setattr(exporting, "_convert", None)
    run = runs.load(shutil.copytree(RELEASED / "frozen", "run"))
    Path("data.onnx").write_text("rows")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("features_source.npz", "data.onnx"))
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    causes = {"run/model.ckpt": "ends in .onnx", "run": "ends in .onnx", "data.onnx": "destroy an input"}
    for out, cause in (causes | {"data.onnx/model.onnx": "Cannot write"}).items():
        with pytest.raises((ValueError, OSError), match=cause):
            run.export(out)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"onnxscript.*pip install -e"):
        run.export("model.onnx")
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


def test_an_assessed_run_has_no_model():
    chances = np.random.default_rng(0).random(100)
    table = pd.DataFrame({"yes": chances, "no": 1 - chances, "label": np.where(chances > 0.4, "yes", "no")})
    with pytest.raises(ValueError, match="no model to export"):
        runs.assess(table, table[["yes", "no"]], out="run").export("model.onnx")
