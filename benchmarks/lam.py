"""What the default λ changes against λ = 0, in each collection's customary score."""

import numpy as np
from datasets import DEVELOPED, HELD_OUT, REGRESSION, tasks
from measure import (
    arguments,
    customary,
    customary_weights,
    default,
    measure,
    print_head,
    print_row,
    with_settings,
)


def main() -> None:
    options = arguments(__doc__, [x for x in DEVELOPED + HELD_OUT if x not in REGRESSION], seeds=1)
    print_head("data", "λ = 0", "default", "worst pair", "best pair")
    for dataset in options.datasets:
        methods = (with_settings(default, **customary_weights(dataset), **x) for x in ({"lam": 0}, {}))
        plain, ours = (
            measure(x, dataset, range(options.seeds)).groupby("pair")[customary(dataset)].mean()
            for x in methods
        )
        gains = ours - plain
        print_row(
            dataset, f"{plain.mean():.2f}", f"{ours.mean():.2f}", f"{gains.min():+.1f}", f"{gains.max():+.1f}"
        )
    if "office31" in options.datasets:
        changed = [np.mean(default(x, 0, lam=0) != default(x, 0, lam=0.5)) for x in tasks("office31")]
        print(f"\nOn Office-31, λ = 0.5 changes {np.mean(changed):.2%} of the predictions.")


if __name__ == "__main__":
    main()
