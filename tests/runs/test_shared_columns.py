"""`data.columns: shared` gives the model that files without the other columns give."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.data import ReadOptions, read_domain
from torchrda.estimators import LambdaShiftClassifier
from torchrda.lightning import DomainDataModule

FIT = "fit --config table.yaml --data.source source.csv --data.target target.csv"
SHARED = {"data.source": "source.csv", "data.target": "target.csv", "data.columns": "shared"}


def table(seed, rows=90):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    numbers = pd.DataFrame(
        (rng.normal(size=(rows, 3)) + 2 * y[:, None]).round(3), columns=["a", "b", "Assay"]
    )
    return numbers.assign(ward=rng.choice(["oncology", "surgery"], rows), label=np.array(["no", "yes"])[y])


@pytest.fixture
def source():
    table(0).to_csv("source.csv", index=False)
    return table(0)


@pytest.fixture
def target():
    rows = table(1).drop(columns=["Assay", "ward"]).rename(columns={"a": "A"}).assign(Storey=3)
    rows.to_csv("target.csv", index=False)
    return rows


def read(source, target=None, few=None, **options):
    """The data module, and what it says about the setting."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = ReadOptions(**{"columns": "shared"} | options)
        data = DomainDataModule(source, target, labelled_target=few, options=options)
    return data, " ".join(str(each.message) for each in caught if "`columns`" in str(each.message))


def test_the_columns_of_either_domain_are_left_out_and_named(source, target):
    data, said = read("source.csv", "target.csv")
    assert [*data.source.inputs] == [*data.target.inputs] == [*data.source.schema["columns"]] == ["a", "b"]
    assert data.target.inputs["a"].tolist() == target["A"].tolist()
    assert said.endswith("out 'Assay', 'ward', which target.csv lacks; 'Storey', which source.csv lacks.")


def test_equal_columns_get_no_warning(source):
    data, said = read(source, table(1).drop(columns="label"))
    assert (data.source.inputs.shape[1], said) == (4, "")


@pytest.mark.parametrize("form", ["frame", "pair", "domain"])
def test_every_source_and_the_labelled_target_count(source, form):
    first = {
        "frame": source,
        "pair": (source.drop(columns="label"), source["label"]),
        "domain": read_domain(source, labelled=True),
    }[form]
    second, few = table(2).drop(columns="ward"), table(3, 10).drop(columns="b")
    data, said = read([first, second], table(1).drop(columns="Assay"), few, categorical="ward")
    assert (
        [*data.source.inputs] == [*data.labelled_target.inputs] == [*data.source.schema["columns"]] == ["a"]
    )
    assert len(data.source) + len(data.held_out) == 180
    assert "'b', which `labelled_target` lacks" in said and "'Assay', which the target lacks" in said
    assert "'ward', which " in said


def test_the_cells_of_a_column_that_is_left_out_are_not_checked(source, target):
    source["Assay"] = ["<5", *map(str, source["Assay"][1:])]
    assert [*read(source, target)[0].source.inputs] == ["a", "b"]


@pytest.mark.parametrize(
    "options, unnamed",
    [
        ({"categorical": ["ward", "storey"], "keep": "assay"}, []),
        ({"drop": ["ASSAY", "Storey"]}, ["Assay", "Storey"]),
        ({"id": "Assay", "group": "ward"}, ["Assay", "ward"]),
    ],
)
def test_other_settings_may_name_columns_that_one_domain_lacks(source, target, options, unnamed):
    data, said = read(source, target, **options)
    assert [*data.source.inputs] == ["a", "b"]
    assert [name for name in ("Assay", "ward", "Storey") if repr(name) not in said] == unnamed
    assert (data.source.groups is not None) == ("group" in options)


@pytest.mark.parametrize("setting", ["drop", "categorical", "group"])
def test_a_name_that_no_table_has_is_refused(source, target, setting):
    with pytest.raises(ValueError, match="has no column 'wart'"):
        read(source, target, **{setting: "wart"})


def test_tables_that_share_no_feature_are_refused(source):
    with pytest.raises(ValueError, match=r"share no column of features: .* the target has 'x', 'label'"):
        read(source, pd.DataFrame({"x": [1.5, 2.5], "label": ["no", "yes"]}))
    with pytest.raises(ValueError, match="share only 'id', which numbers"):
        read(source.assign(id=range(90)), pd.DataFrame({"id": range(90), "x": 1.5}))


def test_columns_without_names_are_not_matched_by_their_places(source):
    source[["label", "a", "b"]].to_csv("source.csv", index=False, header=False)
    source[["a", "b"]].to_csv("target.csv", index=False, header=False)
    with pytest.raises(ValueError, match="have no names"):
        read("source.csv", "target.csv", header=0, label=0)


def test_it_says_when_it_has_no_effect(source, target):
    data, said = read(source)
    assert data.source.inputs.shape[1] == 4 and "there is only one table" in said
    data, said = read(source, target.assign(ward="a note"), text="ward")
    assert data.source.kind == "text" and "only the column of `text`" in said


