"""No command replaces or deletes a file that a run did not write."""

import shutil
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow

FIT = "fit -c table --data.source source.csv --data.target target.csv --trainer.max_steps 10 --out run"


def content(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("flag", ["", "--overwrite", "--resume"])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "metrics.json",
        "model.ckpt",
        "notes.txt",
        "unfinished/draft.txt",
        "unfinished/adapted.ckpt",
    ],
)
def test_a_folder_with_the_users_own_file_is_refused(name, flag, files, cli):
    path = Path("run", name)
    path.parent.mkdir(parents=True)
    torch.save({"state_dict": {}}, path) if name.endswith("ckpt") else path.write_text('{"seed": 3}')
    before = content("run")
    assert "which no run wrote" in cli(f"{FIT} {flag}", status=2).err
    assert content("run") == before


def test_overwriting_a_run_keeps_what_the_user_added(files, cli):
    Path("run").mkdir()
    Path("run/.DS_Store").write_text("x")
    cli(FIT)
    added = [Path("run/notes.txt"), Path("run/unfinished/draft.txt")]
    added[1].parent.mkdir()
    for path in added:
        path.write_text("mine")
    cli(f"{FIT} --overwrite")
    assert [path.read_text() for path in added] == ["mine"] * 2


def test_a_fit_does_not_write_over_its_input(files, cli):
    cli(FIT)
    shutil.copy("target.csv", "run/predictions.csv")
    assert "destroy an input" in cli(f"{FIT} --overwrite --data.target run/predictions.csv", status=2).err


def test_predictions_replace_neither_an_input_nor_a_run(files, cli):
    cli(FIT)
    shutil.copytree("run", "other")
    Path("same.csv").hardlink_to("new.csv")
    before = content()
    inputs = ["new.csv", "./run/../new.csv", "same.csv", "source.csv", "source.npz", "target/red/0.png"]
    for out in [*inputs, "run/model.ckpt", "run/metrics.json", "run/predictions.csv", "other/config.yaml"]:
        assert "Give another" in cli(f"predict run new.csv --out {out} --overwrite", status=2).err
    assert content() == before
    cli("predict run new.csv --out run/april.csv")


@pytest.mark.parametrize(
    "name", ["metrics.json", "report.html", "predictions.csv", "unfinished/adapted.ckpt"]
)
def test_a_copied_model_does_not_make_the_users_folder_a_run(name, files, cli):
    cli(f"{FIT} --out first")
    Path("run/unfinished").mkdir(parents=True)
    shutil.copy("first/model.ckpt", "run")
    Path("run", name).write_text("mine")
    assert "which no run wrote" in cli(f"{FIT} --overwrite", status=2).err
