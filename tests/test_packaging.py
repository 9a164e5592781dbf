"""Installed outside the checkout, the command and the shipped configs work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
# One process runs all the commands, since starting one takes longer than any of them.
DEMO = """
from pathlib import Path
import pandas as pd
from torchrda import cli

assert Path(cli.__file__).is_relative_to(Path.cwd())
assert cli.main("fit --config demo.yaml --trainer.max_steps 10".split()) == 0
assert cli.main("ask runs/demo".split()) == 0
guesses = pd.read_csv("runs/demo/predictions.csv").prediction
pd.read_csv("sheet.csv").assign(label=guesses).to_csv("filled.csv", index=False)
for line in "audit runs/demo filled.csv", "adapt runs/demo demo/target --out later", "export later":
    assert cli.main(line.split()) == 0
"""


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(origin, tmp_path):
    if origin == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)
    assert (site / "torchrda/configs/demo.yaml").is_file()
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    subprocess.run([site / "bin/torchrda", "--help"], **options)
    subprocess.run([sys.executable, "-c", DEMO], **options)
    assert (tmp_path / "model.onnx").is_file()
    assert "The batches so far" in (tmp_path / "later/report.html").read_text()
