"""Checkpoints on disk: written whole or not at all, and read without running any code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from torchrda._files import atomic_path
from torchrda.methods.saving import check_format


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write atomically."""
    try:
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as either
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):  # and an interruption too
            raise error.__context__ from None
        raise OSError(f"Cannot write {path}. Free some disk space, then add `resume`.") from error


def load_tensors(path: Path) -> Any:
    """Read tensors and plain values only, having checked the file's checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is no torchrda checkpoint. Restore or refit it.") from error


def load_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint of this or an earlier release."""
    check_format(checkpoint := load_tensors(path))
    return checkpoint


def saved_identity(checkpoint: dict[str, Any]) -> Any:
    """The settings and data of the unfinished run that wrote `checkpoint`, if one did."""
    return checkpoint.get("callbacks", {}).get("_Progress", {}).get("identity")
