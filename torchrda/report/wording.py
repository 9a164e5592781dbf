"""A run's figures in sentences. The page and the commands' summaries both say these."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

Figures = Mapping[str, Any]

_POOR_RECALL, _ENOUGH_ROWS = 0.5, 10
_NAMED = 3  # classes or groups
_LISTED = 6  # classes
_HELD_OUT = "the held-out source rows"
_RATE = {"loss": "error rate"}
MOVED = 0.1  # the least shift of a column that is worth a word
_GAPS = 0.05  # and the least change in its share of gaps
VERDICTS = {"holds": "holds", "fails": "fails", "undecided": "is undecided"}


def amount(value: float, bound: Figures, side: str | None = None) -> str:
    """A loss in the unit of this `bound`. A limit is rounded "up" or "down", so that it stays true."""
    exact, rounding = Decimal(f"{value:.12g}"), {"up": ROUND_CEILING, "down": ROUND_FLOOR}.get(side or "")
    if bound["loss"] == "error rate":
        return f"{exact.quantize(Decimal('0.001'), rounding):.1%}"
    return f"{float(Context(3, rounding).plus(exact)):,g}"


def measure_of(metrics: Figures) -> Figures:
    """What has the `loss`, `delta` and `groups` of a run's figures. Without a target there is no bound."""
    return metrics["bound"] or metrics["held_out"]


def span(figures: Figures, bound: Figures = _RATE) -> str:
    """From its `low` to its `high`."""
    return f"{amount(figures['low'], bound, 'down')} to {amount(figures['high'], bound, 'up')}"


def rows(figures: Figures) -> str:
    return f"{figures['rows']:,} row{'s' * (figures['rows'] != 1)}"


def quoted(name: Any) -> str:
    """A user's name for something, shortened."""
    return repr(text if len(text := str(name)) <= 40 else text[:39] + "…")


def question(metrics: Figures) -> str:
    """What the model predicts, and how it decides."""
    if not (about := metrics.get("predicts")):
        return ""
    classes, column = about["classes"], about["column"] and quoted(about["column"])
    if not classes:
        unit = f", in the unit {quoted(about['unit'])}" if about["unit"] else ""
        return f"The model predicts {f'the number {column}' if column else 'a number'}{unit}."
    names = [*map(quoted, classes[:_LISTED]), *[f"{len(classes) - _LISTED:,} more"] * bool(classes[_LISTED:])]
    text = f"The model predicts {column or 'a class'}: {', '.join(names[:-1])} or {names[-1]}."
    for label, least in (rule := metrics.get("rule") or {}).get("threshold", {}).items():
        text += f" It answers {quoted(label)} from a probability of {100 * least:.4g}% on."
    if costs := rule.get("costs"):
        named = ", ".join(f"{cost:g} for {quoted(label)}" for label, cost in [*costs.items()][:_LISTED])
        text += f" It gives the answer of the least expected cost, where a missed row costs {named}."
    return text


def guess(figures: Figures, bound: Figures) -> str:
    """The constant answer to which a model is compared, as in "always answering 'No'"."""
    if bound["loss"] != "error rate":
        return "always answering with the median"
    answer = quoted(figures["commonest"]) if "commonest" in figures else "with the commonest class"
    return f"always answering {answer}"


def gate_name(gate: Figures, bound: Figures) -> str:
    """What it asks for."""
    if gate["measure"] == "error":
        return f"An error of at most {amount(gate['needs'], bound)}"
    return f"A {gate['measure']} of at least {amount(gate['needs'], _RATE)} for {quoted(gate['label'])}"


def gate_figures(gate: Figures, bound: Figures) -> str:
    """What the audit found for it."""
    if gate["value"] is None:
        return "no such rows yet"
    bound = bound if gate["measure"] == "error" else _RATE
    return f"{amount(gate['value'], bound)} on {rows(gate)}, within {span(gate, bound)}"


def gain(audit: Figures, metrics: Figures) -> str:
    """Whether adapting, or the labels, helped."""
    if not (found := audit.get("gain")):
        return ""
    bound, what = measure_of(metrics), "Adapting with labels" if "improved" in metrics else "Adapting"
    other = "your model as it came" if is_assessed(metrics) else "the source-only model"
    if found["low"] == found["high"] == 0:
        return f"{what} made no difference: the error is that of {other}."
    verdict = f"{what} helped" if found["low"] > 0 else f"{what} did harm"
    if found["low"] <= 0 <= found["high"]:
        verdict = f"These labels cannot tell whether {what.lower()} helped"
    unit, changes = " points" * (bound["loss"] == "error rate"), []
    for name, side in ("value", None), ("high", "down"), ("low", "up"):
        text = amount(0.0 - found[name], bound, side).removesuffix("%")
        changes.append(text.replace("-", "−") if text.startswith("-") else f"+{text}")
    return (
        f"{verdict}. Against {other}, the error changes by {changes[0]}{unit}, within {changes[1]} to "
        f"{changes[2]}. The two differ on {found['rows']:,} of the audited rows."
    )


