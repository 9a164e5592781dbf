"""A sheet comes back from a spreadsheet with the same result, or is refused. No work in it is lost."""

import csv
import re
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from torchrda import runs

QUICK = {"model.source_only": True, "trainer.max_steps": 10}
CLASSES = ["007", "1-2", "1e3", "TRUE", "café", "1.50"]
IDS = [
    *(f"{x}-{y}" for x in range(1, 6) for y in range(1, 6)),
    *(str(100_000_000_000 + row) for row in range(8)),
    *["1E5", "123456E5", "SEPT2", "2024-03-04", "2024-04-03", "0042", "Zoë", "=A1", "1" * 18],
]


def rows(classes, count, seed):
    rng, index = np.random.default_rng(seed), np.arange(count) % len(classes)
    features = 4 * np.eye(len(classes))[index] + rng.normal(size=(count, len(classes)))
    return pd.DataFrame(features.round(3)).add_prefix("x").assign(label=np.array(classes)[index])


def fit(folder, source, target, config="table", **settings):
    source.to_csv(folder / "source.csv", index=False)
    target.drop(columns="label").to_csv(folder / "target.csv", index=False)
    settings = {f"data.{name}": x for name, x in settings.items()}
    settings |= {f"data.{name}": folder / f"{name}.csv" for name in ("source", "target")}
    return runs.fit(config, settings | QUICK, out=folder / "run")


def refit(run, sheet):
    return runs.fit(run.folder / "config.yaml", {"data.labelled_target": sheet}, out="taught", overwrite=True)


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def excel(cell, day_first=False):
    """The value that Excel takes a CSV file's cell for, and the text that it saves."""
    cell = {"SEPT2": "2-9" if day_first else "9-2"}.get(cell, cell)
    if re.fullmatch(r"-?[\d.]+(e\d+)?", cell, re.IGNORECASE):
        number = float(cell)
        if "e" in cell.lower():
            return number, f"{number:.2E}"
        return number, f"{number:.6G}" if number >= 1e11 else f"{number:.11g}"
    if parts := re.fullmatch(r"(\d)-(\d)", cell):
        date = datetime(2026, *map(int, parts.groups()[:: -1 if day_first else 1]))
        return date, f"{date.day}-{date:%b}"
    if re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
        date = datetime.fromisoformat(cell)
        return date, f"{date:%d/%m/%Y}" if day_first else f"{date.month}/{date.day}/{date.year}"
    return (True, "TRUE") if cell == "TRUE" else (cell, cell)


def through_excel(sheet, name, day_first=False):
    if name.endswith(".xlsx"):
        sheet.map(lambda cell: excel(cell, day_first)[0]).to_excel(name, index=False)
    else:
        sheet.map(lambda cell: excel(cell, day_first)[1]).to_csv(name, index=False, encoding="utf-8-sig")
    return name


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    source, target = rows(CLASSES, 180, 0), rows(CLASSES, len(IDS), 1).assign(name=IDS)
    source["name"] = [f"old {row}" for row in range(len(source))]
    return fit(tmp_path_factory.mktemp("sheets"), source, target, id="name"), target


@pytest.fixture
def run(fitted):
    return runs.load(shutil.copytree(fitted[0].folder, "run"))


@pytest.fixture
def sheet(run, fitted):
    """Of all rows, and filled in."""
    run.ask(rows=len(IDS), out="sheet.csv")
    sheet = read("sheet.csv")
    return sheet.assign(label=fitted[1].set_index("x0").label[sheet.x0.astype(float)].to_numpy())


def true_error(run, target):
    return np.mean(run.predict(target.drop(columns="label")).prediction != target.label)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:The model has no class")
@pytest.mark.parametrize("name, day_first", [("us.csv", False), ("uk.csv", True), ("book.xlsx", False)])
def test_spoilt_ids_and_classes_give_the_same_audit(run, fitted, sheet, name, day_first):
    result = run.audit(through_excel(sheet.sort_values("x1"), name, day_first))
    assert (result.blank, result.error) == (0, pytest.approx(true_error(run, fitted[1])))
    assert {x["label"]: x["recall"]["rows"] for x in result.classes} == dict.fromkeys(CLASSES, 7)


