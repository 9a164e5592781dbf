"""How rows are scaled in each geometry."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._matrix import constant, filled, with_values
from torchrda._modules import DataSizedModule
from torchrda._pooling import lone_limits, mean_near, pooled_limits, pooled_range, without_lone_values
from torchrda._precision import float64

_FLAGS = (
    "cosine",
    "logarithm",
)  # saved as tensors, but held as plain values, on which `torch.export` can branch


class Scaling(DataSizedModule):
    """Gives dense or sparse rows a mean squared length of about 1.

    A "table" is standardised on the source. For classification each column first becomes
    asinh((x − mode) / width), which is straight near the mode and a logarithm far from it, so that skew and
    outliers do not set the scale. An "embedding" gets unit length, as do "counts" after they have become
    log(1 + count) · idf. The features of "signals" are scaled as a table.

    Where `clip` is set, a table's values are held to the `limits`, the means of the source's five lowest and
    highest ordinary ones. It is set for each side of a column on which the source has a wild value.
    """

    cosine = logarithm = False
    scale: Tensor
    centre: Tensor
    limits: Tensor
    clip: Tensor
    unit: Tensor  # what counts as one, where counts were divided by their sum
    bend: Tensor  # the mode and the width, (2, D); empty if columns stay straight

    def __init__(self) -> None:
        super().__init__("scale", "centre", "limits", "bend", unit=torch.ones(()), clip=torch.tensor(False))

    def fit_scale(
        self,
        rows: Tensor,
        num_source: int,
        geometry: str,
        varying: Tensor,
        columns: Tensor,
        y: Any = None,
        *,
        bend: bool = True,
        labelled: int = 0,
    ) -> Self:
        """Fit on `rows`, the source's first. `y` is for regression.

        Only the columns that the mask `varying` marks count, and of a table only these `columns`. So many
        `labelled` target rows follow the source. They scale only a column that is constant in it. Else an
        offset would drown the classes.
        """
        geometry = "table" if geometry == "signals" else geometry
        bend = bend and y is None  # a regression stays linear in its columns
        self.cosine, self.logarithm = geometry != "table", geometry == "counts"
        self.scale = varying.float()
        if geometry == "counts":
            values = (
                rows.values()[self.scale[rows.indices()[1]] > 0]
                if rows.is_sparse
                else rows[:, self.scale > 0]
            ).abs()
            values = values[values > 0]
            self.unit = mean_near(values, values.median()[None])[0].nan_to_num(1).clamp(max=1)
            self.scale *= 1 + ((1 + len(rows)) / (1 + filled(rows))).log()
        elif geometry == "table":

            def statistics(block: Tensor) -> Tensor:
                values = rows.index_select(1, block).to_dense()[: num_source + labelled]
                own = _column_statistics(values[:num_source], y, bend)
                return own.where(own[0] > 0, _column_statistics(values, y, bend)) if labelled else own

            found = self.scale.new_zeros(8, len(self.scale))
            found[7] = 1
            found[:, columns] = torch.cat([*map(statistics, columns.split(256))], 1)
            spread, self.centre, self.limits, self.clip = found[0], found[1], found[2:4], found[4:6] > 0
            self.bend = found[6:] if bend else found[0, :0]
            self.scale = torch.where(spread > 0, 1 / (spread * spread.count_nonzero().sqrt()), 0)
        return self

    def scaled(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled rows as the sum of two parts: rows that are as sparse as these, and one dense row."""
        zeros = torch.zeros_like(self.scale)
        if not rows.is_sparse:
            rows = self._map(rows, slice(None))
            if self.cosine:  # first divided by their peaks, lest squares overflow
                rows = normalize(rows / rows.abs().amax(1, keepdim=True).clamp(min=1e-37))
            return rows, zeros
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
            return (
                values.sign() * (values / self.unit).abs().log1p() if self.logarithm else values
            ) * self.scale[column]
        caps = self.limits.where(self.clip, self.limits.new_tensor([[-torch.inf], [torch.inf]]))
        values = values.clamp(*caps[:, column])
        values = _bent(values, *self.bend[:, column]) if len(self.bend) else values
        return (values - self.centre[column]) * self.scale[column]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: self.clip.new_tensor(getattr(self, name)) for name in _FLAGS})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in _FLAGS:
            if prefix + name in state_dict:
                setattr(self, name, bool(state_dict.pop(prefix + name)))
            else:
                args[2].append(prefix + name)  # the missing keys
        super()._load_from_state_dict(state_dict, prefix, *args)


def _bent(values: Tensor, mode: Tensor, width: Tensor) -> Tensor:
    """asinh, written out because torch's own is several times slower."""
    values = ((values - mode) / width).clamp(-1e15, 1e15)
    return values.sign() * (values.abs() + (values.square() + 1).sqrt()).log()


def _column_statistics(rows: Tensor, numbers: Tensor | None, bend: bool) -> Tensor:
    """Without wild or lone values: the deviation, mean, ends, whether each was wild, the bend; (8, D)."""
    caps = pooled_limits(rows, numbers)
    rows = without_lone_values(rows.clamp(*caps)).double()
    (low, high), (spread, mean) = pooled_range(rows), torch.std_mean(rows, 0, correction=0)
    mode, width = mean, torch.ones_like(mean)
    if bend:
        # A column that mostly holds one value, as a rare category or one with many gaps does, would be
        # overrated. So its scale comes from the other values.
        median = rows.median(0).values
        others = (rows != median).sum(0).clamp(min=1)
        mode = (3 * mean_near(rows, median[None])[0] - 2 * mean).clamp(low, high).float()  # by Pearson's rule
        width = (rows - mode).abs().mean(0).maximum((rows - median).abs().sum(0) / others / 2).float()
        width = width.where(width > 0, 1)
        rows, median = (_bent(x.float(), mode, width) for x in (rows, median))
        spread, mean = torch.std_mean(rows, 0, correction=0)
        spread = spread.maximum(((rows - median).square().sum(0) / others).sqrt() / 2) * (low < high)
    elif numbers is not None:  # ridge would overrate a rare category or word, so its unit is its size
        counts = filled(rows)
        rare = (counts < len(rows) / 2) | ((rows == 0) | (rows == 1)).all(0)
        spread = (rows.square().sum(0) / counts).sqrt().where(rare & (spread > 0), spread)
    return torch.stack([spread, mean, low, high, *caps.isfinite(), mode, width]).float()


def varying_counts(rows: Tensor) -> Tensor:
    """The number of values other than 0 in each column, (D,).

    A column has none unless at least five rows differ from its usual value.
    """
    return filled(rows) * (torch.lt(*lone_limits(rows)) & ~constant(rows))


def commonest_columns(counts: Tensor, most: int) -> Tensor:
    """The indices, in order, of at most so many columns whose `counts` are not 0, or else of the first."""
    return counts.argsort(descending=True, stable=True)[: counts.count_nonzero().clamp(1, most)].sort().values
