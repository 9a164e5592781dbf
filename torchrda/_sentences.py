"""Findings and alarms in plain words. Only what speaks to a user calls this."""

from collections.abc import Iterable, Sequence
from typing import Any

_NAMED = 30  # classes
_ERROR = "In cross-validation on the source, a linear model misclassifies {error:.0%} (mean over classes)"
_UNUSED = "Training therefore left the unlabelled rows out."
_COVERAGE = "About {coverage:.0%} of the target resembles enough source rows"
_REVERSE = (
    "The check is to label the source from the target's predictions: {after:.1%} came out right after "
    "fine-tuning, and {before:.1%} before."
)

SENTENCES = {
    "tuned": f"The fine-tuned encoder passed the guard's check, and replaces the frozen one. {_REVERSE}",
    "kept_start": "Fine-tuning seems to have done harm, so this is the frozen model that it started from. "
    f"{_REVERSE} A lower `pretrained_lr` may do better.",
    "tuned_unjudged": "The encoder was fine-tuned. Nothing compared it with the frozen one, as that takes "
    "the guard and a target.",
    "frozen_reference": "The source-only model beside it has the frozen encoder.",
    "stand_ins": "The source's rows were not at hand, so rows drawn from a summary of them stood in. The "
    "figures about the source are those of the source-only model, on the real held-out rows.",
    "improved": "An earlier run's model was corrected with {rows:,} labelled target rows, and without the "
    "source's. No audit of this run draws those rows.",
    "aligned": "The target's features were mapped to the source's by the alignment {name!r}.",
    "no_shift": f"The domains cannot be told apart by more than chance. {_UNUSED}",
    "same_domain": "By these rows the two domains cannot be told apart, so the head learned from labelled "
    "rows alone. The target's rows helped only to scale the features.",
    "always_aligned": "Each of the target's columns got a gain and an offset that match it to the source's, "
    "and the rows were labelled as they then look.",
    "drift": "A gain and an offset for each column bring the target to {distance:.0%} of its distance from "
    "the source, so it seems to be measured differently. The aligned model has the weight {weight:.0%}.",
    "unguarded": "The guard is off, so the model follows the target's clusters whatever the evidence.",
    "not_adapted": "This is the source-only model.",
    "measured": f"The target differs from the source. {_ERROR}.",
    "aligned_reading": "A gain and an offset for each column bring the target to {distance:.0%} of its "
    "distance from the source, so it may be measured differently. The regions follow the corrected rows.",
    "aligning_refuted": "The target seems to be measured differently, but correcting its columns does not "
    "bring out the source's classes. It may hold only a few of them, so its rows were read as they are.",
    "bridged": "The target is measured so differently that one linear model cannot serve both domains. So "
    "the model first corrects each column's gain and offset, except in rows that are like the source's.",
    "regions": "The target's rows fall into {count} region{s}. λ acts where a second label can occur, which "
    "is in {mixed:.0%} of the rows.",
    "class_shares": "The fit guessed that the classes are mixed differently in the target, with {label!r} at "
    "about {target:.0%} in place of {source:.0%}. Only labels can confirm that.",
    "missing_classes": "The target seems to have few or no rows of {names}. The model predicts such a class "
    "only for a clear case.",
    "new_rejected": "About {share:.0%} of the target seems to belong to none of the source's classes. Those "
    "rows get the label for unknown ones, and the known classes were adapted without them.",
    "none_new": "No group of target rows stands apart from the source's classes, so only stray rows get the "
    "label for unknown classes. A new class that lies close to a known one would go unnoticed.",
    "new_kept": "About {share:.0%} of the target seems to belong to none of the source's classes, yet each "
    "row gets one of them. The setting `unknown` gives such rows a label of their own.",
    "source_overruled": "Set the source aside: the labelled target rows predict one another far better than "
    "it predicts them. Check that both domains use the labels alike.",
    "trees": "Judged on held-out rows, boosted trees earn the weight {merit:.0%} beside the smooth model, "
    "which is linear or has a kernel.",
    "own_model": "Judged on labelled rows, your estimator earns the weight {merit:.0%} beside our smooth "
    "model, which is linear or has a kernel.",
    "own_encoded": "Your estimator refused the rows as they were given, so it learned from their features: "
    "standardised numbers without gaps, and a column for each category.",
    "far_target": "The target's rows lie apart from the source's in columns that count, so that weight was "
    "lowered to {weight:.0%}.",
    "labelled_weight": "The {rows} labelled target rows carry {share:.0%} of the weight.",
    "low_coverage": f"{_COVERAGE}, so the domains barely overlap and predictions extrapolate. {_UNUSED}",
    "reweighted": f"{_COVERAGE}. The source was reweighted {{trust:.0%}} of the way toward the target, so "
    "its {rows} rows count as about {effective:.0f}.",
    "recent_weights": f"{_COVERAGE} in the latest batches, and the loss reweights the source {{trust:.0%}} "
    "of the way toward the target.",
    "few_shared_regions": f"{_COVERAGE} in its region, so the source's labels teach the model little. Use "
    "fewer regions, or learned ones.",
    "background": "One class holds {share:.0%} of the positions, so it counts as background. The loss learns "
    "from the target only through the confusion term.",
    "full_strength": "In the latest batches the classes form clusters, so the loss learns from the target in "
    "full.",
    "reduced_strength": "In the latest batches the classes are not clear clusters, so the loss learns from "
    "the target at {trust:.0%} of its strength.",
    "shares_explain_shift": "New class shares explain most of the shift. The loss uses its estimate of them, "
    "and learns less from its own guesses in the target.",
}

