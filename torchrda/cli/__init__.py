"""The command line."""

from torchrda.cli.commands import main

__all__ = ["main"]
