"""For each kind of run, what its exported model takes, and made-up rows of that kind to check it with."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from torch import Tensor

from torchrda._windows import MOST_VALUES, SHORTEST
from torchrda.data.cells import MISSING, MISSING_NUMBER, own_marks
from torchrda.data.labels import NUMBER
from torchrda.encoders.base import Encoder
from torchrda.encoders.origin import centred
from torchrda.encoders.plain import Identity
from torchrda.encoders.released_signals import ReleasedSignals
from torchrda.encoders.signals import Signals
from torchrda.encoders.speech import Speech
from torchrda.encoders.table import Table
from torchrda.encoders.tensor_forms import front_of, table_columns, table_features, tfidf_features
from torchrda.encoders.text import PADDING, Sentence
from torchrda.encoders.tfidf import TERMS, Tfidf
from torchrda.encoders.vision import ImageEncoder
from torchrda.encoders.waves import ChannelScale
from torchrda.runs.scorer import ModelScorer
from torchrda.runs.watch import Watch
from torchrda.space.scaling import Scaling

_LONGEST_PROBE = 2**16  # samples


class Probes(NamedTuple):
    """Made-up `rows`. Where `prepare` repeats an encoder's work, also the `inputs` that they stand for."""

    rows: np.ndarray
    inputs: Any = None


class Input(NamedTuple):
    """The input of an exported model.

    Attributes:
        about: Its description for the file's metadata. A name in its "shape" is a free size.
        draw: Makes up so many rows.
        prepare: Turns rows into what the encoder's `forward` takes.
    """

    about: dict[str, Any]
    draw: Callable[[Generator, int], Probes]
    prepare: Callable[[Tensor], Tensor] = lambda rows: rows


def input_of(scorer: ModelScorer, watch: Watch | None, encoder: Encoder) -> Input:
    """The input of the `scorer`'s model. Its rows are prepared for this copy of its `encoder`."""
    front = front_of(encoder)
    if isinstance(front, Table):
        return _table(scorer, front)
    if isinstance(front, Tfidf):
        return _term_counts(scorer, front)
    if isinstance(front, Sentence):
        return _tokens(scorer, front)
    if front.levels:
        spec = front.spec()
        return _bands(front.levels, spec["shape"][1:] if "shape" in spec else [spec["size"]] * 2)
    if isinstance(front, ImageEncoder):
        return _images((3, front.size, front.size))._replace(prepare=front.standardise)
    if isinstance(front, Speech):
        raise ValueError(
            "A speech model hears each recording by itself, at its own length, which an ONNX file that takes "
            "batches cannot do. Use `predict` with the run itself, or fit a run with the encoder 'signals'."
        )
    if not isinstance(front, Identity | Signals | ReleasedSignals):
        raise ValueError(
            f"The input of the encoder {type(front).__name__} is not one array of a known kind, so it cannot "
            "be exported. Export `run.predictor` yourself, with torch.onnx.export."
        )
    if len(front.shape) == 3:
        return _images(front.shape)
    plain = _signals(scorer, front) if len(front.shape) == 2 else _features(scorer, watch, front.shape)
    return plain if front.origin is None else _about_origin(plain, front.origin)


def _about_origin(plain: Input, origin: list[Any]) -> Input:
    """The input for numbers that float32 cannot hold, from the `plain` one for those less their `origin`."""

    def draw(rng: Generator, count: int) -> Probes:
        rows = plain.draw(rng, count).rows + np.array(origin)
        return Probes(rows, rows)

    return Input(plain.about | {"type": "float64"}, draw, lambda rows: centred(rows, origin))


def _about(kind: str, dtype: str, shape: Any, description: str, **details: Any) -> dict[str, Any]:
    return {"kind": kind, "type": dtype, "shape": ["batch", *shape], "description": description, **details}


def _part(scorer: ModelScorer, kind: type) -> Any:
    return next((part for part in scorer.predictor.modules() if isinstance(part, kind)), None)


