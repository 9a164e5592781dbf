"""Labels as users write them, and their indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_CLASSES = 3_000  # a fit holds several scores for each row and class
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")
INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff"))


def fold(text: str) -> str:
    """What is left of a name when letter case, stray spaces and Unicode composition are set aside."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(INVISIBLE)
    return " ".join(text.casefold().split())


def is_gap(value: Any) -> bool:
    """Whether `value` is None, NaN, or pandas' NA or NaT."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is neither equal nor unequal to itself
        return True


def label_key(label: Any) -> str:
    """What the spellings of one label share: 1, 1.0 and "1" have one key. It is empty if the label is."""
    if is_gap(label):
        return ""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    key = fold(str(label))
    key = key[:-1] if key.endswith(".") and key[-2:-1].isalnum() else key
    return whole[1] if (whole := WHOLE.fullmatch(key)) else key


def class_names(labels: Any) -> list[Any]:
    """The classes in order, each in its commonest spelling.

    >>> class_names(["yes", "No", "Yes ", "yes", ""])
    ['No', 'yes']
    """
    counts = Counter(label.strip() if isinstance(label, str) else label for label in _plain(labels))
    spellings: dict[str, Any] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], str(label))):
        spellings.setdefault(label_key(label), label)
    spellings.pop("", None)
    if len(spellings) < 2:
        found = f"only the class {next(iter(spellings.values()))!r}" if spellings else "no labels"
        raise ValueError(f"The source has {found}. Give it labelled rows of at least two classes.")
    numbers = [float(key) for key in spellings if NUMBER.fullmatch(key)]
    fractions = any(not number.is_integer() for number in numbers)
    if fractions and len(numbers) > max(50, counts.total() / 5):
        raise ValueError(f"The labels are {len(numbers):,} numbers, not classes. Set the task to regression.")
    check_class_count(len(spellings), "The source", "Check `label`, or set the task to regression.")
    order = sorted(spellings, key=lambda key: (float(key) if NUMBER.fullmatch(key) else np.inf, key))
    return [spellings[key] for key in order]


def check_class_count(count: int, holder: str, advice: str) -> None:
    """Refuse more classes than a fit can handle. The `advice` is for labels that are no classes at all."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"{holder} has {count:,} classes, over the limit of {MAX_CLASSES:,}. {advice} "
            "If they are all classes, merge the rarest."
        )


def label_indices(labels: Any, classes: Sequence[Any]) -> np.ndarray:
    """The place of each label in `classes`, or −1 if it is missing or not there.

    >>> label_indices(["YES", "maybe", "no"], ["No", "yes"]).tolist()
    [1, -1, 0]
    """
    places = {label_key(name): place for place, name in enumerate(_plain(classes))}
    values = _plain(labels)
    found = {label: places.get(label_key(label), -1) for label in set(values)}
    return np.array([found[label] for label in values], np.int64)


def is_missing(labels: np.ndarray) -> np.ndarray:
    """Which labels are empty or NaN."""
    if labels.dtype.kind in "biuf":
        return ~np.isfinite(labels)
    values = _plain(labels)
    empty = {label for label in set(values) if not label_key(label)}
    return np.array([label in empty for label in values], bool)


def _plain(labels: Any) -> list[Any]:
    """Python's own values, which a checkpoint can hold."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    return [value.item() if isinstance(value, np.generic) else value for value in values]
