"""Draws docs/report.png from an audit of the demo: `python docs/report.py`. It needs Chromium on PATH."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

from torchrda import runs
from torchrda.data import read_domain

with tempfile.TemporaryDirectory() as folder, chdir(folder), sync_playwright() as driver:
    run, truth = runs.fit("demo.yaml", out="runs/demo"), read_domain("demo/target", labelled=True).labels
    sheet = run.ask(rows=60)
    run.audit(sheet.assign(label=truth[sheet["id"].astype(int)]), tolerance=0.2)
    page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 980, "height": 1200})
    page.goto(Path(folder, "runs/demo/report.html").as_uri())
    box = page.locator("#gain").bounding_box()
    top = {"x": 0, "y": 0, "width": 980, "height": box["y"] + box["height"] + 12}
    page.screenshot(path=Path(__file__).with_suffix(".png"), clip=top)
