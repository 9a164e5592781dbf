"""The page on which a person labels images, signals or texts, and saves the sheet."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

from torchrda.data import Domain
from torchrda.data.images import THUMBNAIL_SIZE
from torchrda.data.predictions import as_cell
from torchrda.data.sheets import Question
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


def render_labelling(
    sheet: Any, rows: Domain, question: Question, *, file_name: str, command: str | None, owner: str
) -> str:
    """One HTML page that loads nothing. It saves the `sheet` of these `rows` as `file_name`.

    Args:
        command: What to run on the saved sheet, if anything.
        owner: Pages share the labels that a browser keeps only if this is the same. It is not shown.
    """
    picture = picture_of(rows, _PIXELS)
    shown = [
        {
            "id": name,
            "image": picture and embed(picture(place)),
            "text": rows.inputs[place] if rows.kind == "text" else None,
        }
        for place, name in enumerate(sheet["id"])
    ]
    return fill(
        "labelling.html",
        mark=MARK,
        rows=shown,
        cells=[[*map(as_cell, row)] for row in (sheet.columns, *sheet.itertuples(index=False))],
        classes=[str(each) for each in question.classes or ()],
        twins=list(question.twins()),
        unit=question.unit,
        file_name=file_name,
        command=command,
        store=hashlib.blake2b(ascii((owner, question)).encode(), digest_size=8).hexdigest(),
    )
