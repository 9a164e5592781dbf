"""What LambdaShiftLoss adds to a training step, as a ratio to cross-entropy on the same rows.

The two losses take turns, so both meet the same machine. Times are CPU times, region updates included.
For large maps it measures the loss alone, forward and backward, each in a process of its own (Linux only).
"""

import multiprocessing
import resource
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


def large_maps(adapt, shape=(8, 21, 512, 512), calls=4):
    """The time of a call, and the peak memory beyond that of the inputs, gradients included."""
    source, target = (torch.randn(shape, requires_grad=True) for _ in range(2))
    labels = torch.randint(shape[1], shape[:1] + shape[2:])
    labels[:, :8] = -100
    criterion = LambdaShiftLoss(shape[1], ramp=(0, 0)) if adapt else nn.CrossEntropyLoss()
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    for _ in range(calls):
        source.grad = target.grad = None
        criterion(*(source, labels, target)[: 2 + adapt]).backward()
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
    seconds = (time.process_time() - start) / calls
    return f"{seconds:.2f} s and {megabytes:.0f} MB with {type(criterion).__name__}"


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print("8 × 21 × 512 × 512 logits:", ", ".join(pool.map(large_maps, [False, True], chunksize=1)))
    digits, resnet = cnn((1, 16, 16)), timm.create_model("resnet18", num_classes=0)
    print("digits CNN, 48 + 48 rows:", ratio(digits, WIDTH, 10, (1, 16, 16), 48, 400))
    print("ResNet-18 at 64 px, 32 + 32 rows:", ratio(resnet, 512, 31, (3, 64, 64), 32, 20))
