"""What the encoders of tables and of TF-IDF compute, as tensor operations that can be exported.

Text cannot enter a graph, so categories come as indices and words as counts.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._precision import FARTHEST
from torchrda.encoders.base import Encoder
from torchrda.encoders.table import Table
from torchrda.encoders.tfidf import Tfidf


def front_of(encoder: Encoder) -> Encoder:
    """The part of `encoder` that meets the inputs."""
    return getattr(encoder, "front", encoder)


def table_columns(table: Table) -> list[str]:
    """The columns that `table` reads: those of numbers, then those of categories, each ordered by name."""
    return sorted(table.numbers) + sorted(table.categories)


def table_features(table: Table, cells: Tensor) -> Tensor:
    """`Table.encode` for the `table_columns`, (N, columns).

    A blank number is NaN. A category is its index among the column's, or −1 if it is none of them.
    """
    cells, parts, count = cells.double(), [], len(table.numbers)
    if count:
        known = [[*table.numbers[name], -torch.inf, torch.inf][:4] for name in sorted(table.numbers)]
        mean, deviation, low, high = torch.tensor(known, dtype=cells.dtype, device=cells.device).T
        values = cells[:, :count]
        values = values.where(values.abs() < torch.inf, mean).clamp(low, high)
        parts.append(((values - mean) / deviation).float().clamp(-FARTHEST, FARTHEST))
    if table.categories:
        sizes = [len(known) for _, known in sorted(table.categories.items())]
        pairs = [(count + place, index) for place, size in enumerate(sizes) for index in range(size)]
        column, index = torch.tensor(pairs, device=cells.device).T
        parts.append((cells.index_select(1, column) == index).float())
    return torch.cat(parts, 1)


def tfidf_features(tfidf: Tfidf, counts: Tensor) -> Tensor:
    """`Tfidf.encode` for the `counts` of its terms in each text, (N, terms)."""
    counts = counts.float()
    weights = (counts > 0) * (1.0 if tfidf.binary else 1 + counts.clamp(min=1).log())
    return normalize(weights * torch.tensor(tfidf.idf, device=counts.device))


def from_named(encoder: Encoder, batch: Mapping[str, Tensor]) -> Tensor:
    """What the `encoder` of a table or of TF-IDF takes, from each column by its name or from "counts"."""
    front = front_of(encoder)
    names = table_columns(front) if isinstance(front, Table) else ["counts"]
    if absent := [name for name in names if name not in batch]:
        raise ValueError(f"The batch lacks {absent[0]!r}. Give a tensor under that name.")
    if isinstance(front, Tfidf):
        return tfidf_features(front, batch["counts"])
    assert isinstance(front, Table)
    return table_features(front, torch.stack([batch[name].double() for name in names], 1))
