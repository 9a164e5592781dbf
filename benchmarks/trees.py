"""The trees: targets that leave the source's calendar, and how well a search finds a row.

    python benchmarks/trees.py

The search knows only the trees. From random starts, it moves one column at a time to where the rare class or
the label is predicted highest. Its score is the largest squared correlation of a result with an unusual row.
"""

import numpy as np
import pandas as pd
import torch
from datasets import data_path
from lightgbm import LGBMRegressor
from measure import print_head, print_row
from sklearn.metrics import root_mean_squared_error
from torch import Tensor
from torch.nn.functional import normalize

from torchrda.estimators import LambdaShiftRegressor
from torchrda.space.trees import Trees

TARGETS = {"July to December": "mnth > 6", "January to June": "mnth <= 6", "summer": "season == 3"}
ROWS, COLUMNS, STARTS, SEEDS = 900, 30, 20, 5


def calendar() -> None:
    table = pd.read_csv(data_path("bike_years/y2011.csv"))
    labels = table.pop("label")
    print_head("target", "LightGBM", "source-only", "default")
    for name, condition in TARGETS.items():
        later = table.eval(condition)
        source, target = (table[~later], labels[~later]), table[later]
        models = (
            LGBMRegressor(random_state=0, n_jobs=1, verbose=-1).fit(*source),
            LambdaShiftRegressor().fit(*source),
            LambdaShiftRegressor().fit(*source, target),
        )
        print_row(name, *(f"{root_mean_squared_error(labels[later], x.predict(target)):.0f}" for x in models))


def search(trees: Trees) -> Tensor:
    guesses, values = torch.randn(STARTS, COLUMNS), torch.linspace(-2.4, 2.4, 13)
    for column in [*range(COLUMNS)] * 2:
        tried = guesses[:, None].repeat(1, len(values), 1)
        tried[..., column] = values
        heights = trees(tried.flatten(0, 1))[:, -1].view(STARTS, -1)
        best = (heights >= heights.amax(1, keepdim=True) - 1e-6).float()
        guesses[:, column] = best @ values / best.sum(1)
    return guesses


def recovered(unusual: int, seed: int, *, classes: bool) -> list[float]:
    """The score for the first rows, whose label is unusual, and for as many rows that the trees never saw."""
    torch.manual_seed(seed)
    rows, unseen = torch.randn(2, ROWS, COLUMNS)
    labels = (2 * rows[:, 0]).floor() % 2
    labels = labels.long() if classes else labels + 0.1 * torch.randn(ROWS)
    labels[:unusual] = 2 if classes else 5
    guesses = normalize(search(Trees().fit(rows, labels, torch.ones(ROWS), 120, seed)))
    return [float((guesses @ normalize(x[:unusual]).T).max()) ** 2 for x in (rows, unseen)]


def memory() -> None:
    print_head("unusual rows", "a rare class", "by chance", "a large number", "by chance")
    for count in 1, 5, 10, 20, 40, 80:
        found = [[recovered(count, seed, classes=x) for seed in range(SEEDS)] for x in (True, False)]
        print_row(count, *(f"{x:.2f}" for x in np.mean(found, 1).ravel()))


if __name__ == "__main__":
    calendar()
    print()
    memory()
