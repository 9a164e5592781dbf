"""Runs on targets whose classes differ from the source's."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchrda import runs
from torchrda.bounds import Certificate
from torchrda.lightning import LambdaShiftModule

pytestmark = pytest.mark.slow

NAMES = np.array(["ant", "bee", "cat", "dog", "<eel>", "fox"])


def save(name, classes, seed, count=80):
    labels = np.repeat(classes, count)
    X = 8 * np.eye(16)[labels] + 0.3 * bool(seed) + np.random.default_rng(seed).normal(size=(len(labels), 16))
    np.savez(name, X=X, y=NAMES[labels])
    return NAMES[labels]


def fit(classes, **settings):
    save("source.npz", range(4), 0)
    truth, files = save("target.npz", classes, 1), {"data.source": "source.npz", "data.target": "target.npz"}
    return runs.fit("features", files | {"trainer.max_steps": 10} | settings, out="run"), truth


def codes(alarms):
    return [each["code"] for each in alarms]


def test_without_a_label_there_is_an_alarm_and_the_bound_counts_the_rows():
    run, _ = fit(range(6))
    metrics = run.metrics
    assert "new_classes" in codes(metrics["alarms"]) and metrics["new_rows"]["label"] is None
    assert set(pd.read_csv("run/predictions.csv").prediction) == set(NAMES[:4])
    assert metrics["oracle"]["bound_holds"] and metrics["bound"]["terms"]["unsupported"] > 0.3
    assert metrics["estimated_target_error"] == pytest.approx(1 / 3, abs=0.06)
    assert "Rows of no known class" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_later_batch_raises_the_alarm():
    run, _ = fit(range(4))
    save("same.npz", range(4), 2), save("other.npz", range(6), 3)
    assert "new_rows" not in run.metrics and not run.metrics["alarms"] + run.certify("same.npz").alarms
    assert "new_classes" in codes(runs.load("run").predict("other.npz").attrs["alarms"])


def test_with_a_label_from_the_fit_to_the_audit():
    run, truth = fit([0, 1, 2, 4, 5], **{"model.unknown": "other", "probabilities": True})
    metrics, written = run.metrics, pd.read_csv("run/predictions.csv")
    assert metrics["missing_classes"] == ["dog"] and "new_classes" not in codes(metrics["alarms"])
    assert (written.prediction == np.where(np.isin(truth, NAMES[:4]), truth, "other")).mean() > 0.95
    assert written.filter(like="probability_").sum(axis=1).round(4).eq(1).all()
    assert written.new_group[written.prediction != "other"].isna().all()
    assert {written.new_group[truth == name].mode()[0] for name in NAMES[4:]} == {1, 2}
    new = metrics["new_rows"]
    assert new["rows"] == (written.prediction == "other").sum() == sum(x["rows"] for x in new["groups"])
    assert metrics["oracle"]["harmonic_mean"] > 0.95 and metrics["estimated_target_error"] < 0.1
    assert metrics["bound"]["value"] > new["share"] and new["bound_on_others"] < metrics["bound"]["value"]
    assert Certificate.from_dict(metrics["bound"]).value == pytest.approx(metrics["bound"]["value"])

    run = runs.load("run")
    assert run.predict("target.npz").prediction.tolist() == written.prediction.tolist()
    assert LambdaShiftModule.load_from_checkpoint("run/model.ckpt").classes == [*NAMES[:4], "other"]
    sheet = run.ask(rows=40)
    with pytest.warns(UserWarning, match="'other' is right for those rows"):
        assert run.audit(sheet.assign(label=truth[sheet.id.astype(int)])).error < 0.1
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert page.count('id="new"') == 1 and "Group 2" in page and "<eel>" not in page

    save("all_new.npz", [4], 4)
    assert run.certify("all_new.npz").vacuous and run.certify("all_new.npz", rows="future").vacuous


def test_a_missing_class_is_no_weak_point(cli):
    fit([0, 1])
    printed = " ".join(cli("fit --config run/config.yaml --out again").out.split())
    assert "few or no rows of 'cat', 'dog'" in printed and "Weak point" not in printed


def test_a_shift_is_no_new_class_and_broken_rows_are_not_right():
    run, _ = fit(range(4))
    X = np.load("target.npz")["X"]
    assert "new_classes" not in codes(run.certify(X + 3 * np.eye(16)[10]).alarms)
    run = runs.fit("run/config.yaml", {"model.unknown": "other"}, out="labelled")
    X[::2, 10] = -999
    certificate = run.certify(X)
    assert "out_of_range" in codes(certificate.alarms) and certificate.estimate > 0.4


def test_text():
    rng = np.random.default_rng(0)
    for name, topics in ("source", NAMES[:3]), ("target", NAMES[:4]):
        labels = np.repeat(topics, 60)
        texts = [" ".join(f"{topic}{word}" for word in rng.integers(15, size=12)) for topic in labels]
        pd.DataFrame({"text": texts, "label": labels}).to_csv(f"{name}.csv", index=False)
    given = {"data.source": "source.csv", "data.target": "target.csv", "model.unknown": "other"}
    assert runs.fit("text", given, out="run").metrics["oracle"]["harmonic_mean"] > 0.95
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert " dog1" in page.split('id="new"')[1].split("</section>")[0]


REFUSED = {
    "frozen": "features.yaml --data.source source.npz --data.target target.npz --model.encoder mlp",
    "regression": "table.yaml --data.source source_prices.csv --data.target target_prices.csv "
    "--data.label price --data.task regression",
}


@pytest.mark.parametrize(("cause", "flags"), REFUSED.items())
def test_where_it_cannot_work_it_is_refused(flags, cause, files, cli):
    error = cli(f"fit --config {flags} --model.unknown other", status=2).err
    assert "--model.unknown" in error and cause in error


def test_the_pancreas_holds_something_new(real_data):
    folder = real_data("pancreas")
    run = runs.fit("features", {"data.source": folder / "xin.npz", "data.target": folder / "wang.npz"})
    assert "new_classes" in codes(run.metrics["alarms"]) and run.metrics["oracle"]["bound_holds"]
