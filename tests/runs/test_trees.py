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
