"""A run's model as an ONNX file."""

import io
import json
import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from torchrda._files import atomic_path
from torchrda.runs.export_inputs import Input, Probes, input_of
from torchrda.runs.folder import check_output, files_read
from torchrda.runs.record import Saved
from torchrda.runs.scorer import ModelScorer, Outputs
from torchrda.runs.watch import Watch

FORMAT_VERSION = 1  # of the metadata
_OLDEST_TORCH = "2.11"  # as the extra `onnx` declares
_LARGEST = 2**31 - 2**26  # bytes of weights that leave room for the rest in one ONNX file
_PROBE_ROWS, _PROBE_VALUES = 60, 2**22  # the most in the largest batch of probes
_TOLERANCE = 0.01  # of a log probability; for a regression, a tenth of this share of the predictions' spread
_OUTLIERS = 0.05  # the share of probes that may lie on a threshold, where rounding decides
_REMEDY = "Use `predict` with the run itself"


def export(saved: Saved, out: str | Path) -> Path:
    """Write the run's model to the ONNX file `out`, once ONNX Runtime has repeated its outputs."""
    if not isinstance(scorer := saved.record.scorer, ModelScorer):
        raise ValueError("This run assessed a table of probabilities, so it holds no model to export.")
    _check_libraries()
    _check_place(out := Path(out).expanduser(), saved)
    if (size := sum(each.nbytes for each in scorer.predictor.state_dict().values())) > _LARGEST:
        raise ValueError(
            f"The model has {size / 2**30:.1f} GiB of weights, and an ONNX file holds less than 2. "
            "Fit the run with a smaller encoder."
        )
    model = _Exported(scorer, saved.record.watch)
    with _quiet():
        converted = _convert(model)
        _describe(converted, model)
        _check(content := converted.SerializeToString(), model)
    with atomic_path(out) as partial:
        partial.write_bytes(content)
    return out


class _Exported(nn.Module):
    """A copy of the run's predictor, between the file's input and its output."""

    def __init__(self, scorer: ModelScorer, watch: Watch | None) -> None:
        super().__init__()
        self.predictor = deepcopy(scorer.predictor).cpu().float()
        self.input: Input = input_of(scorer, watch, self.predictor.encoder)
        self.output = "prediction" if self.predictor.classes is None else "probabilities"
        self.scorer, self.names = scorer, [self.output, *["decision"] * bool(scorer.rule)]
        self.eval()

    def forward(self, rows: Tensor) -> tuple[Tensor, ...]:
        scores = self.predictor.outputs(self.input.prepare(rows))
        return (self.finish(scores), self.decide(scores)) if self.scorer.rule else (self.finish(scores),)

    def decide(self, scores: Tensor) -> Tensor:
        return self.scorer.deciding(Outputs(scores, None), self.scorer.rule).predicted

    def finish(self, scores: Tensor) -> Tensor:
        return scores if self.predictor.classes is None else scores.softmax(1)

    def probes(self, count: int, seed: int) -> Probes:
        rows, inputs = self.input.draw(np.random.default_rng(seed), count)
        return Probes(rows.astype(self.input.about["type"]), inputs)

    @torch.no_grad()
    def expected(self, probes: Probes) -> np.ndarray:
        if probes.inputs is None:
            return self(torch.from_numpy(probes.rows))[0].numpy()
        return self.finish(self.predictor.predict(probes.inputs)).numpy()


def _check_libraries() -> None:
    needs = [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]
    if TorchVersion(torch.__version__) < _OLDEST_TORCH:
        needs.append(f"torch {_OLDEST_TORCH} or later in place of {torch.__version__}")
    if needs:
        remedy = 'In your checkout of torchrda, run: pip install -e ".[onnx]"'
        raise ImportError(f"Exporting needs {', '.join(needs)}. {remedy}")


