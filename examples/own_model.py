"""Change one line of a plain PyTorch loop: USPS → MNIST, with cross-entropy and with LambdaShiftLoss.

python examples/own_model.py [STEPS]
"""

import sys

import torch
from torch import nn

from torchrda import LambdaShiftLoss
from torchrda.data import read_domain


def digits(name):
    domain = read_domain(name, labelled=True)
    return torch.stack(list(domain.inputs.shaped((1, 16, 16)))) / 255, torch.tensor(domain.labels).long()


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)


def train(source, labels, target, *, adapt, steps):
    torch.manual_seed(0)
    encoder = nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(512, 128), nn.ReLU())
    model, criterion = nn.Sequential(encoder, nn.Linear(128, 10)), LambdaShiftLoss(num_classes=10)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        rows, others = torch.randint(len(source), (48,)), torch.randint(len(target), (40,))
        # One batch for both domains, so that batch norm sees both.
        zs, zt = encoder(torch.cat([source[rows], target[others]])).split([48, 40])
        if adapt:
            loss = criterion(model[1](zs), labels[rows], model[1](zt), source_features=zs, target_features=zt)
        else:
            loss = nn.functional.cross_entropy(model[1](zs), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


if __name__ == "__main__":
    (source, labels), (target, truth) = digits("usps"), digits("mnist")  # truth only scores the result
    for name, adapt in ("cross-entropy", False), ("LambdaShiftLoss", True):
        model = train(source, labels, target, adapt=adapt, steps=int(sys.argv[1]) if sys.argv[1:] else 2500)
        print(f"{name}: {(model(target).argmax(1) == truth).float().mean():.1%} on MNIST")
