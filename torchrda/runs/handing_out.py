"""The files that `ask` hands to a person, and what to run once they are filled in."""

import os
import shlex
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from torchrda.data import Domain
from torchrda.data.sheet_files import SUFFIXES, is_untouched, write_sheet
from torchrda.data.sheets import Question
from torchrda.report.labelling import MARK, render_labelling
from torchrda.runs.folder import CONFIG, MODEL, check_not_of_a_run, target_path, write_text
from torchrda.runs.record import Saved
from torchrda.runs.scorer import ModelScorer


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
    return out.with_suffix(".html") if rows.kind in ("images", "signals", "text") else None


def hand_out(saved: Saved, sheet: pd.DataFrame, rows: Domain, out: Path, new: Any, purpose: str) -> None:
    """Write the `sheet` of these `rows`, and its page. `new` and `purpose` are those of `ask`."""
    question = Question(saved.record.scorer.classes, saved.record.scorer.label_unit)
    if page := page_of(out, rows):
        name = out.with_suffix(".csv").name
        command = next_command(saved, name, new, purpose, _without_folders)
        owner = f"{saved.model_id} {page.absolute()}"
        write_text(
            page, render_labelling(sheet, rows, question, file_name=name, command=command, owner=owner)
        )
    write_sheet(out, sheet, question)
    if out.suffix.lower() == ".csv" and (twins := question.twins()):
        plain, other = next(iter(twins.items()))
        cause = f"A spreadsheet saves the class {other!r} as {plain!r}, which is a class too."
        warnings.warn(f"{cause} To label in one, give `out` a name that ends in .xlsx.", stacklevel=4)


def next_command(
    saved: Saved, sheet: str, new: Any, purpose: str, spell: Callable[[Any], str] = str
) -> str | None:
    """With each path as `spell` writes it. Capitals stand for what the run does not know."""
    if purpose == "audit":
        run = saved.folder if saved.path.name == MODEL else saved.path
        return shlex.join(["torchrda", "audit", spell(run), sheet])
    if not isinstance(saved.record.scorer, ModelScorer):  # the user's own model learns elsewhere
        return None
    config = saved.folder / CONFIG
    known = config.exists() and not saved.record.from_summary
    words = ["torchrda", "fit", "--config", spell(config) if known else "CONFIG_OF_THE_FIT"]
    if new is None and saved.record.from_summary:
        new = (
            saved.target
            if saved.target is not None
            else target_path(saved.folder) or saved.record.target_name
        )
    if new is not None:
        words += ["--data.target", spell(new) if isinstance(new, str | os.PathLike) else "FILE_OF_THE_BATCH"]
    if saved.record.scorer.settings["source_only"] or saved.record.from_summary:
        words += ["--model.source_only", "false"]  # a source-only fit would not learn from the sheet
    return shlex.join([*words, "--data.labelled_target", sheet])


def _without_folders(path: Any) -> str:
    """From the working folder on, since a page gets passed on. Of a path elsewhere, its last parts."""
    whole = Path(path).expanduser().absolute()
    if whole.is_relative_to(Path.cwd()):
        return whole.relative_to(Path.cwd()).as_posix()
    return "/".join(whole.parts[-2 if whole.name == CONFIG else -1 :])
