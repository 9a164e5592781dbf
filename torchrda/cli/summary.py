"""What the commands print."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrda.bounds import Certificate


def of_run(metrics: dict[str, Any], folder: Path) -> str:
    """The summary of a finished run."""
    bound, oracle = metrics["bound"], metrics.get("oracle")
    held_out = f"{_figure(metrics['source_error'], bound)} on {metrics['rows']['held_out']:,} held-out rows"
    lines = [("Source error", held_out), *_bound_lines(bound)]
    method = [metrics["method"]["name"], *([f"{x} geometry"] if (x := metrics["method"]["geometry"]) else [])]
    lines += [("Method", ", ".join(method))] + [("Decision", decision) for decision in metrics["decisions"]]
    if oracle:
        name, form = ("rmse", "{:.4g}") if "rmse" in oracle else ("accuracy", "{:.1%}")
        text = f"target {name.replace('rmse', 'RMSE')} {form.format(oracle[name])}"
        if f"source_only_{name}" in oracle:
            text += f", source-only {form.format(oracle[f'source_only_{name}'])}"
        held = "held" if oracle["bound_holds"] else "did NOT hold"
        lines.append(("True score", f"{text}; the bound {held} (by target labels that training never saw)"))
    lines.append(("Written to", f"{folder} (open report.html)"))
    return f"\n{'Adapted' if metrics['adapted'] else 'Source-only'} model\n{_table(lines)}"


def of_certificate(certificate: "Certificate", tolerance: float | None) -> str:
    """The bound on new rows, and whether `tolerance` holds."""
    bound = certificate.to_dict()
    lines = _bound_lines(bound)
    if tolerance is not None:
        largest = certificate.largest_lam(tolerance)
        verdict = "holds" if certificate.value <= tolerance else "does NOT hold"
        reach = "not even at λ = 0" if largest is None else f"it holds up to λ = {largest:.3f}"
        lines.append(("Tolerance", f"{_figure(tolerance, bound)} {verdict}; {reach}"))
    return _table(lines)


def _bound_lines(bound: dict[str, Any]) -> list[tuple[str, str]]:
    settings = f"with {100 * (1 - bound['delta']):g}% confidence, assuming λ = {bound['lam']:g} as follows"
    limit = f"{bound['loss']} at most {_figure(bound['value'], bound)} ({settings})"
    return [
        ("Target error", f"about {_figure(bound['estimate'], bound)} (an estimate, with no guarantee)"),
        ("Bound", limit + ("; vacuous, so it says nothing" if bound["vacuous"] else "")),
        ("Assumption", f"{bound['assumption']} A region is a group of rows with similar predictions."),
    ]


def _figure(value: float, bound: dict[str, Any]) -> str:
    return f"{value:.1%}" if bound["loss"] == "error rate" else f"{value:.4g}"


def _table(lines: list[tuple[str, str]]) -> str:
    wrap = {"width": 100, "subsequent_indent": " " * 16, "break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(text, initial_indent=f"  {name:<14}", **wrap) for name, text in lines)  # type: ignore[arg-type]
