"""Finding target rows that belong to none of the source's classes.

Each row is averaged with its neighbours, and gets a *remoteness*: its distance from the nearest class, on a
scale where 0 is a typical row of that class and 1 is as far as the other classes are. A shift spreads the
known rows out, so that there are fewer the more remote they are. New classes form a second heap instead.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchrda._modules import DataSizedModule, exporting
from torchrda._neighbours import averaged_sample
from torchrda._pooling import mean_near
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import kmeans, nearest_centre, ranks_within, sum_by, thinned, unit_rows
from torchrda.shift.bridge import Bridge
from torchrda.shift.measuring import DECISIVE, Shift
from torchrda.space import Space

STRAYS = 0.015  # the share of known rows that may be taken for new ones
_COMPONENTS = 64
_DOUBTFUL, _NEW, _REMOTE = 0.2, 0.43, 0.6  # degrees of remoteness
_TAIL = 0.5  # the remote rows that a shift brings with each doubtful one
_LEAST_SHARE, _LEAST_ROWS = 0.02, 2  # of remote rows beyond those
_USUAL = 0.7, 0.9  # quantiles of the source's rows' distances
_MARGIN, _WIDE = 0.1, 0.65  # a new row lies so far beyond the first, and the second is at most so remote
_CLEAR, _OVERLAP = 0.02, 6.0  # the overlap up to which classes are clear, and the weight of any more
_SHIFTED = 0.1  # the remoteness of a typical target row from which there is a shift
_ROUNDS, _CORE = 2, 1 / 3
_NEAREST, _REACH = 0.1, 0.4  # core rows lie at most so far beyond this nearest share of all rows
_ROWS_A_CENTRE, _MOST_CENTRES = 8, 192
_SAME_GROUP = 0.6  # the remoteness between two new clusters up to which they are one group
_SHARPNESS = 30.0  # remoteness → logit


class Novelty(DataSizedModule):
    """Tells rows of no known class, each on its own. Until it is fitted, it takes none for new.

    Attributes:
        classes: Each class's centre in the source, and then in the target. A row is new if all of them are
            beyond the `radius`. That also finds classes that first appear in a later batch.
        centres: Of small clusters of the target. A row is also new if the nearest of them is.
        groups: For each of those, the number of its group of new rows, from 0 for the largest, or else −1.
        inner: The distance from the classes within which the nearest tenth of the target lay.
        span: The distance that one unit of remoteness stands for.
    """

    classes: Tensor
    radius: Tensor
    inner: Tensor
    centres: Tensor
    groups: Tensor
    span: Tensor
    cosine: Tensor

    def __init__(self) -> None:
        numbers = {name: torch.ones(()) for name in ("radius", "inner", "span", "cosine")}
        super().__init__("classes", "centres", groups=torch.empty(0, dtype=torch.long), **numbers)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For principal components, (N, D): the log odds that each row is new, and its group or −1."""
        groups = torch.full(rows.shape[:1], -1, device=rows.device)
        if not len(self.classes):
            return rows.new_full(rows.shape[:1], -_SHARPNESS), groups
        lead = self.reach(rows).amin(1) - self.radius
        if len(self.centres):
            points = _points(rows, self.cosine)
            near = _distances(points, self.classes).amin(1)
            distances, new = _distances(points, self.centres), self.groups >= 0
            nearest, index = distances.where(new, torch.inf).min(1)
            ahead = distances.where(~new, torch.inf).amin(1).minimum(near) - nearest
            lead = lead.maximum(ahead)
            groups = self.groups[index].where((ahead > 0) & (nearest < self.span), -1)
        return _SHARPNESS * (lead / self.span).clamp(-1, 1), groups

    def beyond_shift(self, odds: Tensor) -> Tensor:
        """Which rows of a batch with these `odds` are new, if its nearest rows show the shift of all."""
        usual = _SHARPNESS * ((self.inner - self.radius) / self.span).clamp(min=-1)
        return odds > (thinned(odds, 2**20).quantile(_NEAREST) - usual.to(odds)).clamp(min=0)

    def reach(self, rows: Tensor) -> Tensor:
        """The distance to each of the `classes`, (N, 2V).

        A class that came after the fit lies mostly outside the components, so its rows come out short. They
        are not stretched to unit length. What they lack of it counts as distance.
        """
        rows = rows[:, :_COMPONENTS]
        lack = (1 - rows.square().sum(1, keepdim=True)).clamp(min=0)
        points = rows.where(lack > 0, _points(rows, self.cosine))
        return (_distances(points, self.classes).square() + self.cosine * lack).sqrt()


