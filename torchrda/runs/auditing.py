"""Auditing a run by a filled sheet."""

import math
import warnings
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from torchrda.bounds.auditing import Audit, Sample, share_interval
from torchrda.data import ReadOptions
from torchrda.data.answers import Answers, read_answers
from torchrda.data.columns import listed
from torchrda.data.labels import label_key
from torchrda.data.sheets import Question, id_key
from torchrda.runs.folder import METRICS, write_json
from torchrda.runs.ledger import Draws, ledger
from torchrda.runs.names import short_name
from torchrda.runs.record import Record, Saved
from torchrda.runs.reporting import own_metrics, renew_report


@dataclass(frozen=True, kw_only=True)
class AuditResult(Audit):
    """A run's `Audit` of one batch.

    Attributes:
        batch, population: The name of the batch, and the number of its rows that the limits are about.
        classes: For each class its `label`, `recall` and `precision`, each with a `value`, `low`, `high` and
            its `rows`. These are Clopper and Pearson's intervals, each for itself and for a single look.
        guess_error: The error on the labelled rows of always guessing their commonest class, or median.
    """

    batch: str
    population: int
    classes: list[dict[str, Any]]
    guess_error: float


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


def audit(saved: Saved, sheet: Any, tolerance: float | None, options: ReadOptions) -> AuditResult:
    """See `Run.audit`."""
    record = saved.record
    check_tolerance(tolerance, record.bound.max_loss)
    question = Question(record.scorer.classes, record.scorer.label_unit)
    with ledger(saved) as batches:
        answers = read_answers(sheet, question, (x for each in batches.values() for x in each.ids), options)
        code = _batch_of(answers, batches)
        _enter(answers, draws := batches[code])
        result = _result(record, draws, tolerance)
        if metrics := own_metrics(saved):  # a checkpoint alone has none, and no report
            if draws.is_target:
                metrics["audit"] = asdict(result)
            else:
                metrics.setdefault("batch_audits", {})[code] = asdict(result)
            renew_report(record, saved.folder, metrics)
            write_json(saved.folder / METRICS, metrics)
    return result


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


def _result(record: Record, draws: Draws, tolerance: float | None) -> AuditResult:
    labels = [draws.labels.get(str(place)) for place in range(draws.audited)]
    scorer, predictions = record.scorer, draws.predictions[: len(labels)]
    delta, unit = record.bound.delta, record.bound.max_loss or 1
    if scorer.classes is None:
        truth, classes = np.array(labels, float), []
        losses, guesses = (
            np.minimum(np.abs(x - truth) / unit, 1) for x in (predictions, np.nanmedian(truth))
        )
        guess_error = float(np.nanmean(guesses))
    else:
        labels = labels if scorer.unknown is None else _as_unknown(labels, scorer.classes)
        pairs = [(label_key(x), label_key(y)) for x, y in zip(labels, predictions, strict=True)]
        losses = np.array([float(truth != guess) if truth else np.nan for truth, guess in pairs])
        classes = _by_class(scorer.classes, labels, pairs, delta)
        sizes = Counter(truth for truth, _ in pairs if truth)
        guess_error = 1 - max(sizes.values()) / sizes.total()
    sample = Sample(losses, draws.population, draws.looks[0], delta, binary=scorer.classes is not None)
    return AuditResult(
        **vars(sample.audit(unit, tolerance)),
        batch=short_name(draws.name),
        population=draws.population,
        classes=classes,
        guess_error=unit * guess_error,
    )


def _as_unknown(labels: list[Any], classes: list[Any]) -> list[Any]:
    """A label that names none of the `classes` stands for the last of them, which is the unknown one."""
    keys = {"", *map(label_key, classes)}
    if new := list(dict.fromkeys(each for each in labels if label_key(each) not in keys)):
        cause = f"The model has no class {listed(new, 5)}, so {classes[-1]!r} is right for those rows."
        warnings.warn(f"{cause} If a label is misspelt, correct it and audit again.", stacklevel=5)
    return [each if label_key(each) in keys else classes[-1] for each in labels]


def _by_class(classes: list[Any], labels: list[Any], pairs: list[tuple[str, str]], delta: float) -> list[Any]:
    """Each pair holds the keys of a row's label, which is empty if it is blank, and of its prediction."""
    names = {label_key(each): each for each in classes}
    if new := {label_key(each): each for each in labels if each is not None and label_key(each) not in names}:
        cause = f"The model has no class {listed([*new.values()], 5)}, so those rows count as errors."
        warnings.warn(f"{cause} If a label is misspelt, correct it and audit again.", stacklevel=5)
    both, true, guessed = Counter(pairs), Counter(x for x, _ in pairs), Counter(y for _, y in pairs)
    found = []
    for key, name in (names | new).items():
        hits, open_hits = both[key, key], both["", key]
        recall = share_interval(hits, true[key] - hits, open_hits, true[""] - open_hits, delta)
        precision = share_interval(hits, guessed[key] - hits - open_hits, open_hits, open_hits, delta)
        found.append({"label": name, "recall": recall, "precision": precision})
    return found
