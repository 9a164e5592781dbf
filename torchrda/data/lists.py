"""Lists of images: lines of `path label`, or a table with a column of paths."""

import re
from pathlib import Path

import pandas as pd

from torchrda.data.images import SUFFIXES, Images, image_files

ENDING = re.compile("|".join(map(re.escape, SUFFIXES)))
# The path may hold spaces, so it ends at the first image suffix that is followed by a separator.
LINE = re.compile(rf'"?(.+?(?:{ENDING.pattern}))"?(?:\s*[\s,;|]\s*"?(.*?)"?)?', re.IGNORECASE)


def is_image_list(text: str) -> bool:
    """Whether the first line that is no comment names an image, and is therefore no header."""
    first = re.search(r"^[^\S\n]*([^#\s].*)", text, re.MULTILINE)
    return bool(first and _match(first[1].strip()))


def parse_image_list(text: str, name: str) -> pd.DataFrame:
    """The columns `path` and `label`, indexed by line."""
    rows = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.strip(",;") and not line.startswith("#"):
            if not (match := _match(line)):
                raise ValueError(f"Line {number} of {name} names no image. Write it as 'path label'.")
            rows[number] = (match[1], match[2] or "")
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=["path", "label"])


def names_images(column: pd.Series) -> bool:
    """Whether most cells of `column` are the paths of images."""
    sample = [cell for cell in column.values[:100].tolist() if isinstance(cell, str)]
    if not ENDING.search("".join(sample).lower()):  # which spares a wide table the rest
        return False
    cells = [cell.strip().lower() for cell in sample if cell.strip()]
    return 2 * sum(cell.endswith(SUFFIXES) for cell in cells) > len(cells)


def listed_images(paths: pd.Series, folder: Path, name: str) -> Images:
    """The images at `paths`, which start from the list's `folder`, its parent, or the working directory."""
    listed = [Path(path.replace("\\", "/")) for path in paths]
    roots = [folder, folder.absolute().parent, Path()]
    root = next((root for path in listed[:100] for root in roots if (root / path).is_file()), folder)
    for row, path in zip(paths.index, listed, strict=True):
        if not (root / path).is_file():
            raise FileNotFoundError(
                f"Row {row} of {name} names the image {str(path)!r}, which is not in {root.absolute()}. "
                "Mend the path; or, if this table holds features, leave that column out with `drop`."
            )
    return image_files([root / path for path in listed])


def _match(line: str) -> re.Match[str] | None:
    return LINE.fullmatch(line) if len(line) < 5000 else None
