"""Traces, sounds and examples on the page to label in."""

import base64
import io
import re
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

from torchrda import runs
from torchrda.cli import main
from torchrda.data import ReadOptions, read_domain
from torchrda.data.sheets import Question, make_sheet, sheet_ids
from torchrda.report import sounds
from torchrda.report.cards import cards_of, picture_of, titles_of
from torchrda.report.examples import check_examples, few_examples
from torchrda.report.labelling import render_labelling

MARKUP = "</script><b id=planted>{{ 7*7 }}"
CLASSES, RATE = ["high", "low", MARKUP], 2000


def tone(pitch, seconds, rate):
    return np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)


def tones(seed, count=30):
    """Half a second, padded to a whole. The class is the pitch, and the level of a flat second channel."""
    rng, kinds = np.random.default_rng(seed), np.arange(count) % 3
    clean = [[tone((600, 200, 400)[kind], 0.5, RATE), np.full(RATE // 2, kind - 1.0)] for kind in kinds]
    noisy = clean + 1e-3 * rng.normal(size=(count, 2, RATE // 2))
    return np.pad(noisy, [(0, 0), (0, 0), (0, RATE // 2)]), np.array(CLASSES)[kinds]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    for seed, name in enumerate(["source", "target"]):
        np.savez(folder / f"{name}.npz", **dict(zip("Xy", tones(seed), strict=True)))
    settings = {f"data.{each}": folder / f"{each}.npz" for each in ("source", "target")}
    return runs.fit("signals", settings | {"model.source_only": True}, out=folder / "run")


def signals(values, labels=None):
    return read_domain((values, labels), ReadOptions(signals="channels_first"), labelled=labels is not None)


def recordings(folder, files):
    for name, (samples, rate) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, samples, rate, "FLOAT")
    return read_domain(folder, labelled=True)


def page_of(rows, **more):
    sheet = make_sheet(rows, sheet_ids(rows), "batch-0")
    return render_labelling(sheet, rows, Question(CLASSES), file_name="s.csv", command=None, owner="", **more)


def heard(sound):
    return soundfile.read(io.BytesIO(base64.b64decode(sound.address.split(",")[1])))


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def points(text):
    return np.array([each.split(",") for each in text.split()], float)


@pytest.mark.parametrize(("rate", "size"), [(1000, 1e-6), (4000, 3e4), (12_345.6, 1), (96_000, 1)])
def test_a_sound_keeps_its_pitch_and_length_and_is_audible(rate, size):
    values = np.append(size * (5 + tone(300, 0.5, rate)), np.zeros(999))
    samples, played = heard(cards_of([signals(values[None])], rate)[0].sound)
    assert 8000 <= played <= 48_000 and len(samples) / played == pytest.approx(0.5, abs=0.01)
    assert pitch(samples, played) == pytest.approx(300, abs=3) and 0.3 < samples.std() < 0.5


def test_neither_a_click_nor_opposed_channels_keep_a_sound_quiet():
    quiet = tone(300, 1, 8000)
    clicked = np.where(np.arange(8000) == 99, 25, quiet)
    rows = signals(np.array([[clicked, clicked], [quiet, -quiet], [0 * quiet, 0 * quiet]]))
    loudness = [heard(card.sound)[0].std() for card in cards_of([rows], 8000)]
    assert min(loudness[:2]) > 0.3 and loudness[2] == 0


@pytest.mark.parametrize("rate", [None, 50])
def test_what_cannot_be_heard_has_no_player(rate):
    page = page_of(signals(tones(0, 3)[0]), options=ReadOptions(rate=rate))
    assert "data:audio" not in page and "Space plays" not in page
    assert (">sample<" in page, ">10 s<" in page) == (rate is None, rate is not None)


def test_a_file_plays_at_its_own_rate(tmp_path):
    files = {"a/dull.wav": (tone(300, 0.5, 8000), 8000), "b/shrill.wav": (tone(9000, 0.25, 44_100), 44_100)}
    dull, shrill = cards_of([rows := recordings(tmp_path, files)], 123)
    assert rows.inputs.rate == 8000 and pitch(*heard(shrill.sound)) == pytest.approx(9000, abs=10)
    assert (dull.trace.end, shrill.trace.end) == (600, 300)
    assert len(ElementTree.fromstring(picture_of(rows)(1)).findall(".//{*}polyline")) == 1


def test_long_recordings_play_their_loudest_part_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sounds, "_PAGE_SECONDS", 7)
    long = 0.01 * tone(200, 30, 8000)
    long[20 * 8000 : 21 * 8000] = tone(700, 1, 8000)
    files = {"a/1.wav": (long, 8000), "a/2.wav": (long[::-1], 8000), "b/3.wav": (tone(300, 1, 8000), 8000)}
    rows = recordings(tmp_path, files)
    first, _, short = (card.sound for card in cards_of([rows], None))
    assert (first.start, first.stop) == pytest.approx((19, 22), abs=0.1) and not short.shortened
    assert pitch(*heard(first)) == pytest.approx(700, abs=3)
    assert page_of(rows).count("Shortened: it plays") == 2


@pytest.mark.parametrize(("offset", "size"), [(0, 1), (1e9, 1), (0, 1e-12)])
def test_flat_traces_differ_by_their_level_which_the_scale_tells(offset, size):
    levels = offset + size * np.array([-0.5, 0.25, 1])
    for level, card in zip(levels, cards_of([signals(levels[:, None].repeat(20, 1))], None), strict=True):
        (lane,) = card.trace.lanes
        low, high, mean = (float(each.replace("−", "-")) for each in (lane.low, lane.high, lane.mean))
        drawn = high - (high - low) * points(lane.points)[:, 1] / 200
        assert np.abs([*drawn, mean] - level).max() < 0.01 * size and lane.spread == "0"


def test_an_outburst_leaves_the_scale_and_a_quiet_row_is_enlarged():
    values = np.tile(tone(5, 1, 100), (50, 1)) * np.array([1000, 0.01, *[1] * 48])[:, None]
    loud, quiet, usual, *_ = (card.trace.lanes[0] for card in cards_of([signals(values)], None))
    assert (usual.high, usual.peak, usual.enlarged, loud.peak.lstrip("−")) == ("1", None, "", "1000")
    assert np.ptp(points(quiet.points)[:, 1]) < 5 and np.ptp(points(quiet.enlarged)[:, 1]) == 200


def test_a_long_trace_keeps_its_peak_and_stays_small():
    values = np.random.default_rng(0).random((2, 20, 50_000))
    values[1, 0, 25_001] = 99
    drawing = picture_of(rows := signals(values))(1)
    first, *others = ElementTree.fromstring(drawing).findall(".//{*}polyline")
    assert min(points(first.get("points")), key=lambda point: point[1])[0] == pytest.approx(300, abs=4)
    assert len(others) == 7 and b"8 of 20 channels" in drawing and len(drawing) < 60_000
    assert "16 of 20 channels" in page_of(rows)


def test_the_report_draws_its_doubtful_rows(run):
    found = re.findall(r"svg\+xml;base64,([^\"]+)", (run.folder / "report.html").read_text(encoding="utf-8"))
    assert sum(base64.b64decode(each).count(b"<polygon") == 2 for each in found) == 20


def test_ids_do_not_give_the_labels_of_the_batch_away(tmp_path):
    sound = tone(300, 0.1, 8000), 8000
    plain = recordings(tmp_path / "plain", {"cat/1.wav": sound, "dog/2.wav": sound})
    telling = recordings(tmp_path / "telling", {"3/3_ann.wav": sound, "7/7_ann.wav": sound})
    assert titles_of(list(plain.ids), plain) == ["1.wav", "2.wav"]
    assert titles_of(list(plain.ids), plain.unlabelled()) == ["cat/1.wav", "dog/2.wav"]
    assert re.findall(r"<h2><span>(.*?)<", page_of(telling)) == ["Row 1 of the sheet", "Row 2 of the sheet"]


def test_examples_share_the_scale_and_reach_only_the_page(run, tmp_path):
    def ask(name, **more):
        run.ask(rows=4, out=tmp_path / f"{name}.csv", **more)
        kept = [path.read_bytes() for path in (tmp_path / f"{name}.csv", *sorted(run.folder.iterdir()))]
        return kept, (tmp_path / f"{name}.html").read_text(encoding="utf-8")

    values, labels = tones(5)
    (before, plain), (after, page) = ask("a"), ask("b", examples=(3 * values, np.char.upper(labels)))
    assert before == after and "<aside" not in plain and page.count("<figure") == 9
    ends = re.findall(r'"ends"><span>(.*?)<', page)
    assert len(ends) == 2 * 13 and len(set(ends[::2])) == 1 and 2.8 < float(ends[0]) < 4


def test_the_page_is_the_same_whatever_labels_the_batch_has(run, tmp_path):
    (values, labels), pages = tones(7), []
    for batch in values, (values, labels):
        run.ask(batch, rows=4, out=tmp_path / "s.csv", examples=tones(5))
        pages.append((tmp_path / "s.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (tones(5)[0], "must be labelled.*has no labels"),
        ((["purr", "bark"], ["high", "low"]), "must be labelled rows like the run's source"),
        ((tones(5)[0][:, :1], tones(5)[1]), "have 1 channels, but the rows to label have 2"),
        ((tones(5)[0], np.arange(30) % 2), "but the run's classes are"),
        (tones(1), "rows of the batch to label"),
    ],
)
def test_unfit_examples_are_refused_before_anything_is_written(run, tmp_path, examples, message):
    with pytest.raises(ValueError, match=message):
        run.ask(out=tmp_path / "s.csv", examples=examples)
    assert not list(tmp_path.glob("s.*"))


def test_examples_need_a_page(run, tmp_path):
    with pytest.raises(ValueError, match="Give `out` too"):
        run.ask(examples=tones(5))
    with pytest.raises(ValueError, match="only images, signals, recordings and text"):
        runs.fit("demo", {"model.source_only": True}).ask(out=tmp_path / "s.csv", examples="demo/source")
    with pytest.raises(ValueError, match=r"kind 'text', but .* kind 'signals'"):
        check_examples(read_domain((["purr"], ["low"]), labelled=True), signals(tones(0)[0]))


def test_examples_from_the_batch_or_of_other_classes_are_left_out(run, tmp_path):
    values = np.concatenate([tones(5, 3)[0], tones(1)[0][:4]])
    with warnings.catch_warnings(record=True, action="always") as caught:
        run.ask(rows=2, out=tmp_path / "s.csv", examples=(values, ["high", "low", "eel", *["low"] * 4]))
    assert re.search("4 examples are rows of the batch.*no class 'eel'", str([x.message for x in caught]))
    assert (tmp_path / "s.html").read_text(encoding="utf-8").count("<figure") == 2


def test_a_regression_gets_examples_across_its_range():
    numbers = np.random.default_rng(0).permutation(71) / 2
    few = few_examples(signals(numbers[:, None].repeat(9, 1), numbers), None)
    assert list(few.labels) == [str(5 * step) for step in range(8)] == [f"{x:g}" for x in few.inputs[:, 0, 0]]


def test_stereo_examples_suit_mono_recordings(tmp_path):
    sound = tone(300, 0.1, 8000)
    rows = recordings(tmp_path / "mono", {"low/a.wav": (sound, 8000)})
    examples = recordings(tmp_path / "stereo", {"low/b.wav": (np.stack([sound, sound], 1), 16_000)})
    check_examples(examples, rows)
    page = page_of(rows, examples=few_examples(examples, CLASSES))
    assert page.count("<polygon") == page.count("data:audio") == 2


@pytest.mark.parametrize("kind", ["text", "images"])
def test_texts_and_images_show_their_ids_and_examples(kind, browser):
    inputs = [MARKUP] * 3 if kind == "text" else np.stack([Image.new("L", (8, 8))] * 3)
    rows = read_domain((inputs, CLASSES), labelled=True)
    page = browser.new_page()
    page.set_content(page_of(rows, examples=few_examples(rows, CLASSES)))
    assert page.locator("section h2").all_inner_texts() == ["id 0", "id 1", "id 2"]
    assert page.locator("aside h3").all_inner_texts() == CLASSES and page.locator("#planted").count() == 0
    assert page.locator("aside p" if kind == "text" else "aside img").count() == 3


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1300])
def test_a_person_listens_and_labels_by_keyboard_with_the_examples_in_view(run, browser, tmp_path, width):
    flags = ["--data.rate", str(RATE), "--data.channels", f"[tone, '{MARKUP}']", "--rows", "12"]
    flags += ["--examples", str(run.folder.parent / "source.npz"), "--out", str(tmp_path / "s.csv")]
    assert main(["ask", str(run.folder), *flags]) == 0
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for name in "request", "console", "pageerror":
        page.on(name, lambda event: events.append(getattr(event, "url", event)))
    page.goto(address := (tmp_path / "s.html").as_uri())
    card = page.locator("section").first
    assert card.locator("h2").inner_text() == f"id {pd.read_csv(tmp_path / 's.csv')['id'][0]}"
    assert card.locator(".lane b").all_inner_texts() == ["tone", MARKUP]
    assert card.locator(".axis span").all_inner_texts() == ["0 s", "0.2 s", "0.4 s"]

    def plays_to_its_end(act):
        page.evaluate("() => { window.ended = new Promise(done => player.onended = done) }")
        act()
        late = "new Promise(done => setTimeout(done, 10000))"
        return page.evaluate(f"Promise.race([ended, {late}]).then(() => player.currentTime)") > 0.45

    assert plays_to_its_end(lambda: page.keyboard.press("Space"))
    page.keyboard.type("a b")
    assert page.evaluate("player.paused") and plays_to_its_end(lambda: page.keyboard.press("Control+Enter"))
    assert card.locator("input").input_value() == "a b"
    for key in ["Space", "Tab"] * 9:
        page.keyboard.press(key)
    assert page.evaluate("player.paused")
    page.locator("aside h3 button").first.click()
    assert page.locator("aside figure").nth(1).is_visible()
    assert plays_to_its_end(page.locator("aside .play").nth(1).click)
    tenth = page.locator("section").nth(9)
    assert tenth.locator("input:focus").count() == 1
    aside, box = page.locator("aside").bounding_box(), tenth.bounding_box()
    assert aside["y"] == pytest.approx(0, abs=1) and (aside["height"] <= box["y"] or box["x"] < aside["x"])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [x for x in events if not str(x).startswith("data:")] == [address]
    assert page.locator("#planted").count() == 0
