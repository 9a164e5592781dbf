"""Write a small run of each recipe, on generated rows, with the torchrda that is checked out.

Do this once for each release, which `test_released.py` then opens for ever:

    python tests/runs/record_release.py VERSION

The rows are named relative to $TORCHRDA_DATA, so that no run holds a path of the machine.
"""

import os
import shutil
import sys
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback

from torchrda import LambdaShiftLoss, LambdaShiftRegressionLoss, runs

RELEASES = Path(__file__).resolve().parent / "released"
SHORT = {"trainer.max_steps": 20}
CNN = {"model.image_size": 8, **SHORT}
PRETRAINED = {"model.encoder": "tiny_dinov2", **SHORT}
RECIPES = {  # by the run's name: the shipped config, the kind of rows, and other settings
    "demo": ("demo", None, {}),
    "digits": ("digits", "images_{}.npz", CNN),
    "digits_qp": ("digits_qp", "images_{}.npz", CNN),
    "features": ("features", "features_{}.npz", SHORT),
    "source_only": ("features", "features_{}.npz", {"model.source_only": True}),
    "unknown": ("features", "novel_{}.npz", {"model.unknown": "other"}),
    "office": ("office", "images_{}.npz", PRETRAINED),
    "office_finetune": ("office_finetune", "images_{}.npz", PRETRAINED),
    "signals": ("signals", "signals_{}.npz", {}),
    "table": ("table", "table_{}.csv", {"data.id": "id", "data.drop": "patient"}),
    "grouped": ("table", "table_{}.csv", {"data.id": "id", "data.group": "patient"}),
    "curved": ("table", "curved_{}.csv", {}),
    "regression": ("table", "rents_{}.csv", {"data.task": "regression"}),
    "text": ("text", "text_{}.csv", {}),
    "sentence": ("text", "text_{}.csv", {"model.encoder": "tiny_bert"}),
}


class Stop(Callback):
    """Ends the second model of a fit after 15 steps."""

    steps = 0

    def on_train_batch_end(self, *args):
        Stop.steps += 1
        if Stop.steps == SHORT["trainer.max_steps"] + 15:
            raise InterruptedError


