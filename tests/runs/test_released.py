"""What earlier releases wrote still opens, and what they offered is still there.

Each folder of `released/` was written by that release, on generated rows, and never changes. The `dinov2` and
`sentence` runs of 0.1.0 were saved under transformers 4.50. To list the names of a new release:

    python tests/runs/test_released.py > tests/runs/released/VERSION/names.json
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch import Trainer

import torchrda
from torchrda import runs
from torchrda.cli import main
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.regions import LearnedRegions, ReweightedRegions

RELEASES = Path(__file__).parent / "released"
RUNS = sorted(path.parent for path in RELEASES.glob("*/*/model.ckpt"))
MODULES = {
    "LambdaShiftLoss": lambda: torchrda.LambdaShiftLoss(3, memory=64, ramp=(0, 4)),
    "LambdaShiftRegressionLoss": lambda: torchrda.LambdaShiftRegressionLoss(memory=64),
    "LearnedRegions": LearnedRegions,
    "ReweightedRegions": ReweightedRegions,
}


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_released_run_opens_and_its_config_runs(folder, cli, monkeypatch, tmp_path):
    target = folder.parent / yaml.safe_load((folder / "config.yaml").read_bytes())["data"]["target"]
    assert not cli(["predict", str(folder), str(target)]).err
    found, saved = (pd.read_csv(each / "predictions.csv") for each in (tmp_path, folder))
    pd.testing.assert_frame_equal(found, saved, atol=2e-4)
    run = runs.load(folder)
    assert run.certify(target).value == pytest.approx(run.metrics["bound"]["value"], abs=1e-4)
    assert LambdaShiftModule.load_from_checkpoint(folder / "model.ckpt").classes == run.model.classes
    monkeypatch.chdir(folder.parent)
    again = cli(["fit", "--config", str(folder / "config.yaml"), "--out", str(tmp_path / "again")])
    assert "no effect" not in again.err
    assert set(runs.load(tmp_path / "again").metrics) >= set(run.metrics)


@pytest.mark.parametrize("stopped", sorted(RELEASES.glob("*/stopped")), ids=lambda path: path.parent.name)
def test_a_run_that_a_release_began_resumes(stopped, cli, monkeypatch, tmp_path):
    """`stopped` is the run `frozen`, stopped at step 10 of the adapted model.

    A checkpoint names its data by full paths. These were cut to the files' names, and are completed here.
    """
    shutil.copytree(stopped, tmp_path / "run")
    for path in (tmp_path / "run").rglob("*.ckpt"):
        checkpoint = torch.load(path, weights_only=True)
        data = checkpoint["callbacks"]["_Progress"]["identity"]["data"]
        data |= {side: str(stopped.parent.resolve() / data[side]) for side in ("source", "target")}
        torch.save(checkpoint, path)
    monkeypatch.chdir(stopped.parent)
    cli(["fit", "--config", "frozen/config.yaml", "--out", str(tmp_path / "run"), "--resume"])
    found, saved = (pd.read_csv(each / "predictions.csv") for each in (tmp_path / "run", Path("frozen")))
    # The candidates are fitted anew, by today's method. So the confidence may differ a little.
    pd.testing.assert_frame_equal(found[["id", "prediction"]], saved[["id", "prediction"]])
    assert (found.confidence - saved.confidence).abs().mean() < 0.02


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/modules.pt")), ids=lambda path: path.parent.name)
def test_the_saved_state_of_a_loss_or_of_regions_loads(path):
    """Each entry holds a module's `state_dict`, the arguments of a call, and what that release returned."""
    for name, saved in torch.load(path, weights_only=True).items():
        module = MODULES[name.split()[0]]()
        module.load_state_dict(saved["state"])
        if isinstance(module, torchrda.LambdaShiftLoss):
            module.regions.by_class = False  # in 0.1.0, λ failed to act on the source term
        torch.testing.assert_close(module.eval()(*saved["call"]), saved["result"], msg=name)
        if "embedded" in saved:
            torch.testing.assert_close(module.embed(*saved["call"]), saved["embedded"], atol=1e-3, rtol=1e-3)


def test_a_frozen_regression_that_a_release_began_resumes():
    """The checkpoint is Lightning's, from step 5 of a fit with λ = 0.2 on these rows."""
    rows = 3 * np.random.default_rng(0).normal(size=(200, 4))
    data = DomainDataModule((rows, rows @ [2, 1, 0, -1]), rows + 0.5, task="regression")
    model, trainer = (
        LambdaShiftModule("identity", lam=0.2),
        Trainer(max_steps=40, barebones=True, accelerator="cpu"),
    )
    trainer.fit(model, data, ckpt_path=RELEASES / "0.1.0/regression.ckpt", weights_only=True)
    np.testing.assert_allclose(model.predict(rows), rows @ [2, 1, 0, -1], atol=0.1)


def arguments(function):
    """As in a signature, without the values: `a`, `b=`, `*`, `c=`, `**rest`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(each.name.startswith("_") for each in parameters):  # a result, which users get and never make
        return None
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else "")
        for each in parameters
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))[1:-1].replace("''", "")


def members(kind):
    """What our own classes among the bases define, but for the hooks that torch and Lightning call."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("torchrda")]
    names = {name for base in own for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return sorted(name for name in names if not re.match(r"_|on_|[gs]et_\w+_(request|state)$", name))


def public_names():
    """Each exported name, member and flag, with its arguments if it takes any."""
    names = {}
    modules = [each.name for each in pkgutil.walk_packages(torchrda.__path__, "torchrda.")]
    for module in map(importlib.import_module, ["torchrda", *modules]):
        for name in getattr(module, "__all__", ()):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            names[path] = arguments(value)
            for member in members(value) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                names[f"{path}.{member}"] = arguments(method) if inspect.isroutine(method) else None
    for command in ("fit", "predict", "certify"):
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([command, "--help"])
        flags = re.findall(r"(?:^  |, )(--?[\w.-]+)", text.getvalue(), re.MULTILINE)
        names |= {f"torchrda {command} {flag}": None for flag in flags}
    return names


def takes_the_same_calls(old, new):
    """Whether every call that fits the arguments `old` also fits `new`."""
    (old_ordered, old_all), (new_ordered, new_all) = (
        (re.findall(r"\w+", text.partition("*")[0]), set(text.split(", ")) - {"", "*"}) for text in (old, new)
    )
    kept = all(each in new_all or f"{each}=" in new_all for each in old_all)
    optional = all(each.endswith("=") or each.startswith("*") for each in new_all - old_all)
    return kept and optional and new_ordered[: len(old_ordered)] == old_ordered


def test_what_counts_as_a_break():
    assert takes_the_same_calls("a, b=, *, c", "a, b=, d=, *, c=, e=")
    for broken in ("b=, a, *, c", "a, b, *, c", "a, *, b=, c", "a, b=", "a, b=, *, c, d"):
        assert not takes_the_same_calls("a, b=, *, c", broken)


@pytest.mark.parametrize("listing", sorted(RELEASES.glob("*/names.json")), ids=lambda path: path.parent.name)
def test_released_names_keep_their_arguments(listing):
    released, now = json.loads(listing.read_bytes()), public_names()
    assert not released.keys() - now.keys()
    changed = {name: (old, now[name]) for name, old in released.items() if old is not None}
    assert not {name: pair for name, pair in changed.items() if not takes_the_same_calls(*pair)}


if __name__ == "__main__":
    print(json.dumps(public_names(), indent=0, sort_keys=True))
