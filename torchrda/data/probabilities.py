"""Which columns of a scored table hold the probability of which class."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.cells import OTHER_MARK, read_cells
from torchrda.data.columns import listed
from torchrda.data.labels import check_class_count, class_names, fold, label_key
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.schema import TRUTH, exact_strings, strings
from torchrda.data.tables import no_column

PREFIXES = "probability", "proba", "prob", "score", "p", ""
STARTS = [prefix + mark for prefix in PREFIXES for mark in ("_", " ", ".", "") if prefix or not mark]
OTHER = "\0"  # the column of the second of two classes, if there is none
_ROUNDING = 0.005  # of each probability
_EVIDENT = 3  # standard errors

Classes = dict[str, Any]


def class_columns(columns: dict[str, pd.Series], labels: np.ndarray, name: str, named: Any) -> Classes:
    """Each class, by the key of its column. Names decide where they can, and else the `labels` do.

    Args:
        named: The setting `probabilities`: the columns, or a mapping from each class to its column.
    """
    known = {label_key(each): each for each in labels[::-1] if label_key(each)}
    if not known:
        raise ValueError(f"{name} has no labels. Give a label with each row.")
    check_class_count(len(known), name, "Check `label`.")
    headers = {key: str(column.name).strip() for key, column in columns.items()}
    wanted = [*named.values()] if isinstance(named, Mapping) else as_list(named)
    for each in wanted:
        if fold(str(each)) not in columns:
            raise ValueError(no_column(name, "probabilities", str(each), [*headers.values()]))
    if isinstance(named, Mapping):
        found = {fold(str(column)): known.get(label_key(label), label) for label, column in named.items()}
        if len(found) < len(named) or not (found := _completed(found, known)):
            raise ValueError(
                f"`probabilities` must give a column of its own to each class of {name}, which has "
                f"{listed(sorted(known))}. Of two classes, one may go without."
            )
        return found
    keys = [fold(str(each)) for each in wanted] or [*columns]
    numbers = {key: loose_numbers(columns[key]) for key in keys}
    fractions = {key: x for key, x in numbers.items() if (x >= 0).any() and not (abs(x - 0.5) > 0.5).any()}
    own = {key: headers[key] for key in keys}
    if found := _by_name(own, fractions, known, name) or _by_labels(fractions, labels, known):
        check_class_count(len(found), name, "Name the columns with `probabilities`.")
        return found
    raise ValueError(
        f"{name} needs a column of probabilities for each of its classes {listed(sorted(known))}, and which "
        f"of {listed([*own.values()])} those are is not clear. Call them as in 'probability_{min(known)}', "
        f"or name them with `probabilities`, as in '{min(known)}=COLUMN'."
    )


def loose_numbers(column: pd.Series) -> np.ndarray:
    """The cells as numbers or NaN, to judge the column by. Nothing is refused, and 12% is 0.12."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    with suppress(ValueError):  # plain numbers are spared the search for units
        return strings(column).replace("", "nan").to_numpy(object).astype(np.float64)
    (cells,) = read_cells({"": exact_strings(column)}, ReadOptions())
    values = min((cells.readings[mark] for mark in OTHER_MARK), key=lambda each: np.isnan(each).sum())
    return np.where(cells.readings["unit"] == "%", values / 100, values)[cells.codes]


def add_up(chances: np.ndarray) -> np.ndarray:
    """Which rows of `chances` (N, V) are probabilities, but for rounding."""
    return (chances >= 0).all(1) & (np.abs(chances.sum(1) - 1) <= _ROUNDING * chances.shape[1] + 1e-9)


def _are_whole(keys: Any, fractions: dict[str, np.ndarray]) -> bool:
    """Whether these columns are all of a model's probabilities. A few bad rows are refused later, by name."""
    if not all(key in fractions for key in keys):
        return False
    chances = np.column_stack([fractions[key] for key in keys])
    return bool(add_up(chances).mean() > 0.9 and abs(np.nanmean(chances.sum(1)) - 1) < 0.05)


def _completed(found: Classes, known: dict[str, Any]) -> Classes:
    """`found` if it has all the `known` classes, or with the other one of two. Else nothing."""
    lacking = known.keys() - set(map(label_key, found.values()))
    if len(found) == len(lacking) == 1:
        return found | {OTHER: known[lacking.pop()]}
    return {} if lacking or len(found) < 2 else found