class ScreenedSpace(Space):
    """A space that also tells rows of no known class. It may judge them behind a `bridge`."""

    def __init__(self) -> None:
        super().__init__()
        self.novelty, self.bridge = Novelty(), Bridge()

    def watch(self, shift: Shift, target: Tensor) -> Tensor:
        """Fit the screen to the `target`'s features. Give a mask of its rows in groups of new ones."""
        known, bridges = shift.plain.known, [Bridge().to(target.device)]
        if shift.alignment and shift.odds > -DECISIVE:
            bridges.append(Bridge().span(shift.alignment, target.to_dense()))
        views, kept = [self.components(x(target)) for x in bridges], known.weights > 0
        source = known.rows[kept, : views[0].shape[1]], known.labels[kept]
        cosine = (
            0.0 if self.geometry == "signals" else self.cosine
        )  # else a new sensor looks like new classes
        novelty, view = fit_novelty(*source, views, cosine=cosine, overlap=shift.plain.model.overlap)
        if len(novelty.groups) or not len(self.novelty.groups):  # a second look must not lose what was found
            self.novelty, self.bridge = novelty, bridges[view]
        return (self.screen(target)[0] > 0) & bool(len(self.novelty.groups))

    def screen(self, features: Tensor, domain: str = "target") -> tuple[Tensor, Tensor]:
        """The log odds that each row is of no known class, and its group among such rows or −1."""
        return self.novelty(self.components(self.bridge(features) if domain == "target" else features))


class _Placed(NamedTuple):
    """The rows of one domain among the classes."""

    rows: Tensor  # a sample of them
    centres: Tensor  # of the classes, moved toward their rows
    distances: Tensor  # from each averaged row to the nearest of them
    core: Tensor  # the rows that surely belong to that class
    others: Tensor  # the mean distance from such a row to the other classes

    @property
    def typical(self) -> Tensor:
        return self.distances[self.core].median()


def fit_novelty(
    source: Tensor, labels: Tensor, views: list[Tensor], *, cosine: float, overlap: float
) -> tuple[Novelty, int]:
    """From the principal components of labelled rows, and `views` of the target: as it is, and maybe aligned.

    It also gives the view that decided, which is the one that brings the classes' own rows closest to them.

    Args:
        cosine: As in `Space`.
        overlap: As in `SourceModel`. The more the classes overlap, the more it takes to show a new one.
    """
    generator, count = torch.Generator().manual_seed(0), int(labels.max()) + 1
    anchors = unit_rows(sum_by(labels, _points(source, cosine), count) / labels.bincount()[:, None], cosine)
    own, shown = _place(source, anchors, cosine, generator), len(views[0]) > 1
    placed = [_place(rows, anchors, cosine, generator) for rows in views] if shown else [own]
    view = int(placed[-1].typical < placed[0].typical)
    # An alignment can hide new rows among the classes. Without a shift to undo, it must not overrule them.
    if (
        placed[0].typical < own.typical.lerp(own.others, _SHIFTED)
        and _judge(placed[0], own, overlap)[0].any()
    ):
        view = 0
    target = placed[view]
    new, span = _judge(target, own, overlap)
    new &= shown

    novelty = Novelty().to(source.device)
    # Centres that moved toward the source's own rows could be solved for a few of them.
    novelty.classes, novelty.span = torch.cat([anchors, target.centres if shown else anchors]), span
    novelty.cosine.fill_(cosine)
    reach = novelty.reach(target.rows[~new])
    near = reach.amin(1)
    others = (count * reach.mean() - near.mean()) / (count - 1)
    novelty.inner, typical, far = mean_near(near, near.quantile(near.new_tensor([_NEAREST, 0.5, 1 - STRAYS])))
    novelty.radius = far.maximum(typical.lerp(others, _NEW))
    if new.sum() >= SUMMARY_ROWS <= (~new).sum():
        (known, _), (unknown, sizes) = (
            _clusters(_points(target.rows[x], cosine), generator) for x in (~new, new)
        )
        groups = _groups(unit_rows(unknown, cosine), sizes, float(target.typical + _SAME_GROUP * span))
        novelty.centres = torch.cat([known, unknown])
        novelty.groups = torch.cat([groups.new_full((len(known),), -1), groups])
    return novelty, view


