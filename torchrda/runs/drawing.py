"""The random order in which a run asks about the rows of a batch."""

import warnings

import numpy as np

from torchrda.data import Domain
from torchrda.runs.folder import saved_settings
from torchrda.runs.record import Saved


def random_order(saved: Saved, domain: Domain, code: str) -> np.ndarray:
    """The places of the rows whose labels did not train the model. `code` is the batch's.

    The model's id seeds the order. A model that learnt from an earlier draw thus gets an independent one,
    while asking the same model again cannot give a luckier draw.
    """
    free = np.flatnonzero(~_trained(saved, domain, code))
    return np.random.default_rng([*code.encode(), *saved.model_id.encode()]).permutation(free)


def _trained(saved: Saved, domain: Domain, code: str) -> np.ndarray:
    scorer, seen = saved.record.scorer, saved.record.seen
    hashes = scorer.hashes(domain)
    if seen is None:  # in format 1 only the config tells
        labelled = (saved_settings(saved.folder) or {}).get("data", {}).get("labelled_target")
        return np.isin(hashes, scorer.hashes(scorer.read(labelled, {})) if labelled else [])
    if (old := seen.of_source(hashes)).any():
        warnings.warn(
            f"{old.sum():,} rows of {domain.name} are the source's, and are left out.", stacklevel=5
        )
    return old | seen.trained(domain, scorer.hashes, code)
