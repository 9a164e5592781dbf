"""The settings of a run: read from a file, overridden, and checked."""

import argparse
import difflib
import inspect
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer
from torch import nn

from torchrda._precision import usable_device
from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, check_settings
from torchrda.data import ReadOptions
from torchrda.encoders.building import OWN_NAMES
from torchrda.lightning import DomainDataModule
from torchrda.methods.settings import OWNERS, complete
from torchrda.runs.folder import DOMAINS, anchored
from torchrda.runs.keys import parse

Config = dict[str, Any]

SAVED_AUTO = "auto, as saved"  # in a run's own config; a fit replaces it once it knows the kind of input
_ONLY_WHEN_SAVED = {"checkpoint_every", "data.num_workers", "data.encoding", "model.backend"}
_TRAINER = set(inspect.signature(Trainer).parameters)
_BY_CLASS = dict[Any, float] | list[str] | str | None
_OTHERS = {  # settings that no constructor declares: the type, the default and the help
    "seed": (int, 0, "The seed of everything random."),
    "data.source": (list[str] | str | None, None, "The labelled rows: a path or name, or a list [a, b]."),
    "data.target": (str | None, None, "The unlabelled rows: a path or name. A source-only fit needs none."),
    "data.labelled_target": (str | None, None, "A few target rows with labels, for training only."),
    "model.encoder": (str, "auto", f"{', '.join(OWN_NAMES)}, or a timm or hub model's name."),
    "bound.lam": (float, DEFAULT_LAM, "The share of target rows that the bound allows to behave in any way."),
    "bound.delta": (float, DEFAULT_DELTA, "The chance that the bound fails although its assumption holds."),
    "bound.max_loss": (float | None, None, "Where regression errors are clipped (twice the labels' SD)."),
    "probabilities": (bool, False, "Whether predictions.csv has a column for each class's probability."),
    "threshold": (_BY_CLASS, None, "The probability from which one class is chosen, such as ill=0.2."),
    "costs": (_BY_CLASS, None, "The cost of missing a row of a class, such as ill=5. Others cost 1."),
    "checkpoint_every": (int, 500, "Steps between the checkpoints from which a run can resume."),
}


def shipped_configs() -> dict[str, Path]:
    """By name. They lie inside an installed package, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.name: path for path in sorted(folder.glob("*.yaml"))}


def find_config(name: str | Path) -> Path:
    """The file `name` or, if there is none, the shipped config of that name."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    for candidate in (path, shipped.get(str(name)), shipped.get(f"{name}.yaml")):
        if candidate and candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no config {name}. Check the path, or use one of {', '.join(shipped)}.")


def make_parser(**options: Any) -> ArgumentParser:
    """The schema of a config, which is that of the constructors it feeds."""
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False, **options)
    parser.add_class_arguments(DomainDataModule, "data", skip={*DOMAINS, "seed", "options"})
    parser.add_class_arguments(OWNERS[0], "model")
    groups: Any = parser.groups
    data, model = groups["data"], groups["model"]
    parser._optionals.title, data.title, model.title = "the run and its bound", "data", "model"
    for name, (kind, default, text) in _OTHERS.items():
        group = groups.get(name.split(".")[0], parser)
        group.add_argument(f"--{name}", type=kind, default=default, help=text)
    data.add_class_arguments(ReadOptions, "data", as_group=False)
    seen = {"seed", *(field.name for field in fields(OWNERS[0]))}
    for owner in OWNERS[1:]:
        model.add_class_arguments(owner, "model", skip=set(seen), as_group=False)
        seen |= {field.name for field in fields(owner)}
    return parser


