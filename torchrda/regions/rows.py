"""Reading rows from a tensor, an array, a memory map or a sparse matrix, a bounded number at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchrda._progress import progress
from torchrda.functional import ordinary_limits

Rows = Any  # (N, D): a dense or sparse tensor, a NumPy array or memory map, or a SciPy sparse matrix

_CHUNK, _COLUMNS = 8192, 256


def is_sparse(rows: Rows) -> bool:
    return rows.layout != torch.strided if isinstance(rows, Tensor) else hasattr(rows, "tocsr")


def check_rows(rows: Rows, name: str, width: int | None = None) -> Rows:
    """Refuse a wrong shape, and make the rows `sliceable`."""
    if not hasattr(rows, "shape"):
        raise TypeError(
            f"The {name} must be a tensor, an array or a sparse matrix, not {type(rows).__name__}."
        )
    if len(rows.shape) != 2 or 0 in rows.shape:
        raise ValueError(
            f"The {name} must be a matrix with rows and columns, but has shape {tuple(rows.shape)}."
        )
    if width is not None and rows.shape[1] != width:
        raise ValueError(f"The {name} has {rows.shape[1]} columns and the source {width}: encode them alike.")
    return sliceable(rows)


def sliceable(rows: Rows) -> Rows:
    """Sparse rows as a SciPy CSR matrix, the one sparse format whose rows are cheap to pick."""
    if not is_sparse(rows):
        return rows
    if not isinstance(rows, Tensor):
        return rows.tocsr()
    from scipy.sparse import csr_matrix

    entries = rows.detach().cpu().to_sparse_coo().coalesce()
    return csr_matrix((entries.values().float().numpy(), entries.indices().numpy()), shape=rows.shape)


def read(rows: Rows, index: slice | Tensor, device: torch.device) -> Tensor:
    """The chosen `sliceable` rows as a float32 tensor, which is sparse if they are."""
    if isinstance(rows, Tensor):
        block = rows.detach()[index].to(device, torch.float32)
    else:
        picked = rows[index if isinstance(index, slice) else index.cpu().numpy()]
        if is_sparse(picked):
            picked = picked.tocoo()
            where = torch.stack([torch.tensor(picked.row), torch.tensor(picked.col)])
            block = torch.sparse_coo_tensor(
                where, picked.data, picked.shape, dtype=torch.float32, device=device, check_invariants=True
            ).coalesce()
        else:
            block = torch.tensor(picked.astype("float32", order="C"), device=device)
    if not (block.values() if block.is_sparse else block).isfinite().all():
        raise ValueError("The features hold NaN or infinite values: impute them or drop those rows.")
    return block


def capped(rows: Rows, labels: Tensor) -> Rows:
    """The dense `rows` of a regression without wild values. They are copied only if they have one."""
    if is_sparse(rows):
        return rows
    blocks = (rows[:, start : start + _COLUMNS] for start in range(0, rows.shape[1], _COLUMNS))
    caps = torch.cat([ordinary_limits(read(each, slice(None), labels.device), labels) for each in blocks], 1)
    if not caps.isfinite().any():
        return rows
    return rows.clip(*(caps.to(rows) if isinstance(rows, Tensor) else caps.numpy()))


def stack(blocks: list[Tensor]) -> Tensor:
    """All `blocks` as one tensor, which is sparse if the first is."""
    if blocks[0].is_sparse:
        return torch.cat([block.to_sparse_coo() for block in blocks]).coalesce()
    return torch.cat([block.to_dense() for block in blocks])


def chunks(count: int) -> Iterator[slice]:
    """Slices that cover `count` rows, with a progress bar if they take long."""
    for start in progress(range(0, count, _CHUNK), "Reading rows", leave=False):
        yield slice(start, start + _CHUNK)
