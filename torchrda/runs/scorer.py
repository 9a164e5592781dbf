"""How a run reads new rows, and what its model says of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.methods import Predictor
from torchrda.runs.seen import row_hashes


class Outputs(NamedTuple):
    """The logits (or predicted numbers) of a run's model and, if it has one, of its source-only reference.

    Attributes:
        odds, groups: If the model can tell, the log odds that each row is of no known class, and its group
            among such rows or −1.
        decided: The class that the model chooses for each row, if that need not be its likeliest.
    """

    model: Tensor
    reference: Tensor | None
    odds: Tensor | None = None
    groups: Tensor | None = None
    decided: Tensor | None = None

    @property
    def predicted(self) -> Tensor:
        """A classifier's class for each row. Of equal scores, it is the one that the bound takes."""
        return self.model.argmax(1) if self.decided is None else self.decided

    def take(self, rows: Any) -> "Outputs":
        return Outputs._make(x if x is None else x[rows] for x in self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorer(ABC):
    """A run's model, from a user's rows to the columns of predictions.

    Attributes:
        options: How the run's tables were read.
        label_unit: That of a regression's labels in the source: "" if they had none, and None if unknown.
    """

    options: ReadOptions
    label_unit: str | None = None

    @property
    @abstractmethod
    def classes(self) -> list[Any] | None:
        """The label of each logit. None for regression."""

    @property
    def unknown(self) -> Any:
        """The label for rows of no known class, if there is one. It is the last of the `classes`."""
        return None

    @abstractmethod
    def read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        """A table is read for the columns that the model uses or, if `whole`, as the run's target was."""

    @abstractmethod
    def outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        """For `rows` of the target or of the "source"."""

    def hashes(self, rows: Domain) -> np.ndarray:
        """By which the run knows the `rows` again."""
        return row_hashes(rows, None)

    def shown(self, rows: Domain) -> Domain:
        """The rows as a person who labels them may see them."""
        return rows

    def known(self, outputs: Outputs) -> Outputs:
        """Only the logits, and only those of the source's classes."""
        model, reference = outputs[:2]
        if self.unknown is None:
            return Outputs(model, reference, decided=outputs.decided)
        return Outputs(model[:, :-1], None if reference is None else reference[:, :-1])

    def columns(self, rows: Domain, found: Outputs, probabilities: bool = False) -> dict[str, Any]:
        """Those of `predictions.csv`."""
        outputs = found.model
        if self.classes is None:
            return {"id": rows.ids, "prediction": outputs.numpy(), "confidence": np.full(len(rows), np.nan)}
        chances, first = outputs.softmax(1), found.predicted.numpy()
        index = chances.topk(2, dim=1).indices.numpy()
        other = np.where(index[:, 0] == first, index[:, 1], index[:, 0])
        best, second = np.array(self.classes, dtype=object)[[first, other]]
        confidence = chances.numpy()[np.arange(len(first)), first].astype(float).round(4)
        columns = {"id": rows.ids, "prediction": best, "confidence": confidence, "runner_up": second}
        if self.unknown is not None and found.groups is not None:
            columns["new_group"] = np.array([x + 1 or "" for x in found.groups.tolist()], dtype=object)
        if probabilities:
            names = (f"probability_{label}" for label in self.classes)
            columns |= zip(names, chances.T.numpy(), strict=True)
        return columns


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelScorer(Scorer):
    """A model that torchrda trained.

    Attributes:
        reference: The same method on the source alone. None if the `predictor` is that model itself.
        settings: The config's section `model`.
        schema, whole_schema: Of a table, the columns that the model uses, and all of the source's.
    """

    predictor: Predictor
    reference: Predictor | None
    settings: dict[str, Any]
    schema: Any
    whole_schema: Any

    @property
    def classes(self) -> list[Any] | None:
        return self.predictor.labels

    @property
    def unknown(self) -> Any:
        return self.predictor.unknown

    def read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        task: Any = "regression" if self.classes is None else "classification"
        schema = (whole and self.whole_schema) or self.schema
        return read_domain(new, replace(self.options, **options), labelled=False, task=task, schema=schema)

    def outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        adapted = getattr(self.predictor.outcome, "adapted", True)  # if not, the reference is the model
        reference = self.reference.predict(rows.inputs) if self.reference and adapted else None
        scores, odds, groups = self.predictor._screened(rows.inputs, domain)
        return Outputs(scores, reference, odds, groups)

    def hashes(self, rows: Domain) -> np.ndarray:
        return row_hashes(rows, self.schema, exact=bool(self.predictor.encoder.origin))


def table_spec(spec: dict[str, Any]) -> dict[str, Any] | None:
    """Of the encoder with this `spec`, the part that reads a table, if any does."""
    front = spec.get("front", spec)
    return front if front["type"] == "table" else None


def used_schema(spec: dict[str, Any], source: Any) -> Any:
    """The `source`'s schema, for the columns that the encoder with this `spec` uses."""
    if (table := table_spec(spec)) is None:
        return None
    return source | {"columns": {x: source["columns"][x] for x in (*table["numbers"], *table["categories"])}}
