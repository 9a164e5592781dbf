"""A run from the probabilities that any model gave."""

from pathlib import Path
from typing import Any

import numpy as np

from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, check_settings
from torchrda.data import ReadOptions
from torchrda.data.columns import listed
from torchrda.data.labels import is_missing
from torchrda.data.scores import read_scores
from torchrda.runs import folder as folders
from torchrda.runs.names import short_name
from torchrda.runs.record import Bound, Record, held_out_of
from torchrda.runs.results import write_results
from torchrda.runs.run import Run
from torchrda.runs.scored import TableScorer, with_chances
from torchrda.runs.seen import Seen, batch_code

_DECISION = (
    "The model is not torchrda's. The bound takes your word that it was neither trained nor tuned on the "
    "source's rows here, nor on the target's. If it was, the bound is only a diagnostic."
)


def assess(
    source: Any,
    target: Any,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    lam: float = DEFAULT_LAM,
    delta: float = DEFAULT_DELTA,
    **options: Any,
) -> Run:
    """Bound the error of any classifier from its probabilities, and write a run that can ask and audit.

    Args:
        source: A table, as a file or a DataFrame, of labelled rows that the model never saw. Each class has a
            column such as "probability_yes". Of two classes, one column is enough.
        target: The same for the unlabelled rows. Its other columns are shown in sheets.
        out, overwrite: As in `fit`.
        lam, delta: As in `torchrda.bounds.certify`.
        options: The settings for reading tables, such as `label`, `id` and `group`.
    """
    check_settings(lam, delta, "in_hand")
    reading, folder = (
        ReadOptions(**options),
        folders.choose_folder(out, "assessed", overwrite=overwrite, resume=False),
    )
    paths = [Path(each) for each in (source, target) if isinstance(each, str | Path)]
    for name in folders.RESULTS:
        folders.check_output(folder / name, paths)
    with folders.claim(folder, overwrite=overwrite, resume=False):
        rows, chances, columns = read_scores(source, reading)
        whole = with_chances(rows, chances)
        held = whole.take(~is_missing(np.asarray(whole.labels)))
        scorer, bound = TableScorer(options=reading, class_columns=columns), Bound(lam, delta)
        new, none = scorer.read(target, {}), np.empty(0, np.int64)
        record = Record(
            scorer=scorer,
            held_out=held_out_of(held, scorer.outputs(held), scorer.classes, bound),
            bound=bound,
            source_name=short_name(held.name),
            target_name=short_name(new.name),
            seen=Seen(none, none, none, batch_code(new), []),
        )
        used = [rows.headers[key] for key in columns if rows.headers and key in rows.headers]
        left = len(whole) - len(held)
        facts = {
            "task": "classification",
            "adapted": False,
            "method": {"name": "assessed", "lam": None, "geometry": None},
            "rows": {"source": 0, "held_out": len(held), "target": len(new)},
            "decisions": [_DECISION, f"The probabilities are those of the columns {listed(used)}."],
            "findings": [],
            "missing_classes": [],
            "warnings": [f"{left} rows of the source have no label and were left out."] * bool(left),
            folders.TARGET_PATH: (path := folders.anchored(target)),
        }
        return Run(write_results(record, folder, new, facts)._replace(target=path or target))
