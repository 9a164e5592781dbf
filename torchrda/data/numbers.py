"""Numbers as people write them. A cell is read in one way or refused, never guessed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from torchrda.data.labels import NUMBER
from torchrda.data.options import ReadOptions, as_list

MISSING = ["", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"]
MISSING_NUMBER = ["none", "-", "--", "–", "—", ".", "missing", "unknown"]  # elsewhere these are categories
SPACING = "[ '’\u00a0\u202f]"
OTHER_MARK = {".": ",", ",": "."}
# A number with a sign of currency, a limit, a unit or brackets, or with its separators out of place.
NUMBER_LIKE = r"[-+(<>≤≥~=$€£¥' ]*[0-9.,]*[0-9][0-9.,' ]*[-)%$€£¥ ]*|-?inf(inity)?"
DATE = r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}"
WITH_UNIT = r"([a-z]{3} )?[-+]?[0-9.,]*[0-9] ?[a-z°µ/²]{0,6}"
BLOCK = 2**18  # cells parsed at a time
FEW = 12  # with more distinct values than this, "12 kg" is a number and not a category


def _pattern(mark: str) -> str:
    decimal, group = re.escape(mark), f"({re.escape(OTHER_MARK[mark])}|{SPACING})"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    return f"[-+]?({whole}({decimal}[0-9]*)?|{decimal}[0-9]+)(e[-+]?[0-9]+)?"


def _readings(strings: np.ndarray, options: ReadOptions) -> dict[str, np.ndarray]:
    """What each string can be. Under each decimal mark stands its value with that mark, or NaN."""
    written = pd.Series(strings, dtype="string[pyarrow]").str.strip()
    text = written.str.lower().str.replace("−", "-")
    missing = text.isin([*MISSING, *(str(mark).strip().lower() for mark in as_list(options.missing))])
    absent = (missing | text.isin(MISSING_NUMBER)).to_numpy(bool)

    def matches(pattern: str) -> np.ndarray:
        return text.str.fullmatch(f"(?:{pattern})").to_numpy(bool) & ~absent

    readings = {"written": strings, "missing": missing.to_numpy(bool), "absent": absent}
    for mark, other in OTHER_MARK.items():
        readable = matches(_pattern(mark))
        plain = (
            text[readable].str.replace(f"{re.escape(other)}|{SPACING}", "", regex=True).str.replace(",", ".")
        )
        readings[mark] = np.full(len(text), np.nan)
        readings[mark][readable] = plain.to_numpy(object).astype(np.float64)
    like = ~np.isnan(readings["."]) | ~np.isnan(readings[","]) | (matches(NUMBER_LIKE) & ~matches(DATE))
    return readings | {"like": like, "unit": matches(WITH_UNIT), "comma": matches(".*,.*")}


def read_cells(columns: dict[str, pd.Series], options: ReadOptions) -> Iterator["Cells"]:
    """Each column of strings, keyed by what messages call it. Short ones are parsed together, for speed."""
    names = list(columns)
    step = 1 + BLOCK // (1 + max(map(len, columns.values()), default=0))
    for block in (names[start : start + step] for start in range(0, len(names), step)):
        codes, strings = pd.factorize(np.concatenate([columns[name].to_numpy(object) for name in block]))
        readings = _readings(strings, options)
        for name, own in zip(block, codes.reshape(len(block), -1), strict=True):
            places, used = pd.factorize(own)
            yield Cells(
                name, columns[name].index, places, {key: each[used] for key, each in readings.items()}
            )


@dataclass
class Cells:
    """One column: the `readings` of its distinct strings, and for each row the place of its own."""

    where: str
    rows: pd.Index
    codes: np.ndarray
    readings: dict[str, np.ndarray]

    def is_numeric(self) -> bool:
        """Whether half the cells, or nearly all of many distinct values, are meant as numbers."""
        like, units = self.readings["like"], self.readings["unit"]
        like = like | units if units.sum() > FEW else like
        if not like.any():
            return bool(self.readings["missing"].all())
        present = ~self.readings["absent"][self.codes]
        return bool(2 * like[self.codes].sum() >= present.sum() or like.sum() > FEW * (~like).sum())

    def cite(self, which: np.ndarray) -> str:
        """The first cell whose distinct value is in `which`, for a message."""
        first = int(np.argmax(which[self.codes]))
        written = self.readings["written"][self.codes[first]].strip()
        return f"Row {self.rows[first]} of {self.where} holds {written[:40]!r}"

    def proves(self, mark: str) -> np.ndarray:
        """Which values are numbers only if `mark` is the decimal mark."""
        return ~np.isnan(self.readings[mark]) & np.isnan(self.readings[OTHER_MARK[mark]])

    def numbers(self, mark: str, options: ReadOptions, *, strict: bool, remedy: str) -> np.ndarray:
        """float64, with NaN where a cell is missing or, unless `strict`, is no number."""
        if strict and (other := self.proves(OTHER_MARK[mark])).any():
            raise ValueError(
                f"{self.cite(other)}, but other numbers have the decimal mark {mark!r}. Write all in one "
                f"way, and name the mark with --data.decimal{remedy}."
            )
        if strict and (unread := ~np.isfinite(self.readings[mark]) & ~self.readings["absent"]).any():
            raise ValueError(
                f"{self.cite(unread)}, which is not a plain number. Mend it, or name it in "
                f"--data.missing{remedy}."
            )
        return without_marks(self.readings[mark], as_list(options.missing))[self.codes]


def without_marks(values: np.ndarray, marks: Iterable[object]) -> np.ndarray:
    """`values` with NaN for infinities and for those `marks` that are numbers, such as -999."""
    numeric = [float(text) for mark in marks if NUMBER.fullmatch(text := str(mark).strip().lower())]
    return np.where(np.isin(values, numeric) | np.isinf(values), np.nan, values)


def decimal_mark(columns: list[Cells], options: ReadOptions, *, commas_likely: bool = False) -> str:
    """The decimal mark that the numbers prove. If they prove none, the user's, unless it does not matter."""
    proofs = {mark: sum(int(cells.proves(mark).sum()) for cells in columns) for mark in OTHER_MARK}
    if any(proofs.values()):
        return max(proofs, key=lambda mark: proofs[mark])
    if options.decimal:
        return options.decimal
    for cells in columns:
        open_ = cells.readings["."] != cells.readings[","]
        open_ &= ~np.isnan(cells.readings["."]) & (cells.readings["comma"] | commas_likely)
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
    strings = pd.Series(labels).astype(object).fillna("").map(str)
    (cells,) = read_cells({f"the labels of {name}": strings}, options)
    try:
        mark = decimal_mark([cells, *beside], options)
    except ValueError:
        if strict:
            raise
        return np.full(len(labels), np.nan)
    return cells.numbers(mark, options, strict=strict, remedy="; regression needs numbers as labels")
