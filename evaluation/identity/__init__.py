"""Identification protocols, the MDFNet paper's experiments, and their report."""
