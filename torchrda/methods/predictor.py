"""A trained model, as one plain module."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from torchrda._matrix import map_rows
from torchrda._modules import evaluating
from torchrda._precision import FullPrecision, device_of, float64
from torchrda.encoders.base import Encoder
from torchrda.encoders.origin import centred
from torchrda.encoders.tensor_forms import from_named
from torchrda.functional import check_choice
from torchrda.methods.correction import Correction, Scored
from torchrda.methods.flexible import Flexible
from torchrda.methods.released import ReleasedMixture
from torchrda.shift.alignment import Alignment
from torchrda.shift.findings import Finding


class Outcome(NamedTuple):
    """What a method did. A checkpoint of format 1 does not say.

    Attributes:
        method: Its name.
        adapted: Whether the target had any part in the model. If not, it is the source-only model.
        lam: The λ of training.
        geometry: How a frozen classifier compared rows.
        findings: What the guard concluded.
    """

    method: str
    adapted: bool
    lam: float
    geometry: str | None = None
    findings: tuple[Finding, ...] = ()

    def behind(self, why: Sequence[Finding]) -> "Outcome":
        """This outcome of a fit on rows that were aligned for the reasons `why`."""
        rest = (x for x in self.findings if x.code not in ("no_shift", "low_coverage", "always_aligned"))
        return self._replace(adapted=True, findings=(*why, *rest))


class Predictor(FullPrecision):
    """Inputs → encoder → alignment → body → head → logits (N, V), or for regression predictions (N,).

    Attributes:
        alignment: A map from the target's features to the source's, or None.
        body: What lies between the features and the linear head, such as principal components.
        flexible: Trees or a user's own model, whose scores the head reads beside the body's output; or None.
        correction: What a few target labels taught it after training, or None. It follows the head.
        classes: The labels as the user wrote them, in the order of the logits. None for regression.
        unknown: The label for rows of no known class, or None. If there is one, its logit comes last.
        frozen: Whether the encoder stays as it is.
        tuned: Whether it is fine-tuned: it trains, and the rest is a frozen classifier on its features.
        outcome: What training did.
        origin: What was subtracted from a regression's labels, if float32 could not hold them. `scores` are
            in those terms. Predictions have it added again, and are then float64.
    """

    unknown: Any = None
    origin = 0.0

    def __init__(
        self,
        encoder: Encoder,
        alignment: Alignment | None,
        body: nn.Module,
        head: nn.Module,
        *,
        classes: list[Any] | None,
        frozen: bool,
        tuned: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False).train() if frozen else encoder.train()
        self.alignment, self.classes, self.frozen, self.tuned = alignment, classes, frozen, tuned
        self.body: Any = body
        self.flexible: Flexible | None = None
        self.head: Any = head
        self.correction: Correction | None = None
        self.outcome: Outcome | None = None

    @property
    def labels(self) -> list[Any] | None:
        """The label of each logit: the `classes`, and then any `unknown` one."""
        return self.classes if self.unknown is None else [*(self.classes or ()), self.unknown]

    def forward(self, batch: Any, domain: str = "target") -> Tensor:
        """The scores of a batch of inputs. Their `domain` is as in `predict`.

        A model of a table takes a dict with a tensor (N,) for each column, and one of TF-IDF takes
        {"counts": (N, terms)}. Their values are those that an exported model takes.
        """
        if not self.encoder.takes_tensors:
            if not isinstance(batch, Mapping):
                raise TypeError(
                    "This model prepares tables or text outside torch, so it cannot take a tensor. Use "
                    "run.predict(rows), a dict of tensors by column, or predictor.scores(features) if "
                    "predictor.encoder has encoded them."
                )
            batch = from_named(self.encoder, batch)
        return self.outputs(centred(batch, self.encoder.origin), domain)

    def outputs(self, batch: Tensor, domain: str = "target") -> Tensor:
        """The same for a batch from the encoder's `dataset`."""
        return self._placed(self.scores(self.features(batch), domain))

    def _placed(self, scores: Tensor) -> Tensor:
        if not self.origin:
            return scores
        wide = float64(scores)
        return wide + wide.new_tensor(self.origin)  # the exporter would round a plain number to float32

    def features(self, batch: Tensor) -> Tensor:
        """The encoder's output for a batch from its `dataset`."""
        with evaluating(self.encoder) if self.frozen else nullcontext():
            return self.encoder(batch)

    def embed(self, features: Tensor, domain: str = "target", given: Tensor | None = None) -> Tensor:
        """The head's input for `features` that have passed any `alignment`. `given` is as in `predict`."""
        features = features.to(self.head.bias.dtype)
        rows = self.body(features, domain) if isinstance(self.body, ReleasedMixture) else self.body(features)
        return rows if self.flexible is None else torch.cat([rows, self.flexible(features, given)], 1)

    def scores(self, features: Tensor, domain: str = "target", given: Tensor | None = None) -> Tensor:
        """The scores of the encoder's `features`, dense or sparse."""
        exact = self.frozen or self.tuned
        with torch.autocast(features.device.type, enabled=False) if exact else nullcontext():
            scores = self.head(rows := self.embed(self._aligned(features, domain), domain, given))
            scores = scores if self.correction is None else self.correction(scores, rows)
            if self.unknown is None:
                return scores
            # The last logit is the largest just where the row is more likely new than not.
            return torch.cat([scores, (scores.amax(1) + self._screen(features, domain)[0])[:, None]], 1)

    def _aligned(self, features: Tensor, domain: str) -> Tensor:
        check_choice("domain", domain, "source", "target")
        features = features.to(self.head.bias.dtype)
        return (
            features if self.alignment is None or domain == "source" else self.alignment(features.to_dense())
        )

    def _screen(self, features: Tensor, domain: str) -> tuple[Tensor, Tensor]:
        return self.body.screen(self._aligned(features, domain), domain)

    def predict(self, inputs: Any, *, domain: str = "target", given: Tensor | None = None) -> Tensor:
        """The scores of all `Domain.inputs`, in evaluation mode and through the feature cache.

        Any alignment leaves rows alone if their `domain` is "source". If the model was fitted with a user's
        own, that one's scores for the rows must be `given`.
        """
        return self._placed(self._over(self.scores, self.encoder.encode(inputs), domain, given))

    def _corrected(self, correction: Correction | None) -> Self:
        """The same model with another `correction`. They share all other parts."""
        other = copy(self)
        other._modules = {name: x for name, x in self._modules.items() if name != "correction"}
        other.correction = correction and correction.to(device_of(self))
        return other

    def _scored(self, inputs: Any) -> Scored:
        """What a `correction` reads, for target rows."""
        features = self.encoder.encode(inputs)
        rows = self._over(lambda *x: self.embed(self._aligned(*x), x[1]), features, "target")
        with evaluating(self), torch.no_grad():
            scores = self.head(rows.to(self.head.bias)).float().cpu()
        own = rows.shape[1] - (0 if self.flexible is None else scores[0].numel())
        return Scored(scores, [*rows.tensor_split([own], 1)])

    def _screened(self, features: Any, domain: str) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """For encoded rows, the scores and, if the model can tell, what `ScreenedSpace.screen` gives."""
        scores = self._placed(self._over(self.scores, features, domain))
        if not hasattr(self.body, "screen"):
            return scores, None, None
        found = self._over(lambda *x: torch.stack(self._screen(*x), 1), features, domain)
        return scores, found[:, 0], found[:, 1].long()

    def _over(self, function: Callable[..., Tensor], features: Any, domain: str, given: Any = None) -> Tensor:
        with evaluating(self):
            found = map_rows(lambda rows, *x: function(rows, domain, *x), features, device_of(self), given)
        return found.float().cpu()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if f"{prefix}flexible.merit" in state_dict:  # the fit decides whether there is one
            self.flexible = self.flexible or Flexible().to(device_of(self))
        elif any(name.startswith(f"{prefix}body.") for name in state_dict):
            self.flexible = None
        if f"{prefix}correction.scale" in state_dict:
            self.correction = Correction().to(device_of(self))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        if not self.frozen:  # half precision is for an encoder that trains, and for nothing else
            self.encoder._apply(fn)
        return super()._apply(fn, recurse)
