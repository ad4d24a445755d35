"""Readers for labeled data, and synthetic data, for evaluation and training."""
