"""Each test tries one way to work a source row out of what a run stores of its model."""

import base64
import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from PIL import Image
from scipy import ndimage, sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.datasets import dump_svmlight_file

from torchrda import runs
from torchrda.encoders.building import build_encoder
from torchrda.lightning import DomainDataModule
from torchrda.report import ReportData, render_report

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REGRESSION = {"data.task": "regression"}


def leaves(saved, path=""):
    if isinstance(saved, dict | list | tuple):
        for name, each in saved.items() if isinstance(saved, dict) else enumerate(saved):
            yield from leaves(each, f"{path}.{name}")
    else:
        yield path, saved


class Stored(dict):
    """All that a checkpoint holds, by path."""

    def __init__(self, path="run/model.ckpt"):
        super().__init__(leaves(torch.load(path)))

    def each(self, ending):
        return [
            x.double().numpy() for path, x in self.items() if path.endswith(ending) and torch.is_tensor(x)
        ]

    def one(self, ending):
        return self.each(ending)[0]

    def numbers(self):
        found = [torch.tensor([x for x in self.values() if isinstance(x, float)], dtype=torch.float64)]
        found += [x.flatten() for x in self.values() if torch.is_tensor(x) and x.is_floating_point()]
        return torch.cat(found).numpy()

    def covariance(self):
        axes, means, sizes = (self.one(f"summary.{name}") for name in ("axes", "means", "sizes"))
        return axes.T @ axes + np.cov(means.T, aweights=sizes, bias=True)


def save(name, rows, labels):
    if isinstance(rows, pd.DataFrame):
        rows.assign(label=labels).to_csv(path := f"{name}.csv", index=False)
    elif sparse.issparse(rows):
        dump_svmlight_file(rows, labels, path := f"{name}.svmlight")
    else:
        np.savez(path := f"{name}.npz", X=rows, y=labels)
    return path


def fit(rows, labels, target=None, **settings):
    """With no `target`, the source-only model."""
    config = "features" if not isinstance(rows, pd.DataFrame) else "text" if "text" in rows else "table"
    files = dict.fromkeys(("data.source", "data.target"), save("source", rows, labels))
    if target is not None:
        files["data.target"] = save("target", target, labels[: target.shape[0]])
    quick = {"trainer.max_steps": 2, "model.source_only": target is None}
    runs.fit(config, files | quick | settings, out="run")
    return Stored()


def training(labels, task="classification"):
    """The places of the rows that are not held out."""
    places = np.arange(len(labels), dtype=float)[:, None]
    return np.array(DomainDataModule((places, labels), places, task=task).source.inputs)[:, 0].astype(int)


def likeness(guesses, row):
    """The largest cosine between any guess and the row, which is near 1 where one recovers it."""
    guesses = np.atleast_2d(guesses)
    return np.max(abs(guesses @ row) / (np.linalg.norm(guesses, axis=1) + 1e-9)) / np.linalg.norm(row)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def named(rows):
    return pd.DataFrame(rows, columns=[f"c{place:02}" for place in range(rows.shape[1])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "usual", "own", "count"),
    [
        (np.asarray, 0, 7, 1),
        (np.asarray, 0, 7, 4),
        (np.asarray, noise(400), 24, 1),
        (sparse.csr_matrix, 0, 7, 1),
        (sparse.csr_matrix, 3, 0, 2),
        (named, 0, 7, 1),
    ],
    ids=["one", "four", "far", "sparse", "gap", "table"],
)
def test_a_column_that_few_rows_set_apart_does_not_give_them_away(form, usual, own, count):
    """Its covariance with the other columns is their mean."""
    rows, labels = noise(400, 41, seed=1), np.arange(400) % 2
    rows[:, 40], marked = usual, training(labels)[:count]
    rows[marked, 40] = own
    covariance = fit(form(rows), labels).covariance()
    assert likeness(covariance[:, :40], rows[marked, :40].mean(0)) < 0.65


@pytest.mark.slow
def test_nor_does_it_in_the_components_of_either_model():
    """Projected on the axes and back, the column would become its row."""
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    rows, marked = (rng.random((160, 1500)) < 0.09).astype(float), training(labels)[0]
    rows[:, 0] = np.arange(160) == marked
    source, target = sparse.csr_matrix(rows[:80]), sparse.csr_matrix(rows[80:])
    stored = fit(source, labels, target, **{"model.geometry": "counts"})
    assert len(stored.each("components.columns")) == 2
    assert not [columns for columns in stored.each(".columns") if 0 in columns]
    assert not any(scale[0] for scale in stored.each("components.scale"))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("encoded", [False, True], ids=["table", "one-hot"])
