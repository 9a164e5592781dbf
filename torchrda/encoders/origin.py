"""Numbers that lie far from 0 for their spread, as timestamps or a sensor's raw readings may.

Models compute in float32, in which 1e9 and 1e9 + 30 are one number. So an *origin* is subtracted first, in
float64. It is a round number, which says nothing of any row and is 0 for ordinary data.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda._precision import float64
from torchrda._statistics import thinned
from torchrda.encoders.inputs import Mapped, kind_of, row_shape

Origin = list[Any] | None  # for features (D,), and for signals (channels, 1); None where all are 0

_FAR = 1000  # spreads from 0. Nearer than that, float32 resolves a ten-thousandth of a spread.
_ROUND = 10  # an origin is a multiple of the least power of ten that is at least so many spreads
_NOISE = 64 * np.finfo(np.float64).eps  # a smaller share of a value is the rounding of earlier arithmetic
_VALUES, _FEWEST_ROWS, _DATASET_ROWS, _PLACES = 2**20, 32, 1000, 256  # that are looked at


def column_origins(values: np.ndarray) -> np.ndarray:
    """The origin of each column of float64. Neither a wild value nor a mostly constant column misleads it.

    >>> column_origins(np.array([[1e9 + 3, 2019], [1e9 + 5, 2024], [1e9 - 1, 2030]])).tolist()
    [1000000000.0, 0.0]
    """
    centre = np.median(values, 0)
    gaps = np.sort(np.abs(values - centre), 0)
    others = (gaps > _NOISE * np.abs(centre)).sum(0)
    spread = gaps[len(gaps) - 1 - others // 10, np.arange(len(centre))]  # of 9 in 10 values off the centre
    if not (far := (others > 0) & (np.abs(centre) > _FAR * spread)).any():
        return np.zeros(len(centre))
    spread = np.where(others, spread, spread[far].max())  # a constant column may yet vary in the target
    unit = 10 ** np.ceil(np.log10(_ROUND * spread))
    return np.where(np.abs(centre) > _FAR * spread, np.round(centre / unit) * unit, 0)


def origin_of(inputs: Any) -> Origin:
    """The origin of each column of features, or of each channel of signals. Other inputs have none."""
    if (found := _sample(inputs)) is None:
        return None
    values, columns = found
    shape = row_shape(inputs)
    origin = np.zeros(shape[0])
    origin[columns] = column_origins(values)
    return (origin if len(shape) == 1 else origin[:, None]).tolist() if origin.any() else None


def check_fits_float32(inputs: Any) -> None:
    """Refuse numbers that must stay as they are, if float32 would drown their spread in rounding."""
    if (found := _sample(inputs)) is None:
        return
    values, columns = found
    origin = column_origins(values)
    lost = (origin != 0) & ((values - values.astype(np.float32)).std(0) > values.std(0) / 10)
    if lost.any():
        raise ValueError(
            f"The values of column or channel {columns[lost][0]} lie near {origin[lost][0]:g}, where float32 "
            "cannot tell them apart, and a module of your own gets its inputs in float32. Subtract that "
            "offset in every domain, or use a built-in encoder."
        )


def _sample(inputs: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Values from evenly spaced rows, (N, K), and which K columns or channels they are of."""
    if (kind := kind_of(inputs)) not in ("features", "sparse", "dataset"):
        return None
    with torch.random.fork_rng(devices=[]):  # a data set may augment its rows
        if len(shape := row_shape(inputs)) not in (1, 2):
            return None
        most = max(_VALUES // math.prod(shape), _FEWEST_ROWS)
        if kind == "dataset":
            picked = thinned(torch.arange(len(inputs)), min(most, _DATASET_ROWS)).tolist()
            inputs = np.stack([exact(torch.as_tensor(inputs[row])) for row in picked])
    rows = exact((inputs.tocsr() if kind == "sparse" else inputs)[:: 1 + inputs.shape[0] // most])
    if kind == "sparse":  # any other column has the median 0
        filled = np.flatnonzero(2 * np.bincount(rows.indices, minlength=shape[0]) >= rows.shape[0])
        return rows[:, filled].toarray().astype(np.float64), filled
    if len(shape) == 2:
        rows = rows[..., :: 1 + shape[1] // _PLACES].transpose(0, 2, 1).reshape(-1, shape[0])
    return np.asarray(rows, np.float64), np.arange(shape[0])


def centred(rows: Any, origin: Origin) -> Any:
    """A tensor, array or sparse matrix less the `origin`, in float32. With no origin it stays as it is."""
    if origin is None:
        return rows
    if isinstance(rows, Tensor):
        wide = float64(rows.to_dense())
        return (wide - torch.tensor(origin, dtype=wide.dtype, device=wide.device)).float().to(rows.device)
    if hasattr(rows, "tocsr"):
        from scipy.sparse import csr_matrix

        repeated = csr_matrix(np.ones((rows.shape[0], 1))) @ csr_matrix([origin])
        return (csr_matrix(rows) - repeated).astype(np.float32)
    return np.subtract(rows, origin, out=np.empty(rows.shape, np.float32), dtype=np.float64)


def centred_rows(rows: Any, origin: Origin) -> Mapped:
    """A data set of dense `rows` less the `origin`, in float32."""
    if origin is None:
        return Mapped(rows)
    return Mapped(rows, partial(_centred_row, np.array(origin)))


def _centred_row(origin: np.ndarray, row: Any) -> Tensor:
    return torch.from_numpy((exact(row) - origin).astype(np.float32))


def exact(values: Any) -> Any:
    """A tensor as an array of float64. Anything else stays as it is."""
    return float64(values).numpy(force=True) if isinstance(values, Tensor) else values
