"""What λ gives where class shares change, and what it costs where nothing has shifted."""

from functools import partial

import numpy as np
from datasets import Task
from measure import arguments, estimator, measure, print_head, print_row


def with_lam(task: Task, seed: int, lam: float | str) -> np.ndarray:
    return estimator(task, seed, lam=lam).fit(task.source, task.labels, task.target).predict(task.target)


def main() -> None:
    options, values = arguments(__doc__, ["heart", "defects", "weather"], seeds=1), (0, "auto", 0.5)
    print("Each cell holds the mean accuracy, the worst pair's, and the mean balanced accuracy.\n")
    print_head("data", "target", *(f"λ = {lam}" for lam in values))
    for dataset in options.datasets:
        for condition in ("as-is", "no-shift"):
            cells = []
            for lam in values:
                method = partial(with_lam, lam=lam)
                method.__name__ = f"lam={lam}"
                pairs = measure(method, dataset, range(options.seeds), condition).groupby("pair").mean()
                cells.append(
                    f"{pairs.accuracy.mean():.1f} / {pairs.accuracy.min():.1f} / {pairs.balanced.mean():.1f}"
                )
            print_row(dataset, condition, *cells)


if __name__ == "__main__":
    main()
