"""Numbers as people write them. A cell is read in one way or refused, never guessed."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from torchrda.data.options import ReadOptions, as_list

MISSING = ["", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"]
MISSING_NUMBER = ["none", "-", "--", "–", "—", ".", "missing", "unknown"]  # elsewhere these are categories
SPACING = "[ '’\u00a0\u202f]"
OTHER_MARK = {".": ",", ",": "."}
# A number with a sign of currency, a limit, a unit or brackets, or with its separators out of place.
NUMBER_LIKE = r"[-+(<>≤≥~=$€£¥' ]*[0-9.,]*[0-9][0-9.,' ]*[-)%$€£¥ ]*|-?inf(inity)?"
DATE = r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}"
WITH_UNIT = r"([a-z]{3} )?[-+]?[0-9.,]*[0-9] ?[a-z°µ/²]{0,6}"
FEW = 12  # with more distinct values than this, "12 kg" is a number and not a category


def _pattern(mark: str) -> str:
    decimal, group = re.escape(mark), f"({re.escape(OTHER_MARK[mark])}|{SPACING})"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return f"[-+]?({whole}({decimal}[0-9]*)?|{decimal}[0-9]+)(e[-+]?[0-9]+)?"


class Cells:
    """One column of strings, indexed by row number. The work is done once for each distinct string."""

    def __init__(self, column: pd.Series, where: str, options: ReadOptions) -> None:
        self.rows, self.where = column.index, where
        self.codes, distinct = pd.factorize(column)
        self.written = pd.Series(distinct, dtype="string[pyarrow]").str.strip()
        self.text = self.written.str.lower().str.replace("−", "-")
        self.marks = [str(mark).strip().lower() for mark in as_list(options.missing)]
        self.missing = self.text.isin([*MISSING, *self.marks]).to_numpy(bool)
        self.absent = self.missing | self.text.isin(MISSING_NUMBER).to_numpy(bool)
        self.reads = {mark: self._matches(_pattern(mark)) for mark in OTHER_MARK}

    def _matches(self, pattern: str) -> np.ndarray:
        return self.text.str.fullmatch(f"(?:{pattern})").to_numpy(bool) & ~self.absent

    def is_numeric(self) -> bool:
        """Whether at least half the cells, or most of the many distinct values, are meant as numbers."""
        like = self.reads["."] | self.reads[","]
        if not (like | self.absent).all():
            like = like | (self._matches(NUMBER_LIKE) & ~self._matches(DATE))
            if (units := self._matches(WITH_UNIT)).sum() > FEW:
                like = like | units
        if not like.any():
            return bool(self.missing.all())
        present = ~self.absent
        return bool(
            2 * like[self.codes].sum() >= present[self.codes].sum() or like.sum() > FEW * (~like).sum()
        )

    def cite(self, which: np.ndarray) -> str:
        """The first cell whose distinct value is in `which`, for a message."""
        first = int(np.argmax(which[self.codes]))
        return f"Row {self.rows[first]} of {self.where} holds {self.written[self.codes[first]][:40]!r}"

    def proves(self, mark: str) -> np.ndarray:
        """Which values are numbers only if `mark` is the decimal mark."""
        return self.reads[mark] & ~self.reads[OTHER_MARK[mark]]

    def numbers(self, mark: str, *, strict: bool, remedy: str = "") -> np.ndarray:
        """float64, with NaN where a cell is missing or, unless `strict`, is no number."""
        readable = self.reads[mark]
        plain = self.text[readable].str.replace(f"{re.escape(OTHER_MARK[mark])}|{SPACING}", "", regex=True)
        values = np.full(len(self.text), np.nan)
        values[readable] = plain.str.replace(",", ".").to_numpy(object).astype(np.float64)
        if strict and (unread := ~np.isfinite(values) & ~self.absent).any():
            if (unread & self.reads[OTHER_MARK[mark]]).any():
                raise ValueError(
                    f"{self.cite(unread & self.reads[OTHER_MARK[mark]])}, but other numbers have the decimal "
                    f"mark {mark!r}. Write all in one way, and name the mark with --data.decimal{remedy}."
                )
            raise ValueError(
                f"{self.cite(unread)}, which is not a plain number. Mend it, or name it in "
                f"--data.missing{remedy}."
            )
        return without_marks(values, self.marks)[self.codes]


def without_marks(values: np.ndarray, marks: Iterable[object]) -> np.ndarray:
    """`values` with NaN for infinities and for those `marks` that are numbers, such as -999."""
    numeric = pd.to_numeric(pd.Series([str(mark) for mark in marks], dtype=object), errors="coerce")
    return np.where(np.isin(values, numeric.to_numpy(float)) | np.isinf(values), np.nan, values)


def decimal_mark(columns: list[Cells], options: ReadOptions, *, commas_likely: bool = False) -> str:
    """The decimal mark that the numbers prove. If they prove none, the user's, unless it does not matter."""
    proofs = {mark: sum(int(cells.proves(mark).sum()) for cells in columns) for mark in OTHER_MARK}
    if any(proofs.values()):
        return max(proofs, key=lambda mark: proofs[mark])
    if options.decimal:
        return options.decimal
    for cells in columns:
        open_ = cells.reads["."] & cells.text.str.contains("[.,]" if commas_likely else ",").to_numpy(bool)
        if open_.any():
            raise ValueError(
                f"{cells.cite(open_)}, which may be a fraction or thousands. "
                "Name the decimal mark with --data.decimal ',' or --data.decimal '.'."
            )
    return "."


def numeric_labels(
    labels: pd.Series | np.ndarray,
    name: str,
    options: ReadOptions,
    *,
    strict: bool,
    beside: Iterable[Cells] = (),
) -> np.ndarray:
    """Labels for regression. The columns `beside` them help to settle the decimal mark."""
    if labels.dtype.kind in "biuf":
        return without_marks(np.asarray(labels, np.float64), as_list(options.missing))
    cells = Cells(pd.Series(labels).astype(object).fillna("").astype(str), f"the labels of {name}", options)
    try:
        mark = decimal_mark([cells, *beside], options)
    except ValueError:
        if strict:
            raise
        return np.full(len(labels), np.nan)
    return cells.numbers(mark, strict=strict, remedy="; regression needs numbers as labels")
