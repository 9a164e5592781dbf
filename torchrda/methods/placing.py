"""Fitting and weighing the candidates of the frozen classifier."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor, nn

from torchrda._matrix import pick
from torchrda._neighbours import Neighbours
from torchrda._statistics import unit_rows
from torchrda.methods.base import sample
from torchrda.methods.candidates import Candidates, View
from torchrda.methods.components import Components
from torchrda.methods.flexibility import KernelFeatures, choose_flexibility
from torchrda.methods.mixture import Fitted, Mixture
from torchrda.methods.rules import Known, Rules, blur
from torchrda.shift.class_shares import share_doubt
from torchrda.shift.evidence import domains_differ, ramp, separation
from torchrda.shift.findings import Finding, finding
from torchrda.shift.gain_offset import ColumnMoments, GainOffset
from torchrda.shift.labelled import judge_by_labelled, weigh_labelled
from torchrda.shift.novelty import Novelty, fit_novelty
from torchrda.shift.source_model import fit_source_model
from torchrda.shift.weighing import (
    Evidence,
    Setting,
    disagreement,
    distance,
    misfit,
    weigh,
    weighing_findings,
)

_JUDGED_ROWS, _JUDGED_COMPONENTS = 1000, 128  # of each domain, between which distances are taken
_MOMENT_ROWS = 10_000  # of each domain, to which the gains and offsets are fitted
_UNLIKE = 0.1, 0.25  # the separation from which aligned domains no longer look alike, and at which not at all
_MOST_SOUGHT = 1000  # of more classes, chance would leave some out of the rows that show which are missing
_HALF_COSINE = 16  # with so many columns, a table's rows are compared half by their direction


class Placer:
    """Fits a `body`. The constructor fits what its candidates share: the components and the source model.

    Args:
        rows: The source's, then any labelled target rows, then any unlabelled ones.
        labels: Of the first two parts, as indices among the classes that occur.
        weights: Of the source's rows.
    """

    def __init__(
        self,
        body: Candidates,
        rows: Tensor,
        labels: Tensor,
        weights: Tensor,
        geometry: str,
        generator: Generator,
    ) -> None:
        self.body, self.generator = body, generator
        self.rows, self.labels, self.weights = rows, labels, weights
        count, self.table, self.sensed = len(weights), geometry in ("table", "signals"), geometry == "signals"
        body.components = Components().to(rows.device)
        body.components.fit(rows, len(labels), geometry, generator, classes=int(labels.max()) + 1)
        projected, self.width = body.components(rows), len(body.components.columns)
        body.kernel, self.penalty, self.cosine = KernelFeatures().to(rows.device), {}, 1.0
        if self.table:
            body.kernel, C = choose_flexibility(projected[:count], labels[:count], weights, generator)
            self.penalty, self.cosine = {"C": C}, self.width / (self.width + _HALF_COSINE)
        self.source, self.target = body.kernel(projected).tensor_split([count])
        self.present, self.own_labels = labels[:count].unique(return_inverse=True)
        self.model = fit_source_model(self.source, self.own_labels, weights, generator, **self.penalty)
        self.few, self.unlabelled = len(labels) - count, len(rows) - len(labels)
        self.marked, self.judged = self._some(count), self.few + self._some(self.unlabelled)
        self.landmarks = self._points(self.source[self.marked])

    def place(
        self, classes: Tensor, count: int, *, align: bool | None, guard: bool, reject: bool
    ) -> tuple[float, tuple[Finding, ...]]:
        """Fit the views. Return the doubt about the target's class shares, and the findings.

        Args:
            classes, count: Each label's place among the logits, and their number.
            align: Whether to align the columns. With None the evidence decides.
            guard: If not, the regions of a single view decide alone.
            reject: Whether target rows of no known class are left out.
        """
        target = pick(self.rows, torch.arange(len(self.labels), len(self.rows)).to(self.labels))
        mixture = self._mix(align, guard)
        self.body.novelty = self._novelty(target, mixture)
        if reject and (new := self._grouped(target)).any():
            self._keep(~new)
            mixture = self._mix(align, guard)
            # The new alignment may tell the rows apart better, but must not lose those that were set aside.
            if len((again := self._novelty(target, mixture)).groups):
                self.body.novelty = again
        findings = mixture.findings
        if (new := self._grouped(target)).any():
            findings += (finding("new_rejected" if reject else "new_kept", share=new.float().mean()),)
        elif reject and len(target):
            findings += (finding("none_new"),)
        sought = guard and mixture.setting.differ > 0 and len(classes) <= _MOST_SOUGHT
        if sought and (missing := self._mind_missing(mixture)).any():
            findings += (finding("missing_classes", labels=classes[missing].tolist()),)

        for each, own in zip(mixture.fitted, mixture.weights, strict=True):
            each.view.settle(own, classes, count)
        self.body.views = nn.ModuleList(each.view for each in mixture.fitted if each.view.weights.any())
        doubt = share_doubt(self.model.error, self.own_labels.bincount(), self.unlabelled)
        return mixture.setting.differ * doubt, findings

    def _mix(self, align: bool | None, guard: bool) -> Mixture:
        setting, none = self._setting(), self.labels.bincount() < 0
        follow = self.unlabelled > 0 and (setting.differ > 0 or not guard)
        rules = Rules(self.table, self.cosine, setting.explained, guard, self.generator, none)
        views = self._views(bool(align), align is None and guard and setting.differ > 0, setting.dimension)
        fitted = [
            self._fit(View(alignment).to(self.rows.device), rows, rules, follow) for alignment, rows in views
        ]
        evidence = [each for view in fitted for each in view.evidence]
        if guard:
            weights = weigh(
                [x._replace(aligned=x.aligned and not align) for x in evidence], setting, self.sensed
            )
        else:
            fitted, weights = fitted[-1:], torch.eye(1 + follow)[-1]
        mixture = Mixture(fitted, weights.view(len(fitted), -1), setting, rules, ())
        findings = mixture.heaviest.findings
        if self.unlabelled and guard:
            findings += weighing_findings(evidence, weights, setting, self.model.error)
        elif self.unlabelled:
            findings += (finding("unguarded"),)
        return mixture._replace(findings=findings)

    def _novelty(self, target: Tensor, mixture: Mixture) -> Novelty:
        """Fit it to the `target`, as it was read."""
        maps = [GainOffset(), *(x.view.alignment for x in mixture.fitted if x.view.alignment.active)]
        views = [(x, self.body.reduce(target, x)) for x in maps if len(target) > 1]
        known = mixture.fitted[0].known
        rows, labels = known.rows[:, : self.body.components.basis.shape[1]], known.labels
        # By direction alone, a new sensor looks like new classes.
        cosine = 0.0 if self.sensed else self.cosine
        return fit_novelty(rows, labels, views, cosine=cosine, overlap=self.model.overlap)

    def _grouped(self, target: Tensor) -> Tensor:
        """Which of its rows are new, if the body's `novelty` found groups of such rows."""
        if not len(self.body.novelty.groups):
            return self.labels.new_zeros(len(target)).bool()
        return self.body.screen(target)[0] > 0

    def _keep(self, kept: Tensor) -> None:
        """Go on with only these unlabelled rows."""
        index = torch.cat([kept.new_ones(len(self.labels)), kept]).nonzero()[:, 0]
        self.rows, self.unlabelled = pick(self.rows, index), int(kept.sum())
        self.target = self.target[index[len(self.weights) :] - len(self.weights)]
        self.judged = self.few + self._some(self.unlabelled)

    def _mind_missing(self, mixture: Mixture) -> Tensor:
        points, shares = self._points(mixture.heaviest.target), self.labels.bincount() / len(self.labels)
        return mixture.mind_missing(points, shares, self.labels[len(self.weights) :], 1 - blur(self.model))

    def _some(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator)[:_JUDGED_ROWS].to(self.rows.device)

    def _points(self, rows: Tensor) -> Tensor:
        """Rows as distances are taken between them."""
        return unit_rows(rows, self.cosine)[:, :_JUDGED_COMPONENTS]

    def _graph(self, points: Tensor) -> Neighbours:
        return Neighbours(points, min(5, len(points) - 1), cosine=False, generator=self.generator)

    def _setting(self) -> Setting:
        if not self.unlabelled:
            return Setting(0.0, 1.0, 0.0, 0.0)
        differ = domains_differ(
            self._points(self.source), self._points(self.target[self.few :]), self.generator
        )
        # Where classes overlap, unlabelled rows help only to find directions that the source leaves open.
        legible = (self.width / (self.width + len(self.source))) ** blur(self.model)
        target = self._points(self.target[self.judged])
        return Setting.of(self.landmarks, self.own_labels[self.marked], target, differ, legible)

    def _views(self, always: bool, also: bool, dimension: float) -> Iterator[tuple[GainOffset, Tensor]]:
        """Each alignment, with the target as it shows it. An offset would fill the zeros of sparse rows."""
        possible = self.unlabelled > 1 and (always or (also and not self.rows.is_sparse))
        if not (possible and always):
            yield GainOffset(), self.target
        if not possible:
            return
        source, target = self.rows.to_dense().tensor_split([len(self.weights)])
        kept = sample(self.own_labels, self.generator, max(_MOMENT_ROWS, 25 * len(self.present)))
        others = sample(target.new_zeros(len(target)), self.generator, _MOMENT_ROWS)
        moments = ColumnMoments.of(source[kept], self.own_labels[kept], self.weights[kept], target[others])

        alignment = moments.match(self._shares(moments, target[self.judged[: _JUDGED_ROWS // 2]], dimension))
        yield alignment, self.body.project(target, alignment)

    def _shares(self, moments: ColumnMoments, target: Tensor, dimension: float) -> Tensor:
        """The class shares for which to align the `target`, as it was read.

        They are fitted with the map. But where gains and offsets are not all that has changed, the rest would
        pass for new shares. So the fitted ones count only as far as they make the domains look alike.
        """
        before = self.model.class_shares

        graph = self._graph(self._points(self.body.project(target, moments.match(before))))

        def judge(alignment: GainOffset, shares: Tensor) -> tuple[Tensor, float]:
            rows = self.body.project(target, alignment)
            logits, points = self.model.logits(rows) + (shares / before).log(), self._points(rows)
            counts = logits.argmax(1).bincount(minlength=len(before))
            counted = (counts + 1) / (len(rows) + len(before))
            # A map must not gain by shrinking the rows, nor by giving them all one label.
            near, split = distance(self.landmarks, points), disagreement(logits, graph)
            chance = misfit(float(points.var(0).sum()) ** 0.25, 1 - float(counted.square().sum()), dimension)
            return counted, misfit(near, split, dimension) - chance

        after = moments.search([before, judge(GainOffset(), before)[0]], judge)
        chances = (after / before)[self.own_labels]
        kept = torch.rand(len(chances), generator=self.generator).to(chances) * chances.max() < chances
        aligned = self._points(self.body.project(target, moments.match(after)))
        excess = separation(self._points(self.source[kept]), aligned, self.generator)[0].abs().max()
        return after.lerp(before, ramp(excess, *_UNLIKE))

    def _fit(self, view: View, rows: Tensor, rules: Rules, follow: bool) -> Fitted:
        """Fit the rules of a `view`, which shows the target as these `rows`."""
        few, target = rows.tensor_split([self.few])
        known, model, likelihood = Known(self.source, self.labels, self.weights), self.model, 0.0
        findings: tuple[Finding, ...] = ()
        if self.few:
            error, likelihood = judge_by_labelled(model.logits(few), self.present, self.labels[-self.few :])
            weights = weigh_labelled(few, self.labels, self.weights, error, model.error, self.generator)
            found = finding(
                "labelled_weight", rows=self.few, share=weights[-self.few :].sum() / weights.sum()
            )
            findings = (found if weights.all() else finding("source_overruled"),)
            known = Known(*(x[weights > 0] for x in (torch.cat([self.source, few]), self.labels, weights)))
            model = fit_source_model(known.rows, known.labels, known.weights, self.generator, **self.penalty)
        fitted = Fitted(view, model, known, target, findings=findings)
        fitted.set_rules(rules, follow)

        near, splits = 1.0, [0.0] * (1 + follow)
        if self.unlabelled > 1:
            points = self._points(judged := rows[self.judged])
            graph = self._graph(points)
            near = distance(self.landmarks, points)
            splits = [disagreement(rule.embed(judged), graph) for rule in view.rules[: 1 + follow]]
        evidence = [
            Evidence(view.alignment.active, bool(i), near, x, likelihood) for i, x in enumerate(splits)
        ]
        return fitted._replace(evidence=tuple(evidence))