def _judge(target: _Placed, source: _Placed, overlap: float) -> tuple[Tensor, Tensor]:
    """Which rows of the `target` are new, and the distance that one unit of remoteness stands for."""
    # However wide a class is, its own source rows must seldom count as new, let alone as remote.
    usual, wide = source.distances.quantile(source.distances.new_tensor(_USUAL)) - source.typical
    span = (target.others - target.typical).maximum(wide / _WIDE).clamp(min=1e-6)
    remoteness = (target.distances - target.typical) / span
    found = _second_heap(remoteness / (1 + _OVERLAP * max(overlap - _CLEAR, 0)))
    return (remoteness > max(_NEW, _MARGIN + float(usual / span))) & found, span


def _second_heap(remoteness: Tensor) -> bool:
    """Whether more rows are remote than the tail of the known ones can explain."""
    remote = int((remoteness > _REMOTE).sum())
    doubtful = int((remoteness > _DOUBTFUL).sum()) - remote
    return remote - _TAIL * doubtful > max(_LEAST_SHARE * len(remoteness), _LEAST_ROWS)


def _distances(points: Tensor, centres: Tensor) -> Tensor:
    """By default torch chooses its formula by the number of rows, which an exported model leaves open."""
    if exporting():
        return torch.cdist(points, centres, compute_mode="use_mm_for_euclid_dist")
    return torch.cdist(points, centres)


def _points(rows: Tensor, cosine: float | Tensor) -> Tensor:
    return unit_rows(rows[:, :_COMPONENTS], cosine)


def _place(rows: Tensor, anchors: Tensor, cosine: float, generator: Generator) -> _Placed:
    """Each class moves halfway to the nearest third of its rows, as far as those are near at all."""
    points = _points(rows, cosine)
    kept, averaged = averaged_sample(points, points, len(anchors), generator)
    averaged, centres = unit_rows(averaged, cosine), anchors
    for done in range(_ROUNDS + 1):
        distances = torch.cdist(averaged, centres)
        near, labels = distances.min(1)
        core = ranks_within(labels, -near) < _CORE * labels.bincount()[labels]
        others = (distances.sum(1) - near)[core].mean() / (len(anchors) - 1)
        core &= near <= near.quantile(_NEAREST).lerp(others.maximum(near.quantile(_NEAREST)), _REACH)
        if done < _ROUNDS:
            sizes = labels[core].bincount(minlength=len(anchors))[:, None]
            means = (sum_by(labels[core], averaged[core], len(anchors)) + 2 * anchors) / (sizes + 2)
            centres = unit_rows((anchors + means) / 2, cosine)
    return _Placed(rows[kept], centres, near, core, others)


def _clusters(points: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """The means of small clusters, and their sizes. One that is too small to store joins its neighbours."""
    centres = kmeans(points, min(1 + len(points) // _ROWS_A_CENTRE, _MOST_CENTRES), generator)
    while True:
        nearest = nearest_centre(points, centres)
        if (sizes := nearest.bincount(minlength=len(centres))).min() >= SUMMARY_ROWS:
            return sum_by(nearest, points, len(sizes)) / sizes[:, None], sizes
        centres = centres[sizes.argsort(stable=True)[1:]]


def _groups(centres: Tensor, sizes: Tensor, gap: float) -> Tensor:
    """Join clusters until they lie a `gap` apart on average. The groups are numbered from the largest."""
    from scipy.cluster.hierarchy import fclusterdata

    if len(centres) == 1:
        return 0 * sizes
    joined = fclusterdata(centres.cpu().numpy(), gap, "distance", method="average")
    index = torch.tensor(joined - 1).to(sizes)
    return sum_by(index, sizes, int(index.max()) + 1).argsort(descending=True, stable=True).argsort()[index]
