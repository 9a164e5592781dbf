"""How a run reads new rows, and what its model says of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.methods import Predictor
from torchrda.methods.correction import Correction, Scored
from torchrda.runs.rule import Rule
from torchrda.runs.seen import row_hashes


class Outputs(NamedTuple):
    """The logits (or predicted numbers) of a run's model and, if it has one, of its source-only reference.

    Attributes:
        odds, groups: If the model can tell, the log odds that each row is of no known class, and its group
            among such rows or −1.
        decided: The class that the model chooses for each row, if that need not be its likeliest.
        earlier: Those of the model that the held-out source rows scored, if it was changed since.
    """

    model: Tensor
    reference: Tensor | None
    odds: Tensor | None = None
    groups: Tensor | None = None
    decided: Tensor | None = None
    earlier: Any = None

    @property
    def predicted(self) -> Tensor:
        """A classifier's class for each row. Of equal scores, it is the one that the bound takes."""
        return self.model.argmax(1) if self.decided is None else self.decided

    def distances(self, other: "Outputs", max_loss: float | None) -> Tensor:
        """How far each prediction lies from the `other`, from 0 to 1. A regression has a `max_loss`."""
        if max_loss is None:
            return (self.predicted != other.predicted).double()
        return ((self.model.double() - other.model).abs() / max_loss).clamp(max=1)

    def take(self, rows: Any) -> "Outputs":
        own = (x if x is None else x[rows] for x in self[:-1])
        return Outputs._make([*own, self.earlier and self.earlier.take(rows)])


class Lesson(NamedTuple):
    """What `improve` did.

    Attributes:
        rows: The number of labels of its batch that it learned from.
        error: A regression's mean clipped error on those, by cross-validation.
        start: The state of the correction that earlier batches had left, if any.
    """

    rows: int
    error: float | None
    start: dict[str, Tensor] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorer(ABC):
    """A run's model, from a user's rows to the columns of predictions.

    Attributes:
        options: How the run's tables were read.
        label_unit: That of a regression's labels in the source: "" if they had none, and None if unknown.
        rule, first_rule: How it decides, and how it did on the held-out source rows.
    """

    options: ReadOptions
    label_unit: str | None = None
    rule: Rule | None = None
    first_rule: Rule | None = None
    lesson: Lesson | None = None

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

    @property
    def known_classes(self) -> list[Any] | None:
        """The `classes` without any label for unknown ones."""
        return self.classes and self.classes[: len(self.classes) - (self.unknown is not None)]

    @abstractmethod
    def _outputs(self, rows: Domain, domain: str) -> tuple[Outputs, Tensor]:
        """Those before any correction and rule, and the corrected scores."""

    @abstractmethod
    def scored(self, rows: Domain) -> Scored:
        """What a correction reads."""

    @abstractmethod
    def corrected(self, correction: Correction) -> Self:
        """With this `correction` in place of any that it has."""

    def outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        """For `rows` of the target or of the "source"."""
        plain, scores = self._outputs(rows, domain)
        first = self.deciding(plain, self.first_rule)
        if not self.lesson and self.rule == self.first_rule:
            return first
        return self.deciding(plain._replace(model=scores, decided=None, earlier=first), self.rule)

    def deciding(self, outputs: Outputs, rule: Rule | None) -> Outputs:
        """With the decisions of any `rule`. A row of no known class stays one."""
        if rule is None:
            return outputs
        decided, likeliest = self.known(outputs, rule).predicted, outputs.model.argmax(1)
        return outputs._replace(decided=decided.where(likeliest < len(self.known_classes or ()), likeliest))

    def baseline(self, outputs: Outputs) -> Outputs:
        """Those of the source-only model, or of an assessed one as it came, under the run's rule."""
        first = outputs.earlier or outputs
        return self.deciding(first if first.reference is None else Outputs(first.reference, None), self.rule)

    @property
    def has_baseline(self) -> bool:
        """Whether that is another model than the run's."""
        return self.lesson is not None

    def hashes(self, rows: Domain) -> np.ndarray:
        """By which the run knows the `rows` again."""
        return row_hashes(rows, None)

    def shown(self, rows: Domain) -> Domain:
        """The rows as a person who labels them may see them."""
        return rows

    def known(self, outputs: Outputs, rule: Rule | None = None) -> Outputs:
        """Only the logits of the source's classes, and what any `rule` decides among those."""
        model, reference, decided = outputs.model, outputs.reference, outputs.decided
        if self.unknown is not None:
            model, reference, decided = model[:, :-1], None if reference is None else reference[:, :-1], None
        return Outputs(model, reference, decided=rule.decide(model) if rule else decided)

    def predictions(self, outputs: Outputs) -> list[Any]:
        """The label or the number for each row, as plain values."""
        if (classes := self.classes) is None:
            return outputs.model.tolist()
        return [classes[each] for each in outputs.predicted.tolist()]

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
    def models(self) -> nn.Module:
        """The predictor and any reference, to move them together."""
        return nn.ModuleList(each for each in (self.predictor, self.reference) if each is not None)

    @property
    def classes(self) -> list[Any] | None:
        return self.predictor.labels

    @property
    def unknown(self) -> Any:
        return self.predictor.unknown

    def read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        task: Any = "regression" if self.classes is None else "classification"
        schema = (whole and self.whole_schema) or self.schema
        own = replace(self.options, **options)
        rows = read_domain(new, own, labelled=False, task=task, schema=schema)
        if rows.kind == "signals" and self.options.rate not in (None, own.rate):
            raise ValueError(
                f"`rate` is {own.rate}, but this run takes arrays of {self.options.rate:g} samples a second. "
                "Resample the signals to that rate."
            )
        return rows

    @property
    def correction(self) -> Correction | None:
        return self.predictor.correction

    @property
    def has_baseline(self) -> bool:
        return super().has_baseline or self.reference is not None

    def scored(self, rows: Domain) -> Scored:
        return self.predictor._scored(rows.inputs)

    def corrected(self, correction: Correction | None) -> Self:
        return replace(self, predictor=self.predictor._corrected(correction))

    def _outputs(self, rows: Domain, domain: str) -> tuple[Outputs, Tensor]:
        adapted = getattr(self.predictor.outcome, "adapted", True)  # if not, the reference is the model
        reference = self.reference.predict(rows.inputs) if self.reference and adapted else None
        features = self.predictor.encoder.encode(rows.inputs)
        scores, odds, groups = self.predictor._corrected(None)._screened(features, domain)
        corrected = self.predictor._screened(features, domain)[0] if self.correction else scores
        return Outputs(scores, reference, odds, groups), corrected

    def hashes(self, rows: Domain) -> np.ndarray:
        encoder = self.predictor.encoder
        return row_hashes(rows, self.schema, exact=bool(encoder.origin), padded=encoder.any_length)


def table_spec(spec: dict[str, Any]) -> dict[str, Any] | None:
    """Of the encoder with this `spec`, the part that reads a table, if any does."""
    front = spec.get("front", spec)
    return front if front["type"] == "table" else None


def used_schema(spec: dict[str, Any], source: Any) -> Any:
    """The `source`'s schema, for the columns that the encoder with this `spec` uses."""
    if (table := table_spec(spec)) is None:
        return None
    return source | {"columns": {x: source["columns"][x] for x in (*table["numbers"], *table["categories"])}}
