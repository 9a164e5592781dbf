"""Auditing a run by a filled sheet."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np

from torchrda.data import ReadOptions
from torchrda.data.answers import Answers, read_answers
from torchrda.data.columns import category_text, listed
from torchrda.data.labels import label_key
from torchrda.data.sheets import Question, id_key
from torchrda.runs.audit_result import AuditResult, result_of
from torchrda.runs.batches import batch_column
from torchrda.runs.folder import METRICS, write_json
from torchrda.runs.gates import Gate
from torchrda.runs.handing_out import audit_flags
from torchrda.runs.ledger import Draws, ledger
from torchrda.runs.record import Saved
from torchrda.runs.reporting import names_of, own_metrics, renew_report

MOST_GROUPS = 50


def audit(
    saved: Saved, sheet: Any, gates: list[Gate], by: str | None, options: ReadOptions
) -> tuple[AuditResult, Draws]:
    """See `Run.audit`."""
    record = saved.record
    question = Question(record.scorer.classes, record.scorer.label_unit)
    with ledger(saved) as batches:
        answers = read_answers(sheet, question, (x for each in batches.values() for x in each.ids), options)
        code = _batch_of(answers, batches)
        _enter(answers, draws := batches[code])
        draws.gates = audit_flags(gates, by, draws.gates)
        groups = None if by is None else _groups_of(saved, draws, code, answers, by)
        result = result_of(record, draws, gates, by, groups)
        if metrics := own_metrics(saved):  # a checkpoint alone has none, and no report
            if draws.is_target:
                metrics["audit"] = asdict(result)
            else:
                metrics.setdefault("batch_audits", {})[code] = asdict(result)
            own = next((each for each in batches.values() if each.is_target), None)
            names = names_of(saved.place, sheet if draws is own else None, gates=own.gates if own else ())
            renew_report(record, saved.folder, metrics, names)
            write_json(saved.folder / METRICS, metrics)
    return result, draws


def _batch_of(answers: Answers, batches: dict[str, Draws]) -> str:
    """The batch from which all of the sheet's rows were drawn."""
    strays = {
        code: sorted(answers.labels.keys() - set(map(id_key, draws.ids)))
        for code, draws in batches.items()
        if answers.batch in (None, code)
    }
    fitting = [code for code in strays if not strays[code]]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise ValueError(f"{answers.name} fits several batches. Restore its last column, which tells which.")
    if answers.labels.keys() & {id_key(x) for draws in batches.values() for x in draws.taught}:
        raise ValueError(
            f"Rows of {answers.name} trained the model, and so cannot test it. Ask this run for a new sheet."
        )
    which = f"the id {listed(min(strays.values(), key=len), 5)}" if strays else "these rows"
    raise ValueError(
        f"This run did not draw {which} of {answers.name} for an audit. An audit takes only rows that its "
        "run drew at random: none that were picked by hand or for training, and none that trained the "
        "model. Correct the ids, or ask this run for a sheet."
    )


def _enter(answers: Answers, draws: Draws) -> None:
    """Add a sheet's labels. The audit then covers every row up to that sheet's end, also deleted ones."""
    places = {id_key(each): place for place, each in enumerate(draws.ids)}
    given = {str(places[key]): label for key, label in answers.filled().items()}
    if changed := [x for x in given if label_key(draws.labels.get(x, given[x])) != label_key(given[x])]:
        ids = listed([draws.ids[int(place)] for place in changed], 5)
        warnings.warn(f"The labels of {ids} differ from an earlier sheet's, and replace them.", stacklevel=4)
    draws.labels |= given
    last = max(places[key] for key in answers.labels)
    draws.looks.append(max(draws.audited, min(end for end in draws.ends if end > last)))


def _groups_of(saved: Saved, draws: Draws, code: str, answers: Answers, by: str) -> np.ndarray:
    """The value of the column `by` for each audited row: from the batch or, failing that, from the sheet."""
    cells = batch_column(saved, draws, code, by)
    if cells is None and (cells := answers.column(by)) is None:
        raise ValueError(
            f"Neither {answers.name} nor the batch, as far as it can be read, has a column {by!r}. Check "
            "`by`, or add such a column to the sheet."
        )
    if lacking := [each for each in draws.ids[: draws.audited] if id_key(each) not in cells]:
        raise ValueError(
            f"Only the sheet has the column {by!r}, and it lacks the audited rows {listed(lacking, 3)}. "
            "Paste all sheets of this batch into one."
        )
    groups = np.array([category_text(cells[id_key(each)]) for each in draws.ids[: draws.audited]], object)
    if (count := len({*groups})) > MOST_GROUPS:
        raise ValueError(
            f"The column {by!r} has {count:,} values in the audited rows, over the limit of {MOST_GROUPS}. "
            "Add a column with fewer, such as bands of age, to the sheet."
        )
    return groups
