import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from torchrda import runs
from torchrda.cli.process import exit_status

FIT = "fit -c features --data.source source.npz --data.target target.npz --trainer.max_steps 10 --out run"


def test_help_imports_nothing_heavy():
    code = "import sys, torchrda.cli\ntry: torchrda.cli.main(['-h'])\nfinally: print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


@pytest.mark.filterwarnings("always")
def test_a_command_says_each_warning_once(capsys):
    def command():
        for text in ("dark", "small", "dark"):
            warnings.warn(text, stacklevel=1)
        return 0

    assert exit_status(command, hint="") == 0
    assert capsys.readouterr().err == "warning: dark\nwarning: small\n"


def test_the_help_of_fit_lists_the_settings(cli):
    text = cli("fit --help").out
    assert all(name in text for name in ("--source-only", "--data.separator", "--model.lam", "--bound.delta"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra, message",
    [
        ("--data.source nowhere.npz", "nowhere.npz does not exist"),
        ("--data.target empty", "empty"),
        ("--data.source one.npz", "at least two classes"),
        ("--data.target nan.npz", "NaN"),
        ("--data.target wide.npz", "differ in width"),
        ("--data.source source --data.target target", "broken.jpg"),
        ("--data.labelled_target one.npz", "which the source lacks"),
        ("--data.holdout 0", "holdout"),
        ("--model.lam 1.5", "between 0"),
        ("--model.lam much", "model.lam cannot be 'much'"),
        ("--bound.delta 0", "delta"),
        ("--model.lamm 0.1", "Did you mean model.lam?"),
        ("--trainer.max_step 1", "Did you mean trainer.max_steps?"),
        ("--trainer.max_steps many", "trainer.max_steps cannot be"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--model.encoder idnetity", "Did you mean 'identity'?"),
        ("--model.lam", "needs a value"),
        ("--config nothing.yaml", "demo.yaml"),
        ("--config misspelt.yaml", "Did you mean data.target?"),
        ("--config broken.yaml", "not valid YAML"),
        ("--out source.npz", "Cannot write"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(extra, message, files, cli):
    Path("empty").mkdir()
    Path("target/red/broken.jpg").write_text("no image")
    Path("misspelt.yaml").write_text("data:\n  tagret: x\n")
    Path("broken.yaml").write_text("data: [\n")
    np.savez("one.npz", X=np.ones((9, 4)), y=np.ones(9))
    np.savez("nan.npz", X=np.full((9, 4), np.nan))
    np.savez("wide.npz", X=np.ones((9, 5)))
    (line,) = cli(f"{FIT} {extra}", status=2).err.splitlines()
    assert line.startswith("error: ") and message in line
    assert not Path("run").exists()


@pytest.mark.slow
def test_nothing_is_overwritten_silently(files, cli):
    cli(FIT)
    before = Path("run/metrics.json").read_text()
    assert "--overwrite" in cli(FIT, status=2).err
    cli(f"{FIT} --overwrite --data.target nowhere", status=2)
    assert Path("run/metrics.json").read_text() == before
    cli(f"{FIT} --overwrite --source-only")
    assert not json.loads(Path("run/metrics.json").read_text())["adapted"]
    cli("predict run new.npz")
    assert "--overwrite" in cli("predict run new.npz", status=2).err


@pytest.mark.slow
def test_target_labels_reach_the_oracle_alone(files, cli):
    np.savez("bare.npz", X=np.load("target.npz")["X"])
    cli(FIT)
    cli(f"{FIT} --data.target bare.npz --out bare")
    labelled, bare = (runs.load(name).metrics for name in ("run", "bare"))
    assert labelled.pop("oracle")["rows"] == 45 and labelled == bare
    assert Path("run/predictions.csv").read_text() == Path("bare/predictions.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("config, suffix", [("features", "npz"), ("table", "csv")])
def test_several_sources_and_labelled_rows_that_are_never_scored(config, suffix, files, cli):
    np.savez("few.npz", **{name: values[:6] for name, values in np.load("target.npz").items()})
    Path("few.csv").write_text("".join(Path("target.csv").read_text().splitlines(keepends=True)[:7]))
    domains = f"--data.source [source.{suffix},new.{suffix}] --data.target target.{suffix}"
    cli(f"{FIT} --config {config} {domains} --data.labelled_target few.{suffix}")
    metrics = runs.load("run").metrics
    assert metrics["rows"]["source"] + metrics["rows"]["held_out"] == 129
    assert metrics["oracle"]["rows"] == 39 and metrics["oracle"]["accuracy"] > 0.9
    cli(f"{FIT} --config {config} {domains} --data.labelled_target few.{suffix} --source-only --out plain")
    assert runs.load("plain").metrics["oracle"]["rows"] == 39  # so that the two can be compared


def test_labels_come_back_as_written_and_reading_settings_can_change(files, cli):
    cli(f"{FIT} --config table --data.source source.csv --data.target target.csv")
    pd.read_csv("new.csv").drop(columns="label").iloc[:, ::-1].to_csv(
        "other.csv", sep=";", encoding="utf-16", index=False
    )
    assert "--data.encoding" in cli("predict run other.csv", status=2).err
    cli("predict run other.csv --data.encoding utf-16")
    written = pd.read_csv("predictions.csv", dtype=str, keep_default_na=False)
    assert list(written["prediction"]) == ["007", "NA", "'=1+1"] * 3
    assert list(runs.load("run").predict("new.csv")["prediction"]) == ["007", "NA", "=1+1"] * 3


@pytest.mark.slow
def test_the_exit_status_of_certify_is_the_verdict(files, cli):
    cli(FIT)
    bound = runs.load("run").certify("target.npz").value
    assert "holds" in cli(f"certify run target.npz --tolerance {bound + 0.001}").out
    assert "NOT" in cli(f"certify run target.npz --tolerance {bound - 0.001}", status=1).out
    assert "λ = 0.25" in cli("certify run new.npz --lam 0.25 --future").out
    cli("certify run nowhere.npz --tolerance 1", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", ["20", "-0.1", "nan"])
def test_a_tolerance_that_is_no_share_is_refused(tolerance, files, cli):
    cli(FIT)
    assert "Write 20% as 0.2" in cli(f"certify run new.npz --tolerance={tolerance}", status=2).err


@pytest.mark.parametrize("fault", [RuntimeError("boom"), KeyError("boom"), SystemExit(1), SystemExit()])
def test_an_unexpected_error_is_neither_success_nor_a_missed_tolerance(fault, cli, monkeypatch):
    monkeypatch.setattr("torchrda.runs.storing.open_run", Mock(side_effect=fault))
    assert "Traceback" in cli("certify run new.npz --tolerance 0.2", status=3).err


@pytest.mark.slow
def test_a_windows_console_and_a_log_file_get_plain_lines(files):
    def printed(line):
        code = "import sys; from torchrda.cli import main; sys.exit(main())"
        command, environment = [sys.executable, "-c", code, *line.split()], {"PYTHONIOENCODING": "cp1252"}
        return subprocess.check_output(command, stderr=subprocess.STDOUT, env=os.environ | environment)

    for log in printed(f"{FIT} --out 結果"), printed("certify 結果 new.npz"):
        assert b"lambda = 0.1" in log and b"it/s" not in log and len(log.splitlines()) < 30


@pytest.mark.slow
@pytest.mark.parametrize("setting, shown", [("", True), ("--trainer.enable_progress_bar false", False)])
def test_a_terminal_gets_bars_unless_they_are_turned_off(setting, shown, files, cli, monkeypatch):
    for stream in sys.stdout, sys.stderr:
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setattr("torchrda._progress.DELAY", 0)
    printed = cli(f"{FIT} -c digits --data.source source --data.target target {setting}")
    assert ("it/s" in printed.out, "Checking images" in printed.err) == (shown, shown)
    assert ("Learning regions" in cli(f"fit -c demo --trainer.max_steps 10 {setting}").err) == shown


def test_the_oracle_counts_each_class_that_the_source_lacks(files, cli):
    X, y = (np.load("target.npz")[name] for name in "Xy")
    y = np.where(np.arange(45) < 6, np.array(["new", "odd"])[np.arange(45) % 2], y)
    np.savez("target.npz", X=X, y=y)
    cli(FIT)
    run = runs.load("run")
    expected = balanced_accuracy_score(y, run.predict("target.npz")["prediction"].astype(str))
    assert run.metrics["oracle"]["balanced_accuracy"] == pytest.approx(expected) and expected <= 0.6


def test_the_report_names_the_classes(files, cli):
    with np.load("source.npz") as rows:  # enough of them for a region of each class
        X = np.tile(rows["X"], (8, 1))
        np.savez("source.npz", X=X + np.random.default_rng(0).normal(size=X.shape), y=np.tile(rows["y"], 8))
    cli(FIT)
    table = (
        Path("run/report.html").read_text(encoding="utf-8").split("Predicted class")[1].split("</table")[0]
    )
    assert all(f">{name}<" in table for name in ("007", "NA", "=1+1"))


def test_damaged_newer_and_foreign_checkpoints_are_refused(files, cli):
    cli(FIT)
    path = Path("run/model.ckpt")
    whole, checkpoint = path.read_bytes(), torch.load(path)
    for damaged in (whole[: len(whole) // 2], whole[:500] + b"flip" + whole[504:], b""):
        path.write_bytes(damaged)
        assert "damaged" in cli("predict run new.npz", status=2).err
    torch.save(checkpoint | {"format_version": 99}, path)
    assert "Upgrade" in cli("predict run new.npz", status=2).err
    torch.save(checkpoint | {"object": Path()}, path)  # only unpickling could read it
    assert "no torchrda checkpoint" in cli("predict run new.npz", status=2).err


def test_a_list_of_targets_is_told_what_to_do(cli):
    assert "torchrda adapt" in cli("fit --config demo --data.target [a.npz,b.npz]", status=2).err
    with pytest.raises(ValueError, match="one target"):
        runs.fit("demo", {"data.target": ["demo/target", "demo/source"]})
