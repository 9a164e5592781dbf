"""What a run offers for tables: aligned columns, class weights and probabilities."""

import numpy as np
import pandas as pd
import pytest

from torchrda import runs

FIT = "fit -c table --data.source source.csv --data.target target.csv"


def write(gap, gain=1, offset=0):
    rng = np.random.default_rng(0)
    for name, change in ("source", (1, 0)), ("target", (gain, offset)):
        ill = rng.random(600) < 0.2
        rows = (rng.normal(size=(600, 4)) + gap * ill[:, None]) * change[0] + change[1]
        table = pd.DataFrame(rows, columns=list("abcd")).assign(label=np.where(ill, "ill", "well"))
        table.to_csv(f"{name}.csv", index=False)
    return table


@pytest.mark.slow
def test_an_aligned_run_is_saved_whole_and_writes_probabilities(cli):
    target = write(2, 1.8, 32)
    assert "gain and offset" in " ".join(cli(f"{FIT} --out run --probabilities").out.split())
    run, written = runs.load("run"), pd.read_csv("run/predictions.csv")
    assert run.metrics["oracle"]["accuracy"] > 0.93
    assert run.metrics["source_error"] < 0.1  # the held-out rows were not aligned
    np.testing.assert_allclose(written.probability_ill + written.probability_well, 1, atol=1e-6)
    target[5:6].to_csv("one.csv", index=False)
    cli("predict run one.csv --probabilities --out one_predicted.csv")
    assert pd.read_csv("one_predicted.csv").probability_ill[0] == pytest.approx(
        written.probability_ill[5], abs=1e-5
    )
    assert "probability_ill" not in run.predict("one.csv")


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["balanced", '{"ill":4}', '{"ILL":4}'])
def test_class_weights_find_more_of_the_rare_class(weights, cli):
    write(0.5)
    cli(f"{FIT} --out plain")
    cli(f"{FIT} --out weighted --model.class_weight {weights}")
    plain, weighted = (
        (pd.read_csv(f"{x}/predictions.csv").prediction == "ill").mean() for x in ("plain", "weighted")
    )
    assert weighted > plain + 0.15
    assert runs.load("weighted").model.settings["class_weight"]
