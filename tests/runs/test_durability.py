import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from torchrda import runs
from torchrda.lightning import LambdaShiftModule

TRAIN = [sys.executable, Path(__file__).parents[2] / "train.py"]
DIGITS = (
    "--config digits.yaml --data.source source --data.target target --data.batch_size 8 --checkpoint_every 10"
)
FEATURES = "--config features.yaml --data.source source.npz --data.target target.npz --checkpoint_every 10"


def same_runs(left, right):
    torch.testing.assert_close(
        *(runs.load(each).model.state_dict() for each in (left, right)), rtol=0, atol=0
    )
    for name in ("predictions.csv", "metrics.json"):
        assert Path(left, name).read_text() == Path(right, name).read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_run_resumes_to_the_same_result(stop, files, cli):
    line = f"{DIGITS} --trainer.max_steps 120"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with Path("log").open("w") as log:
        process = subprocess.Popen(
            [*TRAIN, *line.split(), "--out", "stopped"],
            stdout=log,
            stderr=log,
            env=environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )
    while not Path("stopped/unfinished/adapted.ckpt").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(getattr(signal, stop))
    assert process.wait() != 0 and "Traceback" not in Path("log").read_text()
    assert "--resume" in cli(f"fit {line} --out stopped", status=2).err
    assert "other data or settings" in cli(f"fit {line} --out stopped --resume --seed 1", status=2).err
    cli(f"fit {line} --out stopped --resume")
    cli(f"fit {line} --out whole")
    same_runs("stopped", "whole")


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
        pd.testing.assert_frame_equal(one, two, atol=2e-4)
