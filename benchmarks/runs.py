"""Accuracy through the shipped configs, as the command line runs them: a quarter of the source is held out.

    python benchmarks/runs.py [SUITE ...] [--seeds N] [--scaling]

Each run's folder is kept under benchmarks/results, and is not computed again by the same code. With
--scaling, a line follows for per-domain scaling: it standardises the features of the run's encoder in each
domain, and fits a logistic regression on the whole source.
"""

import argparse
import itertools

import numpy as np
from datasets import DOMAINS, Task
from kept import results_folder
from wide import scaled_apart

from torchrda import runs
from torchrda.data import read_domain

RESULTS = results_folder("runs")
OFFICE, DIGITS = ["amazon", "dslr", "webcam"], ["usps", "mnist"]
REVIEWS = ["books", "dvd", "electronics", "kitchen"]
CITIES, HEART = DOMAINS["weather"], DOMAINS["heart"]


def pairs(names):
    return list(itertools.permutations(names, 2))


SMALL = {"model.encoder": "resnet18.a1_in1k", "model.image_size": 96}
SMALL_DINO = {"model.encoder": "dinov2", "model.image_size": 98}
TUNED = SMALL | {"trainer.max_steps": 400}
BF16 = {"trainer.precision": "bf16-mixed"}
FORTH, BACK = [("amazon", "webcam")], [("webcam", "amazon")]

# name: config, the path of a domain, the pairs of domains, overrides
SUITES = {
    "images": ("images", "office31/{}", pairs(OFFICE), {}),
    **{
        f"{name}-{size}": (
            "images",
            "office31/{}",
            FORTH,
            {"model.encoder": encoder, "model.image_size": size},
        )
        for size in (28, 56, 112)
        for name, encoder in (("dinov2", "dinov2"), ("resnet50", "resnet50.a1_in1k"))
    },
    "office": ("office", "office31/{}", FORTH, {}),
    "office-qp": ("office", "office31/{}", FORTH, {"model.head": "qp"}),
    "small": ("office", "office31/{}", FORTH, SMALL),
    "small-back": ("office", "office31/{}", BACK, SMALL),
    "small-dinov2": ("office", "office31/{}", FORTH, SMALL_DINO),
    "tuned": ("office_finetune", "office31/{}", FORTH, TUNED),
    "tuned-source-only": ("office_finetune", "office31/{}", FORTH, TUNED | {"model.source_only": True}),
    "tuned-back": ("office_finetune", "office31/{}", BACK, TUNED),
    "tuned-dinov2": ("office_finetune", "office31/{}", FORTH, TUNED | BF16 | SMALL_DINO),
    "tuned-full": ("office_finetune", "office31/{}", pairs(OFFICE), {}),
    "features": ("features", "office31_resnet50/{}.npz", pairs(OFFICE), {}),
    "usps-mnist": ("digits", "{}", [DIGITS], {}),
    "mnist-usps": ("digits", "{}", [DIGITS[::-1]], {}),
    "usps-mnist-cross-entropy": ("digits", "{}", [DIGITS], {"model.row_loss": "cross_entropy"}),
    "qp-hinge": ("digits_qp", "{}", [DIGITS], {"model.row_loss": "hinge"}),
    "qp": ("digits_qp", "{}", [DIGITS], {}),
    "qp-detached": ("digits_qp", "{}", [DIGITS], {"model.detach": True}),
    "qp-no-target-term": ("digits_qp", "{}", [DIGITS], {"model.target_term": False}),
    "heart": ("table", "heart/{}.csv", pairs(HEART), {"data.label": "disease"}),
    "weather": ("table", "weather/{}.csv", pairs(CITIES), {"data.label": "RainTomorrow"}),
    "defects": ("table", "defects/{}.csv", pairs(DOMAINS["defects"]), {"data.label": "defective"}),
    "reviews": ("text", "reviews/{}.csv", pairs(REVIEWS), {"data.label": "sentiment"}),
    "reviews-sentence": (
        "text",
        "reviews/{}.csv",
        pairs(REVIEWS),
        {"data.label": "sentiment", "model.encoder": "sentence"},
    ),
    "wine": (
        "table",
        "wine/winequality-{}.csv",
        pairs(["red", "white"]),
        {"data.label": "quality", "data.task": "regression"},
    ),
}


def run(suite, source, target, seed):
    config, path, _, overrides = SUITES[suite]
    folder = RESULTS / suite / f"{source}-{target}-{seed}"
    if (folder / "metrics.json").exists():
        return runs.load(folder)
    domains = {"data.source": path.format(source), "data.target": path.format(target)}
    settings = {"seed": seed, "trainer.enable_progress_bar": False, **domains, **overrides}
    return runs.fit(config, settings, out=folder, resume=True)


def scaling(suite, source, target):
    """The accuracy of per-domain scaling, in percent."""
    encoder = run(suite, source, target, 0).predictor.encoder
    first, second = (read_domain(SUITES[suite][1].format(name), labelled=True) for name in (source, target))
    rows, others = (encoder.encode(each.inputs).astype(float) for each in (first, second))
    return 100 * np.mean(scaled_apart(Task("", rows, first.labels, others, None, "auto"), 0) == second.labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in SUITES if name != "tuned-full"]  # which needs a GPU
    parser.add_argument("suites", nargs="*", default=usual, metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scaling", action="store_true", help="for frozen encoders of images and features")
    arguments = parser.parse_args()
    print(
        "| suite | score | source-only | adapted | worst pair | worst change | bound held | alarms |\n"
        + "|---" * 8
        + "|"
    )
    for suite in arguments.suites:
        found = [
            [run(suite, *pair, seed).metrics for pair in SUITES[suite][2]] for seed in range(arguments.seeds)
        ]
        alarms = sum(bool(each["alarms"]) for row in found for each in row)
        found = [[each["oracle"] for each in row] for row in found]
        held = [each["bound_holds"] for row in found for each in row]
        for score in ["rmse"] if "rmse" in found[0][0] else ["accuracy", "balanced_accuracy"]:
            scale, form, worst = (1, ".3f", np.max) if score == "rmse" else (100, ".1f", np.min)
            plain, adapted = (
                scale * np.array([[each.get(name, each[score]) for each in row] for row in found])
                for name in (f"source_only_{score}", score)
            )
            cells = [f"{x.mean():{form}} ± {x.mean(1).std():{form}}" for x in (plain, adapted)]
            cells.append(f"{worst(adapted.mean(0)):{form}}")
            change = worst((adapted - plain).mean(0))
            cells += [f"{change:+{form}}", f"{sum(held)}/{len(held)}", str(alarms)]
            print(f"| {suite} | {score} | {' | '.join(cells)} |", flush=True)
        if arguments.scaling:
            mean = np.mean([scaling(suite, *pair) for pair in SUITES[suite][2]])
            print(f"| {suite}, per-domain scaling | accuracy | | {mean:.1f} | | | | |", flush=True)


if __name__ == "__main__":
    main()
