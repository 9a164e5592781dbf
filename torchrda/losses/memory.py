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
        return self.get_buffer(name)[: min(self.written, self.size)]

    def joined(self, name: str, rows: Tensor) -> Tensor:
        """The remembered rows of a column followed by `rows`."""
        return torch.cat([self[name].to(rows.dtype), rows.detach()]) if self.written else rows.detach()

    @torch.no_grad()
    def push(self, **columns: Tensor) -> None:
        """Overwrite the oldest rows."""
        for name, rows in columns.items():
            rows, column = rows[max(len(rows) - self.size, 0) :], self.get_buffer(name)
            if column.shape[1:] == (0,):
                column = self._buffers[name] = column.new_zeros(self.size, *rows.shape[1:])
            start = self.written % max(self.size, 1)
            head = min(len(rows), self.size - start)
            column[start : start + head] = rows[:head]
            column[: len(rows) - head] = rows[head:]
        self.written += len(rows)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.written)

    def set_extra_state(self, state: Tensor) -> None:
        self.written = int(state)
