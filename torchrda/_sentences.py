"""Findings in plain words. Only what speaks to a user calls this."""

from collections.abc import Iterable, Sequence
from typing import Any

_ERROR = "A linear model gets {error:.0%} of the average class wrong on held-out source rows"
_OVERLAP = "and about {overlap:.0%} for any one other class"
_UNUSED = "So training left the unlabelled rows out."
_COVERAGE = "The source has rows like {coverage:.0%} of the target"

SENTENCES = {
    "aligned": "The target's features were mapped to the source's by the alignment {name!r}.",
    "weak_source": f"{_ERROR}, which is little better than guessing. {_UNUSED}",
    "overlap_in_table": f"{_ERROR}. The classes overlap, so clusters in a table would mislead. {_UNUSED}",
    "far_apart": f"The domains do not overlap; check that both use the same units and encoding. {_UNUSED}",
    "no_shift": f"The domains cannot be told apart by more than chance. {_UNUSED}",
    "same_domain": "The two domains cannot be told apart, so no clusters or class shares were sought in the "
    "target. Its rows helped only to scale the features and to train the last layer.",
    "not_adapted": "This is the source-only model.",
    "clusters": f"Followed the target's clusters. {_ERROR}, {_OVERLAP}.",
    "overlap": f"Adapted with caution, because the classes overlap too much. {_ERROR}, {_OVERLAP}.",
    "class_shares": "The classes seem to be mixed differently in the target: {label!r} rose from about "
    "{source:.0%} to {target:.0%}. The model allows for that.",
    "source_overruled": "Set the source aside: the labelled target rows predict one another far better than "
    "it predicts them. Check that both domains use the labels alike.",
    "labelled_weight": "The {rows} labelled target rows carry {share:.0%} of the weight.",
    "low_coverage": f"{_COVERAGE}, so the domains barely overlap and predictions extrapolate. {_UNUSED}",
    "reweighted": f"{_COVERAGE}, and was reweighted {{trust:.0%}} of the way toward it. Its {{rows}} rows "
    "now count as about {effective:.0f}.",
    "recent_weights": "In the latest batches the source has rows like {coverage:.0%} of the target, and the "
    "loss reweights it {trust:.0%} of the way toward the target.",
    "full_strength": "In the latest batches the classes form clusters, so the loss learns from the target in "
    "full.",
    "reduced_strength": "In the latest batches the classes are not clear clusters, so the loss learns from "
    "the target at {trust:.0%} of its strength.",
    "shares_explain_shift": "New class shares explain most of the shift. The loss uses its estimate of them, "
    "and learns less from its own guesses in the target.",
}


def describe(findings: Iterable[tuple[str, Any]], classes: Sequence[Any] | None = None) -> list[str]:
    """A sentence for each finding. A `label` in one is an index into the `classes`."""
    sentences = []
    for code, values in findings:
        name = {"label": classes[values["label"]]} if classes and "label" in values else {}
        sentences.append(SENTENCES[code].format(**values | name))
    return sentences
