"""What a run says about rows that belong to none of the source's classes."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor

from torchrda.bounds import Certificate

_GROUPS, _EXAMPLES = 12, 6


def describe_new_rows(
    new: Tensor, groups: Tensor, ids: np.ndarray, nearest: np.ndarray, certificate: Certificate
) -> dict[str, Any]:
    """For `metrics.json`: the `new` rows, their largest `groups`, and what the bound leaves for the others.

    `nearest` has the known class that each row would get. Examples are evenly spaced among a group's rows.
    """
    share, found = float(new.double().mean()), []
    for group in [*groups[new & (groups >= 0)].unique().tolist()[:_GROUPS], -1]:
        if len(rows := (new & (groups == group)).nonzero()[:, 0]):
            names = nearest[rows.numpy()].tolist()
            shown = rows[np.unique(np.linspace(0, len(rows) - 1, _EXAMPLES).astype(int))].tolist()
            examples = [{"row": row, "id": str(ids[row])} for row in shown]
            about = {"rows": len(rows), "nearest_class": Counter(names).most_common(1)[0][0]}
            found.append({"group": group + 1 or None, **about, "examples": examples})
    others = (certificate.value - share) / (1 - share) if share < 1 else None
    return {"rows": int(new.sum()), "share": share, "bound_on_others": others, "groups": found}
