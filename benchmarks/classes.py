"""Targets whose classes differ from the source's: unknown ones, missing ones, and both.

    python benchmarks/classes.py [SUITE ...] [--data NAME] [--seed N]

    open      Office-31's customary split: classes 0-9 in the source, and those and 20-30 in the target
    random    five random splits, with other numbers of known and unknown classes
    both      those splits, with half of the known classes missing from the target
    closed    no unknown class, with all classes and with 0-9
    later     fitted on classes 0-9 of both domains, then shown a batch with the others
    alarm     runs without `unknown`, on the open and the closed pairs and on pancreas
    missing   a random third of the classes in the target, in three draws

With unknown rows, the score is the harmonic mean of their recall and the known classes' mean recall.
The baseline is a logistic regression, whose confidences in the target are split by two Gaussians.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Task, data_path, tasks
from measure import estimator, logistic
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize
from wide import harmed

from torchrda import runs

TEN, OPEN = np.arange(10), np.r_[:10, 20:31]
SIZES = (5, 5), (8, 15), (12, 8), (15, 5), (20, 11)  # known and unknown classes, out of 31


def cut(task: Task, known: np.ndarray, present: np.ndarray) -> Task:
    """With only the `known` classes in the source and the `present` ones in the target. Unknown is −1."""
    rows, others = np.isin(task.labels, known), np.isin(task.target_labels, present)
    truth = np.where(np.isin(task.target_labels, known), task.target_labels, -1)
    source, labels = task.source[rows], task.labels[rows]
    return task._replace(
        source=source, labels=labels, target=task.target[others], target_labels=truth[others]
    )


def splits(suite: str, data: str, seed: int) -> Iterator[tuple[str, Task]]:
    rng, pairs = np.random.default_rng(seed), list(tasks(data))
    every = np.arange(count := pairs[0].labels.max() + 1)
    choices = {name: {} for name in SUITES} | {name: {name: (TEN, OPEN)} for name in ("open", "later")}
    choices["closed"] = {"all classes": (every, every), "ten classes": (TEN, TEN)}
    choices["alarm"] = choices["open"] | choices["closed"]
    for known, new in np.maximum(np.round(np.array(SIZES) * count / 31).astype(int), [2, 1]):
        order = rng.permutation(count)
        choices["random"][f"{known} + {new}"] = order[:known], order[: known + new]
        choices["both"][f"{known} + {new}"] = order[:known], order[known // 2 : known + new]
    for draw in range(3):
        choices["missing"][f"draw {draw}"] = every, rng.permutation(count)[: max(round(count / 3), 2)]
    return ((name, cut(task, *classes)) for name, classes in choices[suite].items() for task in pairs)


def harmonic_mean(predictions: np.ndarray, truth: np.ndarray) -> float:
    unknown, *known = recall_score(truth, predictions, labels=np.unique(truth), average=None)
    return 200 * unknown * np.mean(known) / (unknown + np.mean(known) or 1)


def fitted(task: Task, seed: int, *, adapt: bool = True, **settings):
    return estimator(task, seed, **settings).fit(task.source, task.labels, task.target if adapt else None)


def with_unknown(task: Task, seed: int) -> dict:
    model = LogisticRegression(C=10, max_iter=1000).fit(normalize(task.source), task.labels)
    confidence = model.predict_proba(rows := normalize(task.target)).max(1, keepdims=True)
    mixture = GaussianMixture(2, random_state=seed).fit(confidence)
    found = {
        "baseline": np.where(mixture.predict(confidence) == mixture.means_.argmin(), -1, model.predict(rows)),
        "source-only": fitted(task, seed, adapt=False, unknown=-1).predict(task.target),
        "adapted": (adapted := fitted(task, seed, unknown=-1)).predict(task.target),
    }
    scores = {name: harmonic_mean(x, task.target_labels) for name, x in found.items()}
    return scores | {"groups found": 100 * ("new_rejected" in dict(adapted.outcome_.findings))}


def closed(task: Task, seed: int) -> dict:
    plain, guarded = (fitted(task, seed, unknown=x).predict(task.target) for x in (None, -1))
    found = {"default": plain == task.target_labels, "with unknown": guarded == task.target_labels}
    return {name: 100 * x.mean() for name, x in (found | {"rejected": guarded < 0}).items()}


def later(task: Task, seed: int) -> dict:
    first = (task.target_labels >= 0) & (np.random.default_rng(seed).random(len(task.target)) < 0.5)
    found = fitted(task._replace(target=task.target[first]), seed, unknown=-1).predict(task.target[~first])
    new = task.target_labels[~first] < 0
    return {
        "unknown rejected": 100 * np.mean(found[new] < 0),
        "known rejected": 100 * np.mean(found[~new] < 0),
    }


def alarm(task: Task, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        np.savez(source := Path(folder, "source.npz"), X=task.source, y=task.labels)
        np.savez(target := Path(folder, "target.npz"), X=task.target, y=task.target_labels)
        settings = {"data.source": source, "data.target": target, "trainer.enable_progress_bar": False}
        metrics = runs.fit("features", settings | {"seed": seed}, out=Path(folder, "run")).metrics
    codes = [each["code"] for each in metrics["alarms"]]
    return {"alarm": 100 * ("new_classes" in codes), "bound holds": 100 * metrics["oracle"]["bound_holds"]}


def missing(task: Task, seed: int) -> dict:
    model, truth = fitted(task, seed), task.target_labels
    named = np.array(dict(model.outcome_.findings).get("missing_classes", {"labels": []})["labels"])
    found = {
        "logistic": logistic(task, seed),
        "source-only": fitted(task, seed, adapt=False).predict(task.target),
        "adapted": model.predict(task.target),
    }
    return {name: 100 * np.mean(x == truth) for name, x in found.items()} | {
        "named": 100 * np.sum(~np.isin(named, truth)) / len({*task.labels} - {*truth}),
        "named wrongly": 100 * np.isin(np.unique(truth), named).mean(),
        "rows": len(truth),
    }


def pancreas() -> Task:
    xin, wang = (np.load(data_path(f"pancreas/{name}.npz")) for name in ("xin", "wang"))
    return cut(Task("xin→wang", xin["X"], xin["y"], wang["X"], wang["y"]), xin["y"], wang["y"])


SUITES = dict.fromkeys(("open", "random", "both"), with_unknown)
SUITES |= {"closed": closed, "later": later, "alarm": alarm, "missing": missing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(SUITES), metavar="SUITE")
    parser.add_argument("--data", default="office31", help="for `random` and `missing`, any collection")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for suite in options.suites:
        cases = [*splits(suite, options.data, options.seed), *[("pancreas", pancreas())] * (suite == "alarm")]
        found = pd.DataFrame(
            {"split": name, "pair": task.name, **SUITES[suite](task, options.seed)} for name, task in cases
        )
        print(f"\n{suite}, {options.data}, in percent")
        for key in "split", "pair":
            print(found.groupby(key, sort=False).mean(numeric_only=True).round(1).to_string())
        print("mean:", found.mean(numeric_only=True).round(1).to_dict(), flush=True)
        if suite == "missing":
            for name, each in ("pairs", found.groupby("pair").mean(numeric_only=True)), ("draws", found):
                ours, plain = (each.assign(score=each[x]) for x in ("adapted", "source-only"))
                worst = (ours.score - plain.score).min()
                print(
                    f"Harmed: {harmed(ours, plain, 'score')} of {len(each)} {name}; the worst {worst:+.1f}."
                )


if __name__ == "__main__":
    main()
