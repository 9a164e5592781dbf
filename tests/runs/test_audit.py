"""Ask, label, audit, and train on the labels."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom
from sklearn.metrics import precision_score, recall_score

from torchrda import runs

NAMES = np.array(["ill", "Well", "=odd"])
QUICK = {"trainer.max_steps": 10}


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    index = rng.integers(3, size=rows)
    table = pd.DataFrame(
        2.2 * np.eye(3)[index] + rng.normal(size=(rows, 3)), columns=["pH", "Age", "c"]
    ).round(3)
    table = table.assign(
        seen=[f"2024-03-{1 + day:02}" for day in rng.integers(28, size=rows)], site=1 + seed // 2
    )
    return table.assign(patient=[f"{row:04}" for row in range(rows)], disease=NAMES[index])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    patients(400, 0).to_csv(folder / "source.csv", index=False)
    patients(300, 1).drop(columns="disease").to_csv(folder / "target.csv", index=False)
    files = {f"data.{name}": folder / f"{name}.csv" for name in ("source", "target")}
    return runs.fit(
        "table", {**files, "data.label": "disease", "data.id": "patient", **QUICK}, out=folder / "run"
    )


@pytest.fixture
def run(fitted):
    return runs.load(shutil.copytree(fitted.folder, "run"))


def fill(sheet, table=None):
    truth = (patients(300, 1) if table is None else table).set_index("patient").disease
    return sheet.assign(label=truth[sheet["id"]].to_numpy())


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.slow
def test_the_sheet_shows_the_rows_and_no_prediction(run):
    sheet, target = run.ask(), patients(300, 1).set_index("patient")
    assert list(sheet) == ["id", "label", "pH", "Age", "c", "seen", "site", "torchrda_batch"]
    assert len(sheet) == sheet["id"].nunique() == 60 and sheet["label"].isna().all()
    for name in "pH", "seen", "site":
        assert list(sheet[name]) == list(target[name][sheet["id"]])
    assert list(run.ask(rows=70)["id"][:60]) == list(sheet["id"])  # a lost sheet is asked again


def test_the_figures_are_those_of_the_rows_and_lead_the_report(run):
    before = (run.folder / "report.html").read_text(encoding="utf-8")
    sheet = fill(run.ask())
    predicted = run.predict(patients(300, 1)).set_index("id").prediction
    result, guessed = run.audit(sheet, tolerance=0.5), predicted[sheet["id"]].to_numpy()
    assert result.error == np.mean(guessed != sheet["label"]) and result.verdict == "holds"
    totals = np.arange(301)
    possible = totals[hypergeom.cdf(np.sum(guessed != sheet["label"]), 300, totals, 60) > 0.025]
    assert result.low <= result.error and result.high == pytest.approx(possible.max() / 300)
    for name, score in ("recall", recall_score), ("precision", precision_score):
        expected = score(sheet["label"], guessed, labels=[x["label"] for x in result.classes], average=None)
        assert [x[name]["value"] for x in result.classes] == pytest.approx(expected)
    assert run.metrics["audit"] == asdict(result)
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert (
        "<h1>The model passes the audit<" in page and 'class="good"' in page and 'class="good"' not in before
    )
    assert (
        page[page.index('<section id="map">') :].split()
        == before[before.index('<section id="map">') :].split()
    )


@pytest.mark.slow
def test_sheets_add_up_until_every_row_is_known(run):
    first = fill(run.ask(rows=20))
    result = run.audit(first)
    error = np.mean(run.predict(patients(300, 1)).prediction != patients(300, 1).disease)
    undecided = run.audit(first, tolerance=result.error + 0.001)
    assert (undecided.high, undecided.verdict) == (result.high, "undecided") and undecided.more_labels > 0
    second = fill(run.ask(rows=100))
    assert not set(first["id"]) & set(second["id"])
    assert run.audit(second) == run.audit(pd.concat([second, first])) and run.audit(first).rows == 120
    with pytest.warns(UserWarning, match="Only 180 rows"):
        result = run.audit(fill(run.ask(rows=500)))
    assert (result.low, result.high) == pytest.approx((error, error))
    with pytest.raises(ValueError, match="No row"):
        run.ask()


def test_a_sheet_that_went_through_a_spreadsheet(run, cli):
    cli("ask run --rows 40 --out sheet.csv")
    sheet = fill(read("sheet.csv"))
    expected = run.audit(sheet)
    shutil.copy("run/audits.json", "first.json")
    mangled = sheet.assign(
        id=sheet["id"].astype(int), label=sheet["label"].str.upper().replace("=ODD", "'=odd")
    )
    mangled = pd.concat([mangled, mangled[:3]]).sort_values("pH").rename(columns=str.title).iloc[:, ::-1]
    Path("sheet.csv").write_text(
        "\ufeffChecked in May\n\n" + mangled.to_csv(sep=";", index=False) + ";;;;;;;\n", "utf-8"
    )
    mangled[["Label", "Id"]].to_excel("sheet.xlsx", index=False)
    for name in "sheet.csv", "sheet.xlsx":
        Path("run/audits.json").unlink()
        run.ask(rows=40)
        assert not cli(f"audit run {name}").err
        assert run.metrics["audit"] == asdict(expected)


def test_blank_deleted_and_new_labels_count_against_the_model(run):
    sheet = run.ask()
    sheet["label"] = run.predict(patients(300, 1)).set_index("id").prediction[sheet["id"]].to_numpy()
    sheet.loc[:4, "label"], sheet.loc[5:6, "label"] = None, "pox"
    with pytest.warns(UserWarning, match="no class 'pox'"):
        result = run.audit(sheet[:-3], tolerance=0.2)
    assert (result.rows, result.blank, result.more_labels, result.error) == (60, 8, 8, pytest.approx(10 / 60))
    assert result.low < 2 / 60 and result.classes[-1]["recall"]["value"] == 0
    with pytest.warns(UserWarning, match="replace them"):
        assert run.audit(fill(sheet)).blank == 0


def test_sheets_that_are_refused_change_nothing(run):
    sheet = fill(run.ask())
    other = sorted(set(patients(300, 1).patient) - set(sheet["id"]))[0]
    before = {path: path.read_bytes() for path in run.folder.iterdir()}
    for bad, message in [
        (sheet.replace({"id": {sheet["id"][0]: "nobody"}}), "did not draw the id 'nobody'"),
        (sheet.replace({"id": {sheet["id"][0]: other}}), "did not draw"),
        (fill(run.ask(purpose="training")), "for training"),
        (pd.concat([sheet, sheet[:1].assign(label="other")]), "Keep one of them"),
        (sheet.replace({"id": {sheet["id"][0]: ""}}), "no id"),
        (sheet.drop(columns="label"), "no column 'label'"),
        (sheet.assign(label=""), "no labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.audit(bad)
    assert before == {path: path.read_bytes() for path in run.folder.iterdir()}


@pytest.mark.slow
def test_the_exit_status_is_the_verdict_and_a_filled_sheet_stays(run, cli):
    cli("ask run")
    cli("ask run --rows 50")
    fill(read("sheet.csv")).to_csv("sheet.csv", index=False)
    Path("notes.csv").write_text("a,b\n1,2\n")
    for name in "sheet.csv", "notes.csv", "run/predictions.csv":
        content = Path(name).read_bytes()
        assert "--out" in cli(f"ask run --out {name}", status=2).err and Path(name).read_bytes() == content
    assert "holds" in cli("audit run sheet.csv --tolerance 0.6").out
    assert "fails" in cli("audit run sheet.csv --tolerance 0", status=1).out
    assert (
        "more rows" in cli(f"audit run sheet.csv --tolerance {run.metrics['audit']['error']}", status=1).out
    )
    assert "Write 20% as 0.2" in cli("audit run sheet.csv --tolerance 20", status=2).err
    assert "--rows" in cli("ask run --rows 0 --out other.csv", status=2).err


@pytest.mark.slow
def test_a_new_batch_has_an_audit_of_its_own(run, cli):
    (april := patients(200, 2)).drop(columns="disease").to_csv("april.csv", index=False)
    cli("ask run april.csv --out april_sheet.csv")
    own = run.audit(fill(run.ask()))
    fill(read("april_sheet.csv"), april).to_csv("april_sheet.csv", index=False)
    assert "60 of the 200 rows" in cli("audit run april_sheet.csv").out
    assert run.metrics["audit"] == asdict(own) and len(run.metrics["batch_audits"]) == 1
    assert "april.csv" in Path("run/report.html").read_text(encoding="utf-8")
    refit = "fit -c run/config.yaml --data.labelled_target april_sheet.csv --out again"
    assert "drawn from other rows" in cli(refit, status=2).err
    cli(f"{refit} --data.target april.csv")
    cli("fit -c run/config.yaml --seed 1 --out run --overwrite")
    assert "did not draw" in cli("audit run april_sheet.csv", status=2).err
    assert "audit" not in runs.load("run").metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    "config, source, target, extra",
    [
        ("features", "source.npz", "target.npz", ""),
        ("table", "source.csv", "target.csv", ""),
        ("text", "source_reviews.csv", "target_reviews.csv", ""),
        ("features", "source", "target", ""),
        ("table", "source_prices.csv", "target_prices.csv", "--data.task regression --data.label price"),
    ],
)
def test_any_sheet_trains_and_the_new_model_is_audited_on_fresh_rows(
    config, source, target, extra, files, cli
):
    cli(f"fit -c {config} --data.source {source} --data.target {target} --out run {extra}")
    predicted = read("run/predictions.csv").set_index("id").prediction

    def label(line, name):
        cli(f"{line} --out {name}")
        (sheet := read(name)).assign(label=predicted[sheet["id"]].to_numpy()).to_csv(
            name, sep=";", index=False
        )
        return set(sheet["id"])

    for purpose in "audit", "training":
        trained = label(f"ask run --rows 12 --purpose {purpose}", f"{purpose}.csv")
        cli(f"fit -c run/config.yaml --data.labelled_target {purpose}.csv --out {purpose}")
        assert len(trained) == 12 and runs.load(purpose).metrics["oracle"]["rows"] == 33
    assert label("ask training --rows 33", "fresh.csv") == set(predicted.index) - trained
    assert "trained the model" in cli("audit training training.csv", status=2).err
    cli("audit training fresh.csv")
    assert Path("fresh.html").exists() == (config == "text" or target == "target")


@pytest.mark.slow
def test_a_regression_is_audited_in_the_labels_unit(files):
    domains = {"data.source": "source_prices.csv", "data.target": "target_prices.csv", "data.label": "price"}
    run = runs.fit("table", {**domains, "data.task": "regression", "bound.max_loss": 4, **QUICK}, out="run")
    sheet = run.ask(rows=30)
    predicted = run.predict("target_prices.csv").set_index("id").prediction[sheet["id"]].to_numpy()
    assert "price" not in sheet
    sheet.assign(label=predicted + np.tile([0.5, -0.5, 100], 10)).to_csv(
        "s.csv", sep=";", decimal=",", index=False
    )
    result = run.audit("s.csv", tolerance=3)
    assert result.error == pytest.approx(5 / 3, abs=1e-4) and result.verdict == "holds"
    assert 10 / 9 <= result.low < result.error < result.high
    with pytest.raises(ValueError, match="dear"):
        run.audit(sheet.assign(label=["dear", *[1] * 29]))


@pytest.mark.slow
def test_training_rows_cover_a_rare_cluster_and_ids_may_repeat():
    rng = np.random.default_rng(0)
    for name, sizes in ("source", [50] * 4), ("target", [100, 100, 100, 3]):
        index = np.repeat(range(4), sizes)
        table = pd.DataFrame(20 * np.eye(4)[index] + rng.normal(size=(len(index), 4)), columns=list("abcd"))
        table.assign(label=index, ward=[f"w{x}" for x in index]).to_csv(f"{name}.csv", index=False)
    run = runs.fit(
        "table", {"data.source": "source.csv", "data.target": "target.csv", "data.id": "ward", **QUICK}
    )
    assert sorted(each[:2] for each in run.ask(rows=4, purpose="training")["id"]) == ["w0", "w1", "w2", "w3"]
    sheet = run.ask()
    assert sheet["id"].is_unique and run.audit(sheet.assign(label=sheet["id"].str[1])).error == 0
    Path("target.csv").write_text("".join(Path("target.csv").read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(ValueError, match="has changed"):
        run.ask()


def test_a_released_run_can_be_audited():
    released = Path(__file__).parent / "released/0.1.0"
    run = runs.load(shutil.copytree(released / "frozen", "run"))
    for path in released.glob("*.npz"):
        shutil.copy(path, ".")
    sheet = run.ask(rows=20)
    truth = read("run/predictions.csv").set_index("id").prediction[sheet["id"]].to_numpy()
    assert run.audit(sheet.assign(label=truth)).error == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "The audit finds" in page and 'id="rows"' in page


def test_rows_of_the_source_are_not_drawn(run):
    batch = pd.concat([patients(400, 0).assign(patient=lambda x: "old" + x.patient), patients(30, 1)])
    with pytest.warns(UserWarning, match="400 rows .* are the source's"):
        assert not run.ask(batch, rows=30)["id"].str.startswith("old").any()


def test_a_sheet_has_the_columns_by_which_to_look_a_row_up():
    for name, seed in ("source", 0), ("target", 1):
        table = patients(200, seed).assign(Ward=np.arange(200) // 5, patient=lambda x: "p" + x.patient)
        table.assign(**{"old_score": np.arange(200) / 999} if seed else {}).to_csv(f"{name}.csv", index=False)
    files = {"data.source": "source.csv", "data.target": "target.csv", "data.label": "disease"}
    with pytest.warns(UserWarning, match="only numbers or names the rows"):
        sheet = runs.fit("table", files | {"data.group": "ward"} | QUICK).ask()
    rows = sheet["id"].astype(int)
    assert list(sheet.patient) == list(table.patient[rows]) and list(sheet.Ward.astype(int)) == list(
        rows // 5
    )
    assert not {"disease", "old_score"} & set(sheet)
