"""Which columns moved."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from torchrda import runs
from torchrda.shift.columns import Columns


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 33))).add_prefix("C")
    return frame.assign(flag=rng.integers(2, size=rows), ward=rng.choice(["a", "b", "c"], rows))


@pytest.mark.slow
def test_a_gain_an_offset_and_gaps_lead_the_ranking_also_without_the_source():
    source, target = table(600, 0), table(400, 1)
    source.assign(label=source.C0 > 0).to_csv("source.csv", index=False)
    target = target.assign(C7=1.6 * target.C7, C20=target.C20 + 0.6, C31=target.C31.mask(target.C1 > 0.5))
    target.to_csv("target.csv", index=False)
    settings = {"data.source": "source.csv", "data.target": "target.csv", "model.trees": False}
    runs.fit("table", settings | {"trainer.max_steps": 1}, out="run")
    for run in runs.load("run"), runs.load("run").adapt("target.csv", out="later"):
        columns = {each["name"]: each for each in run.metrics["columns"]}
        assert len(columns) == 35 and {*list(columns)[:3]} == {"C7", "C20", "C31"}
        assert columns["C31"]["target"]["gaps"] == target.C31.isna().mean()
        assert columns["C20"]["target"]["median"] == pytest.approx(target.C20.median(), abs=0.02)
        assert "gaps went from 0% to" in (run.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "before, after, expected",
    [
        (
            norm.rvs(size=20_000, random_state=0),
            norm.rvs(1, size=20_000, random_state=1),
            2 * norm.cdf(0.5) - 1,
        ),
        (1e12 + np.arange(1000) / 1000, 1e12 + 2 + np.arange(1000) / 1000, 0.97),
        (np.arange(1000) % 2 * 0.1, np.arange(1000) % 2 * 0.2, 0.5),
        (np.full(1000, 0.1), np.full(50, 0.1), 0),
        (np.arange(1000.0), np.full(50, np.nan), 1),
        (np.full(1000, np.nan), np.arange(1000.0), 1),
        (np.array(["a", "b"] * 500, object), np.array(["a", "new"] * 500, object), 0.5),
    ],
)
def test_the_shift_is_the_total_variation_distance(before, after, expected):
    (found,) = Columns.of({"x": before}).compare({"x": after})
    assert found["shift"] == pytest.approx(expected, abs=0.02)
    json.dumps(found, allow_nan=False)


def test_the_summary_holds_no_single_value_and_no_rare_category():
    numbers = np.append(np.random.default_rng(0).normal(size=29), 1e6)
    edges = Columns.of({"x": numbers, "y": np.array(["a"] * 26 + ["rare"] * 4, object)}).edges
    assert edges["y"] == ["a"] and max(edges["x"]) < 3 and not np.isin(edges["x"], numbers).any()
