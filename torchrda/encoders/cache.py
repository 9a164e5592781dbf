"""Features on disk, found by the content of each row."""

import hashlib
import os
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from torchrda._files import atomic_path

SHARD_SECONDS = 10.0  # the most work that a kill loses

Encoded = Iterator[tuple[list[int], np.ndarray]]


def cache_folder() -> Path:
    """$TORCHRDA_CACHE, or else the user's cache folder."""
    chosen = os.environ.get("TORCHRDA_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("torchrda")


class FeatureCache:
    """One encoder's features, in shards that are written once and checked by their zip checksums."""

    def __init__(self, fingerprint: str) -> None:
        self.folder = cache_folder() / "features" / fingerprint[:32]
        self.writable = True

    def fill(self, features: np.ndarray, keys: list[str], compute: Callable[[list[int]], Encoded]) -> None:
        """Fill `features`, one row per key, from disk and else from `compute(rows)`."""
        first: dict[str, int] = {}
        origins = np.array([first.setdefault(key, row) for row, key in enumerate(keys)], np.int64)
        with ExitStack() as stack:
            # A second run on the same rows waits here, then finds the first one's work.
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                name = hashlib.sha256("".join(sorted(first)).encode()).hexdigest()[:32]
                stack.enter_context(FileLock(self.folder / f"{name}.lock"))
            missing = dict(first)
            for shard in sorted(self.folder.glob("[!.]*.zip")):
                self._read(shard, features, missing)
            if missing:
                self._compute(features, keys, compute(list(missing.values())))
        repeats = np.flatnonzero(origins != np.arange(len(keys)))
        features[repeats] = features[origins[repeats]]

    def _read(self, shard: Path, features: np.ndarray, missing: dict[str, int]) -> None:
        """Copy the rows that `shard` holds, and strike them from `missing`."""
        try:
            with zipfile.ZipFile(shard) as archive:
                keys = archive.read("keys").decode().split()
                found = {key: place for place, key in enumerate(keys) if key in missing}
                if not found:
                    return
                stored = np.frombuffer(archive.read("features"), "<f4").reshape(len(keys), features.shape[1])
        except Exception:  # damage takes many forms, and the remedy is always to compute again
            with suppress(OSError):
                shard.unlink()
            return
        features[[missing.pop(key) for key in found]] = stored[list(found.values())]

    def _compute(self, features: np.ndarray, keys: list[str], batches: Encoded) -> None:
        unsaved: list[int] = []
        saved_at = time.monotonic()
        try:
            for rows, batch in batches:
                features[rows] = batch
                unsaved += rows
                if time.monotonic() - saved_at > SHARD_SECONDS:
                    self._write([keys[row] for row in unsaved], features[unsaved])
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._write([keys[row] for row in unsaved], features[unsaved])

    def _write(self, keys: list[str], features: np.ndarray) -> None:
        if not keys or not self.writable:
            return
        try:
            shard = self.folder / f"{uuid.uuid4().hex}.zip"
            with atomic_path(shard) as partial, zipfile.ZipFile(partial, "w") as archive:
                archive.writestr("keys", "\n".join(keys))
                archive.writestr("features", features.astype("<f4").tobytes())
        except OSError as error:
            self.writable = False
            remedy = "Set TORCHRDA_CACHE to a writable folder with free space."
            cause = getattr(error.__cause__, "strerror", error)
            warnings.warn(f"Cannot cache features in {self.folder}: {cause}. {remedy}", stacklevel=2)
