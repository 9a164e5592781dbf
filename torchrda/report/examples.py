"""Choosing the labelled rows that a page shows beside those to label."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchrda.data import Domain
from torchrda.data.columns import listed
from torchrda.data.domain import WAVE_KINDS, channels_of, fits_channels
from torchrda.data.labels import label_indices

_OF_A_CLASS, _IN_ALL, _NUMBERS = 3, 90, 8


def check_examples(examples: Domain, rows: Domain) -> None:
    """Refuse `examples` that cannot be shown as these `rows` are."""
    if examples.kind != rows.kind:
        raise ValueError(
            f"The examples in {examples.name} are of the kind {examples.kind!r}, but the rows to label are "
            f"of the kind {rows.kind!r}. Give labelled rows like the run's source."
        )
    if rows.kind in WAVE_KINDS and not fits_channels(examples, wanted := channels_of(rows)):
        raise ValueError(
            f"The examples in {examples.name} have {channels_of(examples)} channels, but the rows to label "
            f"have {wanted}. Give the same channels, in the same order."
        )


def few_examples(examples: Domain, classes: Sequence[Any] | None) -> Domain:
    """A few of each of the `classes`, or some across the range of the numbers. Their labels become text."""
    labels = np.asarray(examples.labels)
    if classes is None:
        ranks = np.unique(np.linspace(0, len(labels) - 1, _NUMBERS).round().astype(int))
        chosen = np.argsort(labels, kind="stable")[ranks]
        names = [f"{each:.6g} {examples.label_unit or ''}".strip() for each in labels[chosen]]
        return replace(examples.take(chosen), labels=np.array(names))
    indices = label_indices(labels, classes)
    others = list(dict.fromkeys(map(str, labels[indices < 0])))
    if (indices < 0).all():
        raise ValueError(
            f"The examples in {examples.name} have the labels {listed(others)}, but the run's classes are "
            f"{listed([*map(str, classes)])}. Give examples of those."
        )
    if others:
        warnings.warn(f"The run has no class {listed(others)}, so such examples are left out.", stacklevel=5)
    order = np.random.default_rng(0).permutation(len(labels))
    present = np.unique(indices[indices >= 0])
    count = min(max(_IN_ALL // len(present), 1), _OF_A_CLASS)
    chosen = np.concatenate([order[indices[order] == index][:count] for index in present])
    return replace(examples.take(chosen), labels=np.array([str(classes[each]) for each in indices[chosen]]))
