import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from torchrda.data import ReadOptions, read_domain
from torchrda.data.combining import align, concatenate
from torchrda.data.labels import class_names, label_indices
from torchrda.data.tables import MAX_COLUMNS

ROWS = [
    ["age", "dose", "city", "disease"],
    ["63", "1.25", "Zürich", "yes"],
    ["41", "-0.5", "New York", "no"],
    ["57", "", "Zürich", "yes"],
    ["70", "1200.5", "", "no"],
]
EXPECTED = pd.DataFrame(
    {
        "age": [63.0, 41, 57, 70],
        "city": ["zürich", "new york", "zürich", ""],
        "dose": [1.25, -0.5, np.nan, 1200.5],
    }
)


def written(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, *, labelled=True, task="classification", name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options = ReadOptions(**{"label": "disease", **options})
        return read_domain(tmp_path / name, options, labelled=labelled, task=task)

    return read


CLEAN = written()
SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + written(quoting=csv.QUOTE_ALL),
    "crlf": written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r"),
    "empty rows": "\n" + CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "reordered": written([row[::-1] for row in ROWS]),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "decimal comma": written(delimiter=";").replace(".", ","),
    "quoted decimal comma": written([[cell.replace(".", ",") for cell in row] for row in ROWS]),
    "thousands": written(delimiter=";").replace("1200.5", "1,200.5"),
    "title": "Patients of 2024\n\n" + CLEAN,
    "padded title": "Patients,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + written(delimiter=";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "saved index": written([[number or "", *row] for number, row in enumerate(ROWS)]),
    "missing marks": CLEAN.replace("57,,", "57,?,").replace("5,,", "5,N/A,"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them(read, variant):
    domain = read(SAME[variant])
    pd.testing.assert_frame_equal(domain.inputs, EXPECTED, check_dtype=False)
    assert label_indices(domain.labels, ["no", "yes"]).tolist() == [1, 0, 1, 0]
    assert domain.ids.tolist() == list("0134" if variant == "empty rows" else "0123")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_setting(read, encoding):
    with pytest.raises(ValueError, match=r"`encoding`"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).inputs["city"][0] == "zürich"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,disease\n", "no rows"),
        ("a,Disese\n1,x\n", "Did you mean `label` 'Disese'"),
        ("a,A,disease\n1,2,x\n", "two columns named 'a'"),
        ("a,b,disease\n1,2,x\n1,y\n3,4,x\n", "Row 3 .* has 2 cells"),
        ("a,disease\n1,x\n1,5,y\n2,x\n", "Row 3 .* has 3 cells"),
        ('a,disease\n1,x\n"2,y\n3,x\n', "Row 3 .* quotation mark"),
        ("a,disease\n1,x\n2,y\nlost,x\n", "Row 4 .*'lost'.*`missing`"),
        ("a,disease\n<10,x\n20,y\n", "Row 2 .*'<10'"),
        ("a,disease\n10 kg,x\n20 kg,y\n30 lb,x\n", "Row 4 .*'30 lb'.*the unit 'kg'"),
        ("a,disease\n$1.5,x\n$2,y\n€3,x\n", "Row 4 .*'€3'.*one unit"),
        ("a,disease\n10%,x\n20%,y\n0.3,x\n", "Row 4 .*'0.3'.*the unit '%'"),
        ("a,disease\n01/02/2024,x\n03/04/2024,y\n", "Row 2 .*`day_first`"),
        ("a,disease\n2024-01-02,x\n2024-01-03,y\n2024-02-31,x\n", "Row 4 .*no date"),
        ("a,disease\n1,x\n1e999,y\n", "Row 3 .*'1e999'"),
        ("a;disease\n1.5;x\n2.5;y\n2,5;x\n", "Row 4 .*`decimal`"),
        ("a;disease\n1,234;x\n2,500;y\n", "fraction or thousands.*`decimal`"),
        ("a;disease\n1.234;x\n2.500;y\n", "fraction or thousands.*`decimal`"),
        ("1,2\n3,4\n", "`header` 0"),
        ("disease\nx\ny\n", "no column of features"),
        ("c," * MAX_COLUMNS + "disease\n", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_gets_one_line(read, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_settings_settle_what_a_file_leaves_open(read):
    ambiguous = "a;disease\n1,234;x\n2,500;y\n"
    assert read(ambiguous, decimal=",").inputs["a"].tolist() == [1.234, 2.5]
    assert read(ambiguous, decimal=".").inputs["a"].tolist() == [1234, 2500]
    assert read(CLEAN, decimal=",").inputs["dose"][0] == 1.25  # the other domain's file may need the setting
    gaps = read("a,disease\n1,x\nlost,y\n-999.0,x\n", missing=["Lost", -999]).inputs["a"]
    assert gaps.isna().tolist() == [False, True, True]
    assert read("a,disease\n01,x\n2.0,y\n3+,x\n", categorical="a").inputs["a"].tolist() == ["1", "2", "3+"]
    assert read("1 2  3\n4  5 6\n", header=0, label=2, task="regression").labels.tolist() == [3, 6]
    assert read("p,q\nunit,kind\n1,x\n", header=2, label="kind").inputs["unit"].tolist() == [1]
    assert read("a:disease\n1:x\n", separator=":").labels.tolist() == ["x"]
    domain = read(CLEAN, id="City", drop=["AGE"])
    assert (list(domain.inputs), domain.ids[1]) == (["dose"], "New York")
    with pytest.raises(ValueError, match=r"`drop` 'age'"):
        read(CLEAN, drop="agee")


def test_labels_stay_as_written_and_only_an_empty_one_is_missing(read):
    with pytest.warns(UserWarning, match="1 rows .* no label"):
        domain = read("a,disease\n1,007\n2,NA\n3,None\n4,\n5,7\n6,none \n7,None\n")
    assert class_names(domain.labels) == ["007", "7", "NA", "None"]
    assert domain.ids.tolist() == ["0", "1", "2", "4", "5", "6"]


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("labels", [("", ""), ("1,5", "2,5"), ("oops", "3")])
def test_labels_of_the_target_change_nothing(read, task, labels):
    content = "a\tdisease\n1.234\t{}\n2.345\t{}\n".format(*labels)
    assert read(content, labelled=False, task=task).inputs["a"].tolist() == [1.234, 2.345]


def test_parquet_and_frames_equal_csv(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"city": "category"})
    frame.to_parquet(tmp_path / "table.parquet")
    for what in (frame, tmp_path / "table.parquet"):
        domain = read_domain(what, ReadOptions(label="disease"), labelled=True)
        pd.testing.assert_frame_equal(domain.inputs, EXPECTED, check_dtype=False)
    frame.assign(disease=[1, None, 0, 1]).astype({"disease": "Int64"}).to_parquet(tmp_path / "gap.parquet")
    domain = read_domain(tmp_path / "gap.parquet", ReadOptions(label="disease"), labelled=False)
    assert label_indices(domain.labels, [0, 1]).tolist() == [1, -1, 0, 1]
    with pytest.raises(ValueError, match="no Parquet"):
        read(CLEAN, name="wrong.parquet")


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv.gz", "T.TSV.XZ", "t.csv.bz2", "t.jsonl", "t.jsonl.gz"])
def test_other_formats_equal_csv(name, read, tmp_path):
    frame, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / name
    if ".xlsx" in name:
        frame.to_excel(path, index=False, startrow=2, startcol=1)
    elif ".jsonl" in name:
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False, sep="\t" if "TSV" in name else ",")
    domain = read(path.read_bytes(), name=name)
    pd.testing.assert_frame_equal(domain.inputs, EXPECTED, check_dtype=False)
    assert (domain.labels.tolist(), domain.ids.tolist()) == (["yes", "no"] * 2, list("0123"))
    with pytest.raises(ValueError, match="damaged"):
        read(path.read_bytes()[:-20], name=name)


def test_the_sheet_behind_a_cover_is_read_and_named(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Patients": ["exported today"]}).to_excel(book, sheet_name="cover", index=False)
        pd.read_csv(io.StringIO(CLEAN)).to_excel(book, sheet_name="rows", index=False)
    with pytest.warns(UserWarning, match="only 'rows' was read"):
        assert len(read((tmp_path / "book.xlsx").read_bytes(), name="book.xlsx")) == 4


def test_ids_point_at_the_rows_as_pandas_numbers_them(read):
    content = "a,b,disease\n1,2,A\n,,\n\n3,4,B\n"
    domain = read(content)
    assert pd.read_csv(io.StringIO(content)).loc[domain.ids.astype(int), "a"].tolist() == [1, 3]


def test_quotes_never_merge_rows_silently(read):
    content = 'review\tdisease\n"hello\ta\nworld"\tb\nfine\ta\n'
    with pytest.raises(ValueError, match=r"`quotes` false"):
        read(content, text="review")
    assert read(content, text="review", quotes=False).inputs == ['"hello', 'world"', "fine"]
    assert read(content, text="review", quotes=True).inputs == ["hello\ta\nworld", "fine"]


@pytest.mark.parametrize(
    "form",
    ["₹{}", "{} zł", "{} minutes", "${}", "{}%", "{} %", "R$ {}", "{}kg", "{} °C", "{} mg/dL", "CHF {}"],
)
@pytest.mark.parametrize("mark", ".,")
def test_a_column_in_one_unit_is_numbers(read, form, mark):
    cells = [form.format(each.replace(".", mark)) for each in ("88.41", "10", "-7.5")]
    domain = read(written([["a", "disease"], *([cell, "x"] for cell in [*cells, ""])], delimiter=";"))
    np.testing.assert_array_equal(domain.inputs["a"], [88.41, 10, -7.5, np.nan])


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["lot 1", "lot 2", "lot 3"], ["2a", "2b", "3a"], ["A1", "B2", "C3"]]
)
def test_codes_with_digits_stay_categories(read, cells):
    domain = read(written([["a", "disease"], *([cell, "x"] for cell in cells * 2)]))
    assert domain.inputs["a"].tolist() == [cell.lower() for cell in cells * 2]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y",
     "%d-%b-%y", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "xlsx", "parquet"],
)  # fmt: skip
def test_every_spelling_of_a_date_gives_the_same_day(read, form, tmp_path):
    dates = pd.to_datetime(["2024-01-02", "2024-03-25", None, "2023-12-01"])
    frame = pd.DataFrame({"day": dates, "disease": "x"})
    if "%" in form:
        domain = read(frame.to_csv(index=False, date_format=form))
    else:
        getattr(frame, "to_excel" if form == "xlsx" else "to_parquet")(tmp_path / f"t.{form}", index=False)
        domain = read((tmp_path / f"t.{form}").read_bytes(), name=f"t.{form}")
    np.testing.assert_array_equal(domain.inputs["day"], [19724, 19807, np.nan, 19692])


