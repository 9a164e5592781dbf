"""The mean IoU of examples/segmentation.py on each seed.

python benchmarks/segmentation.py [--seeds 0 1 2 ...]
"""

import argparse
import runpy
from pathlib import Path

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/segmentation.py"))
LOSSES = EXAMPLE["LOSSES"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    seeds = parser.parse_args().seeds
    domains = [EXAMPLE["digits"](name) for name in ("usps", "mnist")]
    print(f"| seed | {' | '.join(LOSSES)} |\n" + "|---" * (1 + len(LOSSES)) + "|")
    for seed in seeds:
        found = [EXAMPLE["score"](make(), *domains, seed=seed) for make in LOSSES.values()]
        print(f"| {seed} | {' | '.join(f'{100 * iou:.1f}' for iou in found)} |", flush=True)
