"""Finding target rows that belong to none of the source's classes.

Each row is averaged with its neighbours, and gets a *remoteness*: its distance from the nearest class, on a
scale where 0 is a typical row of that class and 1 is as far as the other classes are. A shift spreads the
known rows out, so that there are fewer the more remote they are. New classes form a second heap instead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchrda._modules import DataSizedModule, exporting
from torchrda._neighbours import averaged_sample
from torchrda._pooling import cluster_means, mean_near
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import mean_by, ranks_within, sum_by, thinned, unit_rows
from torchrda.shift.bridge import Bridge
from torchrda.shift.measuring import DECISIVE, Shift
from torchrda.space import Space

STRAYS = 0.015  # the share of known rows that may be taken for new ones
_COMPONENTS = 64
_NEAREST = 0.1  # this share of the rows, the nearest to the classes, shows how far a shift has moved all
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


class _Placed(NamedTuple):
    """The rows of one domain among the classes."""

    rows: Tensor  # a sample of them
    centres: Tensor  # of the classes, moved toward their rows
    distances: Tensor  # from each averaged row to the nearest of them
    typical: Tensor  # that of a row which surely belongs to its class
    others: Tensor  # the mean distance from such a row to the other classes


@dataclass(frozen=True, kw_only=True)
class Screen:
    """Looks for a second heap of remote rows, and fits a `Novelty` to it.

    Args:
        doubtful, new, remote: Degrees of remoteness. Clusters of new rows that are `remote` from each other
            are separate groups.
        tail: The remote rows that a shift brings with each doubtful one.
        usual, margin: However wide the source's classes are, this share of its own rows is not remote, and
            a new row lies this much beyond them.
        clear, overlap_weight: The overlap up to which classes are clear, and the weight of any more. The more
            they overlap, the more it takes to show a new class.
        core, reach: This share of a class's rows, the nearest, surely belong to it. But none does beyond this
            remoteness, counted from the nearest rows of all.
        prior_rows: A class's centre in the source counts as this many rows, so one row cannot move it far.
        shifted: The remoteness of a typical target row from which there is a shift.
    """

    doubtful: float = 0.2
    new: float = 0.43
    remote: float = 0.6
    tail: float = 0.5
    usual: float = 0.8
    margin: float = 0.1
    clear: float = 0.02
    overlap_weight: float = 6.0
    core: float = 1 / 3
    reach: float = 0.4
    prior_rows: float = 2.0
    shifted: float = 0.1

    def fit(
        self, source: Tensor, labels: Tensor, views: list[Tensor], *, cosine: float, overlap: float
    ) -> tuple[Novelty, int]:
        """From the components of labelled rows, and `views` of the target: as it is, and maybe aligned.

        It also gives the view that decided, which is the one that brings the classes' own rows closest to
        them. `cosine` is as in `Space`, and `overlap` as in `SourceModel`.
        """
        generator, shown = torch.Generator().manual_seed(0), len(views[0]) > 1
        anchors = unit_rows(mean_by(labels, _points(source, cosine)), cosine)
        own = self._place(source, anchors, cosine, generator)
        placed = [self._place(rows, anchors, cosine, generator) for rows in views] if shown else [own]
        judged = [self._judge(each, own, overlap) for each in placed]
        # An alignment can hide new rows among the classes. Without a shift, it must not overrule them.
        stands = judged[0][0].any() and placed[0].typical < own.typical.lerp(own.others, self.shifted)
        view = int(not stands and placed[-1].typical < placed[0].typical)
        target, (new, span) = placed[view], judged[view]
        new &= shown

        novelty = Novelty().to(source.device)
        # Centres that moved toward the source's own rows could be solved for a few of them.
        novelty.classes, novelty.span = torch.cat([anchors, target.centres if shown else anchors]), span
        novelty.cosine.fill_(cosine)
        near = (reach := novelty.reach(target.rows[~new])).amin(1)
        others = (len(anchors) * reach.mean() - near.mean()) / (len(anchors) - 1)
        novelty.inner, middle = mean_near(near, near.quantile(near.new_tensor([_NEAREST, 0.5])))
        if shown:  # the target's rows alone may be few or alike
            near = torch.cat([near, novelty.reach(own.rows).amin(1)])
        far = mean_near(near, near.quantile(1 - STRAYS)[None])[0] + 1e-5  # equal rows stay within it
        novelty.radius = far.maximum(middle.lerp(others, self.new))  # a few rows cannot show the tail
        if new.sum() >= SUMMARY_ROWS <= (~new).sum():
            (known, _), (unknown, sizes) = (
                cluster_means(_points(target.rows[x], cosine), generator) for x in (~new, new)
            )
            groups = _groups(unit_rows(unknown, cosine), sizes, float(target.typical + self.remote * span))
            novelty.centres = torch.cat([known, unknown])
            novelty.groups = torch.cat([groups.new_full((len(known),), -1), groups])
        return novelty, view

    def _place(self, rows: Tensor, anchors: Tensor, cosine: float, generator: Generator) -> _Placed:
        """Each class moves halfway to the rows that surely belong to it."""
        points = _points(rows, cosine)
        kept, averaged = averaged_sample(points, points, len(anchors), generator)
        averaged = unit_rows(averaged, cosine)

        def among(centres: Tensor) -> tuple[_Placed, Tensor, Tensor]:
            distances = torch.cdist(averaged, centres)
            near, labels = distances.min(1)
            sure = ranks_within(labels, -near) < self.core * labels.bincount()[labels]
            others = (distances.sum(1) - near)[sure].mean() / (len(centres) - 1)
            sure &= near <= (inner := near.quantile(_NEAREST)).lerp(others.maximum(inner), self.reach)
            return (
                _Placed(rows[kept], centres, near, near[sure].median(), others),
                labels[sure],
                averaged[sure],
            )

        _, labels, sure = among(anchors)
        sizes = labels.bincount(minlength=len(anchors))[:, None]
        means = (sum_by(labels, sure, len(anchors)) + self.prior_rows * anchors) / (sizes + self.prior_rows)
        return among(unit_rows((anchors + means) / 2, cosine))[0]

    def _judge(self, target: _Placed, source: _Placed, overlap: float) -> tuple[Tensor, Tensor]:
        """Which rows of the `target` are new, and the distance that one unit of remoteness stands for."""
        usual = source.distances.quantile(self.usual) - source.typical
        span = (target.others - target.typical).maximum(usual / self.remote).clamp(min=1e-6)
        remoteness = (target.distances - target.typical) / span
        shown = remoteness / (1 + self.overlap_weight * max(overlap - self.clear, 0))
        remote = int((shown > self.remote).sum())
        doubtful = int((shown > self.doubtful).sum()) - remote
        found = remote > self.tail * doubtful
        return (remoteness > (usual / span + self.margin).clamp(min=self.new)) & found, span


class ScreenedSpace(Space):
    """A space that also tells rows of no known class. It may judge them behind a `bridge`."""

    def __init__(self) -> None:
        super().__init__()
        self.novelty, self.bridge = Novelty(), Bridge()

    def watch(self, screen: Screen, shift: Shift, target: Tensor) -> Tensor:
        """Fit the screen to the `target`'s features. Give a mask of its rows in groups of new ones."""
        known, bridges = shift.plain.known, [Bridge().to(target.device)]
        if shift.alignment and shift.odds > -DECISIVE:
            bridges.append(Bridge().span(shift.alignment, target.to_dense()))
        views, kept = [self.components(x(target)) for x in bridges], known.weights > 0
        source = known.rows[kept, : views[0].shape[1]], known.labels[kept]
        cosine = self.cosine * (self.geometry != "signals")  # else a new sensor looks like new classes
        novelty, view = screen.fit(*source, views, cosine=cosine, overlap=shift.plain.model.overlap)
        if len(novelty.groups) or not len(self.novelty.groups):  # a second look must not lose what was found
            self.novelty, self.bridge = novelty, bridges[view]
        return (self.screen(target)[0] > 0) & bool(len(self.novelty.groups))

    def screen(self, features: Tensor, domain: str = "target") -> tuple[Tensor, Tensor]:
        """The log odds that each row is of no known class, and its group among such rows or −1."""
        return self.novelty(self.components(self.bridge(features) if domain == "target" else features))


def _distances(points: Tensor, centres: Tensor) -> Tensor:
    """By default torch chooses its formula by the number of rows, which an exported model leaves open."""
    if exporting():
        return torch.cdist(points, centres, compute_mode="use_mm_for_euclid_dist")
    return torch.cdist(points, centres)


def _points(rows: Tensor, cosine: float | Tensor) -> Tensor:
    return unit_rows(rows[:, :_COMPONENTS], cosine)


def _groups(centres: Tensor, sizes: Tensor, gap: float) -> Tensor:
    """Join clusters until they lie a `gap` apart on average. The groups are numbered from the largest."""
    from scipy.cluster.hierarchy import fclusterdata

    if len(centres) == 1:
        return 0 * sizes
    joined = fclusterdata(centres.cpu().numpy(), gap, "distance", method="average")
    index = torch.tensor(joined - 1).to(sizes)
    return sum_by(index, sizes, int(index.max()) + 1).argsort(descending=True, stable=True).argsort()[index]
