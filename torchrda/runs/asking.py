"""Choosing the rows that a person is asked to label."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.data.sheets import make_sheet, sheet_ids
from torchrda.functional import check_choice
from torchrda.methods.typical import as_seen_by, typical_rows
from torchrda.report.advice import AUDIT_ROWS, MOST_ROWS
from torchrda.report.cards import PAGE_KINDS
from torchrda.report.examples import check_examples, few_examples
from torchrda.runs.batches import find_batch
from torchrda.runs.drawing import random_order
from torchrda.runs.folder import anchored
from torchrda.runs.handing_out import Asked, check_out, hand_out, page_of
from torchrda.runs.ledger import Draws, check_current, ledger
from torchrda.runs.record import Record, Saved
from torchrda.runs.scorer import ModelScorer, Scorer
from torchrda.runs.seen import batch_code

_ROWS_A_CLASS, _FEWEST_ROWS = 3, 20
_COMPARED = 100_000  # the most rows that are predicted to narrow the interval of the gain
_POOL = 20_000  # the most rows among which typical ones are sought


def ask(
    saved: Saved, new: Any, rows: int | None, purpose: str, out: Any, examples: Any, options: dict[str, Any]
) -> pd.DataFrame:
    """See `Run.ask`."""
    check_choice("purpose", purpose, "audit", "training")
    check_current(saved)
    scorer, seen = saved.record.scorer, saved.record.seen
    if rows is None:
        rows = (
            AUDIT_ROWS if purpose == "audit" else max(_ROWS_A_CLASS * len(scorer.classes or ()), _FEWEST_ROWS)
        )
    elif not (1 <= rows <= MOST_ROWS and rows % 1 == 0):
        raise ValueError(f"`rows` must be a whole number from 1 to {MOST_ROWS:,}, but is {rows}.")
    domain = find_batch(saved, options) if new is None else scorer.read(new, options, whole=True)
    code, ids = batch_code(domain), sheet_ids(domain)
    if out := out and Path(out).expanduser():
        check_out(out, domain)
    order, reading = random_order(saved, domain, code), replace(scorer.options, **options)
    if examples is not None:
        _check_page(out, domain)
        examples = _examples(scorer, examples, reading, domain, order)

    again, gates = 0, []
    with ExitStack() as stack:  # the draw is recorded only if the sheet is written
        if purpose == "audit":
            batches = stack.enter_context(ledger(saved))
            draws = batches.setdefault(code, Draws(domain.name, False, len(order)))
            draws.is_target |= new is None or bool(seen and code == seen.batch)
            draws.path, draws.options, gates = anchored(new), options, draws.gates
            again = min(len(draws.ids) - draws.audited, rows)
            chosen = _draw(scorer, draws, domain, ids, order, int(rows))
            if len(chosen):
                _compare(saved.record, draws, domain, order)
        else:
            chosen = _typical(scorer, domain, np.sort(order[:_POOL]), int(rows))
        if not len(chosen):
            raise ValueError(f"No row of {domain.name} is left to ask about. Give a new batch.")
        shown = scorer.shown(domain.take(chosen))
        sheet = make_sheet(shown, [ids[row] for row in chosen], code, scorer.label_unit)
        if out:
            hand_out(saved, sheet, shown, out, Asked(new, purpose, gates), reading, examples)
    if len(chosen) < rows:
        warnings.warn(f"Only {len(chosen)} rows of {domain.name} were left to ask about.", stacklevel=3)
    page = page_of(out, domain) if out else None
    sheet.attrs |= {"page": page and str(page), "again": again, "gates": gates}
    return sheet


def _check_page(out: Path | None, batch: Domain) -> None:
    if batch.kind not in PAGE_KINDS:
        raise ValueError(
            "Examples are shown on the page to label in, and only images, signals, recordings and text get "
            "one. Leave out `examples`."
        )
    if not out:
        raise ValueError("Examples are shown on the page to label in. Give `out` too, so that it is written.")


def _examples(scorer: Scorer, given: Any, options: ReadOptions, batch: Domain, free: np.ndarray) -> Domain:
    """A few of those `given`. None is one of the `free` rows of the `batch`, whose label it would tell."""
    task: Any = "regression" if scorer.classes is None else "classification"
    try:
        examples = read_domain(given, replace(options, group=None, channels=None), labelled=True, task=task)
    except ValueError as error:
        raise ValueError(f"The examples must be labelled rows like the run's source. {error}") from error
    check_examples(examples, batch)
    if (known := np.isin(scorer.hashes(examples), scorer.hashes(batch)[free])).all():
        raise ValueError(
            f"The examples in {examples.name} are rows of the batch to label, and would give their labels "
            "away. Give other rows, such as the source."
        )
    if known.any():
        warnings.warn(f"{known.sum():,} examples are rows of the batch, and are left out.", stacklevel=4)
        examples = examples.take(~known)
    return few_examples(examples, scorer.classes)


def _draw(
    scorer: Scorer, draws: Draws, domain: Domain, ids: list[str], order: np.ndarray, rows: int
) -> np.ndarray:
    """The next `rows` of the `order`. A sheet that was never audited is asked again, and so is not lost."""
    places = {each: place for place, each in enumerate(ids)}
    asked = np.array([places[each] for each in draws.ids], int)
    order = np.concatenate([asked, order[~np.isin(order, asked)]])
    end = min(draws.audited + rows, len(order))
    if end > MOST_ROWS:
        raise ValueError(f"An audit takes at most {MOST_ROWS:,} rows in all. Ask for fewer.")
    if len(fresh := order[len(draws.ids) : end]):
        draws.ids += [ids[row] for row in fresh]
        draws.predictions += scorer.predictions(scorer.outputs(domain.take(fresh)))
    if scorer.has_baseline and len(lacking := order[len(draws.baseline) : len(draws.ids)]):
        draws.baseline += scorer.predictions(scorer.baseline(scorer.outputs(domain.take(lacking))))
    draws.ends = sorted({*draws.ends, end})
    return order[draws.audited : end]


def _compare(record: Record, draws: Draws, domain: Domain, rows: np.ndarray) -> None:
    """Count the `rows` on which the model and its baseline differ. No other row can make one the better."""
    if record.scorer.has_baseline and draws.differing is None and len(rows) <= _COMPARED:
        outputs = record.scorer.outputs(domain.take(np.sort(rows)))
        distances = outputs.distances(record.scorer.baseline(outputs), record.bound.max_loss)
        draws.differing, draws.reach = int(distances.count_nonzero()), float(distances.max())


def _typical(scorer: Scorer, domain: Domain, pool: np.ndarray, rows: int) -> np.ndarray:
    if len(pool) <= rows:
        return pool
    some = domain.take(pool)
    if isinstance(scorer, ModelScorer):
        return pool[typical_rows(as_seen_by(scorer.predictor, some.inputs), rows)]
    return pool[typical_rows(scorer.outputs(some).model.softmax(1), rows)]  # it has only the probabilities
