"""The folder of a run that is made from another one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchrda.runs import folder as folders
from torchrda.runs.record import Saved


@contextmanager
def new_folder(
    saved: Saved, out: Any, name: str, inputs: list[str | None], *, overwrite: bool
) -> Iterator[Path]:
    """Hold `out`, or a new folder of that `name`. It may replace neither the `saved` run nor an input."""
    folder = folders.choose_folder(out, name, overwrite=overwrite, resume=False)
    if folder.exists() and saved.folder.exists() and folder.samefile(saved.folder):
        raise FileExistsError(f"{folder} is the run to start from, which stays as it is. Give another `out`.")
    for result in folders.RESULTS:
        folders.check_output(folder / result, [Path(each) for each in inputs if each])
    with folders.claim(folder, overwrite=overwrite, resume=False):
        yield folder
