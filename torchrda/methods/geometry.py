"""How rows are scaled before they are compared, which depends on what their columns are."""

from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._matrix import filled, with_values
from torchrda._modules import DataSizedModule
from torchrda._neighbours import Neighbours
from torchrda._precision import float64
from torchrda._statistics import random_ranks
from torchrda.functional import ordinary_limits

Geometry = Literal["auto", "table", "embedding", "counts"]

_TRIAL_ROWS, _TRIAL_COLUMNS, _TRIAL_CLASS = 1000, 5000, 32
_CLEAR_GAIN = 0.02  # in the share of neighbours with the right label, beyond two standard errors
_EVEN_RADII = 0.12  # the largest coefficient of variation of distances from the centre of a sphere


class Scaling(DataSizedModule):
    """Gives dense or sparse rows a mean squared length of about 1.

    A "table" is standardised on the source. An "embedding" gets unit length, as do "counts" after they have
    become log(1 + count) · idf.

    Where `clip` is set, a table's values are held to the range of the source's ordinary ones. It is set from
    the start for each side of a column on which the source has a wild value.
    """

    cosine: Tensor
    logarithm: Tensor
    scale: Tensor
    centre: Tensor
    limits: Tensor
    clip: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("cosine", "logarithm", "clip"):
            self.register_buffer(name, torch.tensor(False))
        for name in ("scale", "centre", "limits"):
            self.register_buffer(name, torch.empty(0))

    def fit_scale(self, rows: Tensor, num_source: int, geometry: str, columns: Tensor, y: Any = None) -> Self:
        """Fit on `rows`, the source's first. Of a table only these `columns` count. `y` is for regression."""
        self.cosine.fill_(geometry != "table")
        self.logarithm.fill_(geometry == "counts")
        self.scale = torch.ones(rows.shape[1], device=rows.device)
        if geometry == "counts":
            self.scale = 1 + ((1 + len(rows)) / (1 + filled(rows))).log()
        elif geometry == "table":
            blocks = (rows.index_select(1, block).to_dense()[:num_source] for block in columns.split(256))
            found = self.scale.new_zeros(6, len(self.scale))
            found[:, columns] = torch.cat([_column_statistics(block, y) for block in blocks], 1)
            spread, self.centre, self.limits, self.clip = found[0], found[1], found[2:4], found[4:] > 0
            self.scale = torch.where(spread > 0, 1 / (spread * spread.count_nonzero().sqrt()), 0)
        return self

    def scaled(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled rows as the sum of two parts: rows that are as sparse as these, and one dense row."""
        zeros = torch.zeros_like(self.scale)
        if not rows.is_sparse:
            if not self.cosine:
                return self._map(rows, slice(None)), zeros
            values = self._map(rows, slice(None))
            peaks = values.abs().amax(1, keepdim=True).clamp(min=1e-37)  # lest squares overflow
            return normalize(values / peaks), zeros
        (row, column), offset = rows.indices(), self._map(zeros, slice(None))
        values = self._map(rows.values(), column) - offset[column]
        if self.cosine:
            wide = float64(values)
            row = row.to(wide.device)
            lengths = wide.new_zeros(len(rows)).index_add(0, row, wide.square()).sqrt()
            values = (wide / lengths.clamp(min=1e-300)[row]).to(values.dtype).to(rows.device)
        return with_values(rows, values), offset

    def _map(self, values: Tensor, column: Tensor | slice) -> Tensor:
        if self.cosine:
            return values.sign() * values.abs().log1p() * self.scale[column] if self.logarithm else values
        caps = self.limits.where(self.clip, self.limits.new_tensor([[-torch.inf], [torch.inf]]))
        return (values.clamp(*caps[:, column]) - self.centre[column]) * self.scale[column]


def _column_statistics(rows: Tensor, numbers: Tensor | None) -> Tensor:
    """Without wild values: the deviation, the mean, both ends, and whether each end had one, (6, D)."""
    caps = ordinary_limits(rows, numbers)
    rows = rows.clamp(*caps).double()
    (spread, mean), counts = torch.std_mean(rows, 0, correction=0), filled(rows)
    if numbers is not None:  # ridge would overrate a rare category or word, so its unit is its size
        rare = (counts < len(rows) / 2) | ((rows == 0) | (rows == 1)).all(0)
        spread = (rows.square().sum(0) / counts).sqrt().where(rare & (spread > 0), spread)
    return torch.stack([spread, mean, *rows.aminmax(dim=0), *caps.isfinite()]).float()


def commonest_columns(rows: Tensor, most: int) -> Tensor:
    """The indices, in order, of at most so many columns that are not all zero, or else of the first."""
    counts = filled(rows)
    return counts.argsort(descending=True, stable=True)[: counts.count_nonzero().clamp(1, most)].sort().values


def choose_geometry(rows: Tensor, labels: Tensor) -> str:
    """The geometry in which the nearest neighbours of a labelled row most often have its label.

    "table" loses nothing and ignores units, so another must be clearly better. But rows that lie on a sphere
    lose nothing by unit length either, so it need only be no worse. The first `rows` have the `labels`.
    """
    generator = torch.Generator().manual_seed(0)
    # Rows are taken class by class, so that each has neighbours of its own however many classes there are.
    order = random_ranks(labels, generator) // _TRIAL_CLASS * len(labels) + labels
    picked = order.argsort(stable=True)[:_TRIAL_ROWS]
    rows, labels = rows.index_select(0, picked), labels[picked]
    rows = rows.coalesce() if rows.is_sparse else rows
    lengths = (rows * rows).sum(1).to_dense()
    if ((lengths[lengths > 0] - 1).abs() < 0.01).all() and lengths.any():
        return "embedding"
    rows = rows.index_select(1, commonest_columns(rows, _TRIAL_COLUMNS)).to_dense()

    def agreement(geometry: str) -> Tensor:
        columns = torch.arange(rows.shape[1], device=rows.device)
        scaling = Scaling().to(rows.device).fit_scale(rows, len(rows), geometry, columns)
        graph = Neighbours(scaling.scaled(rows)[0], min(5, len(rows) - 1), cosine=False, generator=generator)
        return (labels[graph.nearest] == labels[:, None]).float().mean(1)

    whole, table = ((rows >= 0) & (rows == rows.round())).all(), agreement("table")
    gains = {name: agreement(name) - table for name in ("embedding", "counts")[: 2 if whole else 1]}
    best = max(gains, key=lambda name: float(gains[name].mean()))
    gain, noise = gains[best].mean(), 2 * gains[best].std() / len(rows) ** 0.5
    radii = (rows - rows.mean(0)).norm(dim=1)
    sphere = radii.std() < _EVEN_RADII * radii.mean() and rows.mean(0).norm() < 3 * radii.mean()
    return best if gain > (-noise if sphere else noise + _CLEAR_GAIN) else "table"
