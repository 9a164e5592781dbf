"""Tables: `table.yaml` beside LightGBM, skada around it, and LightGBM as our `estimator`.

    python benchmarks/tables.py [DATA ...] [--seeds N]

A run holds a quarter of the source out. The others learn from all of it, on the table encoder's features.
skada's best method is chosen for each collection by the target's labels, which flatters it.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import skada
from datasets import REGRESSION, Task, tasks
from kept import remembered, results_folder
from lightgbm import LGBMClassifier, LGBMRegressor
from measure import arguments, calibration_error, estimator, print_head, print_row
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler
from wide_runs import pairs

from torchrda import runs
from torchrda.data.labels import label_key

RESULTS = results_folder("tables")
TABLES = ["bird_strikes", "electricity", "weather", "heart", "occupancy", "defects", *REGRESSION]
SKADA = {
    "CORAL": lambda task: skada.CORALAdapter(),
    "linear transport": lambda task: skada.LinearOTMappingAdapter(reg=0.1),
    "subspace alignment": lambda task: skada.SubspaceAlignmentAdapter(
        min(task.source.shape[1], 30), random_state=0
    ),
    "discriminator weights": lambda task: skada.DiscriminatorReweightAdapter(),
    "neighbour weights": lambda task: skada.NearestNeighborReweightAdapter(laplace_smoothing=True),
}
FEW, DRAWS = 20, 20  # the rows of a small target, and how many such targets are drawn


def judged(found: np.ndarray, truth: np.ndarray) -> list[float]:
    """The RMSE of numbers; or the accuracy, calibration error and log loss of probabilities."""
    if found.ndim == 1:
        return [np.sqrt(np.mean((found - truth) ** 2)), np.nan, np.nan]
    right = np.where(truth >= 0, found[np.arange(len(truth)), truth], 0).clip(1e-6)
    return [100 * np.mean(found.argmax(1) == truth), calibration_error(found, truth), -np.log(right).mean()]


def outputs(model, rows, **options) -> np.ndarray:
    return getattr(model, "predict_proba", model.predict)(rows, **options)


def through_runs(dataset: str, seed: int) -> np.ndarray:
    """For each pair, the figures of the source-only model and then of the adapted one."""
    found = []
    for pair in pairs(dataset, seed=seed):
        pair.metrics()
        scorer = runs.load(pair.folder / "run")._scorer
        scores = scorer.outputs(scorer.read(pair.settings["data.target"], {}))
        both, truth = (
            [scores.model if scores.reference is None else scores.reference, scores.model],
            pair.truth,
        )
        if dataset not in REGRESSION:
            places = {label_key(label): place for place, label in enumerate(scorer.classes)}
            both, truth = (
                [x.softmax(1) for x in both],
                np.array([places.get(label_key(x), -1) for x in truth]),
            )
        found.append([x for each in both for x in judged(each.numpy(), truth)])
    return np.array(found)


def lightgbm(task: Task):
    return (LGBMRegressor if task.labels.dtype.kind == "f" else LGBMClassifier)(
        random_state=0, n_jobs=1, verbose=-1
    )


def around_lightgbm(task: Task, adapter) -> np.ndarray:
    rows, count = np.vstack([task.source, task.target]), len(task.labels)
    rows, domain = (
        StandardScaler().fit(task.source).transform(rows),
        np.where(np.arange(len(rows)) < count, 1, -1),
    )
    model = skada.make_da_pipeline(adapter(task), lightgbm(task).set_fit_request(sample_weight=True))
    hidden = domain[count:] * (np.nan if task.labels.dtype.kind == "f" else 1)
    model.fit(rows, np.r_[task.labels, hidden], sample_domain=domain)
    return outputs(model, rows[count:], sample_domain=domain[count:])


PEERS = {
    "LightGBM": lambda x: outputs(lightgbm(x).fit(x.source, x.labels), x.target),
    "own": lambda x: outputs(
        estimator(x, 0, estimator=lightgbm(x)).fit(x.source, x.labels, x.target), x.target
    ),
} | {name: partial(around_lightgbm, adapter=adapter) for name, adapter in SKADA.items()}


def peer(dataset: str, name: str) -> np.ndarray:
    found = [judged(PEERS[name](x._replace(target_labels=None)), x.target_labels) for x in tasks(dataset)]
    return np.mean(found, 0)


def small_targets() -> None:
    found = []
    for task in tasks("tablets"):
        ridge = RidgeCV(np.logspace(-4, 4, 17)).fit(task.source - task.source.mean(0), task.labels)
        plain = estimator(task, 0).fit(task.source, task.labels)
        for seed in range(DRAWS):
            some = np.random.default_rng(seed).permutation(len(task.target))[:FEW]
            rows, truth = task.target[some], task.target_labels[some]
            ours = estimator(task, 0).fit(task.source, task.labels, rows)
            guesses = plain.predict(rows), ridge.predict(rows - rows.mean(0)), ours.predict(rows)
            found.append([judged(x, truth)[0] for x in guesses])
    print(f"\nTablets with {FEW} target rows, RMSE:")
    print(pd.DataFrame(found, columns=["source-only", "each domain centred", "default"]).describe().round(2))


def main() -> None:
    options, chances = arguments(__doc__, TABLES, seeds=3), []
    warnings.simplefilter("ignore")
    print_head(
        "data", "source-only", "`table.yaml`", "worst pair", "LightGBM", "skada's best", "`estimator=`"
    )
    for dataset in options.datasets:
        ours = np.array([remembered(RESULTS, through_runs, dataset, x) for x in range(options.seeds)])
        peers = {name: remembered(RESULTS, peer, dataset, name) for name in PEERS}
        form, sign = (".2f", -1) if dataset in REGRESSION else (".1f", 1)
        best = max(SKADA, key=lambda name: sign * peers[name][0])
        cells = [f"{x.mean():{form}} ± {x.mean(1).std():{form}}" for x in (ours[..., 0], ours[..., 3])]
        cells.append(f"{sign * (sign * (ours[..., 3] - ours[..., 0]).mean(0)).min():+{form}}")
        others = [f"{peers[name][0]:{form}}" for name in ("LightGBM", best, "own")]
        print_row(dataset, *cells, others[0], f"{others[1]}, {best}", others[2])
        if dataset not in REGRESSION:
            every = *ours.mean((0, 1)).reshape(2, 3), peers["LightGBM"], peers[best], peers["own"]
            chances.append([dataset, *(f"{x[1]:.3f} / {x[2]:.2f}" for x in every)])
    print("\nThe calibration error and the log loss:")
    print_head("data", "source-only", "`table.yaml`", "LightGBM", "skada's best", "`estimator=`")
    for row in chances:
        print_row(*row)
    if "tablets" in options.datasets:
        small_targets()


if __name__ == "__main__":
    main()
