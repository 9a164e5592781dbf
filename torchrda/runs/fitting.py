"""A run from start to end."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from torchrda._progress import progress_bars
from torchrda.data import Domain, ReadOptions, read_domain, write_predictions
from torchrda.data.combining import joint_schema
from torchrda.data.options import as_list
from torchrda.data.reading import read_sources
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.lightning.module import FORMAT_VERSION
from torchrda.report import ReportData, render_report
from torchrda.runs import oracle
from torchrda.runs.config import READ_OPTIONS, Config, find_config, resolve, trainer_options
from torchrda.runs.folder import (
    CHECKPOINTS,
    RESULTS,
    check_output,
    choose_folder,
    claim,
    data_files,
    discard_checkpoints,
    finish_folder,
    write_text,
)
from torchrda.runs.run import Outputs, Run, outputs_of, used_schema
from torchrda.runs.training import Curves, check_identity, identity_of, train

_MAP_ROWS = 1000  # of each domain, for the report's map


def fit(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> Run:
    """Train a source-only reference and the adapted model, certify it, and write the run's folder.

    Args:
        config: A YAML file, or the name of a shipped config.
        overrides: Settings that replace the config's, such as {"data.target": "photos/", "model.lam": 0.2}.
        out: The run's folder. By default a new one under runs/. It must be new, empty or a run.
        overwrite: Replace a run that is already there.
        resume: Go on from the last checkpoint of an interrupted run.
    """
    settings = resolve(config, overrides or {})
    shown = trainer_options(settings).get("enable_progress_bar")  # fails before any data is read
    leader = getattr(rank_zero_only, "rank", 0) == 0  # the other ranks start when it holds the folder
    folder = choose_folder(out, _name(config), overwrite=overwrite, resume=resume)
    for name in RESULTS:
        check_output(folder / name, data_files(settings))
    with claim(folder, overwrite=overwrite, resume=resume) if leader else nullcontext(), progress_bars(shown):
        return _fit(settings, folder, leader=leader, resume=resume)


def _fit(settings: Config, folder: Path, *, leader: bool, resume: bool) -> Run:
    data, target, options, notes = _read(settings, leader=leader)
    identity, paths = identity_of(settings, data), [folder / name for name in CHECKPOINTS]
    if resume:
        check_identity(paths, identity)
    elif leader:
        discard_checkpoints(folder)

    reference = model = LambdaShiftModule(**settings["model"] | {"source_only": True})
    trainer, curves = train(model, data, settings, paths[0], identity, resume=resume)
    if not settings["model"]["source_only"]:
        shared = {"encoder": reference.encoder} if reference.frozen and reference.encoder.costly else {}
        model = LambdaShiftModule(**settings["model"] | shared)
        model.hparams.update(settings["model"])
        trainer, curves = train(model, data, settings, paths[1], identity, resume=resume)

    bound = {name: settings["bound"][name] for name in ("lam", "delta")}
    if data.classes is None:
        bound["max_loss"] = settings["bound"]["max_loss"] or 2 * float(np.std(data.source.labels)) or 1.0  # type: ignore[arg-type]
    other = None if model is reference else reference
    run = Run(
        folder=trainer.strategy.broadcast(folder),
        model=model,
        reference=other,
        _held_out=outputs_of(model, other, data.held_out),
        _labels=data.labels(data.held_out),
        _bound=bound,
        _options=options,
        _schema=used_schema(model, data.source.schema),
    )
    if trainer.is_global_zero:
        _write(run, settings, data, target, curves, notes)
    trainer.strategy.barrier()
    return run


def _name(config: str | Path | None) -> str:
    path = Path("run") if config is None else find_config(config).absolute()
    return path.parent.name if path.stem == "config" else path.stem


def _read(settings: Config, *, leader: bool) -> tuple[DomainDataModule, Domain, ReadOptions, list[str]]:
    """The data, the target with any labels that it has, the reading options, and the readers' warnings."""
    arguments = dict(settings["data"])
    options = ReadOptions(**{name: arguments.pop(name) for name in READ_OPTIONS})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        parts, task = as_list(arguments.pop("source")), arguments["task"]
        sources = read_sources(parts, options, task)
        schema = joint_schema(sources)
        target = read_domain(arguments.pop("target"), options, labelled=False, task=task, schema=schema)
        data = DomainDataModule(
            sources, target.unlabelled(), seed=settings["seed"], options=options, **arguments
        )
    if not len(data.held_out):
        raise ValueError("The source has too few rows to hold any out for the bound. Give it more.")
    notes = list(dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning))
    for note in notes if leader else []:
        warnings.warn(note, stacklevel=3)
    return data, target, options, notes


def _write(
    run: Run, settings: Config, data: DomainDataModule, target: Domain, curves: Curves, notes: list[str]
) -> None:
    outputs = run._outputs(data.target)
    certificate, columns = run._certify(outputs), run._columns(data.target, outputs.model)
    metrics = {
        "format_version": FORMAT_VERSION,
        "task": data.task,
        "adapted": run.reference is not None,
        "rows": {"source": len(data.source), "held_out": len(data.held_out), "target": len(data.target)},
        "source_error": certificate.source_error,
        "estimated_target_error": certificate.estimate,
        "bound": certificate.to_dict(),
        "decisions": run.model.recipe.decisions if run.reference else [],
        "warnings": notes,
    }
    if scores := oracle.score(target.labels, data, outputs, certificate):
        metrics["oracle"] = scores
    page = render_report(_report_data(run, data, outputs, metrics, curves))
    run._save()
    write_predictions(run.folder / "predictions.csv", columns)
    write_text(run.folder / "report.html", page)
    finish_folder(run.folder, settings, metrics)


def _short(name: str) -> str:
    """A report gets passed on, so it names a path by its last two parts."""
    return " + ".join("/".join(Path(each).parts[-2:]) for each in name.split(" + "))


def _report_data(
    run: Run, data: DomainDataModule, outputs: Outputs, metrics: Config, curves: Curves
) -> ReportData:
    def features(domain: Domain) -> Any:
        rows = np.sort(np.random.default_rng(0).permutation(len(domain))[:_MAP_ROWS])
        return run.model.encoder.encode(domain.take(rows).inputs)

    target = data.target
    columns = run._columns(target, outputs.model)
    return ReportData(
        metrics=metrics,
        source_name=_short(data.source.name),
        target_name=_short(target.name),
        classes=data.classes or (),
        adapted=metrics["adapted"],
        decisions=metrics["decisions"],
        warnings=metrics["warnings"],
        ids=target.ids,
        predictions=columns["prediction"],
        confidence=None if data.classes is None else columns["confidence"],
        reference_predictions=None
        if outputs.reference is None
        else run._columns(target, outputs.reference)["prediction"],
        thumbnail=target.inputs.thumbnail if target.kind == "images" else None,
        excerpts=target.inputs if target.kind == "text" else None,
        source_features=features(data.source),
        target_features=features(target),
        curves=curves,
    )
