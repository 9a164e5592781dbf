"""CPU time and peak memory of LambdaShiftClassifier at 256 features and 100 classes, on memory-mapped rows.

    python benchmarks/scale.py [ROWS_OF_EACH_DOMAIN ...]

Peak memory is that of the whole process so far, mapped pages included, so give the sizes in rising order.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from torchrda.estimators import LambdaShiftClassifier

FEATURES, CLASSES, CHUNK = 256, 100, 10_000


def write_domain(path: Path, count: int, means: np.ndarray, rng: np.random.Generator) -> tuple:
    labels = rng.integers(CLASSES, size=count)
    with path.open("wb") as file:
        for start in range(0, count, CHUNK):
            centres = means[labels[start : start + CHUNK]]
            (centres + rng.standard_normal(centres.shape, np.float32)).astype(np.float32).tofile(file)
    return np.memmap(path, np.float32, "r", shape=(count, FEATURES)), labels


def main() -> None:
    rng, times = np.random.default_rng(0), []
    means = 0.3 * rng.standard_normal((CLASSES, FEATURES))
    moved = means + 0.2 * rng.standard_normal(means.shape) + 0.3 * rng.standard_normal(FEATURES)
    print("| rows of each domain | fit, s | ratio | peak memory, GB | accuracy |\n|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (20_000, 200_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            source, labels = write_domain(Path(folder, "source"), count, means, rng)
            target, truth = write_domain(Path(folder, "target"), count, moved, rng)
            start = time.process_time()
            model = LambdaShiftClassifier().fit(source, labels, X_target=target)
            times.append(time.process_time() - start)
            accuracy = model.score(target, truth)
            del source, target
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print(
            f"| {count:,} | {times[-1]:.0f} | {times[-1] / times[0]:.1f} | {peak:.1f} | {accuracy:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