@pytest.mark.slow
def test_spoilt_ids_and_classes_train_the_same_model(run, fitted, sheet):
    sheet[:30].to_csv("clean.csv", index=False)
    expected = refit(run, "clean.csv").predict(fitted[1], probabilities=True)
    taught = refit(run, through_excel(sheet[:30], "spoilt.csv"))
    assert taught.predict(fitted[1], probabilities=True).equals(expected)
    assert set(taught.ask(rows=12).x0) == set(sheet.x0[30:].astype(float))


@pytest.mark.slow
def test_a_sheet_that_has_lost_its_last_columns_trains_on_the_right_classes(run, fitted, sheet):
    plain = sheet[:30].drop(columns=["torchrda_id", "torchrda_batch"], errors="ignore")
    plain.to_csv("clean.csv", index=False)
    expected = refit(run, "clean.csv").predict(fitted[1], probabilities=True)
    taught = refit(run, through_excel(plain, "spoilt.csv"))
    assert taught.predict(fitted[1], probabilities=True).equals(expected)
    assert set(taught.ask(rows=5).x0) <= set(sheet.x0[30:].astype(float))


def test_classes_that_excel_takes_for_formulas_shares_and_times_are_refused(tmp_path):
    classes = ["-ve", "5%", "1 A"]
    sheet = (run := fit(tmp_path, rows(classes, 90, 0), rows(classes, 20, 1))).ask(rows=5)
    for label in "#NAME?", "5.00%", 0.05, "1:00 AM":
        with pytest.raises(ValueError, match=r"is no class\. A spreadsheet"):
            run.audit(sheet.assign(label=label))


@pytest.mark.slow
@pytest.mark.parametrize("ids", [["3-4", "4-3"], ["100000000001"]])
def test_an_id_that_cannot_be_told_is_refused(run, sheet, ids):
    name = through_excel(sheet[sheet["id"].isin(ids)][["id", "label"]], "two.csv")
    for use in run.audit, lambda name: refit(run, name):
        with pytest.raises(ValueError, match=r"is no id. A spreadsheet .*\.xlsx"):
            use(name)


