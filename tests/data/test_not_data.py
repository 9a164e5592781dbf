"""Rows and numbers that are no data, and what a schema keeps of the rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

from torchrda.data import ReadOptions, read_domain


def table(rows=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "review": [f"film number {row} was {rng.choice(['good', 'bad'])}" for row in range(rows)],
            "weight": rng.uniform(2, 1500, rows).round(),
            "ward": rng.choice(["north", "south"], rows),
            "label": rng.choice(["ill", "well"], rows),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(frame, inserted="", after=0, *, labelled=True, schema=None, task="classification", **options):
        lines = frame.to_csv(index=False).splitlines()
        lines[after + 1 : after + 1] = inserted.splitlines()
        (tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        options = ReadOptions(**options if "text" in options else {"drop": "review", **options})
        return read_domain(tmp_path / "table.csv", options, labelled=labelled, schema=schema, task=task)

    return read


@pytest.mark.slow
@pytest.mark.parametrize(
    "inserted, after",
    [
        ("-,-,-,-", 0),
        (",-,,", 0),
        ("------,:--:,====,-----", 0),
        (",kg,,", 0),
        ("free text,mg/100ml,(name),class", 0),
        ("[words],[kg],,\n---,---,---,---", 0),
        ("--,--,--,--", 60),
        ("review,Weight,ward,label", 30),
    ],
)
@pytest.mark.parametrize("options", [{}, {"text": "review"}])
@pytest.mark.parametrize("labelled", [True, False])
def test_units_dashes_and_a_repeated_header_are_no_rows(read, inserted, after, options, labelled):
    clean = read(table(), labelled=labelled, **options)
    with pytest.warns(UserWarning, match=f"Row {after + 2} .* no data"):
        found = read(table(), inserted, after, labelled=labelled, schema=clean.schema, **options)
    np.testing.assert_array_equal(found.inputs, clean.inputs)
    assert found.labels.tolist() == clean.labels.tolist()


def test_the_unit_of_a_targets_labels_is_no_text_to_predict(read):
    with pytest.warns(UserWarning, match="Row 2 "):
        found = read(table().assign(label=range(60)), ",,,kg", labelled=False, text="review")
    assert len(found) == 60


@pytest.mark.parametrize("row", ["Great,-,,", ",-,north,", "it was rather long,unrated,,", "Great,7,-,"])
def test_a_first_row_with_little_in_it_is_kept(read, row):
    with warnings.catch_warnings(action="error"):
        assert len(read(table(), row, labelled=False, text="review")) == 61


def test_a_row_of_minus_signs_among_signs_is_kept():
    signs = pd.DataFrame({"a": [*"-++-"], "b": [*"-+-+"], "label": [*"-++-"]})
    assert len(read_domain(signs, labelled=True)) == 4


@pytest.mark.parametrize("row", ["Total,45000,,", ",45000,Total,"])
def test_a_total_is_no_text_to_predict(read, row):
    with pytest.warns(UserWarning, match="Row 62 .* sums up"):
        assert len(read(table(), row, 60, labelled=False, text="review")) == 60


@pytest.mark.slow
@pytest.mark.parametrize("mark", [-200, -999, -99.9, 9999, 32767])
@pytest.mark.parametrize("marked", [1, 20])
@pytest.mark.parametrize("role", ["source", "target", "batch"])
def test_a_number_that_marks_gaps_is_named(read, mark, marked, role):
    schema = None if role == "source" else read(table()).schema
    rows = table()[: marked if role == "batch" else None].copy()
    rows.loc[: marked - 1, "weight"] = mark
    with pytest.warns(UserWarning, match=f"{mark} stands apart .*'weight', in {marked} of .*`missing`"):
        read(rows, labelled=role == "source", schema=schema)
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = read(rows, labelled=role == "source", schema=schema, missing=mark)
    assert found.inputs["weight"].isna().sum() == marked
    assert not any("stands apart" in str(each.message) for each in caught)


def test_such_a_number_is_named_among_labels_too(read):
    rows = table().assign(label=lambda x: (x.weight / 30).where(x.index > 9, -200))
    with pytest.warns(UserWarning, match="-200 stands apart .*'label'"):
        read(rows, task="regression")


@pytest.mark.parametrize(
    "values",
    [
        [-1, 0, 1] * 20,
        [-1, 1] * 30,
        [*range(70, 100)] * 2,
        [*range(-200, 400, 10)],
        [0] * 30 + [*range(200, 230)],
    ],
)
def test_ordinary_extremes_are_not(read, values):
    rows = table().assign(weight=values)
    with warnings.catch_warnings(action="error"):
        schema = read(rows, keep="weight").schema
        for row in np.argmin(values), np.argmax(values):
            read(rows[row : row + 1], labelled=False, schema=schema)


@pytest.mark.parametrize("name", ["beijing_air", "bike_years", "defects", "heart", "weather", "wine"])
def test_real_tables_have_no_such_row_or_number(real_data, name):
    for path in real_data(name).glob("*.csv"):
        with warnings.catch_warnings(action="error"):
            read_domain(path, labelled=False)


@pytest.mark.parametrize("note", ["3 quokkas daily", "quo 4471", "bitten by a quokka"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_schema_holds_no_text_of_under_three_rows(read, note, count):
    source = read(table().assign(note=[note] * count + [""] * (60 - count)))
    assert ("quo" in str(source.schema)) == (count == 3)
    if count < 3:
        assert len(read(table().assign(note="2 pills"), labelled=False, schema=source.schema)) == 60


def test_a_schema_holds_no_extreme_number(read):
    rows = table().assign(weight=lambda x: x.weight.where(x.index > 0, 87000))
    assert read(rows).schema["columns"]["weight"].get("range") == [0, 2000]
