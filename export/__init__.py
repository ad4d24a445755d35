"""Converters, the parity check and the bundle writer."""
