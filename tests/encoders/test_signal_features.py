"""The fixed features of signals."""

import numpy as np
import pytest
import torch
from scipy.signal import ShortTimeFFT, get_window
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from torchrda.encoders.building import build_encoder, restore_encoder
from torchrda.encoders.signals import equal_shares


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


SOURCE = noise(40, 2, 64) * [[1], [3]] + [[0], [-5]]
OTHERS = noise(6, 2, 64, seed=1) * [[2], [3]] + [[0], [-4]]


def test_levels_and_spectrum_against_scipy():
    encoder, centre = build_encoder("signals", SOURCE), SOURCE.mean((0, 2))[:, None]
    features, waves = (
        encoder.encode(OTHERS),
        (OTHERS - centre) / np.abs(SOURCE - centre).mean((0, 2))[:, None],
    )
    levels = np.quantile(waves, np.linspace(0.02, 0.98, 9), axis=2, method="nearest")
    np.testing.assert_allclose(features[:, :18], levels.transpose(1, 2, 0).reshape(6, -1), atol=1e-4)
    transform = ShortTimeFFT(get_window("hann", 64), hop=32, fs=1)
    energy = transform.spectrogram(waves - waves.mean(2, keepdims=True), p0=0, p1=2)[:, :, 1:]
    for found, row in zip(features, energy, strict=True):
        row = row / np.average(row.mean((0, 1)), weights=np.cbrt(row).mean((0, 1)))
        bands = encoder.fine.bands.numpy() @ row
        expected = np.average(np.log(bands + 1e-4), 2, weights=1 / (1 + 1e-4 / bands.mean((0, 1))))
        np.testing.assert_allclose(found[18:82], expected.ravel(), atol=1e-3)


def test_equal_shares_against_a_loop():
    mass, values = np.array([3, 0, 1, 5, 2, 1, 0]), noise(7)
    crumbs = np.repeat(np.arange(7), mass).reshape(4, -1)  # the place of each unit of mass, in 4 runs
    expected = [np.average(values[run], weights=1 / mass[run]) for run in crumbs]
    np.testing.assert_allclose(
        equal_shares(torch.tensor(mass).double(), 4, torch.ones(7)).numpy() @ values, expected
    )


def events(kind, count, seed):
    """Two events at any pace and after any pause. The class is which comes first."""
    rng, rows, labels = np.random.default_rng(seed), np.zeros((count, 2, 900)), np.arange(count) % 2
    for row, label in zip(rows, labels, strict=True):
        time = np.arange(rng.integers(150, 300))
        bump, quiet = np.hanning(len(time)), 0 * time
        pair = {
            "pitch": [[bump * np.sin(0.4 * time), quiet], [bump * np.sin(1.5 * time), quiet]],
            "level": [[bump, quiet], [-bump, quiet]],
            "channel": [[bump * np.sin(time), quiet], [quiet, bump * np.sin(time)]],
        }[kind]
        wave = np.concatenate([np.zeros((2, rng.integers(200))), *pair[:: 1 - 2 * label]], 1)
        row[:, : wave.shape[1]] = rng.uniform(0.5, 2) * wave + rng.normal(0, 0.02, wave.shape)
    return rows, labels


@pytest.mark.parametrize("kind", ["pitch", "level", "channel"])
def test_the_order_of_events_is_kept(kind):
    (rows, labels), (others, truth) = events(kind, 60, 0), events(kind, 60, 1)
    encoder = build_encoder("signals", rows)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(encoder.encode(rows), labels)
    assert model.score(encoder.encode(others), truth) > 0.95


def test_near_silence_around_a_sound_hardly_changes_its_spectrum_or_course():
    rows = np.sin(np.arange(2000) ** 2 / 2000 + noise(20, 1, 1)) * np.hanning(2000) + 0.02 * noise(
        20, 1, 2000
    )
    encoder, long = build_encoder("signals", rows), np.pad(rows, [(0, 0), (0, 0), (2000, 2000)])
    plain, found = (encoder.encode(x)[:, 9:-1] for x in (rows, long + 1e-4 * noise(20, 1, 6000)))
    assert np.abs(found - plain).mean() < 0.15 * plain.std()


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("zeros", [1, 31, 5000])
def test_padding_changes_neither_a_fit_nor_the_features(offset, zeros):
    def padded(rows):
        return np.pad(rows + offset, [(0, 0), (0, 0), (0, zeros)])

    plain = build_encoder("signals", SOURCE + offset).encode(OTHERS + offset)
    found = build_encoder("signals", padded(SOURCE)).encode(padded(OTHERS))
    np.testing.assert_allclose(found, plain, atol=1e-3)


def test_a_row_does_not_depend_on_the_others_of_its_batch():
    rows = events("pitch", 6, 0)[0]
    encoder = build_encoder("signals", rows)
    alone = [encoder.encode(np.trim_zeros(row.T, "b", axis=0).T[None]) for row in rows]
    np.testing.assert_allclose(encoder.encode(rows), np.concatenate(alone), atol=1e-3)


@pytest.mark.parametrize("change", [lambda x: 1e-20 * x, lambda x: 1e20 * x, lambda x: 300 * x + 9000])
def test_units_do_not_matter(change):
    plain = build_encoder("signals", SOURCE).encode(OTHERS)
    assert np.abs(build_encoder("signals", change(SOURCE)).encode(change(OTHERS)) - plain).mean() < 1e-3


def test_silent_constant_and_single_values_give_finite_features():
    odd = np.zeros((4, 2, 64))
    odd[1], odd[2, 0, 0], odd[3, 1, 30] = 7, 1, 1e30
    for source in SOURCE, np.zeros((20, 2, 9)):
        assert np.isfinite(build_encoder("signals", source).encode(odd)).all()


def test_a_pulse_that_ends_in_zeros_keeps_its_width():
    pulses = (np.arange(100) < np.array([[30], [60], [100]]))[:, None] * 1.0
    assert len(np.unique(build_encoder("signals", pulses).encode(pulses), axis=0)) == 3


def test_bands_are_narrow_where_the_source_has_sound():
    spectrum = np.fft.rfft(noise(20, 1, 4096)) * (np.arange(2049) < 200)  # a tenth of the range
    bands = build_encoder("signals", np.fft.irfft(spectrum)).coarse.bands
    assert (bands.argmax(1) < bands.shape[1] / 10).sum() >= 4  # of 16


def test_memory_is_linear_in_the_length():
    def largest(length):
        encoder = build_encoder("signals", rows := noise(2, 1, length).astype("f4"))
        with torch.profiler.profile(profile_memory=True) as profile:
            encoder(torch.from_numpy(rows))
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert largest(400_000) < 1.5 * 16 * largest(25_000)


def test_it_is_restored_and_gives_the_same_on_any_device(device):
    encoder = build_encoder("signals", SOURCE + 1e9)
    (again := restore_encoder(encoder.spec())).load_state_dict(encoder.state_dict())
    np.testing.assert_allclose(again.to(device).encode(OTHERS + 1e9), encoder.encode(OTHERS + 1e9), atol=1e-3)
