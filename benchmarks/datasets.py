"""The feature sets of the benchmarks, read from $TORCHRDA_DATA, and shifts of their class shares."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

OFFICE = ("amazon", "dslr", "webcam")
PRODUCTS = ("books", "dvd", "electronics", "kitchen")
DOMAINS = {
    "office31": OFFICE,
    "office31-dinov2": OFFICE,
    "surf": ("amazon", "Caltech10", "dslr", "webcam"),
    "reviews": PRODUCTS,
    "reviews-tfidf": PRODUCTS,
    "reviews-minilm": PRODUCTS,
    "heart": ("cleveland", "hungarian", "switzerland", "va"),
    "weather": ("alicesprings", "cairns", "hobart", "perth"),
}
CONDITIONS = ("as-is", "thinned", "halved")


class Task(NamedTuple):
    """A pair of domains. `target_labels` are for scoring alone."""

    name: str
    source: Any
    labels: np.ndarray
    target: Any
    target_labels: np.ndarray
    table: bool


def data_path(name: str) -> Path:
    path = Path(os.environ.get("TORCHRDA_DATA", "")) / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: point TORCHRDA_DATA at the folder that holds {name}.")
    return path


def encode(encoder: str, source: Any, target: Any) -> tuple[Any, Any]:
    from torchrda.encoders import build_encoder

    built = build_encoder(encoder, source, target)
    return built.encode(source), built.encode(target)


@cache
def load(dataset: str, domain: str) -> tuple[Any, np.ndarray]:
    """The rows of one domain, and their labels as indices from 0."""
    import pandas as pd

    if dataset == "office31":
        with np.load(data_path(f"office31_resnet50/{domain}.npz")) as file:
            rows, labels = file["X"].astype(np.float32), file["y"]
    elif dataset == "office31-dinov2":
        from torchrda.data import read_domain

        images = read_domain(f"office31/{domain}", labelled=True)
        rows, labels = encode("dinov2", images.inputs, images.inputs)[0], images.labels
    elif dataset == "surf":
        from scipy.io import loadmat
        from sklearn.preprocessing import normalize, scale

        file = loadmat(data_path(f"office_caltech_surf/{domain}_SURF_L10.mat"))
        rows, labels = scale(normalize(file["fts"].astype(float), "l1")).astype(np.float32), file["labels"]
    elif dataset == "reviews":
        from sklearn.datasets import load_svmlight_file

        path = data_path(f"reviews_bow/{domain}.svmlight")
        rows, labels = load_svmlight_file(path, n_features=5000, zero_based=True, dtype=np.float32)
    elif dataset == "heart":
        rows = pd.read_csv(data_path(f"heart/{domain}.csv"), na_values="?")
        labels = rows.pop("disease")
    elif dataset == "weather":
        from torchrda.data import ReadOptions, read_domain

        table = read_domain(
            data_path(f"weather/{domain}.csv"), ReadOptions(label="RainTomorrow"), labelled=True
        )
        rows, labels = table.inputs, table.labels
    else:
        table = pd.read_csv(data_path(f"reviews/{domain}.csv"))
        rows, labels = table["text"].tolist(), table["sentiment"]
        if dataset == "reviews-minilm":
            rows = encode("sentence-transformers/all-MiniLM-L6-v2", rows, rows)[0]
    return rows, np.unique(np.ravel(labels), return_inverse=True)[1]


def shifted_rows(labels: np.ndarray, condition: str, rng: np.random.Generator) -> np.ndarray:
    """The rows that stay: all, each class at a rate from 1 down to 0.1, or those of half the classes."""
    count = labels.max() + 1
    rates = {
        "as-is": np.ones(count),
        "thinned": np.geomspace(1, 0.1, count),
        "halved": np.arange(count) < (count + 1) // 2,
    }[condition]
    return np.flatnonzero(rng.random(len(labels)) < rng.permutation(rates)[labels])


def take(rows: Any, index: np.ndarray) -> Any:
    if isinstance(rows, list):
        return [rows[i] for i in index]
    return rows.iloc[index] if hasattr(rows, "iloc") else rows[index]


def prepare(dataset: str, source: Any, target: Any) -> tuple[Any, Any]:
    """Apply the preprocessing that is fitted on a pair."""
    if dataset == "heart":
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        steps = make_pipeline(SimpleImputer(), StandardScaler()).fit(source)
        return steps.transform(source), steps.transform(target)
    encoder = {"reviews-tfidf": "tfidf", "weather": "table"}.get(dataset)
    return encode(encoder, source, target) if encoder else (source, target)


def tasks(dataset: str, condition: str = "as-is", seed: int = 0) -> Iterator[Task]:
    """Every ordered pair of domains; or, for the condition "no-shift", every domain split in two."""
    rng = np.random.default_rng(seed)
    domains = DOMAINS[dataset]
    for first, second in (
        zip(domains, domains, strict=True) if condition == "no-shift" else permutations(domains, 2)
    ):
        (source, labels), (target, truth) = load(dataset, first), load(dataset, second)
        if condition == "no-shift":
            kept, rows = np.array_split(rng.permutation(len(labels)), 2)
            source, labels = take(source, kept), labels[kept]
        else:
            rows = shifted_rows(truth, condition, rng)
        source, target = prepare(dataset, source, take(target, rows))
        yield Task(f"{first}→{second}", source, labels, target, truth[rows], dataset in ("heart", "weather"))
