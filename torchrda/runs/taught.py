"""Which rows of the target the labelled ones are, when no sheet says so.

A sheet that has lost its last column is a table like any other, and editing it may have changed its cells. A
row that is wrongly counted here is only left out of audits, while one that is missed would flatter the model.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from torchrda.data import Domain
from torchrda.data.answers import labelled_ids
from torchrda.data.sheets import id_key, sheet_ids
from torchrda.runs.scorer import ModelScorer

_NEAR = 0.5  # a copy lies at most half as far as any other row
_EQUAL = 1e-3  # of the mean distance: less is rounding


def taught_places(scorer: ModelScorer, labelled: Domain, target: Domain) -> list[int]:
    """The places of the `target`'s rows that have the content, the id, or nearly the features of one."""
    found = np.isin(scorer.hashes(target), scorer.hashes(labelled))
    with suppress(ValueError, OSError):  # it need not be a table with ids
        named = labelled_ids(labelled.name, ids := sheet_ids(target))
        found |= [id_key(each) in named for each in ids]
    features = (scorer.predictor.encoder.encode(each.inputs) for each in (labelled, target))
    copies = [row for chunk in pairwise_distances_chunked(*features, reduce_func=_copies) for row in chunk]
    # With few columns, a row from elsewhere now and then lies as near by chance.
    mostly = np.mean([len(places) > 0 for places, _ in copies]) > 0.5
    for places, equal in copies:
        found[places] |= equal or mostly
    return np.flatnonzero(found).tolist()


def _copies(distances: np.ndarray, start: int) -> list[Any]:
    """For each row: its nearest target rows, if they are far nearer than the rest, and if they equal it."""
    found = []
    for row in distances:
        least, rounding = row.min(), _EQUAL * row.mean()
        nearest, equal = row <= least + rounding, least <= rounding
        apart = equal or least < _NEAR * row[~nearest].min(initial=np.inf)
        found.append((np.flatnonzero(nearest & apart), equal))
    return found
