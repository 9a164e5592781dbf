"""Several methods on the same splits and seeds."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import torch

from torchrda._files import atomic_path, writing
from torchrda._precision import usable_device
from torchrda._progress import progress, progress_bars
from torchrda.data.options import as_list
from torchrda.data.predictions import write_predictions
from torchrda.losses.baselines import Baseline
from torchrda.methods.baselines import OURS
from torchrda.methods.settings import complete, make_predictor
from torchrda.report.figures import comparison
from torchrda.runs import folder as folders
from torchrda.runs.config import Config, on_device, own_encoder, resolve, trainer_options
from torchrda.runs.fitting import build_model, name_of, timed_fit, with_named_encoder
from torchrda.runs.inputs import read_inputs
from torchrda.runs.notes import noting
from torchrda.runs.training import identity_of

METHODS = *get_args(Baseline), OURS
RECORD, TABLE, PLOT = (f"comparison.{ending}" for ending in ("json", "csv", "png"))
_MARK = "torchrda_comparison"
_SEEDS = 3


def compare(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device | None = None,
) -> pd.DataFrame:
    """Fit a whole run for each method and seed, and give a table with a row for each method.

    A seed holds out the same source rows for every method. Any labels of the target only fill the columns
    "accuracy" and "bound_held".

    Args:
        config, overrides, device: As in `fit`.
        methods: Some of "source_only", "coral", "dann", "cdan", "mcc" and "lambda_shift". By default all.
        seeds: By default three, from the config's seed on.
        out: The folder for the table, the plot and the runs. It must be new, empty or a comparison.
        overwrite: Replace a comparison that is already there, and those of its runs that are fitted again.
        resume: Keep the runs that it has finished, and fit the others. Methods and seeds are added to those
            of a finished comparison.
    """
    settings, own = on_device(resolve(config, overrides or {}), device), own_encoder(overrides or {})
    folder = folders.choose_folder(
        out, f"{name_of(config)}-comparison", overwrite=overwrite, resume=resume, resumable=_has_record
    )
    _check_free(folder, again=overwrite or resume)
    asked = {
        "methods": [x.lower().replace("-", "_") for x in as_list(methods)],
        "seeds": [*map(int, seeds or ())],
    }
    grid = _grid(asked, settings["seed"], _record(folder) if resume else None)
    methods, seeds = grid["methods"], grid["seeds"]
    _check(settings, grid["methods"], grid["seeds"])
    plan = {f"{method}-{seed}": _for(settings, method, seed) for seed in seeds for method in methods}
    with progress_bars(trainer_options(settings).get("enable_progress_bar")):
        identity = _prepare(settings, own, grid["methods"], device)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with folders.hold(folder):
            record = _begin(folder, identity, grid, [*plan], overwrite=overwrite, resume=resume)
            notes: list[str] = []
            for name in progress([name for name in plan if not record["runs"][name]], "Runs", unit="run"):
                with noting(notes, show=True):  # what every run says is said once
                    record["runs"][name] = _fit(plan[name], own, folder / name, device, resume=resume)
                folders.write_json(folder / RECORD, record)
            table = _write(folder, pd.DataFrame([record["runs"][name] for name in plan]))
            folders.write_json(folder / RECORD, record | {"finished": grid})
    table.attrs = {"folder": folder, "seeds": seeds, **{x: settings["bound"][x] for x in ("lam", "delta")}}
    return table


def _grid(asked: Config, seed: int, record: Config | None) -> Config:
    """The methods and the seeds. Those not `asked` for are as the `record` began, or else the defaults."""
    begun = record["begun"] if record else {"methods": METHODS, "seeds": range(seed, seed + _SEEDS)}
    finished = (record or {}).get("finished", {})
    return {x: [*dict.fromkeys([*finished.get(x, ()), *(asked[x] or begun[x])])] for x in asked}


def _for(settings: Config, method: str, seed: int) -> Config:
    return settings | {"seed": seed, "model": settings["model"] | {"method": method}}


def _check(settings: Config, methods: list[str], seeds: list[int]) -> None:
    if strays := [name for name in methods if name not in METHODS]:
        raise ValueError(f"There is no method {strays[0]!r}. Choose `methods` among {', '.join(METHODS)}.")
    if not all(0 <= seed < 2**32 for seed in seeds):
        raise ValueError("Each of the `seeds` must lie from 0 to 2³² − 1.")
    if settings["data"]["task"] == "regression":
        raise ValueError("The baselines are classifiers. A regression's fit has its own source-only model.")
    if settings["data"]["target"] is None or settings["model"]["source_only"]:
        raise ValueError("A comparison needs a target. Set `data.target`, and leave `model.source_only` out.")
    trainer = trainer_options(settings)
    devices = trainer.get("devices", 1)
    if str(len(devices) if isinstance(devices, list) else devices) != "1" or trainer.get("num_nodes", 1) > 1:
        raise ValueError("A comparison trains on one device. Leave `trainer.devices` out.")


def _prepare(settings: Config, own: Config, methods: list[str], device: Any) -> Config:
    """Refuse now what a method would refuse later. Fill the feature cache, which no run's time should hold.

    Returns:
        What must be the same for the comparison to go on.
    """
    settings = _for(settings, methods[-1], 0)
    with noting([], show=False):  # the runs will say it
        data = read_inputs(settings).data
        settings = with_named_encoder(settings, data)
        predictor = build_model(settings, data, deepcopy(own)).predictor
    for method in methods:
        make_predictor(complete(settings["model"] | {"method": method}), predictor.encoder, data.classes)
    if predictor.encoder.costly and (predictor.frozen or OURS in methods):
        on_gpu = torch.cuda.is_available() and settings["trainer"].get("accelerator") != "cpu"
        encoder = predictor.encoder.to(usable_device(device or ("cuda" if on_gpu else "cpu")))
        for domain in filter(None, (data.source, data.held_out, data.target, data.labelled_target)):
            encoder.encode(domain.inputs)
    steps = {name: x for name, x in settings["trainer"].items() if name.startswith(("max_", "accumulate"))}
    decisive = {name: settings[name] for name in ("bound", "threshold", "costs")} | {"trainer": steps}
    return json.loads(json.dumps(identity_of(_for(settings, OURS, 0), data) | decisive, default=str))


def _record(folder: Path) -> Config | None:
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads((folder / RECORD).read_bytes()), dict) and _MARK in record:
            return record
    return None


def _has_record(folder: Path) -> bool:
    return _record(folder) is not None


def _check_free(folder: Path, *, again: bool) -> None:
    if folder.is_file() or (
        not _has_record(folder) and any(path.name not in folders.CLUTTER for path in folder.glob("*"))
    ):
        raise FileExistsError(f"{folder} is not empty, and no comparison. Give another folder with `out`.")
    if _has_record(folder) and not again:
        raise FileExistsError(
            f"{folder} already holds a comparison. Use `resume`, `overwrite` or a new `out`."
        )


def _begin(
    folder: Path, identity: Config, grid: Config, names: list[str], *, overwrite: bool, resume: bool
) -> Config:
    """The record, with None for each run that is still to be fitted. Only such a run's folder is replaced."""
    record = (resume and _record(folder)) or {_MARK: 1, "identity": identity, "runs": {}}
    if changed := [part for part in identity if identity[part] != record["identity"].get(part)]:
        cause = "rows or their labels" if changed[0] in ("rows", "content") else f"settings of {changed[0]}"
        raise ValueError(
            f"The {cause} have changed since {folder} was begun. Restore them, or use `overwrite`."
        )
    new = [name for name in names if name not in record["runs"]]
    for name in new:
        if (folder / name).exists():
            if not overwrite:
                raise FileExistsError(f"{folder / name} is not of this comparison. Move it away.")
            folders.check_free(folder / name, overwrite=True, resume=False)
    record |= {"begun": grid, "runs": record["runs"] | dict.fromkeys(new)}
    for name in TABLE, PLOT:
        (folder / name).unlink(missing_ok=True)
    folders.write_json(folder / RECORD, record)
    return record


