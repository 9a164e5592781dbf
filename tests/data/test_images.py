import io

import numpy as np
import pytest
import torch
from PIL import Image

from torchrda.data import read_domain
from torchrda.data.combining import concatenate
from torchrda.data.images import Images


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (8, 6), (200, 10, 10))).save(path, **options)
    return path


@pytest.mark.parametrize("inner", ["", "images/"])
def test_class_folders_without_the_clutter(tmp_path, inner):
    for name in ("dog/b.JPG", "cat/deep/a.png", "cat/.hidden.png", ".trash/c.png"):
        save(tmp_path / inner / name)
    save(tmp_path / "__MACOSX" / "cat" / "a.png")
    (tmp_path / inner / "cat" / "Thumbs.db").write_text("x")
    (tmp_path / inner / "cat" / "loop").symlink_to(tmp_path)
    domain = read_domain(tmp_path, labelled=True)
    assert domain.ids.tolist() == [f"{inner}cat/deep/a.png", f"{inner}dog/b.JPG"]
    assert domain.labels.tolist() == ["cat", "dog"]
    assert concatenate([domain, domain.take([1])]).inputs[2].shape == (3, 6, 8)


def test_flat_empty_and_missing_folders(tmp_path):
    with pytest.raises(ValueError, match="no images"):
        read_domain(tmp_path, labelled=False)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        read_domain(tmp_path / "nowhere", labelled=False)
    save(tmp_path / "a.png")
    assert read_domain(tmp_path, labelled=False).labels is None
    with pytest.raises(ValueError, match=r"a\.png has no label"):
        read_domain(tmp_path, labelled=True)
    (tmp_path / "phone.HEIC").write_bytes(b"x")
    with pytest.warns(UserWarning, match="phone.HEIC"):
        read_domain(tmp_path, labelled=False)


GREY = Image.new("RGB", (8, 8), (100, 100, 100))


@pytest.mark.parametrize(
    ("name", "image", "shade"),
    [
        ("grey.png", GREY.convert("L"), 100),
        ("alpha.png", GREY.convert("RGBA"), 100),
        ("clear.png", Image.new("RGBA", (8, 8)), 255),
        ("cmyk.jpg", GREY.convert("CMYK"), 100),
        ("palette.gif", GREY.quantize(), 100),
        ("deep.png", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), 100),
        ("float.tif", Image.fromarray(np.full((8, 8), 100 / 255, np.float32)), 100),
        ("bits.bmp", Image.new("1", (8, 8), 1), 255),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_its_shade(tmp_path, name, image, shade):
    images = read_domain(save(tmp_path / name, image), labelled=False).inputs
    pixels = images.shaped((3, 4, 5))[0]
    deep = name in ("deep.png", "float.tif")
    assert (pixels.shape, pixels.dtype) == ((3, 4, 5), torch.float32 if deep else torch.uint8)
    assert (pixels.float() * (255 if deep else 1) - shade).abs().max() <= 1
    assert Image.open(io.BytesIO(images.thumbnail(0))).format == "JPEG"


def test_exif_rotation_is_applied(tmp_path):
    upright = np.arange(12, dtype=np.uint8).reshape(4, 3) * 20
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a.png", Image.fromarray(np.rot90(upright)), exif=exif)
    np.testing.assert_array_equal(read_domain(tmp_path, labelled=False).inputs[0][0], upright)


def test_a_broken_image_is_named(tmp_path):
    path = save(tmp_path / "cut.jpg", Image.effect_noise((64, 64), 50))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"cut\.jpg is broken"):
        read_domain(tmp_path, labelled=False).inputs[0]
    path.write_text("not an image")
    with pytest.raises(ValueError, match=r"cut\.jpg is broken"):
        read_domain(tmp_path, labelled=False)


def test_keys_follow_the_content(tmp_path):
    keys = Images([save(tmp_path / "a.png"), save(tmp_path / "b.png"), save(tmp_path / "c.png", GREY)]).keys()
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.transpose(0, 3, 1, 2), lambda x: x / 255])
def test_arrays_of_images(layout):
    pixels = np.random.default_rng(0).integers(256, size=(2, 5, 6, 3), dtype=np.uint8)
    np.testing.assert_array_equal(
        read_domain(layout(pixels), labelled=False).inputs[1].permute(1, 2, 0), pixels[1]
    )


@pytest.mark.parametrize("form", ["array", "tif", "png"])
def test_faint_images_keep_their_precision(form, tmp_path):
    counts = np.random.default_rng(0).integers(100, size=(6, 5), dtype=np.uint16)  # all 0 in 8 bits
    pixels = (counts / 65535).astype(np.float32)
    image = Image.fromarray(counts if form == "png" else pixels)
    what = pixels[None] if form == "array" else save(tmp_path / f"faint.{form}", image)
    np.testing.assert_allclose(read_domain(what, labelled=False).inputs[0][0], pixels, rtol=1e-6)
