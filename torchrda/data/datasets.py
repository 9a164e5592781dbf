"""Users' own data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchrda._progress import progress
from torchrda.data.arrays import as_array, check_labels
from torchrda.data.domain import Domain, row_numbers
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.rows import Columns, RowForm, is_numeric


class Inputs:
    """Chosen rows of data sets, without their labels: tensors, or dicts or tuples of several tensors."""

    def __init__(self, rows: Sequence[tuple[Any, int, RowForm]]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        import torch

        dataset, row, form = self.rows[index]
        inputs = form.split(dataset[row])[0]
        if not isinstance(inputs, Mapping):
            several = isinstance(inputs, tuple | list)
            return tuple(map(torch.as_tensor, inputs)) if several else torch.as_tensor(inputs)
        if missing := [name for name in form.names or () if name not in inputs]:
            raise ValueError(
                f"Row {row} of the {_name(dataset)} lacks the input {missing[0]!r}. Add it or, if it "
                f"is no input, leave it out of both domains with options=ReadOptions(drop={missing[0]!r})."
            )
        tensors = {name: torch.as_tensor(inputs[name]) for name in form.names or inputs}
        return tensors if len(tensors) > 1 else tensors.popitem()[1]

    @property
    def form(self) -> RowForm:
        return self.rows[0][2]

    def take(self, indices: np.ndarray) -> "Inputs":
        """The rows at `indices`."""
        return Inputs([self.rows[index] for index in indices])

    def in_form(self, form: RowForm) -> "Inputs":
        """The same rows, with just the inputs that the `form` of another domain has."""
        forms = {own: replace(form, names=form.names or own.names) for own in {each[2] for each in self.rows}}
        return Inputs([(dataset, row, forms[own]) for dataset, row, own in self.rows])


def from_dataset(dataset: Any, options: ReadOptions, *, labelled: bool) -> Domain:
    """A map-style data set. Its labels are collected in one pass, which leaves torch's random state alone."""
    import torch

    name, count = _name(dataset), len(dataset)
    if not count:
        raise ValueError(f"The {name} is empty. Give it rows.")
    labels = groups = None
    with torch.random.fork_rng(devices=[]):
        form = _form_of(first := dataset[0], options, name, labelled=labelled)
        if form.has_label(first):
            rows = progress(range(count), "Reading labels", unit="row")
            labels = [as_array(form.split(dataset[row])[1]) for row in rows]
        if labelled and options.group is not None and isinstance(first, Mapping):
            if options.group not in first:
                raise ValueError(
                    f"The {name} has no key {options.group!r}. Set `group` to one of {[*first]}."
                )
            rows = progress(range(count), "Reading groups", unit="row")
            groups = np.array([str(as_array(dataset[row][options.group]).item()) for row in rows])
    if labels is None and labelled and isinstance(first, Mapping):
        raise ValueError(
            f"The {name} has no labels under {options.label or 'labels'!r}; its keys are {[*first]}. Name "
            "the key of the labels with options=ReadOptions(label=...)."
        )
    if labels is not None and any(label.size != 1 for label in labels):
        if labelled:
            raise ValueError(f"The {name} gives several labels for a row. Make it give one.")
        labels = None
    values = labels and [label.item() for label in labels]
    inputs = Inputs([(dataset, row, form) for row in range(count)])
    checked = check_labels(values, count, name, labelled=labelled)
    return Domain(inputs, row_numbers(count), checked, "dataset", name, groups=groups)


def _name(dataset: Any) -> str:
    return "dict of columns" if isinstance(dataset, Columns) else type(dataset).__name__


def _form_of(row: Any, options: ReadOptions, name: str, *, labelled: bool) -> RowForm:
    """Of a dict, the inputs are the entries that hold numbers and that no option names."""
    import torch

    # Without a label, only the source can tell whether a tuple's later entries are inputs.
    form = RowForm(options.label).learned(row[:1] if isinstance(row, tuple | list) and not labelled else row)
    inputs = form.split(row)[0]
    if isinstance(inputs, Mapping):
        others = [*as_list(options.drop), options.group]
        names = tuple(key for key, value in inputs.items() if is_numeric(value) and key not in others)
        if not names:
            raise TypeError(
                f"The {name} gives no numbers under {[*inputs]}. Tokenise its texts, or add a transform "
                "that makes tensors."
            )
        return replace(form, names=names)
    parts = inputs if isinstance(inputs, tuple | list) else [inputs]
    if not (all(map(is_numeric, parts)) and any(isinstance(x, torch.Tensor | np.ndarray) for x in parts)):
        unfit = next((part for part in parts if not is_numeric(part)), inputs)
        raise TypeError(
            f"The {name} must give a tensor, (tensor, label) or a dict, but gives a {type(unfit).__name__}. "
            "Add a transform that makes tensors."
        )
    return form


def in_form_of(source: Domain, other: Domain, role: str) -> Domain:
    """`other` with the inputs that `source` has and no others, if both are data sets. `role` names it."""
    import torch

    if not source.kind == other.kind == "dataset" or source.inputs.form == other.inputs.form == RowForm():
        return other
    inputs = other.inputs.in_form(source.inputs.form)
    with torch.random.fork_rng(devices=[]):
        wanted, found = _described(source.inputs[0]), _described(inputs[0])
    if wanted != found:
        raise ValueError(
            f"A row of the source has {wanted}, but one of {role} has {found}. Give all domains the same "
            "inputs, and leave out other entries of a dict with options=ReadOptions(drop=...)."
        )
    return replace(other, inputs=inputs)


def _described(inputs: Any) -> str:
    if isinstance(inputs, dict):
        return "the inputs " + ", ".join(f"{name} ({inputs[name].ndim}-D)" for name in sorted(inputs))
    if isinstance(inputs, tuple):
        kinds = (f"{x.ndim}-D {'floats' if x.is_floating_point() else 'integers'}" for x in inputs)
        return "the inputs " + ", ".join(kinds)
    return "one input"


def as_inputs(rows: Any, form: RowForm) -> Inputs:
    """The inputs in that `form` of `Inputs`, a data set or a dict of columns."""
    if isinstance(rows, Inputs):
        return rows.in_form(form)
    rows = Columns(rows, "a dict of columns") if isinstance(rows, Mapping) else rows
    return Inputs([(rows, row, form) for row in range(len(rows))])
