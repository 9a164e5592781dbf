"""Recognising rows by their content, whatever their file is called."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from torchrda.data.domain import Domain
from torchrda.data.labels import label_key

CHUNK = 4096  # rows


def row_keys(domain: Domain) -> Iterator[bytes]:
    """Values that are equal for rows of equal content."""
    inputs = domain.inputs
    if domain.kind == "table":
        import pandas as pd

        yield from (key.tobytes() for key in pd.util.hash_pandas_object(inputs, index=False).to_numpy())
    elif domain.kind == "sparse":
        columns, values = inputs.indices.astype(np.int64), inputs.data.astype(np.float32)
        for row in map(slice, inputs.indptr, inputs.indptr[1:]):
            yield columns[row].tobytes() + values[row].tobytes()
    elif domain.kind in ("images", "text"):
        keys = inputs if domain.kind == "text" else inputs.keys()
        yield from (key.encode(errors="replace") for key in keys)
    elif domain.kind == "dataset":
        yield from (inputs[row].float().numpy().tobytes() for row in range(len(inputs)))
    else:
        for start in range(0, len(inputs), CHUNK):
            yield from (row.tobytes() for row in np.asarray(inputs[start : start + CHUNK], np.float32))


def digest(domains: Iterable[Domain]) -> str:
    """A hash of the rows and labels of `domains`, in their order."""
    total = hashlib.sha256()
    for domain in domains:
        for key in row_keys(domain):
            total.update(len(key).to_bytes(8) + key)
        total.update(b"" if domain.groups is None else ascii(domain.groups.tolist()).encode())
        labels = [] if domain.labels is None else domain.labels.tolist()
        keys = {label: label_key(label) for label in set(labels)}
        total.update(ascii([keys[label] for label in labels]).encode())
    return total.hexdigest()
