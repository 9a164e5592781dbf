"""When a run distrusts its own bound; groups; and rows that it has seen."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchrda import runs
from torchrda.lightning import DomainDataModule

pytestmark = pytest.mark.slow

FIT = "fit -c table --data.source source.csv --data.target target.csv --trainer.max_steps 10 --out run"


def codes(alarms):
    return {each["code"] for each in alarms}


def table(rows, seed, share=0.5, gap=4.0):
    """Only `x` tells the classes apart. The other columns rise and fall together."""
    rng = np.random.default_rng(seed)
    labels, common = rng.random(rows) < share, rng.normal(size=(rows, 1))
    others = pd.DataFrame(3 + 0.2 * common + 0.05 * rng.normal(size=(rows, 4)), columns=["pH", "b", "c", "d"])
    return others.assign(x=gap * labels + rng.normal(size=rows), label=np.where(labels, "ill", "well"))


def shuffled(rows):
    return rows.apply(np.random.default_rng(0).permutation)


def fit(source, target, **settings):
    source.to_csv("source.csv", index=False)
    target.to_csv("target.csv", index=False)
    files = {"data.source": "source.csv", "data.target": "target.csv", "trainer.max_steps": 10}
    return runs.fit("table", files | settings, out="run", overwrite=True)


def test_broken_batches_raise_alarms_and_sound_ones_do_not(cli):
    run, batch = fit(table(1200, 0), table(500, 1)), table(500, 2)
    assert run.metrics["alarms"] == []
    for sound in batch, batch[:1], batch[:8], table(500, 3, share=0.9):
        assert not run.certify(sound).alarms
    assert codes(run.certify(shuffled(batch)).alarms) == {"columns_do_not_fit"}
    batch.assign(pH=batch.pH / 10).to_csv("new.csv", index=False)
    (alarm,) = run.predict("new.csv").attrs["alarms"]
    assert alarm["code"] == "out_of_range" and "'pH'" in alarm["text"]
    assert "ALARM" in cli("predict run new.csv").out
    assert "--ignore-alarms" in cli("certify run new.csv --tolerance 0.9", status=1).out
    assert "ALARM" in cli("certify run new.csv --tolerance 0.9 --ignore-alarms").out
    cli("certify run new.csv --tolerance 0.01 --ignore-alarms", status=1)
    assert "ALARM" in cli(f"{FIT} --data.target new.csv --overwrite").out
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "out_of_range" in codes(runs.load("run").metrics["alarms"])
    assert "The error is at most" not in page and 'id="alarms"' in page


def test_a_weak_model_is_named_and_distrusted_once_the_rows_move():
    run = fit(table(2000, 0, share=0.15, gap=0.7), table(1000, 1, share=0.15, gap=0.7))
    assert run.metrics["alarms"] == []
    held_out = run.metrics["held_out"]
    assert held_out["classes"][0]["recall"]["value"] < 0.2 and held_out["guess_error"] == pytest.approx(
        0.15, abs=0.05
    )
    assert "the model finds only" in Path("run/report.html").read_text(encoding="utf-8")
    moved = table(1000, 2, share=0.6, gap=0.7)
    moved[["pH", "b", "c", "d"]] += 0.15
    assert run.certify(moved).value > 0.6  # new shares explain the margins, so the bound covers them
    hidden = run.certify(moved.assign(x=moved.x - 0.8))
    assert hidden.value < 0.6 and "weak_model" in codes(hidden.alarms)


def test_predictions_that_move_with_the_columns_and_a_small_batch_of_them(cli):
    run, batch = fit(table(2000, 0), table(1000, 1)), table(1000, 2, share=0.95)
    batch[["pH", "b", "c", "d"]] += 0.15
    assert codes(run.certify(batch).alarms) == {"predictions_moved"}
    batch[batch.label == "ill"][:14].to_csv("few.csv", index=False)
    assert codes(run.certify("few.csv").alarms) == {"too_few_rows"}
    assert "undecided" in cli("certify run few.csv --tolerance 0.9", status=1).out
    target = table(
        1000, 1, share=0.3
    )  # the source-only model contradicts most answers, which the bound shows
    run = fit(table(2000, 0, share=0.3), target.assign(x=target.x + 6), **{"model.alignment": "always"})
    assert run.metrics["bound"]["value"] > 0.7


def test_red_against_white_wine(real_data, cli):
    kinds = [
        pd.read_csv(real_data("wine") / f"winequality-{x}.csv", sep=";").assign(label=x)
        for x in ("red", "white")
    ]
    wine = pd.concat([each.sample(1599, random_state=0) for each in kinds]).sample(frac=1, random_state=0)
    fit(wine[:1800], wine[1800:2500])
    batch = wine[2500:].drop(columns="label")
    for rows, status in (batch, 0), (batch.assign(pH=batch.pH * 0.1), 1), (shuffled(batch), 1):
        rows.to_csv("new.csv", index=False)
        assert ("ALARM" in cli("certify run new.csv --tolerance 0.35", status=status).out) == status


def subjects(seed):
    """60 subjects of 20 rows. A model can learn each subject's label by heart."""
    rng, subject = np.random.default_rng(seed), np.arange(1200) // 20
    labels, centres = np.arange(60) % 2, rng.normal(size=(60, 40))
    centres[:, 0] += 2 * labels
    return {
        "X": centres[subject] + 0.3 * rng.normal(size=(1200, 40)),
        "y": labels[subject],
        "groups": subject + 60 * seed,
    }


