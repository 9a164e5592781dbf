"""Does adapting ever do worse than not adapting? With class shares changed, and with no shift at all.

Source-only is the better of the same method and a logistic regression, for the mean and for each pair. A
pair is harmed if its mean over seeds loses more than 3 points and more than two standard errors.
"""

import numpy as np
from datasets import CONDITIONS, DOMAINS, load
from measure import arguments, default, logistic, measure, print_head, print_row, source_only


def main() -> None:
    options = arguments(__doc__, ["office31", "office31-dinov2", "surf", "reviews", "heart"], seeds=3)
    print_head("data", "target", "source-only", "default", "balanced", "worst pair", "pairs harmed")
    for dataset in options.datasets:
        binary = load(dataset, DOMAINS[dataset][0])[1].max() == 1
        for condition in (*CONDITIONS, "no-shift"):
            if binary and condition == "halved":
                continue
            ours, *plain = (
                measure(method, dataset, range(options.seeds), condition).groupby("pair").mean()
                for method in (default, source_only, logistic)
            )
            best = np.maximum(*(results.accuracy for results in plain))
            gain, error = ours.accuracy - best, np.sqrt(best * (100 - best) / ours.rows)
            print_row(
                dataset,
                condition,
                f"{max(results.accuracy.mean() for results in plain):.1f}",
                f"{ours.accuracy.mean():.1f}",
                f"{max(results.balanced.mean() for results in plain):.1f} → {ours.balanced.mean():.1f}",
                f"{gain.min():+.1f} ({gain.idxmin()})",
                (-gain > np.maximum(3, 2 * error)).sum(),
            )


if __name__ == "__main__":
    main()
