import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from torchrda.cli import main


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command line, check its exit status, and return what it printed."""

    def run(line, status=0):
        found = main(line.split() if isinstance(line, str) else line)
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def files(tmp_path):
    """A small source and target of every kind, in the working folder."""
    rng = np.random.default_rng(0)
    for name, rows, shift in ("source", 120, 0), ("target", 45, 0.5), ("new", 9, 0.5):
        y = np.arange(rows) % 3
        X, labels = 5 * np.eye(4)[y] + rng.normal(size=(rows, 4)) + shift, np.array(["007", "NA", "=1+1"])[y]
        np.savez(f"{name}.npz", X=X, y=labels)
        waves = np.sin(0.5 * (1 + y[:, None]) * np.arange(32) + X[:, 3:]) * (1 + shift)
        np.savez(
            f"{name}_signals.npz", X=waves + np.random.default_rng(1).normal(0, 0.1, waves.shape), y=labels
        )
        table = pd.DataFrame(X.round(3), columns=list("abcd")).assign(ward=rng.choice(["x", "y"], rows))
        table.assign(label=labels).to_csv(f"{name}.csv", index=False)
        table.assign(price=(X @ [1, -2, 3, 0]).round(2)).to_csv(f"{name}_prices.csv", index=False)
        words = np.array([["good", "great"], ["bad", "awful"], ["fine", "fair"]])[
            y, rng.integers(2, size=rows)
        ]
        texts = [
            f"a {word} {thing}" for word, thing in zip(words, rng.choice(["book", "film"], rows), strict=True)
        ]
        pd.DataFrame({"text": texts, "label": labels}).to_csv(f"{name}_reviews.csv", index=False)
        for row in range(rows):
            pixels = rng.integers(60, size=(24, 24, 3)) + 150 * np.eye(3)[y[row]] + 40 * shift
            folder = tmp_path / name / ["red", "green", "blue"][y[row]]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")
    return tmp_path


@pytest.fixture
def stored_tensors():
    """Lists every tensor in the checkpoint of a run's folder."""

    def tensors(saved):
        if isinstance(saved, torch.Tensor):
            yield saved
        elif isinstance(saved, dict | list | tuple):
            for each in saved.values() if isinstance(saved, dict) else saved:
                yield from tensors(each)

    return lambda folder="run": [*tensors(torch.load(f"{folder}/model.ckpt", weights_only=True))]
