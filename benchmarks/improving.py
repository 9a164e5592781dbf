"""`improve` with 60 random labels on the wide benchmark, scored on the other target rows.

    python benchmarks/improving.py [DATA ...] [--seed N]

Scores are accuracies in percent, or a regression's RMSE. "Labels alone" is a logistic or ridge regression on
the run's features of those 60 rows. Each pair has five draws, and the spread is that of a draw's mean.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from measure import calibration_error
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import scale
from wide_runs import FURTHER, SETS, Pair, arguments, pairs

from torchrda import runs
from torchrda._matrix import is_sparse
from torchrda.data.labels import label_indices
from torchrda.data.sheets import BATCH
from torchrda.runs.seen import batch_code

ROWS, DRAWS = 60, 5


def measure(pair: Pair, seed: int) -> Iterator[dict]:
    rows, run = pair.rows(), runs.load(pair.folder / "run")
    classes, features = run.predictor.classes, run.predictor.encoder.encode(rows.inputs)
    features = features if is_sparse(features) else scale(np.asarray(features, float))
    truth = label_indices(pair.truth, classes) if classes else pair.truth
    models = {"source-only": run.reference.predictor, "adapted": run.predictor}
    outputs = {name: model.predict(rows.inputs) for name, model in models.items()}
    rng = np.random.default_rng([seed, *pair.folder.name.encode()])
    for draw in range(DRAWS):
        taught, rest = np.split(rng.permutation(len(rows)), [ROWS])
        sheet = pd.DataFrame({"id": rows.ids[taught], "label": pair.truth[taught], BATCH: batch_code(rows)})
        better = run.improve(sheet, rows, out=pair.folder / "improved", overwrite=True)
        outputs["improved"] = better.predictor.predict(rows.inputs)
        found = {name: (x.argmax(1) if classes else x).numpy()[rest] for name, x in outputs.items()}
        alone = LogisticRegression(max_iter=300) if classes else RidgeCV(np.logspace(-4, 4, 17))
        alone = alone if len({*truth[taught]}) > 1 else DummyClassifier()
        found["labels alone"] = alone.fit(features[taught], truth[taught]).predict(features[rest])
        if not classes:
            yield {"draw": draw} | {
                name: np.sqrt(np.mean((x - truth[rest]) ** 2)) for name, x in found.items()
            }
            continue
        scores = {name: 100 * np.mean(x == truth[rest]) for name, x in found.items()}
        for name in "adapted", "improved":
            scores[f"calibration, {name}"] = calibration_error(
                outputs[name].softmax(1).numpy()[rest], truth[rest]
            )
        yield {"draw": draw} | scores


def main() -> None:
    options = arguments(__doc__, SETS + FURTHER)
    warnings.simplefilter("ignore")
    found = pd.DataFrame(
        {"data": name, **each}
        for name in options.datasets
        for pair in pairs(name, seed=options.seed)
        for each in measure(pair, options.seed)
    )
    by_draw = found.groupby(["data", "draw"], sort=False).mean().groupby("data", sort=False)
    print(by_draw.mean().assign(spread=by_draw.improved.std()).round(3).to_string())


if __name__ == "__main__":
    main()
