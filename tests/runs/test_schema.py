"""A run reads every later batch as it read its source."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchrda import runs
from torchrda.runs.storing import open_run


def table(seed, rows=160):
    """Each column bears on the label."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "dose": rng.normal(5, 1, rows).round(2),
            "smoker": rng.choice(["TRUE", "FALSE"], rows),
            "code": rng.choice(["1", "A", "B"], rows),
            "cost": rng.integers(10, 90, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
        }
    )
    score = frame.dose - 5 + 4 * (frame.smoker == "TRUE") + (frame.code == "1") + frame.cost / 50 - 3.3
    return frame.assign(cost=frame.cost.map("{} zł".format), label=np.where(score > 0, "ill", "well"))


def fit(source, target, out, **settings):
    domains = {"data.source": source, "data.target": target, "trainer.max_steps": 30}
    return runs.fit("table", domains | settings, out=out)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    for seed, name in enumerate(["source.csv", "target.csv"]):
        table(seed).to_csv(folder / name, sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    return runs.load(fit(folder / "source.csv", folder / "target.csv", folder / "run").folder)


def predict(run, *rows, header="dose;smoker;code;cost;day"):
    Path("batch.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return run.predict("batch.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        "3,125;TRUE;1;20 zł;01/02/2024",  # it leaves open the decimal mark, the code's type and the month
        "3,125;1;1;20 zł;01/02/2024",
        "3,125;yes;01;20;2024-02-01",
        "3.1250;True;1.0;20ZŁ;1 Feb 2024",
    ],
)
def test_one_row_is_read_as_the_source_was(run, row):
    clean = {"dose": [3.125], "smoker": "true", "code": "1", "cost": 20.0, "day": pd.Timestamp("2024-02-01")}
    with warnings.catch_warnings(action="error"):
        pd.testing.assert_frame_equal(predict(run, row), run.predict(pd.DataFrame(clean)))
    assert open_run(run.folder).record.scorer.read("batch.csv", {}).inputs.iloc[0].tolist() == [
        "1",
        20,
        19754,
        3.125,
        "true",
    ]


def test_each_row_is_predicted_alone_as_in_its_batch(run):
    header, *rows = (run.folder.parent / "target.csv").read_text(encoding="utf-8").splitlines()
    alone = pd.concat([predict(run, row, header=header) for row in rows[:25]], ignore_index=True)
    saved = pd.read_csv(run.folder / "predictions.csv")[:25]
    assert alone["prediction"].tolist() == saved["prediction"].tolist()
    np.testing.assert_allclose(alone["confidence"], saved["confidence"], atol=2e-4)


def test_few_codes_that_are_mostly_numbers_are_read(run):
    assert len(predict(run, *(f"5;TRUE;{code};20;01/02/2024" for code in "111A"))) == 4


@pytest.mark.parametrize("smoker", ["", "sometimes"])
def test_a_column_of_missing_or_unseen_values_is_named(run, smoker):
    with pytest.warns(UserWarning, match="most cells of 'smoker'"):
        predict(run, *[f"5;{smoker};A;20;01/02/2024"] * 3)


@pytest.mark.parametrize(
    "row, message",
    [
        ("5;TRUE;A;20 EUR;01/02/2024", "'cost' has the unit 'eur'"),
        ("5k;TRUE;A;20;01/02/2024", "'dose' has the unit 'k'"),
        ("low;TRUE;A;20;01/02/2024", "Row 2 .*'low'"),
    ],
)
def test_a_batch_that_contradicts_the_source_is_refused(run, row, message):
    with pytest.raises(ValueError, match=message):
        predict(run, row)


def test_ones_and_zeros_in_the_source_take_true_and_false():
    flags = table(0).assign(smoker=lambda frame: (frame.smoker == "TRUE").astype(int))
    flags.to_csv("source.csv", index=False)
    run = fit("source.csv", "source.csv", "run")
    pd.testing.assert_frame_equal(run.predict(table(0)), run.predict(flags))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["table", "mlp"])
def test_a_wild_value_a_total_and_a_counter_are_named_and_do_no_harm(encoder):
    rng = np.random.default_rng(0)
    for name in ("target.csv", "source.csv"):
        dose = np.sort(rng.normal(size=200))
        frame = pd.DataFrame({"dose": dose, "noise": rng.normal(size=200), "label": np.where(dose > 0, 1, 0)})
        frame.assign(id=rng.permutation(200)).to_csv(name, index=False)
    frame.loc[150, "dose"] = 99999
    frame.assign(id=range(200)).to_csv("source.csv", index=False)
    with Path("source.csv").open("a") as file:
        file.write(f"{frame.dose.sum()},{frame.noise.sum()},Total,\n")
    with pytest.warns(UserWarning) as shown:
        run = fit("source.csv", "target.csv", "run", **{"model.encoder": encoder, "trainer.max_steps": 100})
    notes = " ".join(run.metrics["warnings"])
    assert all(each in notes for each in ("Row 202", "'id' only numbers", "values of 'dose' lie far"))
    assert "99999" not in notes and any("99999 in the row with id 150" in str(x.message) for x in shown)
    assert run.model.classes == ["0", "1"] and run.metrics["oracle"]["accuracy"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("sources", [1, 2])
def test_no_trend_is_carried_beyond_the_last_day_of_the_sources(sources):
    frames = [table(0), table(1).assign(day=lambda frame: frame.day + pd.Timedelta(days=400))]
    for name, frame in zip(["a.csv", "b.csv"], frames, strict=True):
        frame.to_csv(name, index=False)
    run, last = fit(["a.csv", "b.csv"][:sources], "a.csv", "run"), frames[sources - 1].day.max()
    earlier, at_last, later = (
        run.predict(table(2).assign(day=last + pd.Timedelta(days=days))) for days in (-200, 0, 3000)
    )
    assert at_last.equals(later) and not at_last.equals(earlier)


def test_a_real_last_row_is_predicted(run):
    rows = [
        f"{dose};TRUE;A;20;01/02/2024;{name}" for dose, name in zip("101204", [*"abcde", "Suma"], strict=True)
    ]
    assert len(predict(run, *rows, header="dose;smoker;code;cost;day;name")) == 6


def test_sources_whose_labels_differ_in_unit_are_refused():
    for unit in ("kg", "lb"):
        table(0).assign(label=lambda frame, unit=unit: frame.dose.astype(str) + unit).to_csv(f"{unit}.csv")
    with pytest.raises(ValueError, match="labels has the unit 'lb'"):
        fit(["kg.csv", "lb.csv"], "kg.csv", "run", **{"data.task": "regression"})


def test_a_regression_keeps_extreme_values_that_its_labels_bear_out():
    size = np.r_[np.random.default_rng(0).lognormal(size=296), 400, 500, 600, 700]
    pd.DataFrame({"size": size, "label": 3 * size}).to_csv("rows.csv", index=False)
    run = fit("rows.csv", "rows.csv", "run", **{"data.task": "regression"})
    assert run.metrics["oracle"]["rmse"] < 1 and not run.metrics["warnings"]
