"""The keys of a config, for code that must start without Lightning."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace

from torchrda.data import ReadOptions
from torchrda.methods.settings import complete

READ_OPTIONS = [field.name for field in fields(ReadOptions)]
_KEYS = {name: f"data.{name}" for name in (*READ_OPTIONS, "batch_size", "target_batch_size")}
_KEYS |= {name: f"model.{name}" for name in complete({})}


def name_keys(message: str) -> str:
    """`message`, with each setting that it names in backticks spelt as a config's key."""
    return re.sub(r"`(\w+)`", lambda found: f"`{_KEYS.get(found[1], found[1])}`", message)


def parse(parser: ArgumentParser, given: Mapping[str, Any]) -> Namespace:
    """The `parser`'s defaults, replaced by the `given` values in their proper types."""
    parsed = parser.get_defaults()
    for name, value in given.items():
        try:
            parsed = parser.parse_object(Namespace({name: value}), namespace=parsed)
        except (ArgumentError, TypeError) as error:
            raise ValueError(f"`{name}` cannot be {value!r}. See torchrda fit --help.") from error
    return parsed


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The `given` settings for reading tables, typed, by their bare names."""
    parser = ArgumentParser(exit_on_error=False)
    if unknown := given.keys() - set(parser.add_class_arguments(ReadOptions, "data", as_group=False)):
        raise ValueError(f"There is no setting {min(unknown)} here. Use data.{', data.'.join(READ_OPTIONS)}.")
    return {name.removeprefix("data."): parse(parser, given)[name] for name in given}
