"""The files that `ask` hands to a person, and what to run once they are filled in."""

import os
import shlex
import warnings
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from torchrda.data import Domain, ReadOptions
from torchrda.data.sheet_files import SUFFIXES, is_untouched, write_sheet
from torchrda.data.sheets import Question
from torchrda.report.cards import PAGE_KINDS
from torchrda.report.labelling import MARK, render_labelling
from torchrda.runs.folder import CONFIG, check_not_of_a_run, write_text
from torchrda.runs.gates import Gate
from torchrda.runs.names import from_here
from torchrda.runs.record import Saved
from torchrda.runs.scorer import ModelScorer


class Asked(NamedTuple):
    """The arguments `new` and `purpose` of `ask`, and the flags of that batch's last audit."""

    new: Any
    purpose: str
    gates: list[str]


def check_out(out: Path, rows: Domain) -> None:
    """Refuse to replace anything but a sheet that nobody has touched, and its page."""
    if out.suffix.lower() not in SUFFIXES:
        raise ValueError(f"A sheet is a .csv or .xlsx file, but `out` is {out}. Give another name.")
    check_not_of_a_run(out)
    if out.exists() and not is_untouched(out):
        raise FileExistsError(
            f"{out} may hold someone's work, and is never overwritten. Name another file with `out`."
        )
    if (
        (page := page_of(out, rows))
        and page.exists()
        and (page.is_dir() or MARK.encode() not in page.read_bytes())
    ):
        raise FileExistsError(f"{page} exists, and the page to label in would replace it. Change `out`.")


def page_of(out: Path, rows: Domain) -> Path | None:
    """Where the page to label in goes, if such `rows` get one."""
    return out.with_suffix(".html") if rows.kind in PAGE_KINDS else None


def hand_out(
    saved: Saved,
    sheet: pd.DataFrame,
    rows: Domain,
    out: Path,
    asked: Asked,
    options: ReadOptions,
    examples: Domain | None,
) -> None:
    """Write the `sheet` of these `rows`, and its page. Only that gets the `options` and the `examples`."""
    question = Question(saved.record.scorer.classes, saved.record.scorer.label_unit)
    if page := page_of(out, rows):
        name = out.with_suffix(".csv").name
        command = next_command(saved, name, asked, from_here)
        owner = f"{saved.model_id} {page.absolute()}"
        text = render_labelling(
            sheet,
            rows,
            question,
            file_name=name,
            command=command,
            owner=owner,
            options=options,
            examples=examples,
        )
        write_text(page, text)
    write_sheet(out, sheet, question)
    if out.suffix.lower() == ".csv" and (twins := question.twins()):
        plain, other = next(iter(twins.items()))
        cause = f"A spreadsheet saves the class {other!r} as {plain!r}, which is a class too."
        warnings.warn(f"{cause} To label in one, give `out` a name that ends in .xlsx.", stacklevel=4)


def audit_flags(gates: list[Gate], by: str | None, last: list[str]) -> list[str]:
    """Those of the next audit. One without `gates` does not make the run forget those of the `last`."""
    words = []
    for gate in gates:
        if gate.measure == "error":
            words += ["--tolerance", f"{gate.needs:.12g}"]
        else:
            pair = [f"--min-{gate.measure}", f"{gate.label}={gate.needs:.12g}"]
            words += ["=".join(pair)] if pair[1].startswith("-") else pair  # such as the class −1
    if not words and (words := [*takewhile(lambda word: word != "--by", last)]):
        cause = "This audit has no gates, and so gives no verdict on those of the last one."
        warnings.warn(f"{cause} To test them, add: {shlex.join(words)}", stacklevel=4)
    return words + ([] if by is None else ["--by", by])


def next_command(saved: Saved, sheet: str, asked: Asked, spell: Callable[[Any], str] = str) -> str:
    """With each path as `spell` writes it. Capitals stand for what the run does not know."""
    run, new, config = spell(saved.place), asked.new, saved.folder / CONFIG
    if asked.purpose == "audit":
        return shlex.join(["torchrda", "audit", run, sheet, *asked.gates])
    batch = [] if new is None else [spell(new) if isinstance(new, str | os.PathLike) else "FILE_OF_THE_BATCH"]
    scorer = saved.record.scorer
    if not (isinstance(scorer, ModelScorer) and config.exists()):  # nothing says where the source is
        return shlex.join(["torchrda", "improve", run, sheet, *batch])
    words = ["torchrda", "fit", "--config", spell(config), *["--data.target"] * len(batch), *batch]
    if scorer.settings["source_only"]:
        words += ["--model.source_only", "false"]  # a source-only fit would not learn from the sheet
    if scorer.settings.get("method") == "source_only":
        words += ["--model.method", "lambda_shift"]
    return shlex.join([*words, "--data.labelled_target", sheet])
