"""The pairs of the wide benchmark as files, and a run with the defaults on each."""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from datasets import ENCODERS, LABELS, PAIRS, REGRESSION, data_path, shifted_rows, tasks
from kept import results_folder
from scipy.sparse import issparse
from sklearn.datasets import dump_svmlight_file

from torchrda import runs
from torchrda._privacy import SUMMARY_ROWS
from torchrda.data import Domain
from torchrda.data.labels import label_key

RESULTS = results_folder("wide_runs")
SETS = ["office31", "surf", "surf-sums", "reviews", "gas", "bearings", "maize", "heart", "weather", "defects"]
SETS += ["tablets", "wine", "activity", "digits", "pancreas"]
FURTHER = ["pacs_resnet18", "reuters", "emg", "spoken_digits", "bird_strikes", "electricity", "occupancy"]
FURTHER += ["bike_years", "beijing_air", "parkinson_sex"]


class Pair(NamedTuple):
    """The target's file has no labels. They are in `truth`, for scoring and for filling sheets."""

    folder: Path
    config: str
    settings: dict[str, Any]
    truth: np.ndarray
    source_name: str

    def metrics(self, name: str = "run", **changes: Any) -> dict[str, Any]:
        """Of the run of that name, which is fitted once."""
        if not (path := self.folder / name / "metrics.json").exists():
            with warnings.catch_warnings(action="ignore"):
                runs.fit(self.config, self.settings | changes, out=path.parent, resume=True)
        return json.loads(path.read_bytes())

    def rows(self) -> Domain:
        """The target, as the run reads it."""
        self.metrics()
        return runs.load(self.folder / "run")._scorer.read(self.settings["data.target"], {}, whole=True)

    def losses(self, name: str = "run", **changes: Any) -> np.ndarray:
        """That run's true loss on each target row, from 0 to 1."""
        clip = self.metrics(name, **changes)["bound"]["max_loss"]
        found = pd.read_csv(self.folder / name / "predictions.csv", dtype=str, na_filter=False).prediction
        if "data.task" in self.settings:
            return np.minimum(np.abs(found.to_numpy(float) - self.truth) / clip, 1)
        return np.array([float(label_key(x) != label_key(y)) for x, y in zip(found, self.truth, strict=True)])


def arguments(description: str, default: list[str] = SETS) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=default, metavar="DATA", help=", ".join(default))
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def _tables(dataset: str, condition: str, seed: int) -> Iterator[tuple[str, Any, Any, np.ndarray]]:
    rng, label, names = np.random.default_rng(seed), LABELS[dataset], PAIRS[dataset]
    if condition == "no-shift":
        names = [(domain, domain) for domain in dict.fromkeys(first for first, _ in names)]
    for pair in names:
        source, target = (
            pd.read_csv(data_path(f"{dataset}/{x}.csv"), dtype=str, na_filter=False) for x in pair
        )
        source, target = (x[~x[label].isin(["", "NA"])] for x in (source, target))
        truth = target[label].to_numpy(float if dataset in REGRESSION else str)
        if condition == "no-shift":
            kept, rows = np.array_split(rng.permutation(len(source)), 2)
            source = source.iloc[kept]
            if dataset not in REGRESSION and source[label].value_counts().min() < SUMMARY_ROWS:  # too rare
                continue
        else:
            rows = shifted_rows(
                truth if dataset in REGRESSION else np.unique(truth, return_inverse=True)[1], condition, rng
            )
        yield "→".join(pair), source, target.iloc[rows].drop(columns=label), truth[rows]


def _save(stem: Path, rows: Any, labels: Any = None) -> Path:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(rows, pd.DataFrame):
        rows.to_csv(path := stem.with_suffix(".csv"), index=False)
    elif issparse(rows):
        blank = np.full(rows.shape[0], -9) if labels is None else labels
        dump_svmlight_file(rows, blank, str(path := stem.with_suffix(".svmlight")))
        path.write_text(path.read_text().replace("-9 ", ""))
    else:
        np.savez(path := stem.with_suffix(".npz"), X=rows, **({} if labels is None else {"y": labels}))
    return path


def pairs(dataset: str, condition: str = "as-is", seed: int = 0) -> Iterator[Pair]:
    settings: dict[str, Any] = {"seed": seed, "trainer.enable_progress_bar": False}
    settings |= {"data.task": "regression"} if dataset in REGRESSION else {}
    if ENCODERS.get(dataset) == "signals":  # as that encoder would declare
        settings["model.geometry"] = "signals"
    if dataset in LABELS:
        settings["data.label"] = LABELS[dataset]
        found = ((name, rows, None, *rest) for name, rows, *rest in _tables(dataset, condition, seed))
    else:
        found = (task[:5] for task in tasks(dataset, condition, seed))
    for name, source, labels, target, truth in found:
        folder = RESULTS / dataset / f"{condition}-{seed}" / name.replace("→", "-")
        files = {"data.source": _save(folder / "source", source, labels)}
        files["data.target"] = _save(folder / "target", target)
        yield Pair(
            folder, "table" if dataset in LABELS else "features", settings | files, truth, name.split("→")[0]
        )
