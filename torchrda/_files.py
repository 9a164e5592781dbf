"""Atomic file writes, and hashes of files."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` only if the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class WriteError(OSError):
    """A file cannot be written. The message names it, the cause and the remedy."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain the system's errors in a block that writes `path`. They name a hidden file, or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # it has a message already
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk space" if full else "Check the folder and its permissions"
        cause = os.strerror(error.errno).lower()
        raise WriteError(f"Cannot write {path}: {cause}. {remedy}, or give another place.") from error


def file_digest(path: Path) -> str:
    """A hash of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def partial_files(path: Path) -> list[Path]:
    """What processes that were killed while writing `path` have left behind."""
    return list(path.parent.glob(f".{'[0-9a-f]' * 32}.{path.name}"))
