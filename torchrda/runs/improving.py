"""A better run from a few target labels, without the source's rows."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchrda._privacy import SUMMARY_ROWS
from torchrda._sentences import describe
from torchrda.data import Domain, ReadOptions
from torchrda.data.answers import Answers, batch_of, learnable_rows, read_answers
from torchrda.data.columns import listed
from torchrda.data.labels import fold, label_indices, label_key
from torchrda.data.sheets import Question, id_key, sheet_ids
from torchrda.methods.correction import Correction, fit_correction
from torchrda.runs import folder as folders
from torchrda.runs.batches import column_at, find_batch, where_is
from torchrda.runs.deriving import new_folder
from torchrda.runs.drawing import named_rows, random_order, trained_rows
from torchrda.runs.ledger import Draws, read_ledger, write_ledger
from torchrda.runs.names import short_name, without_paths
from torchrda.runs.notes import noting
from torchrda.runs.record import Record, Saved
from torchrda.runs.reporting import own_metrics
from torchrda.runs.results import write_results
from torchrda.runs.rule import Rule
from torchrda.runs.scored import TableScorer
from torchrda.runs.scorer import Lesson, ModelScorer, Scorer
from torchrda.runs.seen import Seen, batch_code, roughly
from torchrda.runs.watch import some_rows
from torchrda.shift.class_shares import class_factors
from torchrda.shift.findings import finding

FEWEST_LABELS, MOST_LABELS = 2 * SUMMARY_ROWS, 100_000  # a model of fewer would give their rows away


def improve(
    saved: Saved, sheet: Any, new: Any, rule: Rule | None, out: Any, options: ReadOptions, **switches: bool
) -> Saved:
    """See `Run.improve`. The `switches` are `overwrite` and `probabilities`."""
    record, batches = saved.record, read_ledger(saved)
    notes: list[str] = []
    scorer = replace(record.scorer, rule=rule or record.scorer.rule or _own_rule(record.scorer))
    names = {name: getattr(options, name) or getattr(scorer.options, name) for name in ("id", "label")}
    question, reading = Question(scorer.classes, scorer.label_unit), replace(options, **names)
    with noting(notes, show=True):
        batch, place = _batch(saved, new, batches, batch_of(sheet, reading))
        ids, code = sheet_ids(batch), batch_code(batch)
        draws = batches.get(code) or Draws(batch.name, True, 0)
        column = _id_column(saved, place, draws, options.id)
        answers = read_answers(sheet, question, column.values() if column else ids, reading)
        answers.require(options)
        answers = _all_labels(saved, _renamed(answers, column) if column else answers, draws, batch, code)
        rows, places = learnable_rows(answers, batch, code, scorer.known_classes)
        _check_labels(rows, answers, scorer.classes)
        capped = rows if scorer.classes else _capped(scorer, rows, record.bound.max_loss or 0)
    path = folders.anchored(place)
    inputs = [path, folders.anchored(sheet)]
    with new_folder(saved, out, "improved", inputs, overwrite=switches["overwrite"]) as folder:
        scorer = _corrected(scorer, capped, batch, record.bound.max_loss, again=bool(draws.taught))
        seen = _seen(saved, batch, code, places)
        record = replace(record, scorer=scorer, target_name=short_name(batch.name), seen=seen)
        facts = _facts(
            saved, record, len(batch), [without_paths(x, [batch.name, answers.name]) for x in notes]
        )
        facts[folders.TARGET_PATH] = path
        shown: Any = {
            "probabilities": switches["probabilities"] and bool(scorer.classes),
            "gates": draws.gates,
        }
        better = write_results(record, folder, batch, facts, **shown)._replace(target=path or place)
        with warnings.catch_warnings(action="ignore"):  # `ask` will say which rows it leaves out
            fresh = len(random_order(better, batch, code))
        taught = dict(zip((ids[x] for x in places), np.asarray(rows.labels).tolist(), strict=True))
        kept: Any = {"options": draws.options, "gates": draws.gates, "taught": taught}
        write_ledger(better, {code: Draws(batch.name, True, fresh, **kept)})
    return better


def _own_rule(scorer: Scorer) -> Rule | None:
    """An assessed model that need not choose its likeliest class keeps its threshold."""
    if not (isinstance(scorer, TableScorer) and scorer.decision and scorer.decision["differs"]):
        return None
    if (limits := scorer.decision["threshold"]) is None:
        raise ValueError(
            "The assessed model does not always choose its likeliest class, and no one threshold explains "
            "its decisions. Say how the improved model is to decide, with `threshold` or `costs`."
        )
    return Rule({1: round(sum(limits) / 2, 6)}, {})


def _batch(saved: Saved, new: Any, batches: dict[str, Draws], code: str | None) -> tuple[Domain, Any]:
    """The labelled batch, and where it is: `new`, the one of the sheet's `code`, or else the target."""
    if new is not None:
        return saved.record.scorer.read(new, {}, whole=True), new
    draws = batches.get(code or "")
    code = code if draws and code else ""
    return find_batch(saved, draws.options if draws else {}, draws, code), where_is(saved, draws)


