"""The examples that put the loss into another kind of model. tests/runs/test_manual.py runs the others."""

import random
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

ROOT = Path(__file__).parents[1]


@pytest.mark.filterwarnings("ignore:'pin_memory'")
def test_the_trainer_example_learns_from_both_domains(tmp_path, monkeypatch):
    draw, labels = random.Random(0).choice, ["good", "bad"] * 40
    words = {"good": ["good", "great"], "bad": ["bad", "awful"]}
    source, target = (
        [f"{draw(['', 'a'])} {draw(words[x])} {thing}" for x in labels] for thing in ("book", "pan")
    )
    pd.DataFrame({"text": source, "label": labels}).to_csv(tmp_path / "source.csv")
    pd.DataFrame({"text": target}).to_csv(tmp_path / "target.csv")
    model, options = ROOT / "tests/runs/released/0.1.0/tiny_bert", "--steps 50 --lr 0.01 --length 6 --out run"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["text_trainer.py", str(model), "source.csv", "target.csv", *options.split()]
    )
    trainer = runpy.run_path(str(ROOT / "examples/text_trainer.py"), run_name="__main__")["trainer"]
    assert (pd.read_csv("run/target.csv").prediction == labels).mean() > 0.9
    assert trainer.criterion.steps == 50 and trainer.criterion.terms["target"] > 0


def test_the_segmentation_example_learns_to_find_ink():
    """Squares stand in for the digits, so that this needs no data."""
    example = runpy.run_path(str(ROOT / "examples/segmentation.py"))
    squares, classes = torch.nn.functional.pad(torch.ones(1, 1, 8, 8), [4] * 4), torch.tensor([3])
    (source, labels), (target, truth) = (example["canvases"](ink * squares, classes, 30) for ink in (1, 0.9))
    assert (labels == 3).sum() == 30 * 2 * 64 and torch.equal(labels == 3, source[:, 0] > 0)
    model = example["train"](source, labels, target, example["LOSSES"]["LambdaShiftLoss"](), 40)
    assert example["mean_iou"](model, target, truth) > 0.7
