"""Target RMSE of LambdaShiftRegressor beside source-only, with an ablation. Needs airfoil/ and wine/.

    python benchmarks/regression.py

As on the command line, files are read as tables and a random quarter of the source is held out.
"""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

from torchrda.data import ReadOptions, read_domain
from torchrda.encoders.building import build_encoder
from torchrda.estimators import LambdaShiftRegressor

SEEDS = range(10)
METHODS = {
    "least squares on the source": lambda X, y, Xt: LinearRegression().fit(X, y),
    "source only": lambda X, y, Xt: LambdaShiftRegressor().fit(X, y),
    "default": lambda X, y, Xt: LambdaShiftRegressor().fit(X, y, Xt),
    "without the guard": lambda X, y, Xt: LambdaShiftRegressor(guard=False).fit(X, y, Xt),
    "lam = 0.1": lambda X, y, Xt: LambdaShiftRegressor(0.1).fit(X, y, Xt),
    "lam = 0.3": lambda X, y, Xt: LambdaShiftRegressor(0.3).fit(X, y, Xt),
}


def airfoil(generator, *, logarithms=True, tilt=1.0):
    """Halves, the second resampled with weights exp(x₅ − x₁)."""
    options = ReadOptions(header=0, label=5)
    rows = read_domain("airfoil/airfoil_self_noise.dat", options, labelled=True, task="regression")
    logs = np.log(rows.inputs[["0", "4"]].to_numpy())
    if logarithms:
        rows.inputs[["0", "4"]] = logs
    logs = (logs - logs.mean(0)) / logs.std(0)
    source, target = np.array_split(generator.permutation(len(rows)), 2)
    if tilt:
        weights = np.exp(tilt * (logs[target, 1] - logs[target, 0]))
        target = generator.choice(target, len(target), p=weights / weights.sum())
    return rows.take(source), rows.take(target)


def wine(*colours):
    options = ReadOptions(label="quality")
    paths = [f"wine/winequality-{colour}.csv" for colour in colours]
    return [read_domain(path, options, labelled=True, task="regression") for path in paths]


TASKS = {
    "airfoil": airfoil,
    "airfoil, raw columns": lambda generator: airfoil(generator, logarithms=False),
    "airfoil, no shift": lambda generator: airfoil(generator, tilt=0),
    "red → white wine": lambda generator: wine("red", "white"),
    "white → red wine": lambda generator: wine("white", "red"),
}


def errors(task, seed):
    generator = np.random.default_rng(seed)
    source, target = task(generator)
    source = source.take(generator.permutation(len(source))[: len(source) * 3 // 4])
    encoder = build_encoder("table", source.inputs)
    X, Xt = encoder.encode(source.inputs), encoder.encode(target.inputs)
    models = [fit(X, source.labels, Xt) for fit in METHODS.values()]
    return [root_mean_squared_error(target.labels, model.predict(Xt)) for model in models]


if __name__ == "__main__":
    print("| task |", " | ".join(METHODS), "| default against source only |")
    print("|---" * (len(METHODS) + 2) + "|")
    for name, task in TASKS.items():
        table = np.array([errors(task, seed) for seed in SEEDS])
        cells = [f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in table.T]
        change = table[:, 2].mean() / table[:, 1].mean() - 1
        print(f"| {name} | {' | '.join(cells)} | {change:+.1%} |", flush=True)
