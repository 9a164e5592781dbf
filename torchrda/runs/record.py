"""All that a run knows, as one value. Its `model.ckpt` holds just this."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchrda.bounds.classification import classifier_held_out
from torchrda.bounds.held_out import HeldOut
from torchrda.bounds.regression import regressor_held_out
from torchrda.data import Domain
from torchrda.data.labels import label_indices
from torchrda.methods.summary import Summary
from torchrda.runs.folder import MODEL
from torchrda.runs.scorer import Outputs, Scorer
from torchrda.runs.seen import Seen
from torchrda.runs.watch import Watch
from torchrda.shift.columns import Columns


class Bound(NamedTuple):
    """The settings of a run's bound, as in `torchrda.bounds.certify`. A regression has a `max_loss`."""

    lam: float
    delta: float
    max_loss: float | None = None
    class_shares: bool = True
    calibrated: bool = False


class StandIn(NamedTuple):
    """What takes the source's place when a run adapts again.

    Attributes:
        summary, seed: Rows are drawn from it, with this seed.
        held_out: The results of the source-only model, which stay true whatever the batch.
    """

    summary: Summary
    seed: int
    held_out: HeldOut


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """A model, and what is known of the rows that made it. It holds no source row, and no path.

    Attributes:
        held_out: The model's results on the source rows that it never saw.
        source_name, target_name: What the report calls the domains. A source-only fit may have no target.
        seen: Which rows the run has seen. None in format 1.
        watch: What the alarms compare new rows with. None in format 1, and after `assess`.
        columns: How the source's columns are distributed. None if it has none, and before format 9.
        stand_in: None if the run cannot adapt again.
        earlier: The figures of the batches before its target, which may be none. None unless `adapt` made it.
        batch: Those of its target, once it is written.
    """

    scorer: Scorer
    held_out: HeldOut
    bound: Bound
    source_name: str
    target_name: str | None
    seen: Seen | None
    watch: Watch | None = None
    columns: Columns | None = None
    stand_in: StandIn | None = None
    earlier: tuple[dict[str, Any], ...] | None = None
    batch: dict[str, Any] | None = None

    @property
    def from_summary(self) -> bool:
        """Whether it was adapted from another run, and so never saw the source's rows."""
        return self.earlier is not None


class Saved(NamedTuple):
    """A record in its folder.

    Attributes:
        path: That of its checkpoint.
        model_id: It differs between any two checkpoints, and so tells whether the file is still this one.
        target: The run's target, as rows or as a path, if that is known without the folder's other files.
    """

    record: Record
    path: Path
    model_id: str
    target: Any = None

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def place(self) -> Path:
        """What a command calls the run: its folder, or a checkpoint of another name."""
        return self.folder if self.path.name == MODEL else self.path


def held_out_of(rows: Domain, outputs: Outputs, classes: list[Any] | None, bound: Bound) -> HeldOut:
    """From the `outputs` for labelled source `rows`, without any logit for unknown classes."""
    if classes is None:
        found = regressor_held_out(outputs.model, torch.tensor(rows.labels), bound.max_loss or 1, rows.groups)
        return found.pooled()
    labels = torch.from_numpy(label_indices(rows.labels, classes) % (len(classes) + 1))
    return classifier_held_out(
        outputs.model, labels, outputs.reference, rows.groups, outputs.decided
    ).pooled()
