"""What a run keeps of its source's columns, for the alarms."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrda._matrix import is_sparse, read
from torchrda._sentences import alarm
from torchrda.bounds.limits import mean_limit
from torchrda.bounds.scores import FEW_CLASSES
from torchrda.data import Domain
from torchrda.methods import Predictor
from torchrda.runs.scorer import table_spec
from torchrda.shift.duplicates import have_twins
from torchrda.shift.profile import Profile
from torchrda.space.scaling import commonest_columns, varying_counts

LEVEL = 0.002  # of each test
MOST = 0.5
_ROWS, _SOURCE_ROWS, _SPARSE_COLUMNS = 1000, 20_000, 512  # the most that are looked at
_CPU = torch.device("cpu")


class Watch(NamedTuple):
    """What a run keeps of its source, to judge any rows by.

    Attributes:
        columns: The names of a table's columns of numbers, the places of sparse features, or None for all.
        standing: Alarms about the source itself, which stand for every batch.
    """

    profile: Profile
    columns: list[Any] | None
    standing: list[dict[str, str]]

    @classmethod
    def of(
        cls, model: Predictor, source: Domain, labels: Tensor, held_out: Domain, target: Domain | None
    ) -> "Watch":
        """Only a `target` shows whether the held-out rows have more near-duplicates than new rows do."""
        kept, judged = some_rows(source, _SOURCE_ROWS), 0 < len(model.classes or ()) <= FEW_CLASSES
        source, classes = source.take(kept), labels[kept] if judged else torch.zeros(len(kept)).long()
        numbers = (table_spec(model.encoder.spec()) or {}).get("numbers", {})
        # Dates always move on, so they are not watched.
        columns: Any = [name for name in numbers if name not in source.inputs.attrs.get("dates", ())] or None
        features = _features(model, source, columns)
        if is_sparse(features):
            counts = varying_counts(read(features, slice(None), _CPU))
            columns = commonest_columns(counts, _SPARSE_COLUMNS).tolist()

        def sample(domain: Domain) -> Tensor:
            return _dense(_features(model, domain.take(some_rows(domain)), columns), columns)

        trained, held, few = _dense(features, columns), sample(held_out), some_rows(source, 4 * _ROWS)
        profile = Profile.of(trained[few], classes[few], held)
        if target is None:
            return cls(profile, columns, [])
        points, new = profile.points(trained), sample(target)
        inside, outside = (
            have_twins(profile.points(each), points, len(model.classes or [0])).float()
            for each in (held, new)
        )
        shares = {"share": float(inside.mean()), "target": float(outside.mean())}
        twinned = excess(shares["share"], len(held), shares["target"], len(new)) > MOST
        return cls(profile, columns, [alarm("near_duplicates", **shares)] * twinned)

    def rows_of(self, model: Predictor, domain: Domain) -> Tensor:
        """The rows in the profile's terms."""
        return _dense(_features(model, domain, self.columns), self.columns)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Watch":
        return cls(Profile(**saved["profile"]), saved["columns"], saved["standing"])


def excess(share: float, count: float, usual: float = 0.0, usual_count: float = np.inf) -> float:
    """By how much a `share` of `count` rows exceeds the `usual` one, or 0 if chance can explain that."""
    low = 1 - mean_limit((1 - share) * count, count, LEVEL, binary=True)
    high = usual if usual_count == np.inf else mean_limit(usual * usual_count, usual_count, 0.1, binary=True)
    return (share - usual) * bool(low > high)


def some_rows(domain: Domain, most: int = _ROWS) -> np.ndarray:
    """The places, in order, of a fixed random sample."""
    return np.sort(np.random.default_rng(0).permutation(len(domain))[:most])


def _features(model: Predictor, domain: Domain, columns: list[Any] | None) -> Any:
    """A table's numbers as they were read, since its encoder caps them."""
    if columns and isinstance(columns[0], str):
        return torch.tensor(domain.inputs[columns].to_numpy(np.float64))
    return model.encoder.encode(domain.inputs)


def _dense(features: Any, columns: list[Any] | None) -> Tensor:
    if isinstance(features, Tensor):
        return features
    dense = read(features[:, columns] if columns else features, slice(None), _CPU)
    return dense.to_dense()
