"""An audit draws no row that trained its model, and draws for that model alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchrda import runs

pytestmark = pytest.mark.slow

QUICK = {"trainer.max_steps": 5}
WORDS = np.array([f"word{index}" for index in range(60)])


def reviews(rows, seed):
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    lines = ([" ".join(rng.choice(WORDS, 6)) for _ in range(rows)] for _ in range(2))
    texts = [f"{a}\n\n{['Bad', 'Good'][y]}.  {b}" for a, b, y in zip(*lines, labels, strict=True)]
    return pd.DataFrame({"text": texts, "label": labels})


def readings(rows, seed):
    labels = np.arange(rows) % 2
    values = np.random.default_rng(seed).normal(size=(rows, 5)) + labels[:, None]
    return pd.DataFrame(values, columns=list("abcde")).assign(label=labels)


def fit(config, out, **settings):
    if not Path("source.csv").exists():
        make = reviews if config == "text" else readings
        make(120, 0).to_csv("source.csv", index=False)
        make(100, 1).drop(columns="label").to_csv("target.csv", index=False)
    files = {"data.source": "source.csv", "data.target": "target.csv"}
    return runs.fit(config, files | QUICK | settings, out=out, overwrite=True)


def filled(sheet):
    return sheet.assign(label=sheet["id"].astype(int) % 2)


def drawable(run, batch=None):
    with pytest.warns(UserWarning, match="were left to ask"):
        return set(run.ask(batch, rows=1000)["id"])


EDITS = {
    "three columns": ("text", lambda sheet: sheet[["id", "text", "label"]]),
    "no ids, in capitals": ("text", lambda sheet: sheet[["label"]].assign(text=sheet.text.str.upper())),
    "cut short": ("text", lambda sheet: sheet[["id", "label"]].assign(text=sheet.text.str[:20])),
    "rounded, no ids": ("table", lambda sheet: sheet[[*"abcde", "label"]].round(1)),
    "a column filled in, no ids": ("table", lambda sheet: sheet[[*"abcde", "label"]].assign(e=0.0)),
    "half the text, no ids": ("text", lambda sheet: sheet[["label"]].assign(text=sheet.text.str[:50])),
}


@pytest.mark.parametrize("config, edit", EDITS.values(), ids=EDITS)
def test_a_row_that_trained_is_not_drawn_however_its_sheet_was_edited(config, edit):
    sheet = filled(fit(config, "first", **{"model.source_only": True}).ask(rows=30))
    edit(sheet).to_csv("sheet.csv", index=False)
    run = fit(config, "second", **{"data.labelled_target": "sheet.csv"})
    others = set(map(str, range(100))) - set(sheet["id"])
    assert others >= (found := drawable(run)) and len(found) > 65
    # In another order the rows are another batch, with other ids.
    backwards = pd.read_csv("target.csv", dtype=str)[::-1]
    assert not {str(99 - int(each)) for each in drawable(run, backwards)} & set(sheet["id"])


@pytest.mark.parametrize("name", ["label", "sentiment"])
def test_nor_if_the_source_has_another_name_for_its_labels(name):
    reviews(120, 0).rename(columns={"label": "sentiment"}).to_csv("source.csv", index=False)
    reviews(100, 1).drop(columns="label").to_csv("target.csv", index=False)
    sheet = filled(fit("text", "first", **{"data.label": "sentiment"}).ask(rows=30))
    cut = sheet[["id", "label"]].assign(text=sheet.text.str[:20])
    cut.rename(columns={"label": name}).to_csv("sheet.csv", index=False)
    run = fit("text", "second", **{"data.label": "sentiment", "data.labelled_target": "sheet.csv"})
    assert not drawable(run) & set(sheet["id"])


def test_nor_is_it_drawn_from_a_batch_that_was_not_the_target():
    april = reviews(50, 2).drop(columns="label")
    sheet = filled(fit("text", "first", **{"model.source_only": True}).ask(april, rows=20))
    sheet[["text", "label"]].to_csv("sheet.csv", index=False)
    run = fit("text", "second", **{"data.labelled_target": "sheet.csv"})
    assert drawable(run, april) == set(map(str, range(50))) - set(sheet["id"])


def test_labelled_rows_from_elsewhere_take_no_row_from_the_audit():
    readings(40, 2).to_csv("others.csv", index=False)
    assert len(drawable(fit("table", "run", **{"data.labelled_target": "others.csv"}))) == 100
    readings(40, 2).assign(id=range(40)).to_csv("others.csv", index=False)  # two exports, numbered alike
    assert len(drawable(fit("table", "run", **{"data.labelled_target": "others.csv"}))) == 100


def test_nor_do_they_where_one_column_is_much_larger_than_the_others():
    for seed, name in enumerate(["source", "target", "others"]):
        table = readings(100, seed).assign(a=10_000 * (np.arange(100) % 3))
        np.savez(f"{name}.npz", X=table[[*"abcde"]], y=table.label)
    files = {"data.source": "source.npz", "data.target": "target.npz", "data.labelled_target": "others.npz"}
    assert len(drawable(runs.fit("features", files | QUICK))) == 100


def test_rows_of_a_class_that_is_not_learnt_did_not_train_and_can_be_drawn():
    readings(120, 0).assign(label=lambda x: x.label.mask(x.index < 3, 2)).to_csv("source.csv", index=False)
    readings(100, 1).drop(columns="label").to_csv("target.csv", index=False)
    sheet = fit("table", "first").ask(rows=20)
    sheet.assign(label=[0, 1] * 4 + [2] * 12).to_csv("sheet.csv", index=False)
    with pytest.warns(UserWarning, match="12 rows of .* were left out"):
        assert len(drawable(fit("table", "second", **{"data.labelled_target": "sheet.csv"}))) == 92


@pytest.mark.parametrize("name", ["v1.ckpt", "model.ckpt"])
def test_a_verdict_never_enters_another_models_metrics(name):
    shutil.copy(fit("table", "old").folder / "model.ckpt", "old.ckpt")
    before = (fit("table", "run", seed=1).folder / "metrics.json").read_bytes()
    guest = runs.load(shutil.copy("old.ckpt", f"run/{name}"))
    assert guest.audit(filled(guest.ask()), tolerance=0.9).verdict == "holds"
    assert Path("run/metrics.json").read_bytes() == before
    with pytest.raises(FileNotFoundError, match="of this model"):
        _ = guest.metrics


def test_a_retrained_model_draws_independently_of_the_first():
    """One seed for both, on nearly the same rows, would give nearly the same places."""
    readings(120, 0).to_csv("source.csv", index=False)
    readings(4000, 1).drop(columns="label").to_csv("target.csv", index=False)
    first = filled(fit("table", "first").ask(rows=200))
    first[:1].to_csv("sheet.csv", index=False)
    second = fit("table", "second", **{"data.labelled_target": "sheet.csv"}).ask(rows=200)
    gaps = np.abs(second["id"].to_numpy(int)[:, None] - first["id"].to_numpy(int)).min(1)
    assert (gaps <= 1).mean() < 0.27  # by chance it is 0.14 ± 0.025


def test_a_run_that_was_overwritten_since_it_was_opened_is_refused():
    old = fit("table", "run")
    sheet = filled(old.ask())
    shutil.copy("run/audits.json", "old.json")
    new = fit("table", "run", seed=1)
    for call in old.ask, lambda: old.ask(purpose="training"), lambda: old.audit(sheet):
        with pytest.raises(ValueError, match="overwritten"):
            call()
    assert not Path("run/audits.json").exists()

    new.audit(filled(new.ask()))
    assert old.adapt("target.csv", out="later").metrics["history"][0]["audit"] is None
    assert (
        json.loads(Path("run/audits.json").read_text())["model"]
        != json.loads(Path("old.json").read_text())["model"]
    )
    shutil.copy("old.json", "run/audits.json")
    with pytest.raises(ValueError, match="another model"):
        new.audit(sheet)
