"""The time of a default fit, as a ratio to that of another checkout: python benchmarks/fit_time.py FOLDER"""

import json
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

DATASETS = [
    "office31",
    "surf-sums",
    "reviews",
    "gas",
    "bearings",
    "maize",
    "heart",
    "weather",
    "defects",
    "tablets",
]


def seconds(dataset: str) -> float:
    """The least of two tries on each of the first two pairs."""
    from datasets import tasks
    from measure import estimator

    def once(task):
        start = time.process_time()
        estimator(task, 0).fit(task.source, task.labels, task.target)
        return time.process_time() - start

    return sum(min(once(task) for _ in range(2)) for task in islice(tasks(dataset), 2)) / 2


def timed(checkout: Path) -> list[float]:
    variables = os.environ | {"PYTHONPATH": str(checkout.absolute()), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=variables))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps([*map(seconds, DATASETS)]))
    else:
        print("| data | seconds there | seconds here | ratio |\n|---|---|---|---|")
        for row in zip(DATASETS, timed(Path(sys.argv[1])), timed(Path(__file__).parents[1]), strict=True):
            print("| {} | {:.2f} | {:.2f} | {:.2f} |".format(*row, row[2] / row[1]))
