"""From trained models to a run's record, and its files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchrda._pooling import without_lone_values
from torchrda._sentences import describe
from torchrda.data import Domain
from torchrda.data.schema import shared_unit
from torchrda.lightning import LambdaShiftModule
from torchrda.methods import Predictor
from torchrda.methods.summary import Summary, can_stand_in
from torchrda.runs.columns import source_columns
from torchrda.runs.config import Config
from torchrda.runs.drawing import named_rows
from torchrda.runs.folder import data_files
from torchrda.runs.inputs import Inputs
from torchrda.runs.names import short_name, without_paths
from torchrda.runs.record import Bound, Record, Saved, StandIn, held_out_of
from torchrda.runs.results import write_results, write_without_target
from torchrda.runs.scorer import ModelScorer, Outputs, used_schema
from torchrda.runs.seen import Seen, batch_code, roughly
from torchrda.runs.taught import taught_places
from torchrda.runs.watch import Watch, some_rows
from torchrda.shift.findings import Finding, finding, missing_among
from torchrda.space import Space


def make_record(
    model: LambdaShiftModule, reference: Predictor | None, inputs: Inputs, settings: Config
) -> Record:
    data, predictor = inputs.data, model.predictor
    scorer = ModelScorer(
        options=replace(inputs.options, signals=True) if data.source.kind == "recordings" else inputs.options,
        rule=inputs.rule,
        first_rule=inputs.rule,
        predictor=predictor,
        reference=reference,
        settings=dict(model.hparams),
        schema=used_schema(predictor.encoder.spec(), data.source.schema),
        whole_schema=data.source.schema,
        label_unit=None
        if data.classes
        else shared_unit(data.source.label_unit or "", np.asarray(data.source.labels)),
    )
    bound = Bound(settings["bound"]["lam"], settings["bound"]["delta"])
    if data.classes is None:
        spread = float(without_lone_values(torch.tensor(data.source.labels)[:, None]).std(correction=0))
        bound = bound._replace(max_loss=settings["bound"]["max_loss"] or 2 * spread or 1.0)
    elif predictor.outcome and predictor.outcome.adapted:
        bound = bound._replace(calibrated=isinstance(predictor.body, Space))
    outputs, stand_in = scorer.known(scorer.outputs(data.held_out, "source"), scorer.rule), None
    if can_stand_in(predictor):
        summary = Summary.of(data._domains(source_only=True).map(predictor.encoder.encode))
        logits = outputs.model if outputs.reference is None else outputs.reference
        alone = Outputs(logits, None, decided=scorer.rule and scorer.rule.decide(logits))
        stand_in = StandIn(summary, settings["seed"], held_out_of(data.held_out, alone, data.classes, bound))
    return Record(
        scorer=scorer,
        held_out=held_out_of(data.held_out, outputs, data.classes, bound),
        bound=bound,
        source_name=short_name(data.source.name),
        target_name=None if inputs.target is None else short_name(inputs.target.name),
        seen=_seen(scorer, inputs),
        watch=Watch.of(predictor, data.source, data.labels(data.source), data.held_out, data.target),
        columns=source_columns(data.source),
        stand_in=stand_in,
    )


def _seen(scorer: ModelScorer, inputs: Inputs) -> Seen:
    data, target, places = inputs.data, inputs.target, inputs.places
    taught = []
    if target and data.target and (labelled := data.labelled_target):
        places = places or taught_places(scorer, labelled, data.target)
        taught = [labelled, roughly(labelled), target.take(places)]

    def hashes(*domains: Domain) -> np.ndarray:
        return np.sort(np.concatenate([np.empty(0, np.int64), *map(scorer.hashes, filter(len, domains))]))

    return Seen(
        source=hashes(data.source, data.held_out),
        target=hashes() if target is None or scorer.settings["source_only"] else hashes(target),
        labelled=hashes(*taught),
        batch="" if target is None else batch_code(target),
        places=places,
        ids=named_rows(scorer, target, places),
    )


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


def write_fit(
    record: Record, folder: Path, inputs: Inputs, settings: Config, curves: Any, notes: list[str]
) -> Saved:
    assert isinstance(record.scorer, ModelScorer)
    data, predictor = inputs.data, record.scorer.predictor
    rows = {"source": len(data.source), "held_out": len(data.held_out), "target": len(data.target or ())}
    findings = list(predictor.outcome.findings)  # type: ignore[union-attr]
    if record.scorer.reference and predictor.tuned:
        findings.insert(1, finding("frozen_reference"))
    domains = [each for each in (data.source, data.target) if each is not None]
    names = [*(each.name for each in domains), *map(str, data_files(settings))]
    facts = fit_facts(predictor, findings, rows, [without_paths(each, names) for each in notes])
    if inputs.target is None:
        return write_without_target(record, folder, facts, settings, curves)
    source, target = (predictor.encoder.encode(x.take(some_rows(x)).inputs) for x in domains)
    shown = {"source_features": source, "target_features": target, "curves": curves}
    shown["probabilities"] = settings["probabilities"]
    return write_results(record, folder, inputs.target, facts, settings, **shown)
