"""Dict rows and rows with several inputs give what the same numbers give as one tensor."""

from pathlib import Path
from types import SimpleNamespace

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from torchrda.bounds import certify
from torchrda.data import ReadOptions, read_domain
from torchrda.lightning import BoundMonitor, DomainDataModule, LambdaShiftModule, ShiftMonitor
from torchrda.methods.frozen_classifier import FrozenClassifier

QUIET = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def domain(rows, seed):
    labels = torch.arange(rows) % 3
    noise = torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed))
    inputs = 3 * torch.eye(6)[2 * labels] + noise + 0.3 * seed  # both parts tell of the label
    return inputs, inputs[:, :2], inputs[:, 2:], labels


(X, A, B, Y), (XT, AT, BT, YT) = domain(150, 0), domain(60, 1)


class Joined(L.LightningModule):
    """It is both a classifier to watch and an encoder. Subclasses take the two parts in other ways."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3))
        self.layers[0].weight.data, self.layers[0].bias.data = torch.eye(6)[::2].clone(), torch.zeros(3)

    def scores(self, *parts):
        return self.layers(torch.cat(parts, 1))

    def forward(self, x):
        return self.scores(x)

    def validation_step(self, batch):
        pass


class Apart(Joined):
    def forward(self, a, b):
        return self.scores(a, b)


class Optional(Joined):
    def forward(self, a=None, b=None, labels=None):
        assert labels is None
        return SimpleNamespace(logits=self.scores(a, b))


class Keywords(Joined):
    def forward(self, **inputs):
        assert inputs.keys() == {"a", "b"}
        return {"logits": self.scores(inputs["a"], inputs["b"])}


class Whole(Joined):
    def forward(self, batch):
        assert len(batch) == 2
        return self.scores(batch["a"], batch["b"]) if isinstance(batch, dict) else self.scores(*batch)


def listed(**columns):
    """Rows of plain lists, as a tokeniser gives them."""
    values = zip(*(x.tolist() if hasattr(x, "tolist") else x for x in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


FORMS = {
    "dicts": (Optional, StackDataset(a=A, b=B, labels=Y), StackDataset(labels=YT, b=BT, a=AT)),
    "labels by another name": (Keywords, StackDataset(a=A, b=B, label=Y), StackDataset(a=AT, b=BT, gold=YT)),
    "lists": (Apart, listed(a=A, b=B, text="x" * 150, label=Y), listed(a=AT, b=BT, label=[None] * 60)),
    "columns": (Keywords, ({"a": A, "b": B}, Y), {"a": AT, "b": BT, "labels": YT}),
    "a whole dict": (Whole, StackDataset(StackDataset(a=A, b=B), Y), StackDataset(a=AT, b=BT, label=YT)),
    "one entry": (Joined, StackDataset(image=X, label=Y), StackDataset(image=XT, y=YT)),
    "flat": (Optional, TensorDataset(A, B, Y), TensorDataset(AT, BT, YT)),
    "nested": (Apart, StackDataset(TensorDataset(A, B), Y), TensorDataset(AT, BT)),
    "a whole tuple": (Whole, TensorDataset(A, B, Y), StackDataset(TensorDataset(AT, BT), YT)),
    "an index after the label": (Joined, TensorDataset(X, Y, torch.arange(150)), TensorDataset(XT, YT, YT)),
}


def watch(model, *monitors):
    trainer = L.Trainer(callbacks=list(monitors), accelerator="cpu", **QUIET)
    return trainer.validate(model, DataLoader([0]), verbose=False)[0]


def expected_bound():
    model = Joined().eval()
    references = {"reference_source_logits": model(X), "reference_target_logits": model(XT)}
    return certify(model(X), Y, model(XT), **references)


@pytest.fixture(scope="module")
def plain_shift():
    return watch(Joined(), ShiftMonitor((X, Y), XT))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_monitors_take_rows_as_they_come(form, plain_shift):
    kind, source, target = FORMS[form]
    logged = watch(kind(), BoundMonitor(source, target, reference=kind()), ShiftMonitor(source, target))
    assert 0.5 > logged["bound/value"] == pytest.approx(expected_bound().value)
    assert {name: logged[name] for name in plain_shift} == pytest.approx(plain_shift)


def test_a_forward_of_ones_own_gets_a_loaders_batches_without_any_label():
    def loader(**columns):
        return DataLoader(
            range(len(columns["a"])), 32, collate_fn=lambda i: {k: x[i] for k, x in columns.items()}
        )

    def forward(module, inputs):
        seen.update(inputs)
        return module(**inputs)

    seen, source, target = set(), loader(a=A, b=B, y=Y), loader(a=AT, b=BT, y=YT, labels=YT, gold=YT)
    logged = watch(Optional(), BoundMonitor(source, target, forward=forward, label="y", reference=Optional()))
    assert seen == {"a", "b"} and logged["bound/value"] == pytest.approx(expected_bound().value)


@pytest.mark.parametrize(
    ("kind", "source", "target", "message"),
    [
        (Apart, StackDataset(a=A, b=B, y=Y), XT, r"keys are \['a', 'b', 'y'\].*`label`"),
        (Apart, StackDataset(c=A, d=B, label=Y), XT, r"keys \['c', 'd'\], which Apart.forward\(a, b\)"),
        (Apart, TensorDataset(A, B[:, 0], Y), XT, r"as \(\(a, b\), label\)"),
        (Joined, (X, Y), StackDataset(x=XT, gold=YT), "the same inputs"),
        (Joined, [{"x": [1.0] * n, "label": 0} for n in (5, 6)], XT, "Pad"),
        (Joined, listed(x=X, label="a" * 150), XT, "index of its class"),
    ],
)
def test_monitors_name_rows_that_they_cannot_use(kind, source, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        watch(kind(), BoundMonitor(source, target))


def train(encoder, source, target, options=None, **settings):
    torch.manual_seed(0)
    model, data = LambdaShiftModule(encoder, **settings), DomainDataModule(source, target, options=options)
    trainer = L.Trainer(max_steps=4, accelerator="cpu", **QUIET)
    trainer.fit(model, data)
    return model, data, trainer


@pytest.fixture(scope="module")
def plain_scores():
    return train(Joined(), TensorDataset(X, Y), TensorDataset(XT))[0].predict(XT)


@pytest.mark.parametrize("form", FORMS)
def test_the_data_module_trains_as_on_one_tensor_without_target_labels(form, plain_scores):
    kind, source, target = FORMS[form]
    model, data, _ = train(kind(), source, target)
    assert data.target.labels is None
    torch.testing.assert_close(model.predict(data.target.inputs), plain_scores)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"freeze": True}, {"fine_tune": True}, {"head": "qp"}], ids=str)
def test_every_method_takes_several_inputs_and_survives_a_checkpoint(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(FrozenClassifier, "steps", 3)
    expected = train(Joined(), TensorDataset(X, Y), TensorDataset(XT), **settings)[0].predict(XT)
    kind, source, target = FORMS["dicts"]
    model, data, trainer = train(kind(), source, target, **settings)
    trainer.save_checkpoint(path := tmp_path / "model.ckpt")
    restored = LambdaShiftModule.load_from_checkpoint(path, encoder=kind(), weights_only=True).eval()
    batch = {"a": AT, "b": BT, "labels": YT}
    for scores in torch.cat(trainer.predict(model, data)), restored.predict(target), restored(batch):
        torch.testing.assert_close(scores, expected, atol=1e-3, rtol=1e-3)


def test_each_domain_may_be_padded_to_its_own_length():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding.from_pretrained(torch.eye(4), freeze=False)

        def forward(self, input_ids, attention_mask):
            return {"pooler_output": (self.words(input_ids) * attention_mask[..., None]).sum(1)}

    def texts(labels, length):
        ids = nn.functional.pad(1 + labels[:, None], (0, length - 1))
        return {"input_ids": ids, "attention_mask": ids.sign(), "labels": labels}

    alike, unlike = (train(Bag(), texts(Y, 3), texts(YT, n))[0].predict(texts(YT, 7)) for n in (3, 5))
    torch.testing.assert_close(unlike, alike)


def test_options_name_the_keys_and_a_lone_input_suits_the_built_in_encoders():
    source, target = StackDataset(x=X, y=Y, index=torch.arange(150)), StackDataset(x=XT, y=YT)
    model = train("mlp", source, target, ReadOptions(label="y", drop="index"))[0]
    assert torch.equal(model.predict(XT), train("mlp", (X, Y), XT)[0].predict(XT))
    assert read_domain(target, ReadOptions(label="y"), labelled=False).inputs[0].shape == (6,)


def test_a_key_may_name_groups_which_are_held_out_whole():
    source = StackDataset(x=X, label=Y, patient=torch.arange(150) // 5)
    data = DomainDataModule(source, TensorDataset(XT), options=ReadOptions(group="patient"))
    kept, held = ({int(row) // 5 for row in each.ids} for each in (data.source, data.held_out))
    assert held and not kept & held


@pytest.mark.parametrize(
    ("encoder", "source", "target", "message"),
    [
        ("auto", *FORMS["dicts"][1:], r"several inputs \(a, b\).*module of your own"),
        ("auto", StackDataset(x=X, y=Y), XT, r"keys are \['x', 'y'\].*label="),
        ("auto", listed(text="x" * 150, label=Y), XT, "Tokenise"),
        ("auto", (A, B, Y), XT, "TensorDataset"),
        ("auto", TensorDataset(X, Y), StackDataset(x=XT, gold=YT), "the same inputs"),
        (Apart(), FORMS["dicts"][1], StackDataset(a=AT, label=YT), "lacks the input 'b'"),
        (Apart(), TensorDataset(A, Y, Y), TensorDataset(AT, YT), r"as \(\(a, b\), label\)"),
        (Apart(), FORMS["flat"][1], TensorDataset(AT, YT), "the same inputs"),
    ],
)
def test_the_data_module_names_rows_that_it_cannot_use(encoder, source, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(encoder, source, target)


def test_a_list_of_targets_is_refused_with_a_remedy():
    rows, frame, images = TensorDataset(XT), pd.DataFrame(X.numpy()), np.zeros((150, 8, 8), np.uint8)
    for targets in [XT, XT], [rows, rows], (rows, rows), {"a": DataLoader(rows), "b": DataLoader(rows)}:
        with pytest.raises(ValueError, match=r"2 targets.*a monitor of its own"):
            BoundMonitor((X, Y), targets)
    for source, targets in [
        *((X, each) for each in ([XT, XT], (XT, XT[:9]), [(XT, YT)] * 2, [rows, rows], {"a": XT, "b": XT})),
        (X, ["demo/source", "demo/target"]),
        (frame, [frame, frame]),
        (images, [images, images]),
        (["a text"] * 150, [__file__, Path(__file__)]),
        (["a text"] * 150, [["one", "two"], ["three"]]),
    ]:
        with pytest.raises(ValueError, match=r"2 targets.*one model for each"):
            DomainDataModule((source, Y), targets)


def test_a_list_of_rows_is_still_one_target():
    images, pairs = np.zeros((150, 8, 8, 3), np.uint8), list(TensorDataset(X, Y))
    for source, target in ((X, Y), X.tolist()), ((images, Y), list(images)), (pairs, pairs):
        assert len(DomainDataModule(source, target).target) == 150
    assert len(DomainDataModule((["a text"] * 150, Y), ["x" * 5000, "."]).target) == 2
    logged = watch(Joined(), BoundMonitor((X, Y), list(XT), reference=Joined()))
    assert logged["bound/value"] == pytest.approx(expected_bound().value)
