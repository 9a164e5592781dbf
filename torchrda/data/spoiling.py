"""What a spreadsheet makes of a name in a CSV file, and the way back.

It takes `007` and `1e3` for numbers, `3-4` and `SEPT2` for dates, and saves 123456789012 as `1.23457E+11`.
A name and the cell that it became share a *value*, by which the name is found again.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

from torchrda.data.labels import NUMBER, fold, label_key
from torchrda.data.predictions import FORMULA_STARTS

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = re.compile(f"({_MONTHS.replace(' ', '|')})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?")
_TRUTHS = dict.fromkeys(("true", "wahr", "vrai", "vero", "verdadero"), "true")
_TRUTHS |= dict.fromkeys(("false", "falsch", "faux", "falso"), "false")
_SHOWN_DIGITS = 11  # a longer number is saved with an exponent

_PART = r"((?:19|20)?\d\d|\d)"
_DATE = re.compile(rf"{_PART}[-/. ]+{_PART}(?:[-/., ]+{_PART})?")
_TIME = re.compile(r"[t ]*(\d\d?):(\d\d)(:[\d.]+)?( ?[ap]m)?$")
_AMOUNT = re.compile(r"[-+($€£¥ ]*\d[\d.,/ ]*[%)$€£¥ ]*|\d\d? [ap]m?")
_FAILED_FORMULA = re.compile(r"#\w+[?!]")
# As a spreadsheet saves them. It may name the month in any language.
_SAVED_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d*[1-9])?|-?\d([.,]\d+)?e[-+]\d\d+")
_SAVED_DATE = re.compile(
    r"\d\d?[-. ]+[^\W\d]{3,5}([-. ]+\d+)?|[^\W\d]{3,5}[-. ]+\d\d|\d+[-/.]\d\d?[-/.]\d\d+( .*)?|\d\d?:\d\d.*"
    r"|(\d+[年月日년월일] ?){2,3}"
)


class Names:
    """The ids or the classes that the cells of a column may stand for."""

    def __init__(self, names: Iterable[object]) -> None:
        self._spellings = {label_key(name): str(name) for name in names}

    def __contains__(self, cell: str) -> bool:
        return label_key(cell) in self._spellings

    def behind(self, cell: str) -> list[str]:
        """The names of which a spreadsheet may have made `cell`.

        >>> Names(["007", "3-4", "4-3", "3-5"]).behind("4-Mar")
        ['3-4', '4-3']
        """
        near = {name for value in _values_of_cell(cell) for name in self._by_value.get(value, ())}
        return sorted(name for name in near if may_become(name, cell))

    def suspects(self, cell: str) -> list[str]:
        """The names that may be behind a `cell` which is too spoilt to tell."""
        key, names = label_key(cell), self._spellings.values()
        if _SAVED_DATE.fullmatch(key):
            return [name for name in names if _date(name) or is_fragile(name)]
        if _SAVED_NUMBER.fullmatch(key):  # without an exponent, it has lost no digits of another number
            return [x for x in names if is_fragile(x) and ("e" in key or not NUMBER.fullmatch(fold(x)))]
        if _FAILED_FORMULA.fullmatch(key):  # of a name such as -ve
            return [name for name in names if name.startswith(FORMULA_STARTS)]
        return [x for x in names if "%" in x and is_fragile(x)] if "%" in key and is_fragile(key) else []

    def garbled_to(self, cell: str) -> list[str]:
        """The names that look like `cell` when they are opened or saved in the wrong encoding."""
        accented = (name for name in self._spellings.values() if not name.isascii())
        return [name for name in accented if label_key(cell) in map(label_key, _garbled(name))]

    @cached_property
    def _by_value(self) -> dict[Hashable, list[str]]:
        index = defaultdict(list)
        for name in self._spellings.values():
            for value in _values_of_name(name):
                index[value].append(name)
        return index


def may_become(name: str, cell: str) -> bool:
    """Whether a spreadsheet may save `name` as `cell`. A date in the same layout keeps its order."""
    if _SAVED_DATE.fullmatch(fold(cell)) and _date(name) and _layout(name) == _layout(cell):
        return _date(name) == _date(cell)
    return not _values_of_name(name).isdisjoint(_values_of_cell(cell))


def is_fragile(name: str) -> bool:
    """Whether a spreadsheet may lose a part of `name`, and not only its spelling."""
    if NUMBER.fullmatch(key := label_key(name)):
        return "e" in key or sum(map(str.isdigit, key.lstrip("0"))) > _SHOWN_DIGITS
    return bool(_date(key) or _AMOUNT.fullmatch(key))


def is_respelt(cell: str) -> bool:
    """Whether `cell` is a number that a spreadsheet would write otherwise, as it does `007` and `1.10`."""
    return bool(NUMBER.fullmatch(key := label_key(cell)) and not _SAVED_NUMBER.fullmatch(key))


def _values_of_name(name: str) -> set[Hashable]:
    values: set[Hashable] = {_TRUTHS[key]} if (key := label_key(name)) in _TRUTHS else set()
    if NUMBER.fullmatch(key):
        values.add(number := float(key))
        if abs(number) >= 10**_SHOWN_DIGITS:
            values.add(float(f"{number:.5e}"))
        if "e" in key:
            values.add(float(f"{number:.2e}"))
    if date := _date(key):  # in some countries 1.5 is the first of May
        values.add((*sorted(date[0]), date[1]))
    return values


def _values_of_cell(cell: str) -> set[Hashable]:
    if (key := label_key(cell)) in _TRUTHS:
        return {_TRUTHS[key]}
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", key)
    if NUMBER.fullmatch(number := key.replace(",", "" if grouped else ".")):
        return {float(number)}
    if not _SAVED_DATE.fullmatch(key) or not (date := _date(key)):
        return set()
    # Day and month may stand in either order, and a date of two parts was given this year, or the first day.
    parts, time = date
    year = 0 if re.match(r"\d{4}", key) else 2
    added = [place for place, part in enumerate(parts) if len(parts) == 3 and (place == year or part == 1)]
    return {(*sorted(x for place, x in enumerate(parts) if place != left), time) for left in (None, *added)}


def _date(text: str) -> tuple[list[int], tuple[int, int]] | None:
    """The numbers of a date in their order, with the year's last two digits; and the hour and minute."""
    text = _MONTH.sub(lambda month: f" {_MONTHS.split().index(month[1]) + 1} ", fold(text))
    hour = minute = 0
    if time := _TIME.search(text):
        half = {"am": 0, "pm": 12}.get((time[4] or "").strip())
        hour, minute = int(time[1]) if half is None else int(time[1]) % 12 + half, int(time[2])
        text = text[: time.start()]
    date = _DATE.fullmatch(text.strip())
    if not date and (text or not time):
        return None
    return [int(part) % 100 for part in (date.groups() if date else ()) if part], (hour, minute)


def _layout(date: str) -> str:
    return re.sub(r"(?<!\d)\d\d?(?!\d)|\d", "0", _TIME.sub("", fold(date)))


def _garbled(name: str) -> list[str]:
    forms = [name.encode("ascii", "replace").decode()]
    for encoding in "cp1252", "mac_roman":  # Excel's, on Windows and on a Mac
        forms.append(name.encode(encoding, "replace").decode(encoding))
        forms.append(name.encode(errors="replace").decode(encoding, "replace"))
    return forms
