"""A finished run of each released format, as one of today's."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchrda.bounds.classification import classifier_held_out
from torchrda.bounds.regression import regressor_held_out
from torchrda.data import Domain, ReadOptions
from torchrda.data.domain import row_numbers
from torchrda.data.labels import fold, label_indices
from torchrda.data.options import as_list
from torchrda.methods import upgrading as models
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.runs.checkpoints import plain
from torchrda.runs.folder import saved_settings
from torchrda.runs.names import short_name
from torchrda.runs.scorer import table_spec

if TYPE_CHECKING:
    from torchrda.data.scores import Scores

_UNREAD_IN_FORMAT_8 = re.compile(
    r"(?<![a-z])(pred(s|icted|ictions?)?|prob(a|as|s|ability)?|confidence|runner|y?hat)(?![a-z])|^score$"
)


def upgrade(checkpoint: dict[str, Any], folder: Path) -> None:
    """Bring the `model.ckpt` of this `folder` to today's format, in place."""
    version = models.format_of(checkpoint)
    if version == 1:
        _from_format_1(checkpoint, folder)
    if version <= 8:
        _from_format_8(checkpoint["run"])
        if "class_columns" in checkpoint:
            checkpoint |= dict.fromkeys(("decision", "hidden", "correction"))
    for model in checkpoint, checkpoint["run"].get("reference"):
        if model and "state_dict" in model:
            models.upgrade(model)
    checkpoint["format_version"] = FORMAT_VERSION


def scored_rows_of_format_8(table: "Scores", options: ReadOptions) -> Domain:
    """The columns and ids by which an assessed run of that format, and its ledger, know a batch again."""
    rows, classes = table.rows, [*table.classes.values()]
    unread = [
        key
        for key, cells in rows.inputs.items()
        if _UNREAD_IN_FORMAT_8.search(key)
        or (len(rows) > 1 and (label_indices(cells, classes) == table.chances.argmax(1)).all())
    ]
    ids = rows.ids if fold(str(options.id or "id")) in (rows.headers or ()) else row_numbers(len(rows))
    return replace(rows, inputs=rows.inputs.drop(columns=unread), ids=ids)


def _from_format_1(checkpoint: dict[str, Any], folder: Path) -> None:
    """It kept only the held-out rows' outputs. Its bound did not cover new class shares, and stays so."""
    run, data = checkpoint["run"], (saved_settings(folder) or {}).get("data", {})
    run |= dict.fromkeys(("groups", "whole_schema", "watch", "seen", "summary", "batch", "earlier", "target"))
    run["names"] = {part: " + ".join(as_list(data.get(part, part))) for part in ("source", "target")}
    run["bound"]["class_shares"], run["schema"] = False, None
    if table := table_spec(checkpoint["encoder"]):
        columns = {name: {"type": "number", "blank": 0.0} for name in table["numbers"]}
        for name, categories in table["categories"].items():
            columns[name] = {"type": "category", "categories": [*filter(None, categories)], "blank": 0.0}
        run["schema"] = {"columns": columns, "separator": None, "decimal": None}


def _from_format_8(run: dict[str, Any]) -> None:
    """It kept the held-out rows' outputs and labels, and paths. They are not pooled, so its bound stays."""
    (model, reference), labels, groups = run["held_out"], run.pop("labels"), run.pop("groups")

    def held_out(outputs: Any, other: Any = None) -> Any:
        if max_loss := run["bound"].get("max_loss"):
            return plain(regressor_held_out(outputs, labels, max_loss, groups))
        return plain(classifier_held_out(outputs, labels, other, groups))

    run["held_out"], run["stand_in"] = held_out(model, reference), None
    if summary := run.pop("summary"):
        alone = held_out(model if reference is None else reference)
        run["stand_in"] = {"summary": summary, "seed": run["seed"], "held_out": alone}
    run |= dict.fromkeys(("rule", "first_rule", "lesson", "columns"))
    run["label_unit"] = (run.get("whole_schema") or {}).get("label_unit")
    run |= {f"{part}_name": short_name(name) for part, name in run.pop("names").items()}
    run["earlier"] = tuple(run["earlier"] or ()) or None
    for batch in filter(None, [run["batch"], *(run["earlier"] or ())]):
        batch["batch"] = short_name(batch["batch"])
