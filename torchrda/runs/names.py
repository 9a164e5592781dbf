"""What a run calls the user's files. A checkpoint and a report get passed on, so they hold no path."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchrda.data.named import NAMES, data_folder
from torchrda.encoders.cache import cache_folder
from torchrda.runs.folder import CONFIG


def short_name(name: str) -> str:
    """The last part of a path, or of each of several sources' paths. The name of a data set stays."""
    return " + ".join(x if x in NAMES else Path(x).name or x for x in name.split(" + "))


def without_paths(text: str, names: Iterable[str]) -> str:
    """`text`, without the folders of the domains of these `names`, and without torchrda's own."""
    folders = {Path(each).parent for name in names for each in name.split(" + ") if each not in NAMES}
    folders = {x for x in (*folders, data_folder().parent, cache_folder().parent) if x.name}
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
    return text


def from_here(path: Any) -> str:
    """From the working folder on, for a command in a page. Of a path elsewhere, only its last parts."""
    whole = Path(os.path.normpath(Path(path).expanduser().absolute()))
    if whole.is_relative_to(Path.cwd()):
        return whole.relative_to(Path.cwd()).as_posix()
    return "/".join(whole.parts[-2 if whole.name == CONFIG else -1 :])
