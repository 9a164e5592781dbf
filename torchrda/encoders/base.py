"""What every encoder offers."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchrda._modules import evaluating
from torchrda._precision import device_of
from torchrda._progress import progress
from torchrda.encoders.cache import FeatureCache
from torchrda.encoders.inputs import content_keys, kind_of
from torchrda.encoders.levels import Levels
from torchrda.encoders.origin import Origin

PREPROCESSING_VERSION = 1  # raise it when decoding or resizing changes, so that cached features expire
BATCH_VALUES = 2**20  # so that long signals and large pictures are encoded a few at a time
RESIDENT_BYTES = 2**31  # of each domain's images in memory: 14,000 photographs at 224 pixels


class Encoder(nn.Module):
    """Maps rows of input to (N, D) features.

    Attributes:
        out_features: D.
        pretrained: Whether the features are of use without training.
        geometry: What the features are: "table", "embedding", "counts", "signals", or "auto" if only they
            can tell.
        origin: What `dataset` subtracts from features or signals that float32 could not hold.
        levels: For pictures of measurements, the values of each band that `forward` takes for 0 and 1.
    """

    out_features: int
    pretrained = True
    geometry = "auto"
    origin: Origin = None
    levels: Levels = None
    costly = False  # a downloaded network: `encode` takes small batches and caches them
    batch_rows = 128  # that `encode` takes at a time, unless it is costly
    any_length = False  # it takes signals of any length, and their padding has no effect
    ragged = False  # its `dataset` gives each row a length of its own, so it cannot train
    takes_tensors = True  # if not, `dataset` does work that `forward` cannot repeat

    def spec(self) -> dict[str, Any]:
        """Plain values from which `restore_encoder` builds this encoder again, but for its weights."""
        raise NotImplementedError

    @property
    def starts_frozen(self) -> bool:
        """Whether it is frozen by default, and else fine-tuned gently. A user's own module is neither."""
        return self.pretrained and self.spec()["type"] != "module"

    @property
    def _halved(self) -> bool:
        """Whether `encode` computes in half precision."""
        return self.costly and device_of(self).type == "cuda"

    def portable_state(self) -> dict[str, Tensor]:
        """A `state_dict` to save, which later versions of the encoder's library can load too."""
        return self.state_dict()

    def dataset(self, inputs: Any) -> Any:
        """A map-style data set whose batches `forward` takes."""
        raise NotImplementedError

    def encode(self, inputs: Any) -> Any:
        """The float32 features of all rows, in evaluation mode and without gradients."""
        dataset = self.dataset(inputs)
        if (keys := content_keys(inputs) if self.costly else None) is None:
            return self._encode(inputs, dataset, range(len(dataset)))
        features = np.empty((len(dataset), self.out_features), np.float32)
        cache = FeatureCache(fingerprint(self, [self.spec(), "float16"] if self._halved else self.spec()))
        cache.fill(features, keys, lambda rows: self._batches(inputs, dataset, rows))
        return features

    def _encode(self, inputs: Any, dataset: Any, part: range) -> np.ndarray:
        """`encode` without the cache, for a `part` of the rows in the `dataset` of these `inputs`."""
        features = np.empty((len(part), self.out_features), np.float32)
        for rows, batch in self._batches(inputs, dataset, part):
            features[np.subtract(rows, part.start)] = batch
        return features

    def _resident(self, inputs: Any) -> Any:
        """The `dataset`, for many passes: images are decoded once, into one tensor, if that fits."""
        dataset = self.dataset(inputs)
        if kind_of(inputs) != "images" or len(dataset) * (first := dataset[0]).nbytes > RESIDENT_BYTES:
            return dataset
        images, chunks = first.new_empty(len(dataset), *first.shape), torch.arange(len(dataset)).split(256)
        decoded = _load(
            dataset, [rows.tolist() for rows in chunks], ahead=self.costly, device=torch.device("cpu")
        )
        for rows, batch in zip(progress(chunks, "Decoding images", leave=False), decoded, strict=True):
            images[rows] = batch
        return images

    def _batches(self, inputs: Any, dataset: Any, rows: Sequence[int]) -> Iterator[tuple[list[int], Any]]:
        """Encode `rows` batch by batch."""
        kind = kind_of(inputs)
        device = device_of(self)
        size = self._batch_size(inputs)
        if kind == "text":  # texts of like length need little padding
            rows = sorted(rows, key=lambda row: -len(inputs[row]))
        batches = [list(rows[start : start + size]) for start in range(0, len(rows), size)]
        loaded = _load(dataset, batches, ahead=self.costly and kind == "images", device=device)
        with evaluating(self), progress(None, "Encoding", total=len(rows), unit="row", mininterval=1) as bar:
            for batch_rows, batch in zip(batches, loaded, strict=True):
                features = self._features(batch.to(device, non_blocking=True))
                if not features.isfinite().all():
                    row = batch_rows[int((~features.isfinite()).any(1).nonzero()[0])]
                    raise ValueError(f"Row {row} has NaN or infinite features. Check it, and the encoder.")
                yield batch_rows, features.numpy()
                bar.update(len(batch_rows))

    def _batch_size(self, inputs: Any) -> int:
        if self.ragged or (self.any_length and kind_of(inputs) == "dataset"):
            return 1
        most = (8 if device_of(self).type == "cpu" else 64) if self.costly else self.batch_rows
        return min(most, 1 + BATCH_VALUES // inputs[0].size) if isinstance(inputs, np.ndarray) else most

    @torch.no_grad()
    def _features(self, batch: Tensor) -> Tensor:
        """On the CPU. Some networks overflow float16, and such a batch is computed again in float32."""
        if self._halved:
            with torch.autocast(batch.device.type, torch.float16):
                if (features := self(batch).float().cpu()).isfinite().all():
                    return features
        with torch.autocast(batch.device.type, enabled=False):
            return self(batch).float().cpu()


def fingerprint(module: nn.Module, settings: Any = None) -> str:
    """A hash of all that decides the features of a given row."""
    digest = hashlib.sha256(json.dumps([PREPROCESSING_VERSION, settings], sort_keys=True).encode())
    for tensor in module.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _load(dataset: Any, batches: list[list[int]], *, ahead: bool, device: torch.device) -> Iterator[Tensor]:
    """Stack each batch for the `device`. With `ahead`, threads decode the next while the caller works.

    Decoding releases Python's lock, and worker processes would make each user's script guard its main code.
    """

    def stacked(rows: Iterable[Any]) -> Tensor:
        batch = torch.stack([torch.as_tensor(row) for row in rows])
        return batch.pin_memory() if device.type == "cuda" and batch.is_cpu else batch

    if not ahead:
        yield from (stacked(dataset[row] for row in rows) for rows in batches)
        return
    with ThreadPoolExecutor(torch.get_num_threads() if device.type == "cpu" else None) as pool:
        pending = pool.map(dataset.__getitem__, batches[0])
        for rows in [*batches[1:], []]:
            ready, pending = pending, pool.map(dataset.__getitem__, rows)
            yield stacked(ready)
