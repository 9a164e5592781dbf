import copy
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch import nn

from torchrda.data import read_domain
from torchrda.data.images import Images
from torchrda.encoders import table
from torchrda.encoders.augmentation import augment
from torchrda.encoders.building import build_encoder, restore_encoder

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(6, 5)).astype(np.float16)
IMAGES = Images(RANDOM.integers(256, size=(6, 28, 28), dtype=np.uint8))
TEXTS = ["a good book", "bad", "", "a bad book " * 100, "good good", "not a good book"]
TABLE = pd.DataFrame({"n": [1.0, 2, np.nan, 3, 2, 2], "c": ["a", "a", "", "", "b", "a"], "same": 1.0})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Tiny random models, in folders of the hub's format."""
    import transformers as hf

    folder = tmp_path_factory.mktemp("models")
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "book"]
    hf.BertModel(hf.BertConfig(vocab_size=9, intermediate_size=8, **size)).save_pretrained(folder / "bert")
    (folder / "bert" / "vocab.txt").write_text("\n".join(words))
    hf.Dinov2Model(hf.Dinov2Config(image_size=28, patch_size=14, **size)).save_pretrained(folder / "dinov2")
    return folder


@pytest.fixture
def random_timm(monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=False, **options: create(name, **options)
    )


CASES = [
    ("auto", FEATURES),
    ("auto", sparse.csr_matrix(FEATURES.astype(float))),
    ("auto", TABLE),
    ("identity", IMAGES),
    ("tfidf", TEXTS),
    ("mlp", FEATURES),
    ("mlp", TABLE),
    ("mlp", TEXTS),
    ("cnn", IMAGES),
    ("cnn", read_domain(torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 8)), labelled=False).inputs),
    ("test_resnet", IMAGES),
    ("test_vit", IMAGES),
    ("/dinov2", IMAGES),
    ("/bert", TEXTS),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "inputs"), CASES, ids=[name for name, _ in CASES])
def test_encode_equals_forward_and_survives_a_checkpoint(name, inputs, models, random_timm, device):
    name = f"{models}{name}" if name.startswith("/") else name
    encoder = build_encoder(name, inputs, None, image_size=32).to(device)
    state = torch.get_rng_state()
    features = encoder.encode(inputs)
    assert encoder.training and torch.equal(state, torch.get_rng_state())
    assert (features.shape, features.dtype) == ((6, encoder.out_features), np.float32)
    torch.save({"spec": encoder.spec(), "state": encoder.state_dict()}, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    restored = restore_encoder(saved["spec"])
    restored.load_state_dict(saved["state"])
    assert restored.spec() == encoder.spec()
    rows, restored = restored.dataset(inputs), copy.deepcopy(restored).eval()
    one_by_one = torch.cat([restored(rows[row][None]) for row in range(6)])
    expected = features.toarray() if sparse.issparse(features) else features
    tolerance = 0.02 * max(abs(expected).max(), 1) if device.type == "cuda" else 1e-5  # float16
    np.testing.assert_allclose(one_by_one.detach(), expected, atol=tolerance)
    if trained := [each for each in restored.parameters() if each.requires_grad]:
        one_by_one.sum().backward()
        assert all(each.grad is not None for each in trained)  # DDP waits for every one


def test_sentences_are_the_mean_of_their_tokens(models):
    import transformers as hf

    tokens = hf.AutoTokenizer.from_pretrained(models / "bert")(TEXTS[0], return_tensors="pt")
    mean = hf.AutoModel.from_pretrained(models / "bert")(**tokens).last_hidden_state[0].mean(0).detach()
    features = build_encoder(str(models / "bert"), TEXTS).encode(TEXTS)
    np.testing.assert_allclose(features[0], mean / mean.norm(), atol=1e-5)


def test_tfidf_equals_scikit_learn_and_stays_sparse():
    from sklearn.feature_extraction.text import TfidfVectorizer

    expected = (
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=3).fit(TEXTS).transform(TEXTS[:2])
    )
    features = build_encoder("tfidf", TEXTS[:3], TEXTS[3:]).encode(TEXTS[:2])
    np.testing.assert_allclose(features.toarray(), expected.toarray(), atol=1e-6)


