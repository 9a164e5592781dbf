"""The certificate: a limit on the target loss, and what can be read from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from torchrda._sentences import alarm
from torchrda.bounds._inputs import check_delta
from torchrda.bounds.limits import Floats, divide_level, mean_limit, realised_limit, weighted_limit
from torchrda.bounds.shares import MOST_GROWTH, ClassCounts
from torchrda.functional import check_choice, check_lam, worst_case_loss

Scope = Literal["in_hand", "future"]

DEFAULT_LAM = 0.1
DEFAULT_DELTA = 0.05
UNKNOWN_REGION = "no known class"


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """An upper limit on a model's mean loss on the target, made by `certify` and its kin.

    **Assumption.** In each region i the target's expected loss is at most (1−λ) e_i + λ M, where e_i is
    the source's and M the largest loss. For the error rate, that is a λ-shift of the label "right or
    wrong". It cannot be checked without target labels. For the rows in hand it is about their expected
    losses given their inputs, so it must also cover a model that was adapted to those inputs.

    **Claim.** If it holds, the loss exceeds `value` with probability at most δ.

    **Proof.** With T_i the share of the target rows in region i, `limits.weighted_limit` bounds Σ T_i e_i.
    Given the target rows, that is one limit that rests on the source sample alone. The second limit rests
    on the target alone. For the rows in hand it bounds their average loss, given that its expectation is
    at most (1−λ) Σ T_i e_i + λ M. For future rows it bounds the expectation of e_i over the target's
    distribution, of which Σ T_i e_i is a sample mean. `limits.divide_level` makes the two hold together.
    With several `looks`, δ is divided evenly among them.

    **Changed class shares.** For a classifier with few classes there is a second limit, from `bounds.shares`.
    It assumes instead that each class looks as it did, and is approximate. `value` is the larger of the two.

    **Groups.** If rows come in groups, each group lies in one region, and the claim is for groups of the
    sizes that were seen. A group's weight in a mean over rows is at most 1 / n, where n is the number of rows
    divided by those of the largest group. By Jensen's inequality, the limits for n independent losses in
    [0, 1] then hold.

    **Unknown classes.** Rows that seem to be of none of the source's classes form a region of their own. It
    has no source rows, so all of them count as errors. Both assumptions are then about the other target rows
    alone, and so is the rule that a group lies in one region.

    **A changed model.** If the source rows scored an earlier model, the assumption is about that one. By the
    triangle inequality, the loss exceeds its loss by at most the mean distance between their predictions. For
    future rows, half of δ goes to a limit on that distance.

    The limit never falls as λ grows, so you may choose λ after seeing the result.

    Attributes:
        lam: The assumed λ.
        delta: The chance δ that the bound fails although the assumption holds.
        rows: Whose loss is bounded: that of the target rows "in_hand", or the expected one of "future" rows.
        looks: The number of models or checkpoints among which these source rows chose.
        max_loss: M. It is 1 for the error rate.
        loss: What is measured, in words.
    """

    lam: float
    delta: float
    rows: Scope
    looks: int
    max_loss: float
    loss: str
    _guess: float
    # By region, with losses in units of M.
    _source_rows: Floats
    _source_totals: Floats
    _target_rows: Floats
    _names: tuple[tuple[str, int | None], ...]
    _classes: ClassCounts | None = None
    # The number of "held_out" groups, and the rows of the largest group of the "source" and of the "target".
    _groups: dict[str, int] | None = None
    _alarms: tuple[dict[str, str], ...] = ()
    _by_reference: bool = False  # whether the source rows were scored by the source-only model alone
    _changed: float | None = None  # the mean distance from the model that they scored, in units of M

    def __repr__(self) -> str:
        settings = f"lam={self.lam}, delta={self.delta}, rows={self.rows!r}"
        return f"Certificate(value={self.value:.4g}, estimate={self.estimate:.4g}, {settings})"

    @cached_property
    def value(self) -> float:
        """The bound."""
        return self.at(self.lam)

    @property
    def estimate(self) -> float:
        """The best guess at the target loss. It carries no guarantee."""
        return self._guess

    @property
    def alarms(self) -> list[dict[str, str]]:
        """The reasons to distrust the bound, each with a `code` and a `text`. Only a run sees all of them."""
        above = [alarm("estimate_above_bound")] if self.estimate > self.value else []
        return [*self._alarms, *above]

    @property
    def vacuous(self) -> bool:
        """Whether the bound is within 1% of the largest loss, and so says nothing."""
        return is_vacuous(self.value, self.max_loss)

    @property
    def source_error(self) -> float:
        """The mean loss of the held-out source rows."""
        return self.max_loss * float(self._source_totals.sum() / self._source_rows.sum())

    def at(self, lam: float) -> float:
        """The bound under another λ."""
        check_lam(lam)
        return min(self._unchanged(lam) + self.max_loss * self._change_limit, self.max_loss)

    def _unchanged(self, lam: float) -> float:
        by_regions = self._bound(lam, *self._limits)
        return max(by_regions, self._bound(lam, *self._share_limit)) if self._share_limit else by_regions

    def _bound(self, lam: float, limits: Floats, levels: Floats) -> float:
        """From limits on the expected loss at λ = 0, each with the level that is left for the target."""
        count = self._target_units
        if self.rows == "future":
            bounds = _shifted(mean_limit(count * limits, count, levels, binary=False), lam)
        else:
            bounds = realised_limit(_shifted(limits, lam), count, levels, binary=self._binary)
        return self.max_loss * float(bounds.max())

    def largest_lam(self, tolerance: float) -> float | None:
        """The largest λ at which the bound is within `tolerance`, or None if it is not even at λ = 0."""
        if not tolerance >= 0:
            raise ValueError(f"tolerance must be a loss of 0 or more, but is {tolerance}.")
        if self.at(0) > tolerance:
            return None
        low, high = (1.0 if self.max_loss <= tolerance else 0.0), 1.0
        while high - low > 1e-5:
            middle = (low + high) / 2
            low, high = (middle, high) if self.at(middle) <= tolerance else (low, middle)
        return low

    @cached_property
    def line(self) -> dict[str, list[float]]:
        """The bound (`value`) at each `lam` from 0 to 1, in steps of 0.01."""
        lams = [step / 100 for step in range(101)]
        return {"lam": lams, "value": [self.at(lam) for lam in lams]}

    @cached_property
    def terms(self) -> dict[str, float]:
        """The parts of the bound, which add up to it.

        `source_error` is Σ T_i e_i as measured, and `unsupported` the cost M of the target rows whose
        region has no source rows. `source_sampling` lifts these to their limit, `shift` is what λ adds,
        and `target_sampling` pays for the luck of the target rows. `class_shares` is what it takes beyond
        these to cover a change of class shares. An improved model also has `changed`, for its new answers.
        """
        mass, totals, counts = self._supported
        measured = mass @ (totals / counts)
        limit = self._source_limit(np.array([self._level]))
        steps = [measured, measured + self._unsupported, limit[0], _shifted(limit, self.lam)[0]]
        by_regions = self._bound(self.lam, *self._limits)
        last = by_regions, self._unchanged(self.lam)
        sizes = np.diff([0, *np.minimum(self.max_loss * np.array(steps), by_regions), *last])
        names = "source_error", "unsupported", "source_sampling", "shift", "target_sampling", "class_shares"
        changed = {} if self._changed is None else {"changed": self.value - last[1]}
        return dict(zip(names, sizes.clip(min=0).tolist(), strict=True)) | changed

    @property
    def regions(self) -> list[dict[str, Any]]:
        """A table with one row for each region that holds any rows. `pandas.DataFrame` takes it as it is.

        `predicted` is the index of the class that the region is confined to, or None.
        """
        return [
            {
                "region": self._names[index][0],
                "predicted": self._names[index][1],
                "source_rows": int(count),
                "target_rows": int(self._target_rows[index]),
                "source_mass": float(count / self._source_rows.sum()),
                "target_mass": float(self._mass[index]),
                "source_error": float(self.max_loss * self._source_totals[index] / count) if count else None,
            }
            for index, count in enumerate(self._source_rows)
            if count or self._target_rows[index]
        ]

    @property
    def assumption(self) -> str:
        """The assumption, in plain words."""
        text = f"In each region, the model's {self.loss} is no higher on the target than on the source."
        if self.lam:
            text = (
                f"In each region, at most {100 * self.lam:.3g}% of the target rows may behave in any way; on "
                f"the rest, the model's {self.loss} is no higher than on the source rows of that region."
            )
        if self._share_limit:
            labels = f", and at most {100 * self.lam:.3g}% of the labels differ" * bool(self.lam)
            text += (
                " The bound also holds if instead each class looks as it did, none has become more than "
                f"{MOST_GROWTH} times as common{labels}."
            )
        if self._unknown:
            text += (
                f" That is assumed without the {self._unknown:.1%} of the rows that seem to be of no "
                "known class, which all count as errors."
            )
        if self._groups:
            text += (
                f" The {self._groups['held_out']:,} held-out groups count, not their rows, and no group of "
                f"the target has more than {self._groups['target']:,} rows."
            )
        if self._by_reference:
            text += " The model is taken to err on the source's rows as the source-only model did."
        if self._changed is not None:
            text += " That is assumed of the model before it was improved. Each change counts against it."
        return text

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain JSON values."""
        names = "value lam delta estimate vacuous rows looks loss max_loss assumption terms regions line"
        saved = {name: getattr(self, name) for name in (*names.split(), "alarms")}
        saved |= {"by_reference": True} if self._by_reference else {}
        saved |= {} if self._changed is None else {"changed": self._changed}
        return saved | {"classes": self._classes and self._classes.to_dict(), "groups": self._groups}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Certificate":
        """The inverse of `to_dict`, for a run's `metrics["bound"]`."""
        table = [(r["source_rows"], r["source_error"] or 0, r["target_rows"]) for r in saved["regions"]]
        counts, errors, target_rows = np.array(table, dtype=float).T
        return cls(
            **{name: saved[name] for name in ("lam", "delta", "rows", "looks", "max_loss", "loss")},
            _guess=saved["estimate"],
            _source_rows=counts,
            _source_totals=(counts * errors / saved["max_loss"]).round(6),
            _target_rows=target_rows,
            _names=tuple((row["region"], row["predicted"]) for row in saved["regions"]),
            _classes=saved.get("classes") and ClassCounts.from_dict(saved["classes"]),
            _groups=saved.get("groups"),
            _by_reference=saved.get("by_reference", False),
            _changed=saved.get("changed"),
            _alarms=tuple(each for each in saved.get("alarms", ()) if each["code"] != "estimate_above_bound"),
        )

    @property
    def _level(self) -> float:
        return self.delta / self.looks / (1 + (self.rows == "future" and self._changed is not None))

    @cached_property
    def _change_limit(self) -> float:
        if self._changed is None or self.rows == "in_hand":
            return self._changed or 0.0
        count = self._target_units
        return float(mean_limit(count * self._changed, count, self._level, binary=False))

    @property
    def _binary(self) -> bool:
        return self.loss == "error rate" and not self._groups

    @property
    def _target_units(self) -> int:
        """How many independent rows the target is worth."""
        return max(int(self._target_rows.sum()) // self._block("target"), 1)

    def _block(self, domain: str) -> int:
        """How many rows of a domain may behave as one."""
        return self._groups[domain] if self._groups else 1

    @property
    def _mass(self) -> Floats:
        return self._target_rows / self._target_rows.sum()

    @property
    def _unsupported(self) -> float:
        return float(self._mass[self._source_rows == 0].sum())

    @property
    def _unknown(self) -> float:
        return float(self._mass[-1]) if self._names[-1][0] == UNKNOWN_REGION else 0.0

    @property
    def _supported(self) -> tuple[Floats, Floats, Floats]:
        used = (self._source_rows > 0) & (self._target_rows > 0)
        rows = self._source_rows[used]
        units = np.maximum(rows // self._block("source"), 1)
        return self._mass[used], self._source_totals[used] * (units / rows), units

    def _source_limit(self, levels: Floats) -> Floats:
        mass, totals, counts = self._supported
        if not len(mass):
            return np.ones_like(levels)
        limit = weighted_limit(mass, totals, counts, levels, binary=self._binary)
        return np.minimum(self._unsupported + limit, 1)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        """For each way to divide δ: the limit on Σ T_i e_i, and the level that is left for the target."""
        mass, _, counts = self._supported
        # For future rows T is part of what is random, so it may not steer the division.
        variance = (
            (mass**2 / counts).sum()
            if self.rows == "in_hand"
            else self._block("source") / self._source_rows.sum()
        )
        spreads = variance**0.5, self._target_units**-0.5
        source_levels, target_levels = divide_level(self._level, *spreads)
        return self._source_limit(source_levels), target_levels

    @cached_property
    def _share_limit(self) -> tuple[Floats, Floats] | None:
        """The same under changed class shares.

        The target's luck is one more term of the log-likelihood. The part of the threshold that it leaves
        lifts the error above its likeliest value as a square root does, or less.
        """
        units = max(int(self._target_units * (1 - self._unknown)), 1)
        if self._classes is None or (errors := self._classes.errors(self._level, units)) is None:
            return None
        parts = np.linspace(0, 1, 17)
        limits = errors[0] + (errors[1] - errors[0]) * parts**0.5
        return self._unknown + (1 - self._unknown) * limits, self._level ** (1 - parts) / 2


def check_settings(lam: float, delta: float, rows: str, looks: int = 1, max_loss: float = 1.0) -> dict:
    """The settings by name, as plain values. Those for which a certificate has no meaning are refused."""
    check_lam(lam)
    check_delta(delta)
    check_choice("rows", rows, "in_hand", "future")
    if not (looks >= 1 and looks % 1 == 0):
        raise ValueError(f"looks must be a whole number of 1 or more, but is {looks}.")
    if not 0 < max_loss < np.inf:
        raise ValueError(f"max_loss must be positive and finite, but is {max_loss}.")
    numbers = {"lam": float(lam), "delta": float(delta), "max_loss": float(max_loss)}
    return numbers | {"rows": rows, "looks": int(looks)}


def is_vacuous(value: float, max_loss: float) -> bool:
    """Whether a bound is too close to the largest loss to say anything."""
    return value >= 0.99 * max_loss


def _shifted(errors: Floats, lam: float) -> Floats:
    """The worst λ-shift of each error rate, λ + (1−λ) e."""
    shares = torch.from_numpy(np.stack([1 - errors, errors], -1))
    return worst_case_loss(shares.new_tensor([0, 1]).expand_as(shares), shares, lam=lam).clamp(max=1).numpy()
