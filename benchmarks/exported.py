"""How much of a run's predictions.csv ONNX Runtime repeats, at batch sizes 1 and 500.

    python benchmarks/exported.py [CASE ...]

Each exported file is run by examples/onnx_predict.py, in a process that does not import torchrda or torch.
A predicted number counts as repeated if it is within 0.1% of the predictions' standard deviation.
"""

import argparse
import io
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import data_path

from torchrda import runs

EXAMPLES = Path(__file__).parents[1] / "examples"
ALONE = """import runpy, sys
runpy.run_path(sys.argv.pop(1), run_name="__main__")
assert not {"torch", "torchrda"} & set(sys.modules)"""

GAS, WEATHER = ("gas/batch1.npz", "gas/batch2.npz"), ("weather/hobart.csv", "weather/perth.csv")
WINE, OFFICE = (
    ("wine/winequality-red.csv", "wine/winequality-white.csv"),
    ("office31/dslr", "office31/webcam"),
)
BEARINGS, DIGITS = ("bearings/load0_DE.npz", "bearings/load1_FE.npz"), ("digits/usps.npz", "digits/mnist.npz")
REVIEWS, SENTIMENT = ("reviews/books.csv", "reviews/kitchen.csv"), {"data.label": "sentiment"}
RESNET, SHORT = {"model.encoder": "resnet18.a1_in1k", "model.image_size": 64}, {"trainer.max_steps": 100}
QUALITY = {"data.label": "quality", "data.task": "regression"}

# name: config, the source and the target, overrides
CASES = {
    "features": ("features", ("office31_resnet50/amazon.npz", "office31_resnet50/webcam.npz"), {}),
    "aligned": ("features", GAS, {"model.alignment": "always"}),
    "plugin": ("features", GAS, {"model.alignment": "moments"}),
    "exact-head": ("features", GAS, {"model.head": "qp"}),
    "unknown": ("features", ("pancreas/xin.npz", "pancreas/wang.npz"), {"model.unknown": -1}),
    "sparse": ("features", ("reviews_bow/books.svmlight", "reviews_bow/kitchen.svmlight"), {}),
    "spectra": (
        "features",
        ("tablets/instrument1.npz", "tablets/instrument2.npz"),
        {"data.task": "regression"},
    ),
    "table": ("table", ("heart/cleveland.csv", "heart/hungarian.csv"), {"data.label": "disease"}),
    "categories": ("table", WEATHER, {"data.label": "RainTomorrow"}),
    "table-regression": ("table", WINE, QUALITY),
    "mlp-regression": ("table", WINE, QUALITY | SHORT | {"model.encoder": "mlp"}),
    "vibration": ("signals", BEARINGS, {}),
    "activity": ("signals", ("activity/subject02.npz", "activity/subject11.npz"), {}),
    "speech": ("signals", ("spoken_digits/french.npz", "spoken_digits/greek.npz"), {}),
    "signal-cnn": ("signals", BEARINGS, SHORT | {"model.encoder": "cnn"}),
    "cnn": ("digits", DIGITS, SHORT),
    "cnn-exact-head": ("digits_qp", DIGITS, SHORT),
    "resnet": ("office", OFFICE, RESNET),
    "fine-tuned": ("office_finetune", OFFICE, RESNET | {"trainer.max_steps": 12}),
    "dinov2": ("office", OFFICE, {"model.encoder": "dinov2", "model.image_size": 56}),
    "tfidf": ("text", REVIEWS, SENTIMENT),
    "sentence": ("text", REVIEWS, SENTIMENT | {"model.encoder": "sentence"}),
}


def shortened(path, folder):
    """The starts of 500 reviews, which a transformer reads quickly on a CPU."""
    table = pd.read_csv(path).sample(500, random_state=0)
    table.assign(text=table.text.str[:150]).to_csv(folder / path.name, index=False)
    return folder / path.name


def repeated(model, target, saved, batch_size):
    """The share of the `saved` predictions that the file repeats, and the largest change of a confidence."""
    command = [sys.executable, "-c", ALONE, EXAMPLES / "onnx_predict.py", model, target, str(batch_size)]
    found = pd.read_csv(io.BytesIO(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    if target.is_dir():
        found = found.set_index("id").loc[saved.id].reset_index()
    if "confidence" not in found:
        return ((found.prediction - saved.prediction).abs() <= saved.prediction.std() / 1000).mean(), np.nan
    return (found.prediction == saved.prediction).mean(), (found.confidence - saved.confidence).abs().max()


def measure(case, folder):
    config, domains, overrides = CASES[case]
    source, target = (shortened(x, folder) if case == "sentence" else x for x in map(data_path, domains))
    settings = {"data.source": str(source), "data.target": str(target), "trainer.enable_progress_bar": False}
    runs.fit(config, settings | overrides, out=folder / "run")
    start = time.process_time()
    model = runs.load(folder / "run").export(folder / "model.onnx")
    seconds, saved = time.process_time() - start, pd.read_csv(folder / "run/predictions.csv")
    shares, gaps = zip(*(repeated(model, target, saved, size) for size in (1, 500)), strict=True)
    cells = [f"{len(saved):,}", *(f"{share:.2%}" for share in shares), f"{max(gaps):.4f}".replace("nan", "")]
    return [*cells, f"{model.stat().st_size / 1e6:.2f}", f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    runpy.run_path(EXAMPLES / "plugin.py")
    print("| case | rows | batch of 1 | of 500 | largest change of confidence | MB | CPU seconds to export |")
    print("|---" * 7 + "|")
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {case} | {' | '.join(measure(case, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
