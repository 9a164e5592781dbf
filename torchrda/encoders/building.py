"""Encoders by name, and from what a checkpoint keeps of them."""

import difflib
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from torchrda.encoders.bands import Bands
from torchrda.encoders.base import Encoder
from torchrda.encoders.inputs import kind_of, require_kind, row_shape
from torchrda.encoders.levels import measured_levels
from torchrda.encoders.networks import Network, cnn, mlp, wrap_module
from torchrda.encoders.origin import check_fits_float32, origin_of
from torchrda.encoders.plain import Identity
from torchrda.encoders.released_signals import ReleasedSignals
from torchrda.encoders.signals import Signals
from torchrda.encoders.speech import Speech
from torchrda.encoders.table import Table
from torchrda.encoders.text import Sentence
from torchrda.encoders.tfidf import Tfidf
from torchrda.encoders.vision import Dinov2, Timm, default_encoder, scale_of
from torchrda.encoders.waves import sample_waves

DEFAULTS = {"text": "tfidf", "table": "table", "recordings": "signals"}
SHORT_NAMES = {"dinov2": "facebook/dinov2-small", "sentence": "sentence-transformers/all-MiniLM-L6-v2"}
SHORT_NAMES |= {"wav2vec2": "facebook/wav2vec2-base-960h", "whisper": "openai/whisper-tiny"}
OWN_NAMES = ["auto", "identity", "mlp", "cnn", "table", "tfidf", "signals", "bands", *SHORT_NAMES]
CNN_SIZE = 32  # larger images are shrunk to it, unless a size is given
MAX_IMAGE_SIZE = 2048
_SAVED = Identity, Table, Tfidf, Signals, ReleasedSignals, Speech, Sentence, Bands, Timm, Dinov2


def build_encoder(
    encoder: str | nn.Module,
    source: Any,
    target: Any = None,
    *,
    image_size: int | None = None,
    labels: Tensor | None = None,
    rate: float | None = None,
) -> Encoder:
    """The encoder of that name, set up for the `source` inputs.

    Args:
        encoder: "auto" (by the kind of input), "identity", "mlp", "cnn", "table", "tfidf", "signals",
            "bands", "dinov2", "sentence", "wav2vec2", "whisper", a timm model's name, the hub name or folder
            of a sentence, speech or DINOv2 model, or a module that maps a batch to features.
        target: The target's inputs, if any. Only TF-IDF uses them, so that it knows the target's words.
        image_size: The side of the square to which images are resized.
        labels: The source's, for a regression, where they tell a table's true extremes from slips, and for
            "bands", which keeps the features that bear on them.
        rate: The samples a second of signals in arrays, which a speech model needs.
    """
    if image_size is not None and not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise ValueError(f"image_size must lie between 1 and {MAX_IMAGE_SIZE}, but is {image_size}.")
    if isinstance(encoder, Encoder):
        return encoder
    if isinstance(encoder, nn.Module):
        if (front := _front(source, target, image_size, labels)).origin:
            check_fits_float32(source)
            front.origin = None  # the module may expect the numbers as they are
        return wrap_module(encoder, front, source)
    if encoder == "module":
        raise ValueError("This config was written for a module of your own. Pass one again from Python.")
    kind = kind_of(source)
    if encoder == "auto":
        encoder = default_encoder(source, image_size, trains=False) or DEFAULTS.get(kind, "identity")
    if encoder == "bands":
        return Bands.fit(source, image_size, labels)
    if encoder in ("table", "tfidf"):
        require_kind(source, "table" if encoder == "table" else "text", encoder=encoder)
    if encoder in ("identity", "table", "tfidf"):
        return _front(source, target, image_size, labels)
    if encoder == "mlp":
        front = _front(source, target, image_size, labels)
        return Network("mlp", front, mlp(front.out_features))
    if encoder == "signals":
        return Signals.fit(source)
    if encoder == "cnn":
        return _cnn(source, image_size)
    return _pretrained(encoder, source, image_size, rate)


def restore_encoder(spec: dict[str, Any], module: nn.Module | None = None) -> Encoder:
    """The encoder that gave `spec`, ready for `load_state_dict`. It needs no network.

    Args:
        module: If the encoder was the user's own module, one of the same architecture.
    """
    settings = dict(spec)
    name = settings.pop("type")
    if name in ("mlp", "cnn", "module"):
        front = restore_encoder(spec["front"])
        if name != "module":
            module = mlp(front.out_features) if name == "mlp" else cnn(tuple(spec["front"]["shape"]))
        if module is None:
            raise ValueError("This run used your own module. Load it in Python, with encoder=MyModule().")
        return Network(name, front, module, spec["out_features"])
    classes = {x.__name__.lower(): x for x in _SAVED}
    if name not in classes:
        raise ValueError(f"This version of torchrda has no encoder {name!r}. Upgrade it.")
    return classes[name](**settings)


def _front(source: Any, target: Any, image_size: int | None, labels: Tensor | None) -> Encoder:
    """The weightless encoder that turns this kind of input into numbers."""
    kind = kind_of(source)
    if kind == "text":
        return Tfidf.fit([*source, *(target or [])])
    if kind == "table":
        return Table.fit(source, labels)
    return Identity(row_shape(source, image_size), origin_of(source), measured_levels(source))


def _cnn(source: Any, image_size: int | None) -> Network:
    """Convolutions along the time of signals, or over pictures."""
    shape = () if kind_of(source) == "text" else row_shape(source)
    if len(shape) == 2:
        network: Any = cnn(shape)
        rows, origin, _ = sample_waves(source, "cnn")
        network[0].fit(rows)
        return Network("cnn", Identity(shape, origin), network)
    require_kind(source, "images", "dataset", encoder="cnn")
    shape = row_shape(source, image_size or (CNN_SIZE if max(shape[1:], default=0) > CNN_SIZE else None))
    return Network("cnn", Identity(shape, levels=measured_levels(source)), cnn(shape))


def _pretrained(name: str, source: Any, image_size: int | None, rate: float | None) -> Encoder:
    full_name = SHORT_NAMES.get(name, name).removeprefix("timm/")
    if not name.startswith("timm/") and ("/" in full_name or Path(full_name).is_dir()):
        if "dinov2" in Path(full_name).name.lower():
            return Dinov2.load(full_name, image_size, **scale_of(source, name))
        files = kind_of(source) == "recordings"
        if given := source.rate if files else rate:
            return Speech.load(full_name, given, files=files)
        if kind_of(source) in ("features", "dataset"):
            signals = "" if len(row_shape(source)) == 2 else ", and set `signals` to true"
            raise ValueError(
                f"The encoder {name!r} takes text, or sound of a known rate. If these arrays hold sound, "
                f"give its samples a second with `rate`{signals}. Otherwise use another encoder."
            )
        require_kind(source, "text", encoder=name)
        return Sentence.load(full_name)
    import timm

    if not timm.is_model(full_name):
        close = difflib.get_close_matches(full_name, [*OWN_NAMES, *timm.list_models()], n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(OWN_NAMES)} or a timm model."
        raise ValueError(f"There is no encoder {name!r}. {remedy}")
    return Timm.load(full_name, image_size, **scale_of(source, name))
