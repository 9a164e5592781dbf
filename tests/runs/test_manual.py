"""The manual's commands, and the examples."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
GUIDES = dict(
    re.findall(r"^## ([\w ]+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/guides.md").read_text(), re.M | re.S)
)
PLACES = {
    "Tables": ("", {"north": "source", "east": "source", "south": "target", "march": "target"}),
    "Text": ("_reviews", {"books": "source", "kitchen": "target", "new_reviews": "new"}),
    "Regression": ("_prices", {"town": "source", "coast": "target", "for_sale": "new"}),
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def lay_out(guide):
    """Give the test's files the names that the guide uses."""
    if guide == "Signals":
        for name, own in {"old_rig": "source", "new_rig": "target", "monday": "new"}.items():
            shutil.copy(f"{own}_signals.npz", f"{name}.npz")
        return
    if guide.endswith("classes"):
        for name, own in {"atlas": "source", "biopsy": "target", "next_biopsy": "new"}.items():
            shutil.copy(f"{own}.npz", f"{name}.npz")
        return
    if guide == "Images":
        for name, own in {"studio": "source", "street": "target/red", "more_photos": "new"}.items():
            shutil.copytree(own, name, ignore=shutil.ignore_patterns("[2-9]?.png", "???.png"))
        return
    suffix, names = PLACES[guide]
    for name, own in (names | {"south_checked": "new"}).items():
        table = pd.read_csv(f"{own}{suffix}.csv", keep_default_na=False, dtype=str)
        if guide == "Tables":
            table = table.rename(columns={"label": "disease"}).assign(patient=name + table.index.astype(str))
        table.rename(columns={"label": "sentiment", "text": "review"}).to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("guide", GUIDES)
def test_the_commands_of_a_guide(guide, files, cli):
    lay_out(guide)
    for line in "".join(blocks(GUIDES[guide], "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line.replace("max_steps 600", "max_steps 20"))
        cli(words[1:], status=int("--tolerance" in words))  # 30 held-out rows certify little
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists()


@pytest.mark.parametrize(
    "page", ["command-line", "audit", "lightning", "estimators", "programs", "loss", "architecture"]
)
def test_the_python_of_a_page(page):
    names = {}
    exec("".join(blocks((ROOT / f"docs/{page}.md").read_text(), "python")), names)
    assert {"run", "model"} & set(names)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (name or page.name)).read_text(errors="ignore")  # or a picture
            headings = [re.sub(r"[^\w -]", "", each).lower() for each in re.findall("^#+ (.*)", text, re.M)]
            assert not anchor or anchor in [each.replace(" ", "-") for each in headings], (page, anchor)


def run_example(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(ROOT / "examples" / name, run_name="__main__")
    return [float(figure) for figure in re.findall(r": ([\d.]+)%", capsys.readouterr().out)[-2:]]


def test_the_lightning_example_gains(monkeypatch, capsys):
    plain, adapted = run_example("lightning_module.py", [], monkeypatch, capsys)
    assert adapted > plain + 5


def test_the_plain_loop_example_gains(real_data, monkeypatch, capsys):
    monkeypatch.setenv("TORCHRDA_DATA", str(real_data("digits").parent))
    plain, adapted = run_example("own_model.py", ["600"], monkeypatch, capsys)
    assert adapted > plain + 5
