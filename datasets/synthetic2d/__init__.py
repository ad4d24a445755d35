"""Synthetic 2D heads for the demo and the tests. They must not be used for accuracy figures."""
