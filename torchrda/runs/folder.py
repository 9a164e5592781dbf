"""The folder of a run: claiming it, and the files in it. No other file is ever replaced or deleted."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from torchrda._files import atomic_path, partial_files
from torchrda.data.images import SUFFIXES
from torchrda.data.named import data_folder
from torchrda.data.options import as_list
from torchrda.runs.checkpoints import load_checkpoint, saved_identity

DOMAINS = ("source", "target", "labelled_target")
UNFINISHED = "unfinished"  # the subfolder of checkpoints to resume from
CHECKPOINTS = (f"{UNFINISHED}/reference.ckpt", f"{UNFINISHED}/adapted.ckpt")
RESULTS = ("model.ckpt", "metrics.json", "predictions.csv", "report.html", "config.yaml")
AUDITS, AUDITS_MARK = "audits.json", "torchrda_audits"
SECTIONS = {"seed", "data", "model", "bound", "checkpoint_every", "trainer"}
MARKS = {"predictions.csv": b"id,prediction,confidence", "report.html": b"torchrda"}
MARKS[AUDITS] = AUDITS_MARK.encode()
LOCK = ".torchrda.lock"
CLUTTER = (LOCK, ".DS_Store", ".gitkeep", ".gitignore", "Thumbs.db", "desktop.ini")


def choose_folder(out: str | Path | None, name: str, *, overwrite: bool, resume: bool) -> Path:
    """`out`, or else the first of runs/NAME, runs/NAME-2, … that is free (or, to resume, unfinished)."""
    if overwrite and resume:
        raise ValueError("`overwrite` starts anew and `resume` goes on. Give one of them.")
    if out is not None:
        return Path(out).expanduser()
    folders = (Path("runs", f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
    taken = list(itertools.takewhile(Path.exists, folders))
    if resume and (stopped := [folder for folder in taken if _is_unfinished(folder)]):
        return stopped[-1]
    return Path("runs", f"{name}-{len(taken) + 1}" if taken and not overwrite else name)


@contextmanager
def claim(folder: Path, *, overwrite: bool, resume: bool) -> Iterator[None]:
    """Hold `folder` for one fit, if it is empty or a run. A fit that writes nothing leaves nothing."""
    places = [folder, *folder.absolute().parents]
    new = list(itertools.takewhile(lambda path: not path.exists(), places))
    if not (existing := places[len(new)]).is_dir() or not os.access(existing, os.W_OK):
        raise NotADirectoryError(f"Cannot write the run into {existing}. Give another folder with `out`.")
    with ExitStack() as stack:
        stack.callback(_remove_empty, new)
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(hold(folder))
        _check_free(folder, overwrite=overwrite, resume=resume)
        yield


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Be the only one to write `folder`. The system frees this lock when its holder dies."""
    try:
        held = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise FileExistsError(
            f"Another fit or audit is writing {folder}. Wait for it, or change `out`."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes it on release
                (folder / LOCK).unlink()


def _check_free(folder: Path, *, overwrite: bool, resume: bool) -> None:
    unfinished, finished = _is_unfinished(folder), _is_finished(folder)
    if unfinished or finished:  # a finished run vouches for its results, even for damaged ones
        paths = [
            folder / name for name in (*CHECKPOINTS, AUDITS, *(["config.yaml"] if finished else RESULTS))
        ]
        others = [path for path in paths if path.exists() and not _is_ours(path)]
    else:
        harmless = {*_partials(folder), *(folder / name for name in CLUTTER)}
        harmless |= set(folder.glob(f"{UNFINISHED}/"))
        others = sorted({*folder.iterdir(), *folder.glob(f"{UNFINISHED}/*")} - harmless)
    if others:
        raise FileExistsError(
            f"{folder} holds {others[0].relative_to(folder)}, which no run wrote. Give an empty or new "
            "folder with `out`."
        )
    if unfinished and not (overwrite or resume):
        raise FileExistsError(f"{folder} holds an unfinished run. Use `resume`, `overwrite` or a new `out`.")
    if finished and not (overwrite or unfinished):
        raise FileExistsError(f"{folder} already holds a finished run. Change `out`, or add `overwrite`.")


def check_ours(path: Path) -> None:
    """Refuse to replace a file of a run's folder that no run wrote."""
    if path.exists() and not _is_ours(path):
        raise FileExistsError(f"No run wrote {path}, which would be replaced. Move it away.")


def _is_ours(path: Path) -> bool:
    """Whether a run wrote `path`, by its content. A checkpoint of the user's own Trainer is not ours."""
    with suppress(ValueError, OSError):
        if path.suffix == ".ckpt":
            checkpoint = load_checkpoint(path)
            return "run" in checkpoint or saved_identity(checkpoint) is not None
        if path.name == "config.yaml":
            return saved_settings(path.parent) is not None
        return path.name in MARKS and MARKS[path.name] in path.read_bytes()
    return False


def _is_unfinished(folder: Path) -> bool:
    """Whether a fit left a checkpoint to go on from, or stopped between its first result and its last."""
    names = [*CHECKPOINTS, *([] if _is_finished(folder) else ["model.ckpt"])]
    return any(_is_ours(folder / name) for name in names)


def saved_settings(folder: Path) -> dict[str, Any] | None:
    """The content of `config.yaml`, if a run wrote it: it then lists every section."""
    with suppress(OSError, yaml.YAMLError):
        settings = yaml.safe_load((folder / "config.yaml").read_bytes())
        if isinstance(settings, dict) and settings.keys() >= SECTIONS:
            return settings
    return None


def _is_finished(folder: Path) -> bool:
    with suppress(ValueError, OSError, TypeError):
        return {"format_version", "bound"} <= set(json.loads((folder / "metrics.json").read_bytes()))
    return False


def _partials(folder: Path) -> list[Path]:
    """What a killed fit was writing."""
    return [path for name in (*RESULTS, AUDITS, *CHECKPOINTS) for path in partial_files(folder / name)]


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def data_files(settings: Any) -> list[Path]:
    """The paths of the domains in a run's `settings`."""
    return [Path(path) for name in DOMAINS for path in as_list(settings["data"].get(name)) if path]


def check_output(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over one of the `inputs`, under any of its names."""
    for path in (place for each in inputs for place in (each.expanduser(), data_folder() / each)):
        if out.exists() and path.exists() and out.samefile(path):
            raise FileExistsError(f"Writing {out} would destroy an input. Give another place with `out`.")


def check_predictions_file(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write predictions over one of the `inputs`, an image or array, or any run."""
    check_output(out, inputs)
    check_not_of_a_run(out)
    if out.exists() and out.suffix.lower() in (*SUFFIXES, ".npy", ".npz", ".ckpt"):
        raise FileExistsError(f"{out} holds data or a model, not predictions. Give another file with `out`.")


def check_not_of_a_run(out: Path) -> None:
    real = out.resolve()
    if real.name.lower() in (*RESULTS, AUDITS) and (_is_finished(real.parent) or _is_unfinished(real.parent)):
        raise FileExistsError(f"{out} is part of a run. Give another file with `out`.")


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def finish_folder(folder: Path, settings: dict[str, Any] | None, metrics: dict[str, Any]) -> None:
    """Write the last files of a run, and only then give up the checkpoints. Only a fit has `settings`."""
    if settings:
        write_text(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    else:
        (folder / "config.yaml").unlink(missing_ok=True)
    write_json(folder / "metrics.json", metrics)
    discard_checkpoints(folder)


def discard_audits(folder: Path) -> None:
    (folder / AUDITS).unlink(missing_ok=True)


def discard_checkpoints(folder: Path) -> None:
    for path in (*_partials(folder), *(folder / name for name in CHECKPOINTS)):
        path.unlink(missing_ok=True)
    _remove_empty([folder / UNFINISHED])
