"""Mean target accuracy over all pairs of domains, and CPU seconds a pair, on the same features.

Needs `pip install -e ".[benchmark]"`. The peers have no random part, or are slow, so they run one seed.
"""

from typing import Any

import numpy as np
import torch
from datasets import Task
from measure import arguments, default, logistic, measure, print_head, print_row, source_only, summary
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler, normalize
from torch.nn.functional import cross_entropy

from torchrda import LambdaShiftLoss, estimators
from torchrda.regions import KMeansRegions


def unit_rows(task: Task) -> tuple[np.ndarray, np.ndarray]:
    source, target = (normalize(x).astype(np.float32) for x in (task.source, task.target))
    return (source.toarray(), target.toarray()) if issparse(source) else (source, target)


def train_linear(task: Task, seed: int, loss: Any) -> np.ndarray:
    """A linear head on unit rows. `loss` takes the logits and row numbers of a source and a target batch."""
    torch.manual_seed(seed)
    source, target = map(torch.from_numpy, unit_rows(task))
    head = torch.nn.Linear(source.shape[1], task.labels.max() + 1)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.03, weight_decay=1e-5)
    for _ in range(300):
        left, right = torch.randint(len(source), (256,)), torch.randint(len(target), (256,))
        optimizer.zero_grad()
        loss(head(source[left]), left, head(target[right]), right).backward()
        optimizer.step()
    return head(target).argmax(1).numpy()


def literal(task: Task, seed: int, cell: Any = "max") -> np.ndarray:
    """The paper's objective at λ = 0.2, on 64 k-means regions."""
    source, target, labels = *map(torch.from_numpy, unit_rows(task)), torch.from_numpy(task.labels)
    found = KMeansRegions(64, seed=seed).fit(source, labels, target).partition(source, labels, target)
    criterion = LambdaShiftLoss.literal(int(labels.max()) + 1, 0.2, cell=cell)

    def loss(source_logits, left, target_logits, right):
        regions = {"source_regions": found.source[left], "target_regions": found.target[right]}
        return criterion(source_logits, labels[left], target_logits, **regions)

    return train_linear(task, seed, loss)


def skada_mcc(task: Task, seed: int) -> np.ndarray:
    from skada.deep.losses import mcc_loss

    labels = torch.from_numpy(task.labels)

    def loss(source_logits, left, target_logits, right):
        return cross_entropy(source_logits, labels[left]) + mcc_loss(target_logits, T=2.5)

    return train_linear(task, seed, loss)


def run_skada(task: Task, seed: int, adapter: Any) -> np.ndarray:
    """Its mappings are cubic in the width, so they get 256 principal components of the unit rows.

    Columns that are measurements are standardised on the source in place of that.
    """
    from skada import make_da_pipeline

    regression, count = task.labels.dtype.kind == "f", len(task.labels)
    rows = np.vstack(unit_rows(task))
    if task.table or regression or task.name.startswith(("batch", "load", "subject")):
        rows = (
            StandardScaler().fit(task.source).transform(np.vstack([task.source, task.target]))
            / rows.shape[1] ** 0.5
        )
    rows = PCA(min(256, *rows.shape), random_state=seed).fit_transform(rows)
    domain = np.where(np.arange(len(rows)) < count, 1, -1)
    model = make_da_pipeline(adapter, Ridge(0.01) if regression else LogisticRegression(C=10, max_iter=1000))
    model.fit(rows, np.r_[task.labels, domain[count:] * (np.nan if regression else 1)], sample_domain=domain)
    return model.predict(rows[count:], sample_domain=domain[count:])


def skada_coral(task: Task, seed: int) -> np.ndarray:
    from skada import CORALAdapter

    return run_skada(task, seed, CORALAdapter())


def classic(name: str) -> Any:
    def method(task: Task, seed: int) -> np.ndarray:
        source, target = normalize(task.source), normalize(task.target)
        return getattr(estimators, name)().fit(source, task.labels, X_target=target).predict(target)

    method.__name__ = name
    return method


def main() -> None:
    options = arguments(__doc__, ["office31", "office31-dinov2", "surf", "reviews"], seeds=3)
    methods = {
        "default": default,
        "source-only, same method": source_only,
        "source-only, logistic": logistic,
        "the paper's literal objective": literal,
        "skada, minimum class confusion": skada_mcc,
        "skada, CORAL": skada_coral,
        "importance weighting": classic("ImportanceWeightedClassifier"),
        "nearest neighbour": classic("NearestNeighbourClassifier"),
        "proper, from the nearest neighbour": classic("ProperClassifier"),
        "structural correspondence": classic("StructuralCorrespondenceClassifier"),
    }
    print_head("", *options.datasets)
    for name, method in methods.items():
        cells = []
        for dataset in options.datasets:
            if name == "structural correspondence" and dataset != "reviews":
                cells.append("")
                continue
            results = measure(
                method, dataset, range(options.seeds if method in (default, source_only) else 1)
            )
            # A source-only model is fitted once for all its targets, so its time for a pair says nothing.
            seconds = "" if method in (source_only, logistic) else f" ({results.seconds.mean():.1f} s)"
            cells.append(summary(results) + seconds)
        print_row(name, *cells)


if __name__ == "__main__":
    main()