def test_labels_follow_their_ids_when_only_those_two_columns_are_sorted(run, fitted, sheet):
    sheet = sheet[sheet["id"].isin(["1-1", "2-2", "3-3", "SEPT2", "1E5", "0042"])].copy()
    sheet[["id", "label"]] = sheet[["id", "label"]].to_numpy()[::-1]
    assert run.audit(through_excel(sheet, "sorted.csv")) == run.audit(sheet[["id", "label"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "label, cause",
    [
        ("02-janv", "Excel"),
        ("1月2日", "Excel"),
        ("46024", "Excel"),
        ("cafÃ©", "wrong encoding"),
        ("caf?", "wrong encoding"),
    ],
)
def test_a_spoilt_class_never_counts_as_an_error(run, sheet, label, cause):
    sheet.assign(label=[label, *sheet.label[1:]]).to_csv("sheet.csv", index=False)
    for use in run.audit, lambda name: refit(run, name):
        with pytest.raises(ValueError, match=f"{re.escape(label)}.*{cause}"):
            use("sheet.csv")


@pytest.mark.parametrize("label", ["2-1", "1-2-3", "thé"])
def test_a_new_class_is_not_taken_for_a_spoilt_one(run, sheet, label):
    with pytest.warns(UserWarning, match=f"no class '{label}'"):
        run.audit(sheet.assign(label=[label, *sheet.label[1:]]))


@pytest.mark.slow
def test_classes_that_a_spreadsheet_merges_are_refused(tmp_path):
    target = rows(["1.1", "1.10"], 20, 1)
    run = fit(tmp_path, rows(["1.1", "1.10"], 80, 0), target)
    with pytest.warns(UserWarning, match=r"'1.10' as '1.1'.*\.xlsx"):
        run.ask(rows=20, out="sheet.csv")
    sheet = read("sheet.csv")
    sheet["label"] = target.label[sheet["id"].astype(int)].to_numpy()
    for name in "merged.csv", "merged.xlsx":
        with pytest.raises(ValueError, match=r"spreadsheet made of the class '1\.10'"):
            run.audit(through_excel(sheet, name))
    sheet.to_csv("kept.csv", index=False)
    assert run.audit("kept.csv").error == pytest.approx(true_error(run, target))
    ones = sheet[sheet.label == "1.1"]
    ones.assign(label="'1.1").to_csv("marked.csv", index=False)
    assert run.audit("marked.csv") == run.audit(ones) == run.audit("kept.csv")


def test_excel_opens_the_sheet_as_utf_8(sheet):
    assert Path("sheet.csv").read_bytes().startswith(b"\xef\xbb\xbfid,label,") and "Zoë" in set(sheet["id"])


def test_a_workbook_has_text_cells_and_audits(run, fitted, cli):
    cli(f"ask run --rows {len(IDS)} --out sheet.xlsx")
    book, truth = openpyxl.load_workbook("sheet.xlsx"), fitted[1].set_index("x0").label
    for name, label, x0, *_ in book.active.iter_rows(min_row=2):
        assert (name.data_type, name.number_format, label.number_format) == ("s", "@", "@")
        label.value = truth[x0.value]
    assert {cell.value for cell in book.active["A"]} > set(IDS[:-1])
    book.save("sheet.xlsx")
    assert run.audit("sheet.xlsx").error == pytest.approx(true_error(run, fitted[1]))


def test_a_sheet_of_the_release_is_audited_after_excel():
    released = Path(__file__).parent / "released/0.2.0"
    first, second = (runs.load(shutil.copytree(released / "audited", name)) for name in "ab")
    result = first.audit(released / "second_sheet.csv")
    assert result.rows == 50 and result == second.audit(
        through_excel(read(released / "second_sheet.csv"), "s.xlsx")
    )


def test_the_batch_is_known_under_a_header_in_words(run, sheet):
    renamed = sheet.assign(torchrda_batch="batch-0").rename(columns={"torchrda_batch": "Torchrda Batch"})
    with pytest.raises(ValueError, match="did not draw these rows"):
        run.audit(renamed)


def test_a_sheet_without_spare_ids_is_audited(run, fitted, sheet):
    sheet.drop(columns="torchrda_id", errors="ignore").to_csv("plain.csv", index=False)
    assert run.audit("plain.csv").error == pytest.approx(true_error(run, fitted[1]))


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [[*x, "TRUE" if row else "answer"] for row, x in enumerate(lines)],
        lambda lines: [*lines[:-1], [*lines[-1], "TRUE"]],
        lambda lines: [*lines[:-1], [*lines[-1][:2], "1", *lines[-1][3:]]],
        lambda lines: [["Ask Jo about the third row"], *lines],
    ],
    ids=["a new column", "no column", "a feature", "a title"],
)
def test_a_sheet_in_which_anything_was_typed_is_never_overwritten(run, edit):
    run.ask(rows=5, out="sheet.csv")
    with Path("sheet.csv").open(encoding="utf-8", newline="") as file:
        lines = edit(list(csv.reader(file)))
    with Path("sheet.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(lines)
    before = Path("sheet.csv").read_bytes()
    with pytest.raises(FileExistsError, match="never overwritten"):
        run.ask(rows=5, out="sheet.csv")
    assert Path("sheet.csv").read_bytes() == before


def test_an_untouched_sheet_is_replaced_but_no_workbook_with_a_note(run, fitted):
    for name in "sheet.csv", "sheet.xlsx":
        run.ask(fitted[1][:20], rows=5, out=name)
        run.ask(rows=7, out=name)
    assert len(read("sheet.csv")) == len(pd.read_excel("sheet.xlsx")) == 7
    book = openpyxl.load_workbook("sheet.xlsx")
    book.create_sheet("mine")["A1"] = "TRUE"
    book.save("sheet.xlsx")
    with pytest.raises(FileExistsError, match="never overwritten"):
        run.ask(out="sheet.xlsx")


@pytest.mark.slow
@pytest.mark.parametrize("time", ["", " 23:59:59"])
def test_the_sheet_shows_the_first_and_the_last_date(tmp_path, time):
    dates = [*(day + time for day in ("9999-12-31", "0001-01-01", "2024-02-29", "1969-12-31")), ""]
    source, target = (rows(["a", "b"], count, count).assign(until=dates * (count // 5)) for count in (80, 20))
    sheet = fit(tmp_path, source, target).ask(rows=20, out="sheet.csv")
    assert list(read("sheet.csv").until) == list(target.until[sheet["id"].astype(int)])


def weighed(count, seed, unit):
    size = np.random.default_rng(seed).integers(4, size=count)
    words = np.array(["tiny", "small", "big", "huge"])[size]
    table = pd.DataFrame({"text": [f"a {word} box {seed}{row}" for row, word in enumerate(words)]})
    return table.assign(
        size=size + (seed + np.arange(count)) / 997 + seed / 1e5, label=[f"{9 + x}000{unit}" for x in size]
    )


@pytest.mark.slow
@pytest.mark.parametrize("config", ["table", "text"])
def test_labels_in_another_unit_are_refused(tmp_path, config):
    unread, target = "text" if config == "table" else "size", weighed(20, 1, " g")
    source = weighed(80, 0, " g").drop(columns=unread)
    fit(tmp_path, source, target.drop(columns=unread), config, task="regression")
    sheet = (run := runs.load("run")).ask(rows=12)
    grams = target.label[sheet["id"].astype(int)].to_numpy()
    kilos = sheet.assign(label=[x.replace("000 g", " kg") for x in grams])
    kilos.to_csv("kilos.csv", index=False)
    kilos[["text" if config == "text" else "size", "label"]].to_csv("rows.csv", index=False)
    beside = sheet.assign(label=kilos.label.str[:-3], label_unit="kg")
    for use in (
        lambda: run.audit(kilos),
        lambda: run.audit(beside),
        lambda: refit(run, "kilos.csv"),
        lambda: refit(run, "rows.csv"),
    ):
        with pytest.raises(ValueError, match=r"the unit 'kg' .* but the unit 'g'"):
            use()
    assert set(sheet.label_unit) == {"g"}
    result = run.audit(sheet.assign(label=grams))
    assert result.error < 1000 and result == run.audit(sheet.assign(label=[int(x[:-2]) for x in grams]))


def test_a_table_of_the_release_knows_its_unit():
    released = Path(__file__).parent / "released/0.2.0"
    run = runs.load(shutil.copytree(released / "regression", "run"))
    with pytest.raises(ValueError, match=r"the unit 'kg' .* but no unit"):
        run.audit(run.ask(released / "rents_target.csv", rows=5).assign(label="12 kg"))


@pytest.mark.slow
@pytest.mark.parametrize("purpose", ["audit", "training"])
def test_the_command_that_ask_names_runs(run, fitted, cli, purpose):
    command = cli(f"ask run --rows 12 --purpose {purpose}").out.partition("Then run: torchrda ")[2]
    read("sheet.csv").assign(label="007").to_csv("sheet.csv", index=False)
    cli(command)


@pytest.mark.slow
def test_a_percentage_that_a_workbook_made_a_fraction_is_refused(tmp_path):
    source, target = (weighed(count, count, "%").drop(columns="text") for count in (80, 20))
    run = fit(tmp_path, source, target, task="regression")
    sheet = run.ask(rows=12)
    sheet.assign(label=90.5).to_excel("sheet.xlsx", index=False)
    with pytest.raises(ValueError, match=r"no unit .* but the unit '%'"):
        run.audit("sheet.xlsx")
    assert run.audit(sheet.assign(label="9050")) == run.audit(sheet.assign(label="9050%"))


@pytest.mark.slow
def test_points_between_semicolons_may_be_thousands(tmp_path):
    source, target = (weighed(count, count, "").drop(columns="text") for count in (80, 20))
    run = fit(tmp_path, source, target, task="regression")
    (sheet := run.ask(rows=12)).assign(label="12.000").to_csv("sheet.csv", sep=";", index=False)
    with pytest.raises(ValueError, match="a fraction or thousands"):
        run.audit("sheet.csv")
    assert run.audit("sheet.csv", decimal=",") == run.audit(sheet.assign(label=12000))
