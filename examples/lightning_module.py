"""Your own encoder and Datasets in Lightning, beside the source-only run of the same method."""

import torch
from lightning.pytorch import Trainer, seed_everything
from torch import nn
from torch.utils.data import TensorDataset

from torchrda.lightning import DomainDataModule, LambdaShiftModule

seed_everything(0)
labels = torch.arange(900) % 3
source, target = (4 * torch.eye(8)[labels] + 0.7 * torch.randn(900, 8) for _ in range(2))
target[:, 0] += 5  # the target has drifted toward class 0
data = DomainDataModule(TensorDataset(source, labels), TensorDataset(target))

for source_only in (True, False):
    model = LambdaShiftModule(nn.Sequential(nn.Linear(8, 32), nn.ReLU()), source_only=source_only, lr=0.01)
    trainer = Trainer(max_steps=200, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    predicted = torch.cat(trainer.predict(model, data)).argmax(1)
    print(f"{'source-only' if source_only else 'adapted'}: {(predicted == labels).float().mean():.1%}")
