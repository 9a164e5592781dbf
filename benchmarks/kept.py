"""Where the benchmarks keep finished work, so that they resume but never serve a figure of other code."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import numpy as np

import torchrda

HERE = Path(__file__).parent
LIBRARIES = ("torch", "numpy", "scikit-learn", "lightning", "timm", "transformers")


def results_folder(name: str, package: Path = Path(torchrda.__file__).parent) -> Path:
    """benchmarks/results/HASH/name. The hash covers the package, configs, benchmarks and main libraries."""
    digest = hashlib.sha256(" ".join(map(version, LIBRARIES)).encode())
    for paths in package.rglob("*.py"), HERE.parent.glob("configs/*.yaml"), HERE.glob("*.py"):
        digest.update(b"".join(path.read_bytes() for path in sorted(paths)))
    return HERE / "results" / digest.hexdigest()[:12] / name


def remembered(folder: Path, measure, *key) -> np.ndarray:
    """The figures of `measure(*key)`, computed once."""
    path = folder / "_".join(map(str, key))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, np.atleast_1d(measure(*key)))
    return np.loadtxt(path)


def by_seed(figures) -> str:
    """The mean, and each seed's figure."""
    return f"{np.mean(figures):.1f} ({', '.join(f'{x:.1f}' for x in figures)})"
