"""The page on which a person labels images, signals, recordings or texts, and saves the sheet."""

import hashlib
from dataclasses import replace
from typing import Any

from torchrda.data import Domain, ReadOptions
from torchrda.data.options import as_list
from torchrda.data.predictions import as_cell
from torchrda.data.sheets import Question
from torchrda.report.cards import Card, cards_of, titles_of
from torchrda.report.page import fill
from torchrda.report.traces import HEIGHT, WIDTH

MARK = '<meta name="generator" content="torchrda ask">'


def render_labelling(
    sheet: Any,
    rows: Domain,
    question: Question,
    *,
    file_name: str,
    command: str | None,
    owner: str,
    options: ReadOptions | None = None,
    examples: Domain | None = None,
) -> str:
    """One HTML page that loads nothing. It saves the `sheet` of these `rows` as `file_name`.

    Args:
        command: What to run on the saved sheet, if anything.
        owner: Pages share the labels that a browser keeps only if this is the same. It is not shown.
        options: They hold the rate of signals, and the names of their channels.
        examples: Rows to show with their labels, as `few_examples` gives them.
    """
    options = options or ReadOptions()
    if examples and rows.kind == "recordings":  # mono is drawn as stereo, and the reverse
        examples = replace(examples, inputs=replace(examples.inputs, channels=rows.inputs.channels))
    cards = cards_of([rows, examples] if examples else [rows], options.rate)
    by_label: dict[str, list[Card]] = {}
    if examples and examples.labels is not None:
        for label, card in zip(examples.labels, cards[len(rows) :], strict=True):
            by_label.setdefault(str(label), []).append(card)
    count, names = cards[0].trace.channels if cards[0].trace else 0, as_list(options.channels)
    numbered = [f"channel {place + 1}" if count > 1 else "" for place in range(count)]
    return fill(
        "labelling.html",
        mark=MARK,
        rows=cards[: len(rows)],
        titles=titles_of(list(sheet["id"]), rows),
        examples=by_label,
        channels=names if len(names) == count else numbered,
        timed=rows.kind == "recordings" or options.rate is not None,
        sounds=[card.sound for card in cards if card.sound],
        enlarged=any(lane.enlarged for card in cards if card.trace for lane in card.trace.lanes),
        lane_size=(WIDTH, HEIGHT),
        cells=[[*map(as_cell, row)] for row in (sheet.columns, *sheet.itertuples(index=False))],
        classes=[str(each) for each in question.classes or ()],
        twins=list(question.twins()),
        unit=question.unit,
        file_name=file_name,
        command=command,
        store=hashlib.blake2b(ascii((owner, question)).encode(), digest_size=8).hexdigest(),
    )
