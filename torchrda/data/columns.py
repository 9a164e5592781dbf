"""The columns of two tables, side by side."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from torchrda._privacy import RowWarning
from torchrda.data.domain import Domain
from torchrda.data.labels import NUMBER, label_key
from torchrda.functional import ordinary_limits

TELLING = 0.98  # the balanced accuracy at which a column tells the domains apart
MIN_ROWS = 10  # with fewer, any column may do so by chance


def category_text(value: str | float) -> str:
    """One spelling for each category. Codes such as 7, "07" and "7.0" agree, as spreadsheets rewrite them."""
    key = label_key(value)
    return label_key(float(key)) if len(key) < 16 and NUMBER.fullmatch(key) else key


def listed(names: Sequence[str], most: int = 10) -> str:
    """Some names, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if names[most:] else "")


def column_arrays(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The cells of each column. In a wide table, a Series for each would take longer than all other work."""
    arrays = dict.fromkeys(table.columns.tolist(), np.empty(0))
    for part in (table.select_dtypes("float"), table.select_dtypes(exclude="float").astype(object)):
        arrays |= zip(part.columns.tolist(), part.to_numpy().T, strict=True)
    return arrays


def match_columns(source: Domain, other: Domain) -> Domain:
    """`other` with the columns of `source`, in their order and of their types."""
    if absent := [name for name in source.inputs if name not in other.inputs]:
        raise ValueError(
            f"{other.name} lacks columns that {source.name} has: {listed(absent)}. Add them, name them in "
            "`drop`, or set `columns` to 'shared' to use only the columns that all tables have. If its "
            "header was missed, set `header` or `separator`."
        )
    columns, given = {}, column_arrays(other.inputs)
    for name, model in column_arrays(source.inputs).items():
        column = given[name]
        if _is_numeric(column) and not _is_numeric(model):
            column = np.array([*map(category_text, column.tolist())], object)
        elif _is_numeric(model) and not _is_numeric(column):
            if not np.isnan(model).all():
                raise ValueError(
                    f"The column {name!r} holds numbers in {source.name}, but text such as "
                    f"{column.max()[:40]!r} in {other.name}. Name that in `missing`, or the column in "
                    "`categorical`."
                )
            column = np.full(len(column), np.nan)
        columns[name] = column
    matched = pd.DataFrame(columns, other.inputs.index)
    matched.attrs = source.inputs.attrs
    return replace(other, inputs=matched)


def with_categories_of(first: Domain, domains: Sequence[Domain]) -> Domain:
    """`first`, where a column that it leaves empty holds categories if it does in any of `domains`."""
    tables = [each.inputs for each in domains if each.kind == "table"]
    empty = [name for name, column in column_arrays(first.inputs).items() if pd.isna(column).all()]
    names = [name for name in empty if any(name in each and not _is_numeric(each[name]) for each in tables)]
    return replace(first, inputs=first.inputs.assign(**dict.fromkeys(names, "")))


def warn_of_telling_columns(source: Domain, other: Domain) -> None:
    """Warn of the columns from which alone one can tell the domain of nearly every row."""
    if min(len(source), len(other)) < MIN_ROWS:
        return
    first, second = column_arrays(source.inputs), column_arrays(other.inputs)
    scores = {name: _separation(column, second[name]) for name, column in first.items()}
    if telling := [name for name, score in scores.items() if score >= TELLING]:
        shown = listed(telling)
        subject = f"Each of the columns {shown}" if telling[1:] else f"The column {shown}"
        warnings.warn(
            f"{subject} alone tells {source.name} from {other.name}, so what is learnt from it may not carry "
            "over. If it is an id, a date or a site, name it in `id` or `drop`.",
            stacklevel=3,
        )


def warn_of_wild_values(source: Domain, labels: torch.Tensor | None) -> None:
    """Warn of the values that the table encoder will cap, as they may be slips or marks of a gap."""
    floats = source.inputs.select_dtypes("float")
    values = floats.to_numpy(np.float64)
    low, high = ordinary_limits(torch.tensor(values), labels).numpy()
    if (wild := (values < low) | (values > high)).any():
        row, place = np.argwhere(wild.T)[0, ::-1]
        names = listed([*floats.columns[wild.any(0)]])
        cause = f"In {source.name}, a few values of {names} lie far from all others"
        example = f", such as {values[row, place]:g} in the row with id {source.ids[row]}"
        rest = ". They count as the nearest ordinary value. If one marks a gap, name it in `missing`."
        warnings.warn(RowWarning(cause + example + rest, cause + rest), stacklevel=3)


def _is_numeric(column: pd.Series | np.ndarray) -> bool:
    return column.dtype.kind == "f"


def _separation(first: np.ndarray, second: np.ndarray) -> float:
    """The best balanced accuracy in telling two samples apart: by category, or by an interval of numbers."""
    if not _is_numeric(first):
        codes, names = pd.factorize(np.concatenate([first, second]), use_na_sentinel=False)
        shares = [
            np.bincount(each, minlength=len(names)) / len(each) for each in np.split(codes, [len(first)])
        ]
        return 0.5 + np.abs(shares[0] - shares[1]).sum() / 4
    samples = [np.sort(each) for each in (first, second)]  # NaN sorts last, as one more value
    points = np.concatenate(samples)
    below = [np.searchsorted(each, points, "right") / len(each) for each in samples]
    return 0.5 + np.ptp(below[0] - below[1]) / 2
