"""What λ does for rare classes in the source: USPS, thinned to 10:1, → MNIST, by the shipped configs.

    python benchmarks/rare_classes.py [--configs ...] [--lams ...] [--seeds N] [--whole]

Both train with cross-entropy. The seed also decides which classes are rare. With --whole none is, which shows
what λ costs.
"""

import argparse
import itertools

import numpy as np
import torch
from digits import recalls, thinned
from kept import by_seed, remembered, results_folder
from lightning.pytorch import Trainer

from torchrda.data import read_domain
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.runs.config import resolve

RESULTS = results_folder("rare_classes")


def scores(config, lam, whole, seed):
    torch.manual_seed(seed)
    settings = resolve(config, {"model.lam": lam, "model.row_loss": "cross_entropy"})
    source, target = (read_domain(name, labelled=True) for name in ("usps", "mnist"))
    images, labels = torch.stack(list(source.inputs))[:, 0], torch.tensor(source.labels).long()
    source = tuple(each.numpy() for each in ((images, labels) if whole else thinned(images, labels)))
    data = DomainDataModule(source, "mnist", batch_size=settings["data"]["batch_size"], seed=seed)
    model = LambdaShiftModule(**settings["model"])
    Trainer(barebones=True, devices=1, **settings["trainer"]).fit(model, data)
    return recalls(model.predict(target.inputs), torch.tensor(target.labels).long())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", nargs="+", default=["digits", "digits_qp"])
    parser.add_argument("--lams", nargs="+", type=float, default=[0.0, 0.1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()
    print("| config | λ | accuracy (by seed) | worst recall (by seed) |\n|---|---|---|---|")
    for config, lam in itertools.product(arguments.configs, arguments.lams):
        keys = [(config, lam, arguments.whole, seed) for seed in range(arguments.seeds)]
        found = np.array([remembered(RESULTS, scores, *key) for key in keys])
        print(f"| {config} | {lam} | {' | '.join(map(by_seed, found.T))} |", flush=True)
