"""The commands and their flags."""

import argparse
from functools import partial
from typing import Any, NoReturn

_READING = "Settings for reading tables, such as --data.separator, replace the run's."
_STATUS = "The exit status is 0 if all that you ask for holds, 1 if not, and higher for an error."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torchrda", description="Adapt a model to new data, and bound its error there.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = partial(commands.add_parser, allow_abbrev=False)
    fit = add("fit", help="train, certify and write a run's folder", add_help=False)
    settings = "It takes the settings of fit too, such as --data.target. See torchrda fit --help."
    compare = add("compare", help="fit several methods on the same splits and seeds", epilog=settings)
    predict = add("predict", help="predict new rows with a run's model", epilog=_READING)
    certify = add("certify", help="bound a run's error on new rows", epilog=f"{_READING} {_STATUS}")
    signals = "For signals, --data.rate lets the page play them, and --data.channels names their channels."
    ask = add("ask", help="write a sheet of rows for a person to label", epilog=f"{_READING} {signals}")
    saved = "Settings such as --data.encoding say how the sheet was saved."
    audit = add("audit", help="measure a run's error by a filled sheet", epilog=f"{saved} {_STATUS}")
    improve = add("improve", help="make a better run from a filled sheet, without the source", epilog=saved)
    other = "Settings for reading tables, such as --data.separator, work too."
    assess = add("assess", help="make a run from any model's class probabilities", epilog=other)
    adapt = add("adapt", help="make a new run for new rows, without the source", epilog=_READING)
    export = add("export", help="write a run's model as ONNX")

    for command in fit, compare:
        command.add_argument(
            "--config", "-c", help="a YAML file, or a shipped config's name, such as demo.yaml"
        )
        command.add_argument("--device", help="where to train, such as cpu or cuda:1 (default: any CUDA GPU)")
    fit.add_argument("--source-only", action="store_true", help="train on the source alone; needs no target")
    fit.add_argument("--resume", action="store_true", help="go on with an interrupted run")
    fit.add_argument("--help", "-h", action="store_true", help="list these flags and every setting")
    fit.set_defaults(parser=fit)

    methods = "some of source_only, coral, dann, cdan, mcc and lambda_shift (default: all)"
    compare.add_argument("--methods", nargs="+", metavar="METHOD", help=methods)
    seeds = "the seeds, such as 0 1 2 (default: three, from the config's on)"
    compare.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help=seeds)
    compare.add_argument("--out", help="the comparison's folder (default: a new one under runs/)")
    compare.add_argument("--overwrite", action="store_true", help="replace the comparison in the folder")
    compare.add_argument("--resume", action="store_true", help="go on, or add methods or seeds")

    assess.add_argument("--source", required=True, help="labelled rows that the model never saw, as a table")
    assess.add_argument("--target", required=True, help="the same for the rows without labels")
    assess.add_argument("--label", help="the source's column of labels (default: label)")
    assess.add_argument("--id", help="the column that names each row (default: id, if there is one)")
    assess.add_argument("--group", help="the column that names each row's subject")
    decisions = "the column of the model's decisions, or 'likeliest' (default: found by its content)"
    assess.add_argument("--prediction", metavar="COLUMN", help=decisions)
    chances = "the columns of probabilities, such as ill=risk (default: found by their names or content)"
    assess.add_argument("--probabilities", nargs="+", metavar="CLASS=COLUMN", help=chances)
    for command in fit, assess, adapt, improve:
        command.add_argument("--out", help="the run's folder (default: a new one under runs/)")
        command.add_argument("--overwrite", action="store_true", help="replace the run that is in the folder")

    for command in predict, certify, ask, audit, improve, adapt, export:
        command.add_argument("run", metavar="RUN", help="the run's folder")
    for command in predict, certify, adapt:
        command.add_argument("new", metavar="NEW", help="the new rows, in the form of the run's data")
    for command in predict, certify, ask, improve, adapt:
        command.add_argument("--device", default="cpu", help="where to compute, such as cuda (default: cpu)")
    for command in fit, compare, predict, certify, ask, audit, improve, adapt, export:
        command.add_argument("--plugin", action="append", help="a Python file with your alignment or regions")
    for command, name in (predict, "predictions.csv"), (export, "model.onnx"):
        command.add_argument("--out", default=name, help="the file to write (default: %(default)s)")
        command.add_argument("--overwrite", action="store_true", help="replace that file if it is there")
    for command in fit, predict, adapt, improve:
        command.add_argument("--probabilities", action="store_true", help="write each class's probability")

    ask.add_argument("new", metavar="NEW", nargs="?", help="a new batch, in place of the run's target")
    ask.add_argument(
        "--rows", type=int, help="how many (default: 60, or for training 3 a class and at least 20)"
    )
    purposes = "an audit draws at random; training picks the rows that teach most (default: audit)"
    ask.add_argument("--purpose", choices=("audit", "training"), default="audit", help=purposes)
    ask.add_argument("--out", default="sheet.csv", help="the .csv or .xlsx to write (default: %(default)s)")
    examples = "labelled rows, such as the source, of which the page shows a few of each class"
    ask.add_argument("--examples", metavar="PATH", help=examples)
    audit.add_argument("sheet", metavar="SHEET", help="a sheet from `ask`, with its labels filled in")
    audit.add_argument("--by", metavar="COLUMN", help="give the result for each value of this column too")
    improve.add_argument("sheet", metavar="SHEET", help="a filled sheet, or any table of ids and labels")
    rows = "the rows that the ids name (default: those of the sheet, or the run's target)"
    improve.add_argument("new", metavar="NEW", nargs="?", help=rows)
    by_class: Any = {"action": "append", "metavar": "CLASS=NUMBER"}
    least = "the least acceptable share of {}, such as ill=0.8; repeat it for other classes"
    audit.add_argument("--min-recall", help=least.format("a class's rows that the model finds"), **by_class)
    audit.add_argument("--min-precision", help=least.format("right ones among its predictions"), **by_class)
    for command in fit, assess, improve:
        command.add_argument("--threshold", help="choose this class from this probability on", **by_class)
        command.add_argument("--costs", help="what missing a row of a class costs (default: 1)", **by_class)

    for command in certify, audit:
        command.add_argument("--tolerance", type=float, help="the largest acceptable error, such as 0.2")
    for command in certify, assess:
        command.add_argument("--lam", "--bound.lam", type=float, help="the λ for the bound to assume")
        command.add_argument("--delta", "--bound.delta", type=float, help="the bound's chance of failing")
    certify.add_argument("--future", action="store_true", help="bound further rows like NEW, if it is unseen")
    certify.add_argument("--ignore-alarms", action="store_true", help="let the tolerance hold under an alarm")
    return parser


def parse_settings(words: list[str]) -> dict[str, str]:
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
