"""How far a run's figures can be trusted on the wide benchmark: the bound, its alarms and the estimate.

    python benchmarks/trust.py [DATA ...] [--seed N]

Every run has the defaults. A regression's errors are given as shares of where they are clipped.
"""

import pandas as pd
from wide_runs import Pair, arguments, pairs

CONDITIONS = "as-is", "thinned", "no-shift"


def measure(pair: Pair) -> dict:
    metrics = pair.metrics()
    bound, error = metrics["bound"], pair.losses().mean()
    slack, codes = bound["value"] / bound["max_loss"] - error, [each["code"] for each in metrics["alarms"]]
    return {
        "pairs": 1,
        "fails": slack < 0,
        "fails silently": slack < 0 and not codes,
        "alarm": bool(codes),
        "error": error,
        "slack": slack,
        "estimate off": abs(bound["estimate"] / bound["max_loss"] - error),
        "source error off": abs(metrics["source_error"] / bound["max_loss"] - error),
        "codes": codes,
    }


def main() -> None:
    options = arguments(__doc__)
    for condition in CONDITIONS:
        found = pd.DataFrame(
            {"data": name, **measure(pair)}
            for name in options.datasets
            for pair in pairs(name, condition, options.seed)
        )
        how = {name: "mean" if found[name].dtype == float else "sum" for name in found.columns[1:-1]}
        table = pd.concat([found, found.assign(data="all")]).groupby("data", sort=False).agg(how)
        print(
            f"\n{condition}\n{table.round(3).to_string()}\n{found.codes.explode().value_counts().to_dict()}"
        )


if __name__ == "__main__":
    main()