def _fit(settings: Config, own: Config, folder: Path, device: Any, *, resume: bool) -> Config:
    """One run's figures. The time of one that was interrupted is unknown."""
    resume = resume and folders.is_unfinished(folder)
    try:
        run, seconds = timed_fit(settings, own, folder, device, overwrite=not resume, resume=resume)
    except ValueError as error:
        raise ValueError(
            f"The run {folder.name} failed. {error} Finished runs are kept: `resume` with other `methods`. "
            "If a baseline diverged, start anew with a lower `model.baseline_lr`."
        ) from error
    bound, oracle = run.metrics["bound"], run.metrics.get("oracle")
    return {
        "method": settings["model"]["method"],
        "seed": settings["seed"],
        **({"accuracy": oracle["accuracy"], "bound_held": oracle["bound_holds"]} if oracle else {}),
        "estimate": bound["estimate"],
        "bound": bound["value"],
        "vacuous": bound["vacuous"],
        "alarms": bool(bound["alarms"]),
        "seconds": None if resume else seconds,
    }


def _write(folder: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """The table and the plot of the `runs`."""
    runs, columns = runs.astype({"seconds": float}), {"seeds": ("seed", "size")}
    for name in "accuracy", "estimate", "bound":
        columns |= {name: (name, "mean"), f"{name}_sd": (name, "std")}
    columns |= {name: (name, "sum") for name in ("vacuous", "alarms", "bound_held")}
    columns = {name: how for name, how in columns.items() if how[0] in runs}
    table = runs.groupby("method", sort=False).agg(**columns, seconds=("seconds", "median")).reset_index()
    write_predictions(folder / TABLE, dict(table.round(5).items()))
    with atomic_path(folder / PLOT) as partial:
        partial.write_bytes(comparison(runs))
    return table
