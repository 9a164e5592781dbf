"""Pictures of measurements: every band is read, in its own units, from TIFF files and from arrays."""

import io

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from torchrda.data import read_domain
from torchrda.data.combining import align, concatenate
from torchrda.encoders.augmentation import augment
from torchrda.encoders.building import build_encoder, restore_encoder
from torchrda.encoders.levels import levels_of, scaled
from torchrda.encoders.plain import Identity
from torchrda.encoders.vision import default_encoder, scale_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def cube(bands=13, dtype="u2", rows=None):
    low, high = {"u1": (1, 250), "u2": (0, 10_000)}.get(dtype, (-30, 5))
    shape = (bands, 20, 16) if rows is None else (rows, bands, 16, 16)
    return np.random.default_rng(0).uniform(low, high, shape).astype(dtype)


def write(path, values, layout="planar", **options):
    if layout == "default":  # which makes a page of each row of pixels
        tifffile.imwrite(path, values.transpose(1, 2, 0), **options)
    elif layout == "pages":
        with tifffile.TiffWriter(path) as file:
            for band in values:
                file.write(band, metadata=None, **options)
    else:
        order = {"planar": "separate", "interleaved": "contig"}[layout] if len(values) > 1 else None
        values = values.transpose(1, 2, 0) if layout == "interleaved" else values
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig=order, **options)
    return path


def read(what):
    return read_domain(what, labelled=False).inputs


@pytest.mark.parametrize("layout", ["interleaved", "planar", "pages", "default"])
@pytest.mark.parametrize(
    ("bands", "dtype", "compression"),
    [
        (13, "u2", "lzw"),
        (2, "f4", "zlib"),
        (4, "u1", None),
        (3, "u2", None),
        (5, "i2", "zstd"),
        (2, "u1", None),
    ],
)
def test_every_band_of_a_tiff_is_read(tmp_path, layout, bands, dtype, compression):
    images = read(write(tmp_path / "a.tif", values := cube(bands, dtype), layout, compression=compression))
    assert images.bands == bands
    np.testing.assert_array_equal(images[0], values)


@pytest.mark.parametrize("layout", ["interleaved", "planar", "pages"])
def test_three_grey_bands_of_bytes_are_all_read(tmp_path, layout):
    np.testing.assert_array_equal(read(write(tmp_path / "a.tif", cube(3, "u1"), layout))[0], cube(3, "u1"))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_one_band_keeps_its_negative_values(tmp_path, dtype):
    np.testing.assert_allclose(read(write(tmp_path / "a.tif", cube(1, dtype)))[0], cube(1, dtype), rtol=1e-6)


def test_overviews_and_masks_are_no_bands(tmp_path):
    path = write(tmp_path / "a.tif", cube(5), "pages")
    tifffile.imwrite(path, cube(5)[0, ::2, ::2], subfiletype=1, append=True, metadata=None)
    tifffile.imwrite(
        path, np.ones((20, 16), bool), subfiletype=4, photometric="mask", append=True, metadata=None
    )
    np.testing.assert_array_equal(read(path)[0], cube(5))
    tifffile.imwrite(path, cube(5)[0, ::4, ::4], append=True, metadata=None)
    with pytest.warns(UserWarning, match=r"a\.tif have smaller pages"):
        assert read(path).bands == 5


