"""Which rows a run has seen. It keeps a 64-bit hash of each, and not the row."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchrda.data import Domain
from torchrda.data.content import mostly_merged, needs_float64, row_keys

_CHANCE = 1e-3


def row_hashes(domain: Domain, schema: Any, *, exact: bool = False, padded: bool = False) -> np.ndarray:
    """Of each row's content. Of a table, only the columns in the run's `schema` count."""
    if domain.kind == "table" and schema:
        names = [name for name in sorted(schema["columns"]) if name in domain.inputs]
        domain = Domain(domain.inputs[names], domain.ids, None, "table", domain.name)
    return np.frombuffer(bytearray().join(map(_hash, row_keys(domain, exact=exact, padded=padded))), "<i8")


def roughly(domain: Domain) -> Domain:
    """The rows without what a trip through a sheet may change: a text's spacing, a number's last digits."""
    if domain.kind == "text":
        return replace(domain, inputs=[re.sub(r"\W", "", text.casefold()) for text in domain.inputs])
    if domain.kind == "table":
        short = dict.fromkeys(domain.inputs.select_dtypes("float"), "float32")
        rough = replace(domain, inputs=domain.inputs.astype(short))
        return domain if mostly_merged(row_keys(rough), row_keys(domain), len(domain)) else rough
    return domain


def id_hashes(domain: Domain) -> np.ndarray:
    """Of each row's id. There are none if the ids are only the rows' places."""
    from torchrda.data.sheets import id_key

    keys = [*map(id_key, domain.ids)]
    keys = [] if keys == [*map(str, range(len(keys)))] else keys
    return np.frombuffer(bytearray().join(_hash(ascii(key).encode()) for key in keys), "<i8")


def batch_code(domain: Domain) -> str:
    """A name for these rows with these ids, in this order. No spreadsheet takes it for a number."""
    hashes = row_hashes(domain, None, exact=needs_float64(domain))
    content = hashes.tobytes() + ascii(list(map(str, domain.ids))).encode()
    return f"batch-{_hash(content).hex()[:10]}"


class Seen(NamedTuple):
    """Hashes of rows.

    Attributes:
        source: All its rows, the held-out ones too.
        target: Its rows, if they shaped the model.
        labelled: The target rows that were handed over with labels, also `roughly`. They are never scored.
        batch: The `batch_code` of the target, or "" without one.
        places: Where those labelled rows stand in the target.
        ids: The `id_hashes` of labelled rows, if the run has a column of ids.
    """

    source: np.ndarray
    target: np.ndarray
    labelled: np.ndarray
    batch: str
    places: list[int]
    ids: np.ndarray = np.empty(0, np.int64)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Seen":
        return cls(**{name: x.numpy() if hasattr(x, "numpy") else x for name, x in saved.items()})

    def trained(self, rows: Domain, hashes: Callable[[Domain], np.ndarray], batch: str) -> np.ndarray:
        """Which rows of a batch trained the model with their labels.

        In another batch than the target, that is a row with such an id or content. But in a coarse table
        strangers have that content too, and leaving all of them out would leave a biased rest.
        """
        if self.places and batch == self.batch:
            return np.isin(np.arange(len(rows)), self.places)
        found = np.zeros(len(rows), bool)
        if len(self.labelled):
            exact = hashes(rows)
            found = _matched(exact, self.labelled) | _matched(hashes(roughly(rows)), self.labelled)
            known = found | np.isin(exact, self.labelled) | np.isin(exact, self.target)
            found &= self._beyond_chance(known, self.source, self.target)
        if len(self.ids):
            found[np.flatnonzero(np.isin(id_hashes(rows), self.ids))] = True
        return found

    def of_source(self, hashes: np.ndarray) -> np.ndarray:
        """Which rows are the source's."""
        return self._beyond_chance(np.isin(hashes, self.source), self.source)

    def check_unseen(self, hashes: np.ndarray, name: str) -> None:
        """Refuse rows that the run has seen."""
        known = np.isin(hashes, np.concatenate([self.source, self.target, self.labelled]))
        if count := self._beyond_chance(known, self.source, self.target).sum():
            raise ValueError(
                f"The run has already seen {count:,} of the {len(hashes):,} rows of {name}, so they say "
                "nothing of future rows. Give a sample of new rows, or bound the rows in hand instead."
            )

    @staticmethod
    def _beyond_chance(known: np.ndarray, *seen: np.ndarray) -> np.ndarray:
        """In a coarse table, new rows equal old ones as often as the `seen` ones equal each other."""
        from scipy.special import bdtrc

        return known & (bdtrc(known.sum() - 1, len(known), max(map(_repeats, seen))) < _CHANCE)


def _hash(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


def _matched(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which `hashes` are `known`, where each of those stands for one row."""
    order, known = np.argsort(hashes, kind="stable"), np.sort(known)
    earlier = np.argsort(order) - np.searchsorted(hashes[order], hashes)  # rows with the same hash
    return earlier < np.searchsorted(known, hashes, "right") - np.searchsorted(known, hashes)


def _repeats(hashes: np.ndarray) -> float:
    """The share of rows that occur twice or more, which is Good and Turing's chance of a known row."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts[counts > 1].sum() / max(len(hashes), 1))
