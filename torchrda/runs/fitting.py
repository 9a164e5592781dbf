"""A run from start to end."""

from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

from lightning.pytorch import seed_everything
from lightning.pytorch.utilities import rank_zero_only

from torchrda._progress import progress_bars
from torchrda.encoders.base import fingerprint
from torchrda.lightning import LambdaShiftModule
from torchrda.methods.settings import reference_changes
from torchrda.runs import folder as folders
from torchrda.runs.config import Config, find_config, own_encoder, resolve, trainer_options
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
    """
    settings = resolve(config, overrides or {})
    shown = trainer_options(settings).get("enable_progress_bar")  # fails before any data is read
    folder = folders.choose_folder(out, _name(config), overwrite=overwrite, resume=resume)
    for name in folders.RESULTS:
        folders.check_output(folder / name, folders.data_files(settings))
    with own_job(settings["trainer"]) as plugins:
        leader = getattr(rank_zero_only, "rank", 0) == 0  # the other ranks start when it holds the folder
        held = folders.claim(folder, overwrite=overwrite, resume=resume) if leader else nullcontext()
        with held, progress_bars(shown):
            return _fit(settings, own_encoder(overrides or {}), folder, plugins, leader=leader, resume=resume)


def _fit(
    settings: Config, own: Config, folder: Path, plugins: list[Any], *, leader: bool, resume: bool
) -> Run:
    notes: list[str] = []
    with noting(notes, show=leader):
        data = (inputs := read_inputs(settings)).data
    identity, paths = identity_of(settings, data), [folder / name for name in folders.CHECKPOINTS]
    if own:
        identity["encoder"] = fingerprint(own["encoder"]) if settings["model"]["freeze"] else None
    if resume:
        check_identity(paths, identity)
    elif leader:
        folders.discard_checkpoints(folder)

    if resume and paths[0].exists():
        own = _as_begun(resumed(paths[0]), settings["model"]) | own

    def build(**changes: Any) -> LambdaShiftModule:
        seed_everything(settings["seed"], verbose=False)
        model = LambdaShiftModule(**settings["model"] | deepcopy(own) | changes)
        model.hparams["encoder"] = settings["model"]["encoder"]
        model.build(data)
        return model

    with noting(notes, show=leader):
        model, reference = build(), None
    if not (alone := settings["model"]["source_only"]):
        changes = reference_changes(model.predictor)
        if model.encoder.costly:  # it is loaded once
            changes["encoder"] = model.encoder if model.predictor.frozen else deepcopy(model.encoder)
        with noting([], show=False):  # the model has said what there is to say
            plain = build(**changes)
        train(plain, data, settings, paths[0], identity, plugins, resume=resume)
        reference = plain.predictor
    trainer, curves = train(model, data, settings, paths[not alone], identity, plugins, resume=resume)

    with noting(notes, show=leader):
        record = make_record(model, reference, inputs, settings)
    saved = Saved(record, folder / folders.MODEL, "")
    if trainer.is_global_zero:
        saved = write_fit(record, folder, inputs, settings, curves, notes)
    path, model_id = trainer.strategy.broadcast((saved.path, saved.model_id))
    run = Run(Saved(saved.record, path, model_id, settings["data"]["target"]))
    run.model = model.eval()  # with its Trainer
    return run


def _as_begun(first: Config, settings: Config) -> Config:
    """The settings that keep their meaning in a run that an earlier release began with this checkpoint."""
    kept: Config = {}
    if settings["encoder"] == "auto" and first["encoder"]["type"] == "sentence":  # format 1's default
        kept["encoder"] = "sentence"
    if not (first["tuned"] or first["hyper_parameters"]["freeze"]):  # a fine-tuned run's reference is frozen
        kept["fine_tune"] = False
    return kept


def _name(config: str | Path | None) -> str:
    path = Path("run") if config is None else find_config(config).absolute()
    return path.parent.name if path.stem == "config" else path.stem
