import os
import subprocess
import sys
from pathlib import Path

import pytest
from lightning.pytorch.accelerators import MPSAccelerator
from torch.utils import backend_registration

from torchrda import runs


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="needs a torch in which a device can be written in Python",
)
def test_training_and_bounds_work_on_a_device_without_float64():
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder / "without_float64.py"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(folder)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_on_a_mac_a_run_uses_the_cpu_unless_told_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda *_: True)
    run = runs.fit("demo", {"trainer.max_steps": 10}, out=tmp_path)
    assert run.model.trainer.strategy.root_device.type == "cpu"
