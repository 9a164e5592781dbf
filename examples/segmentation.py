"""A small segmentation model, USPS → MNIST, with cross-entropy and with LambdaShiftLoss.

    python examples/segmentation.py [STEPS]

Two digits are pasted onto each canvas. Every pixel of ink gets the class of its digit, and the rest is
background. Only the lines marked "changed" differ from an ordinary script.
"""

import sys

import torch
from torch import nn

from torchrda import LambdaShiftLoss
from torchrda.data import read_domain

BACKGROUND, CLASSES, BATCH, STEPS = 10, 11, 12, 500


def digits(name):
    domain = read_domain(name, labelled=True)
    return torch.stack(list(domain.inputs.shaped((1, 16, 16)))) / 255, torch.tensor(domain.labels).long()


def canvases(images, classes, count):
    """So many pictures (N, 1, 20, 40) with a digit somewhere in each half, and their labels (N, 20, 40)."""
    pictures, labels = torch.zeros(count, 1, 20, 40), torch.full((count, 20, 40), BACKGROUND)
    for picture, label in zip(pictures, labels, strict=True):
        for half in 0, 20:
            row, (top, left) = int(torch.randint(len(images), ())), torch.randint(5, (2,)).tolist()
            place = ..., slice(top, top + 16), slice(half + left, half + left + 16)
            picture[place] = images[row]
            label[place][images[row, 0] > 0.3] = classes[row]
    return pictures, labels


def block(inputs, outputs, stride=1):
    return nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()


class Segmenter(nn.Module):
    """Fine features find the ink, and coarse ones tell which digit it belongs to."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(*block(1, 8))
        self.coarse = nn.Sequential(*block(8, 16, 2), *block(16, 32, 2), *block(32, 32), *block(32, 32))
        self.fine_head, self.coarse_head = nn.Conv2d(8, CLASSES, 1), nn.Conv2d(32, CLASSES, 1)

    def forward(self, pictures):
        fine = self.fine(pictures)
        coarse = self.coarse_head(self.coarse(fine))
        return self.fine_head(fine) + nn.functional.interpolate(coarse, scale_factor=4, mode="bilinear")


def train(source, labels, target, criterion, steps):
    model = Segmenter().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        rows, others = torch.randint(len(source), (BATCH,)), torch.randint(len(target), (BATCH,))
        # One batch for both domains, so that batch norm sees both. That helps cross-entropy too.
        logits, target_logits = model(torch.cat([source[rows], target[others]])).split(BATCH)
        if isinstance(criterion, LambdaShiftLoss):
            loss = criterion(logits, labels[rows], target_logits)  # changed
        else:
            loss = criterion(logits, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def mean_iou(model, pictures, labels):
    """The intersection over the union of a class's predicted and true pixels, averaged over the classes."""
    predicted = torch.cat([model(batch).max(1).indices for batch in pictures.split(100)])
    table = (CLASSES * labels + predicted).flatten().bincount(minlength=CLASSES**2).view(CLASSES, CLASSES)
    return float((table.diag() / (table.sum(0) + table.sum(1) - table.diag())).nanmean())


def score(criterion, source_digits, target_digits, *, seed=0, steps=STEPS):
    """The mean IoU on the target. The seed fixes the canvases, the first weights and the batches."""
    torch.manual_seed(seed)
    (source, labels), (target, truth) = canvases(*source_digits, 3000), canvases(*target_digits, 2000)
    return mean_iou(train(source, labels, target, criterion, steps), target, truth)  # truth only scores


LOSSES = {
    "cross-entropy": nn.CrossEntropyLoss,
    "LambdaShiftLoss": lambda: LambdaShiftLoss(CLASSES),  # changed
}

if __name__ == "__main__":
    domains, steps = (digits("usps"), digits("mnist")), int(sys.argv[1]) if sys.argv[1:] else STEPS
    for name, make in LOSSES.items():
        print(f"{name}: {score(make(), *domains, steps=steps):.1%} mean IoU on MNIST")
