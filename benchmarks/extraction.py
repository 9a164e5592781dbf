"""Feature extraction beside the bare encoder, as ratios of CPU time within one run. Needs Office-31.

    python benchmarks/extraction.py [ENCODER]

Extraction is all of `Encoder.encode` from an empty cache: hashing, decoding, resizing, encoding and saving.
The bare encoder is its `forward` on the same images, which are already decoded, resized and in batches.
"""

import os
import sys
import tempfile
import time

import numpy as np
import torch

from torchrda.data import read_domain
from torchrda.data.combining import concatenate
from torchrda.encoders.building import build_encoder

ROUNDS, IMAGES = 3, 64


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


@torch.no_grad()
def bare(encoder, pixels, batch_size):
    for batch in pixels.split(batch_size):
        encoder(batch)


if __name__ == "__main__":
    torch.set_num_threads(1)
    office = concatenate(
        [read_domain(f"office31/{name}", labelled=False) for name in ("amazon", "dslr", "webcam")]
    )
    images = office.take(np.random.default_rng(0).choice(len(office), IMAGES, replace=False)).inputs
    encoder = build_encoder(sys.argv[1] if sys.argv[1:] else "resnet50.a1_in1k", images).eval()
    pixels = torch.stack(list(encoder.dataset(images)))
    bare(encoder, pixels[:8], 8)
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as os.environ["TORCHRDA_CACHE"]:
            plain = [seconds(bare, encoder, pixels, size) for size in (8, 32)]
            rounds.append([*plain, seconds(encoder.encode, images), seconds(encoder.encode, images)])
    small, large, cold, cached = np.median(rounds, axis=0) / IMAGES
    print(f"bare encoder: {1000 * small:.1f} ms an image in batches of 8, {1000 * large:.1f} ms in 32")
    print(f"extraction: {1000 * cold:.1f} ms, {min(small, large) / cold:.1%} of the faster's speed")
    print(f"from the cache: {1000 * cached:.1f} ms")
