"""The folder of a run: choosing it, and the files in it."""

import itertools
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml

from torchrda._files import atomic_path
from torchrda.lightning.module import check_format

UNFINISHED = "unfinished"  # the subfolder of checkpoints to resume from
RESULTS = ("model.ckpt", "metrics.json", "predictions.csv", "report.html")


def choose_folder(out: str | Path | None, name: str, *, overwrite: bool, resume: bool) -> Path:
    """`out`, or else the first of runs/NAME, runs/NAME-2, … that is free (or, to resume, unfinished)."""
    if overwrite and resume:
        raise ValueError("--overwrite starts anew and --resume goes on. Give one of them.")
    if out is None:
        folders = (Path("runs", f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        taken = list(itertools.takewhile(Path.exists, folders))
        stopped = [folder for folder in taken if (folder / UNFINISHED).is_dir()]
        if resume and stopped:
            return stopped[-1]
        out = Path("runs", f"{name}-{len(taken) + 1}" if taken and not overwrite else name)
    folder = Path(out).expanduser()
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise NotADirectoryError(f"Cannot write the run into {existing}. Give another folder with --out.")
    if (folder / UNFINISHED).is_dir():
        if not (overwrite or resume):
            raise FileExistsError(
                f"{folder} holds an unfinished run. Add --resume or --overwrite, or change --out."
            )
    elif not overwrite and any((folder / file).exists() for file in RESULTS):
        raise FileExistsError(f"{folder} already holds a finished run. Change --out, or add --overwrite.")
    return folder


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write atomically."""
    try:
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as either
        raise OSError(f"Cannot write {path}. Free some disk space, then add --resume.") from error


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read tensors and plain values only, having checked the file's checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(
            f"{path} is damaged, or is no torchrda checkpoint. Restore it, or train again."
        ) from error
    check_format(checkpoint)
    return checkpoint


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def finish_folder(folder: Path, settings: dict[str, Any], metrics: dict[str, Any]) -> None:
    """Write the last files of a run, and only then give up the checkpoints."""
    write_text(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
    discard_checkpoints(folder)


def discard_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
