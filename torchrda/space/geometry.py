"""What the columns of features are, which decides how rows are scaled before they are compared."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchrda._matrix import constant, pick
from torchrda._neighbours import Neighbours
from torchrda._pooling import without_lone_values
from torchrda._statistics import random_ranks
from torchrda.space.scaling import Scaling, commonest_columns, varying_counts

Geometry = Literal["auto", "table", "embedding", "counts", "signals"]

_TRIAL_ROWS, _TRIAL_COLUMNS, _TRIAL_CLASS = 1000, 5000, 32
_CLEAR_GAIN, _CLEAR_LOSS = 0.02, 0.05  # in the share of right labels, beyond two standard errors
_RIDGE = 0.1
_STRAY = 0.1  # the share of values among counts that may be negative or fractions
_EVEN_RADII = 0.2  # the largest coefficient of variation of distances from the centre of a sphere
NARROW = 100  # columns, with which any features may be a table: a standardised one lies on a sphere too


def choose_geometry(rows: Tensor, labels: Tensor) -> str:
    """The geometry in which the nearest neighbours of a labelled row most often have its label.

    "table" loses nothing and ignores units, so another must be clearly better. But rows that lie on a sphere
    lose nothing by unit length either, so it need only be no worse. The model is linear, so a geometry in
    which a linear rule does clearly worse is out. The first `rows` have the `labels`.
    """
    generator = torch.Generator().manual_seed(0)
    # Rows are taken class by class, so that each has neighbours of its own however many classes there are.
    order = random_ranks(labels, generator) // _TRIAL_CLASS * len(labels) + labels
    picked = order.argsort(stable=True)[:_TRIAL_ROWS]
    rows, labels = pick(rows, picked), labels[picked]
    lengths = (rows * rows) @ (~constant(rows)).float()
    if ((lengths[lengths > 0] - 1).abs() < 0.01).all() and lengths.any():
        return "embedding"
    sums = rows @ (~constant(rows)).float()
    histograms = ((sums[sums != 0] - 1).abs() < 0.01).all()  # counts, divided by their sum
    counts = varying_counts(rows)
    kept = commonest_columns(counts, _TRIAL_COLUMNS)
    rows, varying = rows.index_select(1, kept).to_dense(), counts[kept] > 0

    def trial(geometry: str) -> Tensor:
        """For each row, the share of its neighbours with its label, and whether a linear rule finds it."""
        scaling, columns = Scaling().to(rows.device), torch.arange(len(kept)).to(kept)
        given = without_lone_values(rows) if geometry == "table" else rows  # its scale ignores them
        x = scaling.fit_scale(given, len(rows), geometry, varying, columns, bend=False).scaled(given)[0]
        nearest = Neighbours(x, min(5, len(x) - 1), generator).nearest
        inverse, truth = (x @ x.T + 1 + _RIDGE * torch.eye(len(x)).to(x)).inverse(), one_hot(labels).to(x)
        left_out = (truth - inverse @ truth / inverse.diagonal()[:, None]).argmax(1)  # ridge without that row
        return torch.stack([(labels[nearest] == labels[:, None]).to(x).mean(1), (left_out == labels).to(x)])

    whole, table = (rows != rows.abs().round()).sum() <= _STRAY * rows.count_nonzero(), trial("table")
    gains = {name: trial(name) - table for name in ("embedding", "counts")[: 2 if whole or histograms else 1]}
    best = max(gains, key=lambda name: float(gains[name][0].mean()))
    gain, noise = gains[best].mean(1), 2 * gains[best].std(1) / len(rows) ** 0.5
    radii = (rows - rows.mean(0)).norm(dim=1)
    sphere = radii.std() < _EVEN_RADII * radii.mean() and rows.mean(0).norm() < 3 * radii.mean()
    better = gain[0] > (-noise[0] if sphere and rows.shape[1] >= NARROW else noise[0] + _CLEAR_GAIN)
    return best if better and gain[1] > -noise[1] - _CLEAR_LOSS else "table"