def column_side(side: Figures) -> tuple[str, str]:
    """How a column is distributed in one domain: a figure, and what goes with it."""
    if "category" in side:
        name = "rare or new values" if side["category"] is None else quoted(side["category"])
        return f"{side['share']:.0%}", name
    if side["median"] is None:
        return "", "hardly any values"
    size = max(abs(side["low"]), abs(side["high"])) / (side["high"] - side["low"] or 1e300)
    digits = min(2 + len(str(int(size))), 12)  # enough to tell the two ends apart
    low, median, high = (f"{float(f'{side[x]:.{digits}g}'):.12g}" for x in ("low", "median", "high"))
    return median, f"{low} to {high}"


def gaps_changed(column: Figures) -> bool:
    return abs(column["source"]["gaps"] - column["target"]["gaps"]) >= _GAPS


def moved_columns(metrics: Figures) -> str:
    """The most shifted columns, and the largest changes in gaps."""
    columns = metrics.get("columns") or ()
    names = [f"{quoted(x['name'])} ({x['shift']:.0%})" for x in columns[:_NAMED] if x["shift"] >= MOVED]
    text = [f"The columns that moved most are {', '.join(names)}."] * bool(names)
    gaps = sorted(
        filter(gaps_changed, columns), key=lambda x: -abs(x["source"]["gaps"] - x["target"]["gaps"])
    )
    if changes := [
        f"from {x['source']['gaps']:.0%} to {x['target']['gaps']:.0%} in {quoted(x['name'])}" for x in gaps
    ]:
        text.append(f"The share of gaps went {', '.join(changes[:_NAMED])}.")
    return " ".join(text)


def is_assessed(metrics: Figures) -> bool:
    return metrics.get("method", {}).get("name") == "assessed"


def standing_decisions(metrics: Figures) -> list[str]:
    """The fit's guess at the class shares is left out once an alarm or an audit may say otherwise."""
    if not (metrics["decisions"] and (metrics.get("alarms") or metrics.get("audit"))):
        return metrics["decisions"]
    guesses = [place for place, x in enumerate(metrics.get("findings", ())) if x["code"] == "class_shares"]
    return [each for place, each in enumerate(metrics["decisions"]) if place not in guesses]


def is_poor(share: Figures) -> bool:
    """Whether a recall or precision is below a half, on enough rows to say so."""
    enough = share["rows"] >= _ENOUGH_ROWS or share["high"] < _POOR_RECALL
    return enough and share["value"] is not None and share["value"] < _POOR_RECALL


def is_worse(group: Figures, audit: Figures) -> bool:
    """Whether a group fails a gate, or clearly errs more often than all audited rows do."""
    return group["verdict"] == "fails" or group["low"] > audit["error"]


def no_better(error: float, figures: Figures) -> bool:
    """Whether an `error` is that of guessing, or more. Blank rows count only against the model."""
    return error > 0 and error >= figures["guess_error"] and not figures.get("blank")


def concerns(metrics: Figures) -> list[str]:
    """What a low error can hide: by the audit, and where that is silent by the held-out source rows."""
    audit, bound, found = metrics.get("audit"), measure_of(metrics), []
    source = {} if "improved" in metrics else metrics.get("held_out", {})  # else it scored another model
    # The model is meant to overlook a class that the target lacks.
    held_out = [x for x in source.get("classes", ()) if x["label"] not in metrics.get("missing_classes", ())]
    if not audit:
        if source and no_better(metrics["source_error"], source):
            found.append(f"On {_HELD_OUT} the model errs as much as {guess(source, bound)}, or more.")
        return found + _missed(held_out, _HELD_OUT)
    found += _missed(audit["classes"], "the audited rows")
    recalls = {each["label"]: each["recall"] for each in audit["classes"]}
    known = [x for x, recall in recalls.items() if recall["rows"] >= _ENOUGH_ROWS or is_poor(recall)]
    known += [x for x, recall in recalls.items() if recall["low"] >= _POOR_RECALL]
    found += _missed([each for each in held_out if each["label"] not in known], _HELD_OUT)
    for group in [each for each in audit.get("groups", ()) if is_worse(each, audit)][:_NAMED]:
        where = f"Where {quoted(audit['by'])} is {quoted(group['group']) if group['group'] else 'blank'}"
        failed = ", and a gate fails" * (group["verdict"] == "fails")
        found.append(f"{where}, the error is {amount(group['error'], bound)} on {rows(group)}{failed}.")
    return found


def _missed(classes: Any, where: str) -> list[str]:
    """The clearest come first."""
    poor = sorted((x for x in classes if is_poor(x["recall"])), key=lambda each: each["recall"]["high"])
    text = "{value:.0%} of the {rows:,} rows of the class {0}"
    named = (text.format(quoted(x["label"]), **x["recall"]) for x in poor[:_NAMED])
    more = f", and under half of {len(poor) - _NAMED} more classes" if poor[_NAMED:] else ""
    return [f"On {where} the model finds only {', '.join(named)}{more}."] if poor else []
