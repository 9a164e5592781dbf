"""Sound through a pretrained speech model."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from torchrda._windows import at_rate, unpadded
from torchrda.encoders.hub import (
    Transformer,
    empty_transformer,
    load_config,
    load_transformer,
    refusal,
    try_out,
)
from torchrda.encoders.inputs import Mapped
from torchrda.encoders.model_files import ModelFiles
from torchrda.encoders.waves import as_fitted

_LONGEST, _SHORTEST = 30, 0.1  # seconds that a model hears at once; the first is Whisper's limit
_MOMENT, _QUIET = 0.02, 1e-4  # at either end, moments 40 dB below the loudest are silence


def _sound(given: float, rate: int, row: np.ndarray) -> Tensor:
    """A row (channels, length) that has the rate `given`, as (1, length) at the `rate`."""
    if len(row) > 2:
        raise ValueError(f"A speech model takes mono or stereo sound, but a row has {len(row)} channels.")
    return torch.from_numpy(at_rate(unpadded(row).mean(0, keepdims=True), given, rate))


class Speech(Transformer):
    """The mean over time of Whisper's encoder, or of the first third of a model like wav2vec 2.0.

    The later layers of such a model serve the task that it was trained on (Pasad, Chou and Livescu 2021).
    Each row is heard by itself, without the silence at its ends, in mono and at one loudness.

    Args:
        rate: The samples a second that the model expects.
        given: Those of the source. Files of a higher rate are first brought down to it.
        files: Whether the rows are files.
        standardise: Whether the model expects a variance of 1, and not a peak of 1.
    """

    costly, ragged, any_length, geometry = True, True, True, "embedding"

    def __init__(
        self, config: str, rate: int, given: float, files: bool, standardise: bool, model: Any = None
    ) -> None:
        from transformers import WhisperFeatureExtractor

        super().__init__()
        self.config, self.rate, self.standardise = config, rate, standardise
        self.given, self.files = given, files
        self.model = model = empty_transformer(config) if model is None else model
        self.out_features, self.spectra = model.config.hidden_size, None
        if model.config.model_type == "whisper":
            model.decoder, self.spectra = None, WhisperFeatureExtractor(model.config.num_mel_bins, rate)
        else:
            model.encoder.layers = model.encoder.layers[: math.ceil(len(model.encoder.layers) / 3)]
            model.masked_spec_embed = None  # unused, and random in some models, which would defeat the cache

    @classmethod
    def load(cls, name: str, given: float, *, files: bool) -> Self:
        config = load_config(name, "input_values", "input_features")
        if config.model_type != "whisper" and not hasattr(config, "conv_stride"):
            kinds = "neither Whisper nor like wav2vec 2.0"
            raise refusal(name, f"is a model of the type {config.model_type!r}, which is {kinds}")
        own = ModelFiles(name)
        read = own.read("preprocessor_config.json") or own.read("processor_config.json")
        if "sampling_rate" not in (read := read.get("feature_extractor", read)):
            raise refusal(name, "does not give its sampling rate in preprocessor_config.json")
        model, saved = load_transformer(name, config)
        given = min(given, read["sampling_rate"]) if files else given
        encoder = cls(saved, read["sampling_rate"], given, files, read.get("do_normalize", False), model)
        try_out(encoder, name, torch.ones(1, 1, 1), "a sound by itself")
        return encoder

    def spec(self) -> dict[str, Any]:
        rates = {"rate": self.rate, "given": self.given, "files": self.files}
        return {"type": "speech", "config": self.config, **rates, "standardise": self.standardise}

    def dataset(self, inputs: Any) -> Mapped:
        rows = as_fitted(inputs, "speech", self.given if self.files else None, 1)
        return Mapped(rows, partial(_sound, self.given, self.rate))

    def forward(self, batch: Tensor) -> Tensor:
        """Of sound (N, length) or (N, 1, length) at the model's `rate`."""
        return torch.stack([self._heard(row.flatten().float()) for row in batch])

    def _heard(self, wave: Tensor) -> Tensor:
        wave = wave[: len(wave) - int((wave != 0).flip(0).byte().argmax())]
        wave = wave - wave.mean()
        wave = wave / wave.abs().max().clamp(min=1e-30)
        step = round(_MOMENT * self.rate)
        energy = avg_pool1d(pad(wave, (0, -len(wave) % step)).square()[None], step)[0]
        loud = (energy >= _QUIET * energy.max()).nonzero()
        wave = wave[step * int(loud[0]) : step * (int(loud[-1]) + 1)]
        wave = wave / wave.square().mean().sqrt().clamp(min=1e-30) if self.standardise else wave
        wave = pad(wave, (0, max(round(_SHORTEST * self.rate) - len(wave), 0)))
        pieces = wave.tensor_split(math.ceil(len(wave) / (_LONGEST * self.rate)))
        return torch.stack([self._states(piece).float().mean(0) for piece in pieces]).mean(0)

    def _states(self, wave: Tensor) -> Tensor:
        """(time, D)."""
        if self.spectra is None:
            return torch.cat(self.model(wave[None], output_hidden_states=True).hidden_states[1:]).mean(0)
        spectra = self.spectra(wave.numpy(force=True), sampling_rate=self.rate, return_tensors="pt")
        states = self.model.encoder(spectra.input_features.to(wave.device)).last_hidden_state[0]
        heard = math.ceil(len(states) * len(wave) / (_LONGEST * self.rate))  # the rest is its padding
        return states[:heard]
