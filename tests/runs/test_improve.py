"""From labels to a better run; and thresholds and costs, which every figure must follow."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.lightning import LambdaShiftModule

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def patients(rows, seed, lift=0.0):
    """Elsewhere, the same findings mean a risk that is higher by this `lift`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)).round(3), columns=["a", "b", "c"])
    ill = 4 * table.a + 2 * table.b - 5 + lift + rng.logistic(size=rows) > 0
    table = table.assign(patient=[f"p{seed}-{row}" for row in range(rows)], ward=rng.choice(["x", "y"], rows))
    return table.assign(disease=np.where(ill, "ill", "well"))


NORTH, SOUTH, APRIL = patients(800, 0), patients(900, 1, 5), patients(300, 2, 5)
TRUTH = pd.concat([SOUTH, APRIL]).set_index("patient").disease
SETTINGS = {"data.source": "north.csv", "data.target": "south.csv", "data.label": "disease"}
SETTINGS |= {"data.id": "patient", "trainer.max_steps": 10}


def write_tables():
    NORTH.to_csv("north.csv", index=False)
    for name, table in ("south", SOUTH), ("april", APRIL):
        table.drop(columns="disease").to_csv(f"{name}.csv", index=False)


def fill(sheet):
    return sheet.assign(label=TRUTH[sheet["id"]].to_numpy())


def error(run, rows=SOUTH):
    return np.mean(run.predict(rows).prediction != rows.disease)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("fitted"))
        write_tables()
        runs.fit("table", SETTINGS, out="run")
    (folder / "north.csv").unlink()
    return folder


@pytest.fixture
def run(fitted):
    shutil.copytree(fitted, ".", dirs_exist_ok=True)
    return runs.load("run")


def test_the_walk_through_of_the_manual(cli):
    pytest.importorskip("onnxscript")
    write_tables()
    page, verdicts = (ROOT / "docs/deciding.md").read_text(), []
    for line in "".join(re.findall(r"^```sh\n(.*?)^```", page.split("\n## ")[1], re.M | re.S)).splitlines():
        words = shlex.split(line, comments=True)[1:]
        printed = cli(words, status=int("# fails" in line)).out
        verdicts += re.findall(r"Verdict +(.*)", printed) * (words[0] == "audit")
        if words[0] == "ask":
            fill(pd.read_csv(words[-1])).to_csv(words[-1], index=False)
    assert verdicts == ["Do not use this model: it fails the audit", "The model passes the audit"]
    expected = runs.load("runs/south-improved").predict("april.csv", probabilities=True)
    exported = runpy.run_path(ROOT / "examples/onnx_predict.py")["predict"]("model.onnx", "april.csv")
    assert list(exported.prediction) == list(expected.prediction)
    assert ((expected.probability_ill >= 0.15) == (expected.prediction == "ill")).all()
    assert expected.probability_ill.between(0.15, 0.5).any()


def test_the_improved_run_is_better_opens_again_and_is_audited_on_fresh_rows(run):
    run.audit(first := fill(run.ask(rows=30)))
    run.improve(second := fill(run.ask(rows=30)), out="better")
    better, before = runs.load("better"), error(run)
    assert better.metrics["improved"] == {"labels": 60} and error(better) < before - 0.1
    assert error(runs.load("run")) == before
    changed = np.mean(better.predict(SOUTH).prediction != run.predict(SOUTH).prediction)
    assert better.certify(SOUTH).value == pytest.approx(min(run.certify(SOUTH).value + changed, 1))
    assert sum(better.metrics["bound"]["terms"].values()) == pytest.approx(better.metrics["bound"]["value"])
    module = LambdaShiftModule.load_from_checkpoint("better/model.ckpt")
    assert torch.equal(module.predictor.correction.weight, better.predictor.correction.weight)
    with pytest.raises(ValueError, match="trained the model"):
        better.audit(second)
    fresh = fill(better.ask(rows=840))
    assert {*fresh["id"]} == {*SOUTH.patient} - {*first["id"], *second["id"]}
    rows = SOUTH[SOUTH.patient.isin(fresh["id"])].reset_index(drop=True)
    plain = run.reference.predictor.predict(run._scorer.read(rows, {}).inputs).argmax(1).numpy()
    gain = np.mean(np.array(["ill", "well"])[plain] != rows.disease) - error(better, rows)
    found = better.audit(fresh, by="Ward")
    assert [found.gain[x] for x in ("low", "value", "high")] == pytest.approx([gain] * 3)
    expected = {ward: error(better, part.reset_index(drop=True)) for ward, part in rows.groupby("ward")}
    assert {x["group"]: x["error"] for x in found.groups} == pytest.approx(expected)


