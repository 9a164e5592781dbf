"""Reading rows from a tensor, an array, a memory map or a sparse matrix, a bounded number at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda._progress import progress

Matrix = Any  # (N, D): a dense or sparse tensor, a NumPy array or memory map, or a SciPy sparse matrix

CHUNK = 8192
MOSTLY_ZERO = 0.1  # the largest share of other values


def is_sparse(rows: Matrix) -> bool:
    return rows.layout != torch.strided if isinstance(rows, Tensor) else hasattr(rows, "tocsr")


def read(rows: Matrix, index: slice | Tensor, device: torch.device) -> Tensor:
    """The chosen rows as a float32 tensor, which is sparse if they are."""
    if isinstance(rows, Tensor):
        block = rows.detach()[index].to(device, torch.float32)
    else:
        picked = rows[index if isinstance(index, slice) else index.cpu().numpy()]
        if is_sparse(picked):
            picked = picked.tocoo()
            where = torch.stack([torch.tensor(picked.row), torch.tensor(picked.col)])
            block = torch.sparse_coo_tensor(where, picked.data, picked.shape, check_invariants=True)
            block = block.to(device, torch.float32).coalesce()
        else:
            block = torch.tensor(picked.astype("float32", order="C"), device=device)
    if not (block.values() if block.is_sparse else block).isfinite().all():
        raise ValueError("The features hold NaN or infinite values: impute them or drop those rows.")
    return block


@torch.no_grad()
def map_rows(
    function: Callable[..., Tensor], rows: Matrix, device: torch.device, beside: Tensor | None = None
) -> Tensor:
    """`function` of all the `rows`, and of any rows `beside` them, chunk by chunk and in full precision."""
    every = [rows] if beside is None else [rows, beside]
    starts = progress(range(0, max(rows.shape[0], 1), CHUNK), "Reading rows", leave=False)
    with torch.autocast(device.type, enabled=False):
        return torch.cat(
            [function(*(read(x, slice(at, at + CHUNK), device) for x in every)) for at in starts]
        )


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """Some rows of a dense or sparse tensor."""
    rows = rows.index_select(0, index)
    return rows.coalesce() if rows.is_sparse else rows


def join(first: Matrix, second: Matrix) -> Matrix:
    """The rows of two arrays or SciPy matrices, one below the other."""
    if not is_sparse(first) and not is_sparse(second):
        return np.vstack([first, second])
    from scipy import sparse

    return sparse.vstack([sparse.csr_matrix(first), sparse.csr_matrix(second)], format="csr")


def stack(blocks: list[Tensor]) -> Tensor:
    """All `blocks` as one tensor. It is sparse if it is mostly zero, however they were stored."""
    if sum(int(filled(block).sum()) for block in blocks) < MOSTLY_ZERO * sum(map(torch.numel, blocks)):
        return torch.cat([block.to_sparse_coo() for block in blocks]).coalesce()
    return torch.cat([block.to_dense() for block in blocks])


def filled(rows: Tensor) -> Tensor:
    """How many values other than 0 each column has, (D,)."""
    if rows.is_sparse:
        return rows.indices()[1][rows.values() != 0].bincount(minlength=rows.shape[1])
    return rows.count_nonzero(0)


def constant(rows: Tensor) -> Tensor:
    """Whether each column holds the same value, other than 0, in every row, (D,)."""
    first = rows[0].to_dense()
    changes = with_values(rows, rows.values() - first[rows.indices()[1]]) if rows.is_sparse else rows != first
    return (filled(rows) == len(rows)) & (filled(changes) == 0)


def with_values(rows: Tensor, values: Tensor) -> Tensor:
    """Sparse `rows` with other `values` in the same places."""
    options: dict[str, Any] = {"is_coalesced": True, "check_invariants": False}
    return torch.sparse_coo_tensor(rows.indices(), values, rows.shape, **options)
