"""The column of a scored table in which the model's own decisions stand.

A model need not choose its likeliest class: it may call a row ill from a probability of 0.15. Unlike the
values of a feature, any two of its decisions are separated by a threshold on the probabilities.
The likeliest class is assumed only if no column could hold other decisions.
"""

from collections.abc import Sequence
from math import comb
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from torchrda.data.columns import listed
from torchrda.data.giveaways import fixed_by_scores
from torchrda.data.labels import NUMBER, fold, label_indices, label_key
from torchrda.data.schema import TRUTH
from torchrda.data.scores import Scores
from torchrda.data.tables import no_column

LIKELIEST = "likeliest"  # as the setting `prediction`
_CLOSE, _LOOSE = 0.9, 0.5  # shares of a column that thresholds explain
_CHANCE = 1e-3
_NEIGHBOURS = 8  # scores on each side of a threshold. By chance, one gap in 2,000 is wider than they span


class Decision(TypedDict):
    """Plain values, which a checkpoint can hold.

    Attributes:
        codes: The index of the class that each cell stands for, unless the cells name the classes.
        differs: Whether any decision is not a likeliest class. If none is, a table may lack the column.
        threshold: Of two classes, round limits of the second's probability at which the decision turns.
    """

    column: str
    codes: dict[str, int]
    differs: bool
    threshold: list[float] | None


class _Candidate(NamedTuple):
    key: str
    codes: dict[str, int]
    decided: np.ndarray  # for the rows of all tables, with −1 where it tells nothing
    exact: bool  # thresholds give it, or it is called so
    sure: bool  # and it is unlike a feature


def find_decision(tables: Sequence[Scores], named: Any = None) -> tuple[Decision | None, list[str]]:
    """The model's decisions, if the `tables` have any, and all columns that come near to being them.

    Args:
        named: The setting `prediction`.
    """
    chances, classes = np.concatenate([each.chances for each in tables]), [*tables[0].classes.values()]
    cells = pd.concat([each.rows.inputs for each in tables], ignore_index=True)
    fixed = {key for each in tables for key in fixed_by_scores(each)}
    found = _candidates(cells, fixed, chances, tables[0])
    if named is None:
        chosen = _choose(found, chances, tables)
    elif (key := fold(str(named))) in cells:
        words = _words(cells[key])
        codes = _reading(words, chances, classes, fixed=key in fixed)
        chosen = _Candidate(key, codes, _indices(words, codes, classes), True, True)
    elif key == LIKELIEST:
        chosen = None
    else:
        written = [tables[0].header(each) for each in tables[0].rows.inputs]
        raise ValueError(no_column(tables[0].rows.name, "prediction", str(named), written))
    if chosen is None:
        return None, [each.key for each in found]
    decision = Decision(
        column=chosen.key,
        codes=chosen.codes,
        differs=_differs(chosen.decided, chances),
        threshold=_threshold(chosen.decided, chances),
    )
    return decision, [chosen.key, *(each.key for each in found)]


