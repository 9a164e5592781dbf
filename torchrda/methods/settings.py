"""The flat settings that every door takes, and the one place that turns them into a method."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from typing import Any, Literal, get_args, get_origin

from torchrda.data.labels import label_key
from torchrda.encoders.base import Encoder
from torchrda.functional import check_choice, check_lam
from torchrda.methods.base import BUILT_IN, Classifier, Method
from torchrda.methods.baselines import OURS, BaselineClassifier
from torchrda.methods.end_to_end import EndToEnd, EndToEndClassifier, EndToEndRegressor
from torchrda.methods.fine_tuning import FineTuning
from torchrda.methods.frozen_classifier import FrozenClassifier
from torchrda.methods.frozen_regressor import FrozenRegressor
from torchrda.methods.predictor import Predictor
from torchrda.regions import Regions
from torchrda.shift import Alignment

Settings = dict[str, Any]


@dataclass(kw_only=True)
class ModelSettings:
    """The settings that no method owns.

    Args:
        freeze: Whether the encoder stays as it is. By default a pretrained one does, and cnn, mlp and your
            own module are trained.
        fine_tune: Whether a classifier's encoder trains gently, from the frozen solution. By default a
            pretrained one does if it is not frozen. Set it for a pretrained module of your own.
        image_size: The side to which images are resized. By default the encoder's own.
        source_only: Train the same method without the target.
    """

    freeze: bool | None = None
    fine_tune: bool | None = None
    image_size: int | None = None
    source_only: bool = False


OWNERS = ModelSettings, Method, Classifier, FrozenClassifier, EndToEnd, EndToEndClassifier, BaselineClassifier
_FIELDS = {field.name: field for owner in OWNERS for field in fields(owner) if field.name != "seed"}


def complete(given: Mapping[str, Any]) -> Settings:
    """Every setting but the encoder, checked, as a plain value that a checkpoint can hold."""
    given = {name: value for name, value in given.items() if name != "encoder"}
    if strays := sorted(given.keys() - _FIELDS.keys()):
        raise TypeError(f"There is no setting {strays[0]!r}. The settings are {', '.join(_FIELDS)}.")
    settings: Settings = {name: field.default for name, field in _FIELDS.items()}
    settings |= {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}
    if not isinstance(lam := settings["lam"], str):
        check_lam(lam)
    elif lam != "auto":
        raise ValueError(f"`lam` must be a number between 0 and 1 or 'auto', but is {lam!r}.")
    for name, value in settings.items():
        kind = _FIELDS[name].type
        if get_origin(kind) is Literal:
            check_choice(f"`{name}`", value, *get_args(kind))
        if kind in (int, float) and not value > 0:
            raise ValueError(f"`{name}` must be above 0, but is {value}.")
    if settings["regions"] != "learned":
        Regions.named(settings["regions"])
    if settings["alignment"] not in BUILT_IN:
        Alignment.named(settings["alignment"])
    if isinstance(unknown := settings["unknown"], bool) or not isinstance(unknown, int | float | str | None):
        raise ValueError(f"`unknown` is the label for new rows, such as 'other' or -1, but is {unknown!r}.")
    settings["source_only"] = settings["source_only"] or settings["method"] == "source_only"
    settings["class_weight"] = _plain_weights(settings["class_weight"])
    return settings


def _plain_weights(weights: Any) -> Any:
    if weights is None or (isinstance(weights, str) and weights == "balanced"):
        return weights
    if not (
        isinstance(weights, Mapping)
        and all(isinstance(x, Real) and 0 <= float(x) < inf for x in weights.values())
    ):
        raise ValueError(
            f"`class_weight` must be 'balanced' or a weight of 0 or more for each label, but is {weights!r}."
        )
    return {label.item() if hasattr(label, "item") else label: float(x) for label, x in weights.items()}


def choose_method(
    settings: Settings, classes: list[Any] | None, *, frozen: bool, tuned: bool = False, seed: int = 0
) -> Method:
    """A baseline; with learned regions, a frozen method or, if `tuned`, fine-tuning; or an end-to-end one."""
    kinds: Any = EndToEndClassifier, EndToEndRegressor
    given = settings | {"seed": seed} | ({"alignment": None} if settings["source_only"] else {})
    if settings["method"] != OURS:
        kinds = [BaselineClassifier]
    elif frozen and _learns_regions(settings):
        kinds = FrozenClassifier, FrozenRegressor
    elif tuned:
        kinds, given["frozen"] = [FineTuning], choose_method(settings, classes, frozen=True, seed=seed)
    kind = kinds[classes is None]
    return kind(**{field.name: given[field.name] for field in fields(kind)})


def _learns_regions(settings: Settings) -> bool:
    return settings["method"] == OURS and settings["regions"] == "learned" and not settings["literal"]


def method_of(predictor: Predictor, settings: Settings, seed: int = 0) -> Method:
    """The method that trains this `predictor`."""
    return choose_method(
        settings, predictor.classes, frozen=predictor.frozen, tuned=predictor.tuned, seed=seed
    )


def make_predictor(settings: Settings, encoder: Encoder, classes: list[Any] | None) -> Predictor:
    """The untrained model that the `settings` describe."""
    freeze, tuned = settings["freeze"], settings["fine_tune"]
    frozen = encoder.starts_frozen and not tuned if freeze is None else freeze
    if encoder.ragged and not frozen:
        raise ValueError(
            "Speech models, and any encoder of recordings, take one row at a time and so stay frozen. Leave "
            "out `freeze` and `fine_tune`; or give arrays of one length to the encoder 'cnn', which trains."
        )
    if (baseline := settings["method"] != OURS) and classes is None:
        raise ValueError(
            f"`method` is {settings['method']!r}, but the baselines are classifiers. For a regression leave "
            "it out: each run is compared with its own source-only model."
        )
    possible = classes is not None and (baseline or _learns_regions(settings))
    possible = possible and encoder.pretrained and not frozen
    possible = possible and any(weights.requires_grad for weights in encoder.parameters())
    if tuned and not possible:
        raise ValueError(
            "`fine_tune` is for a classifier with learned regions, whose pretrained encoder has weights that "
            "may change. Leave it out, or check the encoder, `freeze`, `regions` and `literal`."
        )
    if frozen and settings["augment"]:
        raise ValueError("A frozen encoder sees each image once. To use `augment`, set `freeze` to false.")
    if classes is None and settings["head"] == "qp":
        raise ValueError("The exact head is a classifier. For exact regression use LambdaShiftRidge.")
    if (unknown := settings["unknown"]) is not None:
        _check_unknown(unknown, classes, frozen and _learns_regions(settings))
    tuned = possible and encoder.starts_frozen if tuned is None else tuned
    method = choose_method(settings, classes, frozen=frozen, tuned=tuned)
    return method.predictor(encoder, classes, frozen=frozen)


def _check_unknown(label: Any, classes: list[Any] | None, frozen: bool) -> None:
    if classes is None:
        raise ValueError("`unknown` is a label for rows of no known class, and a regression has no classes.")
    if not frozen:
        raise ValueError(
            "`unknown` needs the default method, which has a frozen encoder and learned regions. Check the "
            "encoder, `method`, `freeze`, `regions` and `literal`, or leave `unknown` out."
        )
    if label in classes or label_key(label) in {"", *map(label_key, classes)}:
        raise ValueError(
            f"`unknown` is {label!r}, which is blank or one of the classes. Choose another label."
        )


def reference_changes(predictor: Predictor) -> Settings:
    """The settings by which a model's source-only reference differs. That of fine-tuning stays frozen."""
    frozen = {"freeze": True, "fine_tune": None, "augment": None} if predictor.tuned else {}
    return {"source_only": True, **frozen}


def warn_of_unused(settings: Settings, predictor: Predictor, *, images: bool = False) -> None:
    """Name each setting that was changed from its default, yet has no effect on `predictor`."""
    method = method_of(predictor, settings)
    used = method.used(predictor) | {"freeze", "fine_tune", "method", "source_only"}
    used |= {"image_size"} if images else set()
    defaults = complete({})
    for name, value in settings.items():
        if name not in used and value != defaults.get(name):
            message = f"`{name}` has no effect on the {method.name} with these settings and inputs."
            warnings.warn(message, stacklevel=3)
