"""The verdict on a run, and what to do next. One function decides both, so that they always agree."""

import math
import shlex
from typing import Literal, NamedTuple

from torchrda.report.wording import Figures, amount, concerns, guess, is_assessed, measure_of, no_better, span

AUDIT_ROWS, MOST_ROWS = 60, 10_000  # of a sheet by default, and of a whole audit
_MANY_LABELS = 3000


class Names(NamedTuple):
    """The words of the next commands. `batch` is None for the run's own target, and `gates` are flags."""

    run: str = "RUN"
    sheet: str = "SHEET"
    batch: str | None = None
    gates: tuple[str, ...] = ()
    new_sheet: str = "sheet.csv"
    new_run: str = "NEW_RUN"

    def labelling(self, rows: int | None = None) -> list[str]:
        more = ["--rows", str(rows)] if rows else []
        ask = _command("ask", self.run, *filter(None, [self.batch]), *more, "--out", self.new_sheet)
        return [ask, _command("audit", self.run, self.new_sheet, *self.gates)]


class Advice(NamedTuple):
    """The `verdict` and its `reason`; the next `step` and its `commands`. Only labels can make it good."""

    tone: Literal["good", "plain", "bad"]
    verdict: str
    reason: str
    step: str
    commands: list[str]


def advise(metrics: Figures, names: Names) -> Advice:
    if audit := metrics.get("audit"):
        return _after_audit(audit, metrics, names)
    return _without_labels(metrics, names) if metrics["bound"] else _without_target(metrics, names)


def _without_target(metrics: Figures, names: Names) -> Advice:
    source = metrics["held_out"]
    reason = f"On held-out source rows the error is {amount(metrics['source_error'], source)}."
    step, command = "adapt the model to it. That needs no source rows.", _command("adapt", names.run, "BATCH")
    if not metrics["can_adapt"]:
        step = "fit again with it. This kind of model cannot adapt without the source's rows, so keep them."
        settings = "--model.source_only", "false", "--data.target", "BATCH"
        command = _command("fit", "--config", f"{names.run}/config.yaml", *settings)
    step = (
        f"When the first batch comes, {step} To use this model as it is, `torchrda predict` labels a batch, "
        "and `torchrda certify` bounds the error on it."
    )
    return Advice("plain", "There is no target yet", reason + _beside(source, source), step, [command])


def _without_labels(metrics: Figures, names: Names) -> Advice:
    bound, source = metrics["bound"], metrics.get("held_out")
    label = f"Have {AUDIT_ROWS} random rows labelled. One command writes a sheet, and the next audits it."
    limit, beside = amount(bound["value"], bound, "up"), _beside(source, bound, " in the source")
    if improved := metrics.get("improved"):
        reason = f"It has learned from {improved['labels']:,} labelled rows. Only other rows can test it."
        if metrics["rows"]["target"] - improved["labels"] < AUDIT_ROWS:
            reason, names = f"{reason} This batch has too few left.", names._replace(batch="NEW_BATCH")
        return Advice("plain", "Audit the improved model before you use it", reason, label, names.labelling())
    if codes := {each["code"] for each in bound.get("alarms", ())}:
        if codes == {"too_few_rows"}:
            verdict, reason = "Too few rows to judge this model", "They show a sign that may be mere chance."
            return Advice("plain", verdict, reason, label, names.labelling())
        reason = "An alarm suggests that the error may be higher than the source's rows can show."
        return Advice(
            "bad", "Do not rely on this model until it is audited", reason, label, names.labelling()
        )
    reason = f"The error is at most {limit}, if the assumption below holds.{beside}"
    if bound["vacuous"] or bound["value"] >= (source or {}).get("guess_error", math.inf):
        reason = "No useful limit can be put on its error without them." if bound["vacuous"] else reason
        verdict = "Only labels can show whether this model is good enough"
        return Advice("bad" if bound["vacuous"] else "plain", verdict, reason, label, names.labelling())
    step = f"Use the model if you accept that error and the assumption. To be sure, go on as follows. {label}"
    return Advice("plain", "The model is usable, if an assumption holds", reason, step, names.labelling())


