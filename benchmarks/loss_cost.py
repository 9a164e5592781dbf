"""What LambdaShiftLoss adds to a training step, as a ratio to cross-entropy on the same rows.

The two losses take turns, so both meet the same machine. Times are CPU times, region updates included.
"""

import time

import timm
import torch
from torch import nn

from torchrda import LambdaShiftLoss
from torchrda.encoders.networks import WIDTH, cnn


def ratio(encoder, width, classes, shape, rows, steps):
    head, criterion = nn.Linear(width, classes), LambdaShiftLoss(classes, ramp=(0, 0))
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()])
    images, labels = torch.rand(2 * rows, *shape), torch.randint(classes, (rows,))

    def adapted(features):
        (zs, zt), logits = features.chunk(2), head(features).chunk(2)
        return criterion(logits[0], labels, logits[1], source_features=zs, target_features=zt)

    def plain(features):
        return nn.functional.cross_entropy(head(features)[:rows], labels)

    for _ in range(59):  # fills the memory, and leaves an update of the regions due
        adapted(torch.randn(2 * rows, width))
    spent = {plain: [], adapted: []}
    for _ in range(steps + 1):
        for loss, times in spent.items():
            start = time.process_time()
            optimizer.zero_grad()
            loss(encoder(images)).backward()
            optimizer.step()
            times.append(time.process_time() - start)
    base, ours = (sum(times[1:]) / steps for times in spent.values())
    return (
        f"{1000 * base:.1f} ms a step with cross-entropy, {ours / base:.3f} times that with LambdaShiftLoss"
    )


if __name__ == "__main__":
    digits, resnet = cnn((1, 16, 16)), timm.create_model("resnet18", num_classes=0)
    print("digits CNN, 48 + 48 rows:", ratio(digits, WIDTH, 10, (1, 16, 16), 48, 400))
    print("ResNet-18 at 64 px, 32 + 32 rows:", ratio(resnet, 512, 31, (3, 64, 64), 32, 20))
