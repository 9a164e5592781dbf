"""Downloading Office-31 (Saenko, Kulis, Fritz and Darrell 2010)."""

import hashlib
import re
import tempfile
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from torchrda._progress import bars_shown

DOMAINS = ("amazon", "dslr", "webcam")
HOME = "https://faculty.cc.gatech.edu/~judy/domainadapt/"
URL = "https://github.com/syorami/DDC-transfer-learning/archive/9090f7fdd7c149c6158c5145b516abee97bb0944.zip"
# The archive's bytes may change, so this is a hash of the images in it. Within office31/ it equals
#     find . -name '*.jpg' | LC_ALL=C sort | xargs sha256sum | sha256sum
DIGEST = "7884087db867af0e9e435cd2cd9cbd1ad453f827bf78abc599cb1c71abf1a67f"
MEMBER = re.compile(rf"[^/]+/data/Office31/((?:{'|'.join(DOMAINS)})/images/\w+/\w[\w.-]*\.jpg)")


def fetch_office31(folder: Path) -> None:
    """Download the domains that `folder` lacks. Each appears whole and verified, or not at all."""
    remedy = f"Fetch it from {HOME} and unpack it so that {folder / 'amazon/images'} holds the class folders."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            if absent := [domain for domain in DOMAINS if not (folder / domain).exists()]:
                if _unpack(_download(Path(scratch)), Path(scratch)) != DIGEST:
                    raise zipfile.BadZipFile
                for domain in absent:
                    (Path(scratch) / domain).rename(folder / domain)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise OSError(f"The download of Office-31 does not have the expected content. {remedy}") from error
    except OSError as error:
        cause = error.strerror or f"no download from {URL}"
        raise OSError(f"Office-31 is not in {folder} and cannot be put there ({cause}). {remedy}") from error


def _download(scratch: Path) -> Path:
    import pooch

    archive = scratch / "archive.zip"
    pooch.HTTPDownloader(progressbar=bars_shown(), timeout=30)(URL, str(archive), None)
    return archive


def _unpack(archive: Path, folder: Path) -> str:
    """Write the archive's images into `folder`, and return their hash."""
    listing = hashlib.sha256()
    with zipfile.ZipFile(archive) as members:
        images = {match[1]: name for name in members.namelist() if (match := MEMBER.fullmatch(name))}
        for relative, name in sorted(images.items()):
            content, path = members.read(name), folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            listing.update(f"{hashlib.sha256(content).hexdigest()}  ./{relative}\n".encode())
    return listing.hexdigest()
