"""What an adapted model does on rows that it was not adapted to, and on targets of few classes.

For the first table, a model is fitted on four fifths of the source and half of the target. It then predicts
the other rows of both, without being told their domain. For the second, the target keeps one class, two, or a
third of them, in up to four pairs of each collection.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from datasets import DEVELOPED, FEW, HELD_OUT, REGRESSION, Task, split_tasks, tasks
from measure import (
    arguments,
    calibration_error,
    customary,
    customary_weights,
    default,
    estimator,
    fit_once,
    print_head,
    print_row,
    scores,
    source_only,
)

PAIRS_EACH, LOSS = 4, 10


def other_rows(dataset: str, seed: int) -> Iterator[list[float]]:
    """By pair: source-only and adapted on new target rows, on new source rows, and in calibration."""
    for task, later in split_tasks(dataset, seed):
        model = partial(estimator, task, seed, **customary_weights(dataset))
        models = (
            fit_once(model(), task.source, task.labels),
            model().fit(task.source, task.labels, task.target),
        )
        parts = (later.target, later.target_labels), (later.source, later.labels)
        found = [scores(x.predict(rows), truth)[customary(dataset)] for rows, truth in parts for x in models]
        if dataset in REGRESSION:
            yield [*found, np.nan, np.nan]
        else:
            yield found + [
                calibration_error(x.predict_proba(later.target), later.target_labels) for x in models
            ]


def some(pairs: list) -> list:
    return pairs[:: -(-len(pairs) // PAIRS_EACH)]


def some_tasks(dataset: str, condition: str, seed: int) -> list[Task]:
    return some(list(tasks(dataset, condition, seed)))


def few_class_tasks(dataset: str, condition: str, seed: int) -> list[Task]:
    """Those in which the target has rows and lacks a class, and which do not repeat another condition."""
    found = some_tasks(dataset, condition, seed)
    count = found[0].labels.max() + 1
    return found if count > {"one": 1, "two": 2, "third": 7}[condition] else []


def few_classes(dataset: str, seed: int) -> Iterator[list]:
    for condition in FEW:
        for task in few_class_tasks(dataset, condition, seed):
            blind = task._replace(target_labels=None)
            found = [scores(x(blind, seed), task.target_labels)["accuracy"] for x in (source_only, default)]
            yield [condition, *found]


def main() -> None:
    options = arguments(__doc__, DEVELOPED + HELD_OUT, seeds=1)
    seeds = range(options.seeds)
    print("Each cell holds source-only, and then the default.\n")
    print_head("data", "new target rows", "new source rows", "calibration error, new target rows")
    for dataset in options.datasets:
        found = np.mean([each for seed in seeds for each in other_rows(dataset, seed)], 0)
        digits = [2 if dataset in REGRESSION else 1] * 2 + [2]
        cells = (f"{x:.{n}f} / {y:.{n}f}" for (x, y), n in zip(found.reshape(3, 2), digits, strict=True))
        print_row(dataset, *cells)
    print()
    rows = [
        ["held out" if dataset in HELD_OUT else "developed", *each]
        for dataset in options.datasets
        if dataset not in REGRESSION
        for seed in seeds
        for each in few_classes(dataset, seed)
    ]
    print_head("collections", "classes", "tasks", "source-only", "default", f"lose over {LOSS} points")
    for key, x in pd.DataFrame(rows, columns=["group", "few", "plain", "ours"]).groupby(["group", "few"]):
        print_row(*key, len(x), f"{x.plain.mean():.1f}", f"{x.ours.mean():.1f}", sum(x.plain - x.ours > LOSS))


if __name__ == "__main__":
    main()
