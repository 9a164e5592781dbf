"""The domains of a fit, from its settings."""

import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrda._privacy import SUMMARY_ROWS, RowWarning
from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.data.answers import Answers, is_sheet, learnable_rows, read_answers, with_restored_classes
from torchrda.data.columns import listed
from torchrda.data.combining import joint_schema
from torchrda.data.domain import WAVE_KINDS
from torchrda.data.labels import label_key
from torchrda.data.media import FILE_KINDS
from torchrda.data.named import data_folder
from torchrda.data.options import as_list
from torchrda.data.reading import ARRAY_READERS, read_sources
from torchrda.data.sharing import with_shared_columns
from torchrda.data.sheets import Question, id_key, sheet_ids
from torchrda.lightning import DomainDataModule
from torchrda.runs.config import Config
from torchrda.runs.keys import READ_OPTIONS
from torchrda.runs.rule import Rule
from torchrda.runs.seen import batch_code


class _RunData(DomainDataModule):
    """A model of a class of very few rows would give those rows away, so a run does not learn one."""

    _CLASS_ROWS = SUMMARY_ROWS

    def _learnt(self, classes: list[Any], source: Domain) -> list[Any]:
        learnt = _common(classes, [source])
        if len(learnt) == len(classes):
            return classes
        rare = listed([str(label) for label in classes if label not in learnt])
        cause = f"fewer than {SUMMARY_ROWS} rows, and a run's checkpoint would give those rows away."
        if len(learnt) < 2:
            raise ValueError(f"In {source.name}, {rare} have {cause} Add rows, or use LambdaShiftClassifier.")
        effect = "The model never predicts such a class, and its held-out rows count as errors."
        shown, kept = (
            f"In {source.name}, {which} has {cause} {effect} Add source rows, or merge rare classes."
            for which in (f"each class of {rare}", f"each of {len(classes) - len(learnt):,} classes")
        )
        warnings.warn(RowWarning(shown, kept), stacklevel=1)
        return learnt


def _common(labels: list[Any], sources: list[Domain]) -> list[Any]:
    """Those of the `labels`, in any spelling, that enough rows of the `sources` have."""
    sizes = Counter(label_key(x) for each in sources for x in np.asarray(each.labels).tolist())
    return [label for label in labels if sizes[label_key(label)] >= SUMMARY_ROWS]


class Inputs(NamedTuple):
    """What a fit has read.

    Attributes:
        target: With any labels that it has, which `data` lacks. None if there is no target yet.
        places: Where the labelled target rows stand in it, if a sheet named them.
        rule: How the model is to decide.
    """

    data: DomainDataModule
    target: Domain | None
    options: ReadOptions
    places: list[int]
    rule: Rule | None


def read_inputs(settings: Config) -> Inputs:
    arguments = dict(settings["data"])
    options = ReadOptions(**{name: arguments.pop(name) for name in READ_OPTIONS})
    parts, path, task = as_list(arguments.pop("source")), arguments["labelled_target"], arguments["task"]
    if options.columns:  # a sheet only names rows of the target, so its own columns do not count
        table = path if path and _sheet_options(path, options) is None else None
        parts = with_shared_columns(parts, arguments["target"], table, options, task)
    sources = read_sources(parts, options, task)
    schema = joint_schema(sources)
    if (target := arguments.pop("target")) is not None:
        target = read_domain(target, options, labelled=False, task=task, schema=schema)
    places: list[int] = []
    if path:
        labels = dict.fromkeys(x for each in sources for x in np.asarray(each.labels).tolist())
        question = Question(None if task == "regression" else list(labels), sources[0].label_unit or "")
        if sheet := _as_sheet(path, options, target, question):
            learnt = question.classes and _common(list(labels), sources)
            arguments["labelled_target"], places = learnable_rows(sheet, target, batch_code(target), learnt)
        elif question.classes is not None:
            few = read_domain(path, options, labelled=True, schema=schema)
            arguments["labelled_target"] = with_restored_classes(few, question) if _is_table(few) else few
    unlabelled = None if target is None else target.unlabelled()
    chosen = replace(options, columns=None)  # the sources have only the shared columns by now
    data = _RunData(sources, unlabelled, seed=settings["seed"], options=chosen, **arguments)
    if len(data.source) < 2 * SUMMARY_ROWS:  # as two classes have
        estimator = "LambdaShiftClassifier" if data.classes else "LambdaShiftRegressor"
        raise ValueError(
            f"Only {len(data.source)} source rows are left to train on, and a run's checkpoint would give "
            f"fewer than {2 * SUMMARY_ROWS} away. Give it more, or use {estimator}."
        )
    if (data._indices(data.held_out) >= 0).sum() < (1 if data.classes else SUMMARY_ROWS):  # errors are pooled
        units = "rows" if data.source.groups is None else "groups"
        raise ValueError(f"The source has too few {units} to hold enough out for the bound. Give it more.")
    _warn_of_unused(options, [*filter(None, [*sources, target, data.labelled_target])])
    if data.classes is not None and settings["bound"]["max_loss"] is not None:
        warnings.warn("`bound.max_loss` has no effect, because the task is not regression.", stacklevel=1)
    if settings["probabilities"] and (data.classes is None or target is None):
        cause = "there is no target to predict" if data.classes else "the task is regression"
        warnings.warn(f"`probabilities` has no effect, because {cause}.", stacklevel=1)
    return Inputs(
        data, target, options, places, Rule.of(settings["threshold"], settings["costs"], data.classes)
    )


def _found(path: Any) -> Any:
    return path if Path(path).expanduser().exists() else data_folder() / path


def _sheet_options(path: Any, options: ReadOptions) -> ReadOptions | None:
    """A sheet has a layout of its own, but may have been saved in the encoding of the user's other files."""
    tried = ReadOptions(), ReadOptions(encoding=options.encoding)
    return next((own for own in tried if is_sheet(_found(path), own, options.label)), None)


def _as_sheet(path: Any, options: ReadOptions, target: Domain, question: Question) -> Answers | None:
    if (own := _sheet_options(path, options)) is None:
        return None
    answers = read_answers(_found(path), question, sheet_ids(target), replace(own, decimal=options.decimal))
    # Without its last column it may be a list of files, or of rows whose one feature is called id.
    if answers.batch or (target.kind not in FILE_KINDS and "id" not in (target.headers or ())):
        return answers
    return answers if answers.labels.keys() <= set(map(id_key, target.ids)) else None


def _warn_of_unused(options: ReadOptions, domains: list[Domain]) -> None:
    kind, tables = domains[0].kind, any(map(_is_table, domains))
    rate = "each recording tells its own" if kind == "recordings" else "the input is no signals"
    causes = {
        "signals": None,
        "rate": None if kind == "signals" else rate,
        "channels": None if kind in WAVE_KINDS else "the input is no signals",
    }
    for name in READ_OPTIONS:
        cause = causes.get(name, None if tables else "no input is a table")
        if cause and getattr(options, name) is not None:
            warnings.warn(f"`{name}` has no effect, because {cause}.", stacklevel=1)


def _is_table(domain: Domain) -> bool:
    """A list of images or recordings is one too."""
    return (path := Path(domain.name)).is_file() and path.suffix.lower() not in ARRAY_READERS
