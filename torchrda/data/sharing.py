"""Keeping only the columns that every table of a fit has."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from torchrda.data.columns import column_arrays, listed
from torchrda.data.domain import Domain
from torchrda.data.files import read_sheet
from torchrda.data.labels import fold
from torchrda.data.leftovers import identifies_rows
from torchrda.data.lists import path_column
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.reading import read_domain, table_kind, table_path
from torchrda.data.tables import named_columns

_MOST_NAMES = 100  # in one list of a warning


class _Header(NamedTuple):
    """What messages call a table, and its columns as they are written, by their folded names."""

    name: str
    columns: dict[str, str]
    lists_files: bool = False  # and so has no features


def with_shared_columns(
    sources: Sequence[Any], target: Any, labelled_target: Any, options: ReadOptions, task: Any
) -> list[Any]:
    """The `sources`, of which the first is read without the columns that any of the tables lacks.

    Every other table is read by that one's schema, and so loses them too.
    """
    tables = {f"source {n}" if sources[1:] else "the source": x for n, x in enumerate(sources, 1)}
    own, left = shared_options(tables | {"the target": target, "`labelled_target`": labelled_target}, options)
    first = read_domain(sources[0], own, labelled=True, task=task)
    return [_without(first, left, own) if left and first.kind == "table" else first, *sources[1:]]


def shared_options(tables: Mapping[str, Any], options: ReadOptions) -> tuple[ReadOptions, list[str]]:
    """The options that read the first of the `tables` for the columns that all have, and its other columns.

    Only the columns' names decide, and a warning gives those that are left out. A table that has no name of
    its own is called by its key. What is no table is passed over.
    """
    (role, what), *rest = tables.items()
    if (first := _header(what, role, options)) is None:
        return options, []
    headers = [first, *filter(None, (_header(each, role, options) for role, each in rest))]
    causes = {
        "only the column of `text` is read": options.text is not None,
        "the tables only list files": all(each.lists_files for each in headers),
        "there is only one table": all(each is None for _, each in rest),
    }
    if cause := next((cause for cause, holds in causes.items() if holds), None):
        warnings.warn(f"`columns` has no effect, because {cause}.", stacklevel=3)
        return options, []
    label = _label(options)
    aside = {label, *_keys(options.id), *_keys(options.group), *_keys(options.drop)}
    written = {key: x for each in headers for key, x in each.columns.items()} | first.columns
    lacking = {key: [x.name for x in headers if key not in x.columns] for key in written if key not in aside}
    left = [key for key in first.columns if lacking.get(key)]
    if left:
        _check_shared(headers, [key for key, names in lacking.items() if not names])
    _warn_of_left_out({written[key]: names for key, names in lacking.items() if names})

    # A name that no table has stays in its setting, so that it is refused as a slip.
    elsewhere = {*written} - {*first.columns, label}
    drop = [x for x in as_list(options.drop) if fold(str(x)) not in elsewhere]
    categorical = [x for x in as_list(options.categorical) if fold(str(x)) not in {*elsewhere, *left}]
    return replace(options, drop=[*drop, *left], categorical=categorical), left


def _label(options: ReadOptions) -> str:
    return fold(str("label" if options.label is None else options.label))


def _keys(setting: Any) -> set[str]:
    return {fold(str(each)) for each in as_list(setting)}


def _header(what: Any, name: str, options: ReadOptions) -> _Header | None:
    """None for anything but a table."""
    if isinstance(what, Domain):
        if what.kind != "table":
            return None
        return _Header(what.name, {key: (what.headers or {}).get(key, key) for key in what.inputs})
    frame = what[0] if isinstance(what, tuple) and len(what) == 2 else what
    with warnings.catch_warnings(action="ignore"):  # they come when the rows are read
        if path := table_path(what):
            frame, name = read_sheet(path, table_kind(path), options)[0].cells, str(path)
        if not hasattr(frame, "columns"):
            return None
        columns = named_columns(frame, name, options)
    read = columns.keys() - _keys([*as_list(options.drop), *as_list(options.id), _label(options)])
    written = {key: str(column.name).strip() for key, column in columns.items()}
    return _Header(name, written, path_column([columns[key] for key in read], options) is not None)


def _check_shared(headers: list[_Header], shared: list[str]) -> None:
    if not shared:
        found = "; ".join(f"{each.name} has {listed([*each.columns.values()])}" for each in headers)
        raise ValueError(
            f"The tables share no column of features: {found}. Give the same columns the same names; if a "
            "header was missed, set `header` or `separator`."
        )
    for name, columns, _ in headers:
        if [*columns] == [*map(str, range(len(columns)))]:  # after a gap, a number means another column
            raise ValueError(
                f"The tables differ in their columns, and those of {name} have no names, so `columns` cannot "
                "tell which are shared. Give each table a header."
            )


def _warn_of_left_out(lacking: dict[str, list[str]]) -> None:
    """`lacking` has the tables that lack each column."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for column, tables in lacking.items():
        groups.setdefault(tuple(tables), []).append(column)
    parts = [
        f"{listed(columns, _MOST_NAMES)}, which {' and '.join(tables)} {'lack' if tables[1:] else 'lacks'}"
        for tables, columns in groups.items()
    ]
    if parts:
        warnings.warn(
            f"Only shared columns are used (`columns`). That leaves out {'; '.join(parts)}.", stacklevel=4
        )


def _without(source: Domain, left: list[str], options: ReadOptions) -> Domain:
    """A `source` that was given as a Domain still has the columns that are `left` out."""
    inputs = source.inputs.drop(columns=left, errors="ignore")
    dates = inputs.attrs["dates"] = [key for key in inputs.attrs.get("dates", ()) if key in inputs]
    wanted = {*dates, *_keys(options.keep)}
    if all(key not in wanted and identifies_rows(key, x) for key, x in column_arrays(inputs).items()):
        raise ValueError(
            f"The tables share only {listed([*inputs])}, which numbers or names the rows. Give the same "
            "columns the same names; or, if it is a measurement, name it in `keep`."
        )
    schema = source.schema
    columns = schema and {key: x for key, x in schema["columns"].items() if key in inputs}
    return replace(source, inputs=inputs, schema=schema and schema | {"columns": columns})
