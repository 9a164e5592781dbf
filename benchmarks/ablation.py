"""What each part of the frozen classifier earns: the change in points when it alone is taken out.

It runs on up to four pairs of each collection. One fit has four fifths of the source and half of the target,
and is scored on the whole target and on the rest of the source. Another has only the target's first class.
A task is harmed if it loses over 10 points against source-only.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partialmethod
from unittest.mock import patch

import numpy as np
import pandas as pd
from datasets import DEVELOPED, REGRESSION, split_tasks
from measure import arguments, customary, customary_weights, estimator, print_head, print_row, scores
from serving import LOSS, some, some_tasks

from torchrda.methods.frozen_classifier import FrozenClassifier
from torchrda.regions.clusters import RegionLearner
from torchrda.shift import measuring
from torchrda.shift.gain_offset import GainOffset
from torchrda.space import space
from torchrda.space.flexibility import KernelFeatures, choose_flexibility
from torchrda.space.reach import Reach
from torchrda.space.scaling import Scaling

POSE, MOVES = FrozenClassifier._pose, measuring._moves


def setting(part: str, **values):
    return patch.object(FrozenClassifier, part, replace(getattr(FrozenClassifier, part), **values))


def unanchored(*given):
    program, strained = POSE(*given)
    return program._replace(anchor=0 * program.anchor), strained


PARTS = {  # a patch, or settings of the estimator
    "nothing": {},
    "the trial of geometries": patch.object(space, "choose_geometry", lambda *_: "table"),
    "the bend of a table's columns": patch.object(
        Scaling, "fit_scale", partialmethod(Scaling.fit_scale, bend=False)
    ),
    "the length of a narrow table's rows": patch.object(space, "_HALF_COSINE", 0),
    "the kernel": patch.object(KernelFeatures, "place", lambda self, *_: self),
    "the trees": {"trees": False},
    "the trees' loss of weight with distance": patch.object(Reach, "loss", lambda *_: 0.0),
    "the choice of C": patch.object(space, "choose_flexibility", lambda *x: (choose_flexibility(*x)[0], 10)),
    "the whitening's ridge": patch.object(space, "_WHITENING_RIDGE", 0),
    "the plain reading": {"alignment": "always"},
    "the aligned reading": {"alignment": None},
    "its odds from the distance": setting("gauge", nearness=0),
    "its odds from the offset": setting("gauge", offset_odds=0),
    "its odds from the spread": patch.object(measuring, "_moves", lambda *x: (MOVES(*x)[0], 1)),
    "its odds from the overlap": setting("gauge", overlap_odds=0),
    "its odds for signals": setting("gauge", signal_odds=0, signal_spread=0),
    "the test that refutes it": patch.object(RegionLearner, "_refuted", lambda *_: False),
    "that test's allowance for chance": patch.object(measuring, "_chance", lambda *_: 0),
    "the shrinking of gains and offsets": patch.object(
        GainOffset, "match", partialmethod(GainOffset.match, jointly=True)
    ),
    "the estimate of class shares": setting("gauge", em_steps=0),
    "the rows added to rare classes": setting("gauge", prior_rows=0),
    "the measure of overlap": setting("gauge", overlap_slope=0),
    "the rounds": setting("learner", rounds=0),
    "the clusters' greater say in the rounds": setting("learner", sharpness=1),
    "the neighbours": setting("learner", vote=0),
    "the damping of noise": setting("learner", noise_ridge=0),
    "the source model's least part": setting("learner", least_lean=0),
    "the anchor": patch.object(FrozenClassifier, "_pose", unanchored),
    "the alignment that may stay in the model": patch.object(FrozenClassifier, "bridges", False),
}


def models(task, **settings) -> Iterator[tuple]:
    given = task.source, task.labels, task.target
    yield "source-only", estimator(task, 0, **settings).fit(*given[:2])
    for part, change in PARTS.items():
        if isinstance(change, dict):
            model = estimator(task, 0, **settings, **change).fit(*given)
        else:
            with change:
                model = estimator(task, 0, **settings).fit(*given)
        yield part, model


def results(dataset: str) -> list[tuple]:
    rows, score = [], customary(dataset)
    for task, later in some(list(split_tasks(dataset))):
        truth = np.concatenate([task.target_labels, later.target_labels])
        for part, model in models(task, **customary_weights(dataset)):
            found = np.concatenate([model.predict(x.target) for x in (task, later)])
            rows.append(("target", task.name, part, scores(found, truth)[score]))
            rows.append(("source", task.name, part, scores(model.predict(later.source), later.labels)[score]))
    for task in some_tasks(dataset, "one", 0):
        rows += [
            ("one", task.name, x, 100 * y.score(task.target, task.target_labels)) for x, y in models(task)
        ]
    return [(dataset, *row) for row in rows]


def main() -> None:
    datasets = arguments(__doc__, [x for x in DEVELOPED if x not in REGRESSION], seeds=1).datasets
    found = pd.DataFrame(
        [row for data in datasets for row in results(data)], columns=["data", "rows", "pair", "part", "score"]
    ).pivot(index=["rows", "data", "pair"], columns="part", values="score")
    targets = found.drop("source")
    heads = "mean", "falls most", "one class: mean", "source rows: worst", f"harmed, of {len(targets)}"
    print_head("taken out", *heads)
    for part in PARTS:
        change = (found[part] - found["nothing"]).groupby(["rows", "data"]).mean()
        whole, harmed = change["target"], (targets["source-only"] - targets[part] > LOSS).sum()
        others = (f"{x:+.1f}" for x in (change["one"].mean(), change["source"].min()))
        print_row(part, f"{whole.mean():+.1f}", f"{whole.idxmin()} {whole.min():+.1f}", *others, harmed)


if __name__ == "__main__":
    main()
