"""Recognising rows by their content, whatever their file is called."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from torchrda._windows import unpadded
from torchrda.data.arrays import as_array
from torchrda.data.domain import Domain
from torchrda.data.labels import label_key

CHUNK = 4096  # rows


def row_keys(domain: Domain, *, exact: bool = False, padded: bool = False) -> Iterator[bytes]:
    """Values that are equal for rows of equal content. Arrays are compared in float32, unless `exact`.

    Signals that may be `padded` are compared without their padding.
    """
    inputs, dtype = domain.inputs, np.float64 if exact else np.float32
    if domain.kind == "table":
        import pandas as pd

        yield from (key.tobytes() for key in pd.util.hash_pandas_object(inputs, index=False).to_numpy())
    elif domain.kind == "sparse":
        columns, values = inputs.indices.astype(np.int64), inputs.data.astype(dtype)
        for row in map(slice, inputs.indptr, inputs.indptr[1:]):
            yield columns[row].tobytes() + values[row].tobytes()
    elif domain.kind in ("images", "recordings", "text"):
        keys = inputs if domain.kind == "text" else inputs.keys()
        yield from (key.encode(errors="replace") for key in keys)
    elif padded:
        rows = (np.atleast_2d(as_array(inputs[row])) for row in range(len(inputs)))
        yield from (unpadded(row).astype(dtype).tobytes() for row in rows)
    elif domain.kind == "dataset":
        yield from (as_array(inputs[row]).astype(dtype).tobytes() for row in range(len(inputs)))
    else:
        for start in range(0, len(inputs), CHUNK):
            yield from (row.tobytes() for row in np.asarray(inputs[start : start + CHUNK], dtype))


def mostly_merged(rough: Iterable[bytes], exact: Iterable[bytes], rows: int) -> bool:
    """Whether the `rough` keys of so many `rows` tell at most half as many apart as the `exact` ones."""
    needed = 2 * len(set(map(hash, rough)))
    return needed <= rows and needed <= len(set(map(hash, exact)))


def needs_float64(domain: Domain) -> bool:
    """Whether float32 would make these rows look like any others near them, as it does far from 0."""
    if domain.kind not in ("features", "signals", "sparse", "dataset") or not len(domain):
        return False
    dtype = (as_array(domain.inputs[0]) if domain.kind == "dataset" else domain.inputs).dtype
    keys = row_keys(domain), row_keys(domain, exact=True)
    return not np.can_cast(dtype, np.float32) and mostly_merged(*keys, len(domain))


def digest(domains: Iterable[Domain]) -> str:
    """A hash of the rows and labels of `domains`, in their order."""
    total = hashlib.sha256()
    for domain in domains:
        for key in row_keys(domain, exact=needs_float64(domain)):
            total.update(len(key).to_bytes(8) + key)
        total.update(b"" if domain.groups is None else ascii(domain.groups.tolist()).encode())
        labels = [] if domain.labels is None else domain.labels.tolist()
        keys = {label: label_key(label) for label in set(labels)}
        total.update(ascii([keys[label] for label in labels]).encode())
    return total.hexdigest()
