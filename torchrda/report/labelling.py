"""The page on which a person labels images, signals or texts, and saves the sheet."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torchrda.data import Domain
from torchrda.data.images import THUMBNAIL_SIZE
from torchrda.data.predictions import as_cell
from torchrda.report.figures import embed
from torchrda.report.page import fill
from torchrda.report.traces import Traces

MARK = '<meta name="generator" content="torchrda ask">'
_PIXELS = 400


def picture_of(rows: Domain, size: int = THUMBNAIL_SIZE) -> Callable[[int], bytes] | None:
    """For images and signals, what gives a row's picture by its position."""
    if rows.kind == "images":
        return partial(rows.inputs.thumbnail, size=size)
    return Traces(rows.inputs) if rows.kind == "signals" else None


def render_labelling(sheet: Any, rows: Domain, classes: Sequence[Any] | None, file_name: str) -> str:
    """One HTML page that loads nothing. It saves the `sheet` of these `rows` as `file_name`."""
    picture = picture_of(rows, _PIXELS)
    shown = [
        {
            "id": name,
            "image": picture and embed(picture(place)),
            "text": rows.inputs[place] if rows.kind == "text" else None,
        }
        for place, name in enumerate(sheet["id"])
    ]
    cells = [[*map(as_cell, row)] for row in (sheet.columns, *sheet.itertuples(index=False))]
    return fill("labelling.html", mark=MARK, rows=shown, cells=cells, classes=classes, file_name=file_name)