def test_subjects_raise_an_alarm_until_they_are_named():
    source, target = (
        pd.DataFrame(x["X"]).add_prefix("c").assign(label=x["y"]) for x in map(subjects, (0, 1))
    )
    run = fit(source, target)
    assert "near_duplicates" in codes(run.metrics["alarms"]) and run.metrics["source_error"] < 0.1
    assert "near_duplicates" in codes(run.certify(target[:50]).alarms)
    names = [f"p{each}" for each in subjects(0)["groups"]]
    run = fit(source.assign(Patient=names), target.assign(patient=names), **{"data.group": "patient"})
    assert "near_duplicates" not in codes(run.metrics["alarms"]) and run.metrics["oracle"]["bound_holds"]
    assert (
        "15 held-out groups" in run.metrics["bound"]["assumption"]
        and "patient" not in run.predictor.encoder.numbers
    )
    assert runs.load("run").certify(target).value == pytest.approx(run.metrics["bound"]["value"])
    with pytest.raises(ValueError, match="no column 'subject'"):
        fit(source, target, **{"data.group": "subject"})


def test_the_groups_of_an_archive_are_held_out_whole():
    np.savez("source.npz", **subjects(0))
    np.savez("more.npz", **subjects(1))
    data = DomainDataModule(["source.npz", "more.npz"], subjects(2)["X"])
    assert len(set(data.held_out.groups)) == 30 and not set(data.held_out.groups) & set(data.source.groups)


def test_future_rows_must_be_new(cli):
    source, target, new = table(400, 0), table(200, 1), table(200, 2)
    run = fit(source, target)
    for seen in source, target[::-1], pd.concat([new, source[:3]]):
        with pytest.raises(ValueError, match="already seen"):
            run.certify(seen, rows="future")
    assert run.certify(new, rows="future").rows == "future"
    assert "already seen" in cli("certify run target.csv --future", status=2).err
    coarse = [each.round() for each in (source, target, new)]  # such rows recur by chance
    assert fit(*coarse[:2]).certify(coarse[2], rows="future").rows == "future"


def test_small_classes_do_not_pass_for_subjects():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(10, 30)), np.arange(200) % 10
    source, target = (
        pd.DataFrame(centres[labels] + x * rng.normal(size=(200, 30))).add_prefix("c") for x in (0.3, 1)
    )
    assert "near_duplicates" not in codes(fit(source.assign(label=labels), target).metrics["alarms"])


def test_the_demo_raises_no_alarm_and_its_estimate_is_close():
    metrics = runs.fit("demo").metrics
    assert metrics["alarms"] == []
    assert metrics["estimated_target_error"] == pytest.approx(1 - metrics["oracle"]["accuracy"], abs=0.05)