@pytest.mark.parametrize(
    "last", ["{},{},Total", "{},{},GRAND TOTAL:", "{},{},", "1.5,2,Average", "{},,Summe"]
)
@pytest.mark.parametrize("labelled", [True, False])
def test_a_last_row_of_sums_is_named_and_left_out(read, last, labelled):
    rows = np.random.default_rng(0).integers(1, 9, (12, 2))
    content = "a,b,disease\n" + "".join(f"{a},{b},{'xy'[a % 2]}\n" for a, b in rows)
    if not labelled and "Average" in last:  # a target's labels are never looked at
        assert len(read(content + last, labelled=False)) == 13
        return
    with pytest.warns(UserWarning, match="Row 14 .* sums up"):
        domain = read(content + last.format(*rows.sum(0)), labelled=labelled)
    np.testing.assert_array_equal(domain.inputs, rows)


@pytest.mark.parametrize(
    "above, below, options",
    [
        ("", "{},{},Total\n30,30,Count\n1,1,Min\n", {}),
        ("", "{},{},Total\nSource: our clinic,,\n", {}),
        ("{},{},Total\n", "", {}),
        ("", ",,{2}\n", {"task": "regression"}),
        ("", ",{1},Total\n", {"text": "a"}),
    ],
)
def test_totals_in_other_layouts_leave_the_source(read, above, below, options):
    rows = np.random.default_rng(0).integers(1, 9, (30, 3))
    body, sums = "".join(f"{a},{b},{c}\n" for a, b, c in rows), rows.sum(0)
    with pytest.warns(UserWarning, match="sums up"):
        domain = read(f"a,b,disease\n{above.format(*sums)}{body}{below.format(*sums)}", **options)
    assert domain.labels.astype(float).tolist() == rows[:, 2].tolist()
    assert domain.ids.astype(int).tolist() == [row + bool(above) for row in range(30)]


