"""The figures of an audit, from the labels so far."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from torchrda.bounds.auditing import Audit, Sample, share_interval
from torchrda.bounds.limits import Floats
from torchrda.data.columns import listed
from torchrda.data.labels import label_key
from torchrda.runs.gates import Audited, Gate, judge
from torchrda.runs.ledger import Draws
from torchrda.runs.names import short_name
from torchrda.runs.record import Record


@dataclass(frozen=True, kw_only=True)
class AuditResult(Audit):
    """A run's `Audit` of one batch. Its `verdict` and `more_labels` are about all of its gates together.

    Attributes:
        batch, population: The name of the batch, and the number of its rows that the limits are about.
        gates: For the tolerance and each least recall or precision: the `measure`, its `label`, what it
            `needs`, its `value`, `low` and `high`, its `rows`, its `verdict` and `more_labels`.
        classes: For each class its `label`, `recall` and `precision`, each with a `value`, `low`, `high` and
            its `rows`. Unless a gate gives them, the limits are Clopper and Pearson's, for a single look.
        guess_error, commonest: The error on the labelled rows of always answering with their commonest class,
            or their median; and that answer.
        gain: By how much the error is lower than the source-only model's: its `value`, `low` and `high`, and
            the `rows` on which the two differ. None if the model is that one.
        by, groups: The column that was asked for. For each of its values the `group`, its `rows`, `error`,
            `low`, `high`, `gates` and `verdict`, with the highest lower limit first.
    """

    batch: str
    population: int
    gates: list[dict[str, Any]]
    classes: list[dict[str, Any]]
    guess_error: float
    commonest: Any
    gain: dict[str, Any] | None
    by: str | None
    groups: list[dict[str, Any]]


def result_of(record: Record, draws: Draws, gates: list[Gate], by: str | None, groups: Any) -> AuditResult:
    labels = [draws.labels.get(str(place)) for place in range(draws.audited)]
    scorer, delta, clip = record.scorer, record.bound.delta, record.bound.max_loss
    labels = labels if scorer.unknown is None else _as_unknown(labels, scorer.classes or [])
    given, predictions = [x for x in labels if x is not None], draws.predictions[: len(labels)]
    keys = [np.array([*map(label_key, each)], object) for each in (labels, predictions)]
    sample = Sample(_losses(predictions, labels, clip), draws.population, draws.looks[0], delta, clip is None)
    judged = judge(gates, rows := Audited(sample, clip or 1, *keys))
    classes = _by_class(scorer.classes, labels, [*zip(*keys, strict=True)], delta) if scorer.classes else []
    for each, gate in product(classes, judged["gates"]):  # one interval for each figure
        if gate["measure"] != "error" and gate["label"] == each["label"]:
            each[gate["measure"]] |= {"low": gate["low"], "high": gate["high"]}
    if clip:
        commonest = float(np.median(given))
    else:
        common = Counter(map(label_key, given)).most_common(1)[0][0]
        commonest = next(each["label"] for each in classes if label_key(each["label"]) == common)
    tolerance = next((each.needs for each in gates if each.measure == "error"), None)
    sample = sample if tolerance is None else replace(sample, delta=delta / len(gates))
    error: Any = vars(sample.audit(clip or 1)) | judged | {"tolerance": tolerance}
    return AuditResult(
        **error,
        batch=short_name(draws.name),
        population=draws.population,
        classes=classes,
        guess_error=(clip or 1) * float(_losses([commonest] * len(given), given, clip).mean()),
        commonest=commonest,
        gain=_gain(draws, labels, clip, delta),
        by=by,
        groups=[] if groups is None else _by_group(groups, gates, rows, sample),
    )


def _losses(predictions: list[Any], labels: list[Any], clip: float | None) -> Floats:
    """From 0 to 1, and NaN where a label is None. A regression has a `clip`."""
    if clip:
        return np.minimum(np.abs(np.array(predictions, float) - np.array(labels, float)) / clip, 1)
    pairs = zip(predictions, labels, strict=True)
    return np.array([np.nan if y is None else label_key(x) != label_key(y) for x, y in pairs], float)


def _gain(draws: Draws, labels: list[Any], clip: float | None, delta: float) -> dict[str, Any] | None:
    """The rows on which the two models differ are a random sample of all such rows, and only they count."""
    if len(draws.baseline) < len(labels):
        return None
    ours, theirs = draws.predictions[: len(labels)], draws.baseline[: len(labels)]
    gains, differ = (
        _losses(theirs, labels, clip) - _losses(ours, labels, clip),
        _losses(ours, theirs, clip) > 0,
    )
    drawn = gains if draws.differing is None else gains[differ]
    count = draws.population if draws.differing is None else max(draws.differing, len(drawn))
    scaled = (0.5 + drawn / (2 * draws.reach or 1)).clip(0, 1)
    limits = Sample(scaled, count, 0, delta, binary=False).limits()
    low, high = ((clip or 1) * draws.reach * count / draws.population * (2 * x - 1) + 0.0 for x in limits)
    value = np.clip((clip or 1) * np.nanmean(gains), low, high)
    return {"value": float(value), "low": low, "high": high, "rows": int(differ.sum())}


def _by_group(groups: np.ndarray, gates: list[Gate], rows: Audited, sample: Sample) -> list[dict[str, Any]]:
    found = []
    for group in sorted({*groups}):
        among = (groups == group).astype(float)
        own, judged = replace(sample, counted=among).audit(rows.max_loss), judge(gates, rows, among)
        figures = {name: getattr(own, name) for name in ("rows", "error", "low", "high")}
        found.append({"group": group, **figures, "gates": judged["gates"], "verdict": judged["verdict"]})
    return sorted(found, key=lambda each: (-each["low"], -each["error"]))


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
