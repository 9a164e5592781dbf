"""Data sets that are known by name."""

import io
import os
import sys
import tempfile
from contextlib import redirect_stderr
from http.client import HTTPException
from pathlib import Path

import numpy as np
import platformdirs

from torchrda._files import atomic_path
from torchrda._progress import bars_shown
from torchrda.data.arrays import from_arrays
from torchrda.data.domain import Domain
from torchrda.data.office31 import DOMAINS, fetch_office31

NAMES = [*(f"office31/{domain}" for domain in DOMAINS), "mnist", "usps", "demo/source", "demo/target"]


def data_folder() -> Path:
    """$TORCHRDA_DATA, or else a folder in the user's cache."""
    chosen = os.environ.get("TORCHRDA_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("torchrda") / "data"


def find_named(name: str) -> Path | Domain:
    """Where the data set `name`, one of NAMES, lies, after a download if need be."""
    if name.startswith("demo/"):
        return _demo(name)
    if name.startswith("office31/"):
        if not (data_folder() / name).is_dir():
            fetch_office31(data_folder() / "office31")
        return data_folder() / name
    path = data_folder() / "digits" / f"{name}.npz"
    if not path.exists():
        _fetch_digits(name, path)
    return path


def _fetch_digits(name: str, path: Path) -> None:
    """Save the training split of MNIST or USPS, as torchvision downloads and verifies it."""
    import torchvision

    # torchvision trusts a USPS file that exists, even half of one, so each attempt gets a folder of its own.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch,
            redirect_stderr(sys.stderr if bars_shown() else io.StringIO()),
        ):
            digits = getattr(torchvision.datasets, name.upper())(scratch, train=True, download=True)
        with atomic_path(path) as partial:
            np.savez_compressed(partial, X=np.asarray(digits.data, np.uint8), y=np.asarray(digits.targets))
    except (OSError, RuntimeError, EOFError, HTTPException) as error:
        raise OSError(
            f"Cannot download {name.upper()} into {path.parent}. Check the network and that TORCHRDA_DATA is "
            f"writable, or save its images as X (uint8) and their labels as y in {path}."
        ) from error


def _demo(name: str) -> Domain:
    """Five clusters in 32 dimensions. In the target all have drifted together, and each a little alone."""
    classes, width, rows = np.array(["amber", "blue", "coral", "denim", "emerald"]), 32, 1000
    generator = np.random.RandomState(0)  # its stream, unlike Generator's, is the same in every release
    centres = 5 * np.linalg.qr(generator.randn(width, len(classes)))[0].T
    together = centres[0] + centres[1] - centres[2] - centres[3]
    drift = 0.52 * together + 0.45 * generator.randn(*centres.shape)
    if name == "demo/target":
        centres, generator = centres + drift, np.random.RandomState(1)
    labels = generator.permutation(rows) % len(classes)
    features = (centres[labels] + generator.randn(rows, width)).astype(np.float32)
    return from_arrays(features, classes[labels], name, labelled=True)