@pytest.mark.parametrize(
    "cells",
    [
        ["2WD", "4WD", "AWD"],
        ["1st class", "2nd class", "3rd class"],
        ["Studio", "1 bed", "2 bed"],
        ["1 Poor", "2 Fair", "3 Good"],
        ["Month-to-month", "1 year", "2 years"],
        [f"{row}{seat}" for row in range(1, 9) for seat in "ABCD"],
        [f"{hour} {half}" for hour in range(1, 13) for half in ("AM", "PM")],
        [f"{month} {year}" for month in ("Jan", "Jul") for year in range(2015, 2025)],
        [f"{day} {month}" for month in ("Jan", "Feb") for day in range(1, 20)],
    ],
)
def test_repeating_words_with_digits_are_categories(read, cells):
    domain = read(written([["a", "disease"], *([cell, "x"] for cell in cells * 3)]))
    assert domain.inputs["a"].tolist() == [cell.lower() for cell in cells * 3]


def test_the_numbers_of_a_workbook_are_not_read_as_text(read, tmp_path):
    cells = {"a": [10.625, 4.36, "n/a"], "b": ["9,79 €", "1,5 €", "5,125 €"], "disease": [0.125, "2,5", 1]}
    pd.DataFrame(cells).to_excel(tmp_path / "t.xlsx", index=False)
    domain = read((tmp_path / "t.xlsx").read_bytes(), name="t.xlsx", task="regression")
    np.testing.assert_array_equal(domain.inputs, [[10.625, 9.79], [4.36, 1.5], [np.nan, 5.125]])
    assert domain.labels.tolist() == [0.125, 2.5, 1]


