"""What an audit's rows say of the largest error, and the least recall or precision, that a user accepts."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchrda.bounds.auditing import Sample
from torchrda.bounds.limits import Floats
from torchrda.data.labels import label_key
from torchrda.runs.rule import ByClass, by_class


class Audited(NamedTuple):
    """The drawn rows: their `sample` of losses and, for classes, the keys of their labels and predictions.

    A blank label's key is empty. The losses are in units of `max_loss`.
    """

    sample: Sample
    max_loss: float
    labels: np.ndarray
    predictions: np.ndarray


class Gate(NamedTuple):
    """The `measure` "error" must be at most `needs`, or the "recall" or "precision" of a class at least."""

    measure: str
    label: Any
    needs: float

    def judge(self, rows: Audited, delta: float, among: Floats | None = None) -> dict[str, Any]:
        """Its verdict and limits, for all `rows` or for those that `among` marks with 1."""
        sample = replace(rows.sample, delta=delta, counted=among)
        if self.measure == "error":
            found = sample.audit(rows.max_loss, self.needs)
            value, low, high = found.error, found.low, found.high
        else:
            found = self._misses(rows, sample).audit(1, round(1 - self.needs, 12))
            value, low, high = 1 - found.error, 1 - found.high, 1 - found.low
        figures = {"value": value if found.rows else None, "low": low, "high": high, "rows": found.rows}
        return self._asdict() | figures | {"verdict": found.verdict, "more_labels": found.more_labels}

    def _misses(self, rows: Audited, sample: Sample) -> Sample:
        """Recall and precision are 1 less the error among the rows of a class, and among those given it."""
        chosen, losses = (rows.predictions == label_key(self.label)).astype(float), sample.losses
        counted = chosen
        if self.measure == "recall":
            losses, counted = (
                1 - chosen,
                np.where(rows.labels == "", np.nan, rows.labels == label_key(self.label)),
            )
        if sample.counted is not None:
            counted = np.where(sample.counted > 0, counted, 0)
        return replace(sample, losses=losses, counted=counted)


def read_gates(
    tolerance: float | None, recall: ByClass, precision: ByClass, classes: Any, max_loss: float | None
) -> list[Gate]:
    """From the user's settings."""
    check_tolerance(tolerance, max_loss)
    gates = [] if tolerance is None else [Gate("error", None, float(tolerance))]
    for measure, given in ("recall", recall), ("precision", precision):
        for index, needs in by_class(name := f"min_{measure}", given, classes).items():
            if not 0 < needs <= 1:
                raise ValueError(f"`{name}` is a share above 0 and up to 1, not {needs:g}. Write 80% as 0.8.")
            gates.append(Gate(measure, classes[index], needs))
    return gates


def judge(gates: list[Gate], rows: Audited, among: Floats | None = None) -> dict[str, Any]:
    """Each of the `gates`, and their joint `verdict`. They share δ, so that all hold together."""
    found = [each.judge(rows, rows.sample.delta / len(gates), among) for each in gates]
    verdicts = {each["verdict"] for each in found}
    verdict = next((x for x in ("fails", "undecided", "holds") if x in verdicts), None)
    more = max(each["more_labels"] or 0 for each in found) if verdict == "undecided" else None
    return {"gates": found, "verdict": verdict, "more_labels": more}


def check_tolerance(tolerance: float | None, max_loss: float | None) -> None:
    """`max_loss` is where a regression's errors are clipped. An error rate has none."""
    if tolerance is None:
        return
    if max_loss is None and not 0 <= tolerance <= 1:
        raise ValueError(f"`tolerance` is a share from 0 to 1, but is {tolerance:g}. Write 20% as 0.2.")
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"`tolerance` is an error of 0 or more in the labels' unit, but is {tolerance:g}.")
    if tolerance >= (max_loss or 1):
        remedy = "it is 100%. Write 1% as 0.01"
        if max_loss:
            remedy = f"errors are clipped at {max_loss:.4g}. Fit with a higher `bound.max_loss`"
        warnings.warn(f"Any model meets this tolerance, since {remedy}.", stacklevel=1)
