"""A run from another model's probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchrda import runs
from torchrda.bounds import certify

ASSESS = "assess --source held_out.csv --target scored.csv --label disease --out mine"


def scored(rows, seed, share=0.5, gap=3.0):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < share
    chance = (1 / (1 + np.exp(-gap * (gap * (ill - 0.5) + rng.normal(size=rows))))).round(3)
    table = pd.DataFrame({"id": [f"p{seed}-{row}" for row in range(rows)], "Age": rng.integers(20, 90, rows)})
    table = table.assign(probability_no=1 - chance, probability_yes=chance, prediction=chance > 0.5)
    return table.assign(disease=np.where(ill, "yes", "no"))


@pytest.mark.slow
def test_it_gives_the_bound_the_report_and_an_audit(cli):
    source, target = scored(500, 0), scored(400, 1)
    source.to_csv("held_out.csv", index=False)
    target.drop(columns="disease").to_csv("scored.csv", index=False, sep=";", decimal=",")
    assert "Assessed model" in cli(ASSESS).out
    run, columns = runs.load("mine"), ["probability_no", "probability_yes"]
    with np.errstate(divide="ignore"):
        expected = certify(np.log(source[columns]), source.disease == "yes", np.log(target[columns]))
    assert run.metrics["bound"]["value"] == pytest.approx(expected.value) and run.metrics["alarms"] == []
    assert "your own model" in Path("mine/report.html").read_text(encoding="utf-8")
    cli("certify mine scored.csv --tolerance 0.3")
    assert len(run.ask(purpose="training")) == 20
    cli("ask mine")
    sheet = pd.read_csv("sheet.csv")
    assert list(sheet) == ["id", "label", "Age", "torchrda_batch"]
    rows = target.set_index("id").loc[sheet["id"]]
    result = run.audit(sheet.assign(label=rows.disease.to_numpy()))
    assert (
        result.error == np.mean(rows.prediction != (rows.disease == "yes")) == run.metrics["audit"]["error"]
    )
    assert "--overwrite" in cli(ASSESS, status=2).err
    cli(f"{ASSESS} --overwrite")
    assert "audit" not in run.metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    "no, yes", [("no", "YES"), ("p_no", "p_yes"), ("Prob no", "Prob yes"), (None, "score_yes")]
)
def test_the_columns_may_be_named_in_several_ways(no, yes):
    tables = scored(200, 0), scored(100, 1)
    expected = runs.assess(*tables, label="disease").metrics
    renamed = (x.rename(columns={"probability_no": no or "other", "probability_yes": yes}) for x in tables)
    found = runs.assess(*renamed, label="disease").metrics
    assert (found["bound"]["value"], found["oracle"]) == (expected["bound"]["value"], expected["oracle"])


def test_a_weak_model_whose_scores_moved_raises_an_alarm_and_groups_count():
    source, target = scored(2000, 0, share=0.2, gap=1), scored(2000, 1, share=0.3, gap=0.6)
    for table in source, target:
        table["probability_yes"] **= 2
        table["probability_no"] = 1 - table.probability_yes
        table["prediction"] = table.probability_yes > 0.5
    metrics = runs.assess(source, target, label="disease").metrics
    assert "weak_model" in [each["code"] for each in metrics["alarms"]] and metrics["oracle"]["bound_holds"]
    assert (
        "70 held-out groups"
        in runs.assess(source, target, label="disease", group="age").metrics["bound"]["assumption"]
    )


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda x: x.assign(probability_yes=100 * x.probability_yes), "add up to 1"),
        (lambda x: x.assign(probability_yes=x.probability_yes.where(x.index != 4)), "row 5"),
        (lambda x: x.drop(columns=["probability_no", "probability_yes"]), "'probability_no'"),
        (lambda x: x[:0], "no rows"),
    ],
)
@pytest.mark.parametrize("name", ["held_out.csv", "scored.csv"])
def test_bad_tables_are_named_and_leave_nothing(spoil, message, name, cli):
    for each in "held_out.csv", "scored.csv":
        (spoil(scored(50, 0)) if each == name else scored(50, 1)).to_csv(each, index=False)
    error = cli(ASSESS, status=2).err
    assert message in error and name in error and not Path("mine").exists()


def test_features_do_not_pass_for_probabilities_and_predictions_stay_hidden():
    tables = [
        x.assign(
            p1=0.5, disease=1 * (x.disease == "yes"), out=1 * x.prediction, y_pred=0, problem="cough"
        ).rename(columns={"probability_no": "0", "probability_yes": "1"})
        for x in (scored(200, 0), scored(100, 1))
    ]
    with pytest.warns(UserWarning, match="no column 'nope'"):
        run = runs.assess(*tables, label="disease", drop="nope")
        assert list(run.ask())[2:-1] == ["Age", "p1", "problem"]
    assert run.metrics["source_error"] < 0.2 and "'0', '1'" in run.metrics["decisions"][-1]
