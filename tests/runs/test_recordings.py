"""WAV and FLAC files, from reading them to every command."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from lightning.pytorch import Trainer

from torchrda import runs
from torchrda.data import ReadOptions, read_domain
from torchrda.lightning import DomainDataModule, LambdaShiftModule

SIGNALS = ReadOptions(signals=True)


def write(path, samples, rate=8000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)


def tones(folder, seed, rates=(8000,), count=20):
    """Two tones that go "up" or "down", of any length, in mono WAV and stereo FLAC files."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        for name, pitches in ("down", (1500, 500)), ("up", (500, 1500)):
            rate = int(rng.choice(rates))
            time = np.arange(int(rate * rng.uniform(0.05, 0.15))) / rate
            sound = np.concatenate([np.sin(2 * np.pi * x * rng.uniform(0.9, 1.1) * time) for x in pitches])
            sound = rng.uniform(0.1, 0.5) * sound + rng.normal(0, 0.005, len(sound))
            ending, channels = ("wav", 1) if index % 2 else ("FLAC", 2)
            write(f"{folder}/{name}/{name[0]}{index}.{ending}", sound[:, None].repeat(channels, 1), rate)
    return Path(folder)


def accuracy(found):
    return (found.prediction == found.id.str.split("/").str[0]).mean()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("recordings")
    source, target = tones(root / "a", 0, (44100, 16000), 40), tones(root / "b", 1, (8000, 22050))
    return runs.fit("signals", {"data.source": source, "data.target": target}, out=root / "run").folder


@pytest.fixture
def run(fitted):
    return runs.load(shutil.copytree(fitted, "run"))


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("a.wav", "PCM_U8", 8000),
        ("a.WAV", "PCM_24", 44100),
        ("a.wav", "FLOAT", 11025),
        ("a.flac", None, 48000),
    ],
)
def test_any_depth_and_rate_gives_the_same_sound(name, subtype, rate):
    def sound(rate):
        return 0.5 * np.cos(2 * np.pi * 300 * np.arange(rate // 5) / rate)

    write(name, np.pad(sound(rate), 100), rate, subtype=subtype)
    (found,) = read_domain(name, labelled=False).inputs.resampled(8000, 1)[0]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found[20:-20], sound(8000)[20:-20], atol=0.02)


def test_the_rate_is_the_lowest_that_is_common():
    tones("a", 0, (16000, 44100), count=10)
    write("a/up/stray.wav", np.ones(100) / 2, 1000)
    assert read_domain("a", labelled=True).inputs.rate == 16000
    with pytest.warns(match=r"20 of 23 recordings are brought down to 8,000 Hz, .* such as .*d0\.FLAC"):
        data = DomainDataModule("a", tones("b", 1, (8000,), count=1))
    assert (data.source.inputs.rate, data.source.inputs.channels) == (8000, 1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,label\naudio/x.wav,cat\naudio/y z.flac,dog\n", None),
        ("audio/x.wav cat\naudio/y z.flac dog\n", None),
        ("Fold;File;Label\n1;x.wav;cat\n2;y z.flac;dog\n", SIGNALS),
        ("file,label\naudio\\x.wav,cat\naudio\\y z.flac,dog\n", SIGNALS),
    ],
)
def test_tables_of_labels(text, options):
    write("set/audio/x.wav", np.ones(50) / 2), write("set/audio/y z.flac", np.ones(70) / 2)
    Path("set/labels.csv").write_text(text)
    domain = read_domain("set/labels.csv", options, labelled=True)
    assert domain.labels.tolist() == ["cat", "dog"] and [x.shape[1] for x in domain.inputs] == [50, 70]


@pytest.mark.parametrize(("head", "options"), [("file,pitch,label\n", {}), ("", {"header": 0, "label": 2})])
def test_a_table_of_features_that_names_its_files_stays_one(head, options):
    Path("a.csv").write_text(head + "x.wav,1.5,cat\ny.wav,2.5,dog\n")
    assert read_domain("a.csv", ReadOptions(**options), labelled=True).kind == "table"


def cut_short(path):
    write(path, np.random.default_rng(0).uniform(-1, 1, 40_000))
    path.write_bytes(path.read_bytes()[:30_000])