def test_distinct_ages_are_no_id(read):
    ages = np.random.default_rng(0).permutation(np.arange(25, 75))[:30]
    assert "age" in read(written([["age", "b", "disease"], *([age, 1, "x"] for age in ages)])).inputs


def test_a_class_called_total_is_kept(read):
    assert len(read("a,disease\n1,total\n2,partial\n2,partial\n1,total\n")) == 4


@pytest.mark.parametrize(
    "name, values",
    [
        ("id", range(30, 330, 10)),
        ("n", range(30)),
        ("n", [1, *range(1, 30)]),
        ("serial", range(1000, 1090, 3)),
        ("customerid", np.arange(30) ** 2),
        ("case", [f"P{n}" for n in range(30)]),
    ],
)
def test_a_column_that_counts_rows_is_named_and_left_out(read, name, values):
    dose = np.random.default_rng(0).normal(size=30)
    content = pd.DataFrame({name: values, "dose": dose, "disease": np.repeat([*"xy"], 15)}).to_csv(
        index=False
    )
    with pytest.warns(UserWarning, match=f"'{name}' only numbers or names the rows"):
        assert list(read(content).inputs) == ["dose"]
    assert name in read(content, keep=name).inputs


def test_text_survives_quotes_and_line_breaks(read):
    texts = ['Good, "really"', "Two\nlines; here", "NA", "x" * 200_000]
    domain = read(written([["Review", "disease"], *([text, "a"] for text in texts)]), text="review")
    assert (domain.kind, domain.inputs) == ("text", texts)
    unquoted = read('review\tdisease\n"Great" buy\ta\n"Oh dear\tb\n', text="review")
    assert unquoted.inputs == ['"Great" buy', '"Oh dear']
    assert (
        read("review\nso good; really\nbad\nfine\n", text="review", labelled=False).inputs[0]
        == "so good; really"
    )


@pytest.mark.parametrize(
    "content",
    [
        "my photos/a 1.JPG 0\r\n\r\nmy photos\\b.png\t1\r\n",
        "my photos/a 1.JPG,0\nmy photos/b.png,1\n",
        "note,file,disease\nx,my photos/a 1.JPG,0\ny,my photos/b.png,1\n",
    ],
)
def test_image_lists(read, tmp_path, content):
    (tmp_path / "my photos").mkdir()
    for name, shade in (("a 1.JPG", 0), ("b.png", 255)):
        Image.new("L", (4, 4), shade).save(tmp_path / "my photos" / name)
    domain = read(content, name="list.txt")
    assert domain.labels.tolist() == ["0", "1"]
    assert [int(domain.inputs[row].max()) for row in range(2)] == [0, 255]
    assert read(content, name="list.txt", task="regression").labels.tolist() == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"c\.png"):
        read(content.replace("b.png", "c.png"), name="list.txt")


def test_columns_are_matched_by_name_and_take_the_type_of_the_source(read):
    source = read("n,code,gap,disease\n1,a,,x\n2,b,,y\n3,7,,x\n")
    target = align(source, read("extra,gap,CODE,n\nz,u,7.0,5\nz,v,,6\n", labelled=False))
    assert list(target.inputs) == ["code", "gap", "n"]
    assert target.inputs["code"].tolist() == ["7", ""]
    joined = concatenate([source, read("gap,code,n,disease\nu,c,4,y\n")])
    assert joined.inputs["gap"].tolist() == ["", "", "", "u"]
    with pytest.raises(ValueError, match=r"lacks columns .*'code'"):
        align(source, read("n,gap\n1,2\n", labelled=False))
    with pytest.raises(ValueError, match="'n' holds numbers"):
        align(source, read("n,code,gap\nlow,a,1\n", labelled=False))


def test_a_column_that_tells_the_domains_apart_is_named():
    def table(seed, **columns):
        noise = np.random.default_rng(seed).normal(size=40)
        return read_domain(pd.DataFrame({"noise": noise, "sex": ["f", "m"] * 20, **columns}), labelled=False)

    source = table(0, year=[2019, 2021] * 20, site="north", row=np.arange(40))
    with pytest.warns(UserWarning, match="columns 'row', 'site', 'year' alone"):
        align(source, table(1, year=2020, site="south", row=np.arange(40, 80)))
    with warnings.catch_warnings(action="error"):
        align(table(0), table(1))


@pytest.mark.parametrize("options", [{"separator": "ab"}, {"decimal": ";"}, {"header": -1}])
def test_bad_settings(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        ReadOptions(**options)


def test_heart_equals_pandas(real_data):
    path = real_data("heart") / "switzerland.csv"
    expected = pd.read_csv(path, na_values="?").drop(columns="disease").astype(float).sort_index(axis=1)
    pd.testing.assert_frame_equal(
        read_domain(path, ReadOptions(label="disease"), labelled=True).inputs, expected
    )
