"""The rows that a monitor looks at: each once, and the target's without their labels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils import data

from torchrda.data.datasets import Inputs
from torchrda.data.one_target import axes, check_one_target, input_axes
from torchrda.data.rows import Columns, RowForm
from torchrda.encoders.inputs import stack_rows

Data = data.DataLoader | data.Dataset | Tensor | Sequence[Any] | Mapping[str, Any]

_BATCH_SIZE = 128


class EachRowOnce:
    """The rows of a domain, without a loader's shuffling, padding and dropped last batch."""

    def __init__(self, given: Any, name: str) -> None:
        if isinstance(given, Tensor | tuple):
            given = Columns(tuple(map(_column, given if isinstance(given, tuple) else [given])), name)
        elif isinstance(given, Mapping) and any(isinstance(key, str) for key in given):
            given = Columns(given, name)
        if not isinstance(given, data.DataLoader):
            given = data.DataLoader(given, _BATCH_SIZE, collate_fn=_collate)
        self.given, sampler = given, given.sampler
        whole = isinstance(sampler, data.SequentialSampler | data.RandomSampler | data.DistributedSampler)
        if given.batch_size is None or not (whole or isinstance(sampler, data.SubsetRandomSampler)):
            raise TypeError(
                f"{name} must be a map-style Dataset, tensors, or a DataLoader with a standard sampler, so "
                "that each row counts once; pass the Dataset or a Subset of it."
            )
        self.indices = range(len(given.dataset)) if whole else sorted({int(i) for i in sampler.indices})
        if not self.indices:
            raise ValueError(f"{name} has no rows; give the monitor some rows of each domain.")

    def loader(self, trainer: Trainer) -> data.DataLoader:
        """This rank's share."""
        size = math.ceil(len(self.indices) / trainer.world_size)
        share = self.indices[trainer.global_rank * size :][:size]
        kept = {name: getattr(self.given, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
        return data.DataLoader(self.given.dataset, self.given.batch_size, sampler=share, **kept)


def _column(values: Any) -> Any:
    several = isinstance(values, tuple) and any(getattr(each, "ndim", 0) for each in values)
    return values if several or isinstance(values, Mapping | Inputs) else torch.as_tensor(values)


def _collate(rows: list[Any]) -> Any:
    return stack_rows([_with_tensors(row) for row in rows])


def _with_tensors(row: Any) -> Any:
    """In a dict, a list of numbers is one tensor, and None is no entry."""
    if isinstance(row, tuple) and row and isinstance(row[0], Mapping):
        return _with_tensors(row[0]), *row[1:]
    if not isinstance(row, Mapping) or not any(x is None or isinstance(x, list) for x in row.values()):
        return row
    lists = {key: torch.tensor(x) for key, x in row.items() if isinstance(x, list) and _holds_numbers(x)}
    return {key: x for key, x in row.items() if x is not None} | lists


def _holds_numbers(values: Any) -> bool:
    return all(map(_holds_numbers, values)) if isinstance(values, list) else isinstance(values, int | float)


def refuse_targets(target: Any, source: EachRowOnce) -> None:
    """Refuse a list of targets. The `source` tells whether a list of tensors is one of rows."""
    row_axes = None
    if (
        isinstance(target, list)
        and axes(target) > 1
        and not isinstance(target[0], tuple | list)
        and len(target[0]) > 1
    ):
        with isolate_rng():
            row_axes = input_axes(RowForm().split(source.given.dataset[source.indices[0]])[0])
    check_one_target(target, row_axes, "`target`", "Give each a monitor of its own, with another `name`.")


def labelled_parts(batch: Any, form: RowForm) -> tuple[Any, Tensor]:
    """The inputs and the labels of a batch of the source."""
    inputs, labels = form.split(batch)
    if labels is None and isinstance(batch, Mapping):
        raise ValueError(
            f"source has no labels under {form.label or 'labels'!r}; its keys are {[*batch]}. Name the key "
            "of the labels with `label`."
        )
    if labels is None:
        raise ValueError("source must give pairs of (inputs, labels), but gives inputs alone.")
    if not isinstance(labels, Tensor):
        raise TypeError("The labels of source must be numbers. Give each row the index of its class.")
    return inputs, labels


def target_inputs(batch: Any, form: RowForm) -> Any:
    """The inputs that the source has too, of which `form` is the form."""
    inputs = form.split(batch)[0]
    if isinstance(inputs, Mapping) and not (inputs if form.names else len(inputs) == 1):
        raise ValueError(
            f"The target's rows have the keys {[*RowForm().split(batch)[0]]}, but the source's have "
            f"{[*form.names] if form.names else 'none'}. Give both domains the same inputs."
        )
    return inputs
