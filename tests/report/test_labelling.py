"""The page to label in, in a real browser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from torchrda import runs

MARKUP = '</script><b id=planted>"é", {{ 7*7 }}</b>'


def make(kind, folder):
    """A run, and the class of each of its target's ids."""
    rng, names, truth = np.random.default_rng(0), ["=cat", 'dog, "wild"'], {}
    for domain in "source", "target":
        rows = pd.DataFrame({"label": names * 20, "name": [f"={row} {MARKUP}" for row in range(40)]})
        if kind == "text":
            rows["text"] = [f"{['purr', 'bark'][row % 2]}\n{MARKUP} {domain}" for row in range(40)]
        else:
            rows["path"] = [f"{domain}{row}.png" for row in range(40)]
            for row, path in enumerate(rows.path):
                Image.fromarray(rng.integers(99, size=(8, 8), dtype="u1") + 150 * (row % 2)).save(
                    folder / path
                )
        rows.to_csv(folder / f"{domain}.csv", index=False)
        truth = dict(zip(rows.name, rows.label, strict=True))
    settings = {f"data.{each}": folder / f"{each}.csv" for each in ("source", "target")}
    settings |= {"data.id": "name", "trainer.max_steps": 10}
    return runs.fit("text" if kind == "text" else "features", settings, out=folder / "run"), truth


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "images"])
def test_a_person_labels_the_rows_and_saves_a_sheet_that_audits(kind, browser, tmp_path):
    run, truth = make(kind, tmp_path)
    sheet, events = run.ask(rows=6, out=tmp_path / "sheet.csv"), []
    page = browser.new_page(viewport={"width": 380, "height": 800})
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.goto(address := (tmp_path / "sheet.html").as_uri())
    assert events == [address] and page.locator("#planted").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.evaluate("[...document.images].filter(x => x.naturalWidth).length") == 6 * (kind == "images")
    assert (MARKUP in page.inner_text("main")) == (kind == "text")
    for card, name in zip(page.locator("section").all()[:4], sheet["id"], strict=False):
        card.get_by_role("button", name=truth[name]).click()
    page.locator("input").nth(4).fill("eel")
    page.reload()
    assert page.inner_text("#count") == "5 of 6 labelled"
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "sheet.csv"
    download.value.save_as(saved := tmp_path / "saved.csv")
    assert not pd.read_csv(saved)[["id", "label"]].stack().dropna().str.startswith("=").any()
    with pytest.warns(UserWarning, match="no class 'eel'"):
        result = run.audit(saved)
    assert (result.blank, result.error) == (1, pytest.approx(2 / 6))


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    """A run on texts, of which some are longer than a screen."""
    folder = tmp_path_factory.mktemp("reviews")
    for domain in "source", "target":
        texts = [f"{['purr', 'bark'][row % 2]} {domain}{row} " * (400 if row % 3 else 2) for row in range(40)]
        rows = pd.DataFrame({"text": texts, "label": ["café", "007"] * 20})
        rows.to_csv(folder / f"{domain}.csv", index=False)
    settings = {f"data.{each}": folder / f"{each}.csv" for each in ("source", "target")}
    return runs.fit("text", settings | {"model.source_only": True}, out=folder / "run")


@pytest.fixture
def tab(browser):
    """Opens a page in a new tab of one window."""
    with browser.new_context(viewport={"width": 390, "height": 700}) as window:

        def open_page(sheet):
            page = window.new_page()
            page.goto(Path(sheet.attrs["page"]).as_uri())
            return page

        yield open_page


def saved_labels(page, press):
    with page.expect_download() as download:
        page.keyboard.press(press)
    assert download.value.path().read_bytes().startswith(b"\xef\xbb\xbf")
    return list(pd.read_csv(download.value.path(), dtype=str, keep_default_na=False).label)


