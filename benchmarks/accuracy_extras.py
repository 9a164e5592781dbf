"""What a few labelled target rows, and several source domains, add. Labelled rows are never scored."""

import numpy as np
from datasets import DOMAINS, load, tasks
from measure import arguments, print_head, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from torchrda.estimators import LambdaShiftClassifier

ROWS_PER_CLASS = 3


def few_labels(dataset: str, seed: int) -> np.ndarray:
    rng, model, scores = np.random.default_rng(seed), LambdaShiftClassifier(random_state=seed), []
    for _, source, labels, target, truth, _ in tasks(dataset):
        known = np.zeros(len(truth), bool)
        for label in np.unique(truth):
            known[rng.choice(np.flatnonzero(truth == label), ROWS_PER_CLASS, replace=False)] = True
        few, rest = (target[known], truth[known]), (target[~known], truth[~known])
        scores.append(
            [
                LogisticRegression(C=10).fit(normalize(few[0]), few[1]).score(normalize(rest[0]), rest[1]),
                model.fit(source, labels, rest[0]).score(*rest),
                model.fit(source, labels, rest[0], X_labelled=few[0], y_labelled=few[1]).score(*rest),
            ]
        )
    return np.mean(scores, 0)


def several_sources(dataset: str, seed: int) -> np.ndarray:
    """Each domain in turn is the target of all the others."""
    model, scores = LambdaShiftClassifier(random_state=seed), []
    for name in DOMAINS[dataset]:
        rows, labels = zip(
            *(load(dataset, other) for other in DOMAINS[dataset] if other != name), strict=True
        )
        groups = np.repeat(np.arange(len(labels)), list(map(len, labels)))
        source, (target, truth) = (np.vstack(rows), np.concatenate(labels)), load(dataset, name)
        settings = [{"groups": groups}, {"X_target": target}, {"X_target": target, "groups": groups}]
        scores.append([model.fit(*source, **extra).score(target, truth) for extra in settings])
    return np.mean(scores, 0)


def main() -> None:
    options = arguments(__doc__, ["office31", "surf"], seeds=1)
    for experiment, columns in (
        (few_labels, ("the labelled rows alone", "unsupervised", "both")),
        (several_sources, ("source-only", "sources pooled", "with groups")),
    ):
        print_head("data", *columns)
        for dataset in options.datasets:
            scores = np.mean([experiment(dataset, seed) for seed in range(options.seeds)], 0)
            print_row(dataset, *(f"{100 * score:.1f}" for score in scores))


if __name__ == "__main__":
    main()
