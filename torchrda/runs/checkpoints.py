"""Checkpoints on disk: written whole or not at all, and read without running any code."""

import hashlib
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchrda._files import atomic_path


def plain(value: Any) -> Any:
    """`value` as a checkpoint can hold it: named tuples become dicts, and arrays tensors."""
    if hasattr(value, "_asdict"):
        return {name: plain(each) for name, each in value._asdict().items()}
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write atomically."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk or an interruption behind its own error
            raise error.__context__ or error from None


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is no torchrda checkpoint. Restore or refit it.") from error


def load_tensors(path: Path) -> Any:
    """Read tensors and plain values only, having checked the file's checksums."""
    with _archive(path) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)


def checkpoint_id(path: Path) -> str:
    """A name for the file's content, from its checksums."""
    with _archive(path) as archive:
        return hashlib.blake2b(repr([x.CRC for x in archive.infolist()]).encode(), digest_size=8).hexdigest()


def saved_identity(checkpoint: dict[str, Any]) -> Any:
    """The settings and data of the unfinished run that wrote `checkpoint`, if one did."""
    return checkpoint.get("callbacks", {}).get("_Progress", {}).get("identity")
