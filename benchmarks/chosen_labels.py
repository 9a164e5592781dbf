"""Training on rows that `ask` chose for it, beside as many random rows, on the wide benchmark.

    python benchmarks/chosen_labels.py [DATA ...] [--seed N]

Each sheet has 3 rows a class, and at least 20. Both models are scored on the rows that are in neither sheet.
"""

import warnings

import numpy as np
import pandas as pd
from datasets import REGRESSION
from wide_runs import Pair, arguments, pairs

from torchrda import runs


def measure(pair: Pair) -> dict[str, float]:
    losses, scored = {"no labels": pair.losses()}, np.ones(len(pair.truth), bool)
    run = runs.load(pair.folder / "run")
    chosen = run.ask(purpose="training")
    for name, sheet in {"random": run.ask(rows=len(chosen)), "chosen": chosen}.items():
        rows, path = sheet["id"].to_numpy(int), pair.folder / f"{name}.csv"
        sheet.assign(label=pair.truth[rows]).to_csv(path, index=False)
        losses[name], scored[rows] = pair.losses(name, **{"data.labelled_target": path}), False
    return {name: 100 * (1 - each[scored].mean()) for name, each in losses.items()}


def main() -> None:
    options = arguments(__doc__)
    warnings.simplefilter("ignore")
    found = pd.DataFrame(
        {"data": name, **measure(pair)}
        for name in options.datasets
        if name not in REGRESSION
        for pair in pairs(name, seed=options.seed)
    )
    table = found.assign(gain=found.chosen - found.random).groupby("data", sort=False).mean()
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
