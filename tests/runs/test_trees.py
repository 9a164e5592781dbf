"""Runs whose model has trees."""

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def table(seed, regression, count=900):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(0, 3, (count, 6)), columns=[*"abcdef"])
    labels = np.floor(2 * frame.a) % 2 + (ward := rng.integers(2, size=count))
    frame = frame.assign(ward=np.array(["east", "west"])[ward], b=frame.b.where(frame.c > 0.3) + seed)
    frame.assign(label=labels if regression else labels.astype(int)).to_csv(
        path := f"{seed}.csv", index=False
    )
    return path, frame, labels.to_numpy()


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_trees_are_saved_adapt_without_the_source_and_export(task):
    onnxruntime = pytest.importorskip("onnxruntime")
    (source, *_), (target, frame, truth) = (table(seed, task == "regression") for seed in range(2))
    settings = {"data.source": source, "data.task": task, "model.source_only": True, "trainer.max_steps": 5}
    first = runs.fit("table", settings, out="first")
    runs.load("first").adapt(target, out="later")
    later = runs.load("later")
    torch.testing.assert_close(later.predictor.flexible.trees.leaves, first.predictor.flexible.trees.leaves)
    predicted = later.predict(target).prediction.to_numpy(float)
    assert np.abs(predicted - truth).mean() < 0.2
    assert any("boosted trees" in line for line in later.metrics["decisions"])

    cells = frame.assign(ward=frame.ward == "west").to_numpy(float)
    session = onnxruntime.InferenceSession(later.export("model.onnx"))
    found = session.run(None, {"input": cells})[0]
    np.testing.assert_allclose(found if task == "regression" else found.argmax(1), predicted, atol=1e-3)
    assert "source_error_outdated" not in [x["code"] for x in later.metrics["alarms"]]


def patients(seed, path):
    """Trees can tell each patient by three columns, and so learn a level that new patients do not share."""
    rng = np.random.default_rng(seed)
    marks, levels, who = rng.normal(size=(20, 3)), rng.normal(size=20), np.arange(1000) % 20
    frame = pd.DataFrame(marks[who], columns=[*"abc"]).assign(dose=rng.normal(size=1000), patient=who)
    frame.assign(label=frame.dose + 2 * levels[who]).to_csv(path, index=False)
    return {"data.source": path, "data.task": "regression", "model.source_only": True}


def test_adapt_lowers_the_weight_for_new_patients_and_says_that_the_kept_errors_are_too_low():
    first = runs.fit("table", patients(0, "a.csv") | {"data.drop": "patient"}, out="first")
    patients(1, "b.csv")
    first.adapt("b.csv", out="later")
    later = runs.load("later")
    assert first.predictor.flexible.gain > 0.9 and later.predictor.flexible.gain < 0.5
    assert "source_error_outdated" in [x["code"] for x in later.metrics["alarms"]]


def test_trees_are_judged_on_whole_groups():
    run = runs.fit("table", patients(0, "a.csv") | {"data.group": "patient"}, out="run")
    assert run.predictor.flexible is None or run.predictor.flexible.merit < 0.6
