"""A finished run: saved, loaded and put to use."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import lightning
import numpy as np
from torch import Tensor

from torchrda.bounds import Certificate, certify, certify_regression
from torchrda.bounds.certificate import Rows
from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.lightning import LambdaShiftModule
from torchrda.runs.checkpoints import load_checkpoint, save_checkpoint

if TYPE_CHECKING:
    import pandas as pd


class Outputs(NamedTuple):
    """The logits (or predicted numbers) of a run's model and, if it has one, of its source-only reference."""

    model: Tensor
    reference: Tensor | None


@dataclass(eq=False, repr=False, kw_only=True)
class Run:
    """A trained model, with all that it needs to predict and to certify. `fit` and `load` make one.

    Attributes:
        folder: Where its files are.
        model: The model.
        reference: The same recipe trained on the source alone, whose margins place the bound's regions.
            None if `model` is source-only itself.
    """

    folder: Path
    model: LambdaShiftModule
    reference: LambdaShiftModule | None
    _held_out: Outputs
    _labels: Tensor
    _bound: dict[str, Any]
    _options: ReadOptions
    _schema: Any

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return json.loads((self.folder / "metrics.json").read_text(encoding="utf-8"))

    def predict(self, new: Any, **options: Any) -> "pd.DataFrame":
        """The columns of `predictions.csv` for `new` rows, in any form that a target may have.

        `options` replace the run's settings for reading tables, such as `separator`.
        """
        import pandas as pd

        domain = self._read(new, options)
        return pd.DataFrame(self._columns(domain, self.model.predict(domain.inputs)))

    def certify(
        self,
        new: Any,
        *,
        lam: float | None = None,
        delta: float | None = None,
        rows: Rows = "in_hand",
        **options: Any,
    ) -> Certificate:
        """Bound the error on `new` rows, by default with the run's λ and δ.

        With rows="future" it bounds the expected error on further rows like them. Then `new` must be a random
        sample that the run has not seen.
        """
        changes = {name: value for name, value in {"lam": lam, "delta": delta}.items() if value is not None}
        return self._certify(self._outputs(self._read(new, options)), rows=rows, **changes)

    def _read(self, new: Any, options: dict[str, Any]) -> Domain:
        task: Any = "regression" if self.model.classes is None else "classification"
        reading = ReadOptions(**asdict(self._options) | options)
        return read_domain(new, reading, labelled=False, task=task, schema=self._schema)

    def _outputs(self, domain: Domain) -> Outputs:
        return outputs_of(self.model, self.reference, domain)

    def _columns(self, domain: Domain, outputs: Tensor) -> dict[str, Any]:
        if self.model.classes is None:
            return {
                "id": domain.ids,
                "prediction": outputs.numpy(),
                "confidence": np.full(len(domain), np.nan),
            }
        confidence, index = (each.numpy() for each in outputs.softmax(1).topk(2, dim=1))
        labels = np.array(self.model.classes, dtype=object)[index]
        return {
            "id": domain.ids,
            "prediction": labels[:, 0],
            "confidence": confidence[:, 0].astype(float).round(4),
            "runner_up": labels[:, 1],
        }

    def _certify(self, target: Outputs, **changes: Any) -> Certificate:
        source, settings = self._held_out, self._bound | changes
        if self.model.classes is None:
            return certify_regression(source.model, self._labels, target.model, **settings)
        references: dict[str, Any] = {
            "reference_source_logits": source.reference,
            "reference_target_logits": target.reference,
        }
        return certify(source.model, self._labels, target.model, **references, **settings)

    def _save(self) -> None:
        run = {
            "reference": self.reference and _pack(self.reference),
            "held_out": list(self._held_out),
            "labels": self._labels,
            "bound": self._bound,
            "options": asdict(self._options),
            "schema": self._schema,
        }
        save_checkpoint(_pack(self.model) | {"run": run}, self.folder / "model.ckpt")


def outputs_of(model: LambdaShiftModule, reference: LambdaShiftModule | None, domain: Domain) -> Outputs:
    """What both models give for `domain`."""
    return Outputs(model.predict(domain.inputs), reference.predict(domain.inputs) if reference else None)


def used_schema(model: LambdaShiftModule, source: Any) -> Any:
    """The `source`'s schema, for the columns that `model` uses. Format 1 kept none, so its encoder tells."""
    spec = model.encoder.spec()
    if (spec := spec.get("front", spec))["type"] != "table":
        return None
    used = {name: {"type": "number", "blank": 0.0} for name in spec["numbers"]}
    for name, categories in spec["categories"].items():
        used[name] = {"type": "category", "categories": [each for each in categories if each], "blank": 0.0}
    source = source or {"columns": used, "separator": None, "decimal": None}
    return source | {"columns": {name: source["columns"][name] for name in used}}


def load(folder: str | Path) -> Run:
    """Open the run in `folder`. That needs only its `model.ckpt`, and no network."""
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / "model.ckpt"
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Give the folder of a finished run.")
    checkpoint = load_checkpoint(path)
    if "run" not in checkpoint:
        raise ValueError(f"{path} is a checkpoint from the middle of training. Finish the run with --resume.")
    run, model = checkpoint["run"], _unpack(checkpoint)
    return Run(
        folder=path.parent,
        model=model,
        reference=run["reference"] and _unpack(run["reference"]),
        _held_out=Outputs(*run["held_out"]),
        _labels=run["labels"],
        _bound=run["bound"],
        _options=ReadOptions(**run["options"]),
        _schema=run["schema"] if "schema" in run else used_schema(model, None),
    )


def _pack(model: LambdaShiftModule) -> dict[str, Any]:
    """A checkpoint that `LambdaShiftModule.load_from_checkpoint` reads too."""
    checkpoint = {
        "pytorch-lightning_version": lightning.__version__,
        "hyper_parameters": dict(model.hparams),
        "state_dict": model.cpu().state_dict(),
    }
    model.on_save_checkpoint(checkpoint)
    return checkpoint


def _unpack(checkpoint: dict[str, Any]) -> LambdaShiftModule:
    model = LambdaShiftModule(**checkpoint["hyper_parameters"])
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise ValueError(
            "The run's weights do not fit its encoder as the installed timm or transformers builds it. "
            "Install the versions that trained it, or newer ones."
        ) from error
    return model.eval()