BAD = {
    "text.wav": (lambda path: path.write_text("no sound"), "is broken"),
    "empty.flac": (Path.touch, "is broken"),
    "cut.flac": (cut_short, "is broken"),
    "cut.wav": (cut_short, "is broken"),
    "short.wav": (lambda path: write(path, np.zeros(0)), "holds only 0 samples"),
    "nan.wav": (lambda path: write(path, np.full(99, np.nan), subtype="FLOAT"), "has a NaN"),
    "surround.wav": (lambda path: write(path, np.ones((99, 6)) / 2), "has 6 channels"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named(run, name):
    spoil, cause = BAD[name]
    spoil(tones("new", 2, count=2) / "up" / name)
    with pytest.raises(ValueError, match=f"{name} {cause}"):
        run.predict("new")


def test_a_streamed_file_whose_header_has_no_length_is_read():
    write("a.wav", np.ones(500) / 2)
    content = Path("a.wav").read_bytes()
    Path("a.wav").write_bytes(content[:40] + b"\xff\xff\xff\x7f" + content[44:])
    assert read_domain("a.wav", labelled=False).inputs[0].shape == (1, 500)


def test_other_files_are_named():
    (tones("a", 0, count=2) / "up/song.mp3").touch(), Path("a/cover.png").touch()
    with pytest.warns() as caught:
        assert len(read_domain("a", labelled=True)) == 4
    first, second = (str(each.message) for each in caught)
    assert "song.mp3 were left out. Convert them to WAV" in first and "cover.png were left out" in second
    Path("list.csv").write_text("file,label\na/up/u1.wav,up\na/up/gone.wav,up\n")
    with pytest.raises(FileNotFoundError, match=r"Row 3 of list\.csv names the recording 'a.up.gone\.wav'"):
        read_domain("list.csv", labelled=True)


def test_padding_changes_no_prediction(run):
    plain = run.predict(tones("new", 2, (8000, 44100)), probabilities=True)
    for path in Path("new").glob("*/*"):
        samples, rate = soundfile.read(path, dtype="int16", always_2d=True)
        write(path, np.pad(samples, [(123, 5000), (0, 0)]), rate)
    pd.testing.assert_frame_equal(run.predict("new", probabilities=True), plain, check_exact=True)
    assert accuracy(plain) > 0.95


def test_what_the_model_cannot_take(run):
    with pytest.raises(ValueError, match="fitted on WAV or FLAC files"):
        run.predict(np.ones((3, 1, 900)))
    with pytest.warns(match="below the model's 8,000 Hz"):
        run.predict(tones("slow", 2, (4000,), count=1))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"freeze": False}, "stay frozen"),
        ({"encoder": "cnn"}, "differ in length"),
        ({"encoder": "mlp"}, "differ"),
    ],
)
def test_nothing_trains_on_recordings(setting, message):
    with pytest.raises(ValueError, match=message):
        LambdaShiftModule(**setting).build(DomainDataModule(tones("a", 0, count=5), "a", options=SIGNALS))


def test_the_lightning_module():
    data, model = DomainDataModule(tones("a", 0), tones("b", 1)), LambdaShiftModule()
    (trainer := Trainer(max_steps=5, barebones=True, accelerator="cpu")).fit(model, data)
    assert (torch.cat(trainer.predict(model, data)).argmax(1).numpy() == np.arange(40) // 20).mean() > 0.95


@pytest.mark.slow
def test_every_command(run, cli):
    tones("new", 2, (16000,), count=40)
    assert run.certify("new").estimate < run.certify("new").value < 0.9
    cli("ask run new --rows 30 --out sheet.csv --examples new/../run/../new", status=2)  # its own rows
    cli(f"ask run new --rows 30 --out sheet.csv --examples {tones('examples', 3, count=2)}")
    assert Path("sheet.html").read_text(encoding="utf-8").count("data:audio/") == 34
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet.assign(label=sheet.id.str.split("/").str[0]).to_csv("sheet.csv", index=False)
    cli("audit run sheet.csv --tolerance 0.3")
    cli("improve run sheet.csv --out better")
    cli("adapt run new --out later")
    assert all(accuracy(runs.load(name).predict("new")) > 0.95 for name in ("better", "later"))


@pytest.mark.slow
def test_the_exported_model_repeats_the_run(run):
    pytest.importorskip("onnxscript")
    predict = runpy.run_path(Path(__file__).parents[2] / "examples/onnx_predict.py")["predict"]
    write("new/silent.wav", np.zeros(500))
    expected, path = run.predict(tones("new", 2, (8000, 44100))), run.export("model.onnx")
    for batch_size in 1, 500:
        found = predict(path, "new", batch_size)
        pd.testing.assert_frame_equal(found, expected[found.columns], atol=1e-3, check_dtype=False)