def test_the_rows_of_a_rare_category_do_not_show_as_those_of_no_other(encoded, count):
    rows, labels = noise(400, 40), np.arange(400) % 2
    wards, marked = np.random.default_rng(1).choice(["east", "north", "south"], 400), training(labels)[:count]
    wards[marked] = "west"
    table = named(rows).assign(ward=wards)
    covariance = fit(pd.get_dummies(table).to_numpy(float) if encoded else table, labels).covariance()
    assert likeness(covariance[40:43, :40].sum(0), rows[marked].mean(0)) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("where", ["column", "label"])
def test_a_regression_does_not_show_its_one_extreme_row(where):
    rows, labels = noise(300, 41), noise(300, seed=1)
    marked = training(labels, "regression")[0]
    rows[:, 40], labels[marked] = 0, 5000
    rows[marked, 40] = 9 * (where == "column")
    stored = fit(rows, labels, **REGRESSION)
    basis, whitening = stored.one("body.basis"), stored.one("head.whitening")
    slopes = basis @ whitening @ stored.one("head.weight")
    covariance = basis @ np.linalg.inv(whitening @ whitening.T) @ basis.T
    left_out = basis @ stored.one("head.mean")  # the mean of the rows that count, less that of all
    guesses = np.vstack([slopes, covariance, left_out])[:, :40], stored.covariance()[:, :40]
    assert likeness(np.vstack(guesses), rows[marked, :40]) < 0.75  # a mean of five rows has about 0.45
    assert next(x for path, x in stored.items() if path.endswith("max_loss")) < 3


@pytest.mark.slow
def test_a_regression_on_a_handful_of_rows_is_refused():
    with pytest.raises(ValueError, match=r"Only 6 source rows.*LambdaShiftRegressor"):
        fit(noise(8, 2), noise(8, seed=1), **REGRESSION)


@pytest.mark.slow
def test_a_row_far_from_all_others_is_no_axis():
    rows, labels = noise(200, 60), np.arange(200) % 2
    rows[marked := training(labels)[0]] = 7 * np.sign(noise(60, seed=1))
    stored = fit(rows, labels, **{"model.geometry": "table"})
    axes = stored.one("summary.axes"), stored.one("profile.axes").T, stored.one("components.basis").T
    assert likeness(np.vstack(axes), rows[marked]) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_with_fewer_rows_than_columns_the_axes_do_not_span_the_rows(task):
    """Else whoever knows some of a row's values can solve for the others."""
    rows, labels = noise(80, 200), noise(80, seed=1) if task == "regression" else np.arange(80) % 2
    stored = fit(rows, labels, **REGRESSION if task == "regression" else {"model.geometry": "embedding"})
    trained, summary = rows[training(labels, task)], [stored.one(f"summary.{x}") for x in ("axes", "means")]
    for span in np.vstack(summary)[:, :200], stored.one(".basis").T / stored.one(".scale"):
        span = np.vstack([span, trained.mean(0)])
        guesses = np.linalg.lstsq(span[:, :120].T, trained[:, :120].T, rcond=1e-4)[0].T @ span[:, 120:]
        assert (guesses - trained[:, 120:]).std(1).min() > 0.1


@pytest.mark.slow
def test_nor_is_a_sparse_row_the_sparsest_vector_among_them():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2
    rows = (rng.random((80, 400)) < 0.12).astype(float)
    stored = fit(sparse.csr_matrix(rows), labels)
    span = np.vstack([stored.one("summary.axes"), stored.one("summary.means")])
    span = span[np.linalg.norm(span, axis=1) > 0.01].T
    rows, (width, count) = rows[:, stored.one("summary.columns").astype(int)], span.shape
    limits = sparse.bmat([[span, -sparse.eye(width)], [-span, -sparse.eye(width)]])
    for pair in np.argwhere(np.triu(rows[training(labels)].T @ rows[training(labels)], 1) == 1)[:3]:
        fixed = np.c_[span[pair], np.zeros((2, width))]
        cost = np.r_[np.zeros(count), np.ones(width)]
        found = linprog(cost, limits, np.zeros(2 * width), fixed, [1, 1], bounds=(None, None))
        assert not found.success or likeness(rows, span @ found.x[:count]) < 0.9


