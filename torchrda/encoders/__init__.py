"""Encoders turn a domain's inputs into rows of features."""
