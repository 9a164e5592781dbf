"""Lists of images or recordings: lines of `path label`, or a table with a column of paths."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from torchrda.data.domain import Kind
from torchrda.data.images import SUFFIXES as PICTURES
from torchrda.data.media import SUFFIXES, medium_of
from torchrda.data.options import ReadOptions

ENDING = re.compile("|".join(map(re.escape, SUFFIXES)))
# The path may hold spaces, so it ends at the first known suffix that is followed by a separator.
LINE = re.compile(rf'"?(.+?(?:{ENDING.pattern}))"?(?:\s*[\s,;|]\s*"?(.*?)"?)?', re.IGNORECASE)


def is_file_list(text: str, options: ReadOptions) -> bool:
    """Whether the first line that is no comment names a file, and is therefore no header."""
    first = re.search(r"^[^\S\n]*([^#\s].*)", text, re.MULTILINE)
    if options.text is not None or not (match := first and _match(first[1].strip())):
        return False
    return bool(options.header is None or options.signals or match[1].lower().endswith(PICTURES))


def parse_file_list(text: str, name: str) -> pd.DataFrame:
    """The columns `path` and `label`, indexed by line."""
    rows = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.strip(",;") and not line.startswith("#"):
            if not (match := _match(line)):
                raise ValueError(
                    f"Line {number} of {name} names no image or recording. Write it as 'path label'."
                )
            rows[number] = (match[1], match[2] or "")
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=["path", "label"])


def path_column(columns: list[pd.Series], options: ReadOptions) -> pd.Series | None:
    """Of a table's `columns` of inputs, the one that lists files, if that is what the table does.

    Tables of a sound's features often name its file too, so beside other columns it takes `signals`.
    """
    found = (
        x for x in columns if _names_files(x, SUFFIXES if options.signals or not columns[1:] else PICTURES)
    )
    return next(found, None)


def _names_files(column: pd.Series, suffixes: tuple[str, ...]) -> bool:
    """Whether most cells of `column` are the paths that end in one of the `suffixes`."""
    sample = [cell for cell in column.values[:100].tolist() if isinstance(cell, str)]
    if not ENDING.search("".join(sample).lower()):  # which spares a wide table the rest
        return False
    cells = [cell.strip().lower() for cell in sample if cell.strip()]
    return 2 * sum(cell.endswith(suffixes) for cell in cells) > len(cells)


def listed_files(paths: pd.Series, folder: Path, name: str) -> tuple[Any, Kind]:
    """The inputs at `paths`, which start from the list's `folder`, its parent, or the working directory.

    Bare names may also be those of a subfolder, as when labels.csv lies beside the folder audio.
    """
    listed, medium = [Path(path.replace("\\", "/")) for path in paths], medium_of([*paths])
    roots = [folder, folder.absolute().parent, Path()]
    root = next((root for path in listed[:100] for root in roots if (root / path).is_file()), None)
    if root is None:
        below = [x for x in folder.iterdir() if all(os.path.isfile(x / path) for path in listed[:100])]  # noqa: PTH113
        root = below[0] if len(below) == 1 else folder
    for row, path in zip(paths.index, listed, strict=True):
        if not (root / path).is_file():
            raise FileNotFoundError(
                f"Row {row} of {name} names the {medium.noun} {str(path)!r}, which is not in "
                f"{root.absolute()}. Mend the path; or, if this table holds features, leave that column out "
                "with `drop`."
            )
    return medium.read([root / path for path in listed]), medium.kind


def _match(line: str) -> re.Match[str] | None:
    return LINE.fullmatch(line) if len(line) < 5000 else None
