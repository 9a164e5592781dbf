"""A finished run: saved, loaded and put to use."""

import json
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from torchrda._modules import take
from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.methods import Predictor, saving
from torchrda.methods.settings import complete, reference_changes
from torchrda.runs.checkpoints import load_checkpoint, save_checkpoint

if TYPE_CHECKING:
    import pandas as pd

    from torchrda.bounds import Certificate
    from torchrda.bounds.certificate import Scope
    from torchrda.lightning import LambdaShiftModule


class Outputs(NamedTuple):
    """The logits (or predicted numbers) of a run's model and, if it has one, of its source-only reference."""

    model: Tensor
    reference: Tensor | None


@dataclass(eq=False, repr=False, kw_only=True)
class Run:
    """A trained model, with all that it needs to predict and to certify. `fit` and `load` make one.

    Attributes:
        folder: Where its files are.
        predictor: The model, as a plain module.
    """

    folder: Path
    predictor: Predictor
    _reference: Predictor | None
    _settings: dict[str, Any]
    _held_out: Outputs
    _labels: Tensor
    _bound: dict[str, Any]
    _options: ReadOptions
    _schema: Any

    @cached_property
    def model(self) -> "LambdaShiftModule":
        """The `predictor` in its Lightning module."""
        return _module(self.predictor, self._settings)

    @cached_property
    def reference(self) -> "LambdaShiftModule | None":
        """The same method on the source alone, but not fine-tuned. None if the run was that model itself."""
        settings = self._settings | reference_changes(self.predictor)
        return _module(self._reference, settings) if self._reference else None

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return json.loads((self.folder / "metrics.json").read_text(encoding="utf-8"))

    def predict(self, new: Any, *, probabilities: bool = False, **options: Any) -> "pd.DataFrame":
        """The columns of `predictions.csv` for `new` rows, in any form that a target may have.

        With `probabilities`, each class gets a column such as "probability_yes". `options` replace the run's
        settings for reading tables, such as `separator`.
        """
        import pandas as pd

        if probabilities and self.predictor.classes is None:
            raise ValueError("A regression has no classes, and so no probabilities. Do not ask for them.")
        domain = self._read(new, options)
        return pd.DataFrame(self._columns(domain, self.predictor.predict(domain.inputs), probabilities))

    def certify(
        self,
        new: Any,
        *,
        lam: float | None = None,
        delta: float | None = None,
        rows: "Scope" = "in_hand",
        **options: Any,
    ) -> "Certificate":
        """Bound the error on `new` rows, by default with the run's λ and δ.

        With rows="future" it bounds the expected error on further rows like them. Then `new` must be a random
        sample that the run has not seen.
        """
        changes = {name: value for name, value in {"lam": lam, "delta": delta}.items() if value is not None}
        return self._certify(self._outputs(self._read(new, options)), rows=rows, **changes)

    def _read(self, new: Any, options: dict[str, Any]) -> Domain:
        task: Any = "regression" if self.predictor.classes is None else "classification"
        reading = ReadOptions(**asdict(self._options) | options)
        return read_domain(new, reading, labelled=False, task=task, schema=self._schema)

    def _outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        adapted = getattr(self.predictor.outcome, "adapted", True)  # if not, the reference is the model
        reference = self._reference.predict(rows.inputs) if self._reference and adapted else None
        return Outputs(self.predictor.predict(rows.inputs, domain=domain), reference)

    def _columns(self, domain: Domain, outputs: Tensor, probabilities: bool = False) -> dict[str, Any]:
        if self.predictor.classes is None:
            return {
                "id": domain.ids,
                "prediction": outputs.numpy(),
                "confidence": np.full(len(domain), np.nan),
            }
        chances, index = (each.numpy() for each in outputs.softmax(1).topk(2, dim=1))
        best, second = np.array(self.predictor.classes, dtype=object)[index].T
        confidence = chances[:, 0].astype(float).round(4)
        columns = {"id": domain.ids, "prediction": best, "confidence": confidence, "runner_up": second}
        if probabilities:
            names = (f"probability_{label}" for label in self.predictor.classes)
            columns |= zip(names, outputs.softmax(1).T.numpy(), strict=True)
        return columns

    def _certify(self, target: Outputs, **changes: Any) -> "Certificate":
        from torchrda.bounds.outputs import certify_outputs

        return certify_outputs(self._held_out, self._labels, target, **self._bound | changes)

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


def used_schema(model: Predictor, source: Any) -> Any:
    """The `source`'s schema, for the columns that `model` uses. Format 1 kept none, so its encoder tells."""
    spec = model.encoder.spec()
    if (spec := spec.get("front", spec))["type"] != "table":
        return None
    used = {name: {"type": "number", "blank": 0.0} for name in spec["numbers"]}
    for name, categories in spec["categories"].items():
        used[name] = {"type": "category", "categories": [each for each in categories if each], "blank": 0.0}
    source = source or {"columns": used, "separator": None, "decimal": None}
    return source | {"columns": {name: source["columns"][name] for name in used}}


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
    run, predictor = checkpoint["run"], _unpack(checkpoint, encoder)
    return Run(
        folder=path.parent,
        predictor=predictor,
        _reference=run["reference"] and _unpack(run["reference"], encoder),
        _settings=checkpoint["hyper_parameters"],
        _held_out=Outputs(*run["held_out"]),
        _labels=run["labels"],
        _bound=run["bound"],
        _options=ReadOptions(**run["options"]),
        _schema=run["schema"] if "schema" in run else used_schema(predictor, None),
    )


def _module(predictor: Predictor, settings: dict[str, Any]) -> "LambdaShiftModule":
    from torchrda.lightning import LambdaShiftModule

    module = LambdaShiftModule(**settings)
    module.predictor = predictor
    return module.eval()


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
