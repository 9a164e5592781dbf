import bz2
import functools
import hashlib
import http.server
import io
import threading
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from torchrda.data import office31, read_domain


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHRDA_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A small Office-31 on a local server."""
    listing = ""
    with zipfile.ZipFile(tmp_path / "office.zip", "w") as members:
        members.writestr("repo/README.md", "other files are left alone")
        for name in (f"{domain}/images/{label}/frame_1.jpg" for domain in office31.DOMAINS for label in "ab"):
            Image.new("RGB", (4, 4)).save(image := io.BytesIO(), "JPEG")
            members.writestr(f"repo/data/Office31/{name}", image.getvalue())
            listing += f"{hashlib.sha256(image.getvalue()).hexdigest()}  ./{name}\n"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(office31, "URL", f"http://127.0.0.1:{server.server_port}/office.zip")
        monkeypatch.setattr(office31, "DIGEST", hashlib.sha256(listing.encode()).hexdigest())
        yield tmp_path / "office.zip"
        server.shutdown()


def test_office31_is_downloaded_once(archive):
    assert read_domain("office31/amazon", labelled=True).labels.tolist() == ["a", "b"]
    archive.unlink()
    assert len(read_domain("office31/webcam", labelled=True)) == 2


@pytest.mark.parametrize("fault", ["other content", "no archive", "gone"])
def test_a_failed_download_leaves_nothing_and_says_what_to_fetch(archive, folder, fault):
    if fault == "other content":
        with zipfile.ZipFile(archive, "a") as members:
            members.writestr("repo/data/Office31/dslr/images/a/extra.jpg", "x")
    elif fault == "no archive":
        archive.write_text("<html>")
    else:
        archive.unlink()
    with pytest.raises(OSError, match=f"Fetch it from .*gatech.* {folder}"):
        read_domain("office31/amazon", labelled=True)
    assert not [path for path in (folder / "office31").iterdir() if path.is_dir()]


def test_the_digest_is_that_of_the_real_images(real_data, tmp_path):
    root = real_data("office31")
    with zipfile.ZipFile(tmp_path / "office.zip", "w") as members:
        for path in root.rglob("*.jpg"):
            members.writestr(f"repo/data/Office31/{path.relative_to(root).as_posix()}", path.read_bytes())
    assert office31._unpack(tmp_path / "office.zip", tmp_path / "unpacked") == office31.DIGEST


@pytest.mark.parametrize("name", ["mnist", "usps"])
def test_digits_come_through_torchvision(monkeypatch, name):
    def offline(*args, **options):
        raise RuntimeError("no network")

    def online(*args, **options):
        return types.SimpleNamespace(data=np.zeros((2, 16, 16), np.uint8), targets=[3, 4])

    monkeypatch.setattr(f"torchvision.datasets.{name.upper()}", offline)
    with pytest.raises(OSError, match=f"{name}.npz"):
        read_domain(name, labelled=True)
    for dataset in (online, offline):
        monkeypatch.setattr(f"torchvision.datasets.{name.upper()}", dataset)
        domain = read_domain(name, labelled=True)
        assert (domain.inputs.shape, domain.labels.tolist()) == ((1, 16, 16), [3, 4])


def test_the_demo_is_shifted_but_clustered():
    from sklearn.cluster import KMeans
    from sklearn.neighbors import NearestCentroid

    source, target = (read_domain(f"demo/{name}", labelled=True) for name in ("source", "target"))
    model = NearestCentroid().fit(source.inputs, source.labels)
    clusters = KMeans(5, init=model.centroids_).fit_predict(target.inputs)
    assert model.score(target.inputs, target.labels) < 0.85
    assert (model.classes_[clusters] == target.labels).mean() > 0.97


def test_paths_start_from_the_data_folder_and_typos_get_a_hint(folder):
    folder.mkdir()
    np.savez(folder / "a.npz", X=np.ones((3, 2)))
    assert len(read_domain("a.npz", labelled=False)) == 3
    with pytest.raises(FileNotFoundError, match="Did you mean 'office31/amazon'"):
        read_domain("office31/amazn", labelled=True)


def test_a_download_that_broke_off_does_not_spoil_the_next(monkeypatch):
    whole = bz2.compress(b"4 " + b" ".join(b"%d:1" % place for place in range(1, 257)) + b"\n")

    def download(url, root, filename, md5):
        Path(root, filename).write_bytes(attempts.pop())

    attempts = [whole, whole[:20]]
    monkeypatch.setattr("torchvision.datasets.usps.download_url", download)
    with pytest.raises(OSError, match="Cannot download USPS"):
        read_domain("usps", labelled=True)
    assert read_domain("usps", labelled=True).labels.tolist() == [3]
