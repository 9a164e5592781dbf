"""What we declare and tell users to install agrees with what the code needs."""

import re
import tomllib
from pathlib import Path

import pytest
import torch

import torchrda
from torchrda import runs

ROOT = Path(torchrda.__file__).parents[1]


def floors(extra=None):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = project["dependencies"] + project["optional-dependencies"].get(extra, [])
    return dict(line.split(">=") for line in lines)


def test_export_refuses_a_torch_below_the_declared_one(tmp_path, monkeypatch):
    run = runs.load(ROOT / "tests/runs/released/0.1.0/frozen")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(ImportError, match=rf"torch {floors('onnx')['torch']} or later in place of 2\.9\.1"):
        run.export(tmp_path / "model.onnx")


@pytest.mark.parametrize("extra", [None, "onnx"])
def test_the_oldest_torchvision_is_the_one_for_the_oldest_torch(extra):
    minor = int(floors(extra)["torch"].removeprefix("2."))
    assert floors(extra)["torchvision"] == f"0.{minor + 15}"


def test_nothing_installs_the_project_by_its_name():
    """It is on no index, so that name would fetch nothing, or a stranger's package."""
    places = "*.md", "docs/*.md", "torchrda/**/*.py", "examples/*.py", "benchmarks/*.py"
    by_name = re.compile(r"torchrda\[\w|pip install (-\w+ )*\W?torchrda")
    assert not [
        x for place in places for x in ROOT.glob(place) if by_name.search(x.read_text(encoding="utf-8"))
    ]
