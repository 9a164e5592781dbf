"""An assessed run is about the user's decisions, hides them from the labeller, and finds its columns."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from torchrda import runs

CLASSES = np.array(["cat", "dog", "fox"])


def binary(seed, rows=400, names=("no", "yes")):
    """A calibrated model, to which each feature matters."""
    rng = np.random.default_rng(seed)
    age, smoker, ward = rng.integers(20, 90, rows), rng.random(rows) < 0.3, rng.choice([*"abc"], rows)
    chance = expit((age - 70) / 10 + 2 * smoker + (ward == "a") + rng.normal(0, 0.7, rows) - 1).round(4)
    table = pd.DataFrame({"age": age, "smoker": np.where(smoker, "yes", "no"), "ward": ward})
    return table.assign(**{f"p_{names[1]}": chance}, label=np.array(names)[1 * (rng.random(rows) < chance)])


def three(seed, rows=400):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=rows)
    features = 2 * np.eye(3)[truth] + rng.normal(size=(rows, 3))
    logits = 2 * features + rng.normal(size=(rows, 3))
    table = pd.DataFrame(np.c_[features, softmax(logits, 1)].round(4), columns=[*"xyz", *("p_" + CLASSES)])
    return table.assign(label=CLASSES[truth]), logits


def both(change, make=binary, **options):
    return [change(make(seed, **options)) for seed in (0, 1)]


def decide(table, threshold=0.15, words=("no", "yes"), name="call"):
    return table.assign(**{name: np.array(words)[1 * (table.filter(like="p_").iloc[:, 0] >= threshold)]})


def predictions(run):
    return pd.read_csv(run.folder / "predictions.csv", keep_default_na=False)


def shown(run, *new):
    return list(run.ask(*new))[2:-1]


def test_every_figure_is_about_the_decisions_at_a_threshold(cli):
    source, target = both(decide, rows=1500)
    source.to_csv("source.csv", index=False)
    target.to_csv("target.csv", index=False)
    printed = cli("assess --source source.csv --target target.csv --out run").out
    run, error = runs.load("run"), (target.call != target.label).mean()
    assert error > ((target.p_yes > 0.5) != (target.label == "yes")).mean() + 0.05
    written, metrics = predictions(run), run.metrics
    assert written.prediction.tolist() == target.call.tolist()
    assert (written.runner_up != written.prediction).all()
    np.testing.assert_allclose(written.confidence, target.p_yes.where(target.call == "yes", 1 - target.p_yes))
    assert metrics["source_error"] == pytest.approx((source.call != source.label).mean())
    assert metrics["oracle"]["accuracy"] == pytest.approx(1 - error)
    assert metrics["estimated_target_error"] == pytest.approx(error, abs=0.04)
    assert error < run.certify(target, lam=0).value < error + 0.2
    assert "'call'" in printed and "source-only" not in printed
    sheet = run.ask()
    rows = target.iloc[sheet["id"].astype(int)]
    assert run.audit(sheet.assign(label=rows.label.to_numpy())).error == (rows.call != rows.label).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "names, words",
    [
        (("no", "yes"), (0, 1)),
        (("no", "yes"), (False, True)),
        (("0", "1"), (0.0, 1.0)),
        (("well", "ill"), ("Well", "ILL")),
        (("well", "ill"), (1, 0)),
        (("1", "2"), (0, 1)),
    ],
)
def test_decisions_are_found_however_they_are_written(names, words):
    threshold = 0.15 if words[0] else 0.8
    source, target = both(lambda x: decide(x, threshold, words), names=names)
    expected = decide(target, threshold, names).call
    for table in source, target:
        table[f"p_{names[1]}"] = table[f"p_{names[1]}"].round(2)  # so that rows tie at the threshold
    assert predictions(runs.assess(source, target)).prediction.astype(str).tolist() == expected.tolist()


def test_one_of_three_classes_may_have_a_threshold():
    def call(table):
        return np.where(table.p_fox > 0.1, "fox", CLASSES[table[["p_cat", "p_dog"]].to_numpy().argmax(1)])

    source, target = both(lambda x: x[0].assign(call=call), three)
    assert predictions(runs.assess(source, target)).prediction.tolist() == target.call.tolist()


def overruled(table):
    table = decide(table)
    return table.assign(call=table.call.where(table.index % 80 > 0, "yes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda x: decide(decide(x), 0.5, name="other"),
        lambda x: decide(x, words=("pass", "refer")),
        lambda x: x.assign(
            call=1 * (x.smoker == "yes"), p_yes=0.02 * x.p_yes + 0.3 * (x.smoker == "yes") + 0.01
        ),
        overruled,
    ],
)
def test_where_the_decisions_are_in_doubt_the_user_names_them(change):
    source, target = both(change)
    with pytest.raises(ValueError, match=r"may stand in .*'call'.*`prediction`"):
        runs.assess(source, target)
    named = predictions(runs.assess(source, target, prediction="Call")).prediction
    assert (named == "yes").tolist() == target.call.isin(["yes", "refer", 1]).tolist()
    run = runs.assess(source, target, prediction="likeliest")
    assert (predictions(run).prediction == "yes").tolist() == (target.p_yes > 0.5).tolist()
    assert "call" not in shown(run)


def by_ward(table):
    return table.p_yes >= np.where(table.ward == "a", 0.5, 0.05)


def low(table):
    return table.p_yes >= 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "rules, words",
    [
        ((lambda x: x.p_yes >= 0.5, low), ("no", "yes")),
        ((lambda x: x.p_yes >= 0.3, low), ("no", "yes")),
        ((by_ward, by_ward), ("no", "yes")),
        ((by_ward, by_ward), (0, 1)),
        ((low, low), ("", "x")),
        ((low, low), ("", "yes")),
        ((low, low), (1, 0)),
        ((lambda x: x.p_yes >= 0,) * 2, ("no", "yes")),
    ],
)
def test_the_likeliest_class_is_not_assumed_beside_a_column_that_could_be_the_decisions(rules, words):
    plain = binary(0), binary(1)
    tables = [x.assign(call=np.array(words)[1 * rule(x)]) for x, rule in zip(plain, rules, strict=True)]
    with pytest.raises(ValueError, match=r"may stand in 'call', and"):
        runs.assess(*tables)
    named = predictions(runs.assess(*tables, prediction="call")).prediction
    assert (named == "yes").tolist() == rules[1](plain[1]).tolist()
    assert shown(runs.assess(*tables, prediction="likeliest")) == ["age", "smoker", "ward"]
    with pytest.raises(ValueError, match=r"'call' .* other decisions"):
        runs.assess(*plain).certify(tables[1])


@pytest.mark.slow
def test_nor_beside_one_that_spells_the_classes_unless_it_repeats_the_labels():
    tables = both(lambda x: x.assign(call=x.label, second=x.label[::-1].to_numpy()), names=("well", "ill"))
    with pytest.raises(ValueError, match=r"may stand in 'second', and"):
        runs.assess(*tables)


@pytest.mark.slow
def test_a_copy_of_the_likeliest_class_does_not_settle_the_doubt():
    with pytest.raises(ValueError, match=r"may stand in .*'refer'"):
        runs.assess(*both(lambda x: decide(decide(x, 0.5), words=("", "x"), name="refer")))


def test_tables_that_lack_or_change_the_decisions_are_refused():
    source, target = both(decide)
    for tables in (source, binary(1)), (binary(0), target):
        with pytest.raises(ValueError, match=r"lacks the column 'call'.*`prediction`"):
            runs.assess(*tables)
    run = runs.load(runs.assess(source, target).folder)
    assert run.predict(target[:1]).prediction.tolist() == target.call[:1].tolist()
    for later, message in [
        (binary(2), "lacks the column 'call'"),
        (decide(binary(2), 0.4), "Assess this one anew"),
        (target.assign(call=target.call.where(target.index != 6, "unsure")), "Row 7 .*'unsure'"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.certify(later)
    with pytest.raises(ValueError, match=r"'call' .* other decisions"):
        runs.assess(binary(0), binary(1)).certify(target)


def test_a_column_that_only_repeats_the_likeliest_class_may_be_left_off():
    run = runs.assess(*both(lambda x: decide(x, 0.5)))
    assert run.certify(binary(1)).value == run.metrics["bound"]["value"]


def with_answers(table):
    chance, yes = table.p_yes, table.p_yes > 0.5
    return table.assign(
        PredictedLabel=np.where(yes, "yes", "no"),
        ypred=1 * yes,
        logit=np.log(chance / (1 - chance)).round(2),
        a=np.maximum(chance, 1 - chance),
        b=chance.rank(ascending=False),
        c=(100 * chance).round().map("{:.0f}%".format),
        d=pd.cut(chance, [0, 0.2, 0.6, 1], labels=["low", "medium", "high"]),
        e=np.where(yes, "no", "yes"),
        f=[json.dumps({"class": int(x > 0.5), "p": x}) for x in chance],
        g=[f"review {row}" if x else "" for row, x in enumerate(yes)],
        h=(600 - 2000 * np.log(chance)).map("{:,.1f}".format),
        i=(chance - np.random.default_rng(1).uniform(0.02, 0.15, len(table))).clip(0),
        j=np.log(chance / (1 - chance)) + np.random.default_rng(2).normal(0, 0.4, len(table)),
        k=table.age.astype(str) + np.where(yes, " y, predicted yes", " y, predicted no"),
        confidence=np.random.default_rng(0).integers(1, 6, len(table)),  # the patient's own
    )


@pytest.mark.slow
def test_columns_that_give_the_answer_away_are_hidden_whatever_their_names():
    run = runs.assess(*both(with_answers))
    features = ["age", "smoker", "ward", "confidence"]
    assert shown(run) == features
    assert "hide 'PredictedLabel', 'ypred', 'logit', 'a'" in " ".join(run.metrics["decisions"])
    later = with_answers(binary(2))
    with pytest.warns(UserWarning, match="Only 3 rows"):
        assert shown(runs.load(run.folder), later[:3]) == features
    assert shown(run, later.assign(odds=later.p_yes / (1 - later.p_yes), bed=later.age % 7))[4:] == ["bed"]
    assert "logit" in shown(runs.assess(*both(with_answers), keep="logit"))


def test_so_are_the_codes_and_logits_of_three_classes():
    def change(scored):
        table, logits = scored
        best, (second, first) = logits.argmax(1), np.sort(softmax(logits, 1))[:, 1:].T
        table = table.assign(code=np.array([7, 3, 5])[best], flag=best == 1, gap=first - second)
        return table.join(pd.DataFrame(logits.round(3), columns=[*"uvw"]))

    assert shown(runs.assess(*both(change, three))) == [*"xyz"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["frame", "csv", "xlsx"])
def test_rows_without_probabilities_are_left_out_and_the_others_keep_their_numbers(form):
    clean = both(decide, rows=120)
    tables = [x.set_axis(x.index + 2 * (x.index > 4)).reindex(range(122)) for x in clean]
    for place, table in enumerate(tables):
        table.loc[6, "ward"] = "a"
        if form != "frame":
            tables[place] = f"{place}.{form}"
            getattr(table, "to_csv" if form == "csv" else "to_excel")(tables[place], index=False)
    with pytest.warns(UserWarning, match="1 rows .* no probabilities"):
        run = runs.assess(*tables)
    assert run.metrics["bound"] == runs.assess(*clean).metrics["bound"]
    assert predictions(run)["id"].tolist() == [*range(5), *range(7, 122)]


def test_units_and_totals_are_left_out_but_a_ward_called_suma_is_not():
    target = binary(1, rows=40)
    target.loc[39, "ward"] = "Suma"
    header, *rows = target.to_csv(index=False).splitlines()
    total = f"{target.age.sum()},,Total,{target.p_yes.sum()},"
    Path("target.csv").write_text("\n".join([header, "years,,,-,", *rows, total]), encoding="utf-8")
    run = runs.assess(binary(0), target)
    with pytest.warns(UserWarning, match="Row 2 "), pytest.warns(UserWarning, match="Row 43 "):
        found = run.predict("target.csv")
    assert found.prediction.tolist() == predictions(run).prediction.tolist() and len(found) == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        {"P(no)": 0, "P(yes)": 1},
        {"yes_prob": 1, "no_prob": 0},
        {".pred_no": 0, ".pred_yes": 1},
        {"p0": 0, "p1": 1},
        {"risk": 1},
        {"chance of no": 0},
    ],
)
def test_probabilities_are_found_under_other_names(names):
    def rename(table):
        chances = 1 - table.p_yes, table.p_yes
        return table.drop(columns="p_yes").assign(**{name: chances[x] for name, x in names.items()})

    expected, found = (runs.assess(*both(change)) for change in (lambda x: x, rename))
    pd.testing.assert_frame_equal(predictions(found), predictions(expected))


def test_probabilities_may_be_percents():
    run = runs.assess(*both(lambda x: x.assign(p_yes=x.p_yes.map("{:.2%}".format))))
    pd.testing.assert_frame_equal(predictions(run), predictions(runs.assess(binary(0), binary(1))))


def test_columns_that_cannot_be_found_can_be_named(cli):
    tables = both(lambda x: decide(x).rename(columns={"p_yes": "risk"}).assign(share=x.age / 100, one=x.ward))
    for table, name in zip(tables, ("a.csv", "b.csv"), strict=True):
        table.to_csv(name, index=False)
    assess = "assess --source a.csv --target b.csv --out run --overwrite"
    assert "--probabilities, as in 'no=COLUMN'" in cli(assess, status=2).err
    assert "Did you mean --probabilities 'risk'" in cli(f"{assess} --probabilities yes=riks", status=2).err
    assert "each class" in cli(f"{assess} --probabilities ill=risk", status=2).err
    assert "Did you mean --prediction 'call'" in cli(f"{assess} --probabilities risk --prediction cal", 2).err
    for flags in "--probabilities risk", "--probabilities YES=risk --prediction call":
        cli(f"{assess} {flags}")
        assert predictions(runs.load("run")).prediction.tolist() == tables[1].call.tolist()


def test_a_lone_score_that_the_labels_contradict_is_not_turned_around():
    with pytest.raises(ValueError, match="`probabilities`"):
        runs.assess(*both(lambda x: x.drop(columns="p_yes").assign(score=1 - x.p_yes)))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["p_{}", "{}", "Prob({})"])
@pytest.mark.parametrize("labelled", [["cat", "dog"], ["dog"]])
def test_a_class_may_have_no_labelled_row(form, labelled):
    source, target = both(lambda x: x[0].rename(columns={f"p_{c}": form.format(c) for c in CLASSES}), three)
    run = runs.assess(source[source.label.isin(labelled)], target)
    expected = CLASSES[target[[form.format(c) for c in CLASSES]].to_numpy().argmax(1)]
    assert predictions(run).prediction.tolist() == expected.tolist()
    assert run.metrics["oracle"]["bound_holds"]


def test_a_released_run_knows_its_batch_by_the_columns_that_it_read():
    released = Path(__file__).parent / "released"
    run = runs.load(shutil.copytree(next(released.glob("*/assessed")), "run"))
    target = pd.read_csv(next(released.rglob("scored_target.csv")))
    pd.testing.assert_frame_equal(run.ask(target.assign(y_pred="ash"), rows=9), run.ask(target, rows=9))
