"""Callbacks that log the bound and the shift for any LightningModule."""

import os
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from torchrda._files import atomic_path
from torchrda._modules import evaluating
from torchrda.bounds import Certificate, diagnostics, papers
from torchrda.bounds._inputs import as_indices, as_logits
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, Scope, check_settings
from torchrda.bounds.outputs import certify_outputs
from torchrda.bounds.selection import selection_score
from torchrda.encoders.origin import centred, origin_of
from torchrda.lightning.callbacks_base import Columns, DomainMonitor, Forward
from torchrda.lightning.callbacks_kept import KeptCheckpoint
from torchrda.lightning.monitored_rows import Data
from torchrda.regions.kmeans import KMeansRegions

_DISTANCES = 0.25, 0.5, 1.0  # in units of the source's spread


class BoundMonitor(DomainMonitor):
    """Log a bound on the target error during training, without changing the run.

    It logs `bound/value`, `bound/estimate` and each of `Certificate.terms`. Stop early or choose a checkpoint
    on `bound/selection`. The bound is unfit for that: with a `reference`, it favours the checkpoints that
    have adapted least. The lowest of many values is too hopeful, so report `bound/certified` or
    `selected`. There the t-th look spends δ / (t (t+1)). These shares add up to less than δ, so all
    looks hold together, however a checkpoint is chosen and whenever training stops.

    Args:
        source: Labelled source rows that training never sees: a `Dataset` or `DataLoader` whose rows are
            (inputs, label), ((a, b), label) or dicts; or a tuple or dict of whole tensors.
        target: The rows of one target, in the same form, or a tensor. Any labels are left out.
        lam, delta, rows: As in `certify`.
        reference: For a classifier that trains on the target, a finished source-only model; see `certify`.
        max_loss: For a regressor, the clip of its absolute error; see `certify_regression`.
        forward: `forward(module, inputs)` gives the logits, if calling the module does not. Either may
            give an object or a dict with `logits`.
        label: The key of the label in dict rows, if it is not "labels", "label" or "label_ids".
        name: What the logged names start with.
    """

    essential = "value", "estimate", "certified", "selection"

    def __init__(
        self,
        source: Data,
        target: Data,
        *,
        lam: float = DEFAULT_LAM,
        delta: float = DEFAULT_DELTA,
        rows: Scope = "in_hand",
        reference: nn.Module | None = None,
        max_loss: float | None = None,
        forward: Forward | None = None,
        label: str | None = None,
        name: str = "bound",
    ) -> None:
        super().__init__(source, target, forward, name, label)
        check_settings(lam, delta, rows, max_loss=1.0 if max_loss is None else max_loss)
        if reference is not None and max_loss is not None:
            raise ValueError("reference is for a classifier and max_loss for a regressor; give only one.")
        self.reference, self.max_loss = reference, max_loss
        self._settings: dict[str, Any] = {"lam": lam, "delta": delta, "rows": rows}
        self._certificates: dict[int, Certificate] = {}
        self._values: dict[int, float] = {}
        self._scores: dict[int, float] = {}
        self._looks = 0
        self._following: KeptCheckpoint | None = None  # during a fit
        self._latest: Certificate | None = None  # of the model as it stands, if there has been a look at it
        self._kept: tuple[int, Certificate | None] | None = None  # the kept checkpoint's step and certificate
        # Under ddp_fork and ddp_spawn the looks happen in copies of this monitor, which leave them in a file.
        self._home, self._letter = os.getpid(), Path(tempfile.gettempdir(), f"torchrda-{uuid.uuid4().hex}.pt")

    @property
    def certificates(self) -> dict[int, Certificate]:
        """The certificate of each look during `fit`, by `global_step`. Checkpoints keep them."""
        self._collect()
        self._follow()
        return self._certificates

    @certificates.setter
    def certificates(self, certificates: dict[int, Certificate]) -> None:
        self._certificates = certificates

    def _collect(self) -> None:
        if self._letter.exists():
            if (state := torch.load(self._letter, weights_only=True))["looks"] >= self._looks:
                self.load_state_dict(state)
            if os.getpid() == self._home:
                self._letter.unlink()

    def _follow(self) -> None:
        if self._following and (step := self._following.newly_kept()) is not None:
            self._kept = step, self._latest

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._collect()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._following, self._latest = KeptCheckpoint(trainer, f"{self.name}/selection"), None
        self._kept = self._kept if self._following.exists else None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *batch: Any) -> None:
        self._follow()
        self._latest = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *batch: Any) -> None:
        if self._following and self._following.due:  # else it would read an earlier model's score
            self._log(trainer, pl_module, logger=False)  # a logger would repeat it at every later step

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._follow()
        self._following = None

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow()
        self._following = None
        if trainer.is_global_zero and os.getpid() != self._home:
            with atomic_path(self._letter) as partial:
                torch.save(self.state_dict(), partial)

    @property
    def best(self) -> Certificate:
        """The certificate of the checkpoint with the lowest `bound/value`. It pays for that choice."""
        return self._lowest("_values")

    @property
    def selected(self) -> Certificate:
        """The certificate of the checkpoint that was kept for its `bound/selection`. It pays for that choice.

        If no `ModelCheckpoint` has kept one, it is that of the look with the lowest score.
        """
        self._collect()
        self._follow()
        if self._kept is None:
            return self._lowest("_scores")
        step, certificate = self._kept
        if certificate is None:
            raise RuntimeError(
                f"The checkpoint of step {step} was kept, but has no certificate: its model gives NaN, or it "
                "was saved between two looks. Let ModelCheckpoint save by epochs or by steps, not by time."
            )
        return certificate

    def _lowest(self, name: str) -> Certificate:
        certificates = self.certificates  # which may fetch the looks of another process
        if not (figures := getattr(self, name)):
            raise RuntimeError("There is no certificate yet; fit for at least one epoch.")
        return certificates[min(figures, key=figures.__getitem__)]

    def compute(self, module: LightningModule, inputs: Any) -> list[Tensor]:
        if self.reference is None:
            return [self.logits(module, inputs)]
        with evaluating(self.reference.to(module.device, module.dtype)):  # type: ignore[arg-type]
            return [self.logits(module, inputs), self.logits(self.reference, inputs)]

    def measure(self, trainer: Trainer, source: Columns, labels: Tensor, target: Columns) -> dict[str, float]:
        plain = certify_outputs(source, labels, target, max_loss=self.max_loss, **self._settings)
        look = self._looks + 1
        paid = replace(plain, looks=look * (look + 1))
        score = plain.estimate
        if self.max_loss is None:
            logits = (as_logits(each[0], "The module's output") for each in (source, target))
            score = selection_score(next(logits), as_indices(labels, "The source's labels"), next(logits))
        if trainer.state.fn == "fit":
            self._follow()
            self._looks, self._latest, step = look, paid, trainer.global_step
            if not self._following or step != self._following.step:  # a step may have several looks
                self._certificates[step], self._values[step], self._scores[step] = paid, plain.value, score
        return (
            dict(zip(self.essential, (plain.value, plain.estimate, paid.value, score), strict=True))
            | plain.terms
        )

    def state_dict(self) -> dict[str, Any]:
        saved = {step: _plain(paid) for step, paid in self.certificates.items()}
        step, kept = self._kept or (None, None)
        return {
            "looks": self._looks,
            "values": dict(self._values),
            "scores": dict(self._scores),
            "certificates": saved,
            "kept": self._kept and (step, kept and _plain(kept)),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["looks"] >= self._looks:  # loading an earlier checkpoint does not undo later looks
            self._looks, self._values = state_dict["looks"], dict(state_dict["values"])
            saved, self._scores = state_dict["certificates"], dict(state_dict.get("scores", {}))
            self._certificates = {step: Certificate.from_dict(saved[step]) for step in saved}
        self._kept = None  # but it does turn the ModelCheckpoint back
        if state_dict.get("kept"):
            step, kept = state_dict["kept"]
            known = self._certificates.get(step)
            same = known and kept and known.looks == kept["looks"]
            self._kept = step, known if same else kept and Certificate.from_dict(kept)


def _plain(certificate: Certificate) -> dict[str, Any]:
    return {**certificate.to_dict(), "line": None}


class ShiftMonitor(DomainMonitor):
    """Log how far a classifier's two domains lie apart, without changing the run. None of it is a guarantee.

    | `shift/…` | |
    |---|---|
    | `divergence`, `hdh_bound` | the HΔH estimate, and its bound without the unknown joint error |
    | `weight_ratio`, `weight_ratio_bound` | over k-means regions; the bound is capped at 1 |
    | `unsupported_mass` | the share of target rows in regions without source rows |
    | `lipschitz_0.25`, `_0.5`, `_1` | the share of source rows with another label within that many spreads |

    Args:
        source, target, forward, label, name: As for `BoundMonitor`.
        features: `features(module, inputs)` gives the space to measure in. By default it is the logits.
        num_regions: The number of k-means regions.
    """

    essential = "divergence", "hdh_bound", "weight_ratio", "weight_ratio_bound", "unsupported_mass"

    def __init__(
        self,
        source: Data,
        target: Data,
        *,
        features: Forward | None = None,
        num_regions: int = 16,
        forward: Forward | None = None,
        label: str | None = None,
        name: str = "shift",
    ) -> None:
        super().__init__(source, target, forward, name, label)
        self.features, self._regions = features, KMeansRegions(num_regions)

    def compute(self, module: LightningModule, inputs: Any) -> list[Tensor]:
        return [output(module, inputs) for output in (self.logits, self.features) if output]

    def measure(self, trainer: Trainer, source: Columns, labels: Tensor, target: Columns) -> dict[str, float]:
        logits = as_logits(source[0], "The module's output")
        labels = as_indices(labels, "The source's labels", logits.shape[1])
        error = float((logits.argmax(1) != labels).double().mean())
        source_rows, target_rows = (rows.reshape(len(rows), -1) for rows in (source[-1], target[-1]))
        origin = origin_of(source_rows)
        source_rows, target_rows = (centred(rows, origin).float() for rows in (source_rows, target_rows))
        self._regions.fit(source_rows, labels, target_rows)
        regions = self._regions(source_rows), self._regions(target_rows)
        divergence = diagnostics.hdh_divergence(source_rows, target_rows)
        ratio = diagnostics.weight_ratio(*regions)
        spread = float(source_rows.double().var(0).sum().sqrt()) or 1.0
        curve = diagnostics.lipschitzness(source_rows, labels, [1 / (spread * size) for size in _DISTANCES])
        return {
            "divergence": divergence,
            "hdh_bound": papers.hdh_bound(error, divergence).value,
            "weight_ratio": ratio,
            "weight_ratio_bound": min(1.0, papers.weight_ratio_bound(error, ratio).value),
            "unsupported_mass": diagnostics.unsupported_mass(*regions),
            **{f"lipschitz_{size:g}": share for size, share in zip(_DISTANCES, curve, strict=True)},
        }
