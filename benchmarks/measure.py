"""Scores a method on all pairs of a data set, and keeps the result so that a benchmark can resume."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from datasets import REGRESSION, Task, tasks
from kept import results_folder
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import normalize
from tqdm import tqdm

from torchrda._files import atomic_path
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor

RESULTS = results_folder("accuracy")
FITTED: dict[str, Any] = {}
Method = Callable[[Task, int], np.ndarray]  # a task without target labels, and a seed → target predictions


def fit_once(model: Any, rows: Any, labels: np.ndarray) -> Any:
    """A model that sees no target serves every target."""
    key = joblib.hash((model, rows, labels))
    if key not in FITTED:
        FITTED[key] = model.fit(rows, labels)
    return FITTED[key]


def estimator(task: Task, seed: int, **settings: Any) -> Any:
    """Ours, with the geometry that the encoder would declare in a run."""
    if task.labels.dtype.kind == "f":
        return LambdaShiftRegressor(random_state=seed, **settings)
    return LambdaShiftClassifier(random_state=seed, geometry=task.geometry, **settings)


def default(task: Task, seed: int, **settings: Any) -> np.ndarray:
    return estimator(task, seed, **settings).fit(task.source, task.labels, task.target).predict(task.target)


def source_only(task: Task, seed: int, **settings: Any) -> np.ndarray:
    return fit_once(estimator(task, seed, **settings), task.source, task.labels).predict(task.target)


def logistic(task: Task, seed: int) -> np.ndarray:
    """On rows of unit length; a table comes standardised."""
    source, target = (x if task.table else normalize(x) for x in (task.source, task.target))
    return fit_once(LogisticRegression(C=10, max_iter=1000), source, task.labels).predict(target)


def measure(method: Method, dataset: str, seeds: Iterable[int], condition: str = "as-is") -> pd.DataFrame:
    """One row for each seed and pair, with accuracies in percent and CPU seconds."""
    rows = []
    for seed in seeds:
        path = RESULTS / f"{method.__name__}.{dataset}.{condition}.{seed}.json"
        if not path.exists():
            pairs = tqdm(tasks(dataset, condition, seed), path.stem, leave=False, disable=None)
            found = [score(method, task, seed) for task in pairs]
            with atomic_path(path) as file:
                file.write_text(json.dumps(found))
        rows += json.loads(path.read_text())
    return pd.DataFrame(rows)


def score(method: Method, task: Task, seed: int) -> dict:
    start, truth = time.process_time(), task.target_labels
    predictions = method(task._replace(target_labels=None), seed)
    found = {"seconds": time.process_time() - start, "pair": task.name, "seed": seed, "rows": len(truth)}
    return found | scores(predictions, truth)


def scores(predictions: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    if truth.dtype.kind == "f":
        return {"rmse": float(np.sqrt(np.mean((predictions - truth) ** 2)))}
    return {
        "accuracy": 100 * np.mean(predictions == truth),
        "balanced": 100 * recall_score(truth, predictions, labels=np.unique(truth), average="macro"),
    }


def customary(dataset: str) -> str:
    """The score by which a collection is usually judged."""
    return "rmse" if dataset in REGRESSION else "balanced" if dataset == "defects" else "accuracy"


def customary_weights(dataset: str) -> dict[str, str]:
    """The setting with which a user would ask for that score."""
    return {"class_weight": "balanced"} if customary(dataset) == "balanced" else {}


def calibration_error(chances: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between the top probability and the accuracy, in ten bins of that probability."""
    top, right = chances.max(1), chances.argmax(1) == truth
    return np.abs(np.bincount(np.minimum(10 * top, 9).astype(int), top - right)).sum() / len(truth)


def with_settings(method: Callable[..., np.ndarray], **settings: Any) -> Method:
    """Its name holds the settings, so its results are kept apart."""
    changed: Any = partial(method, **settings)
    changed.__name__ = "-".join([method.__name__, *(f"{name}={value}" for name, value in settings.items())])
    return changed


def summary(results: pd.DataFrame) -> str:
    """The mean accuracy, with its standard deviation over seeds."""
    means = results.groupby("seed")["accuracy"].mean()
    return f"{means.mean():.2f}" + (f" ± {means.std():.2f}" if len(means) > 1 else "")


def arguments(description: str, datasets: list[str], seeds: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("datasets", nargs="*", default=datasets)
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser.parse_args()


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
