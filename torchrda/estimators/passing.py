"""The arguments of `fit` beside `X`, and what scikit-learn does to them on their way to an estimator.

The values cannot tell a slice from a short target, nor rows that missed a transformer from rows that have
shifted. So this looks at who is calling.
"""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from torchrda.data.one_target import axes, check_one_target

SPLITTERS = "sklearn.model_selection._validation"


def whole(value: Any, name: str, source: Any) -> Any:
    """`value`, which may be wrapped as `(value,)`.

    scikit-learn's searches and cross-validation slice every argument that is as long as `X`, but pass a tuple
    of one on, and a `Pipeline` transforms what is in it. Only the caller tells a slice from a short target.
    """
    wrapped = isinstance(value, tuple) and len(value) == 1
    if wrapped and (hasattr(value[0], "shape") or axes(value[0]) >= source.ndim):
        return value[0]
    length = len(value) if isinstance(value, list) else next(iter(getattr(value, "shape", ())), None)
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if length == source.shape[0] and SPLITTERS in callers:
        cause = f"{name} has as many rows as this fold of X, so scikit-learn has probably sliced it with X."
        warnings.warn(f"{cause} To keep it whole, wrap the array in a tuple: {name}=({name},).", stacklevel=3)
    return value


def one_target(X_target: Any, source: Any) -> Any:
    """`X_target`, `whole`, unless it is a list of targets."""
    X_target = whole(X_target, "X_target", source)
    remedy = "Fit one estimator for each or, to adapt to their mixture, join them with numpy.concatenate."
    check_one_target(X_target, source.ndim - 1, "X_target", remedy)
    return X_target


def check_transformed(estimator: Any, **arguments: Any) -> None:
    """Refuse those of the `estimator`'s `arguments` that have gone around a transformer of `X` or of `y`."""
    inner = [estimator]  # the estimators within the one at hand
    for caller, passed in _fitting():
        for name in (name for name, value in arguments.items() if value is not None):
            alias = passed and estimator.get_metadata_routing().fit.requests.get(name)
            key = alias if isinstance(alias, str) and alias in passed else name
            if key in passed and name == "y_labelled":
                _check_labels(caller)
            elif key in passed and isinstance(caller, Pipeline):
                # A pipeline knows an argument by the name that its step takes it by.
                _check_rows(caller, inner, name if caller.steps[-1][1] is estimator else key)
        inner.append(caller)


def _fitting() -> Iterator[tuple[Any, set[str]]]:
    """From the inside out, each estimator that is being fitted, and the names of what it passes on."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name in ("fit", "fit_transform", "fit_predict"):
            _, _, keywords, values = inspect.getargvalues(frame)
            passed = values.get(keywords, ()) if keywords else ()
            yield values.get("self"), {key.rpartition("__")[2] for key in passed}


def _check_rows(pipeline: Pipeline, inner: list[Any], name: str) -> None:
    before = takewhile(lambda step: all(step is not each for each in inner), (x for _, x in pipeline.steps))
    transformers = [type(step).__name__ for step in before if hasattr(step, "transform")]
    if transformers and name not in (pipeline.transform_input or ()):
        raise ValueError(
            f"The Pipeline passes X through {', '.join(transformers)}, but not {name}, so their rows cannot "
            "be compared. Call sklearn.set_config(enable_metadata_routing=True), give the Pipeline "
            f"transform_input={[*(pipeline.transform_input or ()), name]}, and pass the untransformed rows "
            f"as fit(X, y, {name}=...). Or transform both yourself, and fit without a Pipeline."
        )


def _check_labels(caller: Any) -> None:
    if isinstance(caller, TransformedTargetRegressor):
        raise ValueError(
            "TransformedTargetRegressor transforms y, but not y_labelled, so they cannot be compared. "
            "Transform both yourself, and fit the regressor without it."
        )
