"""An alignment and a kind of regions of your own. Importing this file makes them settings everywhere.

torchrda fit --config demo.yaml --plugin examples/plugin.py --model.alignment moments
torchrda fit --config demo.yaml --plugin examples/plugin.py --model.regions slices --model.num_regions 8
"""

import torch

from torchrda.regions import Regions
from torchrda.shift import Alignment


class Moments(Alignment, name="moments"):
    """Gives each of the target's columns the source's mean and standard deviation."""

    def __init__(self):
        super().__init__("gain", "offset")  # buffers, which are saved with the model

    def fit(self, source, labels, target):
        self.gain = source.std(0) / target.std(0).clamp(min=1e-6)
        self.offset = source.mean(0) - self.gain * target.mean(0)
        return self

    def forward(self, features):
        return self.gain * features + self.offset


class Slices(Regions, name="slices"):
    """Cuts the first feature into ranges that hold equally many source rows."""

    def __init__(self, num_regions):
        super().__init__("edges")
        self.num_regions = num_regions

    def fit(self, source, labels, target):
        self.edges = source[:, 0].quantile(torch.linspace(0, 1, self.num_regions + 1).to(source))[1:-1]
        return self

    def forward(self, features):
        return torch.bucketize(features[:, 0].contiguous(), self.edges)
