"""Protocols, metrics, benchmarks and reports."""
