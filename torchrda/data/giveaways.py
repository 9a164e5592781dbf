"""Columns of a scored table from which a labeller could read the model's answer, found by their content."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from torchrda.data.labels import label_indices
from torchrda.data.probabilities import loose_numbers
from torchrda.data.scores import Scores

_SURE = 0.98  # a copy agrees fully but for rounding, and a feature that is one of several does not come near
_NEARLY = 0.8  # of all pairs, for a copy with noise. It is a rank correlation of about 0.95
_ROWS, _PAIRS, _NUMBERS = 2000, 20_000, 10**7  # the most that are looked at
_ENOUGH, _FEWEST = 20, 5  # rows, for a table to show it beyond chance, and to show anything
_LOG_ROUNDING = 0.02  # of log odds, from probabilities with two or three digits
_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)")


def giveaways(tables: Sequence[Scores], decisions: Sequence[np.ndarray]) -> list[str]:
    """The keys of such columns. One that only small tables have is judged by the largest of them."""
    hidden, judged = set(), set()
    for table, decided in sorted(zip(tables, decisions, strict=True), key=lambda pair: -len(pair[1])):
        cells = table.rows.inputs
        keys = [key for key in cells if key not in hidden and (len(cells) >= _ENOUGH or key not in judged)]
        rows = np.random.default_rng(0).permutation(len(cells))[:_ROWS]
        sample = cells[keys].iloc[rows].reset_index(drop=True)
        if len(rows) < _FEWEST:
            hidden |= {*keys}
        elif keys:
            hidden |= {*_of_table(sample, table.chances[rows], decided[rows], [*table.classes.values()])}
        judged |= {*keys}
    return [key for key in dict.fromkeys(key for each in tables for key in each.rows.inputs) if key in hidden]


def fixed_by_scores(table: Scores) -> list[str]:
    """Those of them that take few values, and more than one, if the table is large enough to tell."""
    cells = table.rows.inputs
    if len(cells) < _ENOUGH:
        return []
    few = cells.loc[:, cells.nunique().between(2, _few(len(table.classes)))]
    return giveaways([table._replace(rows=replace(table.rows, inputs=few))], [table.chances.argmax(1)])


def _few(classes: int) -> int:
    return 3 * classes + 10


def _of_table(cells: pd.DataFrame, chances: np.ndarray, decided: np.ndarray, classes: list) -> Iterator[str]:
    groups = [pd.factorize(each)[0] for _, each in cells.items() if 1 < each.nunique() <= _few(len(classes))]
    order, numbers = _Order(chances, decided, groups), {}
    answers = decided, *np.argsort(-chances, axis=1, kind="stable")[:, :2].T
    for key, column in cells.items():
        values, views = loose_numbers(column), [column, column == ""]
        if not _NUMBER.fullmatch(column[0]):  # the words of "28 y, predicted no"
            views.append(column.str.replace(_NUMBER, "", regex=True))
        if np.isnan(values[column != ""]).sum() > (column != "").sum() / 2:  # the number of "ill (93%)"
            values = loose_numbers(column.str.extract(_NUMBER)[0].fillna(""))
        numbers[str(key)] = values
        kinds = [pd.factorize(each)[0] for each in views]
        few = [each for each in kinds if 0 < each.max() < min(_few(len(classes)), len(each) / 3)]
        if (
            (not kinds[0].any() and label_indices(column[:1], classes)[0] >= 0)
            or order.is_kept_by(values)
            or any(order.has_bands(each, in_groups=each.max() <= len(classes)) for each in few)
            or any(_fixes(each, answer) or _fixes(answer, each) for each in few for answer in answers)
        ):
            yield str(key)
    yield from _logits(pd.DataFrame(numbers), chances)


class _Order:
    """How the model's scores order random pairs of rows. A logit, a rank or a percent orders them alike."""

    def __init__(self, chances: np.ndarray, decided: np.ndarray, groups: list[np.ndarray]) -> None:
        second, best = np.sort(chances)[:, -2:].T
        entropy = -(chances * np.log(chances.clip(1e-300))).sum(1)
        own = chances[np.arange(len(chances)), decided]
        sureness = [best, best - second, second / best, entropy, (chances**2).sum(1), own]
        self.scores = np.column_stack([chances, *sureness]).round(12)
        count = min(_PAIRS, _NUMBERS // self.scores.shape[1])
        self.first, self.second = np.random.default_rng(0).integers(len(chances), size=(2, count))
        self.signs = np.sign(self.scores[self.first] - self.scores[self.second]).astype(np.float32)
        self.signs[:, -1] *= decided[self.first] == decided[self.second]  # the distance from a threshold
        self.signs *= np.array([*map(_varies, self.scores.T)])
        self.untied = np.abs(self.signs)
        alike = [each[self.first] == each[self.second] for each in groups[: _NUMBERS // count]]
        self.alike = np.array(alike, np.float32).reshape(-1, count)

    def is_kept_by(self, values: np.ndarray, place: int | slice = slice(None)) -> bool:
        """By Goodman and Kruskal's γ, which leaves out ties, and so is 1 for a rounded copy too."""
        if not _varies(values[~np.isnan(values)]):
            return False
        signs = self._signs(values)
        agreement, pairs = signs @ self.signs[:, place], np.abs(signs) @ self.untied[:, place]
        needed = np.minimum(_SURE * pairs, _NEARLY * len(signs))
        return bool(np.any((np.abs(agreement) >= needed) & (pairs >= len(values))))

    def has_bands(self, kinds: np.ndarray, *, in_groups: bool) -> bool:
        """Whether the `kinds` are ranges of a score, such as low, medium and high.

        With `in_groups`, the limits may differ by another column, as thresholds for men and women do.
        """
        means = pd.DataFrame(self.scores).groupby(kinds).mean().to_numpy()
        return any(
            self.is_kept_by(means[kinds, place], place)
            or (in_groups and self._is_kept_in_groups(means[kinds, place], place))
            for place in range(means.shape[1])
        )

    def _is_kept_in_groups(self, values: np.ndarray, place: int) -> bool:
        votes = self._signs(values) * self.signs[:, place]
        if not _varies(values) or votes.sum() < (cast := np.abs(votes).sum()) / 3:  # it spares most columns
            return False
        agreement, pairs = self.alike @ votes, self.alike @ np.abs(votes)
        return bool(np.any((agreement == pairs) & (pairs >= max(cast / 10, len(values)))))

    def _signs(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.sign(values[self.first] - values[self.second])).astype(np.float32)


def _varies(values: np.ndarray) -> bool:
    """One or two rows that stand out may do so by chance."""
    return bool(len(values) - np.unique(values, return_counts=True)[1].max(initial=0) > 2)


def _fixes(cause: np.ndarray, effect: np.ndarray) -> bool:
    """Whether rows that agree in the `cause` agree in the `effect`, as other rows do not."""
    order = np.argsort(cause, kind="stable")
    if not (alike := np.diff(cause[order]) == 0).any():
        return False
    chance = 1 - ((np.bincount(effect) / len(effect)) ** 2).sum()
    return bool((np.diff(effect[order])[alike] != 0).mean() < (1 - _SURE) * chance)


def _logits(numbers: pd.DataFrame, chances: np.ndarray) -> Iterator[str]:
    """Scores before a softmax. No one of them orders the rows, but their differences are the log odds."""
    logs = np.log(np.where(chances > 0.005, chances, np.nan))  # rounding spoils the others
    base = int(np.isnan(logs).sum(0).argmin())
    numbers = numbers.loc[:, numbers.nunique() >= _ENOUGH]
    keys, values, count = numbers.columns.tolist(), numbers.to_numpy(), chances.shape[1]
    for start in range(len(keys) - count + 1):  # they stand side by side, in the order of the classes
        window = values[:, start : start + count]
        for own in (window, window[:, ::-1]) if count == 2 else (window,):
            gaps = np.delete(own - own[:, [base]] - (logs - logs[:, [base]]), base, 1)
            if np.nanmedian(np.r_[np.abs(gaps).ravel(), np.inf]) < _LOG_ROUNDING:
                yield from keys[start : start + count]
