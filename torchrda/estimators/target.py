"""Arguments of `fit` that describe the target, and so must not be split with the source's rows."""

import traceback
import warnings
from typing import Any

SPLITTERS = "sklearn.model_selection._validation"


def whole(value: Any, name: str, source: Any) -> Any:
    """`value`, which may be wrapped as `(value,)`.

    scikit-learn's searches and cross-validation slice every argument that is as long as `X`, but pass a tuple
    of one on, and a `Pipeline` transforms what is in it. Only the caller tells a slice from a short target.
    """
    if isinstance(value, tuple) and len(value) == 1 and hasattr(value[0], "shape"):
        return value[0]
    length = (
        value.shape[0] if getattr(value, "shape", ()) else len(value) if isinstance(value, list) else None
    )
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if length == source.shape[0] and SPLITTERS in callers:
        warnings.warn(
            f"{name} has as many rows as this fold of X, so scikit-learn has probably sliced it with X. "
            f"To keep it whole, wrap the array in a tuple: {name}=({name},).",
            stacklevel=3,
        )
    return value
