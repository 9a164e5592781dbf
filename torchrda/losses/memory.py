"""What a loss remembers of earlier batches."""

import torch
from torch import Tensor

from torchrda.regions.base import DataSizedModule


class Memory(DataSizedModule):
    """The last `size` rows of named columns, detached. It starts empty and never waits for the device.

    Args:
        size: Rows kept.
        columns: An empty tensor (0, ...) for each column. One of width 0 takes the width of its first rows.
    """

    def __init__(self, size: int, **columns: Tensor) -> None:
        super().__init__()
        self.size, self.written = size, 0
        for name, empty in columns.items():
            self.register_buffer(name, empty.new_zeros(size, *empty.shape[1:]))

    def __getitem__(self, name: str) -> Tensor:
        column = getattr(self, name)
        return column if self.written >= self.size else column[: self.written]

    def joined(self, name: str, rows: Tensor) -> Tensor:
        """The remembered rows of a column followed by `rows`."""
        return torch.cat([self[name].to(rows.dtype), rows.detach()]) if self.written else rows.detach()

    def push(self, **columns: Tensor) -> None:
        """Overwrite the oldest rows. Needless slices are skipped: they show in a small network's step."""
        given = next(iter(columns.values())).shape[0]
        count, start = min(given, self.size), self.written % max(self.size, 1)
        head = min(count, self.size - start)
        for name, rows in columns.items():
            rows, column = rows.detach(), getattr(self, name)
            if column.shape[1:] == (0,):
                column = self._buffers[name] = column.new_zeros(self.size, *rows.shape[1:])
            column[start : start + head] = rows if head == given else rows[given - count :][:head]
            if head < count:
                column[: count - head] = rows[given - count + head :]
        self.written += count

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.written)

    def set_extra_state(self, state: Tensor) -> None:
        self.written = int(state)
