"""What the regions, the guard, each term of the loss and λ contribute to the default method."""

from functools import partial

import joblib
import numpy as np
import torch
from accuracy import literal
from datasets import Task
from measure import arguments, measure, print_head, print_row, source_only, summary
from torchrda.losses.linear_head import LinearHead

from torchrda import LambdaShiftLoss
from torchrda.estimators import LambdaShiftClassifier
from torchrda.regions import LearnedRegions

PLACED = {}


def placed(task: Task, seed: int) -> tuple:
    """The default regions and the scores of both domains, which every head below shares."""
    key = joblib.hash((task, seed))
    if key not in PLACED:
        regions = LambdaShiftClassifier(random_state=seed).fit(task.source, task.labels, task.target).regions_
        PLACED[key] = regions, regions.embed(task.source), regions.embed(task.target)
    return PLACED[key]


def no_head(task: Task, seed: int) -> np.ndarray:
    return placed(task, seed)[0].fitted.target.numpy()


class OneTermHead(LinearHead):
    """Trains on the term of the loss that `term` names, or on both."""

    term = "both"

    def criterion(self, lam: float) -> LambdaShiftLoss:
        criterion = super().criterion(lam)
        # The optimiser sees only the gradient, so a term is dropped by detaching its logits.
        position = {"both": None, "source": 2, "target": 0}[self.term]
        criterion.register_forward_pre_hook(
            lambda _, inputs: tuple(x.detach() if i == position else x for i, x in enumerate(inputs))
        )
        return criterion


def with_head(task: Task, seed: int, lam: float | None = None, term: str = "both") -> np.ndarray:
    regions, source, target = placed(task, seed)
    head = OneTermHead(regions.num_regions)
    head.term = term
    head.fit(
        source, torch.from_numpy(task.labels), target, regions.fitted, lam=regions.lam if lam is None else lam
    )
    return head(target).argmax(1).numpy()


def no_guard(task: Task, seed: int) -> np.ndarray:
    return (
        LearnedRegions(guard=False, seed=seed)
        .fit(task.source, task.labels, task.target)
        .fitted.target.numpy()
    )


def variant(method, **settings):
    changed = partial(method, **settings)
    changed.__name__ = "-".join([method.__name__, *(f"{name}={value}" for name, value in settings.items())])
    return changed


def main() -> None:
    options = arguments(__doc__, ["office31", "surf", "reviews"], seeds=1)
    methods = {
        "source-only, same recipe": source_only,
        "literal objective on k-means regions, cell max": literal,
        "the same with the cell mean": variant(literal, cell="mean"),
        "learned regions without the guard, no head": no_guard,
        "learned regions, no head": no_head,
        "head on the source term alone": variant(with_head, term="source"),
        "head on the target term alone": variant(with_head, term="target"),
        "head on both terms, λ = 0": variant(with_head, lam=0),
        "head on both terms, λ = auto (the default)": with_head,
        "head on both terms, λ = 1": variant(with_head, lam=1),
    }
    print_head("", *options.datasets)
    for name, method in methods.items():
        print_row(name, *(summary(measure(method, data, range(options.seeds))) for data in options.datasets))


if __name__ == "__main__":
    main()
