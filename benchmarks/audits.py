"""The audit's upper limit on the wide benchmark, beside Clopper and Pearson's one-sided limit at δ.

    python benchmarks/audits.py [DATA ...] [--seed N]

Sheets of 60 rows are drawn at random from each run's true losses. "Repeated" asks for up to five sheets, and
stops at the first verdict on a tolerance just below the true error. So every "holds" is then a failure.
For a regression the plain limit is Hoeffding's and Bentkus's.
"""

import numpy as np
import pandas as pd
from wide_runs import Pair, arguments, pairs

from torchrda.bounds.auditing import Sample
from torchrda.bounds.limits import mean_limit

ROWS, SHEETS, DELTA, DRAWS = 60, 5, 0.05, 30


def measure(pair: Pair, rng: np.random.Generator):
    losses, binary = pair.losses(), "data.task" not in pair.settings
    error = losses.mean() - 1e-9

    def audit(drawn):
        return Sample(drawn, len(losses), ROWS, DELTA, binary).limits()

    def plain(drawn):
        low, high = (mean_limit(x.sum(), len(x), DELTA, binary=binary) for x in (1 - drawn, drawn))
        return 1 - low, high

    for _ in range(DRAWS):
        order = rng.permutation(losses)
        for limits in audit, plain:
            looks = (limits(order[: ROWS * sheets]) for sheets in range(1, SHEETS + 1))
            last = next((high for low, high in looks if not low <= error < high), 1)
            high = limits(order[:ROWS])[1]
            found = {"slack": high - error, "fails": high < error, "fails, repeated": last < error}
            yield {"limit": limits.__name__} | found


def main() -> None:
    options = arguments(__doc__)
    rng = np.random.default_rng(options.seed)
    found = pd.DataFrame(
        {"data": name, **draw}
        for name in options.datasets
        for pair in pairs(name, seed=options.seed)
        for draw in measure(pair, rng)
    )
    table = pd.concat([found, found.assign(data="all")]).groupby(["data", "limit"], sort=False).mean()
    print(table.unstack().round(3).to_string())


if __name__ == "__main__":
    main()
