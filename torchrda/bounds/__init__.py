"""Limits on the target error that need no target labels."""

from .auditing import Audit, audit
from .certificate import Certificate, certify_losses
from .classification import certify
from .regression import certify_regression

__all__ = ["Audit", "Certificate", "audit", "certify", "certify_losses", "certify_regression"]
