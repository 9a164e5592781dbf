"""Draws docs/problem.png from generated rows and real fits: `python docs/problem.py`."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from torchrda.estimators import LambdaShiftClassifier

COLOURS = {"cmap": ListedColormap(["#0072b2", "#e69f00", "#009e73"]), "vmin": 0, "vmax": 2}

rng, labels = np.random.default_rng(0), np.arange(450) % 3
centres = np.array([[-3.0, -1.5], [3.0, -1.5], [0.0, 3.5]])
source, target = (centres[labels] + rng.normal(0, 0.7, (450, 2)) + shift for shift in (0, [2.4, 0.9]))
x, y = np.meshgrid(np.linspace(-6, 8, 300), np.linspace(-4.5, 7, 300))

figure = Figure((10, 3.2), layout="constrained")
given, *fits = panels = figure.subplots(1, 3, sharex=True, sharey=True)
given.scatter(*source.T, 6, labels, **COLOURS)
given.scatter(*target.T, 6, "0.45", marker="x", linewidths=0.6)
given.set_title("Labelled source, unlabelled target (grey)", size=11)
for panel, name, rows in zip(fits, ("Source-only", "Adapted"), (None, target), strict=True):
    model = LambdaShiftClassifier().fit(source, labels, rows)
    panel.pcolormesh(x, y, model.predict(np.c_[x.ravel(), y.ravel()]).reshape(x.shape), alpha=0.15, **COLOURS)
    panel.scatter(*target.T, 6, labels, marker="x", linewidths=0.6, **COLOURS)
    panel.set_title(f"{name}: {model.score(target, labels):.0%} of the target right", size=11)
for panel in panels:
    panel.set(xticks=[], yticks=[])
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
