"""The random order in which a run asks about the rows of a batch."""

import warnings

import numpy as np

from torchrda.data import Domain
from torchrda.runs.folder import saved_settings
from torchrda.runs.record import Saved
from torchrda.runs.scorer import Scorer
from torchrda.runs.seen import id_hashes


def random_order(saved: Saved, domain: Domain, code: str) -> np.ndarray:
    """The places of the rows whose labels did not train the model. `code` is the batch's.

    The model's id seeds the order. A model that learnt from an earlier draw thus gets an independent one,
    while asking the same model again cannot give a luckier draw.
    """
    seen, hashes = saved.record.seen, saved.record.scorer.hashes(domain)
    if (old := seen.of_source(hashes) if seen else np.zeros(len(domain), bool)).any():
        warnings.warn(
            f"{old.sum():,} rows of {domain.name} are the source's, and are left out.", stacklevel=4
        )
    if (trained := trained_rows(saved, domain, code)).any() and seen and code != seen.batch:
        warnings.warn(
            f"{trained.sum():,} rows of {domain.name} have the id or the content of a row that trained the "
            "model, and are left out. If an id now names another row, give that row a new one.",
            stacklevel=4,
        )
    free = np.flatnonzero(~old & ~trained)
    return np.random.default_rng([*code.encode(), *saved.model_id.encode()]).permutation(free)


def named_rows(scorer: Scorer, domain: Domain | None, places: list[int]) -> np.ndarray:
    """The hashes of the ids at these `places`, by which a run knows rows whose cells were edited."""
    if domain and places and scorer.options.id and len(hashes := id_hashes(domain)):
        return hashes[places]
    return np.empty(0, np.int64)


def trained_rows(saved: Saved, domain: Domain, code: str) -> np.ndarray:
    """Which rows of a batch were handed over with labels."""
    scorer, seen = saved.record.scorer, saved.record.seen
    if seen:
        return seen.trained(domain, scorer.hashes, code)
    labelled = (saved_settings(saved.folder) or {}).get("data", {}).get("labelled_target")  # of format 1
    return np.isin(scorer.hashes(domain), scorer.hashes(scorer.read(labelled, {})) if labelled else [])
