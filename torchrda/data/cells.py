"""Numbers and dates as people write them. A cell is read in one way or refused, never guessed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from torchrda.data.labels import NUMBER
from torchrda.data.options import ReadOptions, as_list

MISSING = ["", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"]
MISSING_NUMBER = ["none", "-", "--", "–", "—", ".", "missing", "unknown"]  # elsewhere these are categories
OTHER_MARK = {".": ",", ",": "."}
CURRENCY = "[$¢-¥֏؋৳฿៛₠-⃀﷼]"
# A number with a limit or brackets, or with its separators out of place.
NUMBER_LIKE = r"[-+(<>≤≥~=$€£¥ ]*[0-9.,]*[0-9][0-9., ]*[-)%$€£¥ ]*|-?inf(inity)?"
WITH_UNIT = (
    rf"^([-+]?)([a-z]{{0,3}}{CURRENCY} ?|[a-z]{{1,3}}[. ] ?|)([-+]?[0-9., ]*[0-9](?:e[-+]?[0-9]+)?)"
    rf"( ?(?:[^\W\d_]|[%‰°]|{CURRENCY})\D{{0,15}}(?:[a-z][23]|100 ?[a-z]+)?|)$"
)
PLAIN = r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?"  # as programs write numbers, and finite
CODE = r"[a-z]{1,3}[. ] ?[0-9]+|[0-9]+([a-z]|st|nd|rd|th)"  # lot 3, 2b, 1st
PLURAL = r"\s|(?<=\w\w)s$|(?<=[cs]h)es$"  # and spaces
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"([a-z]+, )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.)\d\d"
    rf"|(\d\d?[a-z]{{0,2}}[-./ ]+{MONTH}|{MONTH} +\d\d?[a-z]{{0,2}})[-/, ]+\d\d(\d\d)?)([t, ]+\d\d?:\d\d.*)?"
)
MOMENT = rf"\d\d? ?([ap]m|{MONTH})|{MONTH} \d+"  # part of a date, which is a category
BLOCK = 2**18  # cells parsed at a time
FEW = 12  # distinct values, up to which a column is more likely to hold categories than measurements


def _readings(strings: np.ndarray, options: ReadOptions) -> dict[str, np.ndarray]:
    """What each string can be. Under each decimal mark stands its value with that mark, or NaN.

    Most cells of a large table are plain numbers, which are spared the search for units and dates.
    """
    text = pd.Series(strings, dtype="string[pyarrow]").fillna("")
    plain = _matches(text, PLAIN)
    if marks := own_marks(options):
        plain = plain & ~text.str.lower().isin(marks).to_numpy(bool)
    found = {}
    for key, values in _readings_in_full(text[~plain].reset_index(drop=True), marks).items():
        found[key] = np.full(len(text), "" if key == "unit" else key == "like", values.dtype)
        found[key][~plain] = values
    found["."][plain] = text[plain].astype("float64[pyarrow]").to_numpy(np.float64)
    found[","][plain] = _values(text[plain], ",")
    return found | {"written": strings, "plain": plain}


def _readings_in_full(text: pd.Series, marks: list[str]) -> dict[str, np.ndarray]:
    text = text.str.strip().str.lower()
    missing = text.isin([*MISSING, *marks])
    absent = (missing | text.isin(MISSING_NUMBER)).to_numpy(bool)
    text = text.mask(absent, "").str.replace("−", "-").str.replace("['’\u00a0\u202f]", " ", regex=True)
    found = {"missing": missing.to_numpy(bool), "absent": absent}
    found |= {"date": _matches(text, DATE), "code": _matches(text, CODE), "comma": _matches(text, ".*,.*")}
    found["unit"], worded = np.full(len(text), "", object), ~_matches(text, r"\D*|[-+0-9., ]*(e[-+]?\d+)?")
    candidates = text[worded & ~found["date"] & ~_matches(text, MOMENT)].astype(object)
    if len(parts := candidates.str.extract(WITH_UNIT).dropna()):
        found["unit"][parts.index] = [re.sub(PLURAL, "", unit) for unit in parts[1] + parts[3]]
        text[parts.index] = (parts[0] + parts[2]).tolist()
    found |= {mark: _values(text, mark) for mark in OTHER_MARK}
    return found | {"like": ~np.isnan(found["."]) | ~np.isnan(found[","]) | _matches(text, NUMBER_LIKE)}


def _values(text: pd.Series, mark: str) -> np.ndarray:
    """The numbers that the strings are with this decimal `mark`, or NaN."""
    other, values = OTHER_MARK[mark], np.full(len(text), np.nan)
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}(([{other} ][0-9]{{2}})*[{other} ][0-9]{{3}})+)"
    readable = _matches(text, f"[-+]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?")
    bare = text[readable].str.replace(other, "").str.replace(" ", "").str.replace(",", ".")
    values[readable] = bare.to_numpy(object).astype(np.float64)
    return values


def _matches(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(bool)


def own_marks(options: ReadOptions) -> list[str]:
    """The user's marks for a missing value, as cells are compared with them."""
    return [str(mark).strip().lower() for mark in as_list(options.missing)]


