"""What each part of the frozen classifier earns: the change in points when it alone is taken out.

It runs on up to four pairs of each collection, with the target as it is and with only its first class. A task
is harmed if it loses over 10 points against source-only.
"""

from dataclasses import replace
from unittest.mock import patch

import pandas as pd
from datasets import DEVELOPED, REGRESSION, Task
from measure import (
    arguments,
    customary,
    customary_weights,
    default,
    print_head,
    print_row,
    scores,
    source_only,
)
from serving import LOSS, some_tasks

from torchrda.methods.frozen_classifier import FrozenClassifier

PARTS = {  # the attribute of the method that changes, and how
    "nothing (the default)": ("", {}),
    "the aligned reading": ("settings", {"alignment": None}),
    "the plain reading": ("settings", {"alignment": "always"}),
    "its refutation": ("learner", {"fewest_clusters": 0}),
    "the estimate of class shares": ("gauge", {"em_steps": 0}),
    "the rows added to rare classes": ("gauge", {"prior_rows": 0}),
    "the measure of overlap": ("gauge", {"overlap_slope": 0}),
    "the rounds": ("learner", {"rounds": 0}),
    "the neighbours": ("learner", {"vote": 0}),
    "the damping of noise": ("learner", {"noise_ridge": 0}),
    "the source model's least part": ("learner", {"least_lean": 0}),
    "the anchor (C = 100)": ("settings", {"C": 100}),
}


def without(part: str, task: Task, **settings):
    name, values = PARTS[part]
    if name in ("", "settings"):
        return default(task, 0, **settings, **values)
    with patch.object(FrozenClassifier, name, replace(getattr(FrozenClassifier, name), **values)):
        return default(task, 0, **settings)


def results(dataset: str, condition: str) -> list[dict]:
    score, settings = (
        ("accuracy", {}) if condition == "one" else (customary(dataset), customary_weights(dataset))
    )
    rows = []
    for task in some_tasks(dataset, condition, 0):
        blind = task._replace(target_labels=None)
        found = {x: without(x, blind, **settings) for x in PARTS} | {
            "plain": source_only(blind, 0, **settings)
        }
        rows.append({"data": dataset} | {x: scores(y, task.target_labels)[score] for x, y in found.items()})
    return rows


def main() -> None:
    datasets = arguments(__doc__, [x for x in DEVELOPED if x not in REGRESSION], seeds=1).datasets
    whole, one = (
        pd.DataFrame([x for data in datasets for x in results(data, condition)]).set_index("data")
        for condition in ("as-is", "one")
    )
    print_head(
        "taken out",
        "mean",
        "collection that falls most",
        "one class: mean",
        f"harmed, of {len(whole) + len(one)}",
    )
    for part in PARTS:
        change, few = ((x[part] - x.iloc[:, 0]).groupby("data").mean() for x in (whole, one))
        harmed = sum(int((x.plain - x[part] > LOSS).sum()) for x in (whole, one))
        print_row(
            part,
            f"{change.mean():+.1f}",
            f"{change.idxmin()} {change.min():+.1f}",
            f"{few.mean():+.1f}",
            harmed,
        )


if __name__ == "__main__":
    main()