def test_tables_use_the_statistics_of_the_source():
    encoder = build_encoder("table", pd.concat([TABLE.replace({"c": {"b": "a"}})] * 5))
    target = pd.DataFrame({"c": ["new", "a", ""], "extra": 0.0, "n": [2 + 0.4**0.5, np.nan, 2]})
    np.testing.assert_allclose(encoder.encode(target), [[1, 0, 0], [0, 0, 1], [0, 1, 0]], atol=1e-6)
    codes = build_encoder("table", pd.DataFrame({"c": ["1", "1", "3+", "3+", "", ""] * 3}))
    assert codes.encode(pd.DataFrame({"c": [1.0, np.nan, 9]})).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match="lacks the source's column 'n'"):
        encoder.encode(target[["c"]])
    with pytest.raises(ValueError, match="holds numbers in the source"):
        encoder.encode(target.assign(n="low"))


def test_the_users_module():
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1))
    encoder = build_encoder(module, IMAGES)
    features = encoder.encode(IMAGES)
    assert module[1].num_batches_tracked == 0
    np.testing.assert_allclose(features[0], module.eval()(IMAGES[0][None] / 255).detach().ravel(), atol=1e-6)
    assert restore_encoder(encoder.spec(), module).out_features == 2
    with pytest.raises(ValueError, match="your own module"):
        restore_encoder(encoder.spec())


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("resnet5O", IMAGES, "Did you mean 'resnet50'"),
        ("resnet50", FEATURES, "takes images"),
        ("sentence", TABLE, "`text`"),
        ("tfidf", ["one", "two"], "No word"),
        ("table", TABLE[["same"]], "nothing to learn"),
        ("table", pd.DataFrame({"id": [f"p{row}" for row in range(table.MAX_CATEGORIES + 1)]}), "limit"),
        (nn.Linear(3, 2), FEATURES, r"rows of shape \(5,\)"),
    ],
)
def test_an_unfit_encoder_is_refused(name, inputs, message):
    with pytest.raises(ValueError, match=message):
        build_encoder(name, inputs)


def test_a_model_that_cannot_be_loaded_gets_one_line(tmp_path):
    with pytest.raises(OSError, match=r"^Cannot load the encoder [^\n]*$"):
        build_encoder(str(tmp_path), TEXTS)


def test_rows_of_another_width():
    with pytest.raises(ValueError, match="4 features, but the source's have 5"):
        build_encoder("identity", FEATURES).encode(FEATURES[:, :4])
    assert build_encoder("identity", sparse.eye(3).tocsr()).encode(sparse.eye(2).tocsr()).shape == (2, 3)


@pytest.mark.parametrize("kind", ["affine", "crop"])
def test_augment_changes_each_image_in_its_own_way(kind, device):
    batch = torch.zeros(8, 1, 16, 16, dtype=torch.uint8, device=device)
    batch[..., 4:12, 4:12] = 200
    torch.manual_seed(1)
    changed = augment(batch, kind)
    assert (changed.shape, changed.dtype, changed.device) == (batch.shape, batch.dtype, batch.device)
    assert len(changed.unique(dim=0)) == 8
    assert (changed[..., 8, 8] == 200).all()
    torch.manual_seed(1)
    assert torch.equal(changed, augment(batch, kind))


def test_the_photo_augmentation_changes_colours_within_the_range_of_bytes(device):
    batch = (
        torch.tensor([250, 200, 150], dtype=torch.uint8, device=device).view(1, 3, 1, 1).expand(200, 3, 4, 4)
    )
    changed = augment(batch, "photo")
    assert len(changed.unique(dim=0)) > 150 and changed.min() > 50 and changed.max() == 255
    assert (changed.float().mean((0, 2, 3)).diff() < -20).all()


