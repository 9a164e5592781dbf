"""The page on which a person labels images or texts, and saves the sheet."""

from collections.abc import Sequence
from typing import Any

from torchrda.data import Domain
from torchrda.data.predictions import as_cell
from torchrda.report.figures import embed
from torchrda.report.page import fill

MARK = '<meta name="generator" content="torchrda ask">'
_PIXELS = 400


def render_labelling(sheet: Any, rows: Domain, classes: Sequence[Any] | None, file_name: str) -> str:
    """One HTML page that loads nothing. It saves the `sheet` of these `rows` as `file_name`."""
    shown = [
        {
            "id": name,
            "image": embed(rows.inputs.thumbnail(place, _PIXELS), "jpeg") if rows.kind == "images" else None,
            "text": rows.inputs[place] if rows.kind == "text" else None,
        }
        for place, name in enumerate(sheet["id"])
    ]
    cells = [[*map(as_cell, row)] for row in (sheet.columns, *sheet.itertuples(index=False))]
    return fill("labelling.html", mark=MARK, rows=shown, cells=cells, classes=classes, file_name=file_name)
