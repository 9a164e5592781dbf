"""The formats in which tables are saved."""

import bz2
import gzip
import json
import lzma
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.delimited import Sheet, below_header, parse_delimited
from torchrda.data.lists import is_file_list, parse_file_list
from torchrda.data.options import ReadOptions

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_sheet(path: Path, kind: str, options: ReadOptions) -> tuple[Sheet, ReadOptions]:
    """The cells of a file, and the `options` that apply: a list of files has columns of its own."""
    if kind != "text":
        sheet = _read_typed(path, kind, options)
    elif is_file_list(text := _read_text(path, options), options):
        frame, options = parse_file_list(text, str(path)), ReadOptions(decimal=options.decimal)
        sheet = Sheet(frame, np.arange(len(frame)))
    else:
        sheet = parse_delimited(text, str(path), options)
    return sheet._replace(path=path), options


def _read_text(path: Path, options: ReadOptions) -> str:
    """The text of a file, with plain line ends."""
    try:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=options.encoding or "utf-8") as file:
            text = file.read().removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"There is no encoding {options.encoding!r}. Check `encoding`.") from error
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or not compressed as its name says. Save it again.") from error
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Name its encoding with `encoding`, such "
            "as cp1252 or utf-16, or save it as UTF-8."
        )
    return text


def _read_typed(path: Path, kind: str, options: ReadOptions) -> Sheet:
    """A file of the `kind` "Parquet", "JSON Lines" or "Excel". Of a workbook, its first table."""
    text = _read_text(path, options) if kind == "JSON Lines" else ""
    try:
        if kind == "Parquet":
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
        elif kind == "JSON Lines":
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
            frame = pd.DataFrame(records, dtype=object).convert_dtypes()  # read_json would guess at dates
        else:
            book = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (ImportError, MemoryError, PermissionError):
        raise
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path} has the damaged line {error.doc[:40]!r}. Write each row as one line of JSON."
        ) from error
    except Exception as error:  # each library has errors of its own
        raise ValueError(f"{path} is damaged, or is no {kind} file. Save it again.") from error
    if kind != "Excel":
        frame = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
        return Sheet(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), np.arange(len(frame)))
    filled = [title for title, cells in book.items() if cells.size] or book
    first, *others = sorted(filled, key=lambda title: book[title].shape[1] < 2)  # such a sheet may be a cover
    if others:
        warnings.warn(f"Of the sheets of {path}, only {first!r} was read.", stacklevel=2)
    sheet = below_header(book[first].map(str).to_numpy(object), str(path), options)
    typed = book[first].to_numpy(object)[sheet.cells.index - 1, : sheet.cells.shape[1]]
    return sheet._replace(cells=pd.DataFrame(typed, sheet.cells.index, sheet.cells.columns, dtype=object))
