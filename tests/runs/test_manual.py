"""The manual's commands, and the examples."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from torchrda import runs
from torchrda.bounds import certify

pytestmark = pytest.mark.slow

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
    if guide == "Recordings":
        for name, own in {"quiet_room": "source", "car": "target", "tuesday": "new"}.items():
            with np.load(f"{own}_signals.npz") as file:
                for index, row in enumerate(rows := file["X"]):
                    (folder := Path(name, str(index % 3 if name == "quiet_room" else ""))).mkdir(
                        exist_ok=True, parents=True
                    )
                    soundfile.write(folder / f"{index}.wav", row.T / np.abs(rows).max(), 8000)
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


def run_page(page, **names):
    """Run a page's Python, with the `names` that it leaves to the reader."""
    for block in blocks((ROOT / f"docs/{page}.md").read_text(), "python"):
        exec(block, names)
    return names


def scores(rows, seed):
    """Logits of two classes, and labels that they mostly get right."""
    logits = torch.randn(rows, 2, generator=torch.Generator().manual_seed(seed))
    return logits, (logits[:, 1] > logits[:, 0] + 0.3).long()


def test_the_python_of_the_page_on_bounds():
    (source, labels), (target, truth) = scores(200, 0), scores(200, 1)
    names = run_page(
        "bounds",
        source_logits=source,
        source_labels=labels,
        target_logits=target,
        source_losses=source.argmax(1) != labels,
        source_regions=source.argmax(1),
        target_regions=target.argmax(1),
        source_predictions=source[:, 1],
        target_predictions=target[:, 1],
        training_labels=labels.float(),
        predictions=target.argmax(1),
        labels=truth,
        metrics={"bound": certify(source, labels, target).to_dict()},
    )
    assert names["result"].low < names["c"].value and "<html" in names["page"]


def test_the_python_of_the_page_on_functions():
    assert run_page("python")["risk"] > 0


def test_the_python_of_the_page_on_regression():
    source, target = scores(100, 0)[0], scores(100, 1)[0]
    arrays = {"X": source.numpy(), "y": source.sum(1).numpy(), "Xt": target.numpy()}
    batch = {
        "source_predictions": source[:, 0],
        "target_predictions": target[:, 0],
        "zs": source,
        "zt": target,
    }
    assert run_page("regression-method", source_labels=source.sum(1), **arrays, **batch)["loss"] > 0


def test_the_python_of_the_page_on_callbacks():
    pytest.importorskip("transformers")
    rows = torch.utils.data.TensorDataset(*scores(20, 0))
    names = run_page("callbacks", held_out_source=rows, held_out=rows, target=rows, tokenizer=None)
    assert names["trainer"].checkpoint_callback.monitor == f"{names['monitor'].name}/selection"


def test_the_python_of_the_page_on_export(files):
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    run = runs.fit("features", {"data.source": "source.npz", "data.target": "target.npz"})
    run.export("model.onnx")
    rows = np.load("new.npz")["X"].astype(np.float32)
    names = run_page("export", run=run, rows=rows, batch=torch.tensor(rows))
    assert names["labels"] == run.predict(rows).prediction.tolist()


def test_the_commands_of_the_page_on_adapting(cli):
    for line in "".join(blocks((ROOT / "docs/adapting.md").read_text(), "sh")).splitlines():
        cli(shlex.split(line)[1:])
    assert runs.load("runs/april").metrics["history"]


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
