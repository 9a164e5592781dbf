"""The settings of a run: read from a file, overridden, and checked."""

import argparse
import difflib
import inspect
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning.pytorch import Trainer
from torch import nn

from torchrda.bounds.certificate import DEFAULT_DELTA, DEFAULT_LAM, check_settings
from torchrda.data import ReadOptions
from torchrda.lightning import DomainDataModule
from torchrda.methods.settings import OWNERS, complete
from torchrda.runs.folder import DOMAINS

Config = dict[str, Any]

READ_OPTIONS = [field.name for field in fields(ReadOptions)]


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
    parser.add_argument("--seed", type=int, default=0, help="The seed of everything random.")
    many = {"source": "The labelled rows: a path or a name, or a list [a, b] of several sources."}
    many["target"] = "The unlabelled rows: a path or a name."
    many["labelled_target"] = "A few target rows with labels, for training only."
    parser.add_class_arguments(DomainDataModule, "data", skip={*DOMAINS, "seed", "options"})
    for name, text in many.items():
        parser.add_argument(
            f"--data.{name}", type=list[str] | str | None if name == "source" else str | None, help=text
        )
    parser.add_class_arguments(ReadOptions, "data", as_group=False)
    parser.add_argument(
        "--model.encoder",
        type=str,
        default="auto",
        help="auto, a timm model, dinov2, cnn, mlp, identity, table, tfidf, sentence or a hub name.",
    )
    seen = {"seed"}
    for owner in OWNERS:
        parser.add_class_arguments(owner, "model", skip=set(seen), as_group=owner is OWNERS[0])
        seen |= {field.name for field in fields(owner)}
    parser.add_argument("--bound.lam", type=float, default=DEFAULT_LAM, help="The λ that the bound assumes.")
    parser.add_argument(
        "--bound.delta", type=float, default=DEFAULT_DELTA, help="The chance that it fails all the same."
    )
    parser.add_argument(
        "--bound.max_loss",
        type=float | None,
        help="For regression, where errors are clipped. By default twice the labels' standard deviation.",
    )
    parser.add_argument(
        "--checkpoint_every", type=int, default=500, help="Steps between checkpoints for --resume."
    )
    return parser


def resolve(config: str | Path | None, overrides: Mapping[str, Any]) -> Config:
    """Every setting of a run: the defaults, the file `config`, then `overrides` such as {"model.lam": 0}."""
    given = _flatten(_read(find_config(config))) if config is not None else {}
    given |= _flatten(overrides) | ({"model.encoder": "module"} if own_encoder(overrides) else {})
    parser = make_parser()
    known = [
        *_flatten(parser.get_defaults().as_dict()),
        *(f"trainer.{name}" for name in inspect.signature(Trainer).parameters),
    ]
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1) or [
                each for each in known if each.endswith(f".{name}")
            ]
            remedy = f"Did you mean {close[0]}?" if close else "See torchrda fit --help."
            raise ValueError(f"There is no setting {name}. {remedy}")
    # Only the trainer's given settings are kept, so that a saved config outlives Lightning's defaults.
    trainer = {name[8:]: given.pop(name) for name in list(given) if name.startswith("trainer.")}
    settings = _parse(parser, given).as_dict() | {"trainer": trainer}
    _check(settings)
    for name in DOMAINS:
        settings["data"][name] = _anchored(settings["data"][name])
    return settings


def own_encoder(overrides: Mapping[str, Any]) -> dict[str, nn.Module]:
    """The setting `encoder` if the `overrides` hold a module for it, and else nothing."""
    encoder = _flatten(overrides).get("model.encoder")
    return {"encoder": encoder} if isinstance(encoder, nn.Module) else {}


def trainer_options(settings: Config) -> dict[str, Any]:
    """The `trainer` section, checked against the Trainer's types, with its loggers and callbacks made."""
    given = settings["trainer"]
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(
        Trainer, "trainer", skip=set(inspect.signature(Trainer).parameters) - set(given), instantiate=False
    )
    parsed = _parse(parser, {f"trainer.{name}": value for name, value in given.items()})
    return dict(parser.instantiate(parsed).get("trainer", Namespace()).as_dict())


def _parse(parser: ArgumentParser, given: Config) -> Namespace:
    parsed = parser.get_defaults()
    for name, value in given.items():
        try:
            parsed = parser.parse_object(Namespace({name: value}), namespace=parsed)
        except (ArgumentError, TypeError) as error:
            raise ValueError(
                f"{name} cannot be {value!r}. See torchrda fit --help for what it takes."
            ) from error
    return parsed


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


def _check(settings: Config) -> None:
    for name in ("source", "target"):
        if not settings["data"][name]:
            raise ValueError(f"The {name} is not set. Give its path as `data.{name}`.")
    if not settings["data"]["holdout"] > 0:
        raise ValueError(
            "`data.holdout` must be above 0, since the bound needs rows that training has not seen."
        )
    if settings["checkpoint_every"] < 1 or not 0 <= settings["seed"] < 2**32:
        raise ValueError("`checkpoint_every` must be at least 1, and `seed` from 0 to 2³² − 1.")
    complete({name: value for name, value in settings["model"].items() if name != "encoder"})
    bound = settings["bound"]
    check_settings(
        bound["lam"], bound["delta"], "in_hand", 1, 1 if bound["max_loss"] is None else bound["max_loss"]
    )


def _anchored(path: Any) -> Any:
    """Paths made absolute, so that the saved config runs from anywhere. Names of data sets stay."""
    if isinstance(path, list):
        return [_anchored(each) for each in path]
    return str(Path(path).expanduser().absolute()) if path and Path(path).expanduser().exists() else path


def name_keys(message: str) -> str:
    """`message`, with each setting that it names in backticks spelt as a config's key."""
    defaults = make_parser().get_defaults()
    keys = {name: f"{part}.{name}" for part in ("data", "model") for name in defaults[part].as_dict()}
    return re.sub(r"`(\w+)`", lambda found: f"`{keys.get(found[1], found[1])}`", message)


def describe_settings() -> str:
    """The help on every setting."""
    text = make_parser(usage=argparse.SUPPRESS, add_help=False).format_help()
    return f"{text}\n--trainer.NAME takes any argument of Lightning's Trainer, such as devices or max_steps."
