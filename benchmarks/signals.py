"""signals.yaml on raw windows: the fixed features, the trained CNN, and per-domain scaling.

    python benchmarks/signals.py [activity bearings] [--encoders signals cnn] [--seeds N]

The last standardises each domain's fixed features, and fits a logistic regression on the whole source.
The CNN trains for 600 steps.
"""

import argparse
import tempfile
import warnings

import numpy as np
from datasets import PAIRS, Task, data_path, encode
from kept import by_seed, remembered, results_folder
from wide import scaled_apart

from torchrda import runs

RESULTS = results_folder("signals")


def measure(dataset: str, encoder: str, source: str, target: str, seed: int) -> list[float]:
    """Source-only, adapted and the baseline in percent; whether the bound held, and had alarms."""
    paths = [data_path(f"{dataset}/{name}.npz") for name in (source, target)]
    settings = {"data.source": paths[0], "data.target": paths[1], "model.encoder": encoder, "seed": seed}
    settings |= {"trainer.max_steps": 600} if encoder == "cnn" else {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        metrics = runs.fit("signals", settings | {"trainer.enable_progress_bar": False}, out=folder).metrics
    first, second = map(np.load, paths)
    rows, others = encode("signals", first["X"], second["X"])
    plain = np.mean(scaled_apart(Task("", rows, first["y"], others, None, "signals"), seed) == second["y"])
    oracle = metrics["oracle"]
    accuracies = 100 * np.array([oracle["source_only_accuracy"], oracle["accuracy"], plain])
    return [*accuracies, oracle["bound_holds"], bool(metrics["alarms"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=["activity", "bearings"])
    parser.add_argument("--encoders", nargs="+", default=["signals", "cnn"])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for encoder in options.encoders:
        for name in options.datasets:
            found = np.array(
                [
                    [remembered(RESULTS, measure, name, encoder, *pair, seed) for pair in PAIRS[name]]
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
