"""Enrollment sessions, their sample sources and their consistency checks."""
