"""A run without a model, which knows only what someone else's model said of each row."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchrda.data import Domain
from torchrda.runs.scorer import Outputs, Scorer
from torchrda.runs.upgrading import scored_rows_of_format_8

if TYPE_CHECKING:
    from torchrda.data.decisions import Decision
    from torchrda.data.scores import Scores

CHANCES = "\0"  # with a class's index, the name of its column of probabilities, which no header can have
DECIDED = "\0decided"


@dataclass(frozen=True, eq=False, kw_only=True)
class TableScorer(Scorer):
    """Its new rows are tables of probabilities, like those that `assess` took.

    Its own fields are plain values, which the checkpoint holds by their names.

    Attributes:
        decision: Where the model's decisions stand. None if they are its likeliest class.
        hidden: For each other column of those tables, whether it gives the model's answer away.
    """

    class_columns: dict[str, Any]
    decision: "Decision | None"
    hidden: dict[str, bool] | None

    @property
    def classes(self) -> list[Any]:
        return list(self.class_columns.values())

    def read(self, new: Any, options: dict[str, Any], *, whole: bool = False) -> Domain:
        from torchrda.data.scores import read_scores

        reading = replace(self.options, **options)
        return self.rows_of(read_scores(new, reading, self.class_columns))

    def rows_of(self, table: "Scores") -> Domain:
        """The model's probabilities and decisions, and the columns that a labeller may see."""
        import pandas as pd

        from torchrda.data.decisions import check_no_decision, read_decisions
        from torchrda.data.giveaways import giveaways

        answers = pd.DataFrame(table.chances).add_prefix(CHANCES)
        if self.hidden is None:
            rows = scored_rows_of_format_8(table, self.options)
            return replace(rows, inputs=rows.inputs.join(answers))
        rows, decided = table.rows, read_decisions(table, self.decision)
        hidden = [key for key in rows.inputs if self.hidden.get(key)]
        if new := [key for key in rows.inputs if key not in self.hidden]:
            if self.decision is None:
                check_no_decision(table, new)
            hidden += [key for key in giveaways([table], [decided]) if key in new]
        answers[DECIDED] = decided.astype(float)
        return replace(rows, inputs=rows.inputs.drop(columns=hidden).join(answers))

    def shown(self, rows: Domain) -> Domain:
        return replace(rows, inputs=rows.inputs[[x for x in rows.inputs if not x.startswith(CHANCES)]])

    def outputs(self, rows: Domain, domain: str = "target") -> Outputs:
        chances = rows.inputs[[f"{CHANCES}{index}" for index in range(len(self.class_columns))]]
        decided = torch.tensor(rows.inputs[DECIDED].to_numpy(np.int64)) if self.decision else None
        return Outputs(torch.tensor(chances.to_numpy()).log(), None, decided=decided)
