"""What each rule of the screen for unknown classes earns, when it alone is taken out.

The score is the harmonic mean of the shares of unknown rows that are rejected and of known ones that are
kept, as the mean over the suites. On targets without unknown classes, it counts the rows that are rejected
and the tasks in which a group of new rows is found.
"""

from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
from classes import fitted, pancreas, splits
from datasets import DEVELOPED, REGRESSION, Task
from measure import print_head, print_row
from serving import some_tasks

from torchrda.shift.novelty import Screen

RULES = {
    "nothing": {},
    "the tail of the known rows": {"tail": 0},
    "the allowance for wide classes": {"usual": 0},
    "the margin beyond the source's own rows": {"margin": -9},
    "the allowance for overlap": {"overlap_weight": 0},
    "the overlap that counts as clear": {"clear": 0},
    "the choice of each class's nearest third": {"core": 1},
    "the limit on the remoteness of that third": {"reach": 9},
    "the rows that hold a class in place": {"prior_rows": 1e-6},
    "the right of new rows to stand against an alignment": {"shifted": -9},
}


def suites() -> Iterator[tuple[str, Task]]:
    yield "pancreas", pancreas()
    for suite in "open", "random", "both", "closed":
        yield from ((suite, task) for _, task in splits(suite, "office31", 0))
    for data in "pacs_resnet18", "surf", "gas", "bearings", "activity":
        yield from ((data, task) for _, task in list(splits("random", data, 0))[::3])
    for data in (x for x in DEVELOPED if x not in {*REGRESSION, "office31"}):
        yield from (("closed", task) for x in ("as-is", "thinned") for task in some_tasks(data, x, 0))


def results(suite: str, task: Task) -> Iterator[tuple]:
    with patch.object(Screen, "fit", autospec=True, side_effect=Screen.fit) as spy:
        fitted(task, 0)
    (screen, source, labels, views), settings = spy.call_args_list[0]
    for rule, values in RULES.items():
        novelty, view = replace(screen, **values).fit(source, labels, views, **settings)
        rejected = (novelty(views[view])[0] > 0).numpy()
        if suite == "closed":
            yield rule, suite, 100 * rejected.mean(), len(novelty.groups) > 0
        elif 0 < (new := task.target_labels < 0).mean() < 1:
            found, kept = rejected[new].mean(), 1 - rejected[~new].mean()
            yield rule, suite, 200 * found * kept / (found + kept or 1), None


def main() -> None:
    rows = [row for each in suites() for row in results(*each)]
    print_head("taken out", "score", "no unknown class: rejected, %", "falsely found")
    for rule, x in pd.DataFrame(rows, columns=["rule", "suite", "score", "found"]).groupby(
        "rule", sort=False
    ):
        means, closed = x.groupby("suite").score.mean(), x.found.dropna()
        figures = (f"{y:.1f}" for y in (means.drop("closed").mean(), means["closed"]))
        print_row(rule, *figures, f"{closed.sum()} of {len(closed)}")


if __name__ == "__main__":
    main()
