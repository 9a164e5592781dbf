"""What the alignment, the clusters, their weighing and λ contribute to the default method."""

from functools import partial

import numpy as np
from accuracy import literal
from datasets import Task
from measure import arguments, default, estimator, measure, print_head, print_row, source_only, summary


def changed(task: Task, seed: int, **settings) -> np.ndarray:
    return estimator(task, seed, **settings).fit(task.source, task.labels, task.target).predict(task.target)


def variant(method, **settings):
    changed = partial(method, **settings)
    changed.__name__ = "-".join([method.__name__, *(f"{name}={value}" for name, value in settings.items())])
    return changed


def main() -> None:
    options = arguments(__doc__, ["office31", "surf", "reviews", "gas", "bearings"], seeds=1)
    methods = {
        "source-only, same method": source_only,
        "literal objective on k-means regions, cell max": literal,
        "the same with the cell mean": variant(literal, cell="mean"),
        "the clusters alone": variant(changed, guard=False),
        "weighed, without aligned candidates": variant(changed, alignment=None),
        "weighed, λ = 0": variant(changed, lam=0),
        "weighed, λ = auto (the default)": default,
        "weighed, λ = 1": variant(changed, lam=1),
    }
    print_head("", *options.datasets)
    for name, method in methods.items():
        print_row(name, *(summary(measure(method, data, range(options.seeds))) for data in options.datasets))


if __name__ == "__main__":
    main()
