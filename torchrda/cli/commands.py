"""What each command does. Nothing heavy is imported until one runs."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchrda.cli import summary
from torchrda.cli.flags import make_parser, parse_settings
from torchrda.cli.process import TOLERANCE_MISSED, exit_status

if TYPE_CHECKING:
    from torchrda.runs import Run
    from torchrda.runs.record import Saved

_RULE = "threshold", "costs"


def _import(plugin: Path) -> None:
    if plugin.suffix != ".py" or not plugin.is_file():
        raise FileNotFoundError(f"There is no Python file {plugin}. Check --plugin.")
    sys.path.insert(0, str(plugin.parent.absolute()))
    if not plugin.samefile(getattr(importlib.import_module(plugin.stem), "__file__", None) or plugin.parent):
        raise ImportError(f"Python already has a module named {plugin.stem}. Rename {plugin}.")


def _open(folder: str, device: str = "cpu") -> "tuple[Run, Saved]":
    from torchrda.runs import Run
    from torchrda.runs.storing import open_run

    return Run(saved := open_run(folder, device=device)), saved


def _sum_up(run: "Run", gates: Sequence[str] = ()) -> None:
    from torchrda.runs.reporting import names_of

    print(summary.of_run(run.metrics, names_of(run.folder, gates=gates, spell=str)))


def _fit(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs
    from torchrda.runs.config import describe_settings

    if arguments.help:
        print(arguments.parser.format_help(), describe_settings(), sep="\n")
        return 0
    if arguments.source_only:
        settings["model.source_only"] = True
    if arguments.probabilities:
        settings["probabilities"] = True
    if rule := {name: getattr(arguments, name) for name in _RULE if getattr(arguments, name)}:
        settings |= dict.fromkeys(_RULE) | rule  # it replaces either of a config's
    options = {name: getattr(arguments, name) for name in ("out", "overwrite", "resume", "device")}
    run = runs.fit(arguments.config, settings, **options)
    if run.model.trainer.is_global_zero:
        _sum_up(run)
    return 0


def _compare(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs

    names = "methods", "seeds", "out", "overwrite", "resume", "device"
    table = runs.compare(arguments.config, settings, **{name: getattr(arguments, name) for name in names})
    print(summary.of_comparison(table.to_dict("records"), **table.attrs))
    return 0


def _predict(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda.data.predictions import write_predictions
    from torchrda.runs.folder import check_predictions_file, files_read
    from torchrda.runs.keys import read_options

    (run, saved), out = _open(arguments.run, arguments.device), Path(arguments.out).expanduser()
    check_predictions_file(out, [Path(arguments.new), *files_read(saved.folder, saved.target)])
    _check_new(out, overwrite=arguments.overwrite)
    predictions = run.predict(arguments.new, probabilities=arguments.probabilities, **read_options(settings))
    write_predictions(out, dict(predictions.items()))
    print(f"Wrote {len(predictions):,} predictions to {out}.")
    if alarms := predictions.attrs["alarms"]:
        print(summary.of_alarms(alarms))
    return 0


def _certify(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda.runs.gates import check_tolerance
    from torchrda.runs.keys import read_options

    rows: Any = "future" if arguments.future else "in_hand"
    options = {"lam": arguments.lam, "delta": arguments.delta, **read_options(settings)}
    (run, saved), tolerance = _open(arguments.run, arguments.device), arguments.tolerance
    check_tolerance(tolerance, saved.record.bound.max_loss)
    certificate = run.certify(arguments.new, rows=rows, **options)
    trusted = arguments.ignore_alarms or not certificate.alarms
    held = tolerance is None or (certificate.value <= tolerance and trusted)
    print(summary.of_certificate(certificate, tolerance, held=held))
    return 0 if held else TOLERANCE_MISSED


def _ask(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda.runs.handing_out import Asked, next_command
    from torchrda.runs.keys import read_options

    options = {name: getattr(arguments, name) for name in ("rows", "purpose", "out", "examples")}
    run, saved = _open(arguments.run, arguments.device)
    sheet = run.ask(arguments.new, **options, **read_options(settings))
    unit = f", in the unit {unit!r}" if (unit := saved.record.scorer.label_unit) else ""
    print(f"Wrote {len(sheet):,} rows to {arguments.out}. Fill in the column 'label' of every row{unit}.")
    if sheet.attrs["again"]:
        print(
            f"The first {sheet.attrs['again']:,} were asked before. New rows follow once those are audited."
        )
    if sheet.attrs["page"]:
        print(f"Or open {sheet.attrs['page']} in a browser, which shows the rows and saves the sheet.")
    elif saved.record.scorer.options.id is None and run.predictor is not None:
        print("An id is the row's place among the data, counted from 0.")
    command = next_command(
        saved, arguments.out, Asked(arguments.new, arguments.purpose, sheet.attrs["gates"])
    )
    print(f"Then run: {command}")
    if command.startswith("torchrda fit") and (seen := saved.record.seen) and len(seen.labelled):
        print("That replaces the labels that trained this run. To keep them, paste both sheets into one.")
    return 0


def _audit(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda.data import ReadOptions
    from torchrda.runs.auditing import audit
    from torchrda.runs.gates import read_gates
    from torchrda.runs.keys import read_options
    from torchrda.runs.reporting import figures, names_of

    record = (saved := _open(arguments.run)[1]).record
    asked = arguments.tolerance, arguments.min_recall, arguments.min_precision
    gates = read_gates(*asked, record.scorer.classes, record.bound.max_loss)
    result, draws = audit(saved, arguments.sheet, gates, arguments.by, ReadOptions(**read_options(settings)))
    batch = None if draws.is_target else draws.path or "FILE_OF_THE_BATCH"
    names = names_of(saved.place, arguments.sheet, batch, draws.gates, str)
    print(summary.of_audit(asdict(result), figures(saved), names))
    return 0 if result.verdict in (None, "holds") else TOLERANCE_MISSED


def _improve(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda.runs.keys import read_options
    from torchrda.runs.ledger import read_ledger

    options = {name: getattr(arguments, name) for name in ("out", "overwrite", "probabilities", *_RULE)}
    better = _open(arguments.run, arguments.device)[0].improve(
        arguments.sheet, arguments.new, **options, **read_options(settings)
    )
    run, saved = _open(str(better.folder))
    (draws,) = read_ledger(saved).values()
    _sum_up(run, draws.gates)
    return 0


def _assess(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs
    from torchrda.runs.keys import read_options

    names = "out", "overwrite", "label", "id", "group", "lam", "delta", "prediction", "probabilities", *_RULE
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if (columns := arguments.probabilities) and all("=" in each for each in columns):
        given["probabilities"] = dict(each.split("=", 1) for each in columns)
    run = runs.assess(arguments.source, arguments.target, **read_options(settings) | given)
    _sum_up(run)
    return 0


def _adapt(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs
    from torchrda.runs.keys import read_options

    options = {name: getattr(arguments, name) for name in ("out", "overwrite", "probabilities")}
    later = runs.load(arguments.run, device=arguments.device).adapt(
        arguments.new, **options, **read_options(settings)
    )
    _sum_up(later)
    return 0


def _export(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs

    if settings:
        raise ValueError(f"There is no flag --{next(iter(settings))}. See torchrda export --help.")
    _check_new(out := Path(arguments.out).expanduser(), overwrite=arguments.overwrite)
    print(f"Wrote {runs.load(arguments.run).export(out)}, and checked it with ONNX Runtime.")
    return 0


def _check_new(out: Path, *, overwrite: bool) -> None:
    if out.is_dir() or (out.exists() and not overwrite):
        raise FileExistsError(f"{out} exists. Name another file with --out, or add --overwrite.")


_ACTIONS = {
    each.__name__[1:]: each
    for each in (_fit, _compare, _predict, _certify, _ask, _audit, _improve, _assess, _adapt, _export)
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. TORCHRDA_DEBUG=1 shows the traceback of an error."""
    words = list(sys.argv[1:] if argv is None else argv)

    def command() -> int:
        arguments, rest = make_parser().parse_known_args(words)
        for plugin in getattr(arguments, "plugin", None) or ():
            _import(Path(plugin).expanduser())
        return _ACTIONS[arguments.command](arguments, parse_settings(rest))

    return exit_status(
        command, hint=" To go on, run it again with --resume." * (words[:1] in (["fit"], ["compare"]))
    )
