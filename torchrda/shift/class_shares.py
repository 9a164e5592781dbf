"""Estimating the target's class shares, and holding predictions to them."""

from torch import Tensor


def estimate_class_shares(logits: Tensor, source_shares: Tensor, *, steps: int = 1) -> Tensor:
    """The target's class shares from the source model's `logits` there, by `steps` of Saerens et al.'s EM.

    At convergence, EM would read every error of the source model as a change of shares.
    """
    shares = logits.softmax(1).mean(0)
    for _ in range(steps):
        shares = (logits + (shares / source_shares).log()).softmax(1).mean(0)
    return shares


def bias_toward(logits: Tensor, shares: Tensor, strength: float) -> Tensor:
    """The bias b = strength · log(shares / mean softmax(logits + b)), as in unbalanced transport, (V,)."""
    bias, floor = shares.new_zeros(len(shares)), 0.01 / len(shares)
    for _ in range(10):
        found = (logits + bias).softmax(1).mean(0)
        bias = strength / (1 + strength) * (bias + ((shares + floor) / (found + floor)).log())
    return bias
