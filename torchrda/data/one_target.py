"""Telling a list of targets from a list of rows."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from torchrda.data.domain import Domain
from torchrda.data.named import NAMES, data_folder
from torchrda.data.rows import is_row_list


def axes(values: Any) -> int:
    """The number of axes of an array, of nested lists or of a dict's values, judged by first entries."""
    if isinstance(values, Mapping):
        return axes(next(iter(values.values()), None))
    if isinstance(values, list | tuple):
        return 1 + (axes(values[0]) if values else 0)
    return len(getattr(values, "shape", ()))


def input_axes(inputs: Any) -> int | None:
    """The most axes among a row's inputs, if they are arrays."""
    parts = (
        inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple) else [inputs]
    )
    return max(map(axes, parts), default=0) or None


def check_one_target(target: Any, row_axes: int | None, name: str, remedy: str) -> None:
    """Refuse a list, tuple or dict whose entries are whole domains.

    Args:
        row_axes: The most axes that one row has. Without it, no array is taken for a domain.
        remedy: What to do for several targets.
    """
    entries = _entries(target)
    if entries and all(_is_domain(each, row_axes) for each in entries):
        given = f"{name} is a {type(target).__name__}"
        if len(entries) == 1:
            raise ValueError(f"{given} that holds one target. Give that target itself.")
        raise ValueError(f"{given} of {len(entries)} targets, but must be one. {remedy}")


def _entries(target: Any) -> Sequence[Any]:
    return (
        [*target.values()] if isinstance(target, dict) else target if isinstance(target, list | tuple) else ()
    )


def _is_domain(entry: Any, row_axes: int | None) -> bool:
    if isinstance(entry, str):  # unless it is a row of text, for which `Path`'s methods may raise
        places = os.path.expanduser(entry), str(data_folder() / entry)  # noqa: PTH111
        return entry in NAMES or (bool(entry.strip(" ./")) and any(map(os.path.exists, places)))
    if isinstance(entry, tuple) and is_row_list([entry]):
        return False
    if isinstance(entry, tuple) and len(entry) == 2 and axes(entry[0]) > axes(entry[1]) > 0:
        entry = entry[0]  # of (X, y)
    if hasattr(entry, "column_names"):  # a data set of Hugging Face, which has a shape too
        return True
    if axes(entry):
        return row_axes is not None and axes(entry) > row_axes
    from torch.utils.data import DataLoader, Dataset

    return isinstance(entry, os.PathLike | Domain | Dataset | DataLoader)


def row_axes(source: Domain, target: Any) -> int | None:
    """The most axes that an entry of `target` can have if it is a row like the `source`'s."""
    if not (entries := _entries(target)):
        return None
    first, last = (tuple(getattr(entries[place], "shape", ())) for place in (0, -1))
    if isinstance(target, tuple) and not (len(first) > 1 and first[1:] == last[1:] and first != last):
        return None  # it may be (X, y)
    if source.kind == "dataset":  # a dict may hold its columns, and a tuple its inputs
        unclear = isinstance(target, dict) or isinstance(entries[0], tuple)
        return None if unclear else input_axes(source.inputs[0])
    if source.kind == "images":  # one with channels has three
        return 2 if len(first) == 3 and not {first[0], first[-1]} & {1, 3, 4, source.inputs.bands} else 3
    return {"text": 0, "signals": 2}.get(source.kind, 1)
