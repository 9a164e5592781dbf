"""A run from start to end."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import seed_everything
from lightning.pytorch.utilities import rank_zero_only

from torchrda._progress import progress_bars
from torchrda.encoders.base import fingerprint
from torchrda.encoders.vision import RESNET, default_encoder
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.methods.settings import reference_changes
from torchrda.runs import folder as folders
from torchrda.runs.checkpoints import saved_identity
from torchrda.runs.config import (
    SAVED_AUTO,
    Config,
    find_config,
    on_device,
    own_encoder,
    resolve,
    trainer_options,
)
from torchrda.runs.finishing import make_record, write_fit
from torchrda.runs.inputs import read_inputs
from torchrda.runs.notes import noting
from torchrda.runs.record import Saved
from torchrda.runs.run import Run
from torchrda.runs.scheduler import own_job
from torchrda.runs.training import check_identity, identity_of, resumed, train


def fit(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device | None = None,
) -> Run:
    """Train a source-only reference and the adapted model, certify it, and write the run's folder.

    With "model.source_only" it trains the reference alone, and then the target may be left out.

    Args:
        config: A YAML file, or the name of a shipped config.
        overrides: Settings that replace the config's, such as {"data.target": "photos/", "model.lam": 0.2}.
            "model.encoder" may be a module of your own, of which the run trains copies.
        out: The run's folder. By default a new one under runs/. It must be new, empty or a run.
        overwrite: Replace a run that is already there.
        resume: Go on from the last checkpoint of an interrupted run.
        device: Where to train, and where the run then stays, such as "cpu" or "cuda:1". By default it trains
            on a CUDA GPU if there is one, and comes back on the CPU.
    """
    settings = on_device(resolve(config, overrides or {}), device)
    folder = folders.choose_folder(out, name_of(config), overwrite=overwrite, resume=resume)
    own = own_encoder(overrides or {})
    return timed_fit(settings, own, folder, device, overwrite=overwrite, resume=resume)[0]


def timed_fit(
    settings: Config, own: Config, folder: Path, device: Any, *, overwrite: bool, resume: bool
) -> tuple[Run, float]:
    """The run, and the seconds for which its own model trained. `own` is what `own_encoder` gives."""
    shown = trainer_options(settings).get("enable_progress_bar")  # fails before any data is read
    for name in folders.RESULTS:
        folders.check_output(folder / name, folders.data_files(settings))
    with own_job(settings["trainer"]) as plugins:
        leader = getattr(rank_zero_only, "rank", 0) == 0  # the other ranks start when it holds the folder
        held = folders.claim(folder, overwrite=overwrite, resume=resume) if leader else nullcontext()
        with held, progress_bars(shown):
            return _fit(settings, own, folder, plugins, device or "cpu", leader=leader, resume=resume)


def with_named_encoder(settings: Config, data: DomainDataModule, *, begun: bool = False) -> Config:
    """The `settings` with a name in place of "auto" for pictures, so that a saved config keeps its encoder.

    A config that was saved with "auto", or a run `begun` with it, is thus of a release that meant ResNet-50.
    """
    if (name := (model := settings["model"])["encoder"]) not in ("auto", SAVED_AUTO):
        return settings
    default = default_encoder(data.source.inputs, model["image_size"], trains=model["freeze"] is False)
    if default not in (None, "bands", "cnn") and (begun or name == SAVED_AUTO):
        default = RESNET
    return settings | {"model": model | {"encoder": default or "auto"}}


def build_model(settings: Config, data: DomainDataModule, changes: Config) -> LambdaShiftModule:
    """The untrained model of a run, with these `changes` to its settings."""
    seed_everything(settings["seed"], verbose=False)
    model = LambdaShiftModule(**settings["model"] | changes)
    model.hparams["encoder"] = settings["model"]["encoder"]
    model.build(data)
    return model


def _fit(
    settings: Config,
    own: Config,
    folder: Path,
    plugins: list[Any],
    device: Any,
    *,
    leader: bool,
    resume: bool,
) -> tuple[Run, float]:
    notes: list[str] = []
    with noting(notes, show=leader):
        data = (inputs := read_inputs(settings)).data
    paths = [folder / name for name in folders.CHECKPOINTS]
    earlier = [saved_identity(resumed(path)) for path in paths if resume and path.exists()]
    begun = any(each and each["model"]["encoder"] == "auto" for each in earlier)
    settings = with_named_encoder(settings, data, begun=begun)
    identity = identity_of(settings, data)
    if own:
        identity["encoder"] = fingerprint(own["encoder"]) if settings["model"]["freeze"] else None
    if resume:
        check_identity(paths, identity)
    elif leader:
        folders.discard_checkpoints(folder)

    if resume and paths[0].exists():
        own = _as_begun(resumed(paths[0]), settings["model"]) | own

    with noting(notes, show=leader):
        model, reference = build_model(settings, data, deepcopy(own)), None
    if not (alone := model.settings["source_only"]):
        changes = reference_changes(model.predictor)
        if model.encoder.costly:  # it is loaded once
            changes["encoder"] = model.encoder if model.predictor.frozen else deepcopy(model.encoder)
        with noting([], show=False):  # the model has said what there is to say
            plain = build_model(settings, data, deepcopy(own) | changes)
        train(plain, data, settings, paths[0], identity, plugins, resume=resume)
        reference = plain.predictor
    start = time.perf_counter()
    trainer, curves = train(model, data, settings, paths[not alone], identity, plugins, resume=resume)
    seconds = time.perf_counter() - start

    with noting(notes, show=leader):
        record = make_record(model, reference, inputs, settings)
    saved = Saved(record, folder / folders.MODEL, "")
    if trainer.is_global_zero:
        saved = write_fit(record, folder, inputs, settings, curves, notes)
    path, model_id = trainer.strategy.broadcast((saved.path, saved.model_id))
    run = Run(Saved(saved.record, path, model_id, settings["data"]["target"]))
    run.model = model.to(device).eval()  # with its Trainer
    if reference is not None:
        reference.to(device)
    return run, seconds


def _as_begun(first: Config, settings: Config) -> Config:
    """The settings that keep their meaning in a run that an earlier release began with this checkpoint."""
    kept: Config = {}
    if settings["encoder"] == "auto" and first["encoder"]["type"] == "sentence":  # format 1's default
        kept["encoder"] = "sentence"
    if not (first["tuned"] or first["hyper_parameters"]["freeze"]):  # a fine-tuned run's reference is frozen
        kept["fine_tune"] = False
    return kept


def name_of(config: str | Path | None) -> str:
    """That of a new folder for a run of this `config`."""
    path = Path("run") if config is None else find_config(config).absolute()
    return path.parent.name if path.stem == "config" else path.stem
