"""Reading text files, and writing files atomically so that a crash leaves the old or the new content."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earedge.errors import EarEdgeError
from earedge.system.temporary_directory import remove_orphans


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise EarEdgeError(f"{path}: not UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise EarEdgeError(f"{path}: {error.strerror}") from None


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file is modified, created or deleted."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@contextmanager
def replace_atomically(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty temporary file beside `path`, which replaces `path` unless the block raises."""
    partial = path.with_name(f".{path.name}.partial-{os.getpid()}-")
    if mode == 0o600:  # delete the partial copies of a private file that killed writers left
        remove_orphans(path.parent, f".{path.name}.partial-")
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, mode))
        yield partial
        sync_file(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path, mode) as partial:
        partial.write_bytes(content)


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Make a new file's name survive a power failure, on the systems that can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
