"""The batches that a run, and the runs that it came from, were adapted to."""

from contextlib import suppress
from typing import Any

from torchrda.bounds import Certificate
from torchrda.runs.reporting import short_name
from torchrda.runs.run import Run


def batch_entry(name: str, rows: int, certificate: Certificate) -> dict[str, Any]:
    """A batch as it stands in the `history` of `metrics.json`."""
    figures = {"estimate": certificate.estimate, "bound": certificate.value}
    alarms = [each["code"] for each in certificate.alarms]
    return {"batch": short_name(name), "rows": rows, **figures, "alarms": alarms, "audit": None}


def audited_history(run: Run) -> list[dict[str, Any]]:
    """The `run`'s batches. Its own has the limits of any audit, which only its `metrics.json` knows."""
    audit = None
    with suppress(FileNotFoundError):
        audit = run.metrics.get("audit")
    limits = audit and {"low": audit["low"], "high": audit["high"]}
    return [*(run._earlier or ()), run._batch | {"audit": limits}]