def write_rows(folder):
    rng = np.random.default_rng(0)
    for side, rows, shift in ("source", 240, 0), ("target", 120, 0.6):
        y = np.arange(rows) % 3
        X, labels = 3 * np.eye(6)[y] + rng.normal(size=(rows, 6)) + shift, np.array(["ash", "elm", "oak"])[y]
        np.savez_compressed(folder / f"features_{side}.npz", X=X.astype("f4"), y=labels)
        kinds = np.arange(rows) % (4 if shift else 3)
        apart = 9 * np.eye(8)[kinds] + rng.normal(size=(rows, 8))
        np.savez_compressed(folder / f"novel_{side}.npz", X=apart.astype("f4"), y=kinds)
        pixels = rng.integers(90, size=(rows, 8, 8)) + 120 * (np.arange(8) // 3 == y[:, None, None])
        np.savez_compressed(folder / f"images_{side}.npz", X=(pixels + 40 * shift).astype("u1"), y=labels)
        waves = np.sin(0.5 * (1 + y[:, None]) * np.arange(32) + X[:, 5:]) + rng.normal(0, 0.5, (rows, 32))
        np.savez_compressed(folder / f"signals_{side}.npz", X=(waves * (1 + shift)).astype("f4"), y=labels)
        table = pd.DataFrame(X[:, :4].round(2), columns=list("abcd"))
        table = table.assign(ward=rng.choice(["north", "south", "east"], rows))
        named = {"id": [f"{side[0]}{row}" for row in range(rows)], "patient": np.arange(rows) // 3}
        table.assign(**named, label=labels).to_csv(folder / f"table_{side}.csv", index=False)
        rents = (900 + X @ [90, -40, 25, 0, 10, 0]).round()
        table.assign(label=rents).to_csv(folder / f"rents_{side}.csv", index=False)
        points = rng.normal(size=(3 * rows, 2)).round(2)
        ring = np.where(np.hypot(*points.T) > 1.2, "out", "in")
        curved = pd.DataFrame(points + shift / 4, columns=["x", "y"]).round(2).assign(label=ring)
        curved.to_csv(folder / f"curved_{side}.csv", index=False)
        words = np.array([["good", "great"], ["bad", "awful"]])[y % 2, rng.integers(2, size=rows)]
        things = rng.choice(["book", "story"] if shift else ["film", "story"], rows)
        texts = [f"a {x} {thing} {row}" for row, (x, thing) in enumerate(zip(words, things, strict=True))]
        pd.DataFrame({"text": texts, "label": y % 2}).to_csv(folder / f"text_{side}.csv", index=False)
        chances = torch.tensor(X[:, :3]).softmax(1).numpy().round(4)
        scored = pd.DataFrame(chances, columns=[f"probability_{x}" for x in ("ash", "elm", "oak")])
        scored.assign(ward=table.ward, label=labels).to_csv(folder / f"scored_{side}.csv", index=False)


def fit(name, out, **more):
    config, rows, settings = RECIPES[name]
    paths = {f"data.{side}": rows.format(side) for side in ("source", "target") if rows}
    return runs.fit(config, paths | settings | more, out=out)


def filled(sheet, target):
    truth = pd.read_csv(target).set_index("id").label
    return sheet.assign(label=truth[sheet["id"]].to_numpy())


def record_losses(folder):
    """The state of each loss, fresh from this release and as 0.1.0 saved it, with a call and its result."""
    kinds = {
        "LambdaShiftLoss": partial(LambdaShiftLoss, 3, memory=64, ramp=(0, 4)),
        "LambdaShiftRegressionLoss": partial(LambdaShiftRegressionLoss, memory=64),
    }
    entries = {}
    for name, old in torch.load("0.1.0/modules.pt", weights_only=True).items():
        for version in ("0.1.0", folder.name) if name.split()[0] in kinds else ():
            loss = kinds[name.split()[0]]()
            if version == "0.1.0":
                loss.load_state_dict(old["state"])
            else:
                for _ in range(30):
                    loss(*old["call"])
            state = deepcopy(loss.state_dict())
            entries[f"{name} of {version}"] = old | {"state": state, "result": loss.eval()(*old["call"])}
    torch.save(entries, folder / "losses.pt")


def record(folder):
    folder.mkdir()
    write_rows(folder)
    record_losses(folder)
    for model in "tiny_bert", "tiny_dinov2":
        shutil.copytree(Path("0.1.0", model), model)
    try:
        made = {name: fit(name, folder / name) for name in RECIPES}
    finally:
        for model in "tiny_bert", "tiny_dinov2":
            shutil.move(model, folder)
    made["source_only"].adapt("features_target.npz", out=folder / "adapted")
    tables = (pd.read_csv(folder / f"scored_{side}.csv") for side in ("source", "target"))
    runs.assess(*tables, out=folder / "assessed")

    # One sheet is audited. The next is filled in, and waits for its audit.
    run, target = fit("table", folder / "audited"), folder / "table_target.csv"
    run.audit(first := filled(run.ask(rows=30), target), tolerance=0.3)
    first.to_csv(folder / "first_sheet.csv", index=False)
    filled(run.ask(rows=20), target).to_csv(folder / "second_sheet.csv", index=False)
    fit("table", folder / "taught", **{"data.labelled_target": folder / "first_sheet.csv"})
    config = folder / "taught/config.yaml"
    config.write_text(config.read_text().replace(f"{folder.absolute()}{os.sep}", ""))

    stop = {"trainer.callbacks": [{"class_path": "__main__.Stop"}], "checkpoint_every": 10}
    with suppress(InterruptedError):
        fit("features", folder / "stopped", **stop)


if __name__ == "__main__":
    os.chdir(RELEASES)
    os.environ["TORCHRDA_DATA"] = sys.argv[1]
    record(Path(sys.argv[1]))
