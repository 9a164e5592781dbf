"""What a solve returns, and the warnings that go with it."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Status = Literal["optimal", "inaccurate"]


class CollapseWarning(UserWarning):
    """The program's optimum ignores the features."""


class ConvergenceWarning(UserWarning):
    """The solver stopped short of the optimum."""


@dataclass(frozen=True)
class Solution:
    """The optimum of a λ-shift program, whose scores are `features @ weight.t() + bias`.

    Attributes:
        weight: (D,), or (V, D) for V classes. It has the features' dtype, but at least float32.
        bias: (), or (V,).
        objective: The program's value at this weight and bias, in float64.
        duals: The weight α ≥ 0 that the program gives each source row, (N,), in float64. Not differentiable.
        gap: The distance between the objective and the dual's value.
        status: "inaccurate", with a `ConvergenceWarning`, if the gap is not small.
        unsupported_mass: The target mass of the regions without source rows, which the program ignores.
        collapsed: Whether a constant predictor does as well. If so, a `CollapseWarning` was given.
    """

    weight: Tensor
    bias: Tensor
    objective: Tensor
    duals: Tensor
    gap: float
    status: Status
    unsupported_mass: float
    collapsed: bool
