"""What a method found out about the shift."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Finding(NamedTuple):
    """One conclusion, as data.

    Attributes:
        code: Its kind, such as "no_shift".
        values: The plain numbers and names behind it. A "label" is the index of a class, and "labels"
            are a list of them.
    """

    code: str
    values: dict[str, Any]


def finding(code: str, **values: Any) -> Finding:
    """A finding whose `values` may be given as tensors of one number."""
    return Finding(code, {name: x.item() if hasattr(x, "item") else x for name, x in values.items()})


def missing_among(findings: Iterable[Finding]) -> list[int]:
    """The classes that the target was found to lack."""
    return [label for code, values in findings if code == "missing_classes" for label in values["labels"]]
