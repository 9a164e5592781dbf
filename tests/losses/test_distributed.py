import os
import subprocess
import sys

import torch
import torch.distributed as dist
from torch import nn

from torchrda import LambdaShiftLoss


def history(source_rows, target_rows, wrap):
    """The loss and the gradient at each step, from the given rows of every batch."""
    torch.manual_seed(0)
    model, criterion, found = wrap(nn.Linear(6, 3).double()), LambdaShiftLoss(3, ramp=(2, 20), memory=64), []
    for _ in range(25):
        source, labels, target = (
            torch.randn(20, 6).double(),
            torch.randint(3, (20,)),
            torch.randn(15, 6).double(),
        )
        source, labels, target = source[source_rows], labels[source_rows], target[target_rows]
        logits = model(torch.cat([source, target])).split([len(source), len(target)])
        loss = criterion(logits[0], labels, logits[1], source_features=source, target_features=target)
        model.zero_grad()
        loss.backward()
        found.append(torch.cat([loss.detach()[None], *(each.grad.flatten() for each in model.parameters())]))
    return torch.stack(found)


def rank_main(rank, folder):
    dist.init_process_group("gloo")
    rows = [(slice(0, 13), slice(0, 4)), (slice(13, 20), slice(4, 15))][rank]
    torch.save(history(*rows, nn.parallel.DistributedDataParallel), f"{folder}/{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_with_unequal_batches_equal_one_process(tmp_path):
    subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            __file__,
            tmp_path,
        ],
        check=True,
        timeout=300,
    )
    expected = history(slice(None), slice(None), lambda model: model)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=0, atol=1e-9)


if __name__ == "__main__":
    rank_main(int(os.environ["RANK"]), sys.argv[1])
