"""The documented import path of erasure. `earedge.events.erasure` implements it."""

from earedge.events.erasure import erase, replace_people

__all__ = ["erase", "replace_people"]
