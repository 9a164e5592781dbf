"""The page to label in, in a real browser."""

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