def _features(scorer: ModelScorer, watch: Watch | None, shape: tuple[int, ...]) -> Input:
    def draw(rng: Generator, count: int) -> Probes:
        noise = rng.normal(size=(count, *shape)) * rng.uniform(0.1, 2, (count, 1))
        plain = isinstance(scorer.predictor.encoder, Identity)  # else the profile is not of the input
        if watch and watch.columns is None and plain:  # in and between the source's classes
            profile = watch.profile
            first, second = rng.choice(profile.class_means.numpy(), (2, count))
            points = first + rng.random((count, 1)) ** 2 * (second - first) + noise / 2
            bent = (profile.centre + profile.spread * torch.from_numpy(points)).sinh()
            return Probes((profile.mean + profile.deviation.nan_to_num(posinf=0) * bent).numpy())
        if (scaling := _part(scorer, Scaling)) and not scaling.cosine:
            low, high = scaling.limits.cpu().numpy()
            return Probes((low + high) / 2 + np.where(high > low, high - low, 1) * noise / 4)
        return Probes(noise * (rng.random(noise.shape) < rng.random((count, 1))))  # from dense to mostly zero

    text = "The columns of the source in their order, unscaled. Sparse rows are given with their zeros."
    return Input(_about("features", "float32", shape, text), draw)


def _signals(scorer: ModelScorer, front: Encoder) -> Input:
    channels, usual = cast(Any, front).shape
    free, files = isinstance(front, Signals), front.ragged

    def draw(rng: Generator, count: int) -> Probes:
        width = max(round(min(usual, _LONGEST_PROBE) * rng.uniform(0.7, 1.3)), SHORTEST) if free else usual
        pace, size = rng.random((2, count, channels, 1))
        waves = np.sin(np.pi * pace**2 * np.arange(width)) + size * rng.normal(size=(count, channels, width))
        if scale := _part(scorer, ChannelScale):
            waves = waves * scale.size.cpu().numpy() + scale.centre.cpu().numpy()
        waves[rng.random(count) < 0.15] *= 0  # silence
        padded = free and front.origin is None
        return Probes(
            waves * (np.arange(width) < rng.uniform(0.7, 1.3, (count, 1, 1)) * width) if padded else waves
        )

    text = "Signals of (channels, length), unscaled, with the source's channels and sampling rate."
    if files:
        text = (
            "Recordings of (channels, length), with full scale at 1. Cut off the zeros at both ends of "
            "each, mix or repeat it to these channels, and resample it to this rate."
        )
    details = {"rate": cast(Any, front).rate if files else scorer.options.rate}
    details["files_have_channels_last"] = scorer.options.signals == "channels_last"
    if free:
        text, details["longest"] = f"{text} Pad rows at the end with zeros.", MOST_VALUES // channels
    shape = channels, "length" if free else usual
    return Input(_about("recordings" if files else "signals", "float32", shape, text, **details), draw)


def _images(shape: tuple[int, ...]) -> Input:
    def draw(rng: Generator, count: int) -> Probes:
        patches = torch.from_numpy(rng.random((count, shape[0], 5, 5)))
        smooth = torch.nn.functional.interpolate(patches, shape[1:], mode="bilinear").numpy()
        return Probes((2 * smooth - 0.5 + rng.normal(0, 0.05, smooth.shape)).clip(0, 1))

    text = (
        "Images of (channels, height, width), from 0 for black to 1 for white. Turn each upright, put white "
        "behind any transparency, and resize it whole, without a crop. Do not normalise it."
    )
    details = {"range": [0, 1], "colours": "RGB" if shape[0] == 3 else "grey", "resize": "Pillow's bicubic"}
    return Input(_about("images", "float32", shape, text, **details), draw)


def _bands(levels: list[list[float]], size: Any) -> Input:
    low, high = np.array(levels)[..., None, None]
    shape = len(low), *size

    def draw(rng: Generator, count: int) -> Probes:
        values = low + (high - low) * _images(shape).draw(rng, count).rows
        return Probes(np.where(rng.random(values.shape) < 0.01, np.nan, values))

    text = (
        "Pictures of (bands, height, width), unscaled, with the source's bands and units. No data is NaN. To "
        "resize a picture, first fill its gaps with the mean of their band in it."
    )
    return Input(_about("bands", "float32", shape, text, resize="Pillow's bicubic"), draw)


