"""A score by which to choose among the checkpoints of one training, without target labels."""

import math

import torch
from torch import Tensor
from torch.special import entr, xlogy

from torchrda._statistics import smoothed_shares


def selection_score(source: Tensor, labels: Tensor, target: Tensor) -> float:
    """The source error, plus how little the target's predictions say. Lower is better; it is no error rate.

    The second part is (H + D) / log V. H is the mean entropy of a target row's probabilities. D is the
    Kullback-Leibler divergence of their mean from the source's class shares, which grows if the model gives
    up a class. For equal shares that is the negative mutual information, up to a constant, which Musgrave,
    Belongie and Lim (2021) studied as a validator.

    >>> logits, labels = 9 * torch.eye(2), torch.arange(2)
    >>> [round(selection_score(logits, labels, x), 1) for x in (logits, 0 * logits, logits[:1])]
    [0.0, 1.0, 1.0]
    """
    count, chances = source.shape[1], target.double().softmax(1)
    shares, mean = smoothed_shares(labels, count), chances.mean(0)
    vague = entr(chances).sum(1).mean() + xlogy(mean, mean / shares).sum()
    return float(torch.ne(source.argmax(1), labels).double().mean() + vague / math.log(count))
