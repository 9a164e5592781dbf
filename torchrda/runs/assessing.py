"""A run from the probabilities that any model gave."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, check_settings
from torchrda.data import ReadOptions
from torchrda.data.columns import listed
from torchrda.data.decisions import LIKELIEST, find_decision, read_decisions
from torchrda.data.giveaways import giveaways
from torchrda.data.labels import fold, is_missing
from torchrda.data.options import as_list
from torchrda.data.scores import Scores, read_scores
from torchrda.runs import folder as folders
from torchrda.runs.names import short_name, without_paths
from torchrda.runs.notes import noting
from torchrda.runs.record import Bound, Record, held_out_of
from torchrda.runs.results import write_results
from torchrda.runs.rule import ByClass, Rule
from torchrda.runs.run import Run
from torchrda.runs.scored import TableScorer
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
    prediction: str | None = None,
    probabilities: Mapping[Any, str] | Sequence[str] | str | None = None,
    threshold: ByClass = None,
    costs: ByClass = None,
    **options: Any,
) -> Run:
    """Bound the error of any classifier from its probabilities, and write a run that can ask and audit.

    Args:
        source: A table, as a file or a DataFrame, of labelled rows that the model never saw. Each class has a
            column of probabilities. Of two classes, one column is enough.
        target: The same for the unlabelled rows. Its other columns are shown in sheets, unless they give
            the model's answer away.
        out, overwrite: As in `fit`.
        lam, delta: As in `torchrda.bounds.certify`.
        prediction: The column of the model's decisions, or "likeliest" for its likeliest class. By default it
            is found by its content.
        probabilities: Each class's column, as in {"ill": "risk"}, or just the columns. By default they are
            found by their names or their content.
        threshold, costs: As in `Run.improve`. They replace the model's own decisions.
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
        notes: list[str] = []
        with noting(notes, show=True):
            tables = [read_scores(source, reading, named=probabilities)]
            tables.append(read_scores(target, reading, tables[0].classes))
            rule = Rule.of(threshold, costs, [*tables[0].classes.values()])
            scorer = _scorer(tables, reading, prediction or (LIKELIEST if rule else None))
            scorer = replace(scorer, rule=rule, first_rule=rule)
            whole, new = map(scorer.rows_of, tables)
            held = whole.take(~is_missing(np.asarray(whole.labels)))
            if left := len(whole) - len(held):
                warnings.warn(f"{left} rows of the source have no label and were left out.", stacklevel=2)
        bound, none = Bound(lam, delta), np.empty(0, np.int64)
        record = Record(
            scorer=scorer,
            held_out=held_out_of(held, scorer.outputs(held), scorer.classes, bound),
            bound=bound,
            source_name=short_name(held.name),
            target_name=short_name(new.name),
            seen=Seen(none, none, none, batch_code(new), []),
        )
        facts = {
            "task": "classification",
            "adapted": False,
            "method": {"name": "assessed", "lam": None, "geometry": None},
            "rows": {"source": 0, "held_out": len(held), "target": len(new)},
            "decisions": [_DECISION, *_columns_used(scorer, tables)],
            "findings": [],
            "missing_classes": [],
            "warnings": [without_paths(note, [held.name, new.name]) for note in notes],
            folders.TARGET_PATH: (path := folders.anchored(target)),
        }
        return Run(write_results(record, folder, new, facts)._replace(target=path or target))


def _scorer(tables: list[Scores], options: ReadOptions, prediction: str | None) -> TableScorer:
    decision, answers = find_decision(tables, prediction)
    found = {*answers, *giveaways(tables, [read_decisions(each, decision) for each in tables])}
    found -= {fold(str(each)) for each in as_list(options.keep)}
    hidden = {key: key in found for each in tables for key in each.rows.inputs}
    return TableScorer(options=options, class_columns=tables[0].classes, decision=decision, hidden=hidden)


def _columns_used(scorer: TableScorer, tables: list[Scores]) -> list[str]:
    """What was taken for what, so that a wrong guess can be seen."""
    headers = {key: header for each in tables for key, header in (each.rows.headers or {}).items()}
    used = {headers[key]: str(label) for key, label in scorer.class_columns.items() if key in headers}
    sentences = [
        f"The probabilities of {listed([*used.values()])} are those of the columns {listed([*used])}."
    ]
    if scorer.rule:
        sentences.insert(0, "The decisions are made from those probabilities, by the rule that you set.")
    elif decision := scorer.decision:
        rule = "They are not always" if decision["differs"] else "They are"
        column = headers[decision["column"]]
        codes = [f"{word!r} for {str(scorer.classes[x])!r}" for word, x in decision["codes"].items()]
        read = f", with {' and '.join(codes)}" if len(codes) == 2 else ""
        sentences.insert(
            0, f"The model's decisions are those of {column!r}{read}. {rule} its likeliest class."
        )
    else:
        sentences.insert(0, "The model is taken to decide on its likeliest class.")
    if hidden := [headers[key] for key, hides in (scorer.hidden or {}).items() if hides]:
        cause = f"Sheets hide {listed(hidden, 30)}, which would give the model's answer away"
        sentences.insert(1, f"{cause}. To show a column all the same, name it in `data.keep`.")
    return sentences
