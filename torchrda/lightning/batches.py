"""Training batches, as a function of the seed and the step alone.

A resumed run therefore sees the batches that it would have seen, and several ranks see between them the
batch that one process would.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler, default_collate


class Batch(NamedTuple):
    """Source rows with their labels, and target rows, for whose labels there is no place."""

    source: Tensor
    labels: Tensor
    target: Tensor
    source_rows: Tensor
    target_rows: Tensor


@lru_cache(maxsize=8)
def _order(size: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


def draw_rows(size: int, count: int, step: int, seed: tuple[int, ...]) -> Tensor:
    """The `step`-th `count` rows of an endless stream that passes over all `size` rows, shuffled anew."""
    passes, places = np.divmod(np.arange(step * count, (step + 1) * count), size)
    parts = [_order(size, (*seed, int(each)))[places[passes == each]] for each in np.unique(passes)]
    return torch.from_numpy(np.concatenate(parts))


class StepSampler(DistributedSampler[list[Tensor]]):
    """This rank's source and target rows for each batch of an epoch.

    Args:
        sizes: The number of rows in each domain.
        counts: The rows of each domain in a batch, over all ranks.
        length: Batches in an epoch.
        done: Tells how many batches the run has used so far.
    """

    def __init__(
        self,
        sizes: tuple[int, int],
        counts: tuple[int, int],
        *,
        length: int,
        done: Callable[[], int],
        seed: int,
        rank: int,
        world_size: int,
    ) -> None:
        super().__init__(range(length), num_replicas=world_size, rank=rank, seed=seed)  # type: ignore[arg-type]
        if min(counts) < world_size:
            raise ValueError(
                f"A batch is shared by {world_size} devices, so batch_size must be at least that."
            )
        self.sizes, self.counts, self.length, self.done = sizes, counts, length, done

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[list[Tensor]]:
        first = self.done()
        for step in range(first, first + self.length):
            yield [
                draw_rows(size, count, step, (self.seed, domain)).tensor_split(self.num_replicas)[self.rank]
                for domain, (size, count) in enumerate(zip(self.sizes, self.counts, strict=True))
            ]


class Batches(Dataset[Batch]):
    """Turns the rows that a `StepSampler` names into a `Batch`."""

    def __init__(self, source: Any, labels: Tensor, target: Any) -> None:
        self.source, self.labels, self.target = source, labels, target

    def __getitem__(self, rows: list[Tensor]) -> Batch:
        return Batch(_take(self.source, rows[0]), self.labels[rows[0]], _take(self.target, rows[1]), *rows)


def _take(inputs: Any, rows: Tensor) -> Tensor:
    if isinstance(inputs, Tensor):
        return inputs[rows]
    return default_collate([inputs[row] for row in rows.tolist()])
