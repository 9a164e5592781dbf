"""What a run's figures mean for a decision, in sentences. The page and the summary both say this."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

_POOR_RECALL = 0.5
_NAMED = 3  # classes
_MANY_LABELS = 3000
_HELD_OUT = "the held-out source rows"
_ASK = "`torchrda ask` draws them, and `torchrda audit` then measures the error with no assumption."


def amount(value: float, bound: Mapping[str, Any], side: str | None = None) -> str:
    """A loss in the unit of this `bound`. A limit is rounded "up" or "down", so that it stays true."""
    exact, rounding = Decimal(f"{value:.12g}"), {"up": ROUND_CEILING, "down": ROUND_FLOOR}.get(side or "")
    if bound["loss"] == "error rate":
        return f"{exact.quantize(Decimal('0.001'), rounding):.1%}"
    return f"{float(Context(3, rounding).plus(exact)):,g}"


def measure_of(metrics: Mapping[str, Any]) -> Mapping[str, Any]:
    """What has the `loss`, `delta` and `groups` of a run's figures. Without a target there is no bound."""
    return metrics["bound"] or metrics["held_out"]


def is_poor(recall: Mapping[str, Any]) -> bool:
    """Whether the model misses most rows of a class."""
    return recall["value"] is not None and recall["value"] < _POOR_RECALL


def concerns(metrics: Mapping[str, Any]) -> list[str]:
    """What a low error can hide: by the audit, and where that is silent by the held-out source rows."""
    audit, bound = metrics.get("audit"), measure_of(metrics)
    if not (measured := audit or metrics.get("held_out")):
        return []
    where, found = "the audited rows" if audit else _HELD_OUT, []
    error = audit["error"] if audit else metrics["source_error"]
    if error >= measured["guess_error"] > 0 and not measured.get("blank"):  # blanks count only as its errors
        guess = "the commonest class" if bound["loss"] == "error rate" else "the median"
        least = amount(measured["guess_error"], bound)
        found.append(
            f"On {where} the model is no better than always guessing {guess}, whose error is {least}."
        )
    # The model is meant to overlook a class that the target lacks.
    absent = metrics.get("missing_classes", ())
    held_out = [x for x in metrics.get("held_out", {}).get("classes", ()) if x["label"] not in absent]
    found += _missed(audit["classes"] if audit else held_out, where)
    if audit:  # it may have met too few rows of a rare class to say anything
        recalls = {each["label"]: each["recall"] for each in audit["classes"]}
        known = [x for x, recall in recalls.items() if is_poor(recall) or recall["low"] >= _POOR_RECALL]
        found += _missed([each for each in held_out if each["label"] not in known], _HELD_OUT)
    return found


def _missed(classes: Any, where: str) -> list[str]:
    """Among many classes with a row or two each, some are missed by chance. So the clearest come first."""
    poor = sorted((x for x in classes if is_poor(x["recall"])), key=lambda each: each["recall"]["high"])
    named = ("{value:.0%} of {0!r} (n = {rows:,})".format(x["label"], **x["recall"]) for x in poor[:_NAMED])
    more = f", and under half of {len(poor) - _NAMED} more" if poor[_NAMED:] else ""
    return [f"On {where} the model finds only {', '.join(named)}{more}."] if poor else []


def next_step(metrics: Mapping[str, Any]) -> str:
    """What to do now. Commands stand in backticks."""
    audit, bound = metrics.get("audit"), measure_of(metrics)
    if audit is None and metrics["bound"] is None:
        step = "`torchrda adapt` makes a model for it, and needs no source rows."
        if not metrics["can_adapt"]:
            step = (
                "fit again with it as the target and `source_only` off. This kind of model cannot adapt "
                "without the source's rows, so keep them."
            )
        return (
            f"When the first batch comes, {step} To use this model as it is, `torchrda predict` labels a "
            "batch, and `torchrda certify` bounds the error on it."
        )
    if audit is None:
        if bound.get("alarms") or bound["vacuous"]:
            return f"Label 60 target rows before you rely on this model. {_ASK}"
        if bound["value"] >= metrics.get("held_out", {}).get("guess_error", math.inf):
            return f"The bound cannot show that the model beats guessing, so label 60 target rows. {_ASK}"
        return (
            f"If an error of up to {amount(bound['value'], bound, 'up')} is acceptable and the assumption is "
            f"plausible, use the model. To be sure, or for a tighter figure, label 60 target rows. {_ASK}"
        )
    if audit["verdict"] == "holds":
        caveat = ", if its weak points are acceptable" * bool(concerns(metrics))
        return f"Use the model on these rows{caveat}. Audit again when the data change."
    if audit["verdict"] == "fails" and metrics.get("method", {}).get("name") == "assessed":
        return (
            "Do not use the model as it is. Retrain it, with these labels too, and assess it on other rows."
        )
    if audit["verdict"] == "fails":
        source = " That needs the source's rows." * ("history" in metrics)
        return (
            "Do not use the model as it is. Train on the labels that you now have, by giving the sheet to "
            f"`torchrda fit` as the labelled target.{source} Then audit the new model on fresh rows."
        )
    if audit["blank"]:
        return f"Fill in the {audit['blank']:,} rows that are blank or missing, and audit the sheet again."
    if audit["verdict"] == "undecided" and audit["more_labels"] > _MANY_LABELS:
        return (
            "The measured error is so near the tolerance that thousands more labels may not decide. Ask for "
            "more rows to see whether it stays there, or improve the model."
        )
    if audit["verdict"] == "undecided":
        return f"Ask for about {audit['more_labels']:,} more rows of the same batch, and audit them too."
    return (
        f"If an error of up to {amount(audit['high'], bound, 'up')} is acceptable, use the model. For a "
        "verdict, give `torchrda audit` a tolerance. For a narrower range, ask for more rows."
    )
