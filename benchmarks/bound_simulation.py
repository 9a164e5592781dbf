"""How often the certificate fails, and its slack, where the worst λ-shift holds exactly; and its speed.

python benchmarks/bound_simulation.py [TRIALS]
"""

import sys
import time

import numpy as np
import torch
from scipy import integrate, stats

from torchrda.bounds import certify

SOURCE_ROWS, TARGET_ROWS, DELTA = 1000, 4000, 0.05


def error_rate(margins):
    return 0.5 * np.exp(-margins)


def draw(rng, rows, classes, scale, lam):
    """Logits whose margins are exponential with mean `scale`, and labels after the worst λ-shift."""
    margins, predicted = rng.exponential(scale, rows), rng.integers(classes, size=rows)
    wrong = (rng.random(rows) < error_rate(margins)) | (rng.random(rows) < lam)
    return np.eye(classes)[predicted] * margins[:, None], (predicted + wrong) % classes


def simulate(trials, classes, target_scale, lam):
    """The slack of each trial, for the rows in hand and for future rows."""
    rng = np.random.default_rng(0)
    density = stats.expon(scale=target_scale).pdf
    expected = lam + (1 - lam) * integrate.quad(lambda x: error_rate(x) * density(x), 0, np.inf)[0]
    slack = []
    for _ in range(trials):
        source = draw(rng, SOURCE_ROWS, classes, 3.0, 0)
        target, truth = draw(rng, TARGET_ROWS, classes, target_scale, lam)
        errors = {"in_hand": np.mean(target.argmax(1) != truth), "future": expected}
        slack.append(
            [certify(*source, target, lam=lam, delta=DELTA, rows=k).value - e for k, e in errors.items()]
        )
    return np.array(slack)


def speed():
    source, target = torch.randn(1000, 31), torch.randn(1_000_000, 31)
    references = {"reference_source_logits": source + 1, "reference_target_logits": target + 1}
    for name, options in ("one model", {}), ("with a reference", references):
        seconds = []
        for _ in range(3):
            start = time.process_time()
            certify(source, source.argmax(1), target, **options).to_dict()
            seconds.append(time.process_time() - start)
        print(f"A million target rows, 31 classes, {name}: {np.median(seconds):.2f} CPU-seconds")


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(f"{trials} trials, {SOURCE_ROWS} source and {TARGET_ROWS} target rows, δ = {DELTA}\n")
    print("| classes | target's margins | λ | fails, in hand | slack | fails, future | slack |")
    print("|---|---|---|---|---|---|---|")
    for classes, target_scale, lam in (31, 3.0, 0), (31, 1.5, 0.1), (2, 1.5, 0.3), (10, 1.5, 0.1):
        columns = (
            f"{np.mean(s < 0):.1%} | {s.mean():.3f}" for s in simulate(trials, classes, target_scale, lam).T
        )
        margins = "as the source's" if target_scale == 3 else "halved"
        print(f"| {classes} | {margins} | {lam} | {' | '.join(columns)} |", flush=True)
    print()
    speed()
