"""A row of signals or a recording, in the one form that is drawn and played."""

from typing import NamedTuple

import numpy as np

from torchrda._windows import unpadded
from torchrda.data import Domain
from torchrda.data.recordings import Recordings


class Wave(NamedTuple):
    """The `values` (channels, length) without padding, and the samples a second if they are known."""

    values: np.ndarray
    rate: float | None

    @property
    def duration(self) -> float:
        """In seconds, or in samples if there is no rate."""
        return self.values.shape[1] / (self.rate or 1)


def wave_of(rows: Domain, row: int, rate: float | None = None) -> Wave:
    """`rate` is that of an array. A file keeps its own, even if the model reads it at a lower one."""
    if rows.kind == "recordings":
        file = rows.inputs.files[row]
        return Wave(Recordings([file], file.rate, rows.inputs.channels)[0].astype(float), file.rate)
    values = np.asarray(rows.inputs[row], float)
    return Wave(unpadded(values), rate)
