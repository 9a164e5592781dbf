"""How far a run's figures can be trusted on the wide benchmark: the bound, its alarms and the estimate.

    python benchmarks/trust.py [DATA ...] [--seed N]

Every run has the defaults. A regression's errors are given as shares of where they are clipped. A small batch
is a random sample of a target, which its run certifies. The further collections are only taken as they are.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from datasets import REGRESSION, SUBJECTS, data_path
from wide_runs import FURTHER, RESULTS, SETS, Pair, arguments, pairs

from torchrda import runs

SMALL = 10, 20, 50


def judged(bound: dict, error: float) -> dict:
    slack, codes = bound["value"] / bound["max_loss"] - error, [each["code"] for each in bound["alarms"]]
    return {
        "pairs": 1,
        "fails": slack < 0,
        "fails silently": slack < 0 and not codes,
        "alarm": bool(codes) and codes != ["too_few_rows"],
        "too few rows": codes == ["too_few_rows"],
        "error": error,
        "slack": slack,
        "estimate off": abs(bound["estimate"] / bound["max_loss"] - error),
        "codes": codes,
    }


def whole(pair: Pair) -> Iterator[dict]:
    metrics, error = pair.metrics(), pair.losses().mean()
    off = abs(metrics["source_error"] / metrics["bound"]["max_loss"] - error)
    yield {"source error off": off} | judged(metrics["bound"], error)


def small(pair: Pair) -> Iterator[dict]:
    rows, losses, run = pair.rows(), pair.losses(), runs.load(pair.folder / "run")
    for size in SMALL:
        some = np.random.default_rng(size).permutation(len(rows))[:size]
        yield judged(run.certify(rows.take(some)).to_dict(), losses[some].mean())


def one_subject(seed: int) -> Iterator[dict]:
    """The windows of one wearer, of which a random quarter is the target."""
    for subject in (f"subject{first:02}" for first, _ in SUBJECTS):
        with np.load(data_path(f"activity/{subject}.npz")) as file:
            X, y = file["X"], file["y"]
        target, source = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
        (folder := RESULTS / "one-subject" / f"{subject}-{seed}").mkdir(parents=True, exist_ok=True)
        np.savez(folder / "source.npz", X=X[source], y=y[source])
        np.savez(folder / "target.npz", X=X[target])
        files = {f"data.{name}": folder / f"{name}.npz" for name in ("source", "target")}
        settings = files | {"seed": seed, "trainer.enable_progress_bar": False}
        yield {"data": subject, **next(whole(Pair(folder, "signals", settings, y[target], subject)))}


def show(title: str, found: pd.DataFrame) -> None:
    how = {x: "mean" if found[x].dtype == float else "sum" for x in found if x not in ("data", "codes")}
    groups = {"the first 15": SETS, "the further ones": FURTHER, "regressions": REGRESSION}
    totals = [found[found.data.isin(names)].assign(data=name) for name, names in groups.items()]
    table = pd.concat([found, *totals, found.assign(data="all")]).groupby("data", sort=False).agg(how)
    print(
        f"\n{title}\n{table.round(3).to_string()}\n{found.codes.explode().value_counts().to_dict()}",
        flush=True,
    )


def main() -> None:
    options = arguments(__doc__, SETS + FURTHER)
    warnings.simplefilter("ignore")
    for title, condition, measure in [
        ("as they are", "as-is", whole),
        (f"small batches of {SMALL} rows", "as-is", small),
        ("thinned", "thinned", whole),
        ("no shift", "no-shift", whole),
        ("small batches with no shift", "no-shift", small),
    ]:
        names = [name for name in options.datasets if condition == "as-is" or name in SETS]
        every = ((name, pair) for name in names for pair in pairs(name, condition, options.seed))
        if found := [{"data": name, **each} for name, pair in every for each in measure(pair)]:
            show(title, pd.DataFrame(found))
    if "activity" in options.datasets:
        show("one subject, split 3 to 1", pd.DataFrame(one_subject(options.seed)))


if __name__ == "__main__":
    main()
