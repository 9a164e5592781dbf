"""Statistics that a run may store, since each sums up at least `SUMMARY_ROWS` rows.

A column that a few rows dominate gives them away: its covariance with the other columns is those rows. So
does an axis along which a few rows lie. A range, a median or a tiny cluster's centre is a row's value.
"""

import torch
from torch import Generator, Tensor

from torchrda._matrix import filled, pick, with_values
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import kmeans, mean_by, nearest_centre, principal_axes, ranks_within, sum_by
from torchrda.functional import ordinary_limits

_FEW = SUMMARY_ROWS - 1
_CHANCE = 5.0  # standard deviations, within which a value stands out only because there are few rows
_ROUNDING = 1e-4  # of the largest score; an axis without variance has smaller ones
_ROUNDS = 3
_ROWS_A_CENTRE, _MOST_CENTRES = 8, 192


def lone_limits(rows: Tensor) -> Tensor:
    """Where to cap each column of dense or sparse `rows` (N, D) so that no four values dominate it, (2, D).

    Values count by their distance from the median. Up to four are *lone* if they lie over twice as far as the
    fifth, and their squares outweigh all others together. The cap is then the mean of the next five distances
    that are not 0, so a column in which fewer than five rows differ gets its median. Other caps lie beyond
    every value. NaN is ignored.
    """
    limits = rows.new_zeros(2, rows.shape[1]).to_dense()
    if len(rows) < 2 * SUMMARY_ROWS:  # every value would be lone
        return limits + torch.tensor([[-torch.inf], [torch.inf]]).to(limits)
    signs, dense = limits.new_tensor([[-1], [1]]), torch.arange(rows.shape[1], device=rows.device)
    if rows.is_sparse:  # where the median is 0, the stored values are the distances
        column, distances = rows.indices()[1], rows.values().abs().double()
        ranks = ranks_within(column, distances).clamp(max=_FEW + SUMMARY_ROWS)
        squares = distances.new_zeros(_FEW + SUMMARY_ROWS + 1, rows.shape[1])
        squares.index_put_((ranks, column), distances.square(), accumulate=True)
        limits, dense = signs * _reach(squares, len(rows)).to(limits), dense[2 * filled(rows) >= len(rows)]
    for columns in dense.split(256):
        block = rows.index_select(1, columns).to_dense().T.contiguous()  # selecting along rows is faster
        median = block.nanmedian(1).values
        squares = (block.double() - median[:, None]).square_().nan_to_num_()
        top, places = squares.topk(_FEW + SUMMARY_ROWS)
        squares = torch.cat([top, squares.scatter_(1, places, 0).sum(1, keepdim=True)], 1).T
        limits[:, columns] = (median + signs * _reach(squares, len(rows))).to(limits)
    return limits


def _reach(squares: Tensor, count: int) -> Tensor:
    """How far values may lie from the median, from the largest squared distances and the sum of the rest."""
    ranks = torch.arange(1, _FEW + 1, device=squares.device)[:, None]
    nearer = squares.flip(0).cumsum(0).flip(0)[1 : _FEW + 1]
    outweigh = squares[:_FEW] > nearer * (_CHANCE**2 / (count - ranks)).maximum(1 / ranks)
    lone = (ranks * (outweigh & (squares[:_FEW] > 4 * squares[_FEW]))).amax(0)
    following = squares.gather(0, lone + torch.arange(SUMMARY_ROWS).to(lone)[:, None]).sqrt()
    return (following.sum(0) / following.count_nonzero(0).clamp(min=1)).where(lone > 0, 2 * following[0])


def without_lone_values(rows: Tensor) -> Tensor:
    """Dense or sparse `rows` within their `lone_limits`. Take any sample first, as it may make a value lone.

    >>> rows = torch.zeros(30, 3)
    >>> rows[:4, 0], rows[:5, 1], rows[:6, 2], rows[0, 2] = 7, 7, 7, 900
    >>> without_lone_values(rows)[0].tolist()
    [0.0, 7.0, 7.0]
    """
    limits = lone_limits(rows)
    if not rows.is_sparse:
        return rows.clamp(*limits)
    lifted = ((limits[0] > 0) | (limits[1] < 0)).nonzero()[:, 0]  # their zeros change too
    places = torch.cartesian_prod(torch.arange(len(rows)).to(lifted), lifted).T
    zeros = limits.new_zeros(places.shape[1])
    rows = (rows + torch.sparse_coo_tensor(places, zeros, rows.shape, check_invariants=False)).coalesce()
    return with_values(rows, rows.values().clamp(*limits[:, rows.indices()[1]]))


def rows_to_omit(values: Tensor, generator: Generator) -> Tensor:
    """The dense rows, (N, D), that hold a lone value, as a mask.

    If they are few, others join them, since a mean without them could be taken from a mean with them.
    """
    low, high = lone_limits(values)
    beyond = torch.maximum(low - values, values - high)
    lone = (beyond > beyond.topk(min(SUMMARY_ROWS, len(values)), 0).values[-1].clamp(min=0)).any(1)
    if lone.any():
        lone[(lone + torch.rand(len(lone), generator=generator).to(values)).topk(SUMMARY_ROWS).indices] = True
    return lone


