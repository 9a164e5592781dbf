"""What changed between the domains: tests, class shares and alignments. No target label is needed."""

from torchrda.shift.alignment import Alignment
from torchrda.shift.findings import Finding

__all__ = ["Alignment", "Finding"]
