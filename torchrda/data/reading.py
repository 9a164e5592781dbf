"""One way in for every kind of input."""

import difflib
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from torchrda.data.arrays import check_labels, from_arrays, read_npy, read_npz, read_svmlight
from torchrda.data.combining import joint_schema
from torchrda.data.datasets import from_dataset
from torchrda.data.domain import WAVE_KINDS, Domain, channels_of, fits_channels, row_numbers
from torchrda.data.folders import read_folder
from torchrda.data.labels import is_missing
from torchrda.data.media import SUFFIXES, medium_of
from torchrda.data.named import NAMES, data_folder, find_named
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.rows import Columns, is_row_list

ARRAY_READERS = dict.fromkeys((".svmlight", ".svm", ".libsvm"), read_svmlight)
ARRAY_READERS |= {".npz": read_npz, ".npy": read_npy}
TABLES = dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".list", ".lst", ""), "text")
TABLES |= {".parquet": "Parquet", ".pq": "Parquet", ".xlsx": "Excel", ".xlsm": "Excel"}
TABLES |= {".jsonl": "JSON Lines", ".ndjson": "JSON Lines"}
COMPRESSED = (".gz", ".bz2", ".xz")


def read_domain(
    what: Any,
    options: ReadOptions | None = None,
    *,
    labelled: bool,
    task: Literal["classification", "regression"] = "classification",
    schema: Any = None,
) -> Domain:
    """Read a domain.

    Args:
        what: A path, also one relative to $TORCHRDA_DATA; the name of a data set; inputs (an array, a sparse
            matrix, a DataFrame or a list of texts); a pair of inputs and labels; a Dataset or a list of
            its rows; a dict of columns, as a tokeniser gives it; or a Domain.
        labelled: Whether labels are needed. Then rows without one are left out, with a warning. Otherwise
            labels are returned if they can be read, and have no effect on the rest.
        schema: The source's `Domain.schema`. A table's columns are then read as the source's were.

    >>> read_domain("demo/source", labelled=True)
    Domain('demo/source', features, 1000 labelled rows)
    """
    if task not in ("classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', but is {task!r}.")
    options, regression = options or ReadOptions(), task == "regression"
    if isinstance(what, str | os.PathLike):
        what = _locate(os.fspath(what))
    if isinstance(what, Path):
        domain = _read_path(what, options, labelled, regression, schema)
    else:
        domain = _read_object(what, options, labelled, regression, schema)
    if options.signals and domain.kind not in ("signals", "recordings", "dataset"):
        raise ValueError(
            f"`signals` is set, but {domain.name} is no dense array, and lists no WAV or FLAC files. "
            "Give one of those."
        )
    if options.channels and domain.kind in WAVE_KINDS:
        _check_names(as_list(options.channels), domain)
    if options.signals == "channels_last" and domain.kind == "dataset":
        raise ValueError(f"The {domain.name} must give signals as (channels, length). Transpose them in it.")
    if regression and domain.labels is not None and domain.labels.dtype != np.float64:
        from torchrda.data.tables import with_numeric_labels

        domain = with_numeric_labels(domain, domain.labels, options, strict=labelled)
    missing = np.ones(len(domain), bool) if domain.labels is None else is_missing(domain.labels)
    if not labelled:
        return domain.unlabelled() if missing.all() else domain
    if missing.all():
        raise ValueError(f"{domain.name} has no labels. Give a label with each row.")
    if missing.any():
        warnings.warn(f"{missing.sum()} rows of {domain.name} have no label and were left out.", stacklevel=2)
        return domain.take(~missing)
    return domain


def read_sources(parts: list[Any], options: ReadOptions | None, task: Any) -> list[Domain]:
    """Labelled domains. Each column is read as in the first of them that fills it."""
    sources: list[Domain] = []
    for part in parts:
        schema = joint_schema(sources)
        sources.append(read_domain(part, options, labelled=True, task=task, schema=schema))
    return sources


def _check_names(names: list[Any], domain: Domain) -> None:
    if not fits_channels(domain, len(names)):
        raise ValueError(
            f"`channels` gives {len(names)} names, but {domain.name} has {channels_of(domain)} channels. "
            "Give one for each, as in [x, y, z]."
        )