def row_in_view(page):
    """The place of the row that has the focus, if nothing of its card is off the screen or covered."""
    return page.evaluate("""() => {
        const card = document.activeElement.closest("section"), box = card.getBoundingClientRect();
        const shows = y => card.contains(document.elementFromPoint(box.left + box.width / 2, y));
        const place = [...card.parentNode.children].indexOf(card);
        return shows(box.top + 2) && shows(box.bottom - 2) ? place : null;
    }""")


@pytest.mark.slow
def test_the_whole_job_works_by_keyboard_with_the_row_in_view(reviews, tab, tmp_path):
    page = tab(reviews.ask(rows=6, out=tmp_path / "my sheet.csv"))
    steps = [("café", "Enter", 1), ("0", "Tab", 2), ("", "Shift+Tab", 1), ("007", "Tab", 2), ("", "Enter", 3)]
    steps += [("", "Enter", 4), ("", "Shift+Enter", 3), ("007", "Enter", 4), ("eel", "Tab", 5)]
    page.locator("input").first.click()
    for text, key, row in steps:
        page.keyboard.type(text)
        page.keyboard.press(key)
        assert row_in_view(page) == row
    assert page.locator("section", has_text="The model has no such class").count() == 1
    page.keyboard.press("Enter")
    assert saved_labels(page, "Enter") == ["café", "007", "", "007", "eel", ""]
    assert "2 rows are blank" in page.inner_text("nav")
    assert "torchrda audit run 'my sheet.csv'" in page.inner_text("nav")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert row_in_view(page) == 2
    page.keyboard.type("007")
    assert saved_labels(page, "Control+s")[2] == "007" and "1 row is blank" in page.inner_text("nav")
    assert row_in_view(page) == 2


def test_a_long_text_scrolls_by_keyboard(reviews, tab, tmp_path):
    sheet = reviews.ask(rows=20, out=tmp_path / "sheet.csv")
    card = (page := tab(sheet)).locator("section").nth(row := int(sheet.text.str.len().argmax()))
    card.locator("input").focus()
    page.keyboard.press("PageDown")
    assert card.locator("p").evaluate("text => text.scrollTop") > 0 and row_in_view(page) == row


def test_two_tabs_lose_nothing(reviews, tab, tmp_path):
    sheet = reviews.ask(rows=3, purpose="training", out=tmp_path / "teach.csv")
    first, second = tab(sheet), tab(sheet)
    first.locator("input").nth(0).fill("café")
    second.get_by_text("1 of 3 labelled").wait_for(timeout=10_000)
    second.locator("input").nth(2).fill("007")
    first.get_by_text("2 of 3 labelled").wait_for(timeout=10_000)
    for page in first, second:
        page.focus("#save")
        assert saved_labels(page, "Enter") == ["café", "", "007"]
    command = "torchrda fit --config run/config.yaml --model.source_only false --data.labelled_target"
    assert f"{command} teach.csv" in first.inner_text("nav")


def test_labels_stay_with_their_sheet(reviews, tab, tmp_path):
    tab(reviews.ask(rows=3, out=tmp_path / "anna.csv")).locator("input").first.fill("café")
    assert tab(reviews.ask(rows=3, out=tmp_path / "ben.csv")).inner_text("#count") == "0 of 3 labelled"
    other = pd.DataFrame({"text": [f"purr {row}" for row in range(40)]})
    assert (
        tab(reviews.ask(other, rows=40, out=tmp_path / "anna.csv")).inner_text("#count") == "0 of 40 labelled"
    )
    assert tab(reviews.ask(rows=4, out=tmp_path / "anna.csv")).inner_text("#count") == "1 of 4 labelled"


@pytest.mark.slow
def test_a_browser_that_keeps_nothing_still_saves_what_is_typed(reviews, tab, tmp_path):
    page = tab(reviews.ask(rows=2, out=tmp_path / "sheet.csv"))
    page.locator("input").first.fill("old")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    page.keyboard.type("er")
    assert saved_labels(page, "Control+s") == ["older", ""]
