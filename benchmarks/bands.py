"""images.yaml on synthetic pictures of many bands, in which the class shows in one late band.

    python benchmarks/bands.py [SIGN ...] [--bands 13] [--encoder NAME] [--seeds N]

Every band mixes three smooth random landscapes, with noise, under a light that differs by picture.
The last band but one also shows one of four classes by the SIGN. Each band of the target has another gain and
offset. Per-domain scaling standardises each domain's features from the encoder `bands`, and fits a logistic
regression on the whole source. The CNN trains for 300 steps.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from datasets import Task
from kept import by_seed, remembered, results_folder
from scipy.ndimage import gaussian_filter
from wide import scaled_apart

from torchrda import runs
from torchrda.data import read_domain
from torchrda.encoders.building import build_encoder

RESULTS = results_folder("bands")
ROWS, SIDE, CLASSES = 400, 32, 4
SIGNS = "level", "direction", "period", "place", "spots"


def sign(kind: str, label: int, rng: np.random.Generator) -> np.ndarray:
    """What the class adds to its band. Only "level" changes the band's mean."""
    y, x = np.mgrid[:SIDE, :SIDE]
    if kind == "level":
        return np.full(x.shape, 400.0 * label)
    if kind in ("direction", "period"):
        angle = np.pi * (label / CLASSES if kind == "direction" else rng.random())
        period = 6 if kind == "direction" else 2.5 * 1.8**label
        return 300 * np.sin(2 * np.pi * ((x * np.cos(angle) + y * np.sin(angle)) / period + rng.random()))
    if kind == "place":
        centres, radius = [SIDE * (np.array(divmod(label, 2)) / 2 + 0.25) + rng.normal(0, 2, 2)], 4.0
    else:
        centres, radius = rng.uniform(0, SIDE, ((0, 2, 8, 32)[label], 2)), 1.0
    blobs = sum((np.exp(-((y - a) ** 2 + (x - b) ** 2) / (2 * radius**2)) for a, b in centres), 0.0 * x)
    return 1200 * (blobs - blobs.mean())


def domains(kind: str, bands: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The source and the target, as reflectances in uint16 and labels."""
    rng, found = np.random.default_rng(seed), []
    usual, mixing = rng.uniform(1500, 4000, (bands, 1, 1)), rng.normal(0, 120, (bands, 3))
    shift = rng.uniform(0.7, 1.4, usual.shape), rng.uniform(-300, 900, usual.shape)
    for gain, offset in (1, 0), shift:
        labels, pictures = rng.integers(CLASSES, size=ROWS), np.empty((ROWS, bands, SIDE, SIDE), np.uint16)
        for row, label in enumerate(labels):
            landscapes = gaussian_filter(rng.normal(size=(3, SIDE, SIDE)), (0, 2, 2), mode="wrap") * 7
            picture = usual + np.tensordot(mixing, landscapes, 1) + rng.normal(0, 60, pictures.shape[1:])
            picture[-2] += sign(kind, label, rng)
            pictures[row] = (gain * picture * rng.normal(1, 0.03) + offset).clip(0)
        found.append((pictures, labels))
    return found


def measure(kind: str, bands: int, encoder: str, seed: int) -> list[float]:
    """Source-only, per-domain scaling and adapted, in percent, and the run's seconds of CPU."""
    (source, labels), (target, truth) = domains(kind, bands, seed)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        np.savez(first := Path(name, "source.npz"), X=source, y=labels)
        np.savez(second := Path(name, "target.npz"), X=target, y=truth)
        settings = {"data.source": first, "data.target": second, "model.encoder": encoder, "seed": seed}
        settings |= {"trainer.enable_progress_bar": False} | (
            {"trainer.max_steps": 300} if encoder == "cnn" else {}
        )
        start = time.process_time()
        oracle = runs.fit("images", settings, out=Path(name, "run")).metrics["oracle"]
        seconds = time.process_time() - start
    inputs = [read_domain(each, labelled=False).inputs for each in (source, target)]
    fixed = build_encoder("bands", inputs[0], labels=torch.from_numpy(labels))
    rows, others = (fixed.encode(each).astype(float) for each in inputs)
    plain = np.mean(scaled_apart(Task("", rows, labels, others, None, "signals"), seed) == truth)
    return [100 * oracle["source_only_accuracy"], 100 * plain, 100 * oracle["accuracy"], seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("signs", nargs="*", default=SIGNS, metavar="SIGN", help=", ".join(SIGNS))
    parser.add_argument("--bands", type=int, default=13)
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| sign | source-only | per-domain scaling | adapted | seconds |\n" + "|---" * 5 + "|")
    for kind in options.signs:
        keys = [(kind, options.bands, options.encoder, seed) for seed in range(options.seeds)]
        *scores, seconds = np.array([remembered(RESULTS, measure, *key) for key in keys]).T
        print(f"| {kind} | {' | '.join(map(by_seed, scores))} | {np.median(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