def _check_place(out: Path, saved: Saved) -> None:
    """The ending keeps the file apart from a run's own, and from data of every usual kind."""
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise ValueError(f"`out` must name a file that ends in .onnx, such as model.onnx, but is {out}.")
    check_output(out, files_read(saved.folder, saved.target))
    folder = next(each for each in out.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise NotADirectoryError(f"Cannot write into {folder}. Give another place with `out`.")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints about its own workings."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Turn the exporter's and the runtime's pages of errors into one line."""
    try:
        yield
    except Exception as error:
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        cause = (str(root).strip().splitlines() or [type(root).__name__])[0][:200]
        raise ValueError(f"{what}, so nothing was written. {_REMEDY}. ({cause})") from error


def _convert(model: _Exported) -> Any:
    about = model.input.about
    sizes = {0: torch.export.Dim("batch")}
    if "length" in about["shape"]:
        sizes[about["shape"].index("length")] = torch.export.Dim("length", max=about["longest"])
    example = torch.from_numpy(model.probes(3, 0).rows)
    with _refusing("The model has a step that cannot be exported with a free batch size"):
        program = torch.export.export(model, (example,), dynamic_shapes=(sizes,), strict=False)
        names: dict[str, Any] = {"input_names": ["input"], "output_names": model.names}
        converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, **names)
        shape = converted.model.graph.inputs[0].shape
        converted.rename_axes({shape[axis].value: about["shape"][axis] for axis in sizes})
        return converted.model_proto


def _describe(converted: Any, model: _Exported) -> None:
    """Replace the exporter's notes, which hold paths and stack traces, with what a user of the file needs."""
    _strip(converted)
    converted.producer_name, converted.producer_version = "torchrda", version("torchrda")
    entries = {"format_version": FORMAT_VERSION, "input": model.input.about, "output": model.output}
    if (labels := model.predictor.labels) is not None:
        entries |= {"classes": labels, "unknown": model.predictor.unknown}
    if labels and model.scorer.rule:
        entries["rule"] = model.scorer.rule.describe(labels)
    if tokenizer := getattr(model.predictor.encoder, "tokenizer_json", None):
        entries["tokenizer"] = json.loads(tokenizer)
    for key, value in entries.items():
        converted.metadata_props.add(key=key, value=json.dumps(value, allow_nan=False))


def _strip(message: Any) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            part = getattr(message, field.name)
            parts = [part] * message.HasField(field.name) if hasattr(part, "DESCRIPTOR") else part
            for each in parts:
                _strip(each)


def _check(content: bytes, model: _Exported) -> None:
    """Refuse a file whose outputs in ONNX Runtime are not the predictor's, at several batch sizes."""
    import onnxruntime

    values = math.prod(size for size in model.input.about["shape"] if isinstance(size, int))
    counts = 1, 1, 1, 2, 2, min(max(_PROBE_VALUES // values, 4), _PROBE_ROWS)
    batches = [model.probes(count, seed) for seed, count in enumerate(counts, 1)]
    expected = np.concatenate([model.expected(each) for each in batches])
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    with _refusing("ONNX Runtime cannot run the exported model"):
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        results = zip(*(session.run(None, {"input": each.rows}) for each in batches), strict=True)
        found, *decisions = map(np.concatenate, results)
    found, expected = found - model.predictor.origin, expected - model.predictor.origin
    wrong, sizes = _differences(found, expected) > _TOLERANCE, np.repeat(counts, counts)
    for decided in decisions:
        wrong |= decided != model.decide(torch.from_numpy(found).log()).numpy()
    # A fault of one batch size must not pass for a few outliers.
    if wrong.mean() > _OUTLIERS or any(wrong[sizes == count].all() for count in counts):
        raise ValueError(
            f"ONNX Runtime gives other outputs than the model on {wrong.sum()} of {len(wrong)} made-up rows, "
            f"so nothing was written. {_REMEDY}, or upgrade torch, onnxscript and onnxruntime."
        )


def _differences(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each row, on the scale of the tolerance. Logarithms differ even where a model is sure."""
    if expected.ndim == 1:
        gaps = np.abs(found - expected) / (expected.std() / 10 + np.abs(expected) / 1000 + 1e-30)
    else:
        logs = np.log(np.stack([found, expected]).clip(min=1e-20))
        gaps = (np.abs(logs[0] - logs[1]) / (1 - logs[1] / 10)).max(1)
    return np.nan_to_num(gaps, nan=np.inf)
