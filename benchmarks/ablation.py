"""What the regions, the guard, each term of the loss and λ contribute to the default method."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from accuracy import literal
from datasets import Task
from measure import arguments, measure, print_head, print_row, source_only, summary

from torchrda.encoders import build_encoder
from torchrda.methods.base import Domains
from torchrda.methods.frozen_classifier import FrozenClassifier


@dataclass(frozen=True, kw_only=True)
class Ablated(FrozenClassifier):
    """Trains the head on the `term` of the loss that is named: "source", "target", "both" or "none"."""

    term: str = "both"

    def rate(self, progress):
        return float(self.term != "none")

    def criterion(self, training, calls):
        criterion = super().criterion(training, calls)
        # The optimiser sees only the gradient, so a term is dropped by detaching its logits.
        position = {"source": 2, "target": 0}.get(self.term)
        criterion.register_forward_pre_hook(
            lambda _, inputs: tuple(x.detach() if i == position else x for i, x in enumerate(inputs))
        )
        return criterion


def ablated(task: Task, seed: int, **settings) -> np.ndarray:
    method, classes = Ablated(seed=seed, **settings), np.unique(task.labels).tolist()
    predictor = method.predictor(build_encoder("identity", task.source), classes, frozen=True)
    method.fit(predictor, Domains(task.source, torch.from_numpy(task.labels), task.target))
    return predictor.predict(task.target).argmax(1).numpy()


def variant(method, **settings):
    changed = partial(method, **settings)
    changed.__name__ = "-".join([method.__name__, *(f"{name}={value}" for name, value in settings.items())])
    return changed


def main() -> None:
    options = arguments(__doc__, ["office31", "surf", "reviews"], seeds=1)
    methods = {
        "source-only, same method": source_only,
        "literal objective on k-means regions, cell max": literal,
        "the same with the cell mean": variant(literal, cell="mean"),
        "learned regions without the guard, no head": variant(ablated, term="none", guard=False),
        "learned regions, no head": variant(ablated, term="none"),
        "head on the source term alone": variant(ablated, term="source"),
        "head on the target term alone": variant(ablated, term="target"),
        "head on both terms, λ = 0": variant(ablated, lam=0),
        "head on both terms, λ = auto (the default)": ablated,
        "head on both terms, λ = 1": variant(ablated, lam=1),
    }
    print_head("", *options.datasets)
    for name, method in methods.items():
        print_row(name, *(summary(measure(method, data, range(options.seeds))) for data in options.datasets))


if __name__ == "__main__":
    main()
