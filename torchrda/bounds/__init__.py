"""Limits on the target error that need no target labels."""

from torchrda.bounds.auditing import Audit, audit
from torchrda.bounds.certificate import Certificate
from torchrda.bounds.classification import certify
from torchrda.bounds.losses import certify_losses
from torchrda.bounds.regression import certify_regression

__all__ = ["Audit", "Certificate", "audit", "certify", "certify_losses", "certify_regression"]