def _id_column(saved: Saved, place: Any, draws: Draws, header: Any) -> dict[str, str] | None:
    """The batch's cells under that `header`, if it has them and they are not the run's own ids."""
    if header is None or fold(str(header)) == fold(str(saved.record.scorer.options.id)):
        return None
    return column_at(saved, place, draws.options, str(header))


def _renamed(answers: Answers, column: dict[str, str]) -> Answers:
    """With the run's ids in place of those in the batch's `column`."""
    cells = Counter(map(id_key, column.values()))
    if unclear := [key for key in answers.labels if cells[key] != 1]:
        raise ValueError(
            f"The ids {listed(unclear, 5)} of {answers.name} are not those of exactly one row of the batch. "
            "Correct them, or check `id`."
        )
    own = {id_key(cell): key for key, cell in column.items()}
    return answers._replace(labels={own[key]: label for key, label in answers.labels.items()})


def _all_labels(saved: Saved, answers: Answers, draws: Draws, batch: Domain, code: str) -> Answers:
    """With the labels that the run already has for this batch, and without rows that trained its fit."""
    answers.filled()
    keys, labels = [*map(id_key, sheet_ids(batch))], answers.labels
    # Labels that arrive later may cover other batches too. Row numbers that do not fit are a mistake.
    if (
        answers.batch is None
        and saved.record.scorer.options.id
        and (others := labels.keys() - {*keys}) < labels.keys()
    ):
        if others:
            warnings.warn(
                f"{len(others):,} ids of {answers.name} are not in {batch.name}, and were left out.",
                stacklevel=1,
            )
        labels = {key: x for key, x in labels.items() if key not in others}
    taught = {id_key(name): label for name, label in draws.taught.items()}
    known = taught | {id_key(draws.ids[int(place)]): label for place, label in draws.labels.items()}
    labels = known | {key: known.get(key) if x is None else x for key, x in labels.items()}
    used = {keys[place] for place in np.flatnonzero(trained_rows(saved, batch, code))} - taught.keys()
    if count := len(used & labels.keys()):
        warnings.warn(
            f"{count:,} rows of {answers.name} trained the model already, and were left out.", stacklevel=1
        )
        if not (labels := {key: x for key, x in labels.items() if key not in used}):
            raise ValueError(f"Every row of {answers.name} trained the model already. Label other rows.")
    return answers._replace(labels=labels)


def _check_labels(rows: Domain, answers: Answers, classes: list[Any] | None) -> None:
    if not FEWEST_LABELS <= len(rows) <= MOST_LABELS:
        remedy = "Label more rows" if len(rows) < FEWEST_LABELS else "Give fewer, or fit on them"
        raise ValueError(
            f"Improving takes from {FEWEST_LABELS} to {MOST_LABELS:,} labelled rows that the fit has not "
            f"learned from, but {answers.name} leaves {len(rows):,}. {remedy}."
        )
    drawn = answers.batch is not None and len(rows) == len(answers.filled())
    if classes and not drawn and len(labels := {*map(label_key, np.asarray(rows.labels))}) == 1:
        raise ValueError(
            f"The only class of the model in {answers.name} is {labels.pop()!r}, so it would learn that all "
            f"rows are so. Label rows of every kind, with the classes {listed([*map(str, classes)])}."
        )


