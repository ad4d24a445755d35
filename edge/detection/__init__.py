"""Ear detection, landmark alignment, normalization and quality checks."""
