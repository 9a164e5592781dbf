"""Which rows of the target the labelled ones are, when no sheet says so.

A sheet that has lost its last column is a table like any other, and editing it may have changed its cells.
Its rows must stay out of audits. Those of a table from elsewhere must take no row out, even if its ids are
the same, or the audit would not be about the whole target. So the file as a whole has to show what it is.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from torchrda._matrix import is_sparse
from torchrda.data import Domain
from torchrda.data.labels import is_missing
from torchrda.data.sheets import id_key, sheet_ids
from torchrda.runs.scorer import ModelScorer
from torchrda.runs.seen import roughly

_NEIGHBOURS = 10
_CLOSE = 0.05  # an edited row keeps its original among this share of the rows, and a stranger seldom does


def taught_places(scorer: ModelScorer, labelled: Domain, target: Domain) -> list[int]:
    """The places of the `target`'s rows that have the content, the id, or nearly the features of one."""
    found = np.isin(scorer.hashes(roughly(target)), scorer.hashes(roughly(labelled)))
    features, guessed = scorer.predictor.encoder.encode(target.inputs), np.zeros(len(target), bool)
    nearest, apart = zip(*map(_nearest, _distances(scorer, labelled, features)), strict=True)
    guessed[np.concatenate(nearest)] = np.mean(apart) > 0.5
    for column in {"id", scorer.options.id or "id"} if Path(labelled.name).is_file() else ():
        guessed[_named(scorer, labelled.name, column, target, features)] = True
    if count := int((guessed & ~found).sum()):
        cause = f"{labelled.name} seems to hold edited copies of {count:,} rows of {target.name}"
        warnings.warn(f"{cause}, so no audit draws those.", stacklevel=1)
    return np.flatnonzero(found | guessed).tolist()


def _nearest(distances: np.ndarray) -> tuple[np.ndarray, bool]:
    """A row's nearest target rows, and whether they stand apart, as a stranger's do about one time in five.

    With few columns they are then much nearer than the next one. With many, they lead it by more than the
    next nine differ among themselves.
    """
    nearest = np.isclose(distances, least := distances.min())
    others = np.sort(distances[~nearest])[: _NEIGHBOURS - 1]
    apart = len(others) > 0 and (least < others[0] / 5 or others[0] - least > np.ptp(others))
    return np.flatnonzero(nearest), apart


def _named(scorer: ModelScorer, path: str, column: Any, target: Domain, features: Any) -> list[int]:
    """The target rows whose ids stand in that `column`, if most of the file's rows are close to theirs."""
    with warnings.catch_warnings(action="ignore"):  # the fit has read this file already
        rows = scorer.read(path, {"id": column})
    places = {id_key(each): place for place, each in enumerate(sheet_ids(target))}
    rows = rows.take(~is_missing(np.asarray(rows.labels)) & [id_key(each) in places for each in rows.ids])
    if not len(rows):
        return []
    named = [places[id_key(each)] for each in rows.ids]
    pairs = zip(_distances(scorer, rows, features), named, strict=True)
    return named * bool(np.mean([(row < row[place]).mean() < _CLOSE for row, place in pairs]) >= 0.5)


def _distances(scorer: ModelScorer, rows: Domain, target: Any) -> Iterator[np.ndarray]:
    """From each of the `rows` to all of the `target`'s features, with dense columns on one scale."""
    own = scorer.predictor.encoder.encode(rows.inputs)
    if not is_sparse(target):
        own, target = np.asarray(own), np.asarray(target)
        spread, centre = np.maximum(own.std(0), target.std(0)), target.mean(0)
        # A column that has one value in all rows tells none of them apart, and may have been overwritten.
        telling = (np.ptp(own if len(own) > 1 else target, axis=0) > 0) & (spread > 0)
        own, target = ((x - centre) / np.where(telling, spread, np.inf) for x in (own, target))
    for chunk in pairwise_distances_chunked(own, target):
        yield from chunk
