"""How CPU time and memory grow with the rows, the classes and the columns.

    python benchmarks/scale.py [ROWS ...]              # the estimator, on memory-mapped rows of 100 classes
    python benchmarks/scale.py --classes 100 1000 3000 # whole runs, on 20,000 rows of each domain
    python benchmarks/scale.py --tables 25000 100000   # tables of 50 columns, against boosting
    python benchmarks/scale.py --columns 20000         # reading 200 rows, against pandas.read_csv

Ratios are taken within one process. Peak memory is that of the whole process so far, mapped pages included,
so give the sizes in rising order.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import torchrda.runs.fitting  # so that the first run is not charged for importing Lightning
from torchrda.data import read_domain
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor

FEATURES, CLASSES, ROWS, CHUNK = 256, 100, 20_000, 10_000
TABLE_ROWS = 200
Domain = tuple[np.ndarray, np.ndarray]


def write_domain(path: Path, count: int, means: np.ndarray, noise: float, rng: np.random.Generator) -> Domain:
    labels = rng.permutation(count) % len(means)
    with path.open("wb") as file:
        for start in range(0, count, CHUNK):
            centres = means[labels[start : start + CHUNK]]
            (centres + noise * rng.standard_normal(centres.shape, np.float32)).astype(np.float32).tofile(file)
    return np.memmap(path, np.float32, "r", shape=(count, FEATURES)), labels


def write_domains(folder: str, count: int, classes: int, noise: float) -> list[Domain]:
    """A source and a target, whose rows lie around their class means with this much `noise`."""
    rng = np.random.default_rng(0)
    means = 0.3 * rng.standard_normal((classes, FEATURES))
    moved = means + 0.2 * rng.standard_normal(means.shape) + 0.3 * rng.standard_normal(FEATURES)
    return [
        write_domain(Path(folder, name), count, x, noise, rng)
        for name, x in (("source", means), ("target", moved))
    ]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.process_time(), work()
    return time.process_time() - start, result


def fit_rows(folder: str, count: int) -> tuple[float, float]:
    """The time of a fit, and its accuracy."""
    source, target = write_domains(folder, count, CLASSES, noise=1.0)
    seconds, model = timed(lambda: LambdaShiftClassifier().fit(*source, X_target=target[0]))
    return seconds, model.score(*target)


def run_classes(folder: str, classes: int) -> tuple[float, float]:
    """The time of a run with its reference, bound and report, and its accuracy."""
    files = {f"data.{name}": f"{folder}/{name}.npz" for name in ("source", "target")}
    for file, (X, y) in zip(files.values(), write_domains(folder, ROWS, classes, noise=0.7), strict=True):
        np.savez(file, X=X, y=y)
    seconds, run = timed(lambda: torchrda.runs.fitting.fit("features.yaml", files, out=f"{folder}/run"))
    return seconds, run.metrics["oracle"]["accuracy"]


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def print_growth(title: str, sizes: list[int], measure: Callable[[str, int], tuple[float, float]]) -> None:
    print(f"| {title} | time, s | ratio | peak memory, GB | accuracy |\n|---|---|---|---|---|")
    first = None
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            seconds, accuracy = measure(folder, size)
        first = first or seconds
        peak = peak_memory()
        print(
            f"| {size:,} | {seconds:.0f} | {seconds / first:.1f} | {peak:.1f} | {accuracy:.1%} |", flush=True
        )


def print_tables(sizes: list[int]) -> None:
    """Both domains have so many rows. Only trees can follow the labels."""
    print("| rows | task | boosting, s | torchrda, s | ratio | peak memory, GB |\n" + "|---" * 6 + "|")
    for size in sizes:
        X, y = make_classification(2 * size, 50, n_informative=15, n_clusters_per_class=4, random_state=0)
        for task, labels, boosting, ours in (
            ("classes", y, HistGradientBoostingClassifier, LambdaShiftClassifier),
            (
                "numbers",
                y + X[:, :15].prod(1).clip(-1, 1),
                HistGradientBoostingRegressor,
                LambdaShiftRegressor,
            ),
        ):
            source = X[:size], labels[:size]
            theirs = timed(partial(boosting(random_state=0).fit, *source))[0]
            seconds, model = timed(partial(ours().fit, *source, X[size:] + 0.3))
            assert model.predictor_.flexible is not None
            times = f"{theirs:.1f} | {seconds:.1f} | {seconds / theirs:.1f}"
            print(f"| {size:,} | {task} | {times} | {peak_memory():.1f} |", flush=True)


def kinds_of_cells(shape: tuple[int, int]) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    yield "numbers with 4 decimals", rng.standard_normal(shape).round(4)
    yield "numbers with all digits", rng.standard_normal(shape)
    yield "small counts", rng.poisson(2, shape)
    yield "categories", rng.choice(["AA", "AB", "BB"], shape)


def print_reading(columns: int) -> None:
    print(f"| {columns:,} columns of | pandas, s | torchrda, s | ratio |\n|---|---|---|---|")
    for kind, cells in kinds_of_cells((TABLE_ROWS, columns)):
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(cells).add_prefix("x").assign(label=np.arange(TABLE_ROWS) % 2)
            table.to_csv(path := Path(folder, "table.csv"), index=False)
            readers = partial(pd.read_csv, path), partial(read_domain, path, labelled=True)
            theirs, ours = (timed(each)[0] for each in readers)
        print(f"| {kind} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("rows", type=int, nargs="*", default=[20_000, 200_000, 1_000_000])
    what.add_argument("--classes", type=int, nargs="+")
    what.add_argument("--tables", type=int, nargs="+")
    what.add_argument("--columns", type=int)
    given = parser.parse_args()
    if given.columns:
        print_reading(given.columns)
    elif given.tables:
        print_tables(given.tables)
    elif given.classes:
        print_growth("classes", given.classes, run_classes)
    else:
        print_growth("rows of each domain", given.rows, fit_rows)


if __name__ == "__main__":
    main()