def shared_axes(rows: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """At most `count` principal axes, none of which is a few rows, and whether each row counted, (N,).

    A row with a lone score is left out: one far from all others, or the only one to break a rule between the
    columns, such as that one of them is 1.
    """
    kept, some = torch.ones(len(rows), dtype=torch.bool, device=rows.device), rows
    for done in range(_ROUNDS + 1):
        axes = principal_axes(some, count, generator)
        scores = some @ axes
        varying = scores.std(0, correction=0) > _ROUNDING * scores.abs().mean(0).max() / len(some) ** 0.5
        lone = rows_to_omit(scores * varying, generator)
        if done == _ROUNDS or not 0 < lone.sum() <= len(some) / 2:
            break
        kept[kept.nonzero()[lone, 0]] = False
        some = pick(rows, kept.nonzero()[:, 0])
    return axes, kept


def most_axes(rows: int, columns: int) -> int:
    """How many axes may be stored: all if they span every column, and else half as many as there are rows.

    Sparse rows can be found in the space that they span, and any row can be completed from it.
    """
    return columns if rows > columns else max(rows // 2, 1)


def mean_near(rows: Tensor, values: Tensor) -> Tensor:
    """In place of each of the `values`, (K, D), the mean of the five nearest in its column of `rows`.

    >>> rows = torch.tensor([1.0, 2, 3, 4, 10, 20, 30, 40, 50, 60])[:, None]
    >>> mean_near(rows, rows[:1]).item()
    4.0
    """

    count = min(SUMMARY_ROWS, (len(rows) + 1) // 2)  # fewer only for an estimator's tiny source

    def mean(value: Tensor) -> Tensor:
        gaps = rows - value
        places = gaps.abs().nan_to_num(torch.inf).topk(count, 0, largest=False).indices
        return value + gaps.gather(0, places).nanmean(0)  # exact, where five rows share the value

    return torch.stack([*map(mean, values)])


def pooled_range(rows: Tensor) -> Tensor:
    """The means of each column's five lowest and five highest values, (2, D). NaN is ignored."""
    return mean_near(rows, torch.stack(rows.where(~rows.isnan(), rows.nanmedian(0).values).aminmax(dim=0)))


def pooled_limits(rows: Tensor, labels: Tensor | None = None) -> Tensor:
    """The `ordinary_limits`, of which each finite one is a mean of five values."""
    limits = ordinary_limits(rows, labels)
    return limits.where(limits.isinf(), mean_near(rows, limits)) if limits.isfinite().any() else limits


def neighbour_means(rows: Tensor, order: Tensor, most: int) -> Tensor:
    """At `most` so many means of five rows: the next free one in this `order`, and its nearest free ones.

    No row is in two means, whose difference could else be that of two rows. The rows have unequal weights,
    lest some means, taken from that of a class or of all rows, leave a single row.
    """
    weights = torch.linspace(0.5, 1.5, SUMMARY_ROWS).to(rows)[None] / SUMMARY_ROWS
    taken, means = rows.new_zeros(len(rows)), [rows[:0]]
    for _ in range(min(most, len(rows) // SUMMARY_ROWS)):
        start = rows[order[taken[order].argmin()]]
        near = ((rows - start).square().sum(1) + taken).topk(SUMMARY_ROWS, largest=False).indices
        taken[near] = torch.inf
        means.append(weights @ rows[near])
    return torch.cat(means)


def cluster_means(points: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """The means of small clusters, and their sizes. One that is too small to store joins its neighbours."""
    centres = kmeans(points, min(1 + len(points) // _ROWS_A_CENTRE, _MOST_CENTRES), generator)
    while True:
        nearest = nearest_centre(points, centres)
        if (sizes := nearest.bincount(minlength=len(centres))).min() >= SUMMARY_ROWS:
            return mean_by(nearest, points), sizes
        centres = centres[sizes.argsort(stable=True)[1:]]


def sorted_pools(ordered: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The pool of each of the sorted rows, of `count` about equal ones, and each pool's mean in float64."""
    pools = torch.arange(len(ordered), device=ordered.device) * count // len(ordered)
    return pools, mean_by(pools, ordered.double())


def pooled_edges(columns: Tensor, most: int) -> Tensor:
    """Edges that cut each of the `columns`, (D, N), into at `most` so many bins of about one size.

    Each lies between two means of five or more values. Spare ones are infinite.

    >>> pooled_edges(torch.tensor([[0.0] * 10 + [1, 2, 3, 4, 5]]), 3).tolist()
    [[1.5, inf]]
    """
    count = min(max(columns.shape[1] // SUMMARY_ROWS, 2), most)
    means = sorted_pools(columns.sort(1).values.T, count)[1].T.to(columns)
    edges = means[:, 1:].lerp(means[:, :-1], 0.5).where(means[:, 1:] > means[:, :-1], torch.inf)
    return edges.sort(1).values.contiguous()


def group_means(groups: Tensor, rows: Tensor) -> Tensor:
    """The mean of each group of dense `rows`, (G, D).

    Where few of a group's rows differ from a column's median, each counts as the column's mean on its side.
    Their own values would show, and with TF-IDF those tell which words belong to the same text.
    """
    sizes, median = groups.bincount()[:, None], rows.median(0).values
    gaps = rows - median
    counts = [sum_by(groups, side.to(rows), len(sizes)) for side in (gaps < 0, gaps > 0)]
    totals = gaps.clamp(max=0).sum(0), gaps.clamp(min=0).sum(0)
    usual = sum(each * total / each.sum(0).clamp(min=1) for each, total in zip(counts, totals, strict=True))
    thin = counts[0] + counts[1] < (sizes / 2).clamp(max=SUMMARY_ROWS)
    return median + torch.where(thin, usual, sum_by(groups, gaps, len(sizes))) / sizes


def levelled(weights: Tensor, labels: Tensor) -> Tensor:
    """The `weights` of rows, of which none exceeds the fifth largest among those of its label."""
    sizes, ranks = labels.bincount(), ranks_within(labels, weights)
    fifth = ranks == sizes.clamp(max=SUMMARY_ROWS)[labels] - 1
    return weights.minimum(sum_by(labels, weights * fifth, len(sizes))[labels])