def read_cells(columns: dict[str, pd.Series], options: ReadOptions) -> Iterator["Cells"]:
    """Each column of strings, keyed by what messages call it. Short ones are parsed together, for speed."""
    names = list(columns)
    step = 1 + BLOCK // (1 + max(map(len, columns.values()), default=0))
    for block in (names[start : start + step] for start in range(0, len(names), step)):
        codes, strings = pd.factorize(np.concatenate([columns[name].to_numpy(object) for name in block]))
        # Number the distinct pairs of a column and a string. Those of one column then follow each other.
        firsts = len(strings) * np.arange(len(block) + 1)
        places, pairs = pd.factorize((codes.reshape(len(block), -1) + firsts[:-1, None]).ravel())
        used, starts = pairs % len(strings), np.sort(pairs).searchsorted(firsts).tolist()
        readings = {key: x[used] for key, x in _readings(strings, options).items()}
        for name, own, (start, end) in zip(
            block, places.reshape(len(block), -1), pairwise(starts), strict=True
        ):
            yield Cells(
                name, columns[name].index, own - start, {key: x[start:end] for key, x in readings.items()}
            )


@dataclass
class Cells:
    """One column: the `readings` of its distinct strings, and for each row the place of its own."""

    where: str
    rows: pd.Index
    codes: np.ndarray
    readings: dict[str, np.ndarray]

    def mostly(self, which: np.ndarray) -> bool:
        """Whether `which` are most distinct values and half the cells, or nearly all of many values."""
        present = ~self.readings["absent"]
        count, rest = which.sum(), (present & ~which).sum()
        half = 2 * which[self.codes].sum() >= present[self.codes].sum()
        return bool(count > rest and (half or count > FEW * rest))

    def is_plain(self) -> bool:
        """Whether all cells are plain numbers or absent, so that none can have a unit or be a code."""
        return bool((self.readings["plain"] | self.readings["absent"]).all())

    def is_numeric(self) -> bool:
        """Whether the cells are meant as numbers. A few codes are not, nor are addresses."""
        if self.is_plain() or not self.readings["like"].any():
            return bool(self.readings["like"].any())
        like, units = self.readings["like"], self.readings["unit"]
        series = like.sum() > FEW and len({*units[like]}) <= 2  # 5g to 90g are no codes; seats 1a to 9f are
        measured = like & (units != "") & (~self.readings["code"] | series)
        kinds, present = len({*units[measured]}), ~self.readings["absent"]
        if present.sum() <= min(FEW, len(self.codes) / 2) and (kinds > 1 or (present & ~like).any()):
            measured[:] = False  # a few words that repeat: 2WD, 4WD and AWD
        return self.mostly(like & (units == "") | measured & (kinds <= FEW))

    def refuse(self, which: np.ndarray, reason: str) -> None:
        """Name the first cell whose distinct value is in `which`, if there is one."""
        if which.any():
            first = int(np.argmax(which[self.codes]))
            written = self.readings["written"][self.codes[first]].strip()
            written = re.sub(r"^-?\d+e-\d+$", lambda exact: str(float(exact[0])), written)
            raise ValueError(f"Row {self.rows[first]} of {self.where} holds {written[:40]!r}, {reason}.")

    def proves(self, mark: str) -> np.ndarray:
        """Which values are numbers only if `mark` is the decimal mark."""
        return ~np.isnan(self.readings[mark]) & np.isnan(self.readings[OTHER_MARK[mark]])

    def unit(self, mark: str, remedy: str) -> str:
        """The one sign or unit of the column, which may be none, once every cell is known to be a number."""
        if mark == "." and self.is_plain():
            return ""
        reason = f"but other numbers have the decimal mark {mark!r}. Write all in one way, and name the mark"
        self.refuse(self.proves(OTHER_MARK[mark]), f"{reason} with `decimal`{remedy}")
        unread = ~np.isfinite(self.readings[mark]) & ~self.readings["absent"]
        self.refuse(unread, f"which is not a plain number. Mend it, or name it in `missing`{remedy}")
        units, sized = self.readings["unit"], np.abs(self.readings[mark]) > 0  # 0 needs no unit
        unit = max(distinct := dict.fromkeys(units[sized]), key=[*units].count, default="")
        reason = f"but other cells have {f'the unit {unit!r}' if unit else 'no unit'}. Write all in one unit"
        self.refuse(sized & (units != unit) & (len(distinct) > 1), reason + remedy)
        return unit

    def numbers(self, mark: str, options: ReadOptions) -> np.ndarray:
        """float64, with NaN where a cell is no number."""
        return without_marks(self.readings[mark], options)[self.codes]

    def days(self, *, day_first: bool) -> np.ndarray:
        """Each distinct value as days since 1970, or NaN. With points, the day is always first."""
        text = pd.Series(self.readings["written"], dtype=object).str.strip().where(self.readings["date"], "")
        marks = "-/." if day_first else "."
        text = text.str.replace(rf"^(\d\d?)[{marks}](\d\d?)[-/.]", r"\2/\1/", regex=True)
        text = text.mask(text.str.match(r"(1[3-9]|[2-9]\d)[-/]\d"), "")  # pandas would swap these
        dates = pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
        return ((dates - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64)


def without_marks(values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """`values` with NaN for infinities and for marks of a missing value that are numbers, such as -999."""
    gaps = np.isinf(values)
    for mark in filter(NUMBER.fullmatch, own_marks(options)):
        gaps |= values == float(mark)
    return np.where(gaps, np.nan, values)


def decimal_mark(
    columns: Iterable[Cells], options: ReadOptions, separator: str | None = None, usual: str | None = None
) -> str | None:
    """The decimal mark that the numbers prove, else the user's, else the `usual` one, if any."""
    proofs = {mark: sum(np.count_nonzero(cells.proves(mark)) for cells in columns) for mark in OTHER_MARK}
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    for cells in () if options.decimal or usual else columns:
        open_ = (cells.readings["."] != cells.readings[","]) & ~np.isnan(cells.readings["."])
        reason = "which may be a fraction or thousands. Name the decimal mark with `decimal` ',' or '.'"
        cells.refuse(open_ & (cells.readings["comma"] | (separator == ";")), reason)
    return options.decimal or usual
