"""A run without a model, which knows only the probabilities that someone else's model gave."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from torchrda.data import Domain, ReadOptions
from torchrda.runs.run import Outputs, Run

CHANCES = "\0"  # with a class's index, the name of its column of probabilities, which no header can have


@dataclass(eq=False, repr=False, kw_only=True)
class ScoredRun(Run):
    """Its new rows are tables of probabilities, like those that `assess` took."""

    predictor: Any = None
    _class_columns: dict[str, Any]

    @property
    def model(self) -> NoReturn:
        raise ValueError("This run assessed a table of probabilities, so it holds no model.")

    @property
    def _classes(self) -> list[Any]:
        return list(self._class_columns.values())

    def _read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        from torchrda.data.scores import read_scores

        reading = ReadOptions(**asdict(self._options) | options)
        return with_chances(*read_scores(new, reading, self._class_columns)[:2])

    def _shown(self, domain: Domain) -> Domain:
        return replace(domain, inputs=domain.inputs.drop(columns=self._chance_names))

    def _outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        return Outputs(torch.tensor(rows.inputs[self._chance_names].to_numpy()).log(), None)

    @property
    def _chance_names(self) -> list[str]:
        return [f"{CHANCES}{index}" for index in range(len(self._class_columns))]


def with_chances(domain: Domain, chances: np.ndarray) -> Domain:
    """The rows of `read_scores` as one table."""
    import pandas as pd

    return replace(domain, inputs=domain.inputs.join(pd.DataFrame(chances).add_prefix(CHANCES)))
