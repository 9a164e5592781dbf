"""A finished run, and what it can do."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.methods import Predictor
from torchrda.methods.settings import reference_changes
from torchrda.runs.seen import Seen, row_hashes

if TYPE_CHECKING:
    import pandas as pd

    from torchrda.bounds import Certificate
    from torchrda.bounds.certificate import Scope
    from torchrda.lightning import LambdaShiftModule
    from torchrda.runs.alarms import Watch
    from torchrda.runs.auditing import AuditResult


class Outputs(NamedTuple):
    """The logits (or predicted numbers) of a run's model and, if it has one, of its source-only reference.

    Attributes:
        odds, groups: If the model can tell, the log odds that each row is of no known class, and its group
            among such rows or −1.
    """

    model: Tensor
    reference: Tensor | None
    odds: Tensor | None = None
    groups: Tensor | None = None

    def take(self, rows: Any) -> "Outputs":
        return Outputs._make(x if x is None else x[rows] for x in self)


@dataclass(eq=False, repr=False, kw_only=True)
class Run:
    """A model, with all that it needs to predict, to certify and to be audited.

    `fit`, `assess`, `load` and `adapt` make one.

    Attributes:
        folder: Where its files are.
        predictor: The model, as a plain module.
    """

    folder: Path
    predictor: Predictor
    _reference: Predictor | None = None
    _settings: dict[str, Any] = field(default_factory=dict)
    _held_out: Outputs
    _labels: Tensor
    _groups: Tensor | None = None  # of the held-out rows
    _bound: dict[str, Any]
    _options: ReadOptions
    _schema: Any = None
    # Runs up to format 5 have none of these.
    _whole_schema: Any = None
    _names: Any = None  # of the source and the target
    _target: Any = None  # its path, or the DataFrame that `assess` has just taken
    _watch: "Watch | None" = None
    _seen: Seen | None = None
    # Nor have those up to format 7 these, by which a run adapts again.
    _summary: Any = None
    _seed: Any = None
    _batch: Any = None  # the figures of its target
    _earlier: Any = None  # and of the batches before it, if it was adapted from another run

    @cached_property
    def model(self) -> "LambdaShiftModule":
        """The `predictor` in its Lightning module."""
        return _module(self.predictor, self._settings)

    @cached_property
    def reference(self) -> "LambdaShiftModule | None":
        """The same method on the source alone, but not fine-tuned. None if the run was that model itself."""
        if self._reference is None:
            return None
        return _module(self._reference, self._settings | reference_changes(self.predictor))

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return json.loads((self.folder / "metrics.json").read_text(encoding="utf-8"))

    def predict(self, new: Any, *, probabilities: bool = False, **options: Any) -> "pd.DataFrame":
        """The columns of `predictions.csv` for `new` rows, in any form that a target may have.

        With `probabilities`, each class gets a column such as "probability_yes". `options` replace the run's
        settings for reading tables, such as `separator`. The result's `attrs["alarms"]` lists any reasons to
        distrust the model on these rows.
        """
        import pandas as pd

        if probabilities and self._classes is None:
            raise ValueError("A regression has no classes, and so no probabilities. Do not ask for them.")
        domain = self._read(new, options)
        outputs = self._outputs(domain)
        predictions = pd.DataFrame(self._columns(domain, outputs, probabilities))
        predictions.attrs["alarms"] = self._certify(domain, outputs).alarms
        return predictions

    def certify(
        self,
        new: Any,
        *,
        lam: float | None = None,
        delta: float | None = None,
        rows: "Scope" = "in_hand",
        **options: Any,
    ) -> "Certificate":
        """Bound the error on `new` rows, by default with the run's λ and δ. Heed the result's `alarms`.

        With rows="future" it bounds the expected error on further rows like them. Then `new` must be a random
        sample, and is refused if the run has seen it.
        """
        changes = {name: value for name, value in {"lam": lam, "delta": delta}.items() if value is not None}
        domain = self._read(new, options)
        if rows == "future" and self._seen:
            self._seen.check_unseen(self._hashes(domain), domain.name)
        return self._certify(domain, self._outputs(domain), rows=rows, **changes)

    def ask(
        self,
        new: Any = None,
        *,
        rows: int | None = None,
        purpose: Literal["audit", "training"] = "audit",
        out: str | Path | None = None,
        **options: Any,
    ) -> "pd.DataFrame":
        """A sheet of rows to label: their `id`, an empty `label`, and what a person needs to judge them.

        Args:
            new: The rows to draw from. By default they are the run's target.
            rows: How many. By default 60 for an audit, and 3 for each class, but at least 20, for training.
            purpose: An "audit" draws at random, and goes on where the last audited sheet ended. For
                "training", each row is the most typical one of a cluster.
            out: A CSV file to write the sheet to. Images, signals and text get a page to label in beside it.
        """
        from torchrda.runs.asking import ask

        return ask(self, new, rows, purpose, out, options)

    def audit(self, sheet: Any, *, tolerance: float | None = None, **options: Any) -> "AuditResult":
        """Measure the error by a filled `sheet` from `ask`, a file or a DataFrame, and by all earlier ones.

        The result enters `metrics.json` and the report. `options` say how to read the file.
        """
        from torchrda.runs.auditing import audit

        return audit(self, sheet, tolerance, ReadOptions(**options))

    def adapt(
        self,
        new: Any,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        probabilities: bool = False,
        **options: Any,
    ) -> "Run":
        """A new run, adapted to the `new` rows. It needs no source rows, and this run stays as it is.

        Rows drawn from this run's summary of the source stand in for it, so the encoder must be frozen.

        Args:
            out, overwrite: As in `fit`.
            probabilities, options: As in `predict`.
        """
        from torchrda.runs.adapting import adapt

        return adapt(self, new, out, options, overwrite=overwrite, probabilities=probabilities)

    def export(self, out: str | Path) -> Path:
        """Write the model as ONNX to `out`. That needs the extra `onnx`.

        Its output is "probabilities", or "prediction" for regression. Its metadata describes the input.
        """
        from torchrda.runs.exporting import export

        return export(self, out)

    @property
    def _data_files(self) -> list[Path]:
        """Where its domains were read from. Only a fit has a config that names them all."""
        from torchrda.runs.folder import data_files, saved_settings

        if settings := saved_settings(self.folder):
            return data_files(settings)
        return [Path(self._target)] if isinstance(self._target, str) else []

    @property
    def _classes(self) -> list[Any] | None:
        """The label of each logit."""
        return self.predictor.labels

    @property
    def _unknown(self) -> Any:
        return getattr(self.predictor, "unknown", None)

    def _known(self, outputs: Outputs) -> Outputs:
        """Only the logits, and only those of the source's classes."""
        both = outputs.model, outputs.reference
        return Outputs(*(x if x is None or self._unknown is None else x[:, :-1] for x in both))  # type: ignore[arg-type]

    def _read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        """A table is read for the columns that the model uses or, if `whole`, as the run's target was."""
        task: Any = "regression" if self._classes is None else "classification"
        reading = ReadOptions(**asdict(self._options) | options)
        schema = (whole and self._whole_schema) or self._schema
        return read_domain(new, reading, labelled=False, task=task, schema=schema)

    def _hashes(self, domain: Domain) -> np.ndarray:
        return row_hashes(domain, self._schema)

    def _shown(self, domain: Domain) -> Domain:
        """The rows as a person may see them."""
        return domain

    def _outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        adapted = getattr(self.predictor.outcome, "adapted", True)  # if not, the reference is the model
        reference = self._reference.predict(rows.inputs) if self._reference and adapted else None
        scores, odds, groups = self.predictor._screened(rows.inputs, domain)
        return Outputs(scores, reference, odds, groups)

    def _columns(self, domain: Domain, found: Outputs, probabilities: bool = False) -> dict[str, Any]:
        outputs = found.model
        if self._classes is None:
            return {
                "id": domain.ids,
                "prediction": outputs.numpy(),
                "confidence": np.full(len(domain), np.nan),
            }
        chances, index = (each.numpy() for each in outputs.softmax(1).topk(2, dim=1))
        first = outputs.argmax(1).numpy()  # of equal scores, the one that the bound takes
        other = np.where(index[:, 0] == first, index[:, 1], index[:, 0])
        best, second = np.array(self._classes, dtype=object)[[first, other]]
        confidence = chances[:, 0].astype(float).round(4)
        columns = {"id": domain.ids, "prediction": best, "confidence": confidence, "runner_up": second}
        if self._unknown is not None and found.groups is not None:
            columns["new_group"] = np.array([x + 1 or "" for x in found.groups.tolist()], dtype=object)
        if probabilities:
            names = (f"probability_{label}" for label in self._classes)
            columns |= zip(names, outputs.softmax(1).T.numpy(), strict=True)
        return columns

    def _certify(self, domain: Domain, outputs: Outputs, **changes: Any) -> "Certificate":
        from torchrda.bounds.outputs import certify_outputs
        from torchrda.runs.alarms import new_rows, with_alarms

        if self._groups is not None:
            changes |= {"source_groups": self._groups, "target_groups": domain.groups}
        if (new := new_rows(self, outputs)) is not None:
            changes["unknown_rows"] = new
        known = self._known(outputs)
        certificate = certify_outputs(self._held_out, self._labels, known, **self._bound | changes)
        certificate = replace(certificate, _by_reference=bool(self._earlier))
        if self._unknown is not None and outputs.odds is not None and outputs.groups is not None:
            # The guess credits the label in the groups that the fit found. Other rows may just be broken.
            right = float((outputs.odds.sigmoid() * (outputs.groups >= 0)).double().mean())
            certificate = replace(certificate, _guess=max(certificate.estimate - right, 0))
        return with_alarms(certificate, self, domain, outputs)


def group_indices(domain: Domain) -> Tensor | None:
    """A number for each row's group, so that a run keeps no subject's name."""
    return (
        None if domain.groups is None else torch.from_numpy(np.unique(domain.groups, return_inverse=True)[1])
    )


def used_schema(model: Predictor, source: Any) -> Any:
    """The `source`'s schema, for the columns that `model` uses. Format 1 kept none, so its encoder tells."""
    spec = model.encoder.spec()
    if (spec := spec.get("front", spec))["type"] != "table":
        return None
    used = {name: {"type": "number", "blank": 0.0} for name in spec["numbers"]}
    for name, categories in spec["categories"].items():
        used[name] = {"type": "category", "categories": [each for each in categories if each], "blank": 0.0}
    source = source or {"columns": used, "separator": None, "decimal": None}
    return source | {"columns": {name: source["columns"][name] for name in used}}


def _module(predictor: Predictor, settings: dict[str, Any]) -> "LambdaShiftModule":
    from torchrda.lightning import LambdaShiftModule

    module = LambdaShiftModule(**settings)
    module.predictor = predictor
    return module.eval()
