"""Which rows of the target the labelled ones are, when no sheet says so.

A sheet that has lost its last column is a table like any other, and editing it may have changed its cells.
Its rows must stay out of audits. Those of a table from elsewhere must take no row out, even if its ids are
the same, or the audit would not be about the whole target. So the file as a whole has to show what it is.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked
from sklearn.preprocessing import StandardScaler

from torchrda._matrix import is_sparse
from torchrda.data import Domain
from torchrda.data.answers import labelled_ids
from torchrda.data.sheets import id_key, sheet_ids
from torchrda.runs.scorer import ModelScorer
from torchrda.runs.seen import roughly

_NEAR = 0.5  # a copy lies at most half as far as any other row
_CLOSE = 0.05  # an edited row keeps its original among this share of the rows, and a stranger seldom does
_MOST = 2 / 3  # above the half of all strangers that pass for copies in a single column


def taught_places(scorer: ModelScorer, labelled: Domain, target: Domain) -> list[int]:
    """The places of the `target`'s rows that have the content, the id, or nearly the features of one."""
    found = np.isin(scorer.hashes(roughly(target)), scorer.hashes(roughly(labelled)))
    features = scorer.predictor.encoder.encode(target.inputs)
    copies = [_copies(row) for row in _distances(scorer, labelled, features)]
    guessed = _named(scorer, labelled.name, target, features)
    if np.mean([len(each) > 0 for each in copies]) > _MOST:
        guessed[np.concatenate(copies)] = True
    if count := int((guessed & ~found).sum()):
        cause = f"{labelled.name} seems to hold edited copies of {count:,} rows of {target.name}"
        warnings.warn(f"{cause}, so no audit draws those.", stacklevel=1)
    return np.flatnonzero(found | guessed).tolist()


def _copies(distances: np.ndarray) -> np.ndarray:
    """The nearest target rows of one row, if they are far nearer than the rest."""
    nearest = np.isclose(distances, distances.min())
    return np.flatnonzero(nearest & (distances.min() < _NEAR * distances[~nearest].min(initial=np.inf)))


def _named(scorer: ModelScorer, path: str, target: Domain, features: Any) -> np.ndarray:
    """Which target rows the table names by their ids, if most of its rows are close to the one so named."""
    keys = list(map(id_key, ids := sheet_ids(target)))
    try:
        named = labelled_ids(path, ids)
    except (ValueError, OSError):  # it need not be a table with ids
        named = set()
    if not (found := np.array([key in named for key in keys])).any():
        return found
    with warnings.catch_warnings(action="ignore"):  # the fit has read this file already
        rows, places = scorer.read(path, {"id": "id"}), {key: place for place, key in enumerate(keys)}
    pairs = zip(map(id_key, rows.ids), _distances(scorer, rows, features), strict=True)
    close = [(row < row[places[key]]).mean() < _CLOSE for key, row in pairs if key in places]
    return found & (sum(close) >= len(close) / 2)


def _distances(scorer: ModelScorer, rows: Domain, target: Any) -> Iterator[np.ndarray]:
    """From each of the `rows` to all of the `target`'s features, with dense columns on one scale."""
    own = scorer.predictor.encoder.encode(rows.inputs)
    if not is_sparse(target):
        scaler = StandardScaler().fit(target)
        own, target = scaler.transform(own), scaler.transform(target)
    for chunk in pairwise_distances_chunked(own, target):
        yield from chunk