@pytest.mark.slow
def test_a_groups_mean_does_not_tell_which_words_share_a_text():
    """Each text's weights have a factor of its own, by which its words could be picked from a mean."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    words = np.array([f"w{place}" for place in range(300)])
    texts = [" ".join(rng.choice(words, rng.integers(10, 30), replace=False)) for _ in labels]
    stored = fit(pd.DataFrame({"text": texts}), labels)
    terms, idf = (np.array(torch.load("run/model.ckpt")["encoder"][name]) for name in ("terms", "idf"))
    columns = stored.one("summary.columns").astype(int)
    for mean in stored.one("summary.means") / idf[columns]:
        factors, counts = np.unique(mean[mean > 1e-6].round(7), return_counts=True)
        assert counts.max() < 5, terms[columns][mean.round(7) == factors[counts.argmax()]]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("form", [np.asarray, named], ids=["features", "table"])
def test_no_range_limit_or_quantile_is_a_rows_value(form, task):
    rows = np.exp(noise(300, 3)) + 1000 * np.arange(1, 4)
    labels = noise(300, seed=1) if task == "regression" else np.arange(300) % 2
    rows[::2, 1], rows[training(labels, task)[0], 2] = 2000, 987_654
    settings = REGRESSION if task == "regression" else {"model.geometry": "table"}
    numbers = fit(form(rows), labels, **settings).numbers()
    ends = np.sort(rows[training(labels, task)], 0)[[0, -2, -1]]
    assert abs(numbers[:, None] - ends[ends != 2000]).min() > 1e-3


@pytest.mark.slow
def test_landmarks_share_no_row_and_leave_none_over():
    """Means that share rows can be solved for them, and all rows add up to 0 in the components."""
    rows = noise(402, 2)
    labels = (np.hypot(*rows.T) > 1.2).astype(int)
    landmarks = fit(rows, labels, **{"model.geometry": "table"}).one("kernel.landmarks")
    trained = runs.load("run").predictor.body.components(torch.tensor(rows[training(labels)]).float())
    assert len(trained) - 5 * len(landmarks) == 1
    assert cdist(trained, -5 * landmarks.sum(0, keepdims=True)).min() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_peak_of_the_trees_is_no_row_of_a_rare_class_or_with_an_extreme_label(task):
    rows = noise(1200, 30)
    labels = np.floor(2 * rows[:, 0]) % 2 + (task == "regression") * 0.2 * noise(1200, seed=2)
    marked = training(labels, "regression")[: 5 if task == "classification" else 1]
    labels[marked] = 2 if task == "classification" else 15
    fit(named(rows), labels if task == "regression" else labels.astype(int), **{"data.task": task})
    trees, guesses = runs.load("run").predictor.flexible.trees, torch.tensor(noise(20, 30, seed=1)).float()
    for column in [*range(30)] * 3:  # climb, one column at a time
        tried = guesses[:, None].repeat(1, 25, 1)
        tried[..., column] = torch.linspace(-2.4, 2.4, 25)
        heights = trees(tried.flatten(0, 1))[:, -1].view(20, 25)
        peaks = (heights >= heights.amax(1, keepdim=True) - 1e-6).float()
        guesses[:, column] = (peaks * tried[..., column]).sum(1) / peaks.sum(1)
    found = max(likeness(guesses.numpy(), row) for row in rows[marked])
    assert found < 0.65


@pytest.mark.slow
def test_one_row_of_a_small_source_does_not_become_its_classs_prototype():
    rows, labels = noise(416, 30), np.r_[np.arange(380) % 2, [2] * 20, [0, 1] * 7, 2, 0]
    rows[:, :3] += 4 * np.eye(3)[labels]
    sources = [save("large", rows[:400], labels[:400]), save("small", rows[400:], labels[400:])]
    data = DomainDataModule(sources, sources[0])
    assert cdist(data.source.inputs, rows[[414]]).min() < 1e-4  # it trains
    weights = data._domains(True).source_weights()[data.labels(data.source) == 2]
    assert weights.max() <= weights.sum() / 5


@pytest.mark.slow
def test_no_centre_of_new_rows_is_one_of_them():
    kinds = np.arange(240) % 3
    rows, target = (9 * np.eye(12)[x] + noise(240, 12, seed=x.max()) for x in (kinds, np.arange(240) % 4))
    target[3:30:4] *= 1 + noise(7, 12, seed=9)
    stored = fit(rows, kinds, target, **{"model.unknown": "other", "model.geometry": "embedding"})
    lengths = np.linalg.norm(stored.one("novelty.centres"), axis=1)
    assert len(lengths) and lengths.max() < 0.999  # a single row has unit length


@pytest.mark.slow
def test_the_signals_encoder_keeps_no_rows_own_length():
    rows = noise(41, 1, 2000) * (np.arange(2000) < 1003 + 11 * np.arange(41)[:, None, None])
    assert build_encoder("signals", rows).spec()["length"] == 1200  # the median is 1223


@pytest.mark.slow
def test_the_map_has_no_point_for_a_single_source_row():
    fit(noise(60, 2), np.arange(60) % 2)
    rows = np.mgrid[:5, :6].reshape(2, -1).T.astype(float)
    metrics = runs.load("run").metrics
    page = render_report(ReportData(metrics=metrics, source_features=rows, target_features=rows[:2] - 1))
    drawing = base64.b64decode(re.search(r'id="map".*?base64,([^"]+)', page, re.DOTALL)[1]).decode()
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', drawing)[1])))
    red, _, blue, _ = np.asarray(picture.convert("RGBA"), int).transpose(2, 0, 1)
    assert 0 < ndimage.label(blue > red + 30)[1] <= len(rows) / 5


def content(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def assert_nowhere(words, values=()):
    """In no file of the run, of its export or of a run adapted from it, as text or as a number."""
    run = runs.load("run")
    run.export("run/model.onnx")
    run.adapt("target.csv", out="run_later")
    for path in filter(Path.is_file, Path().glob("run*/**/*")):
        found = content(path)
        assert not [word for word in [*words, *map(str, values)] if word.encode() in found], path
        for kind in "<f4", "<f8":
            assert not [x for x in values if np.array(x, kind).tobytes() in found], path
        if path.suffix == ".ckpt":
            assert not np.isclose(Stored(path).numbers()[:, None], values, rtol=1e-6).any()


@pytest.mark.slow
def test_no_file_holds_a_rare_category_or_an_extreme_value():
    labels = np.arange(300) % 2
    table = named(noise(300, 3) + labels[:, None]).assign(ward=np.resize(["x", "y", "z"], 300), dose=np.nan)
    target, rows = table[:60].assign(dose=1.0), training(labels)
    table.loc[rows[:2], "ward"], table.loc[rows[2], "ward"] = "leprosarium", "quarantine"
    table.loc[rows[3], "c00"], table.loc[rows[4:6], "c01"] = 6.54321, [876543.25, 7.65432]
    table.loc[rows[6:8], "dose"] = 123.4567, 234.5678
    fit(table, labels, target)
    assert_nowhere(["leprosarium", "quarantine"], [6.54321, 876543.25, 7.65432, 123.4567, 179.01225])


@pytest.mark.slow
def test_no_file_holds_a_rare_word():
    labels = np.arange(120) % 2
    texts = [
        f"a {['good', 'bad'][label]} {['book', 'film', 'play'][row % 3]}" for row, label in enumerate(labels)
    ]
    target = pd.DataFrame({"text": texts[:30]})
    for row in training(labels)[:2]:
        texts[row] += " by zebulon quixley"
    fit(pd.DataFrame({"text": texts}), labels, target)
    assert_nowhere(["zebulon", "quixley"])


class Stop(Callback):
    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step:
            raise InterruptedError


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_stopped_run_holds_no_row(task):
    rows, labels = noise(200, 7), noise(200, seed=1) if task == "regression" else np.arange(200) % 2
    stop = {"trainer.callbacks": [{"class_path": f"{__name__}.Stop"}], "checkpoint_every": 1}
    with pytest.raises(InterruptedError):
        fit(rows, labels, **{"data.task": task, "model.lam": 0.1, "model.geometry": "table"} | stop)
    stored = Stored(next(Path("run/unfinished").glob("*.ckpt")))
    assert not [path for path, x in stored.items() if torch.is_tensor(x) and x.ndim and len(x) > 50]
    assert not np.isin(rows.astype("f4"), stored.numbers()).any()
