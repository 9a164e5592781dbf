"""The target rows whose labels teach most: the most typical row of each cluster."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._matrix import map_rows, read
from torchrda._precision import device_of
from torchrda.methods.predictor import Predictor
from torchrda.space import Space
from torchrda.space.components import Components

_COMPONENTS = 64


def typical_rows(points: Tensor, count: int) -> np.ndarray:
    """The places of `count` of the `points`, each the nearest to a centre of k-means."""
    from sklearn.cluster import KMeans

    # A little noise parts rows that are equal, so that there are always enough clusters.
    points = points + 1e-4 * torch.randn(points.shape, generator=torch.Generator().manual_seed(0))
    clusters = KMeans(count, n_init=3, random_state=0)
    distances = clusters.fit_transform(points.double().numpy())
    return np.sort(np.where(clusters.labels_[:, None] == np.arange(count), distances, np.inf).argmin(0))


def as_seen_by(model: Predictor, inputs: Any) -> Tensor:
    """Target rows as points in the space in which the `model` compares them."""
    features = model.encoder.encode(inputs)
    if isinstance(body := model.body, Space):
        points = map_rows(lambda x: body.project(model._aligned(x, "target")), features, device_of(model))
        points = points.cpu()[:, :_COMPONENTS]
        return normalize(points) if body.components.cosine else points
    rows, generator = read(features, slice(None), torch.device("cpu")), torch.Generator().manual_seed(0)
    geometry = "table" if model.encoder.geometry == "auto" else model.encoder.geometry
    return Components().fit(rows, len(rows), geometry, generator, most=_COMPONENTS)(rows)
