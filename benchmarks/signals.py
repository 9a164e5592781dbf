"""signals.yaml on raw signals, beside source-only and per-domain scaling.

    python benchmarks/signals.py [NAME ...] [--encoders signals cnn wav2vec2 whisper] [--seeds N]
    python benchmarks/signals.py --lengths 100000 400000 1600000

Per-domain scaling standardises each domain's frozen features, and fits a logistic regression on the whole
source. The CNN trains for 600 steps. "spoken_wav" is the spoken digits as WAV files, cut to their own
lengths. In "spoken_mixed" each is WAV or FLAC, mono or stereo, at 16, 22.05 or 44.1 kHz, at random.
--lengths times the fixed features instead.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import soundfile
from datasets import PAIRS, Task, data_path
from kept import by_seed, remembered, results_folder
from scipy.signal import resample_poly
from wide import scaled_apart

from torchrda import runs
from torchrda.data import ReadOptions, read_domain
from torchrda.encoders.building import build_encoder

RESULTS = results_folder("signals")
NAMES = ["spoken_digits", "spoken_wav", "spoken_mixed", "activity", "bearings", "emg"]
SPOKEN_RATE = 4000


def as_files(name: str, speaker: str) -> Path:
    """A folder for each digit. The files are in the order of the array's rows."""
    folder, rng = RESULTS / name / speaker, np.random.default_rng([*speaker.encode()])
    with np.load(data_path(f"spoken_digits/{speaker}.npz")) as file:
        for index, (row, label) in enumerate(zip(file["X"], file["y"], strict=True)):
            sound, rate, ending = np.trim_zeros(row, "b"), SPOKEN_RATE, "wav"
            if name == "spoken_mixed":
                rate, ending = int(rng.choice([16000, 22050, 44100])), rng.choice(["wav", "flac"])
                sound = resample_poly(sound / 2**16, rate, SPOKEN_RATE)[:, None].repeat(rng.integers(1, 3), 1)
            if not (path := folder / str(label) / f"{index:03}.{ending}").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(path, sound, rate)
    return folder


def measure(name: str, encoder: str, source: str, target: str, seed: int) -> list[float]:
    """Source-only, adapted and the baseline in percent; whether the bound held, and had alarms."""
    paths = [data_path(f"{name}/{x}.npz") if name in PAIRS else as_files(name, x) for x in (source, target)]
    settings = {"data.source": paths[0], "data.target": paths[1], "model.encoder": encoder, "seed": seed}
    settings |= {"trainer.max_steps": 600} if encoder == "cnn" else {}
    settings |= {"data.rate": SPOKEN_RATE} if name == "spoken_digits" else {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = runs.fit("signals", settings | {"trainer.enable_progress_bar": False}, out=folder)
        oracle, alarms = run.metrics["oracle"], run.metrics["alarms"]
    first, second = (read_domain(path, ReadOptions(signals=True), labelled=True) for path in paths)
    frozen = build_encoder("signals", first.inputs) if encoder == "cnn" else run.predictor.encoder
    rows, others = frozen.encode(first.inputs), frozen.encode(second.inputs)
    task = Task("", rows, first.labels.astype(int), others, None, frozen.geometry)
    plain = np.mean(scaled_apart(task, seed) == second.labels.astype(int))
    accuracies = 100 * np.array([oracle["source_only_accuracy"], oracle["accuracy"], plain])
    return [*accuracies, oracle["bound_holds"], bool(alarms)]


def time_lengths(lengths: list[int]) -> None:
    for length in lengths:
        rows = np.random.default_rng(0).normal(size=(20, 1, length)).astype(np.float32)
        start = time.process_time()
        build_encoder("signals", rows).encode(rows)
        each = (time.process_time() - start) / len(rows)
        print(f"{length:,} samples: {1000 * each:.0f} ms a row, {1e9 * each / length:.0f} ns a sample")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=NAMES)
    parser.add_argument("--encoders", nargs="+", default=["signals"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--lengths", type=int, nargs="+")
    options = parser.parse_args()
    if options.lengths:
        return time_lengths(options.lengths)
    for encoder in options.encoders:
        for name in options.datasets:
            pairs = PAIRS.get(name, PAIRS["spoken_digits"])
            found = np.array(
                [
                    [remembered(RESULTS, measure, name, encoder, *pair, seed) for pair in pairs]
                    for seed in range(options.seeds)
                ]
            )
            plain, adapted, lines = (by_seed(x) for x in found[..., :3].mean(1).T)
            failed, change = 1 - found[..., 3], (found[..., 1] - found[..., 0]).mean(0)
            print(
                f"{name}, {encoder}: source-only {plain}, adapted {adapted}, per-domain scaling {lines}; "
                f"the worst pair changes by {change.min():+.1f}. The bound fails in {failed.sum():.0f} of "
                f"{failed.size} runs, in {(failed * (1 - found[..., 4])).sum():.0f} without an alarm.",
                flush=True,
            )


if __name__ == "__main__":
    main()
