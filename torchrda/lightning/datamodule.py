"""The data of a run: a labelled source and an unlabelled target."""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from torchrda._statistics import ranks_within
from torchrda.bounds.groups import group_indices
from torchrda.data import Domain, ReadOptions, read_domain
from torchrda.data.combining import align, at_common_rate, concatenate
from torchrda.data.datasets import in_form_of
from torchrda.data.labels import class_names, label_indices
from torchrda.data.one_target import check_one_target, row_axes
from torchrda.data.reading import read_sources
from torchrda.data.rows import is_row_list
from torchrda.encoders.origin import origin_of
from torchrda.methods.base import Domains
from torchrda.methods.batches import Batch, Batches

_FOR_SEVERAL = "Train one model for each or, to adapt to their mixture, join their rows into one target."


class DomainDataModule(LightningDataModule):
    """Reads the domains, and serves a `LambdaShiftModule` with batches of both.

    The target's labels, if its files have any, are dropped as it is read. Each domain is passed over at its
    own pace, so their sizes may differ greatly. An epoch is one pass over the larger.

    Args:
        source: The labelled rows: class folders, a table, an image list, an .npz or svmlight file, or a data
            set's name. From Python also a pair (X, y), or a Dataset whose rows are (input, label),
            ((a, b), label) or dicts with the key "labels" or "label". A list is several source domains.
        target: The unlabelled rows of one domain, in the same form. Images may lie in one flat folder. A
            `source_only` model needs none.
        labelled_target: A few target rows with labels. They are used in training, and never scored.
        task: Whether the labels are classes or numbers.
        holdout: The share of the source that is kept out of training, to certify the model. If rows come in
            groups, it is a share of the groups.
        batch_size: Source rows in a batch, over all devices. By default it suits the model.
        target_batch_size: Target rows in a batch. By default as many.
        num_workers: Processes that load batches.
        seed: For the held-out rows and the order of the batches.
        options: How to read tables. For dict rows, `label`, `drop` and `group` name keys.

    Attributes:
        classes: The labels as the user wrote them, in the order of the logits. None for regression.
        source, held_out, target, labelled_target: The domains. `source` is the rows to train on.
    """

    _CLASS_ROWS = 1  # the fewest from which a class is learnt

    def __init__(
        self,
        source: Any,
        target: Any = None,
        *,
        labelled_target: Any = None,
        task: Literal["classification", "regression"] = "classification",
        holdout: float = 0.25,
        batch_size: int | None = None,
        target_batch_size: int | None = None,
        num_workers: int = 0,
        seed: int = 0,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__()
        if not 0 <= holdout < 1:
            raise ValueError(f"holdout is a share of the source, from 0 to below 1, but is {holdout}.")
        if any(size is not None and size < 2 for size in (batch_size, target_batch_size)):
            raise ValueError("batch_size and target_batch_size must be at least 2.")
        if target is None and labelled_target is not None:
            raise ValueError("labelled_target needs a target. Give one, or leave the labelled rows out.")
        self.task, self.seed, self.num_workers = task, seed, num_workers
        self.batch_size, self.target_batch_size = batch_size, target_batch_size
        self._signals = bool(options and options.signals)
        self._rate = options.rate if options and options.signals else None

        several = isinstance(source, list) and not is_row_list(source)
        parts = source if several else [source]
        if options and options.columns and parts:
            from torchrda.data.sharing import with_shared_columns

            parts = with_shared_columns(parts, target, labelled_target, options, task)
        sources = read_sources(parts, options, task)
        whole = concatenate([*sources[:1], *(in_form_of(sources[0], x, "another") for x in sources[1:])])
        check_one_target(target, row_axes(whole, target), "`target`", _FOR_SEVERAL)
        every = class_names(whole.labels) if task == "classification" else None
        self.classes = every and self._learnt(every, whole)
        self._origin = 0.0 if every else (origin_of(np.asarray(whole.labels, float)[:, None]) or [0.0])[0]
        read = partial(read_domain, options=options, task=task, schema=whole.schema)
        self.target: Domain | None = None
        if target is not None:
            unlabelled = read(target, labelled=False).unlabelled()
            self.target = align(whole, in_form_of(whole, unlabelled, "the target"))
        whole = at_common_rate(whole, self.target)
        self.labelled_target: Domain | None = None
        if labelled_target is not None:
            few = in_form_of(whole, read(labelled_target, labelled=True), "`labelled_target`")
            if every and (rare := (self._indices(few) < 0) & (label_indices(few.labels, every) >= 0)).any():
                cause = f"{rare.sum():,} rows of {few.name} were left out, as the model has no such class."
                warnings.warn(cause, stacklevel=2)
                few = few.take(~rare)
            self.labels(few)  # refuses unknown classes now, not after the encoding
            self.labelled_target = align(whole, few) if len(few) else None

        indices = self._indices(whole)
        held = self._held_out(indices, whole.groups, holdout)
        self.source, self.held_out = whole.take(trained := ~held & (indices >= 0)), whole.take(held)
        self.groups = np.repeat(np.arange(len(sources)), [len(each) for each in sources])[trained]
        if whole.kind == "table":
            from torchrda.data.columns import warn_of_wild_values

            warn_of_wild_values(self.source, None if self.classes else self.labels(self.source))

    def labels(self, domain: Domain) -> Tensor:
        """The labels of `domain` as class indices or as numbers, in float32 unless they need more."""
        if self.classes is None:
            return torch.tensor(domain.labels, dtype=torch.float64 if self._origin else torch.float32)
        indices = self._indices(domain)
        if (indices < 0).any():
            unknown = np.asarray(domain.labels)[indices < 0].tolist()[0]
            raise ValueError(f"{domain.name} has the class {unknown!r}, which the source lacks. Correct it.")
        return torch.from_numpy(indices)

    def _indices(self, domain: Domain) -> np.ndarray:
        """The place of each row's label among the classes, or −1. A regression has one class."""
        return label_indices(domain.labels, self.classes) if self.classes else np.zeros(len(domain), int)

    def _learnt(self, classes: list[Any], source: Domain) -> list[Any]:
        """Those of the `source`'s `classes` that the model is to predict."""
        return classes

    def _held_out(self, classes: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
        """The rows of a random share of the groups, as a mask. Each class keeps enough rows to train on."""
        index = np.arange(len(classes)) if groups is None else np.unique(groups, return_inverse=True)[1]
        ranks = np.random.default_rng(self.seed).permutation(index.max() + 1).argsort()[index]
        places = ranks_within(torch.from_numpy(classes + 1), torch.from_numpy(ranks)).numpy()
        needed = ranks[(places < self._CLASS_ROWS) & (classes >= 0)]
        return (ranks < math.ceil(share * (index.max() + 1))) & ~np.isin(ranks, needed)

    def _domains(self, source_only: bool) -> Domains:
        """What a method may learn from. A regression's labels come less their origin."""

        def labels(domain: Domain) -> Tensor:
            return self.labels(domain) if self.classes else (self.labels(domain) - self._origin).float()

        domains = Domains(self.source.inputs, labels(self.source), groups=torch.from_numpy(self.groups))
        domains = domains._replace(subjects=group_indices(self.source.groups, len(self.source)))
        if source_only or self.target is None:
            return domains
        if (few := self.labelled_target) is not None:
            domains = domains._replace(labelled=few.inputs, labelled_labels=labels(few))
        return domains._replace(target=self.target.inputs)

    def setup(self, stage: str) -> None:
        # An error in `predict_dataloader` would leave Lightning's patch on every later DataLoader.
        if stage == "predict" and self.target is None:
            raise ValueError("There is no target to predict. Give one, or pass rows to the model's predict.")

    def train_dataloader(self) -> DataLoader[Batch]:
        trainer = self.trainer
        module: Any = trainer and trainer.lightning_module
        if trainer is None or not hasattr(module, "_training"):
            raise TypeError("A DomainDataModule serves a LambdaShiftModule: pass both to Trainer.fit.")
        batches, count = module._training.batches, self.batch_size or module._method.batch_size
        sampler = _StepSampler(trainer, batches, (count, self.target_batch_size or count), self.seed)
        pinned = trainer.strategy.root_device.type == "cuda"
        return DataLoader(batches, None, sampler=sampler, num_workers=self.num_workers, pin_memory=pinned)

    def predict_dataloader(self) -> DataLoader[Tensor]:
        """The target rows, in order."""
        if self.trainer is None or self.target is None:
            raise TypeError("A DomainDataModule serves a LambdaShiftModule: pass both to Trainer.predict.")
        encoder: Any = self.trainer.lightning_module.encoder
        rows, collate = encoder.dataset(self.target.inputs), Centred.of if encoder.origin else None
        size = encoder._batch_size(self.target.inputs)
        return DataLoader(rows, batch_size=size, num_workers=self.num_workers, collate_fn=collate)


class Centred(NamedTuple):
    """A batch from which the encoder's origin has been subtracted, as it has not from a user's own."""

    rows: Tensor

    @classmethod
    def of(cls, rows: list[Tensor]) -> "Centred":
        return cls(torch.stack(rows))


class _StepSampler(DistributedSampler[list[Tensor]]):
    """This rank's share of each batch of an epoch. `counts` are the rows of each domain, over all ranks."""

    def __init__(self, trainer: Trainer, batches: Batches, counts: tuple[int, int], seed: int) -> None:
        super().__init__((), num_replicas=trainer.world_size, rank=trainer.global_rank, seed=seed)  # type: ignore[arg-type]
        if min(counts) < trainer.world_size:
            raise ValueError(f"`batch_size` must be at least the number of devices, {trainer.world_size}.")
        self.trainer, self.batches, self.counts = trainer, batches, counts

    def __len__(self) -> int:
        if self.trainer.max_steps > 0 and self.trainer.max_epochs in (None, -1):
            return self.trainer.max_steps * self.trainer.accumulate_grad_batches  # one epoch, one bar
        sizes = len(self.batches.pool), len(self.batches.target)
        return max(math.ceil(size / count) for size, count in zip(sizes, self.counts, strict=True))

    def __iter__(self) -> Iterator[list[Tensor]]:
        first = self.trainer.global_step * self.trainer.accumulate_grad_batches
        for step in range(first, first + len(self)):
            batch = self.batches.draw(self.counts, step, self.seed)
            yield [rows.tensor_split(self.num_replicas)[self.rank] for rows in batch]
