"""`audits.json`: the rows that a run has asked about, what it predicted for them, and the labels so far."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from torchrda.runs.checkpoints import checkpoint_id
from torchrda.runs.folder import AUDITS, AUDITS_MARK, hold, write_json
from torchrda.runs.record import Saved


@dataclass
class Draws:
    """The audit of one batch.

    Attributes:
        name, is_target: What the batch is called, and whether it is the run's own target.
        population: The number of its rows that can be drawn, which are those whose labels did not train.
        ids, predictions: Of the rows that were ever asked about, in the random order of the draw.
        ends: After how many of them each sheet ended.
        looks: How many of them each audit covered.
        labels: By a row's place among them.
        path, options: Where `ask` read the batch, if that was a file, and how.
        baseline: What the model that it is compared with predicts for those rows, if there is one.
        differing, reach: For how many rows of the population the two differ, and by how much at most.
        gates: The flags of its last audit, for the next one.
        taught: By id, the labels from which `improve` made this run.
    """

    name: str
    is_target: bool
    population: int
    ids: list[str] = field(default_factory=list)
    predictions: list[Any] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    looks: list[int] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)
    path: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    baseline: list[Any] = field(default_factory=list)
    differing: int | None = None
    reach: float = 1.0
    gates: list[str] = field(default_factory=list)
    taught: dict[str, Any] = field(default_factory=dict)

    @property
    def audited(self) -> int:
        return max(self.looks, default=0)


@contextmanager
def ledger(saved: Saved) -> Iterator[dict[str, Draws]]:
    """The draws of each batch, by its code. They are saved if the block ends without an error."""
    check_current(saved)
    with hold(saved.folder):
        yield (batches := read_ledger(saved))
        write_ledger(saved, batches)


def read_ledger(saved: Saved) -> dict[str, Draws]:
    """The same, only to look at."""
    check_current(saved)
    path = saved.folder / AUDITS
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {AUDITS_MARK: {}}
        batches = {code: Draws(**each) for code, each in content[AUDITS_MARK].items()}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or no run wrote it. Restore it. Or move it away and ask again, "
            "which may draw other rows."
        ) from error
    if content.get("model", saved.model_id) != saved.model_id:  # format 8 did not name it
        raise ValueError(f"{path} holds the audits of another model than {saved.path}. Move it away.")
    return batches


def write_ledger(saved: Saved, batches: dict[str, Draws]) -> None:
    """Into a folder that is held."""
    entries = {code: asdict(each) for code, each in batches.items()}
    write_json(saved.folder / AUDITS, {"model": saved.model_id, AUDITS_MARK: entries})


def check_current(saved: Saved) -> None:
    """Refuse a run whose file no longer holds its model."""
    if not (saved.path.is_file() and checkpoint_id(saved.path) == saved.model_id):
        raise ValueError(f"{saved.path} was overwritten or moved since this run was opened. Load it again.")
