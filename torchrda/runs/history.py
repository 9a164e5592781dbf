"""The batches that a run, and the runs that it came from, were adapted to."""

from typing import Any

from torchrda.bounds import Certificate
from torchrda.runs.record import Saved
from torchrda.runs.reporting import own_metrics


def batch_entry(name: str, rows: int, certificate: Certificate) -> dict[str, Any]:
    """A batch as it stands in the `history` of `metrics.json`."""
    figures = {"estimate": certificate.estimate, "bound": certificate.value}
    alarms = [each["code"] for each in certificate.alarms]
    return {"batch": name, "rows": rows, **figures, "alarms": alarms, "audit": None}


def audited_history(saved: Saved) -> tuple[dict[str, Any], ...]:
    """A run's batches. Its own has the limits of any audit, which only its `metrics.json` knows."""
    if (batch := saved.record.batch) is None:
        return ()
    audit = (own_metrics(saved) or {}).get("audit")
    limits = audit and {"low": audit["low"], "high": audit["high"]}
    return *(saved.record.earlier or ()), batch | {"audit": limits}
