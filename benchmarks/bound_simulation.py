"""How often the certificate fails, and its slack, where one of its assumptions holds exactly; and its speed.

python benchmarks/bound_simulation.py [TRIALS]
"""

import sys
import time
from itertools import product

import numpy as np
import torch
from scipy import integrate, stats

from torchrda.bounds import certify

SOURCE_ROWS, TARGET_ROWS, DELTA = 1000, 4000, 0.05
SHARES = [
    ((0.8, 0.2), (0.2, 0.8)),
    ((0.6, 0.25, 0.15), (0.1, 0.2, 0.7)),
    ((0.3, 0.2, 0.2, 0.1, 0.1, 0.1), (0.04, 0.04, 0.04, 0.04, 0.04, 0.8)),
]


def error_rate(margins):
    return 0.5 * np.exp(-margins)


def draw(rng, rows, classes, scale, lam, answers):
    """Logits whose margins are exponential with mean `scale`, and labels after the worst λ-shift.

    The model only ever predicts so many `answers`.
    """
    margins, predicted = rng.exponential(scale, rows), rng.integers(answers, size=rows)
    wrong = (rng.random(rows) < error_rate(margins)) | (rng.random(rows) < lam)
    return np.eye(classes)[predicted] * margins[:, None], (predicted + wrong) % classes


def simulate(trials, classes, answers, target_scale, lam):
    """The slack of each trial, for the rows in hand and for future rows."""
    rng = np.random.default_rng(0)
    density = stats.expon(scale=target_scale).pdf
    expected = lam + (1 - lam) * integrate.quad(lambda x: error_rate(x) * density(x), 0, np.inf)[0]
    slack = []
    for _ in range(trials):
        source = draw(rng, SOURCE_ROWS, classes, 3.0, 0, answers)
        target, truth = draw(rng, TARGET_ROWS, classes, target_scale, lam, answers)
        errors = {"in_hand": np.mean(target.argmax(1) != truth), "future": expected}
        slack.append(
            [certify(*source, target, lam=lam, delta=DELTA, rows=k).value - e for k, e in errors.items()]
        )
    return np.array(slack)


def new_shares(trials, rows, gap, before, after):
    """The slack of each trial at λ = 0, for Gaussian classes `gap` apart and the source's best classifier."""
    rng, slack = np.random.default_rng(0), []

    def sample(count, shares):
        labels = rng.choice(len(shares), count, p=shares)
        points = rng.normal(size=(count, len(shares))) + gap * np.eye(len(shares))[labels]
        return gap * points + np.log(before), labels

    for _ in range(trials):
        source, (target, truth) = sample(rows, before), sample(TARGET_ROWS, after)
        slack.append(certify(*source, target, lam=0, delta=DELTA).value - np.mean(target.argmax(1) != truth))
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
    print("| classes | predicted | target's margins | λ | fails, in hand | slack | fails, future | slack |")
    print("|---|---|---|---|---|---|---|---|")
    shifts = (31, 31, 3.0, 0), (31, 31, 1.5, 0.1), (10, 10, 1.5, 0.1), (2, 2, 1.5, 0.3)
    for shift in *shifts, (2, 1, 3.0, 0.1), (2, 1, 1.5, 0.1), (2, 1, 1.5, 0.3):
        columns = (f"{np.mean(s < 0):.1%} | {s.mean():.3f}" for s in simulate(trials, *shift).T)
        margins = "as the source's" if shift[2] == 3 else "halved"
        print(f"| {shift[0]} | {shift[1]} | {margins} | {shift[3]} | {' | '.join(columns)} |", flush=True)
    print("\n| source rows | gap | source's shares | target's | fails | slack |\n|---|---|---|---|---|---|")
    for rows, gap, (before, after) in product((60, 1000), (1, 3), SHARES):
        s = new_shares(trials, rows, gap, before, after)
        print(f"| {rows} | {gap} | {before} | {after} | {np.mean(s < 0):.1%} | {s.mean():.3f} |", flush=True)
    print()
    speed()
