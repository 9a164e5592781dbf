"""Predict with a file from `torchrda export`. It needs neither torchrda nor torch.

    python examples/onnx_predict.py model.onnx NEW [BATCH_SIZE] > predictions.csv

NEW is a CSV file of a table or of texts, a folder of images or recordings, or an .npz or .svmlight file. The
model's metadata says how to prepare it. Cells must be written as they are in the source.
"""

import json
import re
import sys
import unicodedata
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd


def fold(text):
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        separator = max(",;\t", key=file.readline().count)
    return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False).rename(columns=fold)


def number(text, column, about):
    """A cell of a table as the model takes it."""
    text = "" if fold(text) in about["blank"] else fold(text)
    if column["type"] == "category":
        text = re.sub(r"(?<=\w)\.$", "", text)
        if re.fullmatch(r"[+-]?\d{1,15}(\.0*)?", text):  # 7, 07 and 7.0 are one category
            text = str(int(float(text)))
        return column["categories"].index(text) if text in column["categories"] else -1
    if not text or text in about["blank_number"]:
        return np.nan
    if column["type"] == "date":
        day_first = not re.match(r"\d{4}", text) and (column["day_first"] or "." in text[:3])
        return pd.to_datetime(text.upper(), dayfirst=day_first, utc=True).timestamp() / 86400
    if column["unit"]:
        text = re.sub(re.escape(column["unit"]) + "(e?s)?", "", text)
    if thousands := {".": ",", ",": "."}.get(about["decimal"]):
        text = re.sub(rf"[{thousands}](?=\d{{3}}\b)", "", text)
    return float(text.replace(",", "."))


def read_image(source, about):
    from PIL import Image, ImageOps

    _, channels, height, width = about["shape"]
    if isinstance(source, Path):
        with Image.open(source) as file:
            # A large JPEG is decoded at a fraction of its size.
            file.draft(None, (2 * max(height, width),) * 2)
            image = ImageOps.exif_transpose(file)
    else:
        image = Image.fromarray(source)
    if image.mode.startswith(("I", "F")):  # grey of more than 8 bits, which `convert` would cut off at 255
        pixels = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if pixels.max() <= 1 else 255
        image = Image.fromarray(pixels / white).resize((width, height), Image.Resampling.BICUBIC)
        return np.array([image] * channels).clip(0, 1)
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L").resize((width, height), Image.Resampling.BICUBIC)
    return np.atleast_3d(image).transpose(2, 0, 1) / np.float32(255)


def read_bands(source, about):
    """A picture of measurements, from an array or from a TIFF file whose overviews are marked as such."""
    from PIL import Image

    _, bands, height, width = about["shape"]
    if isinstance(source, Path):
        import tifffile

        with tifffile.TiffFile(source) as file:
            parts = [x.asarray() for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
            source = np.squeeze(parts).astype(np.float32)
            source[source == np.float32(file.pages[0].tags.valueof("GDAL_NODATA", "nan"))] = np.nan
    source = source[None] if source.ndim == 2 else source
    source = source if len(source) == bands else np.moveaxis(source, -1, 0)
    if source.ndim != 3 or len(source) != bands:
        sys.exit(f"The model takes pictures of {bands} bands.")
    planes = [np.ma.masked_where(~(abs(x) < 1e30), x) for x in source.astype(np.float32)]
    planes = [Image.fromarray(x.filled(x.mean() if x.count() else np.nan)) for x in planes]
    return [np.array(x.resize((width, height), Image.Resampling.BICUBIC)) for x in planes]


def read_recording(path, about):
    import soundfile
    from scipy.signal import resample_poly

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    heard, channels = samples.any(1), about["shape"][1]
    samples = samples[heard.argmax() : len(heard) - heard[::-1].argmax()].T
    if len(samples) != channels:
        samples = samples.mean(0, keepdims=True).repeat(channels, 0)
    return resample_poly(samples, about["rate"], rate, axis=1, padtype="mean")


def count_terms(text, about):
    words = re.findall(about["word_pattern"], text.lower())
    counts = Counter([*words, *map(" ".join, pairwise(words))])
    return [counts[term] for term in about["terms"]]


def read_rows(path, metadata):
    """The rows' ids, and the rows as the model takes them."""
    about = metadata["input"]
    read_picture = read_bands if about["kind"] == "bands" else read_image
    if about["kind"] == "table":
        table = read_csv(path)
        rows = np.array(
            [[number(x, each, about) for x in table[each["name"]]] for each in about["columns"]]
        ).T
    elif about["kind"] in ("term_counts", "tokens"):
        texts = [unicodedata.normalize("NFC", x.strip()) for x in read_csv(path)[fold(about["column"])]]
        if about["kind"] == "term_counts":
            rows = [count_terms(text, about) for text in texts]
        else:
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_str(json.dumps(metadata["tokenizer"]))
            rows = [tokenizer.encode(about["prefix"] + text).ids for text in texts]
    elif about["kind"] == "recordings":
        files = sorted(x for x in path.rglob("[!.]*") if x.suffix.lower() in (".wav", ".wave", ".flac"))
        return [x.relative_to(path).as_posix() for x in files], [read_recording(x, about) for x in files]
    elif path.is_dir():
        suffixes = (".tif", ".tiff") + (".jpg", ".jpeg", ".png") * (about["kind"] != "bands")
        files = sorted(x for x in path.rglob("[!.]*") if x.suffix.lower() in suffixes)
        return [x.relative_to(path).as_posix() for x in files], [read_picture(x, about) for x in files]
    elif path.suffix == ".svmlight":
        from sklearn.datasets import load_svmlight_file

        rows = load_svmlight_file(path, zero_based=True)[0]
        rows.resize(rows.shape[0], about["shape"][1])
        rows = rows.toarray()
    else:
        rows = np.load(path)["X"]
        if about["kind"] in ("images", "bands"):
            rows = [read_picture(each, about) for each in rows]
        elif about["kind"] == "signals":
            rows = rows[:, None] if rows.ndim == 2 else rows.mT if about["files_have_channels_last"] else rows
    return range(len(rows)), rows


def predict(model, new, batch_size=64):
    session = onnxruntime.InferenceSession(model)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    about, (ids, rows), outputs = metadata["input"], read_rows(Path(new), metadata), []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        if about["kind"] == "tokens":
            length = max(1, *map(len, batch))
            batch = [row + [about["padding"]] * (length - len(row)) for row in batch]
        elif about["kind"] == "recordings":
            length = max(row.shape[1] for row in batch)
            batch = [np.pad(row, [(0, 0), (0, length - row.shape[1])]) for row in batch]
        outputs.append(session.run(None, {"input": np.array(batch, about["type"])}))
    outputs, *decisions = map(np.concatenate, zip(*outputs, strict=True))
    if metadata["output"] == "prediction":
        return pd.DataFrame({"id": ids, "prediction": outputs})
    chosen = decisions[0] if decisions else outputs.argmax(1)  # a run with a threshold decides itself
    labels = [metadata["classes"][index] for index in chosen]
    return pd.DataFrame({"id": ids, "prediction": labels, "confidence": outputs[range(len(chosen)), chosen]})


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    predict(*sys.argv[1:3], *map(int, sys.argv[3:])).to_csv(sys.stdout, index=False)
