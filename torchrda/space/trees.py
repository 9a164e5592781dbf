"""Boosted trees: scikit-learn grows them, and tensors hold and evaluate them."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrda._modules import DataSizedModule, exporting
from torchrda._pooling import mean_near, pooled_edges, without_lone_values
from torchrda._privacy import SUMMARY_ROWS
from torchrda.space.scaling import commonest_columns, varying_counts

DEPTH = 6
_LEAF_ROWS = 20  # the fewest
_PENALTY = 10.0  # on a leaf's value, lest it follow a single row of a rare class
_LEARNING = 12.0  # the number of rounds, times their rate
_FEW_ROWS_GAIN = SUMMARY_ROWS**2 / _PENALTY  # more than a classifier's split gains from four rows
_CHOICE = 0.5  # the share of the columns among which a split chooses
_BINS, _COLUMNS = 255, 1000
_AT_ONCE = 2**17  # rows times trees, which then stay in the processor's cache


class Trees(DataSizedModule):
    """(N, D) features → (N, V) logits whose mean is 0, or (N, 1) for a regression.

    Each of the T trees is stored complete, level by level: node i has the children 2i + 1 and 2i + 2. A leaf
    above the last level sends every row to the left.

    Attributes:
        columns: The features that any tree reads.
        reads, thresholds: For each inner node, a place among those, and the value above which a row goes
            right; (T, 2^DEPTH − 1).
        leaves: Their values, (T, 2^DEPTH).
        outputs, bias: How much each tree adds to each output, (T, V), and where these start.
    """

    columns: Tensor
    reads: Tensor
    thresholds: Tensor
    leaves: Tensor
    outputs: Tensor
    bias: Tensor

    def __init__(self) -> None:
        places = {name: torch.empty(0, dtype=torch.long) for name in ("columns", "reads")}
        super().__init__("thresholds", "leaves", "outputs", "bias", **places)

    def fit(self, rows: Tensor, labels: Tensor, weights: Tensor, rounds: int, seed: int) -> Self:
        """Grow them on dense or sparse `rows`. The `labels` are numbers, or classes that all occur.

        The trees see only which of our bins a value is in, since their own thresholds would be rows' values.
        """
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        columns = commonest_columns(varying_counts(rows), _COLUMNS)
        values = without_lone_values(rows.index_select(1, columns).to_dense()).T.contiguous()
        edges = pooled_edges(values, _BINS)
        labels, least = (_capped(labels), 0) if labels.is_floating_point() else (labels, _FEW_ROWS_GAIN)
        kind = HistGradientBoostingRegressor if labels.is_floating_point() else HistGradientBoostingClassifier
        model = kind(
            learning_rate=_LEARNING / rounds,
            max_iter=rounds,
            max_depth=DEPTH,
            min_samples_leaf=_LEAF_ROWS,
            l2_regularization=_PENALTY,
            max_features=_CHOICE,
            early_stopping=False,
            random_state=seed,
        )
        bins, y, sizes = (x.cpu().numpy() for x in (torch.searchsorted(edges, values).T, labels, weights))
        model.fit(bins, y, sizes / sizes.mean() if np.ptp(sizes) else None)
        reads, cuts, self.leaves = (x.to(rows.device) for x in _complete(model, least))
        self.thresholds = pad(edges, (0, 1), value=torch.inf)[reads, cuts.clamp(max=edges.shape[1]).long()]
        used, self.reads = reads.unique(return_inverse=True)
        outputs = torch.eye(model.n_trees_per_iteration_)
        if not isinstance(model, HistGradientBoostingRegressor):  # two classes have one tree in each round
            outputs = outputs - outputs.mean(0) if len(outputs) > 1 else torch.tensor([[-0.5, 0.5]])
        self.bias = (torch.tensor(model._baseline_prediction[0]).float() @ outputs).to(rows.device)
        self.columns, self.outputs = columns[used], outputs.repeat(rounds, 1).to(rows.device)
        return self

    def forward(self, features: Tensor) -> Tensor:
        values = features.index_select(1, self.columns).to_dense()
        if exporting():
            return self._scores(values)
        return torch.cat([*map(self._scores, values.split(1 + _AT_ONCE // len(self.reads)))])

    def _scores(self, values: Tensor) -> Tensor:
        values = values.T.contiguous()
        nodes = 1 + (values[self.reads[:, 0]] > self.thresholds[:, :1]).long()
        for _ in range(DEPTH - 1):
            right = values.gather(0, self.reads.gather(1, nodes)) > self.thresholds.gather(1, nodes)
            nodes = (1 + right.long()).add_(nodes, alpha=2)
        return self.leaves.gather(1, nodes - self.reads.shape[1]).T @ self.outputs + self.bias


def _capped(numbers: Tensor) -> Tensor:
    """Within the extremes that a leaf's worth of rows reach. Trees would box in each row beyond them."""
    rank = min(max(len(numbers) // 50, SUMMARY_ROWS), _LEAF_ROWS)
    return numbers.clamp(*mean_near(numbers, numbers.sort().values[[rank, -1 - rank]]))


def _complete(model: Any, least: float) -> tuple[Tensor, Tensor, Tensor]:
    """The column and the cut of each inner node, and the value of each leaf, of scikit-learn's trees.

    A branch in which no split gains the `least` becomes a leaf. scikit-learn shows its trees only in a
    private attribute, so a test compares our outputs with its own.
    """
    trees = [tree.nodes for each in model._predictors for tree in each]
    nodes, sizes = np.concatenate(trees), [*map(len, trees)]
    roots, grown = np.cumsum([0, *sizes[:-1]]), nodes["is_leaf"] == 0
    children = np.stack([nodes["left"], nodes["right"]], 1) + roots.repeat(sizes)[:, None]
    split = grown & (nodes["gain"] >= least)
    for _ in range(DEPTH):
        split |= grown & split[children].any(1)
    children[~split] = np.flatnonzero(~split)[:, None]
    levels = [roots[:, None]]
    for _ in range(DEPTH):
        levels.append(children[levels[-1]].reshape(len(trees), -1))
    inner, values = np.hstack(levels[:-1]), nodes["value"] * np.where(grown, model.learning_rate, 1)
    reads, cuts = nodes["feature_idx"] * split, np.where(split, nodes["num_threshold"], np.inf)
    return (
        torch.tensor(reads[inner]).long(),
        torch.tensor(cuts[inner]).float(),
        torch.tensor(values[levels[-1]]).float(),
    )
