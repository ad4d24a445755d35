"""Calibration sets, activation ranges, INT8 recipes and the decision threshold."""
