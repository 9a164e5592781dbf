"""Tables of many columns, and the limit on classes."""

import numpy as np
import pandas as pd
import pytest

from torchrda.data import ReadOptions, cells, read_domain
from torchrda.data.labels import MAX_CLASSES, class_names
from torchrda.data.scores import read_scores
from torchrda.encoders.table import Table
from torchrda.estimators import LambdaShiftClassifier

OVER = f"{MAX_CLASSES + 1:,} classes, over the limit of {MAX_CLASSES:,}"


@pytest.fixture
def wide():
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((30, 300)) * 10.0 ** rng.integers(-12, 20, 300)
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    return pd.DataFrame(numbers, columns=[f"x{place:03}" for place in range(300)])


def test_a_wide_file_gives_back_every_digit_and_finds_its_odd_columns(wide, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BLOCK", 2000)
    table = wide.assign(label=[0, 1] * 15)
    table.insert(100, "serial", range(30))
    table.insert(200, "weight", [f"{row / 2} kg" for row in range(30)])
    table.to_csv(tmp_path / "wide.csv", index=False)
    with pytest.warns(UserWarning, match="'serial' only numbers"):
        domain = read_domain(tmp_path / "wide.csv", labelled=True)
    np.testing.assert_array_equal(domain.inputs, np.column_stack([np.arange(30) / 2, wide]))
    assert domain.schema["columns"]["weight"]["unit"] == "kg"


def test_a_wide_table_is_standardised_as_pandas_does_it(wide):
    expected = ((wide - wide.mean()) / wide.std(ddof=0)).fillna(0)
    found = Table.fit(wide.assign(constant=1.0, empty=np.nan)).encode(wide.iloc[:, ::-1])
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("missing", [[], ["-999", "1E5"]])
def test_plain_numbers_are_read_as_they_would_be_in_full(missing):
    """A space after a number changes nothing, except that it is no longer plain."""
    written = ["0", "-0", "007", "1.234", "0.123", "1234.567", "-999", "1E5", "2.5e-07", "1.500e3", "9" * 30]
    columns = {"plain": pd.Series(written), "spaced": pd.Series([f"{each} " for each in written])}
    plain, spaced = cells.read_cells(columns, ReadOptions(missing=missing))
    assert plain.is_plain() and not spaced.readings["plain"].any()
    for key in plain.readings.keys() - {"written", "plain"}:
        np.testing.assert_array_equal(plain.readings[key], spaced.readings[key], key)


def test_a_late_row_of_far_too_many_cells_is_named(tmp_path):
    (tmp_path / "table.csv").write_text("a,label\n" + "1,x\n" * 150 + "1," * 40 + "x\n")
    with pytest.raises(ValueError, match=r"Row 152 of .* has 41 cells"):
        read_domain(tmp_path / "table.csv", labelled=True)


def test_the_most_classes_are_taken_and_one_more_is_refused():
    assert len(class_names(np.arange(MAX_CLASSES))) == MAX_CLASSES
    with pytest.raises(ValueError, match=OVER):
        class_names(np.arange(MAX_CLASSES + 1))


def test_an_estimator_refuses_too_many_classes():
    labels = np.arange(3 * (MAX_CLASSES + 1)) // 3
    with pytest.raises(ValueError, match=OVER):
        LambdaShiftClassifier().fit(labels[:, None], labels)


def test_scores_of_too_many_classes_are_refused_unless_a_run_has_them_already():
    names = {f"probability_{label}": label for label in range(MAX_CLASSES + 1)}
    table = pd.DataFrame(np.eye(2, len(names)), columns=[*names]).assign(label=[0, 1])
    for source in (table, pd.DataFrame({"label": names.values()})):
        with pytest.raises(ValueError, match=OVER):
            read_scores(source, ReadOptions())
    assert read_scores(table, ReadOptions(), names)[1].argmax(1).tolist() == [0, 1]
