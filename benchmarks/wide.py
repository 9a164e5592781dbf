"""Every collection, as it is and thinned: the default beside source-only, per-domain scaling and skada.

Each collection has its customary score: balanced accuracy for defects, RMSE for regression, and else
accuracy. A task is harmed if it loses more than 3 points (or 3% of the RMSE) and two standard errors against
source-only.
"""

from itertools import product

import numpy as np
import pandas as pd
from accuracy import skada_coral
from datasets import DEVELOPED, HELD_OUT, Task
from measure import (
    arguments,
    customary,
    customary_weights,
    default,
    measure,
    print_head,
    print_row,
    source_only,
    with_settings,
)
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import scale


def scaled_apart(task: Task, seed: int) -> np.ndarray:
    """Standardise each domain by its own statistics, and fit a linear model."""
    source, target = (scale(x.toarray() if issparse(x) else x) for x in (task.source, task.target))
    model = (
        RidgeCV(np.logspace(-4, 4, 17)) if task.labels.dtype.kind == "f" else LogisticRegression(max_iter=300)
    )
    return model.fit(source, task.labels).predict(target)


def harmed(ours: pd.DataFrame, plain: pd.DataFrame, score: str) -> int:
    loss = (ours[score] - plain[score]) * (1 if score == "rmse" else -1)
    if score == "rmse":
        return int((loss > plain.rmse * np.maximum(0.03, 2 / np.sqrt(2 * plain.rows))).sum())
    return int((loss > np.maximum(3, 2 * np.sqrt(plain[score] * (100 - plain[score]) / plain.rows))).sum())


def main() -> None:
    options = arguments(__doc__, DEVELOPED + HELD_OUT, seeds=1)
    for title, group in ("developed on", DEVELOPED), ("held out", HELD_OUT):
        print_head(title, "target", "source-only", "per-domain scaling", "skada CORAL", "default", "harmed")
        total = np.zeros(2, int)
        for dataset, condition in product([x for x in options.datasets if x in group], ("as-is", "thinned")):
            score, weights = customary(dataset), customary_weights(dataset)
            plain, ours = (with_settings(x, **weights) for x in (source_only, default))
            found = [
                measure(method, dataset, range(options.seeds), condition).groupby("pair").mean()
                for method in (plain, scaled_apart, skada_coral, ours)
            ]
            total += (count := (harmed(found[-1], found[0], score), len(found[0])))
            cells = [f"{each[score].mean():.{2 if score == 'rmse' else 1}f}" for each in found]
            print_row(dataset, condition, *cells, "{} of {}".format(*count))
        print("\nHarmed: {} of {} tasks.\n".format(*total))


if __name__ == "__main__":
    main()
