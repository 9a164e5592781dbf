"""What a method found out about the shift."""

from typing import Any, NamedTuple


class Finding(NamedTuple):
    """One conclusion, as data.

    Attributes:
        code: Its kind, such as "no_shift".
        values: The plain numbers and names behind it. A "label" is the index of a class.
    """

    code: str
    values: dict[str, Any]


def finding(code: str, **values: Any) -> Finding:
    """A finding whose `values` may be given as tensors of one number."""
    return Finding(code, {name: x.item() if hasattr(x, "item") else x for name, x in values.items()})
