"""Parity checks: each exported network, in its real runtime, against the PyTorch reference."""
