"""The warnings that a run keeps for its report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torchrda._privacy import RowWarning
from torchrda.runs.keys import name_keys


@contextmanager
def noting(notes: list[str], *, show: bool) -> Iterator[None]:
    """Add the warnings of the block to the `notes`, and `show` those that are new."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for each in (each for each in caught if each.category in (UserWarning, RowWarning)):
        if (note := name_keys(getattr(each.message, "kept", str(each.message)))) not in notes:
            notes.append(note)
            if show:
                warnings.warn(name_keys(str(each.message)), stacklevel=5)
