"""A run without a model, which knows only what someone else's model said of each row."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from torchrda.data import Domain
from torchrda.methods.correction import Correction, Scored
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

    Attributes:
        decision: Where the model's decisions stand. None if they are its likeliest class.
        hidden: For each other column of those tables, whether it gives the model's answer away.
        correction: What target labels taught it, if any did.
    """

    class_columns: dict[str, Any]
    decision: "Decision | None"
    hidden: dict[str, bool] | None
    correction: Correction | None = None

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

    def scored(self, rows: Domain) -> Scored:
        chances = rows.inputs[[f"{CHANCES}{index}" for index in range(len(self.class_columns))]]
        return Scored(torch.tensor(chances.to_numpy()).log(), [])

    def corrected(self, correction: Correction) -> Self:
        return replace(self, correction=correction)

    def _outputs(self, rows: Domain, domain: str) -> tuple[Outputs, torch.Tensor]:
        decided = torch.tensor(rows.inputs[DECIDED].to_numpy(np.int64)) if self.decision else None
        scores = (scored := self.scored(rows)).scores
        corrected = self.correction(scores, scored.rows) if self.correction else scores
        return Outputs(scores, None, decided=decided), corrected
