"""Add a bound on the target error to an ordinary LightningModule, and stop early without target labels.

python examples/bound_monitor.py      # the curves go to lightning_logs/
"""

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from torchrda.lightning import BoundMonitor  # 1


class Classifier(L.LightningModule):
    """Knows nothing of domains."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, images):
        return self.layers(images)

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(0)
digits, order = load_digits(), torch.randperm(1797)
images, labels = torch.tensor(digits.data / 16).float()[order], torch.tensor(digits.target)[order]
training = TensorDataset(images[:700], labels[:700])
held_out = TensorDataset(images[700:1200], labels[700:1200])
target = 0.6 * images[1200:] + 0.1 * torch.randn(597, 64)  # a dim, noisy scanner
model = Classifier()

monitor = BoundMonitor(held_out, target)  # 2
callbacks = [monitor, EarlyStopping("bound/selection")]  # 3
trainer = L.Trainer(max_epochs=100, log_every_n_steps=10, callbacks=callbacks)
trainer.fit(model, DataLoader(training, batch_size=64, shuffle=True))

certificate = monitor.certificates[trainer.global_step]
error = (model.cpu()(target).argmax(1) != labels[1200:]).float().mean()
print(f"Stopped after {trainer.current_epoch} epochs. {certificate.assumption}")
print(f"If so, the target error is at most {certificate.value:.1%}.")
print(f"The best guess is {certificate.estimate:.1%}; the hidden labels say {error:.1%}.")