def test_each_remedy_for_a_missing_column_works_for_a_second_source(source):
    sources = [source, table(2).drop(columns="ward")]
    with pytest.raises(ValueError, match=r"'ward'.*`drop`, or set `columns` to 'shared'"):
        read(sources, columns=None)
    dropped, shared = read(sources, columns=None, drop="ward")[0], read(sources)[0]
    pd.testing.assert_frame_equal(dropped.source.inputs, shared.source.inputs)


def test_the_command_line_names_the_setting(cli, source, target):
    assert "set --data.columns to 'shared'" in cli(FIT, 2).err
    assert "--data.columns cannot be 'both'" in cli(f"{FIT} --data.columns both", 2).err
    with pytest.raises(ValueError, match="can only be 'shared'"):
        ReadOptions(columns=["a"])


@pytest.mark.filterwarnings("ignore:Only shared")
def test_an_estimator_takes_the_setting(source, target):
    X, y = source.drop(columns="label").astype({"ward": "category"}), source["label"]
    rows = target.drop(columns="label")
    with pytest.raises(ValueError, match="`columns` set to 'shared'"):
        LambdaShiftClassifier().fit(X, y, X_target=rows)
    shared = LambdaShiftClassifier(options=ReadOptions(columns="shared"), random_state=0)
    plain = LambdaShiftClassifier(options=ReadOptions(), random_state=0).fit(X[["a", "b"]], y, X_target=rows)
    assert (shared.fit(X, y, X_target=(rows,)).predict_proba(rows) == plain.predict_proba(rows)).all()


@pytest.mark.slow
def test_the_run_is_that_of_files_without_the_columns_whatever_labels_the_target_has(cli, source, target):
    assert "'Assay', 'ward', which" in cli(f"{FIT} --data.columns shared --out shared").err
    (note,) = json.loads(Path("shared/metrics.json").read_text())["warnings"]
    assert "'Assay', 'ward', which target.csv lacks; 'Storey', which source.csv lacks" in note
    assert "Assay" in Path("shared/report.html").read_text()
    stored = repr(torch.load("shared/model.ckpt", weights_only=True)).lower()
    assert not [word for word in ("assay", "'ward'", "oncology", "storey") if word in stored]

    target.drop(columns="label").to_csv("target.csv", index=False)
    cli("fit --config shared/config.yaml --out blind")
    assert runs.load("blind").metrics["warnings"] == [note]
    source[["a", "b", "label"]].to_csv("source.csv", index=False)
    cli(f"{FIT} --out plain")
    assert len({Path(name, "predictions.csv").read_text() for name in ("shared", "blind", "plain")}) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Only shared")
def test_a_saved_run_takes_batches_with_or_without_the_columns(cli, source, target):
    run = runs.fit("table.yaml", SHARED, out="run")
    found = []
    for name, rows in ("wide", table(4).assign(Storey=1)), ("narrow", table(4)[["a", "b"]]):
        rows.to_csv(f"{name}.csv", index=False)
        cli(f"predict run {name}.csv --out {name}-predicted.csv")
        cli(f"adapt run {name}.csv --out {name}-adapted")
        cli(f"ask run {name}.csv --rows 30 --out {name}-sheet.csv")
        sheet = pd.read_csv(f"{name}-sheet.csv")
        assert not {"Assay", "ward", "Storey"} & {*sheet}
        sheet.assign(label=table(4)["label"][sheet["id"]].to_numpy()).to_csv(f"{name}-sheet.csv", index=False)
        cli(f"audit run {name}-sheet.csv")
        cli(f"improve run {name}-sheet.csv --out {name}-improved")
        files = f"{name}-predicted.csv", f"{name}-adapted/predictions.csv"
        found.append([run.certify(f"{name}.csv").value, *(Path(each).read_text() for each in files)])
    assert found[0] == found[1]

    table(4)[["a", "Assay"]].to_csv("new.csv", index=False)
    for verb in "predict", "certify", "ask", "adapt":
        said = cli(f"{verb} run new.csv --data.columns shared", 2).err
        assert "column 'b'" in said and "fit again with this table as the target and --data.columns" in said
    cli("fit --config run/config.yaml --data.target new.csv --out again")
    assert len(runs.load("again").predict("new.csv")) == 90


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Only shared")
def test_a_sheet_of_labels_takes_no_column_away(source, target):
    pd.DataFrame({"id": range(10), "label": target["label"][:10]}).to_csv("sheet.csv", index=False)
    run = runs.fit("table.yaml", SHARED | {"data.labelled_target": "sheet.csv"}, out="run")
    assert "sheet.csv" not in " ".join(run.metrics["warnings"])
    assert {each["name"] for each in run.metrics["columns"]} <= {"A", "b"}


@pytest.mark.slow
def test_it_has_no_effect_on_arrays(cli, files):
    line = (
        "fit --config features.yaml --data.source source.npz --data.target target.npz --data.columns shared"
    )
    assert "--data.columns has no effect, because no input is a table" in cli(line).err
