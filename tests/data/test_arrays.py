import csv

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from torchrda.data import read_domain
from torchrda.data.combining import align, concatenate
from torchrda.data.labels import class_names, label_indices
from torchrda.data.predictions import write_predictions

X = np.arange(12, dtype=np.float32).reshape(4, 3)
y = np.array([1, -1, 1, -1])


def test_npz_npy_and_objects_agree(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, y=y[:, None])
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "a.labels.npy", y)
    for what in (tmp_path / "a.npz", (X, y), (torch.tensor(X), y.tolist()), str(tmp_path / "a.npy")):
        domain = read_domain(what, labelled=True)
        part = domain.take(np.array([False, True, True, False]))
        np.testing.assert_array_equal(part.inputs, X[1:3])
        assert (part.ids.tolist(), part.labels.tolist()) == (["1", "2"], [-1, 1])
    assert isinstance(domain.inputs, np.memmap)
    assert domain.unlabelled().labels is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X}, "no y"),
        ({"data": X, "y": y}, "no X"),
        ({"X": X[:0], "y": y[:0]}, "empty"),
        ({"X": X[:, 0], "y": y}, "rows, features"),
        ({"X": np.where(X == 7, np.nan, X), "y": y}, "Row 2 .* NaN"),
        ({"X": X.astype(str), "y": y}, "must be numbers"),
        ({"X": X, "y": y[:3]}, "4 rows"),
        ({"X": X, "y": y.astype(object)}, "pickled"),
        ({"X": -X.reshape(4, 3, 1), "y": y}, "flatten"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_domain(tmp_path / "a.npz", labelled=True)


@pytest.mark.parametrize("name", ["a.npz", "a.npy"])
def test_damaged_files(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK nonsense")
    with pytest.raises(ValueError, match="damaged"):
        read_domain(tmp_path / name, labelled=False)


@pytest.mark.parametrize("labels", [y[:3], y.astype(object), np.full(4, np.nan)])
def test_unfit_labels_do_not_stop_a_target(tmp_path, labels):
    np.savez(tmp_path / "a.npz", X=X, y=labels)
    assert read_domain(tmp_path / "a.npz", labelled=False).labels is None


def test_domains_must_agree():
    source = read_domain((X, y), labelled=True)
    with pytest.raises(ValueError, match="differ in width"):
        align(source, read_domain(X[:, :2], labelled=False))
    with pytest.raises(ValueError, match=r"is features, but .* is text"):
        align(source, read_domain(["a text"], labelled=False))


def test_svmlight_stays_sparse_and_keeps_its_indices(tmp_path):
    (tmp_path / "a.svmlight").write_bytes(b"\xef\xbb\xbf+1 0:2 3:1 # note\r\n\r\n-1\r\n")
    (tmp_path / "b.svmlight").write_text("1:5\n")
    source, target = (read_domain(tmp_path / f"{name}.svmlight", labelled=name == "a") for name in "ab")
    assert source.labels.tolist() == ["+1", "-1"]
    assert align(source, target).inputs.toarray().tolist() == [[0, 5, 0, 0]]
    assert concatenate([target, source]).inputs.toarray().tolist() == [[0, 5, 0, 0], [2, 0, 0, 1], [0] * 4]
    (tmp_path / "b.svmlight").write_text("1 2:x\n")
    with pytest.raises(ValueError, match="index:value"):
        read_domain(tmp_path / "b.svmlight", labelled=False)


def test_a_dataset_gives_its_inputs_without_their_labels():
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            torch.rand(1)
            return super().__getitem__(index)

    state = torch.get_rng_state()
    domain = read_domain(Noisy(torch.tensor(X), torch.tensor(y)), labelled=True)
    assert torch.equal(state, torch.get_rng_state())
    assert domain.labels.tolist() == y.tolist()
    assert torch.equal(concatenate([domain, domain.take([2])]).inputs[4], torch.tensor(X[2]))
    with pytest.raises(ValueError, match="no labels"):
        read_domain(TensorDataset(torch.tensor(X)), labelled=True)
    with pytest.raises(TypeError, match="Cannot read"):
        read_domain(3, labelled=False)


def test_classes():
    assert class_names(["10", "9", "9.0", "9", " b", "B", "B", "b."]) == ["9", "10", "B"]
    assert [type(name) for name in class_names(y)] == [int, int]
    assert label_indices(np.array([1.0, np.nan, 5]), ["0", "1"]).tolist() == [1, -1, -1]
    for labels, message in ((["a", "A"], "only the class"), (np.arange(99) / 7, "regression")):
        with pytest.raises(ValueError, match=message):
            class_names(labels)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    cells = {"=1+1": "'=1+1", "@x": "'@x", "-1+2": "'-1+2", " +A1": "' +A1", "-1": "-1", "+1.5e3": "+1.5e3"}
    cells |= {"007": "007", 'a,"b"\n': 'a,"b"\n'}
    write_predictions(
        tmp_path / "p.csv", {"=id": list(cells), "value": np.full(len(cells), -0.1, np.float32)}
    )
    with (tmp_path / "p.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=id", "value"], *([cell, "-0.1"] for cell in cells.values())]
    before = (tmp_path / "p.csv").read_bytes()
    with pytest.raises(ValueError, match="shorter"):
        write_predictions(tmp_path / "p.csv", {"a": [1, 2], "b": [1]})
    assert (tmp_path / "p.csv").read_bytes() == before


@pytest.mark.parametrize("dtype", ["string", "object", "Int64", "boolean", "category"])
def test_rows_whose_label_is_na_are_left_out(dtype):
    values = {"Int64": [1, pd.NA, 0], "boolean": [True, pd.NA, False]}.get(dtype, ["a", pd.NA, "b"])
    with pytest.warns(UserWarning, match="1 rows .* no label"):
        domain = read_domain((np.eye(3), pd.Series(values, dtype=dtype)), labelled=True)
    assert domain.ids.tolist() == ["0", "2"] and domain.labels.tolist() == values[::2]
