"""A new run from a saved one, for a new batch and without the source's rows."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchrda.bounds.classification import margins
from torchrda.data import Domain, ReadOptions
from torchrda.data.one_target import check_one_target
from torchrda.encoders.plain import Identity
from torchrda.methods import Predictor
from torchrda.methods.base import Domains
from torchrda.methods.settings import complete, make_predictor, method_of
from torchrda.methods.summary import can_stand_in
from torchrda.runs import folder as folders
from torchrda.runs.alarms import some_rows
from torchrda.runs.finishing import fit_facts
from torchrda.runs.history import audited_history
from torchrda.runs.notes import noting
from torchrda.runs.results import write_results
from torchrda.runs.run import Outputs, Run
from torchrda.runs.seen import batch_code
from torchrda.shift.findings import finding

_CALIBRATED = 2000  # rows


def adapt(
    run: Run, new: Any, out: Any, options: dict[str, Any], *, overwrite: bool, probabilities: bool
) -> Run:
    """See `Run.adapt`."""
    _check_kind(run)
    _check_one_batch(run, new)
    path = Path(new).expanduser() if isinstance(new, str | Path) else None
    name = (path and path.resolve().stem) or "adapted"
    folder = folders.choose_folder(out, name, overwrite=overwrite, resume=False)
    if folder.exists() and run.folder.exists() and folder.samefile(run.folder):
        raise FileExistsError(f"{folder} is the run to adapt, which stays as it is. Give another `out`.")
    for result in folders.RESULTS:
        folders.check_output(folder / result, [path] if path else [])
    with folders.claim(folder, overwrite=overwrite, resume=False):
        notes: list[str] = []
        with noting(notes, show=True):
            target = run._read(new, options, whole=True)
            if run._seen and len(run._seen.labelled):
                unused = "The first run's labelled target rows are not in its summary, so they are not used."
                warnings.warn(unused, stacklevel=1)
            if probabilities and run._classes is None:
                warnings.warn("`probabilities` has no effect, because the task is regression.", stacklevel=1)
        later = _successor(run, folder, target, ReadOptions(**asdict(run._options) | options))
        later._target = path and str(path.absolute() if path.exists() else new)
        stand_ins = run._summary.draw(run._seed)
        features = run.predictor.encoder.encode(target.inputs)
        later.predictor = _refit(later, stand_ins._replace(target=features))
        rows = {"source": len(stand_ins.labels), "held_out": len(run._labels), "target": len(target)}
        findings = [finding("stand_ins"), *later.predictor.outcome.findings]  # type: ignore[union-attr]
        facts = fit_facts(later.predictor, findings, rows, notes)
        pictures = {"source_features": stand_ins.source, "target_features": features[some_rows(target)]}
        write_results(later, target, facts, None, probabilities=probabilities, **pictures)
    later._target = later._target or new
    return later


def _check_kind(run: Run) -> None:
    if run.predictor is None:
        raise ValueError(
            f"{run.folder} assessed a table of probabilities, so it holds no model to adapt. Assess the new "
            "rows, or use `torchrda certify`."
        )
    if not can_stand_in(run.predictor):
        raise ValueError(
            f"Only a run of the default method, with a frozen encoder and learned regions, can adapt without "
            f"its source, and {run.folder} is not one. Fit again, with the source and the new rows."
        )
    if run._summary is None:
        raise ValueError(
            f"{run.folder} was written by an earlier release, which kept no summary of the source. Fit it "
            "once more from its config.yaml, and adapt the new run."
        )


def _check_one_batch(run: Run, new: Any) -> None:
    shape = getattr(run.predictor.encoder, "shape", None)
    axes = len(shape) if shape else None if run._schema is None else 1
    check_one_target(new, axes, "The batch", "Adapt to one after the other, or join their rows.")


def _successor(run: Run, folder: Path, target: Domain, options: ReadOptions) -> Run:
    """The new run, still with the old model. Only the source-only model's held-out outputs stay true."""
    held_out = run._held_out.model if run._held_out.reference is None else run._held_out.reference
    seen: Any = run._seen
    hashes = run._hashes(target)
    hashes = np.concatenate([np.setdiff1d(seen.target, hashes), hashes])
    return replace(
        run,
        folder=folder,
        _reference=run._reference or run.predictor,
        _settings=run._settings | {"source_only": False},
        _held_out=Outputs(held_out, held_out),
        _bound=run._bound | ({} if run._classes is None else {"calibrated": True}),
        _options=options,
        _names=run._names | {"target": target.name},
        _seen=replace(seen, target=hashes, labelled=seen.labelled[:0], batch=batch_code(target), places=[]),
        _earlier=audited_history(run),
    )


def _refit(run: Run, domains: Domains) -> Predictor:
    """Take the `run`'s method through features. The rows that stand in must not choose their own geometry."""
    before: Any = run.predictor
    reference: Any = run._reference
    settings = complete(run._settings) | {"geometry": before.outcome.geometry or "auto"}
    predictor = make_predictor(settings, Identity([before.encoder.out_features]), before.classes)
    with torch.inference_mode(False):
        outcome = method_of(predictor, settings, run._seed).fit(predictor, domains)
    predictor.encoder = before.encoder
    if reference.encoder.spec() == before.encoder.spec():  # TF-IDF's has other words
        if not outcome.adapted:
            predictor.body, predictor.head = reference.body, reference.head  # these saw the real rows
        elif predictor.classes:
            _calibrate(predictor, reference, domains.source)
    return predictor.eval()


@torch.no_grad()
def _calibrate(predictor: Predictor, reference: Predictor, rows: Any) -> None:
    """Move its margins on the drawn `rows` halfway to those of the `reference`, which saw real ones.

    Drawn rows are harder to classify than real ones, which leaves it unsure. The reference's own margins
    would make it too sure, since it knows nothing of the shift. No prediction changes.
    """

    def typical_margin(model: Predictor) -> float:
        logits = model._over(lambda x: model.head(model.embed(x)), rows[:_CALIBRATED], "source")
        return float(margins(logits, logits)[1].median())

    own, usual = typical_margin(predictor), typical_margin(reference)
    if own > 0 and usual > 0:
        for weights in predictor.head.parameters():
            weights.mul_((usual / own) ** 0.5)
