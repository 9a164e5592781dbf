"""Tiny random speech models in folders. Nothing here uses the network."""

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from scipy.signal import resample_poly

from torchrda import runs
from torchrda.data import read_domain
from torchrda.encoders.building import build_encoder, restore_encoder

SIZE = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 8}
CONVOLUTIONS = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
WHISPER = {f"{x}_{y}": n for x in ("encoder", "decoder") for y, n in (("layers", 1), ("attention_heads", 1))}
SOUNDS = np.random.default_rng(0).integers(-9000, 9000, (3, 1, 4000)).astype(np.int16)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SIZE, **CONVOLUTIONS)).save_pretrained(root / "wave")
    hf.Wav2Vec2FeatureExtractor().save_pretrained(root / "wave")
    config = hf.WhisperConfig(d_model=8, encoder_ffn_dim=8, decoder_ffn_dim=8, **WHISPER)
    hf.WhisperForConditionalGeneration(config).save_pretrained(root / "whisper")
    hf.WhisperFeatureExtractor().save_pretrained(root / "whisper")
    hf.BertConfig().save_pretrained(root / "text")
    return {each.name: str(each) for each in root.iterdir()}


@pytest.fixture(params=["wave", "whisper"])
def folder(request, folders):
    return folders[request.param]


@torch.no_grad()
def test_the_features_against_transformers(folder):
    sound = resample_poly(SOUNDS[0, 0].astype(float), 2, 1, padtype="mean")
    sound = (sound - sound.mean()) / np.abs(sound - sound.mean()).max()
    inputs = hf.AutoFeatureExtractor.from_pretrained(folder)(sound, sampling_rate=16000, return_tensors="pt")
    model = hf.AutoModel.from_pretrained(folder).eval()
    if folder.endswith("whisper"):
        expected = model.encoder(**inputs).last_hidden_state[0, :25].mean(0)  # half a second
    else:
        expected = torch.cat(model(**inputs, output_hidden_states=True).hidden_states[1:3]).mean((0, 1))
    found = build_encoder(folder, SOUNDS, rate=8000).encode(SOUNDS[:1])
    np.testing.assert_allclose(found[0], expected, atol=1e-3)


def test_padding_loudness_and_files_change_nothing(folder, tmp_path):
    encoder = build_encoder(folder, SOUNDS, rate=8000)
    plain = encoder.encode(SOUNDS)
    np.testing.assert_allclose(
        encoder.encode(np.pad(SOUNDS / 7, [(0, 0), (0, 0), (0, 999)])), plain, atol=1e-3
    )
    for index, row in enumerate(SOUNDS):
        soundfile.write(tmp_path / f"{index}.flac", np.pad(row[0], 500)[:, None].repeat(2, 1), 8000)
    files = read_domain(tmp_path, labelled=False).inputs
    np.testing.assert_allclose(build_encoder(folder, files).encode(files), plain, atol=1e-3)


def test_near_silence_at_the_ends_is_left_out(folder):
    encoder, sounds = (
        build_encoder(folder, SOUNDS, rate=16000),
        SOUNDS[..., :3840] - SOUNDS[..., :3840].mean(2)[..., None],
    )
    long = np.pad(sounds, [(0, 0), (0, 0), (6400, 6400)]) + np.resize([1, -1], 16640)
    np.testing.assert_allclose(encoder.encode(long), encoder.encode(sounds), atol=0.01)


def test_long_sound_is_heard_in_pieces_and_any_is_finite(folder):
    encoder = build_encoder(folder, SOUNDS, rate=16000)
    piece = np.tile(SOUNDS[:1], 80)  # 20 seconds
    np.testing.assert_allclose(encoder.encode(np.tile(piece, 2)), encoder.encode(piece), atol=1e-3)
    assert np.isfinite(encoder.encode(np.stack([0 * SOUNDS[0, :, :9], SOUNDS[0, :, :9]]))).all()


def test_it_is_restored_on_any_device(folder, device):
    encoder = build_encoder(folder, SOUNDS, rate=8000)
    (again := restore_encoder(encoder.spec())).load_state_dict(encoder.portable_state())
    np.testing.assert_allclose(again.to(device).encode(SOUNDS), encoder.encode(SOUNDS), atol=0.03)


def test_the_cache_serves_a_model_that_is_loaded_again(folder, monkeypatch):
    first = build_encoder(folder, SOUNDS, rate=4000).encode(SOUNDS)
    again = build_encoder(folder, SOUNDS, rate=4000)
    monkeypatch.setattr(again, "forward", None)
    np.testing.assert_array_equal(again.encode(SOUNDS), first)


def test_refusals(folders):
    with pytest.raises(ValueError, match="samples a second with `rate`"):
        build_encoder(folders["wave"], SOUNDS)
    with pytest.raises(ValueError, match="'bert', which does not take sound"):
        build_encoder(folders["text"], SOUNDS, rate=8000)
    with pytest.raises(ValueError, match="mono or stereo"):
        build_encoder(folders["wave"], SOUNDS, rate=8000).encode(SOUNDS.repeat(3, 1))


@pytest.mark.slow
def test_a_run(folders, tmp_path):
    labels, rng = np.arange(60) % 2, np.random.default_rng(0)
    rows = np.sin((0.2 + labels[:, None]) * np.arange(800)) + rng.normal(0, 0.1, (2, 60, 800))
    np.savez(tmp_path / "a.npz", X=rows[0], y=labels), np.savez(tmp_path / "b.npz", X=rows[1])
    settings = {"data.source": tmp_path / "a.npz", "data.target": tmp_path / "b.npz", "data.rate": 8000}
    settings["model.encoder"] = folders["wave"]
    run = runs.load(runs.fit("signals", settings, out=tmp_path / "run").folder)
    assert (run.predict(rows[1]).prediction == labels).mean() > 0.9
    assert (run.adapt(rows[1, :40], out=tmp_path / "next").predict(rows[1]).prediction == labels).mean() > 0.9
    with pytest.raises(ValueError, match="takes arrays of 8000 samples"):
        run.predict(rows[1], rate=16000)
    with pytest.raises(ValueError, match="stay frozen"):
        runs.fit("signals", settings | {"model.freeze": False}, out=tmp_path / "tuned")
    pytest.importorskip("onnxscript")
    with pytest.raises(ValueError, match="hears each recording by itself"):
        run.export(tmp_path / "model.onnx")
