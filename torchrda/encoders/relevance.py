"""Which of many features bear on the labels."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

_CHANCE = 0.05  # that any irrelevant feature passes a test
_STEPS = 32
_SPENT = 1e-3  # the share of a feature's variance below which what is left of it counts for little
_CONSTANT = 1e-5  # a deviation that rounding explains, in features of about unit size


def relevant_columns(features: Tensor, labels: Tensor) -> list[int]:
    """The columns that explain the classes or numbers beyond chance, alone or after the best others.

    The second kind is found by forward selection. It holds, say, a band that shows only how bright the light
    was. For an irrelevant column, rows × R² is about χ², with a degree of freedom for each column of labels.

    >>> noise, labels = torch.randn(200, 9, generator=torch.Generator().manual_seed(0)), torch.arange(200) % 2
    >>> noise[:, 7] = noise[:, 2] + labels
    >>> relevant_columns(noise, labels)
    [2, 7]
    """
    from scipy.special import chdtri

    numbers = labels.is_floating_point()
    truth = labels[:, None] if numbers else one_hot(labels.unique(return_inverse=True)[1])[:, 1:]
    truth, rest = ((x - x.mean(0)).float() for x in (truth.double(), features.double()))
    rest = normalize(rest * (rest.std(0) > _CONSTANT), dim=0)
    least, kept = chdtri(truth.shape[1], _CHANCE / rest.shape[1]), set()
    for step in range(_STEPS):
        truth = torch.linalg.qr(truth).Q
        scores = (len(rest) - step) * (truth.T @ rest).square().sum(0) / (rest.square().sum(0) + _SPENT)
        if not scores[best := int(scores.argmax())] > least:
            break
        kept |= {best} if step else set((scores > least).nonzero()[:, 0].tolist())
        axis = normalize(rest[:, best], dim=0)
        truth, rest = (x - torch.outer(axis, axis @ x) for x in (truth, rest))
    return sorted(kept)
