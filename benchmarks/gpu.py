"""Everything that needs a CUDA GPU: its tests, the cost of the loss, and office_finetune.yaml at full size.

    python benchmarks/gpu.py [--pairs N] [--seeds N] [--jobs N]

It needs the extras "test" and "benchmark". Finished runs are kept, so it can be stopped and started again.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import timm
import torch
from kept import by_seed
from loss_cost import ratio
from runs import SUITES, run

SUITE = "tuned-full"
PUBLISHED = "FixBi 91.4 (Na et al., 2021), CoVi 91.8 (Na et al., 2022)"


def accuracies(pair, seed):
    """Those of the frozen source-only model, the frozen adapted one, and the fine-tuned one."""
    frozen, tuned = (run(suite, *pair, seed).metrics["oracle"] for suite in ("office", SUITE))
    return frozen["source_only_accuracy"], frozen["accuracy"], tuned["accuracy"]


def fine_tuning(pairs, seeds, jobs):
    print("| pair | source-only, frozen | frozen | fine-tuned |\n|---|---|---|---|")
    means = []
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        started = {pair: [pool.submit(accuracies, pair, seed) for seed in range(seeds)] for pair in pairs}
        for pair, futures in started.items():
            found = 100 * np.array([each.result() for each in futures])
            means.append(found.mean(0))
            print(f"| {' → '.join(pair)} | {' | '.join(map(by_seed, found.T))} |", flush=True)
    print(f"| mean | {' | '.join(f'{x:.1f}' for x in np.mean(means, 0))} |")
    print(f"Published means of all six pairs: {PUBLISHED}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=6, choices=range(1, 7))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="runs that share the GPU at a time")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU. Run this on a machine that has one, with a CUDA build of torch.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu"], cwd=Path(__file__).parents[1])
    resnet = timm.create_model("resnet50", num_classes=0)
    print("ResNet-50 at 224 px, 32 + 32 rows:", ratio(resnet, 2048, 31, (3, 224, 224), 32, 200, "cuda"))
    fine_tuning(SUITES[SUITE][2][: arguments.pairs], arguments.seeds, arguments.jobs)
    sys.exit(tests.returncode)
