"""Making domains agree, and joining them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchrda._privacy import RowWarning
from torchrda._windows import check_channels
from torchrda.data.datasets import Inputs
from torchrda.data.domain import Domain, row_numbers
from torchrda.data.images import check_same_bands, joined_images

DESCRIPTIONS = {"sparse": "sparse features", "table": "a table", "dataset": "a Dataset"}


def align(source: Domain, other: Domain) -> Domain:
    """`other` with the kind, width and columns of `source`.

    For tables, it warns of each column that alone tells the two apart.
    """
    aligned = _conform(source, other)
    if source.kind == "table":
        from torchrda.data.columns import warn_of_telling_columns

        warn_of_telling_columns(source, aligned)
    return aligned


def at_common_rate(source: Domain, target: Domain | None) -> Domain:
    """A `source` of recordings in the form that the `target`'s allow too. Any other stays as it is."""
    if source.kind != "recordings":
        return source
    both = source.inputs if target is None else source.inputs.joined(target.inputs)
    if higher := sum(file.rate > both.rate for file in both.files):
        rate = both.rate
        cause = f"{higher:,} of {len(both):,} recordings are brought down to {rate:,} Hz, the rate of others"
        example = f", such as {next(file.path for file in both.files if file.rate == rate)}"
        rest = f". So the model reads nothing above {rate // 2:,} Hz. If it must, leave those others out."
        warnings.warn(RowWarning(cause + example + rest, cause + rest), stacklevel=3)
    return replace(source, inputs=source.inputs.resampled(both.rate, both.channels))


def concatenate(domains: Sequence[Domain]) -> Domain:
    """The rows of all `domains` in turn. It has labels if each of them has."""
    if not domains:
        raise ValueError("There is no domain. Give at least one.")
    if len(domains) == 1:
        return domains[0]
    first = domains[0]
    if first.kind == "sparse":
        first = _widened(first, max(each.inputs.shape[1] for each in domains if each.kind == "sparse"))
    if first.kind == "table":
        from torchrda.data.columns import with_categories_of

        first = with_categories_of(first, domains)
    parts = [first.inputs, *(_conform(first, each).inputs for each in domains[1:])]
    labels = [each.labels for each in domains if each.labels is not None]
    joined = np.concatenate(labels) if len(labels) == len(domains) else None
    ids, name = np.concatenate([each.ids for each in domains]), " + ".join(each.name for each in domains)
    groups = None
    if any(each.groups is not None for each in domains):  # a row without one is a group of its own
        own = [np.char.add(f"{place}: ", row_numbers(len(each))) for place, each in enumerate(domains)]
        groups = np.concatenate(
            [y if x.groups is None else x.groups for x, y in zip(domains, own, strict=True)]
        )
    inputs, schema = _join(parts, first.kind), joint_schema(domains)
    return Domain(inputs, ids, joined, first.kind, name, schema, groups, label_unit=first.label_unit)


def joint_schema(domains: Sequence[Domain]) -> Any:
    """The first table's schema, with the categories of all, and their types for its empty columns."""
    if not domains or domains[0].schema is None:
        return None
    columns = {}
    for name in domains[0].schema["columns"]:
        own = [each.schema["columns"].get(name, {"type": "empty"}) for each in domains if each.schema]
        columns[name] = next((each for each in own if each["type"] != "empty"), own[0])
        if columns[name]["type"] == "category":
            categories = {category for each in own for category in each.get("categories", ())}
            columns[name] = columns[name] | {"categories": sorted(categories)}
    marks = (each.schema["decimal"] for each in domains if each.schema)
    return domains[0].schema | {"columns": columns, "decimal": next(filter(None, marks), None)}


def _conform(source: Domain, other: Domain) -> Domain:
    if other.kind != source.kind:
        kinds = [DESCRIPTIONS.get(each.kind, each.kind) for each in (source, other)]
        raise ValueError(f"{source.name} is {kinds[0]}, but {other.name} is {kinds[1]}. Give both alike.")
    if other.label_unit is not None:
        from torchrda.data.schema import check_unit

        check_unit(other.label_unit, source.label_unit, "The column of labels", other.name)
    if source.kind == "table":
        from torchrda.data.columns import match_columns

        return match_columns(source, other)
    if source.kind == "sparse":  # a file names only the columns that it uses
        return _widened(other, source.inputs.shape[1])
    if source.kind == "recordings":
        other.inputs.check_channels(source.inputs.channels)
    if source.kind == "signals":
        check_channels(other.inputs.shape[1:], source.inputs.shape[1], other.name)
    if source.kind == "images":
        check_same_bands(source.inputs, other.inputs, other.name)
    if source.kind == "features" and source.inputs.shape[1] != other.inputs.shape[1]:
        raise ValueError(
            f"The domains differ in width: {source.name} has {source.inputs.shape[1]} features, and "
            f"{other.name} has {other.inputs.shape[1]}. Compute both in the same way."
        )
    return other


def _widened(domain: Domain, width: int) -> Domain:
    inputs = domain.inputs.copy()
    inputs.resize(len(domain), width)
    return replace(domain, inputs=inputs)


def _join(parts: list[Any], kind: str) -> Any:
    if kind == "sparse":
        from scipy.sparse import vstack

        return vstack(parts, format="csr")
    if kind == "table":
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
    if kind == "images":
        return joined_images(parts)
    if kind == "recordings":
        return parts[0].joined(*parts[1:])
    if kind == "signals":
        longest = max(part.shape[2] for part in parts)
        parts = [np.pad(part, [(0, 0), (0, 0), (0, longest - part.shape[2])]) for part in parts]
    if kind == "dataset":
        return Inputs([row for part in parts for row in part.rows])
    return [text for part in parts for text in part] if kind == "text" else np.concatenate(parts)
