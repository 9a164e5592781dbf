"""A finished run in its `model.ckpt`."""

from copy import deepcopy
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from torchrda._modules import take
from torchrda.data import ReadOptions
from torchrda.methods import Predictor, saving
from torchrda.methods.settings import complete
from torchrda.methods.summary import Summary
from torchrda.runs.alarms import Watch
from torchrda.runs.checkpoints import load_checkpoint, save_checkpoint
from torchrda.runs.run import Outputs, Run, used_schema
from torchrda.runs.scored import ScoredRun
from torchrda.runs.seen import Seen

if TYPE_CHECKING:
    from torchrda.lightning import LambdaShiftModule

_PLAIN = "labels", "groups", "bound", "schema", "whole_schema", "names", "target", "seed", "batch", "earlier"


def save(run: Run) -> None:
    saved = {name: getattr(run, f"_{name}") for name in _PLAIN} | {
        "held_out": list(run._held_out[:2]),
        "options": asdict(run._options),
        "watch": run._watch and run._watch.to_dict(),
        "seen": run._seen and run._seen.to_dict(),
        "summary": run._summary and run._summary._asdict(),
    }
    if isinstance(run, ScoredRun):
        model = {"format_version": saving.FORMAT_VERSION, "class_columns": run._class_columns}
    else:
        model, saved["reference"] = _pack(run.model), run.reference and _pack(run.reference)
    save_checkpoint(model | {"run": saved}, run.folder / "model.ckpt")


def load(folder: str | Path, *, encoder: nn.Module | None = None) -> Run:
    """Open the run in `folder`. That needs only its `model.ckpt`, and no network.

    Args:
        encoder: If the run trained a module of your own, one of the same architecture. It is not changed.
    """
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / "model.ckpt"
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Give the folder of a finished run.")
    checkpoint = load_checkpoint(path)
    if "run" not in checkpoint:
        raise ValueError(f"{path} is a checkpoint from the middle of training. Finish the run with `resume`.")
    saved = checkpoint["run"]
    parts: dict[str, Any] = {f"_{name}": saved.get(name) for name in _PLAIN} | {
        "folder": path.parent,
        "_held_out": Outputs(*saved["held_out"]),
        "_options": ReadOptions(**saved["options"]),
        "_watch": saved.get("watch") and Watch.from_dict(saved["watch"]),
        "_seen": saved.get("seen") and Seen.from_dict(saved["seen"]),
        "_summary": saved.get("summary") and Summary(**saved["summary"]),
    }
    if "class_columns" in checkpoint:
        return ScoredRun(_class_columns=checkpoint["class_columns"], **parts)
    predictor = _unpack(checkpoint, encoder)
    if "schema" not in saved:
        parts["_schema"] = used_schema(predictor, None)
    if checkpoint["format_version"] < 6 and predictor.classes:  # a run repeats the bound that it published
        parts["_bound"] = saved["bound"] | {"class_shares": False}
    reference = saved["reference"] and _unpack(saved["reference"], encoder)
    return Run(predictor=predictor, _reference=reference, _settings=checkpoint["hyper_parameters"], **parts)


def _pack(model: "LambdaShiftModule") -> dict[str, Any]:
    """A checkpoint that `LambdaShiftModule.load_from_checkpoint` reads too."""
    checkpoint = {"hyper_parameters": dict(model.hparams), "state_dict": model.cpu().state_dict()}
    model.on_save_checkpoint(checkpoint)
    checkpoint.pop("criterion", None)  # it remembers rows, and only training needs them
    return checkpoint | {"pytorch-lightning_version": version("lightning")}


def _unpack(checkpoint: dict[str, Any], encoder: nn.Module | None) -> Predictor:
    predictor = saving.rebuild(checkpoint, complete(checkpoint["hyper_parameters"]), deepcopy(encoder))
    state = checkpoint["state_dict"]
    saving.upgrade_state(state)
    try:
        predictor.load_state_dict(take(state, "predictor."))
    except RuntimeError as error:
        raise ValueError(
            "The run's weights do not fit its encoder. Pass a module like the one that it trained, or "
            "install the versions of timm and transformers that trained it, or newer ones."
        ) from error
    return predictor.eval()
