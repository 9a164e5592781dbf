"""LambdaShiftLoss in a plain loop around a pretrained ResNet-18, on amazon → webcam at 96 pixels.

    python benchmarks/pretrained_loop.py [--loops ...] [--losses ...] [--seeds N] [--bf16]

Each loop takes 400 steps of 32 + 32 rows with AdamW, and its last weights are scored on all target rows. The
"usual" one trains a new head and the encoder together. The "recipe" is that of docs/loss.md.
"""

import argparse
import functools
import itertools

import torch
from kept import by_seed, remembered, results_folder
from torch import nn

from torchrda import LambdaShiftLoss
from torchrda.data import read_domain
from torchrda.data.labels import class_names, label_indices
from torchrda.encoders.augmentation import augment
from torchrda.encoders.building import build_encoder

RESULTS = results_folder("pretrained_loop")
STEPS, HEAD_STEPS = 400, 1000


@functools.cache
def office(name):
    domain = read_domain(f"office31/{name}", labelled=True)
    labels = torch.from_numpy(label_indices(domain.labels, class_names(domain.labels)))
    return domain.inputs, torch.stack(list(domain.inputs.shaped((3, 96, 96)))), labels


def accuracy(loop, loss, seed, bf16):
    torch.manual_seed(seed)
    (files, source, labels), (others, target, truth) = office("amazon"), office("webcam")
    encoder = build_encoder("resnet18.a1_in1k", files, image_size=96)
    head, warm = nn.Linear(encoder.out_features, 31), HEAD_STEPS * (loop == "recipe")
    criterion = LambdaShiftLoss(31, ramp=(round(0.12 * (warm or STEPS)), round(0.8 * (warm or STEPS))))

    def encode(images):
        with torch.autocast("cpu", enabled=bf16):
            return encoder(augment(images, "photo")).float()

    def train(network, source, target, groups, steps):
        optimizer = torch.optim.AdamW(groups)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 5 * (1 - step / steps)))
        for _ in range(steps):
            rows = torch.randint(len(source), (32,))
            unlabelled = torch.randint(len(target), (0 if loss == "cross-entropy" else 32,))
            zs, zt = network(torch.cat([source[rows], target[unlabelled]])).tensor_split([32])
            optimizer.zero_grad()  # without target rows, the criterion is cross-entropy
            criterion(head(zs), labels[rows], head(zt), source_features=zs, target_features=zt).backward()
            optimizer.step()
            schedule.step()

    if loop == "recipe":
        features = (torch.from_numpy(encoder.eval().encode(each)) for each in (files, others))
        train(nn.Identity(), *features, [{"params": head.parameters(), "lr": 1e-2}], warm)
    groups = [{"params": head.parameters(), "lr": 1e-3}, {"params": encoder.parameters(), "lr": 1e-4}]
    train(encode, source, target, groups, STEPS)
    with torch.no_grad():
        predictions = torch.cat([head(encoder.eval()(rows)) for rows in target.split(64)]).argmax(1)
    return 100 * (predictions == truth).double().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in ("loops", ["usual", "recipe"]), ("losses", ["cross-entropy", "lambda-shift"]):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--bf16", action="store_true", help="Run the encoder in mixed precision.")
    arguments = parser.parse_args()
    print("| loop | loss | accuracy (by seed) |\n|---|---|---|")
    for loop, loss in itertools.product(arguments.loops, arguments.losses):
        keys = [(loop, loss, seed, arguments.bf16) for seed in range(arguments.seeds)]
        found = [float(remembered(RESULTS, accuracy, *key)) for key in keys]
        print(f"| {loop} | {loss} | {by_seed(found)} |", flush=True)
