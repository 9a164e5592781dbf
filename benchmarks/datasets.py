"""The feature sets of the benchmarks, read from $TORCHRDA_DATA, and shifts of their class shares."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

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
    "defects": ("ant-1.7", "camel-1.6", "jedit-4.1", "lucene-2.4", "synapse-1.2", "xerces-1.4"),
    "maize": ("gucheng2014", "taian2011_1", "taian2012_1", "taian2012_2", "zhengzhou2011", "zhengzhou2012"),
    "digits": ("usps", "mnist"),
    "pancreas": ("xin", "wang"),
    "tablets": ("instrument1", "instrument2"),
    "wine": ("red", "white"),
    "pacs_resnet18": ("art_painting", "cartoon", "photo", "sketch"),
    "sentences": ("amazon", "imdb", "yelp"),
    "occupancy": ("feb02_04", "feb04_10", "feb11_18"),
    "bike_years": ("y2011", "y2012"),
    "beijing_air": ("dingling", "guanyuan", "gucheng"),
    "parkinson_sex": ("men", "women"),
}
DOMAINS["surf-sums"] = DOMAINS["surf"]
SUBJECTS = (2, 11), (6, 23), (7, 13), (9, 18), (12, 16), (18, 27), (20, 5), (24, 8), (28, 27), (30, 20)
WEARERS = "female0", "female1", *(f"male{i}" for i in range(8))
PAIRS = {name: list(permutations(domains, 2)) for name, domains in DOMAINS.items()} | {
    "gas": [("batch1", f"batch{batch}") for batch in (2, 3, 4, 5, 6, 8, 9)],
    # Both sensors recorded at once, so a pair also changes the load.
    "bearings": [
        (f"load{i}_{one}", f"load{(i + 1) % 4}_{other}")
        for one, other in permutations(("DE", "FE"))
        for i in range(4)
    ],
    "activity": [(f"subject{one:02}", f"subject{other:02}") for one, other in SUBJECTS],
    "reuters": [
        (f"{task}_1/{one}", f"{task}_1/{other}")
        for task in ("org_vs_people", "org_vs_place", "people_vs_place")
        for one, other in permutations("st")
    ],
    "emg": [(one, WEARERS[(i + 3) % 10]) for i, one in enumerate(WEARERS)],
    "spoken_digits": [
        ("us_1", "us_2"),
        ("us_1", "french"),
        ("german_1", "german_2"),
        ("greek", "us_1"),
        ("french", "greek"),
        ("us_2", "german_1"),
    ],
    "bird_strikes": [
        *(("american", other) for other in ("us_airways", "united", "business")),
        *(("business", other) for other in ("private", "american")),
        ("us_airways", "private"),
    ],
    "electricity": [
        (f"period{one}", f"period{other}") for one, other in ((1, 2), (1, 5), (2, 3), (3, 4), (4, 5), (5, 1))
    ],
}
REGRESSION = ("tablets", "wine", "bike_years", "beijing_air", "parkinson_sex")
LABELS = {"heart": "disease", "weather": "RainTomorrow", "defects": "defective"}  # of the tables
LABELS |= dict.fromkeys(("bird_strikes", "electricity", "occupancy", *REGRESSION[2:]), "label")
ENCODERS = dict.fromkeys(LABELS, "table") | dict.fromkeys(("reviews-tfidf", "sentences"), "tfidf")
ENCODERS |= dict.fromkeys(("emg", "spoken_digits"), "signals")

# The method was designed on the first group. The second had no part in it, but its tables had in the trees.
DEVELOPED = ["office31", "pacs_resnet18", "surf", "surf-sums", "maize", "reviews", "reuters", "gas"]
DEVELOPED += ["bearings", "activity", "spoken_digits", "emg", "heart", "weather", "defects"]
DEVELOPED += ["bird_strikes", "tablets", "wine", "bike_years"]
HELD_OUT = ["office31-dinov2", "digits", "pancreas", "sentences", "electricity", "occupancy"]
HELD_OUT += ["beijing_air", "parkinson_sex"]
CONDITIONS = ("as-is", "thinned", "halved")
FEW = ("one", "two", "third")  # conditions in which the target has only so many of the classes


class Task(NamedTuple):
    """A pair of domains. `target_labels` are for scoring alone. `geometry` is what its encoder declares."""

    name: str
    source: Any
    labels: np.ndarray
    target: Any
    target_labels: np.ndarray
    geometry: str = "auto"

    @property
    def table(self) -> bool:
        return self.geometry in ("table", "signals")


def data_path(name: str) -> Path:
    path = Path(os.environ.get("TORCHRDA_DATA", "")) / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: point TORCHRDA_DATA at the folder that holds {name}.")
    return path


def encode(encoder: str, source: Any, target: Any, *others: Any) -> list[Any]:
    """The features of all these rows, from an encoder that is fitted on the first two."""
    from torchrda.encoders.building import build_encoder

    built = build_encoder(encoder, source, target)
    return [built.encode(rows) for rows in (source, target, *others)]


def as_features(dataset: str, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spectra of signals, digits as 16 × 16 pixels, and only the cell types that both studies have."""
    if dataset in ("bearings", "activity"):
        rows = np.abs(np.fft.rfft(rows))[..., int(dataset == "bearings") :]
    elif dataset == "digits":
        images = torch.from_numpy(rows)[:, None]
        rows = torch.nn.functional.interpolate(images, 16, mode="bilinear", antialias=True).numpy() / 255
    elif dataset == "pancreas":
        rows, labels = rows[labels < 4], labels[labels < 4]
    return rows.reshape(len(rows), -1).astype(np.float32), labels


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
    elif dataset in ("gas", "maize", "bearings", "activity", "digits", "pancreas"):
        with np.load(data_path(f"{dataset}/{domain}.npz")) as file:
            rows, labels = as_features(dataset, file["X"].astype(np.float32), file["y"])
        return rows, labels  # some batches lack a class, so the indices stay as they are
    elif dataset in ("pacs_resnet18", "reuters", "emg", "spoken_digits"):
        with np.load(data_path(f"{dataset}/{domain}.npz")) as file:
            rows, labels = file["X"].astype(np.float32), file["y"]
        rows = rows[:, None] if dataset == "spoken_digits" else rows
    elif dataset == "tablets":
        with np.load(data_path(f"tablets/{domain}.npz")) as file:
            return file["X"], file["y"]
    elif dataset == "wine":
        table = pd.read_csv(data_path(f"wine/winequality-{domain}.csv"), sep=";").to_numpy(np.float32)
        return table[:, :-1], table[:, -1]
    elif dataset in ("surf", "surf-sums"):
        from scipy.io import loadmat
        from sklearn.preprocessing import normalize, scale

        file = loadmat(data_path(f"office_caltech_surf/{domain}_SURF_L10.mat"))
        rows, labels = normalize(file["fts"].astype(float), "l1"), file["labels"]
        rows = (scale(rows) if dataset == "surf" else rows).astype(np.float32)
    elif dataset == "reviews":
        from sklearn.datasets import load_svmlight_file

        path = data_path(f"reviews_bow/{domain}.svmlight")
        rows, labels = load_svmlight_file(path, n_features=5000, zero_based=True, dtype=np.float32)
    elif dataset in LABELS:
        from torchrda.data import ReadOptions, read_domain

        options = ReadOptions(label=LABELS[dataset])
        table = read_domain(data_path(f"{dataset}/{domain}.csv"), options, labelled=True)
        rows, labels = table.inputs, np.asarray(table.labels)
        if dataset in REGRESSION:
            return rows, labels.astype(np.float32)
    elif dataset == "sentences":
        table = pd.read_csv(data_path(f"sentences/{domain}.csv"))
        rows, labels = table["text"].tolist(), table["label"]
    else:
        table = pd.read_csv(data_path(f"reviews/{domain}.csv"))
        rows, labels = table["text"].tolist(), table["sentiment"]
        if dataset == "reviews-minilm":
            rows = encode("sentence-transformers/all-MiniLM-L6-v2", rows, rows)[0]
    return rows, np.unique(np.ravel(labels), return_inverse=True)[1]