def sentence_model(models, folder, files):
    shutil.copytree(models / "bert", folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


POOLING, USAGE = "1_Pooling/config.json", "config_sentence_transformers.json"


@pytest.mark.parametrize(
    ("name", "files", "text", "pool"),
    [
        ("m", {POOLING: {"pooling_mode_cls_token": True}}, "good bad book", lambda tokens: tokens[0]),
        ("m", {POOLING: {"pooling_mode_max_tokens": True}}, "good bad book", lambda tokens: tokens.amax(0)),
        ("m", {POOLING: {"pooling_mode": "lasttoken"}}, "good bad book", lambda tokens: tokens[-1]),
        ("m", {"sentence_bert_config.json": {"max_seq_length": 4}}, "good bad", None),
        ("m", {USAGE: {"prompts": {"p": "a "}, "default_prompt_name": "p"}}, "a good bad book", None),
        ("e5-small", {}, "query: good bad book", None),
    ],
)
def test_a_sentence_models_own_settings_are_used_and_kept(name, files, text, pool, models, tmp_path):
    import transformers as hf

    ids = hf.AutoTokenizer.from_pretrained(models / "bert")(text, return_tensors="pt")
    tokens = hf.AutoModel.from_pretrained(models / "bert")(**ids).last_hidden_state[0].detach()
    expected = pool(tokens) if pool else tokens.mean(0)
    encoder = build_encoder(sentence_model(models, tmp_path / name, files), TEXTS)
    restored = restore_encoder(encoder.spec())
    restored.load_state_dict(encoder.state_dict())
    features = restored.encode(["good bad book", "a longer text, so that the first is padded"])
    np.testing.assert_allclose(features[0], expected / expected.norm(), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "need"),
    [
        ({POOLING: {"pooling_mode_weightedmean_tokens": True}}, "the pooling 'weightedmean'"),
        ({POOLING: {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}}, "the pooling"),
        ({"modules.json": [{"type": "sentence_transformers.models.Dense", "path": "2"}]}, "a Dense layer"),
    ],
)
def test_a_sentence_model_that_needs_more_is_refused(files, need, models, tmp_path):
    with pytest.raises(ValueError, match=f"needs {need}"):
        build_encoder(sentence_model(models, tmp_path / "model", files), TEXTS)


@pytest.mark.parametrize(("name", "inputs"), [("dinov2", IMAGES), ("bert", TEXTS)])
def test_weights_are_saved_under_the_names_that_transformers_publishes(name, inputs, models):
    from safetensors.torch import load_file

    state = build_encoder(str(models / name), inputs, image_size=28).portable_state()
    saved = {key.removeprefix("model."): each for key, each in state.items() if key.startswith("model.")}
    published = load_file(models / name / "model.safetensors")
    assert len(saved) > 15 and all(torch.equal(each, published[key]) for key, each in saved.items())


def test_faint_images_reach_every_kind_of_encoder(random_timm):
    images = read_domain(RANDOM.random((6, 28, 28)) * 1e-3, labelled=False).inputs
    np.testing.assert_allclose(build_encoder("identity", images).encode(images)[0], images.items[0].ravel())
    features = build_encoder("test_resnet", images, image_size=32).encode(images)
    assert len(np.unique(features, axis=0)) == 6


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_images_that_fill_a_part_of_16_bits_look_like_those_that_fill_them(tmp_path, random_timm, bits):
    def saved(pictures, bits):
        (folder := tmp_path / str(bits)).mkdir()
        for row, picture in enumerate(pictures):
            Image.fromarray(np.rint(picture * (2**bits - 1)).astype(np.uint16)).save(folder / f"{row}.png")
        return read_domain(folder, labelled=False).inputs

    pictures = np.random.default_rng(0).random((8, 32, 32)) * np.linspace(0.2, 1, 8)[:, None, None]
    full, faint = saved(pictures, 16), saved(pictures, bits)
    plain, fitted = (build_encoder("test_resnet", each, image_size=32) for each in (full, faint))
    assert (plain.white, fitted.white) == (1, 2.0 ** (bits - 16))
    later = restore_encoder(fitted.spec())
    for row in range(8):  # so a dark picture stays darker than a bright one
        torch.testing.assert_close(later.dataset(faint)[row], plain.dataset(full)[row], atol=0.01, rtol=0)
    torch.testing.assert_close(later.dataset(full)[7], plain.dataset(full)[7], atol=0.02, rtol=0)
    if bits < 14:
        with pytest.warns(UserWarning, match="nearly black"):
            plain.dataset(faint)