def test_two_rounds_give_what_one_does_and_another_batch_builds_on_them(run):
    labels = SOUTH[["patient", "disease"]]
    twice, once = run.improve(labels[:30]).improve(labels[30:60]), run.improve(labels[:60])
    pd.testing.assert_frame_equal(twice.predict(APRIL), once.predict(APRIL), atol=1e-3)
    april = once.improve(fill(once.ask("april.csv", rows=10)))
    assert error(april, APRIL) < error(run, APRIL) - 0.1 and april.metrics["rows"]["target"] == 300
    assert not {*april.ask(SOUTH, rows=840)["id"]} & {*labels.patient[:60]}
    with pytest.warns(UserWarning, match="labelled target rows of an earlier run"):
        assert april.adapt("april.csv").predictor.correction is None


def test_labels_that_arrive_later_and_those_that_are_refused(run, cli):
    later = pd.concat([SOUTH[:40], APRIL[:7]])[["disease", "patient"]].rename(columns=str.upper)
    later.to_csv("later.csv", sep=";", index=False)
    assert "7 ids of later.csv are not in" in cli("improve run later.csv --out better").err
    assert runs.load("better").metrics["improved"] == {"labels": 40}
    for line, message in [
        ("--out run --overwrite", "stays as it is"),
        ("--out better", "already holds a finished run"),
        ("april.csv --out other", "leaves 7. Label more rows"),
        ("--threshold ill=30", "Write 20% as 0.2"),
        ("--threshold ill=0.3 --costs ill=2", "or else --costs"),
        ("--costs ill=0", "above 0"),
        ("--data.id patent", "has no column"),
    ]:
        assert message in cli(f"improve run later.csv {line}", status=2).err
    for labels, message in [
        (SOUTH.assign(label="well")[["patient", "label"]], "has no column 'outcom'"),
        (SOUTH[SOUTH.disease == "ill"].rename(columns={"disease": "outcom"}), "only class .* is 'ill'"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.improve(labels, label="outcom")
    assert not Path("other").exists() and not Path("runs").exists()


def test_taught_rows_stay_out_of_an_edited_batch_and_strangers_stay_in():
    def scored(table):
        risk = 1 / (1 + np.exp(5 - 4 * table.a - 2 * table.b))
        return table[["patient"]].assign(p_ill=risk.round(1))  # so that many rows are alike

    run = runs.assess(
        scored(NORTH).assign(disease=NORTH.disease), scored(SOUTH), label="disease", id="patient"
    )
    better = run.improve(SOUTH[["patient", "disease"]][:200])
    assert len(better.ask(scored(APRIL), rows=300)) == 300
    with pytest.warns(UserWarning, match="200 rows of .* trained the model"):
        sheet = better.ask(scored(SOUTH).assign(ward=SOUTH.ward)[::-1], rows=700)
    assert {*sheet["id"]} == {*SOUTH.patient[200:]}
    better = run.improve(SOUTH[["patient", "disease"]])
    assert "NEW_BATCH" in (better.folder / "report.html").read_text(encoding="utf-8")
    assert len(better.ask(scored(APRIL), rows=300)) == 300


def test_later_labels_are_joined_by_a_column_that_the_fit_did_not_take_for_ids():
    def scored(table):
        return pd.DataFrame({"ticket": np.arange(len(table))[::-1], "p_ill": 1 / (1 + np.exp(-table.a))})

    run = runs.assess(scored(NORTH).assign(label=NORTH.disease), scored(SOUTH))
    by_ticket = run.improve(scored(SOUTH).assign(label=SOUTH.disease)[:60], id="ticket")
    by_place = run.improve(pd.DataFrame({"id": range(60), "label": SOUTH.disease[:60]}))
    assert len({(each.folder / "predictions.csv").read_text() for each in (by_ticket, by_place)}) == 1


def test_a_group_that_the_whole_hides_by_a_column_of_the_sheet(run):
    sheet = run.ask(rows=200)
    sheet["label"] = run.predict(SOUTH).set_index("id").prediction[sheet["id"]].to_numpy()
    sheet["shift"] = ["night"] * 40 + ["day"] * 160
    sheet.loc[:19, "label"] = sheet.label[:20].map({"ill": "well", "well": "ill"})
    found = run.audit(sheet, tolerance=0.2, by="shift")
    assert found.verdict == "holds"
    assert [(x["group"], x["error"], x["verdict"]) for x in found.groups] == [
        ("night", 0.5, "fails"),
        ("day", 0, "holds"),
    ]
    assert "night" in Path("run/report.html").read_text(encoding="utf-8").partition("</header>")[0]
    for column, message in ("floor", "has a column 'floor'"), ("a", "over the limit of 50"):
        with pytest.raises(ValueError, match=message):
            run.audit(sheet, by=column)
    with pytest.warns(UserWarning, match="To test them, add: --tolerance 0.2$"):
        run.audit(sheet, by="shift")
    with pytest.raises(ValueError, match="Paste all sheets"):
        run.audit(sheet[:50], by="shift")


def test_costs_in_a_fit_reach_the_bound_the_audit_and_later_runs():
    write_tables()
    run = runs.fit("table", SETTINGS | {"costs": {"ill": 9}}, out="run")
    for each in runs.load("run"), run.adapt("april.csv"), run.improve(SOUTH[:60]):
        found = each.predict(SOUTH, probabilities=True)
        assert ((found.probability_ill > 0.1) == (found.prediction == "ill")).all()
    found = run.predict(SOUTH, probabilities=True).set_index("id")
    likeliest = np.mean((found.probability_ill > 0.5).to_numpy() != (SOUTH.disease == "ill"))
    assert error(run) < likeliest - 0.05
    assert sum(x["target_rows"] for x in run.metrics["bound"]["regions"] if x["predicted"] == 0) == sum(
        found.prediction == "ill"
    )
    assert run.metrics["source_error"] == pytest.approx(error(run, patients(3000, 3)), abs=0.05)
    sheet = fill(run.ask())
    assert run.audit(sheet).error == np.mean(found.prediction[sheet["id"]].to_numpy() != sheet.label)


def test_an_assessed_model_improves_and_keeps_its_threshold():
    def scored(table):
        risk = 1 / (1 + np.exp(5 - 4 * table.a - 2 * table.b))
        return table[["patient", "disease"]].assign(
            p_ill=risk, prediction=np.where(risk > 0.3, "ill", "well")
        )

    source, target = scored(NORTH), scored(SOUTH)
    run = runs.assess(source, target, label="disease", id="patient")
    run.improve(fill(run.ask()), out="better")
    metrics = (better := runs.load("better")).metrics
    assert metrics["oracle"]["accuracy"] > metrics["oracle"]["source_only_accuracy"] + 0.1
    assert metrics["rule"] == {"threshold": {"well": pytest.approx(0.7, abs=0.01)}}
    assert better.audit(fill(better.ask(target, rows=500))).gain["low"] > 0
    own = runs.assess(source, target, label="disease", id="patient", threshold="ill=0.05")
    assert own.metrics["source_error"] == np.mean((source.p_ill >= 0.05) != (source.disease == "ill"))


def test_class_weights_outlive_an_improvement():
    write_tables()
    run = runs.fit("table", SETTINGS | {"model.class_weight": {"ill": 20}, "model.trees": False}, out="run")
    predicted = run.improve(SOUTH[:100]).predict(SOUTH).prediction
    assert np.mean(predicted == "ill") > np.mean(SOUTH.disease == "ill") + 0.1


@pytest.mark.parametrize(
    "line",
    [
        "text --data.source source_reviews.csv --data.target target_reviews.csv",
        "features --data.source source --data.target target --model.encoder cnn --trainer.max_steps 5",
        "features --data.source source.npz --data.target target.npz --model.unknown other",
        "table --data.source source_prices.csv --data.target target_prices.csv --data.task regression "
        "--data.label price",
    ],
)
def test_every_kind_of_run_learns_what_the_labels_say(line, files, cli):
    cli(f"fit -c {line} --out run")
    run, before = (
        runs.load("run"),
        pd.read_csv("run/predictions.csv", dtype={"id": str}, keep_default_na=False),
    )
    regression = run.predictor.classes is None
    labels = (
        before.prediction + 10
        if regression
        else before.prediction.map(lambda _: "NA" if "cnn" not in line else "red")
    )
    sheet = run.ask(rows=35)
    run.improve(sheet.assign(label=labels.set_axis(before["id"])[sheet["id"]].to_numpy()), out="better")
    after = pd.read_csv("better/predictions.csv", keep_default_na=False).prediction
    right = abs(after - labels) < 1.5 if regression else after == labels
    assert right[~before["id"].isin(sheet["id"])].mean() >= 0.9
    if regression:
        with pytest.warns(UserWarning, match="1 labels of .* were capped"):
            typo = run.improve(before[["id"]].assign(label=labels.mask(labels.index == 0, 1e6))[:35])
        assert abs(pd.read_csv(typo.folder / "predictions.csv").prediction - labels).mean() < 1.5


@pytest.mark.parametrize("name", ["0.1.0/frozen", "0.2.0/features"])
def test_a_released_run_improves(name, monkeypatch):
    released = ROOT / "tests/runs/released" / name
    monkeypatch.setenv("TORCHRDA_DATA", str(released.parent))
    run = runs.load(shutil.copytree(released, "run"))
    labels = pd.read_csv("run/predictions.csv").rename(columns={"prediction": "label"})
    better = run.improve(labels[:20])
    assert (pd.read_csv(better.folder / "predictions.csv").prediction == labels.label).mean() > 0.9
    assert not {*better.ask(rows=20)["id"].astype(int)} & {*labels["id"][:20]}
