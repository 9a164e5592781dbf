"""Tiny random models, in folders and in a made-up cache of the hub. Nothing here uses the network."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import Tokenizer, models, pre_tokenizers

from torchrda import runs
from torchrda.data.images import Images
from torchrda.encoders.building import build_encoder, restore_encoder

TEXTS = ["a good book", "bad", "not a good book"]
IMAGES = Images(np.zeros((2, 28, 28), np.uint8))
WORDS = ["[PAD]", "[UNK]", "a", "good", "bad", "book", "not"]
SIZE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
T5_SIZE = {"vocab_size": 7, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
SETTINGS = {
    "modules.json": [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True},
    "config_sentence_transformers.json": {"prompts": {"classification": "not "}},
    "sentence_bert_config.json": {"max_seq_length": 3},
}
COMMIT = "a" * 40


def saved(model, folder, files=None):
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def bert():
    return hf.BertModel(hf.BertConfig(vocab_size=7, **SIZE))


def dinov2():
    return hf.Dinov2Model(hf.Dinov2Config(image_size=28, patch_size=14, **SIZE))


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The folder of the model `own/model` in the hub's cache, while the hub is out of reach."""
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name, value in ("TRANSFORMERS_CACHE", str(tmp_path)), ("_is_offline_mode", True):  # before version 5
        monkeypatch.setattr(hf.utils.hub, name, value, raising=False)
    (tmp_path / "models--own--model/refs").mkdir(parents=True)
    (tmp_path / "models--own--model/refs/main").write_text(COMMIT)
    return tmp_path / "models--own--model/snapshots" / COMMIT


@pytest.mark.parametrize("file", [*SETTINGS, "tokenizer_config.json"])
def test_an_outage_is_not_read_as_a_missing_setting(file, snapshot):
    saved(bert(), snapshot, SETTINGS)
    assert build_encoder("own/model", TEXTS).spec() == build_encoder(str(snapshot), TEXTS).spec()
    (snapshot / file).unlink()
    with pytest.raises(OSError, match=f"network.*lacks {file}"):
        build_encoder("own/model", TEXTS)


def test_a_plain_model_loads_offline_if_the_cache_knows_that_it_has_no_settings(snapshot):
    saved(bert(), snapshot)
    for file in SETTINGS:
        (note := snapshot.parents[1] / ".no_exist" / COMMIT / file).parent.mkdir(parents=True, exist_ok=True)
        note.touch()
    assert build_encoder("own/model", TEXTS).spec() == build_encoder(str(snapshot), TEXTS).spec()


@pytest.mark.skipif(not hasattr(hub, "get_cached_repo_tree"), reason="needs a client that caches the list")
def test_a_plain_model_that_was_downloaded_whole_loads_offline(snapshot, monkeypatch):
    saved(bert(), snapshot)
    listed = [SimpleNamespace(path=path.name) for path in snapshot.iterdir()]
    monkeypatch.setattr(hub, "get_cached_repo_tree", lambda *_, **__: listed)
    assert build_encoder("own/model", TEXTS).spec()["pooling"] == "mean"


def test_a_bare_404_counts_only_if_the_list_of_files_agrees(snapshot, monkeypatch):
    def not_found(*_, **__):
        cause = OSError()
        cause.response = SimpleNamespace(status_code=404)
        raise LocalEntryNotFoundError("Not found") from cause

    saved(bert(), snapshot)
    with monkeypatch.context() as mirror:
        mirror.setattr(hub, "hf_hub_download", not_found)
        mirror.setattr(hub, "list_repo_files", lambda _: ["modules.json"])
        with pytest.raises(OSError, match=r"lacks modules\.json"):
            build_encoder("own/model", TEXTS)
        mirror.setattr(hub, "list_repo_files", lambda _: [])
        online = build_encoder("own/model", TEXTS)
    assert build_encoder("own/model", TEXTS).spec() == online.spec()  # and offline from then on


def test_t5_gives_the_mean_of_its_encoders_tokens(tmp_path):
    model = hf.T5ForConditionalGeneration(hf.T5Config(**T5_SIZE)).eval()
    mean = model.encoder(torch.tensor([[2, 3, 5]])).last_hidden_state[0].mean(0).detach()
    encoder = build_encoder(saved(model, tmp_path), TEXTS)
    np.testing.assert_allclose(encoder.encode(TEXTS)[0], mean / mean.norm(), atol=1e-5)
    assert not [name for name in encoder.state_dict() if "decoder" in name]