def test_the_mark_for_no_data_is_heeded(tmp_path):
    (values := cube(2, "i2"))[1, 0, :3] = -9999
    found = read(write(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")]))[0]
    np.testing.assert_array_equal(found.isnan(), values == -9999)


@pytest.mark.parametrize("turn", range(1, 9))
def test_bands_are_turned_upright_as_photographs_are(tmp_path, turn):
    tags = {"extratags": [(274, "H", 1, turn)], "photometric": "rgb"}
    for dtype in "u1", "u2":
        tifffile.imwrite(tmp_path / f"{dtype}.tif", cube(3, "u1").transpose(1, 2, 0).astype(dtype), **tags)
    np.testing.assert_array_equal(read(tmp_path / "u2.tif")[0], read(tmp_path / "u1.tif")[0])


@pytest.mark.parametrize("form", ["tiff", "array", "fractions"])
def test_a_fourth_band_is_transparency_only_if_it_looks_so(tmp_path, form):
    def given(values):
        if form == "tiff":  # which marks the fourth as an alpha
            return read(write(tmp_path / "a.tif", values, "default"))
        return read(values.transpose(1, 2, 0)[None] / (255 if form == "fractions" else 1))

    values = cube(4, "u1")
    infrared = given(values)
    np.testing.assert_allclose(infrared[0] * (255 if form == "fractions" else 1), values, rtol=1e-6)
    assert default_encoder(infrared, None, trains=False) == "bands"
    with pytest.raises(ValueError, match="has 4 bands, and the encoder 'dinov2' takes 1 or 3"):
        scale_of(infrared, "dinov2")
    with pytest.warns(UserWarning, match="taken for transparency"):  # as by a run of an earlier release
        blended = Identity((3, 20, 16)).dataset(infrared)[0]
    np.testing.assert_allclose(blended, 255 - (255 - values[:3]) * (values[3] / 255), atol=1)

    values[3, :10], values[3, 10:19] = 255, 0
    photograph = given(values)[0]
    assert (photograph[:, 10:19] == 255).all() and (photograph[:, :10].numpy() == values[:3, :10]).all()
    assert build_encoder("bands", given(values)).shape[0] == 4
    encoder = build_encoder("bands", infrared)  # whose target may look like an alpha by chance
    np.testing.assert_allclose(encoder.dataset(given(values))[0][3].max(), 1 if form == "fractions" else 255)


def test_one_photograph_does_not_turn_the_others_infrared_into_transparency(tmp_path):
    for name, bands in ("a", 4), ("b", 3), ("c", 4):
        write(tmp_path / f"{name}.tif", cube(bands, "u1"), "default")
    with pytest.raises(ValueError, match=r"b\.tif has 3 bands"):
        read(tmp_path)


def test_odd_and_broken_files_are_named(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.tif", cube(13 - (name == "a")))
    with pytest.raises(ValueError, match=r"a\.tif has 12 bands, but others, such as .*b\.tif, have 13"):
        read(tmp_path)
    source, target = (read_domain(tmp_path / name, labelled=False) for name in ("b.tif", "a.tif"))
    for use in align, lambda *both: concatenate(both):
        with pytest.raises(ValueError, match=r"a\.tif has 12 bands, but the source's have 13"):
            use(source, target)
    with pytest.raises(ValueError, match=r"a\.tif has .*number of bands is 13"):
        build_encoder("auto", source.inputs).encode(target.inputs)
    with pytest.raises(ValueError, match=r"a\.tif has 12 bands of measurements"):
        Identity((3, 8, 8)).dataset(target.inputs)
    whole = (path := tmp_path / "a.tif").read_bytes()
    for content in whole[:-100], whole[:6], b"text":
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.tif is broken"):
            read(tmp_path)
    with pytest.raises(ValueError, match=r"a\.tif holds complex numbers"):
        read(write(path, cube(2, "c8")))
    with pytest.raises(ValueError, match=r"a\.tif has 1,025 bands"):
        read(write(path, cube(1025)))


@pytest.mark.parametrize(
    "shape",
    [(13, 40, 30), (2, 8, 8), (4, 12, 9), (200, 9, 9), (200, 3, 3), (3, 8, 8), (1, 8, 8), (20, 16, 16)],
)
def test_arrays_have_their_bands_first_or_last(shape):
    values = np.random.default_rng(0).normal(-15, 3, (2, *shape)).astype("f4")
    values[0, 0, 0, 0] = np.nan
    for given in values, values.transpose(0, 2, 3, 1):
        np.testing.assert_array_equal(read(given).take([0])[0], values[0])


def test_an_unclear_shape_is_said_to_be():
    with pytest.warns(UserWarning, match="read as 8 bands of 8 × 8"):
        read(np.zeros((2, 8, 8, 8)))


def test_levels_ignore_gaps_and_a_wild_picture():
    values = cube(3, "f4", rows=40)
    values[0], values[1, 0, :5], values[2, 1], values[3, 0, 0], values[:, 2] = 1e9, np.nan, np.nan, -np.inf, 7
    levels = levels_of(read(values))
    np.testing.assert_allclose(levels, [[-30, -30, 7], [5, 5, 14]], atol=0.5)
    found = scaled(torch.from_numpy(values), levels)
    torch.testing.assert_close(found[1, 0, 0, 0], found[1, 0, 5:].mean())
    assert found[2, 1].unique().item() == pytest.approx(0.5) and found.isfinite().all()
    values[4:, 1] = np.nan  # the few pictures that have this band must not be given away
    assert np.array(levels_of(read(values)))[:, 1].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["identity", "cnn", "mlp", "bands", "module"])
def test_encoders_take_bands_in_any_unit(name):
    values, found = cube(40, "f4", rows=8), []
    for given in values, 300 * values + 9000:
        torch.manual_seed(0)
        module = torch.nn.Conv2d(40, 2, 3)
        encoder = build_encoder(module if name == "module" else name, read(given))
        restored = restore_encoder(encoder.spec(), module)
        restored.load_state_dict(encoder.state_dict())
        found.append(restored.encode(read(given)))
    np.testing.assert_allclose(*found, atol=1e-3)
    given[:, -1] = given[:, -1, ::-1]
    assert np.abs(restored.encode(read(given)) - found[1]).max() > 1e-3  # the last band counts


def test_a_dataset_of_many_bands_gets_the_same_features():
    values = cube(5, "f4", rows=6)
    both = read(torch.utils.data.TensorDataset(torch.from_numpy(values))), read(values)
    np.testing.assert_array_equal(*(build_encoder("auto", each).encode(each) for each in both))


def test_bytes_fill_the_levels_of_a_deeper_source(tmp_path):
    encoder = build_encoder("identity", read(cube(3, rows=8)))
    Image.new("L", (8, 8), 51).save(tmp_path / "a.png")
    with pytest.warns(match="which is a guess"):
        np.testing.assert_allclose(encoder.encode(read(tmp_path)), 0.2, atol=1e-4)


def test_one_band_of_16_bits_with_marked_gaps_is_a_measurement(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.uint16([[7, 65535]] * 2), extratags=[(42113, "s", 0, "65535")])
    np.testing.assert_array_equal(read(tmp_path).values(0), [[[7, np.nan]] * 2])


def test_a_file_that_ends_between_its_pages_is_broken(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", cube(13), photometric="minisblack", metadata=None)
    with tifffile.TiffFile(path) as file:
        end = file.pages[1].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(ValueError, match=r"a\.tif is broken"):
        read(tmp_path)


def test_augmenting_never_mixes_bands():
    batch = torch.zeros(32, 5, 8, 8).index_fill(1, torch.tensor(4), -20)
    for kind in "affine", "photo":
        changed = augment(batch, kind)
        assert not changed[:, :4].any() and changed[:, 4].max() < -10


@pytest.mark.parametrize("bands", [1, 2, 3, 13])
def test_a_thumbnail_shows_the_last_band(bands):
    values = np.full((1, bands, 24, 24), -20.0)
    values[0, -1, :12], values[0, 0, -1, -1] = -5, np.nan
    shown = np.asarray(Image.open(io.BytesIO(read(values).thumbnail(0))).convert("RGB"))[..., 2]
    assert shown[:8].mean() > shown[16:].mean() + 150
