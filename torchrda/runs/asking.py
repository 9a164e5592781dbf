"""Choosing the rows that a person is asked to label."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data import Domain, ReadOptions, write_predictions
from torchrda.data.sheets import is_sheet, make_sheet, read_answers, sheet_ids
from torchrda.functional import check_choice
from torchrda.methods.typical import as_seen_by, typical_rows
from torchrda.report.labelling import MARK, render_labelling
from torchrda.runs.folder import check_not_of_a_run, saved_settings, write_text
from torchrda.runs.ledger import Draws, ledger
from torchrda.runs.run import Run
from torchrda.runs.seen import batch_code

AUDIT_ROWS, MOST_ROWS = 60, 10_000
_ROWS_A_CLASS, _FEWEST_ROWS = 3, 20
_POOL = 20_000  # the most rows among which typical ones are sought


def ask(
    run: Run, new: Any, rows: int | None, purpose: str, out: Any, options: dict[str, Any]
) -> pd.DataFrame:
    """See `Run.ask`."""
    check_choice("purpose", purpose, "audit", "training")
    if rows is None:
        rows = (
            AUDIT_ROWS if purpose == "audit" else max(_ROWS_A_CLASS * len(run._classes or ()), _FEWEST_ROWS)
        )
    elif not (1 <= rows <= MOST_ROWS and rows % 1 == 0):
        raise ValueError(f"`rows` must be a whole number from 1 to {MOST_ROWS:,}, but is {rows}.")
    domain = _own_target(run, options) if new is None else run._read(new, options, whole=True)
    code, ids = batch_code(domain), sheet_ids(domain)
    if new is None and run._seen and code != run._seen.batch:
        raise ValueError(f"{domain.name} has changed since the run. Restore it, or give it as a new batch.")
    free = np.flatnonzero(~_trained(run, domain, code))
    page = _check_out(Path(out).expanduser(), domain) if out else None
    # The held-out labels differ with the run's seed, and so does the draw.
    order = np.random.default_rng([*code.encode(), *run._labels.numpy().tobytes()[:512]]).permutation(free)

    again = 0
    with ExitStack() as stack:  # the draw is recorded only if the sheet is written
        if purpose == "audit":
            batches = stack.enter_context(ledger(run.folder))
            draws = batches.setdefault(code, Draws(domain.name, False, len(free)))
            draws.is_target |= new is None or bool(run._seen and code == run._seen.batch)
            again = min(len(draws.ids) - draws.audited, rows)
            chosen = _draw(run, draws, domain, ids, order, int(rows))
        else:
            chosen = _typical(run, domain, np.sort(order[:_POOL]), int(rows))
        if not len(chosen):
            raise ValueError(f"No row of {domain.name} is left to ask about. Give a new batch.")
        shown = run._shown(domain.take(chosen))
        sheet = make_sheet(shown, [ids[row] for row in chosen], code)
        if page:
            write_text(page, render_labelling(sheet, shown, run._classes, Path(out).name))
        if out:
            write_predictions(Path(out).expanduser(), dict(sheet.items()))
    if len(chosen) < rows:
        warnings.warn(f"Only {len(chosen)} rows of {domain.name} were left to ask about.", stacklevel=3)
    sheet.attrs |= {"page": page and str(page), "again": again}
    return sheet


def _draw(run: Run, draws: Draws, domain: Domain, ids: list[str], order: np.ndarray, rows: int) -> np.ndarray:
    """The next `rows` of the `order`. A sheet that was never audited is asked again, and so is not lost."""
    end = min(draws.audited + rows, len(order))
    if end > MOST_ROWS:
        raise ValueError(f"An audit takes at most {MOST_ROWS:,} rows in all. Ask for fewer.")
    if len(fresh := order[len(draws.ids) : end]):
        drawn = domain.take(fresh)
        draws.ids += [ids[row] for row in fresh]
        draws.predictions += run._columns(drawn, run._outputs(drawn))["prediction"].tolist()
    draws.ends = sorted({*draws.ends, end})
    return order[draws.audited : end]


def _typical(run: Run, domain: Domain, pool: np.ndarray, rows: int) -> np.ndarray:
    if len(pool) <= rows:
        return pool
    some = domain.take(pool)
    if run.predictor is None:  # an assessed run has only the probabilities
        return pool[typical_rows(run._outputs(some).model.softmax(1), rows)]
    return pool[typical_rows(as_seen_by(run.predictor, some.inputs), rows)]


def _own_target(run: Run, options: dict[str, Any]) -> Domain:
    if run._target is not None and not isinstance(run._target, str):
        return run._read(run._target, options, whole=True)
    target = run._target or (saved_settings(run.folder) or {}).get("data", {}).get("target")
    try:
        return run._read(target or "its file", options, whole=True)
    except FileNotFoundError as error:
        where = f"no longer at {target}" if target else "not in a file"
        raise FileNotFoundError(f"The run's target is {where}. Give its rows as the batch.") from error


def _trained(run: Run, domain: Domain, code: str) -> np.ndarray:
    """Which rows trained the model with their labels. Up to format 5 only the config tells."""
    hashes = run._hashes(domain)
    if run._seen:
        if (old := run._seen.of_source(hashes)).any():
            warnings.warn(
                f"{old.sum():,} rows of {domain.name} are the source's, and are left out.", stacklevel=4
            )
        return old | run._seen.trained(hashes, code)
    labelled = (saved_settings(run.folder) or {}).get("data", {}).get("labelled_target")
    return np.isin(hashes, run._hashes(run._read(labelled, {})) if labelled else [])


def _check_out(out: Path, domain: Domain) -> Path | None:
    """Refuse to replace anything but an empty sheet and its page. Return the page's path, if there is one."""
    if out.suffix.lower() != ".csv":
        raise ValueError(f"A sheet is a .csv file, but `out` is {out}. Give another name.")
    check_not_of_a_run(out)
    if out.exists():
        ours = is_sheet(out, ReadOptions())
        if not ours or any(read_answers(out, regression=False).labels.values()):
            what = "has labels in it" if ours else "exists"
            raise FileExistsError(f"{out} {what}, and is never overwritten. Name another file with `out`.")
    if domain.kind not in ("images", "signals", "text"):
        return None
    if (page := out.with_suffix(".html")).exists() and (
        page.is_dir() or MARK.encode() not in page.read_bytes()
    ):
        raise FileExistsError(f"{page} exists, and the page to label in would replace it. Change `out`.")
    return page