@pytest.mark.slow
def test_a_run_on_t5_opens_and_exports_without_its_folder_and_holds_no_path_of_it(tmp_path):
    pytest.importorskip("onnxscript")
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = tmp_path / "private-folder"
    name = saved(hf.T5ForConditionalGeneration(hf.T5Config(**T5_SIZE)), folder)
    texts = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS[2:], (80, 5))]
    pd.DataFrame({"text": texts, "label": ["good" in text for text in texts]}).to_csv(tmp_path / "rows.csv")
    data = dict.fromkeys(["data.source", "data.target"], str(tmp_path / "rows.csv"))
    fitted = runs.fit("text", data | {"model.encoder": name, "trainer.max_steps": 5}, out=tmp_path / "run")
    shutil.rmtree(folder)
    run = runs.load(tmp_path / "run")
    expected = fitted.predictor.predict(TEXTS[:1]).softmax(1)
    content = run.export(tmp_path / "model.onnx").read_bytes()
    (found,) = onnxruntime.InferenceSession(content).run(None, {"input": np.array([[2, 3, 5, -1]])})
    np.testing.assert_allclose(found, expected, atol=1e-3)
    for place in folder.name, tmp_path.name, Path(torch.__file__).parent, Path(runs.__file__).parent:
        assert str(place).encode() not in content


@pytest.mark.parametrize(("make", "name", "inputs"), [(bert, "bert", TEXTS), (dinov2, "dinov2", IMAGES)])
def test_a_spec_holds_no_path(make, name, inputs, tmp_path):
    folder = tmp_path / "private" / name
    saved(make(), folder)
    traces = {
        "output_dir": str(folder),
        "train_files": ["C:\\private\\rows.csv"],
        "teacher": {"_name_or_path": "../private/teacher", "layers": 2},
    }
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | traces))
    spec = build_encoder(str(folder), inputs, image_size=28).spec()
    assert "private" not in json.dumps(spec)
    assert json.loads(spec["config"])["teacher"] == {"layers": 2}


UNFIT = {
    "does not take text": lambda: hf.ViTModel(hf.ViTConfig(image_size=16, **SIZE)),
    "not for text alone": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=SIZE, vision_config=SIZE)),
    "cannot encode a text": lambda: hf.LongT5Model(hf.LongT5Config(**T5_SIZE)),
}


@pytest.mark.parametrize("reason", UNFIT)
def test_a_model_that_cannot_encode_text_is_refused_at_once(reason, tmp_path):
    with pytest.raises(ValueError, match=f"{reason}.*Use another model"):
        build_encoder(saved(UNFIT[reason](), tmp_path), TEXTS)


def test_a_model_with_parts_missing_is_refused(tmp_path):
    (model := bert()).config.num_hidden_layers = 2
    with pytest.raises(ValueError, match=r"no weights for encoder\.layer\.1"):
        build_encoder(saved(model, tmp_path / "shallow"), TEXTS)
    bert().save_pretrained(tmp_path / "mute")
    with pytest.raises((ValueError, OSError), match=r"no vocabulary|Cannot load"):
        build_encoder(str(tmp_path / "mute"), TEXTS)
    with pytest.raises(ValueError, match="does not take images"):
        build_encoder(saved(bert(), tmp_path / "dinov2"), IMAGES)


def test_an_image_size_that_is_too_small_is_refused(tmp_path, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **rest: create(name, **rest))
    with pytest.raises(ValueError, match="`image_size` of at least 128, not 96"):
        build_encoder("lambda_resnet26t", IMAGES, image_size=96)
    with pytest.raises(ValueError, match="`image_size` of 8"):
        build_encoder(saved(dinov2(), tmp_path / "dinov2"), IMAGES, image_size=8)
    assert build_encoder("halonet26t", IMAGES).size == 256
    old = {"type": "timm", "architecture": "lambda_resnet26t", "size": 96, "options": {}}
    assert restore_encoder(old).size == 96
