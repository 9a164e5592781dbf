"""`torchrda fit`, `predict` and `certify`. Nothing heavy is imported until a command runs."""

import argparse
import importlib
import math
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from torchrda.cli import summary
from torchrda.cli.process import TOLERANCE_MISSED, exit_status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def _parser() -> _Parser:
    parser = _Parser(prog="torchrda", description="Adapt a model to new data, and bound its error there.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = partial(commands.add_parser, allow_abbrev=False)
    fit = add("fit", help="train, certify and write a run's folder", add_help=False)
    fit.add_argument("--config", "-c", help="a YAML file, or the name of a shipped config, such as demo.yaml")
    fit.add_argument("--out", help="the run's folder (default: a new one under runs/)")
    fit.add_argument("--source-only", "--source_only", action="store_true", help="train without the target")
    fit.add_argument("--resume", action="store_true", help="go on with an interrupted run")
    fit.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")
    fit.add_argument("--help", "-h", action="store_true", help="list these flags and every setting")
    fit.set_defaults(action=_fit, parser=fit)

    reading = "Settings for reading tables, such as --data.separator, replace the run's."
    status = "The exit status is 0 if the tolerance holds, 1 if not, and higher for an error."
    predict = add("predict", help="predict new rows with a run's model", epilog=reading)
    certify = add("certify", help="bound a run's error on new rows", epilog=f"{reading} {status}")
    for command, action in (predict, _predict), (certify, _certify):
        command.add_argument("run", metavar="RUN", help="the run's folder")
        command.add_argument("new", metavar="NEW", help="the new rows, in the form of the run's target")
        command.set_defaults(action=action)
    for command in fit, predict, certify:
        command.add_argument("--plugin", action="append", help="a Python file with your alignment or regions")
    predict.add_argument("--out", default="predictions.csv", help="the file to write (default: %(default)s)")
    predict.add_argument("--overwrite", action="store_true", help="replace that file if it is there")
    for command in fit, predict:
        command.add_argument("--probabilities", action="store_true", help="write each class's probability")
    certify.add_argument("--tolerance", type=float, help="the largest acceptable error, such as 0.2")
    certify.add_argument("--lam", "--bound.lam", type=float, help="the λ to assume (default: the run's)")
    certify.add_argument("--delta", "--bound.delta", type=float, help="the bound's chance of failing")
    certify.add_argument("--future", action="store_true", help="bound further rows like NEW, if it is unseen")
    return parser


def _settings(words: list[str]) -> dict[str, str]:
    """`--name value` and `--name=value` pairs."""
    settings, rest = {}, iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if not name.startswith("--"):
            raise ValueError(f"{word!r} is not a setting. Write settings as --name value, and quote spaces.")
        if not equals and (value := next(rest, "--")).startswith("--"):
            raise ValueError(f"{name} needs a value, or is a misspelt flag. See --help.")
        settings[name[2:]] = value
    return settings


def _import(plugin: Path) -> None:
    if plugin.suffix != ".py" or not plugin.is_file():
        raise FileNotFoundError(f"There is no Python file {plugin}. Check --plugin.")
    sys.path.insert(0, str(plugin.parent.absolute()))
    if not plugin.samefile(getattr(importlib.import_module(plugin.stem), "__file__", None) or plugin.parent):
        raise ImportError(f"Python already has a module named {plugin.stem}. Rename {plugin}.")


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
    options = {name: getattr(arguments, name) for name in ("out", "overwrite", "resume")}
    run = runs.fit(arguments.config, settings, **options)
    if run.model.trainer.is_global_zero:
        print(summary.of_run(run.metrics, run.folder))
    return 0


def _predict(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs
    from torchrda.data import write_predictions
    from torchrda.runs.folder import check_predictions_file
    from torchrda.runs.keys import read_options

    run, out = runs.load(arguments.run), Path(arguments.out).expanduser()
    check_predictions_file(out, run.folder, Path(arguments.new))
    if out.is_dir() or (out.exists() and not arguments.overwrite):
        raise FileExistsError(f"{out} exists. Name another file with --out, or add --overwrite.")
    predictions = run.predict(arguments.new, probabilities=arguments.probabilities, **read_options(settings))
    write_predictions(out, dict(predictions.items()))
    print(f"Wrote {len(predictions):,} predictions to {out}.")
    return 0


def _check_tolerance(tolerance: float, max_loss: float | None) -> None:
    """`max_loss` is where a regression's errors are clipped. An error rate has none."""
    if max_loss is None and not 0 <= tolerance <= 1:
        raise ValueError(f"--tolerance is a share from 0 to 1, but is {tolerance:g}. Write 20% as 0.2.")
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"--tolerance is an error of 0 or more in the labels' unit, but is {tolerance:g}.")
    if tolerance >= (max_loss or 1):
        remedy = "it is 100%. Write 1% as 0.01"
        if max_loss:
            remedy = f"errors are clipped at {max_loss:.4g}. Fit with a higher --bound.max_loss"
        warnings.warn(f"Any model meets this tolerance, since {remedy}.", stacklevel=1)


def _certify(arguments: argparse.Namespace, settings: dict[str, Any]) -> int:
    from torchrda import runs
    from torchrda.runs.keys import read_options

    rows: Any = "future" if arguments.future else "in_hand"
    options = {"lam": arguments.lam, "delta": arguments.delta, **read_options(settings)}
    run, tolerance = runs.load(arguments.run), arguments.tolerance
    if tolerance is not None:
        _check_tolerance(tolerance, run._bound.get("max_loss"))
    certificate = run.certify(arguments.new, rows=rows, **options)
    print(summary.of_certificate(certificate, tolerance))
    return TOLERANCE_MISSED if tolerance is not None and certificate.value > tolerance else 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. TORCHRDA_DEBUG=1 shows the traceback of an error."""
    words = list(sys.argv[1:] if argv is None else argv)

    def command() -> int:
        arguments, rest = _parser().parse_known_args(words)
        for plugin in arguments.plugin or ():
            _import(Path(plugin).expanduser())
        return arguments.action(arguments, _settings(rest))

    return exit_status(command, hint=" To go on, run it again with --resume." * (words[:1] == ["fit"]))
