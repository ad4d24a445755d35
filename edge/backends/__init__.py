"""Inference backends: adapters for each runtime, and the selection among them."""
