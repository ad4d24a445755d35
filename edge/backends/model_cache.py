"""The on-disk cache of compiled models. Each entry has a checksum, so a truncated or corrupt one is a miss."""

import hashlib
import os
from pathlib import Path

from earedge.system.files import write_atomically
from earedge.system.locations import get_cache_directory

MAX_ENTRY_COUNT = 48  # for each runtime; the oldest entries are deleted
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheEntry:
    """`key` holds everything that the compiled model depends on, and its `repr` must be stable."""

    def __init__(self, runtime: str, key: object) -> None:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        self.path: Path = get_cache_directory() / runtime / f"{digest[:32]}.blob"

    def read(self) -> bytes | None:
        """Return the content, or None if the entry is missing, unreadable or corrupt."""
        try:
            with self.path.open("rb") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        return content if hashlib.sha256(content).digest() == checksum else None

    def write(self, content: bytes) -> None:
        """Raise OSError if the cache directory is not writable."""
        write_atomically(self.path, hashlib.sha256(content).digest() + content)
        # Never the new entry, which is the oldest on a board that has booted with its clock unset.
        others = [path for path in self.path.parent.glob("*.blob") if path != self.path]
        for path in sorted(others, key=os.path.getmtime)[: 1 - MAX_ENTRY_COUNT]:
            path.unlink(missing_ok=True)
