"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from torchrda.report.advice import Names


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """The saved results of a run. Only `metrics` is needed; a section without its data is left out.

    Attributes:
        metrics: As in `metrics.json`. `bound` is `Certificate.to_dict()`, and `source_error` the held-out
            loss. `oracle`, if there, maps names to figures from target labels, where `source_only_NAME` is
            the figure that stands beside `NAME`. A run adds `held_out`, `audit`, `batch_audits`,
            `missing_classes`, `new_rows`, `columns`, `predicts`, `rule`, `improved` and `history`. If it has
            no target yet, its `bound` is None.
        source_name, target_name: What to call the domains.
        classes: The names of the classes, by index.
        adapted: False for a model that was trained on the source alone.
        decisions: What the guard did and why, in sentences.
        warnings: Whatever else the reader must know, in sentences.
        ids: The name of each target row, (M,).
        predictions: The label or number predicted for each target row, (M,).
        confidence: The model's confidence in each, from 0 to 1, (M,).
        reference_predictions: What the source-only model predicts, (M,). Disagreements are shown first.
        thumbnail: Gives the JPEG, PNG or SVG bytes of a target row, by its position. Few are asked for.
        excerpts: The text of each target row, (M,). A few are shown, shortened.
        source_features, target_features: Any rows in the model's space, dense or sparse, for the map.
        curves: For each logged name, its steps and its values.
        names: What the next commands call the run and its files.
    """

    metrics: Mapping[str, Any]
    source_name: str = "source"
    target_name: str | None = "target"
    classes: Sequence[Any] = ()
    adapted: bool = True
    decisions: Sequence[str] = ()
    warnings: Sequence[str] = ()
    ids: Any = None
    predictions: Any = None
    confidence: ArrayLike | None = None
    reference_predictions: Any = None
    thumbnail: Callable[[int], bytes] | None = None
    excerpts: Sequence[str] | None = None
    source_features: Any = None
    target_features: Any = None
    curves: Mapping[str, tuple[Sequence[float], Sequence[float]]] = field(default_factory=dict)
    names: Names = field(default_factory=Names)
