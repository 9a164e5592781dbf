import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.lightning import LambdaShiftModule

pytestmark = pytest.mark.slow

TRAIN = [sys.executable, Path(__file__).parents[2] / "train.py"]
DIGITS = (
    "--config digits.yaml --data.source source --data.target target --data.batch_size 8 --checkpoint_every 10"
)
FEATURES = "--config features.yaml --data.source source.npz --data.target target.npz --checkpoint_every 10"
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def same_runs(left, right):
    torch.testing.assert_close(
        *(runs.load(each).model.state_dict() for each in (left, right)), rtol=0, atol=0
    )
    for name in ("predictions.csv", "metrics.json"):
        assert Path(left, name).read_text() == Path(right, name).read_text()


def start(line, until):
    """Train in another process, until the file `until` exists."""
    with Path("log").open("w") as log:
        process = subprocess.Popen(
            [*TRAIN, *line.split()],
            stdout=log,
            stderr=log,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )
    while not Path(until).exists() and process.poll() is None:
        time.sleep(0.01)
    return process


@POSIX
@pytest.mark.parametrize("stop, status", [("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", 143)])
def test_a_stopped_run_says_so_and_resumes_to_the_same_result(stop, status, files, cli):
    line = f"{DIGITS} --trainer.max_steps 120"
    process = start(f"{line} --out stopped", until="stopped/unfinished/adapted.ckpt")
    process.send_signal(getattr(signal, stop))
    assert process.wait() == status
    log = Path("log").read_text()
    assert "Traceback" not in log and ("--resume" in log or stop == "SIGKILL")
    assert "--resume" in cli(f"fit {line} --out stopped", status=2).err
    assert "settings of seed" in cli(f"fit {line} --out stopped --resume --seed 1", status=2).err
    cli(f"fit {line} --out stopped --resume")
    cli(f"fit {line} --out whole")
    same_runs("stopped", "whole")


TERMINATED_MID_STEP = """
import os, signal, sys
from torchrda.cli import main
from torchrda.lightning import LambdaShiftModule

step = LambdaShiftModule.training_step

def signalled(self, *batch):
    if self.global_step == 12 and self.global_rank == {rank}:
        os.kill(os.getpid(), signal.SIGTERM)
    return step(self, *batch)

LambdaShiftModule.training_step = signalled
sys.exit(main())
"""


@POSIX
@pytest.mark.parametrize("rank", [0, 1])
def test_a_terminated_run_on_two_devices_says_so(rank, files):
    """The signal reaches one rank while the other waits for its rows."""
    Path("job.py").write_text(TERMINATED_MID_STEP.format(rank=rank))
    line = f"fit {FEATURES} --trainer.max_steps 30 --trainer.accelerator cpu --trainer.devices 2 --out run"
    ended = subprocess.run([sys.executable, "job.py", *line.split()], capture_output=True, timeout=120)
    assert ended.returncode == 143 and ended.stderr.count(b"--resume") == 1
    assert b"Traceback" not in ended.stderr and Path("run/unfinished/reference.ckpt").exists()


@POSIX
def test_a_second_fit_into_one_folder_is_refused(files, cli):
    process = start(
        f"{FEATURES} --trainer.max_steps 9999999 --out run", until="run/unfinished/reference.ckpt"
    )
    try:
        for flag in ("", "--overwrite", "--resume"):
            assert "Another fit" in cli(f"fit {FEATURES} --out run {flag}", status=2).err
        assert process.poll() is None and Path("run/unfinished/reference.ckpt").exists()
    finally:
        process.kill()
        process.wait()
    cli(f"fit {FEATURES} --trainer.max_steps 10 --out run --overwrite")  # the dead fit holds no lock


@pytest.mark.parametrize("name, key", [("source", "y"), ("source", "X"), ("target", "X")])
def test_resuming_needs_the_same_content(name, key, files, cli, monkeypatch):
    line, arrays = f"fit {FEATURES} --trainer.max_steps 20 --out run", dict(np.load(f"{name}.npz"))
    with monkeypatch.context() as patch:
        patch.setattr(LambdaShiftModule, "on_train_end", lambda self: signal.default_int_handler(2, None))
        cli(line, status=130)
    np.savez(f"{name}.npz", **arrays | {key: arrays[key][[1, 0, *range(2, len(arrays[key]))]]})
    assert "rows or their labels have changed" in cli(f"{line} --resume", status=2).err
    np.savez_compressed(f"{name}.npz", **arrays)
    cli(f"{line} --resume")


@pytest.mark.parametrize("extra", ["", "--model.encoder mlp --trainer.accumulate_grad_batches 2"])
def test_a_full_disk_keeps_the_last_checkpoint(extra, files, cli, monkeypatch):
    line, save, step, steps = (
        f"fit {FEATURES} --trainer.max_steps 30 {extra}",
        torch.save,
        LambdaShiftModule.training_step,
        [],
    )

    def fill_up(checkpoint, file):
        if checkpoint["global_step"] == 20 and not checkpoint["hyper_parameters"]["source_only"]:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(checkpoint, file)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_up)
        assert "--resume" in cli(f"{line} --out stopped", status=2).err
    with monkeypatch.context() as patch:
        patch.setattr(
            LambdaShiftModule,
            "training_step",
            lambda self, *x: steps.append(self.global_step) or step(self, *x),
        )
        cli(f"{line} --out stopped --resume")
    assert sorted(set(steps)) == list(range(10, 30))
    cli(f"{line} --out whole")
    same_runs("stopped", "whole")


@pytest.mark.parametrize("extra", ["", "--model.encoder mlp --model.head qp"])
def test_two_devices_predict_each_row_once_and_alike(extra, files, cli):
    line = f"{FEATURES} --trainer.max_steps 20 --trainer.accelerator cpu --data.batch_size 33 {extra}"
    printed = subprocess.check_output(
        [*TRAIN, *line.split(), "--trainer.devices", "2"], text=True, timeout=400
    )
    assert printed.count("Written to") == 1 and [path.name for path in Path("runs").iterdir()] == ["features"]
    cli(f"fit {line} --out one")
    one, two = (
        pd.read_csv(f"{folder}/predictions.csv", na_filter=False) for folder in ("one", "runs/features")
    )
    assert list(two["id"]) == list(range(45))
    if extra:  # batch norm sees each device's own rows
        assert (one["prediction"] == two["prediction"]).mean() > 0.9
    else:
        pd.testing.assert_frame_equal(one, two, atol=2e-3)
