"""A finished run, and what it can do."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import nn

from torchrda.data import ReadOptions
from torchrda.methods import Predictor
from torchrda.runs.certifying import certify
from torchrda.runs.folder import METRICS
from torchrda.runs.record import Saved
from torchrda.runs.reporting import own_metrics
from torchrda.runs.rule import ByClass, Rule
from torchrda.runs.scorer import ModelScorer
from torchrda.runs.storing import module_of, open_run, reference_of

if TYPE_CHECKING:
    import pandas as pd

    from torchrda.bounds import Certificate
    from torchrda.bounds.certificate import Scope
    from torchrda.lightning import LambdaShiftModule
    from torchrda.runs.audit_result import AuditResult


class Run:
    """A model, with all that it needs to predict, to certify and to be audited.

    `fit`, `assess`, `load`, `adapt` and `improve` make one.
    """

    def __init__(self, _saved: Saved) -> None:
        self._saved, self._record, self._scorer = _saved, _saved.record, _saved.record.scorer

    @property
    def folder(self) -> Path:
        """Where its files are."""
        return self._saved.folder

    @property
    def predictor(self) -> Predictor | None:
        """The model, as a plain module. None after `assess`."""
        return self._scorer.predictor if isinstance(self._scorer, ModelScorer) else None

    @cached_property
    def model(self) -> "LambdaShiftModule":
        """The `predictor` in its Lightning module."""
        if not isinstance(self._scorer, ModelScorer):
            raise ValueError("This run assessed a table of probabilities, so it holds no model.")
        return module_of(self._scorer)

    @cached_property
    def reference(self) -> "LambdaShiftModule | None":
        """The same method on the source alone, but not fine-tuned. None if the run was that model itself."""
        return reference_of(self._scorer) if isinstance(self._scorer, ModelScorer) else None

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        if (metrics := own_metrics(self._saved)) is None:
            raise FileNotFoundError(
                f"{self.folder} has no {METRICS} of this model. If the run was overwritten, load it again."
            )
        return metrics

    def predict(self, new: Any, *, probabilities: bool = False, **options: Any) -> "pd.DataFrame":
        """The columns of `predictions.csv` for `new` rows, in any form that a target may have.

        With `probabilities`, each class gets a column such as "probability_yes". `options` replace the run's
        settings for reading tables, such as `separator`. The result's `attrs["alarms"]` lists any reasons to
        distrust the model on these rows.
        """
        import pandas as pd

        if probabilities and self._scorer.classes is None:
            raise ValueError("A regression has no classes, and so no probabilities. Do not ask for them.")
        domain = self._scorer.read(new, options)
        outputs = self._scorer.outputs(domain)
        predictions = pd.DataFrame(self._scorer.columns(domain, outputs, probabilities))
        predictions.attrs["alarms"] = certify(self._record, domain, outputs).alarms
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
        domain = self._scorer.read(new, options)
        if rows == "future" and self._record.seen:
            self._record.seen.check_unseen(self._scorer.hashes(domain), domain.name)
        return certify(self._record, domain, self._scorer.outputs(domain), rows, **changes)

    def ask(
        self,
        new: Any = None,
        *,
        rows: int | None = None,
        purpose: Literal["audit", "training"] = "audit",
        out: str | Path | None = None,
        examples: Any = None,
        **options: Any,
    ) -> "pd.DataFrame":
        """A sheet of rows to label: their `id`, an empty `label`, and what a person needs to judge them.

        Args:
            new: The rows to draw from. By default they are the run's target, if it has one.
            rows: How many. By default 60 for an audit, and 3 for each class, but at least 20, for training.
            purpose: An "audit" draws at random, and goes on where the last audited sheet ended. For
                "training", each row is the most typical one of a cluster.
            out: A .csv or .xlsx file to write to. Images, signals, recordings and text get a page to label
                in beside it.
            examples: Labelled rows in any form that a source may have, such as the source itself. The page
                shows a few of each class. Nothing of them enters the run or the sheet.
            options: As in `predict`. With `rate` and `channels`, the page plays signals and names their
                channels.
        """
        from torchrda.runs.asking import ask

        return ask(self._saved, new, rows, purpose, out, examples, options)

    def audit(
        self,
        sheet: Any,
        *,
        tolerance: float | None = None,
        min_recall: ByClass = None,
        min_precision: ByClass = None,
        by: str | None = None,
        **options: Any,
    ) -> "AuditResult":
        """Measure the error by a filled `sheet` from `ask`, a file or a DataFrame, and by all earlier ones.

        The result enters `metrics.json` and the report.

        Args:
            tolerance: The largest acceptable error.
            min_recall, min_precision: The least acceptable ones by class, such as {"ill": 0.8}.
            by: A column of the batch or of the sheet. Each of its values gets a result of its own too.
            options: How to read the sheet's file.
        """
        from torchrda.runs.auditing import audit
        from torchrda.runs.gates import read_gates

        gates = read_gates(
            tolerance, min_recall, min_precision, self._scorer.classes, self._record.bound.max_loss
        )
        return audit(self._saved, sheet, gates, by, ReadOptions(**options))[0]

    def improve(
        self,
        sheet: Any,
        new: Any = None,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        threshold: ByClass = None,
        costs: ByClass = None,
        probabilities: bool = False,
        **options: Any,
    ) -> "Run":
        """A new run, whose model has learned from labels. It needs no source rows, and this run stays.

        Args:
            sheet: A filled sheet from `ask`, or any table of ids and labels; a file or a DataFrame. Labels
                that this run already has for the same batch count too.
            new: The rows that the ids name. By default those that the sheet was drawn from, or the target.
            out, overwrite: As in `fit`.
            threshold: The probability from which one class is chosen, such as {"ill": 0.2}.
            costs: Or else the cost of missing a row of each class, such as {"ill": 5}. Others cost 1.
                Without either, the new run decides as this one does.
            probabilities: As in `predict`.
            options: How to read the sheet's file.
        """
        from torchrda.runs.improving import improve

        rule = Rule.of(threshold, costs, self._scorer.known_classes)
        switches = {"overwrite": overwrite, "probabilities": probabilities}
        return Run(improve(self._saved, sheet, new, rule, out, ReadOptions(**options), **switches))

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

        return Run(adapt(self._saved, new, out, options, overwrite=overwrite, probabilities=probabilities))

    def export(self, out: str | Path) -> Path:
        """Write the model as ONNX to `out`. That needs the extra `onnx`.

        Its output is "probabilities", or "prediction" for regression. Its metadata describes the input.
        With a threshold or costs, a second output, "decision", is the index of the chosen class.
        """
        from torchrda.runs.exporting import export

        return export(self._saved, out)


def load(folder: str | Path, *, encoder: nn.Module | None = None, device: str | torch.device = "cpu") -> Run:
    """Open the run in `folder`. That needs only its `model.ckpt`, and no network.

    Args:
        encoder: If the run trained a module of your own, one of the same architecture. It is not changed.
        device: Where its models compute, such as "cuda". Runs that it adapts or improves stay there.
    """
    return Run(open_run(folder, encoder, device))
