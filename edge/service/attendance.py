"""The documented import path of attendance. `earedge.events.attendance` implements it."""

from earedge.events.attendance import Attendance, attendance

__all__ = ["Attendance", "attendance"]