ALARMS = {
    "out_of_range": "{share:.0%} of the rows lie outside the source's range{where}. Check the units, and how "
    "the rows were measured.",
    "columns_do_not_fit": "The columns no longer fit together as they did in the source: {share:.0%} of the "
    "rows look as if each value came from another row. Check how the data were joined and sorted.",
    "weak_model": "{model} gets {error:.0%} of the class {label!r} wrong in the source, and the target has "
    "moved. Its predictions cannot tell how common that class is now, so the error may be far higher.",
    "predictions_moved": "{model} predicts {label!r} for {after:.0%} of these rows, against {before:.0%} "
    "in the source, and new class shares alone do not explain how the rows have moved.",
    "too_few_rows": "There are too few rows to tell whether this sign of trouble is chance, so certify more "
    "rows together. {sign}",
    "new_classes": "The target seems to hold something new: {share:.0%} of the rows lie far from all of the "
    "source's classes, yet each gets one of them. If they are other classes, fit with the setting "
    "model.unknown, which gives them a label of their own. A strong shift can look the same.",
    "estimate_above_bound": "The best guess at the error lies above the bound, so the bound's assumption "
    "probably does not hold.",
    "near_duplicates": "{share:.0%} of the held-out source rows have a near-duplicate among the rows that "
    "trained, against {target:.0%} of the target's, so the source's error may look too low. If several rows "
    "come from one subject, name its column as the setting data.group, or save `groups` in the .npz file.",
    "source_error_outdated": "The bound rests on the source-only model's errors. But the trees have lost "
    "weight for this batch, which makes the squared error on source rows about {cost:.0f} times as large, or "
    "more. Fit again with the source, if you still have it.",
}


def alarm(code: str, **values: Any) -> dict[str, str]:
    """A reason to distrust a bound, as it stands in `metrics.json`."""
    return {"code": code, "text": ALARMS[code].format(**values)}


def describe(findings: Iterable[tuple[str, Any]], classes: Sequence[Any] | None = None) -> list[str]:
    """A sentence for each finding. A `label` or `labels` in one index the `classes`."""
    sentences = []
    for code, values in findings:
        name = {"label": classes[values["label"]]} if classes and "label" in values else {}
        if "labels" in values:
            name["names"] = ", ".join(repr(classes[x] if classes else x) for x in values["labels"][:_NAMED])
            name["names"] += f" and {len(values['labels']) - _NAMED} more" * bool(values["labels"][_NAMED:])
        sentences.append(SENTENCES[code].format(**values | name, s="s" * (values.get("count") != 1)))
    return sentences