def shifted_rows(labels: np.ndarray, condition: str, rng: np.random.Generator) -> np.ndarray:
    """The rows that stay: all, each class at a rate from 1 down to 0.1, or those of some of the classes.

    The classes of a regression are the lower and the upper half of its labels.
    """
    labels = (labels > np.median(labels)).astype(int) if labels.dtype.kind == "f" else labels
    count = labels.max() + 1
    if condition in FEW:
        present = rng.permutation(np.unique(labels))
        most = {"one": 1, "two": 2, "third": round(len(present) / 3)}[condition]
        return np.flatnonzero(np.isin(labels, present[:most]))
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


def prepared(dataset: str, task: Task, *others: Any) -> tuple[Any, ...]:
    """The `task` and any other rows, after the preprocessing that is fitted on the pair."""
    if not (encoder := ENCODERS.get(dataset)):
        return task, *others
    source, target, *rest = encode(encoder, task.source, task.target, *others)
    geometry = "embedding" if encoder == "tfidf" else encoder
    return task._replace(source=source, target=target, geometry=geometry), *rest


def raw_tasks(dataset: str, condition: str = "as-is", seed: int = 0) -> Iterator[Task]:
    """Every pair of domains; or, for the condition "no-shift", every domain split in two."""
    rng, pairs = np.random.default_rng(seed), PAIRS[dataset]
    if condition == "no-shift":
        pairs = [(domain, domain) for domain in dict.fromkeys(first for first, _ in pairs)]
    for first, second in pairs:
        (source, labels), (target, truth) = load(dataset, first), load(dataset, second)
        if dataset == "tablets" and first != second:  # both instruments measured the same tablets
            test = np.load(data_path(f"tablets/{first}.npz"))["split"] == "test"
            source, labels, target, truth = source[~test], labels[~test], target[test], truth[test]
        if condition == "no-shift":
            kept, rows = np.array_split(rng.permutation(len(labels)), 2)
            source, labels = take(source, kept), labels[kept]
        else:
            rows = shifted_rows(truth, condition, rng)
        yield Task(f"{first}→{second}", source, labels, take(target, rows), truth[rows])


def tasks(dataset: str, condition: str = "as-is", seed: int = 0) -> Iterator[Task]:
    """The `raw_tasks`, as features."""
    return (prepared(dataset, task)[0] for task in raw_tasks(dataset, condition, seed))


def split_tasks(dataset: str, seed: int = 0) -> Iterator[tuple[Task, Task]]:
    """Each pair in two parts: one to fit, and one with half of the target and a fifth of the source."""
    rng = np.random.default_rng(seed)
    for name, source, labels, target, truth, _ in raw_tasks(dataset):
        held, kept = np.split(rng.permutation(len(labels)), [len(labels) // 5])
        later, first = np.array_split(rng.permutation(len(truth)), 2)
        task = Task(name, take(source, kept), labels[kept], take(target, first), truth[first])
        task, source, target = prepared(dataset, task, take(source, held), take(target, later))
        yield task, Task(name, source, labels[held], target, truth[later], task.geometry)
