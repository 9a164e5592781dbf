"""`adapt`, which has only a summary of the source, beside a fit with the source.

    python benchmarks/adapting.py [DATA ...] [--seed N]

The run to adapt is the source-only one, which has never seen the new rows. For gas the script also
follows the batches in order: through `adapt`, and by self-training, where each batch's predictions are the
next one's source.
"""

import warnings

import numpy as np
import pandas as pd
from datasets import REGRESSION, tasks
from wide import scaled_apart
from wide_runs import Pair, arguments, pairs

from torchrda import runs
from torchrda.estimators import LambdaShiftClassifier


def score(predicted, truth) -> float:
    if truth.dtype.kind == "f":
        return float(np.mean((np.asarray(predicted, float) - truth) ** 2) ** 0.5)
    return 100 * float(np.mean(np.asarray(predicted).astype(str) == truth.astype(str)))


def first_run(pair: Pair) -> runs.Run:
    """Pairs with the same source share it."""
    folder = pair.folder.with_name(pair.source_name)
    if not (folder / "metrics.json").exists():
        own = {"data.target": None, "model.source_only": True}
        runs.fit(pair.config, pair.settings | own, out=folder, resume=True)
    return runs.load(folder)


def measure(pair: Pair) -> dict:
    found, target = {}, pair.settings["data.target"]
    if not (pair.folder / "later" / "metrics.json").exists():
        first_run(pair).adapt(target, out=pair.folder / "later", overwrite=True)
    found["source-only"] = score(first_run(pair).predict(target).prediction, pair.truth)
    for name, title in ("run", "fit"), ("later", "adapt"):
        metrics, error = pair.metrics(name), pair.losses(name).mean()
        slack = metrics["bound"]["value"] / metrics["bound"]["max_loss"] - error
        predicted = pd.read_csv(pair.folder / name / "predictions.csv", dtype=str, na_filter=False).prediction
        found |= {title: score(predicted, pair.truth), f"{title}: slack": slack, f"{title}: fails": slack < 0}
        found[f"{title}: estimate off"] = abs(
            metrics["bound"]["estimate"] / metrics["bound"]["max_loss"] - error
        )
        alarm = bool(metrics["alarms"])
        found |= {f"{title}: silently": slack < 0 and not alarm, f"{title}: alarms": alarm}
    return found


def in_order(seed: int) -> None:
    run, known, found = None, None, []
    for pair, task in zip(pairs("gas", seed=seed), tasks("gas", seed=seed), strict=True):
        run = (run or first_run(pair)).adapt(
            pair.settings["data.target"], out=pair.folder / "next", overwrite=True
        )
        model = LambdaShiftClassifier(random_state=seed)
        predicted = model.fit(*known or (task.source, task.labels), X_target=task.target).predict(task.target)
        known = task.target, predicted
        found.append(
            [100 * (1 - pair.losses(x).mean()) for x in ("later", "next")] + [score(predicted, pair.truth)]
        )
    names = "from the first run", "batch after batch", "self-training"
    print(pd.DataFrame(found, columns=names).mean().round(1).to_string())


def main() -> None:
    options, found = arguments(__doc__, ["office31", "gas", "activity"]), []
    warnings.simplefilter("ignore")
    for name in options.datasets:
        for pair, task in zip(pairs(name, seed=options.seed), tasks(name, seed=options.seed), strict=True):
            simple = score(scaled_apart(task, options.seed), task.target_labels)
            found.append(
                {"data": name + ", RMSE" * (name in REGRESSION), "pairs": 1, "per-domain scaling": simple}
            )
            found[-1] |= measure(pair)
    table = pd.DataFrame(found)
    how = {name: "mean" if table[name].dtype == float else "sum" for name in table.columns[1:]}
    print(table.groupby("data", sort=False).agg(how).round(2).to_string())
    if "gas" in options.datasets:
        in_order(options.seed)


if __name__ == "__main__":
    main()