def _table(scorer: ModelScorer, table: Table) -> Input:
    names, columns = table_columns(table), []
    for name in names:
        source = scorer.schema["columns"][name]
        if name in table.categories:
            columns.append({"name": name, "type": "category", "categories": table.categories[name]})
        elif source["type"] == "date":
            columns.append({"name": name, "type": "date", "day_first": source.get("day_first", False)})
        else:
            columns.append({"name": name, "type": "number", "unit": source.get("unit", "")})
    own = own_marks(scorer.options)
    marks = [float(mark) for mark in own if NUMBER.fullmatch(mark)]  # such as −999
    numeric = torch.tensor([column["type"] == "number" for column in columns])

    def prepare(cells: Tensor) -> Tensor:
        for mark in marks:
            cells = cells.masked_fill((cells == cells.new_tensor(mark)) & numeric, torch.nan)
        return table_features(table, cells)

    def draw(rng: Generator, count: int) -> Probes:
        moments = np.array([table.numbers[name][:2] for name in sorted(table.numbers)]).reshape(-1, 2)
        numbers = moments[:, 0] + moments[:, 1] * rng.standard_t(3, (count, len(moments)))
        numbers[rng.random(numbers.shape) < 0.1] = np.nan
        codes = [rng.integers(-1, len(known), count) for _, known in sorted(table.categories.items())]
        cells = np.column_stack([numbers, *codes])
        found = dict(zip(names, cells.T, strict=True))
        for name, known in table.categories.items():  # no category is in upper case
            found[name] = np.array([*known, "OTHER"], object)[found[name].astype(int)]
        return Probes(cells, pd.DataFrame(found))

    text = (
        "The columns in this order, unscaled. A blank number or date is NaN. A date is the days since "
        "1970-01-01 UTC. A category is its index in the column's list, or -1 if it is not there, and a blank "
        "one is the empty string. Names and categories are in lower case, with single spaces."
    )
    decimal = scorer.schema["decimal"] or scorer.options.decimal
    details = {"blank": MISSING + own, "blank_number": MISSING_NUMBER, "decimal": decimal}
    about = _about("table", "float64", [len(names)], text, columns=columns, **details)
    return Input(about, draw, prepare)


def _term_counts(scorer: ModelScorer, tfidf: Tfidf) -> Input:
    def draw(rng: Generator, count: int) -> Probes:
        from sklearn.feature_extraction.text import CountVectorizer

        texts = [" ".join(rng.choice(tfidf.terms, rng.integers(40))) for _ in range(count)]
        return Probes(CountVectorizer(vocabulary=tfidf.terms, **TERMS).transform(texts).toarray(), texts)

    text = (
        "How often each of the terms occurs in a text. Put the text in Unicode's NFC form and in lower case, "
        "and find its words by the pattern. A term is a word, or two successive ones joined by a space."
    )
    details = {"word_pattern": TERMS["token_pattern"], "terms": tfidf.terms, "column": scorer.options.text}
    about = _about("term_counts", "float32", [len(tfidf.terms)], text, **details)
    return Input(about, draw, lambda counts: tfidf_features(tfidf, counts))


def _tokens(scorer: ModelScorer, sentence: Sentence) -> Input:
    tokenizer: Any = sentence.tokenizer
    longest, vocabulary = tokenizer.truncation["max_length"], tokenizer.get_vocab_size()

    def draw(rng: Generator, count: int) -> Probes:
        width = math.ceil(rng.uniform(0.5, 1) * min(longest, 64))
        used = np.arange(width) < rng.integers(1, width + 1, (count, 1))
        return Probes(np.where(used, rng.integers(vocabulary, size=used.shape), PADDING))

    text = (
        "Token indices. Strip a text, put it in Unicode's NFC form after the prefix, and encode it with the "
        "tokenizer in this file's metadata, which also cuts it to the longest length. Pad rows at the end."
    )
    details = {
        "prefix": sentence.prefix,
        "padding": PADDING,
        "longest": longest,
        "column": scorer.options.text,
    }
    return Input(_about("tokens", "int64", ["length"], text, **details), draw)
