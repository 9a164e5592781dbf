"""A user's module on rows with several inputs: a dict or a tuple of tensors."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchrda._modules import evaluating
from torchrda._precision import device_of
from torchrda._progress import progress
from torchrda.encoders.inputs import Parts, collate, unit_range
from torchrda.encoders.networks import Network
from torchrda.encoders.plain import Identity

_Parameter = inspect.Parameter


def call(module: nn.Module, inputs: Any) -> Any:
    """Call `module` as `forward` asks: with a dict's entries by name, a tuple's in order, or the whole."""
    if not isinstance(inputs, Mapping | tuple | list):
        return module(inputs)
    signature = inspect.signature(module.forward)
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    arguments: list[Any] = [inputs]
    named = {}
    if isinstance(inputs, Mapping):
        tensors = {key: value for key, value in inputs.items() if isinstance(value, Tensor)}
        named = {key: value for key, value in inputs.items() if key in signature.parameters}
        named |= tensors if _Parameter.VAR_KEYWORD in kinds else {}
        if _binds(signature, **named) and named:
            arguments = []
        else:
            arguments, named = [*tensors.values()] if len(tensors) == 1 else arguments, {}
    elif _binds(signature, *inputs):
        arguments = [*inputs]
    given = f"the keys {[*inputs]}" if isinstance(inputs, Mapping) else f"{len(inputs)} inputs"
    refusal = TypeError(
        f"The rows have {given}, which {type(module).__name__}.forward{signature} does not take. Give "
        "it one parameter for each input, with the name of its key, or leave out the other entries."
    )
    if not _binds(signature, *arguments, **named):
        raise refusal
    try:
        return module(*arguments, **named)
    except (TypeError, AttributeError) as error:
        if arguments and arguments[0] is inputs:  # it got the whole, and may have wanted one tensor
            raise refusal from error
        raise


@contextmanager
def explaining_missing_inputs() -> Iterator[None]:
    """Add the remedy if a module in the block gets too few inputs."""
    try:
        yield
    except TypeError as error:
        if "forward() missing" not in str(error):
            raise
        raise TypeError(
            f"{error}. In a flat row the first single value counts as the label, so give several inputs "
            "as ((a, b), label) or in a dict."
        ) from error


def _binds(signature: inspect.Signature, /, *arguments: Any, **named: Any) -> bool:
    try:
        signature.bind(*arguments, **named)
    except TypeError:
        return False
    return True


def output_named(output: Any, *names: str) -> Any:
    """The first entry or attribute of `output` that has one of these `names`, or else `output` itself."""
    found = (output.get(x) if isinstance(output, Mapping) else getattr(output, x, None) for x in names)
    return next((each for each in found if each is not None), output)


class SeveralInputs(Network):
    """A `module` that takes the inputs of these `names`, or so many of them as `count` says."""

    def __init__(self, module: nn.Module, names: Sequence[str] | None, count: int, out_features: int) -> None:
        super().__init__("module", Identity([0]), module, out_features)
        self.names, self.count = tuple(names) if names else None, count

    @classmethod
    def around(cls, module: nn.Module, inputs: Any) -> Self:
        """The encoder for these `Domain.inputs`. One row reveals its width."""
        encoder = cls(module, inputs.form.names, inputs.form.count, 0)
        with evaluating(module), torch.no_grad():
            encoder.out_features = encoder(collate([inputs[0]]).to(device_of(module))).shape[1]
        return encoder

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"inputs": {"names": list(self.names or ()), "count": self.count}}

    def dataset(self, inputs: Any) -> Any:
        return inputs

    def forward(self, batch: Any) -> Tensor:
        parts = self._parts(batch)
        weight = next(self.module.parameters(), None)

        def prepared(part: Tensor) -> Tensor:
            part = unit_range(part)
            return part.to(weight.dtype) if part.is_floating_point() and weight is not None else part

        features = output_named(call(self.module, parts.map(prepared).whole), "pooler_output", "logits")
        if not isinstance(features, Tensor):
            found = f"the keys {[*features]}" if isinstance(features, Mapping) else type(features).__name__
            raise TypeError(
                f"The encoder must return a tensor of features, `pooler_output` or `logits`, not {found}. "
                "Wrap it in a module that returns one vector for each row."
            )
        return features.reshape(len(parts), -1)

    def _parts(self, batch: Any) -> Parts:
        """Of a user's own batch, only the inputs."""
        if isinstance(batch, Tensor):  # the one entry of a dict
            return Parts({self.names[0]: batch} if self.names else [batch])
        if isinstance(batch, Mapping):
            return Parts({name: batch[name] for name in self.names or batch if name in batch})
        return batch if isinstance(batch, Parts) else Parts(batch[: self.count])

    def _batches(self, inputs: Any, dataset: Any, rows: Sequence[int]) -> Iterator[tuple[list[int], Any]]:
        device, starts = device_of(self), range(0, len(rows), self.batch_rows)
        with evaluating(self):
            for start in progress(starts, "Encoding", unit="batch", mininterval=1):
                chosen = list(rows[start : start + self.batch_rows])
                with torch.no_grad(), torch.autocast(device.type, enabled=False):
                    features = self(collate([dataset[row] for row in chosen]).to(device)).float().cpu()
                if len(unfit := (~features.isfinite()).any(1).nonzero()):
                    row = chosen[int(unfit[0])]
                    raise ValueError(f"Row {row} has NaN or infinite features. Check it, and the encoder.")
                yield chosen, features.numpy()