def read_decisions(table: Scores, decision: Decision | None) -> np.ndarray:
    """The index of the class that the model chose for each row, (N,)."""
    name, chances, classes = table.rows.name, table.chances, [*table.classes.values()]
    if decision is None or (decision["column"] not in table.rows.inputs and not decision["differs"]):
        return chances.argmax(1)
    if (key := decision["column"]) not in table.rows.inputs:
        raise ValueError(
            f"{name} lacks the column {key!r}, which holds the model's decisions. They are not always its "
            f"likeliest class, so add it; or assess the likeliest class, with `prediction` {LIKELIEST!r}."
        )
    decided = _indices(_words(table.rows.inputs[key]), decision["codes"], classes)

    def refuse(wrong: np.ndarray, reason: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            cell = table.rows.inputs[key].iloc[row][:40]
            where = f"Row {table.lines[row]} of the column {table.header(key)!r} of {name}"
            raise ValueError(f"{where} holds {cell!r}, {reason}.")

    known = listed([*map(str, decision["codes"] or classes)])
    refuse(decided < 0, f"but the model's decisions are {known}. Mend it, or set `prediction`")
    changed = (
        "which the model that was assessed would not decide at these probabilities. Assess this one anew"
    )
    if limits := decision["threshold"]:
        refuse(np.where(decided == 1, chances[:, 1] < limits[0], chances[:, 1] > limits[1]), changed)
    elif not decision["differs"]:
        refuse(chances[np.arange(len(decided)), decided] < chances.max(1), changed)
    return decided


def check_no_decision(table: Scores, new: list[str]) -> None:
    """Refuse a later table whose `new` columns may decide otherwise than by the likeliest class."""
    for found in _candidates(table.rows.inputs[new], {*fixed_by_scores(table)}, table.chances, table):
        if _differs(found.decided, table.chances):
            raise ValueError(
                f"The column {table.header(found.key)!r} of {table.rows.name} may hold other decisions than "
                "the likeliest class, which this run is about. Assess them anew, or name it in `drop`."
            )


def _choose(found: list[_Candidate], chances: np.ndarray, tables: Sequence[Scores]) -> _Candidate | None:
    exact = [each for each in found if each.exact]
    rivals = exact or found
    differing = [each for each in rivals if _differs(each.decided, chances)]
    sure = sorted((x for x in exact if x.sure), key=lambda x: (-(x.decided >= 0).sum(), bool(x.codes)))
    if not differing or (sure and all(_agree(sure[0].decided, each.decided) for each in rivals)):
        return next(iter(sure), None)
    names = [next(x.header(each.key) for x in tables if each.key in x.rows.inputs) for each in rivals]
    raise ValueError(
        f"The model's decisions may stand in {listed(names)}, and then are not always its likeliest class. "
        f"Name their column with `prediction`, such as {names[0]!r}; or give {LIKELIEST!r} there."
    )


def _candidates(cells: pd.DataFrame, fixed: set[str], chances: np.ndarray, first: Scores) -> list[_Candidate]:
    """The columns that could be the decisions. The scores are known to give those that are `fixed`."""
    classes, labels, found = [*first.classes.values()], first.rows.labels, []
    truth = np.empty(0) if labels is None else label_indices(labels, classes)
    untied = (chances == chances.max(1, keepdims=True)).sum(1) == 1
    for key in cells:
        if cells[key][:1000].nunique() > 3 * len(classes) + 3:
            continue
        words = _words(cells[key])
        each = _candidate(key, words, cells[key].count(), chances, classes, truth)
        if not (each and each.exact):
            if key in fixed and len({*words.categories} - {""}) <= len(classes):
                codes = _reading(words, chances, classes, fixed=True)
                each = _Candidate(key, codes, _indices(words, codes, classes), True, False)
            rows = untied & cells[key].notna().to_numpy()
            by_likeliest = pd.Series(words.codes[rows]).groupby(chances[rows].argmax(1))
            repeats = by_likeliest.nunique().max() == 1 < by_likeliest.first().nunique()
            if each and (repeats or _copies(each.decided, truth) or _is_runner_up(each, chances)):
                continue
        found += [each] if each else []
    return found


def _copies(decided: np.ndarray, truth: np.ndarray) -> bool:
    """Whether they are the labels over again. The `truth` is that of the first rows."""
    return bool((truth >= 0).any() and (decided[: len(truth)] == truth)[truth >= 0].all())


def _is_runner_up(found: _Candidate, chances: np.ndarray) -> bool:
    second = np.argsort(-chances, axis=1, kind="stable")[:, 1]
    return chances.shape[1] > 2 and not found.codes and (found.decided == second).mean() > _CLOSE


def _candidate(
    key: str, words: pd.Categorical, present: int, chances: np.ndarray, classes: list[Any], truth: np.ndarray
) -> _Candidate | None:
    """The `words` as decisions, if they spell the classes or one threshold for all rows comes near them."""
    distinct, likeliest = {*words.categories} - {""}, chances.argmax(1)
    coded = max(2, len(np.unique(likeliest)), 3 * (len(classes) > 2)) <= len(distinct) <= len(classes)
    readings: list[dict[str, int]] = [{}] if _by_name(words, classes) else []
    for codes in readings + ([_codes(words, chances)] if coded else []):
        if codes and len(classes) == 2 and _by_name(words, classes, every=True):
            break  # the runner-up is no code
        decided = _indices(words, codes, classes)
        own, scores = decided[decided >= 0], chances[decided >= 0]
        spelt = not codes and not all(x in TRUTH or NUMBER.fullmatch(x) for x in distinct)
        if key == "prediction" and not codes:
            return _Candidate(key, codes, decided, True, True)
        rare = len(own) - np.bincount(own).max()
        if len(classes) == 2 and not rare and len(own) > max(_NEIGHBOURS, _CLOSE * present):
            return _Candidate(key, codes, decided, False, False)  # a threshold may lie beyond all scores
        if not spelt and comb(len(own), min(rare, 5)) < 2 / _CHANCE:
            continue
        if len(classes) > 2 and (own == scores.argmax(1)).mean() < 1 / 3:
            if spelt:
                return _Candidate(key, codes, decided, False, False)
            continue
        explained, separated = _explained(own, scores)
        copy = _copies(decided, truth)
        if separated and explained >= _LOOSE:
            usual = not codes or distinct <= TRUTH.keys()
            cut = len(np.unique(own)) > 2 if len(classes) > 2 else _cuts_through(own, scores)
            sure = explained >= _CLOSE and not copy and rare > 0 and (spelt or (usual and cut))
            return _Candidate(key, codes, decided, True, bool(sure))
        if spelt or explained >= _CLOSE:
            return _Candidate(key, codes, decided, False, False)
    return None


def _reading(
    words: pd.Categorical, chances: np.ndarray, classes: list[Any], *, fixed: bool
) -> dict[str, int]:
    """The codes of a column of decisions. In one that the scores fix, yes may stand for either class."""
    flag = fixed and len(classes) == 2
    if _by_name(words, classes, every=True) and not (flag and {*words.categories} <= {"", *TRUTH}):
        return {}
    return _codes(words, chances, blank=flag and len(words.categories) == 2)


def _words(column: pd.Series) -> pd.Categorical:
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    return pd.Categorical([*map(label_key, distinct)])[places]


def _lookup(codes: dict[str, int], classes: list[Any]) -> dict[str, int]:
    """Each word's class. Yes and no may be spelt in any way."""
    words = codes or {label_key(each): place for place, each in enumerate(classes)}
    truths = {TRUTH.get(word): place for word, place in words.items()}
    if len(words) == 2 and truths.keys() == {True, False}:
        return {word: truths[truth] for word, truth in TRUTH.items()}
    return words


def _indices(words: pd.Categorical, codes: dict[str, int], classes: list[Any]) -> np.ndarray:
    lookup = _lookup({}, classes) | _lookup(codes, classes) if len(classes) == 2 else _lookup(codes, classes)
    return np.array([lookup.get(word, -1) for word in words.categories], np.int64)[words.codes]


def _by_name(words: pd.Categorical, classes: list[Any], *, every: bool = False) -> bool:
    """Whether `every` filled cell names a class, or else most do, beside a word such as "unsure"."""
    filled = words[words != ""]
    named = filled[_indices(filled, {}, classes) >= 0]
    if every or len(named) == len(filled):
        return 0 < len(named) == len(filled)
    return 2 * len(named) > len(filled) and 2 <= len(named.unique()) >= len(filled.unique()) - 1


def _codes(words: pd.Categorical, chances: np.ndarray, *, blank: bool = False) -> dict[str, int]:
    """For each word, a class of its own that is likely in its rows. Nothing if there are too many words."""
    from scipy.optimize import linear_sum_assignment

    means = (
        pd.DataFrame(chances)
        .groupby(np.asarray(words))
        .mean()
        .drop(index=[] if blank else "", errors="ignore")
    )
    if len(means) > chances.shape[1]:
        return {}
    rows, places = linear_sum_assignment(means.to_numpy(), maximize=True)
    return dict(zip(means.index[rows].tolist(), places.tolist(), strict=True))


def _explained(decided: np.ndarray, chances: np.ndarray) -> tuple[float, bool]:
    """How much of the decisions thresholds explain, and whether all but rounding.

    Two classes are compared if some row has one where the other is likeliest. The threshold is on the
    probability of either, or on their ratio.
    """
    rows = pd.Series(decided).groupby(decided).indices
    pairs = pd.DataFrame(np.sort(np.column_stack([decided, chances.argmax(1)]))).drop_duplicates().to_numpy()
    misfits, smaller, separated = 0, 0, True
    for a, b in (pair for pair in pairs if pair[0] != pair[1] and pair[0] in rows and pair[1] in rows):
        sides = []
        for place in a, b:
            own, other = chances[rows[place], a], chances[rows[place], b]
            sides.append([other, -own, np.arctan2(other, own)])
        misfits += min(_misfits(low, high) for low, high in zip(*sides, strict=True))
        separated &= any(low.max() <= high.min() for low, high in zip(*sides, strict=True))
        smaller += min(len(rows[a]), len(rows[b]))
    return 1 - misfits / max(smaller, 1), separated


def _misfits(low: np.ndarray, high: np.ndarray) -> int:
    """The fewest scores that any threshold leaves on the wrong side."""
    cuts = np.r_[np.sort(high), np.inf]
    return int((len(low) - np.sort(low).searchsorted(cuts) + cuts.searchsorted(cuts)).min())


def _cuts_through(decided: np.ndarray, chances: np.ndarray) -> bool:
    """Whether scores lie close on both sides of the threshold. A feature that rules a model leaves a gap."""
    odds = np.diff(np.log(chances.clip(1e-12)))[:, 0]
    low, high = np.unique(odds[decided == 0])[-_NEIGHBOURS:], np.unique(odds[decided == 1])[:_NEIGHBOURS]
    return bool(len(low) and len(high) and high[0] - low[-1] <= np.ptp(low) + np.ptp(high))


def _threshold(decided: np.ndarray, chances: np.ndarray) -> list[float] | None:
    low, high = chances[decided == 0, 1].max(initial=0), chances[decided == 1, 1].min(initial=1)
    if chances.shape[1] > 2 or low > high:
        return None
    return [float(np.ceil(100 * low - 1 - 1e-9) / 100), float(np.floor(100 * high + 1 + 1e-9) / 100)]


def _differs(decided: np.ndarray, chances: np.ndarray) -> bool:
    return bool(((decided >= 0) & (chances[np.arange(len(decided)), decided] < chances.max(1))).any())


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(((first == second) | (first < 0) | (second < 0)).all())
