"""`audits.json`: the rows that a run has asked about, what it predicted for them, and the labels so far."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torchrda.runs.folder import AUDITS, AUDITS_MARK, hold, write_json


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
    """

    name: str
    is_target: bool
    population: int
    ids: list[str] = field(default_factory=list)
    predictions: list[Any] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    looks: list[int] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def audited(self) -> int:
        return max(self.looks, default=0)


@contextmanager
def ledger(folder: Path) -> Iterator[dict[str, Draws]]:
    """The draws of each batch, by its code. They are saved if the block ends without an error."""
    with hold(folder):
        path = folder / AUDITS
        try:
            saved = json.loads(path.read_bytes())[AUDITS_MARK] if path.exists() else {}
            batches = {code: Draws(**each) for code, each in saved.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged, or no run wrote it. Move it away. Asking again for as many rows then "
                "gives the same sheets."
            ) from error
        yield batches
        write_json(path, {AUDITS_MARK: {code: asdict(each) for code, each in batches.items()}})