def _locate(name: str) -> Path | Domain:
    if not name.strip():
        raise ValueError("The path of a domain is empty. Give a file, a folder or the name of a data set.")
    path = Path(name).expanduser()
    if path.exists():
        return path
    if path.as_posix() in NAMES:
        return find_named(path.as_posix())
    if (data_folder() / path).exists():
        return data_folder() / path
    close = difflib.get_close_matches(name, NAMES, n=1, cutoff=0.8)
    where = "" if path.is_absolute() else f", here or in {data_folder()}"
    remedy = f"Did you mean {close[0]!r}?" if close else "Check the path."
    raise FileNotFoundError(f"{name} does not exist{where}. {remedy}")


def _read_path(path: Path, options: ReadOptions, labelled: bool, regression: bool, schema: Any) -> Domain:
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, labelled=labelled, signals=bool(options.signals))
    if suffix in ARRAY_READERS:
        return ARRAY_READERS[suffix](path, labelled=labelled, signals=options.signals)
    if suffix in SUFFIXES:
        medium = medium_of([path.name])
        return Domain(medium.read([path]), np.array([path.name]), None, medium.kind, str(path))
    from torchrda.data.files import read_sheet
    from torchrda.data.tables import from_sheet

    return from_sheet(*read_sheet(path, table_kind(path), options), labelled, regression, schema)


def table_path(what: Any) -> Path | None:
    """The file that `what` names, if it is a table's."""
    path = _locate(os.fspath(what)) if isinstance(what, str | os.PathLike) else None
    return path if isinstance(path, Path) and not path.is_dir() and _suffix(path) in TABLES else None


def _suffix(path: Path) -> str:
    return Path(path.stem).suffix.lower() if path.suffix.lower() in COMPRESSED else path.suffix.lower()


def table_kind(path: Path) -> str:
    """The format of a table, by its name."""
    if (suffix := _suffix(path)) not in TABLES:
        raise ValueError(
            f"Cannot read {path}: {suffix} files are not supported. Give a folder of images or of WAV or "
            "FLAC files, or a .csv, .tsv, .xlsx, .parquet, .jsonl, .txt, .npz, .npy or .svmlight file."
        )
    return TABLES[suffix]


def _read_object(what: Any, options: ReadOptions, labelled: bool, regression: bool, schema: Any) -> Domain:
    if isinstance(what, Domain):
        return what
    inputs, labels = what if isinstance(what, tuple) and len(what) == 2 else (what, None)
    if hasattr(inputs, "columns"):
        from torchrda.data.delimited import Sheet
        from torchrda.data.tables import from_sheet

        labels = check_labels(labels, len(inputs), "the DataFrame", labelled=labelled)
        sheet = Sheet(inputs, np.arange(len(inputs)))
        return from_sheet(sheet, options, labelled, regression, schema, labels)
    if isinstance(inputs, Mapping) and any(isinstance(key, str) for key in inputs):
        inputs = Columns(inputs, "a dict of columns")
    if isinstance(inputs, list) and inputs and all(isinstance(text, str) for text in inputs):
        domain = Domain(inputs, row_numbers(len(inputs)), None, "text", "the list of texts")
    elif is_row_list(inputs) or isinstance(inputs, Columns):
        domain = from_dataset(inputs, options, labelled=labelled and labels is None)
    elif hasattr(inputs, "__array__") or hasattr(inputs, "tocsr") or isinstance(inputs, list):
        domain = from_arrays(inputs, None, "the array", labelled=labelled, signals=options.signals)
    elif hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__") and not isinstance(inputs, dict):
        if isinstance(inputs, tuple) and inputs and _are_columns(inputs, labels, labelled):
            raise TypeError("Several arrays of inputs must be in a Dataset: TensorDataset(a, b, labels).")
        domain = from_dataset(inputs, options, labelled=labelled)
    else:
        raise TypeError(
            f"Cannot read a domain from a {type(inputs).__name__}. "
            "Give a path, an array, a pair (X, y), a DataFrame or a Dataset that has a length."
        )
    if labels is None:
        return domain
    return replace(domain, labels=check_labels(labels, len(domain), domain.name, labelled=labelled))


def _are_columns(arrays: tuple[Any, ...], labels: Any, labelled: bool) -> bool:
    """Whether they were given as `(a, b, labels)` or `((a, b), labels)`, and so are not a tuple of rows."""
    return labelled and hasattr(arrays[0], "shape") and (labels is None or len(labels) != len(arrays))