def _after_audit(audit: Figures, metrics: Figures, names: Names) -> Advice:
    bound, verdict, gates = measure_of(metrics), audit["verdict"], audit.get("gates", ())
    reason = f"The audit finds an error of {span(audit, bound)}.{_beside(audit, bound)}"
    by_class = [each for each in gates if each["measure"] != "error"]  # these can justify a high error
    constant = any(each["precision"]["rows"] == audit["rows"] for each in audit["classes"])
    improve = _command(
        "improve", names.run, names.sheet, *filter(None, [names.batch]), "--out", names.new_run
    )
    if verdict == "fails" or (no_better(audit["error"], audit) and (constant or not by_class)):
        title = {
            "fails": "Do not use this model: it fails the audit",
            "holds": "Your gates hold, but the model does no better than guessing",
        }.get(verdict, "Do not use this model: it does no better than guessing")
        step = "Improve it with the labels that you now have, which needs no source rows."
        return Advice("bad", title, reason, step + _threshold_hint(by_class, metrics), [improve])
    export = [] if is_assessed(metrics) else [_command("export", names.run, "--out", "model.onnx")]
    beats, weak = audit["high"] < audit["guess_error"], concerns(metrics)
    if verdict == "holds":
        step = f"Use the model on these rows{', if you accept its weak points' * bool(weak)}."
        title = "The model passes the audit, but has weak points" if weak else "The model passes the audit"
        tone: Literal["good", "plain"] = "good" if (beats or by_class) and not weak else "plain"
        return Advice(tone, title, reason, f"{step} Audit again when the data change.", export)
    if audit["blank"]:
        step = f"Fill in the {audit['blank']:,} rows that are blank or missing, and audit the sheet again."
        command = _command("audit", names.run, names.sheet, *names.gates)
        return Advice("plain", "The audit is not finished", reason, step, [command])
    if verdict is None and beats:
        step = "Use the model if that error is acceptable. For a verdict, audit again with `--tolerance`."
        return Advice("plain", "The model beats guessing", reason, step, export)
    left = min(audit["population"], MOST_ROWS) - audit["rows"]
    if not left:
        step = "No row of this batch is left to audit. Audit a new batch."
        return Advice(
            "plain", "These rows cannot decide", reason, step, [_command("ask", names.run, "BATCH")]
        )
    if verdict is None:
        title, step = "The audit cannot yet show that the model beats guessing", "Have more rows labelled."
        return Advice("plain", title, reason, step, names.labelling(min(audit["rows"], left)))
    step = f"Have about {(more := audit['more_labels']):,} more rows labelled, and audit them too."
    if more >= left:
        step = f"It may take {left:,} more rows, which is all that are left. Have them labelled and audited."
    if more > _MANY_LABELS:
        more = audit["rows"]
        step = (
            "A figure is so near its gate that thousands more labels may not decide. See if it stays there."
        )
    if any(map(_is_missed, gates)):
        step += f" So far the model misses a gate, so you may prefer to improve it first: `{improve}`."
    return Advice("plain", "More labels are needed to decide", reason, step, names.labelling(min(more, left)))


def _is_missed(gate: Figures) -> bool:
    if gate["value"] is None:
        return False
    return gate["value"] > gate["needs"] if gate["measure"] == "error" else gate["value"] < gate["needs"]


def _threshold_hint(gates: list[Figures], metrics: Figures) -> str:
    """For a recall or precision that fails, unless another one pulls the other way."""
    if len(failed := [each for each in gates if each["verdict"] == "fails"]) != 1:
        return ""
    measure, label, rule = failed[0]["measure"], str(failed[0]["label"]), metrics.get("rule")
    way, end = ("lower", 0) if measure == "recall" else ("higher", 1)
    hint = f" A {way} threshold for that class raises its {measure}"
    if (now := rule.get("threshold", {}).get(label) if rule else 0.5) is None:
        return f"{hint}."
    flag = shlex.join(["--threshold", f"{label}={(now + end) / 2:.6g}"])
    return f"{hint}, so consider adding a flag such as `{flag}`."


def _beside(figures: Figures | None, bound: Figures, where: str = "") -> str:
    if not figures:
        return ""
    answer, errs = guess(figures, bound), "errs on" if bound["loss"] == "error rate" else "errs by"
    return f" {answer[0].upper()}{answer[1:]} {errs} {amount(figures['guess_error'], bound)}{where}."


def _command(*words: str) -> str:
    return shlex.join(["torchrda", *words])
