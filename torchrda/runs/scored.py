"""A run without a model, which knows only the probabilities that someone else's model gave."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchrda.data import Domain
from torchrda.runs.scorer import Outputs, Scorer

CHANCES = "\0"  # with a class's index, the name of its column of probabilities, which no header can have


@dataclass(frozen=True, eq=False, kw_only=True)
class TableScorer(Scorer):
    """Its new rows are tables of probabilities, like those that `assess` took.

    Its own fields are plain values, which the checkpoint holds by their names.
    """

    class_columns: dict[str, Any]

    @property
    def classes(self) -> list[Any]:
        return list(self.class_columns.values())

    def read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        from torchrda.data.scores import read_scores

        return with_chances(*read_scores(new, replace(self.options, **options), self.class_columns)[:2])

    def shown(self, rows: Domain) -> Domain:
        return replace(rows, inputs=rows.inputs.drop(columns=self._chance_names))

    def outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        return Outputs(torch.tensor(rows.inputs[self._chance_names].to_numpy()).log(), None)

    @property
    def _chance_names(self) -> list[str]:
        return [f"{CHANCES}{index}" for index in range(len(self.class_columns))]


def with_chances(domain: Domain, chances: np.ndarray) -> Domain:
    """The rows of `read_scores` as one table."""
    import pandas as pd

    return replace(domain, inputs=domain.inputs.join(pd.DataFrame(chances).add_prefix(CHANCES)))