def resolve(config: str | Path | None, overrides: Mapping[str, Any]) -> Config:
    """Every setting of a run: the defaults, the file `config`, then `overrides` such as {"model.lam": 0}."""
    given = _flatten(_read(find_config(config))) if config is not None else {}
    if given.get("model.encoder") == "auto" and given.keys() >= _ONLY_WHEN_SAVED:
        given["model.encoder"] = SAVED_AUTO
    given |= _flatten(overrides) | ({"model.encoder": "module"} if own_encoder(overrides) else {})
    if _is_list(given.get("data.target")):
        raise ValueError(
            "`data.target` takes one target. Fit the first and `torchrda adapt` that run to each of the "
            "others, or join their rows."
        )
    parser = make_parser()
    known = [*_flatten(parser.get_defaults().as_dict()), *(f"trainer.{name}" for name in _TRAINER)]
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            close += [each for each in known if each.endswith(f".{name}")]
            remedy = f"Did you mean {close[0]}?" if close else "See torchrda fit --help."
            raise ValueError(f"There is no setting {name}. {remedy}")
    # Only the trainer's given settings are kept, so that a saved config outlives Lightning's defaults.
    trainer = {name[8:]: given.pop(name) for name in list(given) if name.startswith("trainer.")}
    settings = parse(parser, given).as_dict() | {"trainer": trainer}
    _check(settings)
    for name in DOMAINS:
        paths = settings["data"][name]
        settings["data"][name] = [*map(anchored, paths)] if isinstance(paths, list) else anchored(paths)
    return settings


def on_device(settings: Config, name: Any) -> Config:
    """The `settings`, with a trainer for the device of that `name`, if there is one."""
    if name is None:
        return settings
    device, trainer = usable_device(name), dict(settings["trainer"])
    if device.index is not None and device.type != "cpu":
        trainer["devices"] = [device.index]
    elif device.type == "cpu" and isinstance(trainer.get("devices"), list):  # the GPUs of a saved config
        del trainer["devices"]
    return settings | {"trainer": trainer | {"accelerator": device.type}}


def own_encoder(overrides: Mapping[str, Any]) -> dict[str, nn.Module]:
    """The setting `encoder` if the `overrides` hold a module for it, and else nothing."""
    encoder = _flatten(overrides).get("model.encoder")
    return {"encoder": encoder} if isinstance(encoder, nn.Module) else {}


def trainer_options(settings: Config) -> dict[str, Any]:
    """The `trainer` section, checked against the Trainer's types, with its loggers and callbacks made."""
    given = settings["trainer"]
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Trainer, "trainer", skip={*_TRAINER - set(given)}, instantiate=False)
    parsed = parse(parser, {f"trainer.{name}": value for name, value in given.items()})
    return dict(parser.instantiate(parsed).get("trainer", Namespace()).as_dict())


def _read(path: Path) -> Config:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML. Correct it: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict | None):
        raise ValueError(f"{path} must hold settings as `name: value` lines, under data:, model: and so on.")
    return content or {}


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Config:
    flat: Config = {}
    for name, value in settings.items():
        if not prefix and name in ("data", "model", "bound", "trainer") and isinstance(value, Mapping | None):
            flat |= _flatten(value or {}, f"{name}.")
        else:
            flat[f"{prefix}{name}"] = _plain(value)
    return flat


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def _is_list(path: Any) -> bool:
    """Also as the command line writes one."""
    written = isinstance(path, str) and path[:1] + path[-1:] == "[]" and not Path(path).exists()
    return written or isinstance(path, list)


def _check(settings: Config) -> None:
    data = settings["data"]
    if not data["source"]:
        raise ValueError("The source is not set. Give its path as `data.source`.")
    if data["target"] is None and data["labelled_target"]:
        raise ValueError(
            "`data.labelled_target` needs a target. Give its path as `data.target`, or leave the labelled "
            "rows out. To train on them without a target, add them to `data.source`."
        )
    if data["target"] is None and not complete(settings["model"])["source_only"]:
        raise ValueError(
            "The target is not set. Give its path as `data.target`. If there is none yet, train on the "
            "source alone with `model.source_only` true."
        )
    if not data["holdout"] > 0:
        raise ValueError("`data.holdout` must be above 0, as the bound needs rows that did not train.")
    if settings["checkpoint_every"] < 1 or not 0 <= settings["seed"] < 2**32:
        raise ValueError("`checkpoint_every` must be at least 1, and `seed` from 0 to 2³² − 1.")
    complete(settings["model"])
    check_settings(rows="in_hand", **{name: x for name, x in settings["bound"].items() if x is not None})


def describe_settings() -> str:
    """The help on every setting."""
    text = make_parser(usage=argparse.SUPPRESS, add_help=False).format_help()
    return f"{text}\n--trainer.NAME takes any argument of Lightning's Trainer, such as devices or max_steps."