def _by_name(headers: dict[str, str], fractions: dict[str, np.ndarray], known: Any, name: str) -> Classes:
    """Columns whose names differ only in a class, such as "P(yes)" and "P(no)". The usual prefixes lead."""
    usual, others = [(start, "") for start in STARTS], []
    for key, label in product(headers, sorted(known)[:2]):
        spelt = re.sub(r"\\[ -]|_", "[ _.-]", re.escape(label))
        others += [(key[: each.start()], key[each.end() :]) for each in re.finditer(spelt, key)]
    whole, unsound = [], []
    for form in dict.fromkeys([*usual, *others]):
        fitting = _fitting(headers, *form, known)
        labelled = {key: each for key, each in fitting.items() if label_key(each) in known}
        every = {key: each for key, each in fitting.items() if key in labelled or key in fractions}
        for found in (every, labelled) if form[0].endswith("_") else (labelled, every):
            if _completed(found, known) == found != {} and _are_whole(found, fractions):
                if form in usual:
                    return found
                whole.append(found)
                break
        if form in usual and (found := _completed(fitting if _is_plain(form[0]) else labelled, known)):
            unsound.append(found)
    if len({frozenset(each) for each in whole}) > 1:
        first, second = (listed([headers[key] for key in each]) for each in (whole[0], whole[-1]))
        raise ValueError(
            f"In {name}, {first} are probabilities, and so are {second}. Choose with `probabilities`."
        )
    return next(iter(whole or sorted(unsound, key=lambda found: OTHER in found)), {})


def _is_plain(start: str) -> bool:
    """Whether a column that starts so is a class's, even if no row has that label."""
    return start.endswith("_") and start != "p_"


def _fitting(headers: dict[str, str], start: str, end: str, known: dict[str, Any]) -> Classes:
    """What stands between `start` and `end` in each name, spelt as the label is if it is one."""
    spaced = {re.sub(r"(?<=\w)[ _.-](?=\w)", " ", key): each for key, each in known.items()} | known
    found = {}
    for key, header in headers.items():
        if key.startswith(start) and key.endswith(end) and len(key) > len(start + end):
            middle = (header if len(header) == len(key) else key)[len(start) : len(key) - len(end)]
            loose = re.sub(r"(?<=\w)[ _.-](?=\w)", " ", label_key(middle))
            found[key] = known.get(label_key(middle), spaced.get(loose, middle))
    return found


def _by_labels(fractions: dict[str, np.ndarray], labels: Any, known: Any) -> Classes:
    """The one set of columns that adds up to 1, or one column for two classes, if the labels bear it out."""
    fractions = {key: x for key, x in fractions.items() if (x % 1 > 0).any() and np.nanstd(x) > 1e-9}
    if len(known) < 2:
        return {}
    sets = [*_neighbours(fractions, len(known))]
    if not sets and len(known) == 2:
        scores = [key for key in fractions if re.search("prob|score", key)]
        sets = [[key] for key in scores or fractions]
    if len(sets) != 1:
        return {}
    keys, classes = sets[0], class_names(labels)
    chances = {key: fractions[key] for key in keys} | ({} if keys[1:] else {OTHER: 1 - fractions[keys[0]]})
    given = np.array([*map(label_key, labels)])
    rows = pd.DataFrame(chances)[given != ""]
    found = {}
    for label in classes:
        agreement = rows.corrwith(pd.Series(given == label_key(label), dtype=float)).fillna(0)
        if agreement.max() * np.sqrt(len(rows)) > _EVIDENT:
            found[str(agreement.idxmax())] = label
    if len(found) < len(classes):
        return {}
    # A lone column is that of "yes", or of the class in its name. If the labels differ, only the user knows.
    words = set(re.split(r"[\W_]+", keys[0])) & known.keys()
    if OTHER in found and (
        label_key(found[OTHER]) in words or (not words and TRUTH.get(label_key(found[OTHER])))
    ):
        return {}
    return {key: found[key] for key in chances}


def _neighbours(fractions: dict[str, np.ndarray], count: int) -> Iterator[list[str]]:
    """Each run of `count` successive columns that adds up to 1."""
    keys = [*fractions]
    for start in range(len(keys) - count + 1):
        if _are_whole(keys[start : start + count], fractions):
            yield keys[start : start + count]
