"""Keeping Lightning from acting on a SLURM job's variables and files by itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only


@contextmanager
def own_job(trainer: dict[str, Any]) -> Iterator[list[Any]]:
    """Yield the plugins for a Trainer with these settings, and give this process its rank.

    Under SLURM, Lightning resumes from any `hpc_ckpt_*` that it finds, and takes the job's tasks for the
    ranks of this fit. It does neither in a job named "bash". The tasks count only if the fit asks for
    several devices and there are several tasks.
    """
    if not SLURMEnvironment.detect():
        yield []
        return
    several = str(trainer.get("devices", 1)) != "1" or int(trainer.get("num_nodes", 1)) > 1
    plugins = []
    if several and int(os.environ["SLURM_NTASKS"]) > 1:
        try:
            plugins.append(SLURMEnvironment(auto_requeue=False))
        except RuntimeError as error:
            raise ValueError(f"Check the SLURM job's tasks: {error}") from error
    else:  # Lightning starts any further ranks itself, and numbers them so
        rank_zero_only.rank = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0)))  # type: ignore[attr-defined]
    name = os.environ.get("SLURM_JOB_NAME", "")
    os.environ["SLURM_JOB_NAME"] = "bash"
    try:
        yield plugins
    finally:
        os.environ["SLURM_JOB_NAME"] = name
