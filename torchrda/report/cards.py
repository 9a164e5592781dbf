"""How a page shows a row: as a picture, as text, or as traces with their sound."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torchrda._progress import progress
from torchrda.data import Domain
from torchrda.data.domain import WAVE_KINDS
from torchrda.data.labels import fold, label_key
from torchrda.data.media import FILE_KINDS
from torchrda.report.figures import embed
from torchrda.report.sounds import Sound, longest_sound, sound_of
from torchrda.report.traces import Scale, Trace, small_picture
from torchrda.report.waves import Wave, wave_of

PAGE_KINDS = "images", "text", *WAVE_KINDS
_PIXELS, _SCALE_ROWS = 400, 100


class Card(NamedTuple):
    """What is shown of a row. An `image` is an address."""

    image: str | None = None
    text: str | None = None
    trace: Trace | None = None
    sound: Sound | None = None


def picture_of(rows: Domain) -> Callable[[int], bytes] | None:
    """For images, signals and recordings, what gives a row's small picture by its position."""
    if rows.kind == "images":
        return rows.inputs.thumbnail
    if rows.kind not in WAVE_KINDS:
        return None
    scale = Scale.of(wave_of(rows, row) for row in range(0, len(rows), 1 + len(rows) // _SCALE_ROWS))
    return lambda row: small_picture(scale.trace(wave_of(rows, row)))


def cards_of(domains: Sequence[Domain], rate: float | None) -> list[Card]:
    """One for each row of these `domains` of one kind, all on one scale. `rate` is that of arrays."""
    rows = [(each, row) for each in domains for row in range(len(each))]
    if domains[0].kind == "text":
        return [Card(text=each.inputs[row]) for each, row in rows]
    if domains[0].kind == "images":
        return [Card(image=embed(each.inputs.thumbnail(row, _PIXELS))) for each, row in rows]

    def waves() -> Iterator[Wave]:  # long recordings do not all fit into memory
        return (wave_of(each, row, rate) for each, row in rows)

    scale, longest = Scale.of(waves()), longest_sound([wave.duration for wave in waves()])
    shown = (wave_of(each, row, rate) for each, row in progress(rows, "Drawing signals", unit="row"))
    return [Card(trace=scale.trace(wave), sound=sound_of(wave, longest)) for wave in shown]


def titles_of(ids: Sequence[str], rows: Domain) -> list[str | None]:
    """The `ids`, without what would give away labels that the `rows` came with. None is no id at all."""
    if rows.labels is None:
        return list(ids)
    if rows.kind in FILE_KINDS:  # a folder may name the class
        ids = [re.split(r"[/\\]", each)[-1] for each in ids]
    pairs = zip(ids, map(label_key, rows.labels.tolist()), strict=True)
    telling = [_words(label) in _words(name) for name, label in pairs if label]
    return [None] * len(ids) if 2 * sum(telling) > len(telling) else list(ids)


def _words(text: str) -> str:
    """Its runs of letters and of digits, each between spaces."""
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+", fold(text)), ""])
