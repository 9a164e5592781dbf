"""The certificate's coverage and slack on real pairs of domains, and its estimate beside ATC's.

    python benchmarks/bound_coverage.py [--seeds 0 1 2] [--sets office31 surf reviews digits]

Office-31 and digits go through features.yaml and digits.yaml, the rest through LambdaShiftClassifier, with a
quarter of the source held out. Logits are kept in benchmarks/results, for the same code.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import runs
from datasets import tasks
from kept import results_folder
from scipy.special import entr, softmax

from torchrda.bounds import certify
from torchrda.bounds.certificate import DEFAULT_LAM
from torchrda.data import label_indices, read_domain
from torchrda.estimators import LambdaShiftClassifier

CACHE = results_folder("bounds")
LAMS = sorted({0, 0.05, 0.1, 0.2, DEFAULT_LAM})
RUNS = {"office31": ["features"], "digits": ["usps-mnist", "mnist-usps"]}  # suites of runs.py


def through_a_run(suite, source, target, seed):
    run = runs.run(suite, source, target, seed)
    domain = read_domain(runs.SUITES[suite][1].format(target), labelled=True)
    held_out, reference = run._held_out
    return {
        "labels": run._labels,
        "truth": label_indices(domain.labels, run.model.classes),
        "source": held_out,
        "target": run.model.predict(domain.inputs),
        "reference_source": held_out if reference is None else reference,
        "reference_target": run.reference.predict(domain.inputs),
    }


def through_the_estimator(task, seed):
    order = np.random.default_rng(seed).permutation(len(task.labels))
    held_out, training = np.split(order, [len(order) // 4])
    result = {"labels": task.labels[held_out], "truth": task.target_labels}
    for prefix, target in ("", task.target), ("reference_", None):
        model = LambdaShiftClassifier().fit(task.source[training], task.labels[training], X_target=target)
        for name, rows in ("source", task.source[held_out]), ("target", task.target):
            result[prefix + name] = np.log(model.predict_proba(rows, domain=name).clip(min=1e-300))
    return result


def pairs(dataset: str, seed: int) -> Iterator[tuple[str, dict]]:
    """The name and the logits of each pair."""
    if dataset in RUNS:
        jobs = {
            f"{source}→{target}": partial(through_a_run, suite, source, target)
            for suite in RUNS[dataset]
            for source, target in runs.SUITES[suite][2]
        }
    else:
        jobs = {task.name: partial(through_the_estimator, task) for task in tasks(dataset)}
    CACHE.mkdir(parents=True, exist_ok=True)
    for name, job in jobs.items():
        path = CACHE / f"{dataset}-{name.replace('→', '-')}-{seed}.npz"
        if not path.exists():
            np.savez(path, **job(seed))
        yield name, dict(np.load(path))


def atc(source, labels, target):
    """Average thresholded confidence (Garg et al. 2022), with negative entropy as the score."""
    source_scores, target_scores = (-entr(softmax(x.astype(float), axis=1)).sum(1) for x in (source, target))
    return np.mean(target_scores < np.quantile(source_scores, np.mean(source.argmax(1) != labels)))


def measure(logits, model):
    prefix = "" if model == "adapted" else "reference_"
    source, target = logits[prefix + "source"], logits[prefix + "target"]
    references = {
        f"reference_{domain}_logits": logits[f"reference_{domain}"] for domain in ("source", "target")
    }
    certificate = certify(source, logits["labels"], target, **({} if prefix else references))
    error = np.mean(target.argmax(1) != logits["truth"])
    return {
        "error": error,
        "bound": certificate.value,
        "λ needed": certificate.largest_lam(error) or 0.0,
        "estimate off by": abs(certificate.estimate - error),
        "ATC off by": abs(atc(source, logits["labels"], target) - error),
        "source error off by": abs(certificate.source_error - error),
        **{f"holds {lam}": certificate.at(lam) >= error for lam in LAMS},
        **{f"slack {lam}": certificate.at(lam) - error for lam in LAMS},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--sets", nargs="+", default=["office31", "surf", "reviews", "digits"])
    arguments = parser.parse_args()
    results = pd.DataFrame(
        {"model": model, "set": dataset, "pair": name, "seed": seed, **measure(logits, model)}
        for dataset in arguments.sets
        for seed in arguments.seeds
        for name, logits in pairs(dataset, seed)
        for model in ("adapted", "source-only")
    )
    columns = {"pairs": ("pair", "size")} | {f"holds {lam}": (f"holds {lam}", "sum") for lam in LAMS}
    slack = {f"slack {lam}": (f"slack {lam}", "mean") for lam in LAMS}
    by_set = results.groupby(["model", "set"])
    tables = {
        "Coverage and mean slack at each λ": by_set.agg(**columns, **slack),
        "The same for each seed": results.groupby(["model", "seed"]).agg(**columns, **slack),
        "The estimates": by_set[["error", "estimate off by", "ATC off by", "source error off by"]].mean(),
        "Failures at λ = 0, and the λ that each needs": results[~results["holds 0"]].loc[:, :"λ needed"],
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
