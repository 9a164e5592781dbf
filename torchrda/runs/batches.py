"""Finding the rows of a batch again."""

import warnings
from pathlib import Path
from typing import Any

from torchrda.data import Domain
from torchrda.data.labels import fold
from torchrda.data.reading import ARRAY_READERS
from torchrda.data.sheets import id_key, sheet_ids
from torchrda.runs.folder import target_path
from torchrda.runs.ledger import Draws
from torchrda.runs.record import Saved
from torchrda.runs.seen import batch_code


def where_is(saved: Saved, draws: Draws | None = None) -> Any:
    """The run's target or the batch of these `draws`, as a path or as rows. None if that is not known."""
    if draws and (draws.path or not draws.is_target):
        return draws.path
    return target_path(saved.folder) if saved.target is None else saved.target


def find_batch(saved: Saved, options: dict[str, Any], draws: Draws | None = None, code: str = "") -> Domain:
    """The run's target, or the batch of these `draws` and this `code`. One that has changed is refused.

    A checkpoint alone knows only its target's name, so that is sought in the working folder.
    """
    path, name, seen = where_is(saved, draws), saved.record.target_name, saved.record.seen
    if draws and not draws.is_target and path is None:
        raise FileNotFoundError(f"The run does not know where {draws.name} is. Give its rows as the batch.")
    if name is None and path is None:
        raise ValueError("This run has no target yet. Give the batch of rows.")
    try:
        rows = saved.record.scorer.read(name if path is None else path, options, whole=True)
    except FileNotFoundError as error:
        where = f"no longer at {path}" if path else f"known only by its name, {name}, which is not here"
        whose = "The batch" if draws and not draws.is_target else "The run's target"
        raise FileNotFoundError(f"{whose} is {where}. Give its rows as the batch.") from error
    if (code := code or (seen.batch if seen else "")) and batch_code(rows) != code:
        raise ValueError(f"{rows.name} has changed since the run. Restore it, or give it as a new batch.")
    return rows


def batch_column(saved: Saved, draws: Draws, code: str, header: str) -> dict[str, str] | None:
    """The cells of a column of that batch, by the `id_key` of each id. None if they cannot be had."""
    try:
        with warnings.catch_warnings(action="ignore"):  # `ask` has read these rows already
            find_batch(saved, draws.options, draws, code)
    except (OSError, ValueError):
        return None
    return column_at(saved, where_is(saved, draws), draws.options, header)


def column_at(saved: Saved, path: Any, options: dict[str, Any], header: str) -> dict[str, str] | None:
    """The same for the batch at this `path`, which may be its rows."""
    is_array = isinstance(path, str | Path) and Path(path).suffix.lower() in ARRAY_READERS
    if path is None or (is_array and fold(header) != "groups"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = saved.record.scorer.read(path, options | {"group": header}, whole=True)
    except (OSError, ValueError):
        return None
    if rows.groups is None:
        return None
    return dict(zip(map(id_key, sheet_ids(rows)), map(str, rows.groups), strict=True))