def _capped(scorer: Any, rows: Domain, clip: float) -> Domain:
    """One mistyped label would rule a sum of squares. So errors end at Tukey's outer fences, or further."""
    scored, labels = scorer.scored(rows), np.asarray(rows.labels, float)
    now = scorer.correction(scored.scores, scored.rows) if scorer.correction else scored.scores
    errors = labels - now.double().numpy() - scorer.predictor.origin
    low, high = np.quantile(errors, [0.25, 0.75])
    reach = max(3 * (high - low), clip)
    if count := np.count_nonzero(beyond := errors - errors.clip(low - reach, high + reach)):
        cause = f"{count:,} labels of {rows.name} are far from what the others suggest, and were capped."
        warnings.warn(f"{cause} Check them for typing errors.", stacklevel=1)
    return replace(rows, labels=labels - beyond)


def _corrected(scorer: Any, rows: Domain, batch: Domain, clip: float | None, *, again: bool) -> Scorer:
    """If the `rows` include those of its last correction, this one replaces that `again`."""
    start, classes = scorer.correction, scorer.known_classes
    if again:
        start = scorer.lesson.start and Correction.from_state(scorer.lesson.start)
    if classes:
        labels = torch.from_numpy(label_indices(rows.labels, classes))
    else:
        labels = torch.tensor(np.asarray(rows.labels, float) - scorer.predictor.origin)
    some = scorer.scored(batch.take(some_rows(batch)))
    correction, losses = fit_correction(start, scorer.scored(rows), labels, some)
    if classes and isinstance(scorer, ModelScorer) and (weights := scorer.settings.get("class_weight")):
        shares = correction(some.scores, some.rows).softmax(1).mean(0)  # the labels have undone the weights
        correction.bias += class_factors(weights, classes, shares).clamp(min=1e-12).log()
    lesson = Lesson(len(rows), clip and float(losses.clamp(max=clip).mean()), start and start.state_dict())
    return replace(scorer.corrected(correction), lesson=lesson)


def _seen(saved: Saved, batch: Domain, code: str, places: list[int]) -> Seen:
    scorer, none = saved.record.scorer, np.empty(0, np.int64)
    seen, before = saved.record.seen or Seen(none, none, none, "", []), trained_rows(saved, batch, code)
    own, rough, added = scorer.hashes(batch), scorer.hashes(roughly(batch)), np.array(places)[~before[places]]
    return Seen(
        source=seen.source,
        target=np.concatenate([np.setdiff1d(seen.target, own), own]),
        labelled=np.sort(np.concatenate([seen.labelled, own[added], rough[added][(rough != own)[added]]])),
        batch=code,
        places=np.union1d(np.flatnonzero(before), places).astype(int).tolist(),
        ids=np.union1d(seen.ids, named_rows(scorer, batch, places)),
    )


def _facts(saved: Saved, record: Record, count: int, notes: list[str]) -> dict[str, Any]:
    """What the fit guessed about the target is out of date, and so is not repeated."""
    scorer, before = record.scorer, own_metrics(saved) or {}
    assert scorer.lesson
    name = "improved" if isinstance(scorer, ModelScorer) else "assessed"
    found = finding("improved", rows=scorer.lesson.rows)
    rows = {"source": before.get("rows", {}).get("source", 0), "held_out": len(record.held_out.losses)}
    return {
        "task": "classification" if scorer.classes else "regression",
        "adapted": name == "improved",
        "method": before.get("method") or {"name": name, "lam": None, "geometry": None},
        "improved": {"labels": scorer.lesson.rows},
        "rows": rows | {"target": count},
        "decisions": describe([found]),
        "findings": [{"code": found.code, **found.values}],
        "missing_classes": [],
        "warnings": notes,
    }
