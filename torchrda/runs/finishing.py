"""From trained models to a run."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from torchrda._sentences import describe
from torchrda.data import Domain
from torchrda.lightning import LambdaShiftModule
from torchrda.methods import Predictor
from torchrda.methods.candidates import Candidates
from torchrda.methods.summary import Summary, can_stand_in
from torchrda.runs.alarms import Watch, some_rows
from torchrda.runs.config import Config
from torchrda.runs.inputs import Inputs
from torchrda.runs.results import write_results
from torchrda.runs.run import Outputs, Run, group_indices, used_schema
from torchrda.runs.seen import Seen, batch_code
from torchrda.shift.findings import Finding, finding, missing_among


def make_run(
    folder: Path, model: LambdaShiftModule, reference: Predictor | None, inputs: Inputs, settings: Config
) -> Run:
    (data, target, options, places), predictor = inputs, model.predictor
    adapted = bool(predictor.outcome and predictor.outcome.adapted)
    bound = {name: settings["bound"][name] for name in ("lam", "delta")}
    if data.classes is None:
        bound["max_loss"] = settings["bound"]["max_loss"] or 2 * float(np.std(data.source.labels)) or 1.0  # type: ignore[arg-type]
    else:
        bound["calibrated"] = adapted and isinstance(predictor.body, Candidates)
    run = Run(
        folder=folder,
        predictor=predictor,
        _reference=reference,
        _settings=dict(model.hparams),
        _held_out=Outputs(Tensor(), None),
        _labels=data.labels(data.held_out),
        _groups=group_indices(data.held_out),
        _bound=bound,
        _options=options,
        _schema=used_schema(predictor, data.source.schema),
        _whole_schema=data.source.schema,
        _names={"source": data.source.name, "target": target.name},
        _target=settings["data"]["target"],
        _watch=Watch.of(predictor, data.source, data.labels(data.source), data.held_out, data.target),
        _seed=settings["seed"],
    )
    if can_stand_in(predictor):
        run._summary = Summary.of(data._domains(source_only=True).map(predictor.encoder.encode))
    run.model, run._held_out = model.eval(), run._known(run._outputs(data.held_out, "source"))

    def hashes(*domains: Domain | None) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(run._hashes(each) for each in domains if each)])

    run._seen = Seen(
        source=hashes(data.source, data.held_out),
        target=hashes(None if settings["model"]["source_only"] else target),
        labelled=hashes(data.labelled_target),
        batch=batch_code(target),
        places=places,
    )
    return run


def fit_facts(
    predictor: Predictor, findings: list[Finding], rows: dict[str, int], notes: list[str]
) -> dict[str, Any]:
    """What `metrics.json` says of how the `predictor` came about."""
    outcome: Any = predictor.outcome
    classes = predictor.classes
    return {
        "task": "regression" if classes is None else "classification",
        "adapted": outcome.adapted,
        "method": {"name": outcome.method, "lam": outcome.lam, "geometry": outcome.geometry},
        "rows": rows,
        "decisions": describe(findings, classes),
        "findings": [{"code": code, **values} for code, values in findings],
        "missing_classes": [classes[x] for x in missing_among(findings)] if classes else [],
        "warnings": notes,
    }


def write_fit(run: Run, inputs: Inputs, settings: Config, curves: Any, notes: list[str]) -> None:
    data = inputs.data
    rows = {"source": len(data.source), "held_out": len(data.held_out), "target": len(data.target)}
    findings = list(run.predictor.outcome.findings)  # type: ignore[union-attr]
    if run._reference and run.predictor.tuned:
        findings.insert(1, finding("frozen_reference"))
    source, target = (
        run.predictor.encoder.encode(x.take(some_rows(x)).inputs) for x in (data.source, data.target)
    )
    pictures = {"source_features": source, "target_features": target, "curves": curves}
    facts = fit_facts(run.predictor, findings, rows, notes)
    write_results(run, inputs.target, facts, settings, probabilities=settings["probabilities"], **pictures)
