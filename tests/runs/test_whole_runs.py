"""A folder holds one whole run, has one writer, and is all that a fit takes its state from."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_only

from torchrda import runs
from torchrda.lightning import DomainDataModule, LambdaShiftModule

pytestmark = pytest.mark.slow

QUICK = {"trainer.max_steps": 5}


def clusters(rows, shift):
    y = np.arange(rows) % 3
    return {"X": 5 * np.eye(4)[y] + np.random.default_rng(rows).normal(size=(rows, 4)) + shift, "y": y}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Rows, the run `first`, and `audited`, which was adapted from it."""
    folder = tmp_path_factory.mktemp("data")
    for name, rows, shift in ("source", 120, 0), ("march", 60, 0.5), ("april", 45, 1):
        np.savez(folder / f"{name}.npz", **clusters(rows, shift))
    files = {"data.source": folder / "source.npz", "data.target": folder / "march.npz"}
    first = runs.fit("features", files | QUICK, out=folder / "first")
    later = first.adapt(folder / "march.npz", out=folder / "audited")
    assert later.audit(filled(later.ask()), tolerance=0.5).verdict == "holds"
    return folder


def filled(sheet):
    return sheet.assign(label=sheet["id"].astype(int) % 3)


def content(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("stop", [KeyboardInterrupt, Killed])
def test_however_overwriting_ends_the_folder_holds_the_old_run_or_the_new(stop, data, monkeypatch):
    """The n-th change of a name fails. After a kill, so do all later ones."""
    first, old, kinds = runs.load(data / "first"), content(data / "audited"), set()
    new = content(first.adapt(data / "april.npz", out="run").folder)

    def failing(function):
        def call(*arguments, **options):
            calls.append(arguments)
            if len(calls) == step or (stop is Killed and len(calls) > step):
                raise stop
            return function(*arguments, **options)

        return call

    for step in range(1, 40, 2):  # noqa: B007 (`failing` reads it)
        shutil.rmtree("run")  # the report names its folder, so that is the same each time
        folder, calls = shutil.copytree(data / "audited", Path("run")), []
        with monkeypatch.context() as patch:
            for name in "replace", "rename", "unlink":
                patch.setattr(Path, name, failing(getattr(Path, name)))
            try:
                first.adapt(data / "april.npz", out=folder, overwrite=True)
                break
            except stop:
                pass
        if stop is Killed:  # files may be missing until the next command, but are never of both runs
            assert content(folder).items() <= old.items() or content(folder).items() <= new.items()
            runs.load(folder)
        assert content(folder) in (old, new)
        kinds.add(content(folder) == new)
    assert kinds == {False, True} and content(folder) == new


def test_a_checkpoint_alone_asks_and_audits(data, cli):
    Path("alone").mkdir()
    shutil.copy(data / "first/model.ckpt", "alone")
    cli(f"ask alone {data / 'march.npz'} --rows 40")
    filled(pd.read_csv("sheet.csv")).to_csv("sheet.csv", index=False)
    assert "50.0% holds" in cli("audit alone sheet.csv --tolerance 0.5").out
    assert "march.npz" in cli("ask alone --out next.csv", status=2).err
    shutil.copy(data / "march.npz", ".")
    run = runs.load("alone")
    assert run.audit(filled(run.ask(rows=20))).rows == 60
    line = f"fit -c {data / 'first/config.yaml'} --out alone --resume"
    assert "already holds a finished run" in cli(line, status=2).err


@pytest.mark.parametrize("name", ["model.ckpt", "predictions.csv", "report.html", "sheet.csv", "audits.json"])
def test_a_full_disk_names_the_file_and_loses_nothing(name, data, cli, monkeypatch):
    folder, real = shutil.copytree(data / "audited", Path("run")), Path.open

    def fill_up(path, mode="r", *arguments, **options):
        if "w" in mode and path.name.endswith(name):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", fill_up)
    asks = name in ("sheet.csv", "audits.json")
    line = "ask run {}" if asks else f"adapt {data / 'first'} {{}} --out run --overwrite"
    message = cli(line.format(data / "april.npz"), status=2).err
    assert name in message and "Free some disk space" in message and "Errno" not in message
    assert content(folder) == content(data / "audited")


def test_a_writer_that_opened_the_lock_early_still_keeps_others_out(data, monkeypatch):
    fcntl, opened = pytest.importorskip("fcntl"), []
    run, acquire = runs.load(shutil.copytree(data / "first", "run")), FileLock.acquire

    def acquire_and_let_another_open(lock, *arguments, **options):
        held = acquire(lock, *arguments, **options)
        opened.append(os.open(lock.lock_file, os.O_RDWR))
        return held

    with monkeypatch.context() as patch:
        patch.setattr(FileLock, "acquire", acquire_and_let_another_open)
        run.ask()
    fcntl.flock(opened[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
    with pytest.raises(FileExistsError, match="Another fit or audit"):
        run.ask()
    os.close(opened[0])


@pytest.mark.parametrize("tasks, rank", [(1, 0), (4, 0), (4, 2)])
def test_a_fit_under_slurm_is_the_fit_without_it(tasks, rank, data, monkeypatch):
    rows = clusters(120, 0)
    other = Trainer(max_steps=5, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    other.fit(LambdaShiftModule(), DomainDataModule((rows["X"], (rows["y"] + 1) % 3), rows["X"]))
    other.save_checkpoint("hpc_ckpt_1.ckpt")
    job = {"NTASKS": tasks, "PROCID": rank, "LOCALID": rank, "NODEID": 0, "JOB_ID": 7, "JOB_NAME": "job"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", rank)  # Lightning reads it when it is imported
    run = runs.fit(data / "first/config.yaml", out="run")
    torch.testing.assert_close(run.model.state_dict(), runs.load(data / "first").model.state_dict())
    assert run.metrics == json.loads((data / "first/metrics.json").read_bytes())
    assert os.environ["SLURM_JOB_NAME"] == "job"
