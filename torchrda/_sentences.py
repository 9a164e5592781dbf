"""Findings in plain words. Only what speaks to a user calls this."""

from collections.abc import Iterable, Sequence
from typing import Any

_ERROR = "In cross-validation on the source, a linear model misclassifies {error:.0%} (mean over classes)"
_UNUSED = "Training therefore left the unlabelled rows out."
_COVERAGE = "About {coverage:.0%} of the target resembles enough source rows"

SENTENCES = {
    "aligned": "The target's features were mapped to the source's by the alignment {name!r}.",
    "weak_source": f"{_ERROR}, which is little better than guessing. {_UNUSED}",
    "overlap_in_table": f"{_ERROR}. So the classes overlap, and a table's clusters would not show where "
    f"they lie. {_UNUSED}",
    "far_apart": f"The domains do not overlap; check that both use the same units and encoding. {_UNUSED}",
    "no_shift": f"The domains cannot be told apart by more than chance. {_UNUSED}",
    "same_domain": "The two domains cannot be told apart, so no clusters or class shares were sought in the "
    "target. Its rows helped only to scale the features and to train the last layer.",
    "not_adapted": "This is the source-only model.",
    "clusters": f"Followed the target's clusters. {_ERROR}.",
    "overlap": f"Adapted with caution, because the classes overlap too much to form clusters. {_ERROR}.",
    "class_shares": "The classes seem to be mixed differently in the target: {label!r} rose from about "
    "{source:.0%} to {target:.0%}. The model allows for that.",
    "source_overruled": "Set the source aside: the labelled target rows predict one another far better than "
    "it predicts them. Check that both domains use the labels alike.",
    "labelled_weight": "The {rows} labelled target rows carry {share:.0%} of the weight.",
    "low_coverage": f"{_COVERAGE}, so the domains barely overlap and predictions extrapolate. {_UNUSED}",
    "reweighted": f"{_COVERAGE}. The source was reweighted {{trust:.0%}} of the way toward the target, so "
    "its {rows} rows count as about {effective:.0f}.",
    "recent_weights": f"{_COVERAGE} in the latest batches, and the loss reweights the source {{trust:.0%}} "
    "of the way toward the target.",
    "few_shared_regions": f"{_COVERAGE} in its region, so the source's labels teach the model little. Use "
    "fewer regions, or learned ones.",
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
