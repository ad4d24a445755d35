"""Atomic replacement of a bundle, so that a failed export leaves the old one intact."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from earedge.bundle.manifest import MANIFEST_NAME
from earedge.bundle.reader import Bundle
from earedge.errors import EarEdgeError
from earedge.system.files import sync_file
from earedge.system.temporary_directory import create_temporary_directory

_IGNORED_NAMES = (".DS_Store", "Thumbs.db")


class _Listing(msgspec.Struct):
    format_version: int
    sha256: dict[str, str]


@contextmanager
def stage_bundle(output_path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `output_path`, zipped if it ends in .zip, unless the block raises."""
    output_path = output_path.resolve()
    _recover_backup(output_path)
    _check_replaceable(output_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = create_temporary_directory(f".{output_path.name}.", output_path.parent)
    try:
        directory = temporary_directory / "new"
        directory.mkdir()
        yield directory
        _check_replaceable(output_path)
        if _is_zip(output_path):
            archive = Path(shutil.make_archive(str(directory), "zip", directory))
            archive.chmod(min(path.stat().st_mode for path in directory.iterdir()))  # private if a gallery is
            sync_file(archive)
            archive.replace(output_path)
        else:
            for path in directory.iterdir():
                sync_file(path)
            _replace_directory(directory, output_path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _is_zip(output_path: Path) -> bool:
    return output_path.suffix.lower() == ".zip" and not output_path.is_dir()


def _check_replaceable(output_path: Path) -> None:
    """Raise EarEdgeError unless `output_path` is absent, empty, or a bundle with no other files in it."""
    if not output_path.exists():
        return
    if _is_zip(output_path):
        try:
            Bundle.open(output_path)
        except EarEdgeError:
            raise EarEdgeError(
                f"{output_path}: exists and is not a bundle; remove it or choose another --out"
            ) from None
        return
    if not output_path.is_dir() or output_path == Path.cwd():
        raise EarEdgeError(
            f"{output_path}: --out must be a directory of its own, or a name that ends in .zip"
        )
    try:
        listing = msgspec.json.decode((output_path / MANIFEST_NAME).read_text("utf-8-sig"), type=_Listing)
        bundle_names = {MANIFEST_NAME, *listing.sha256}
    except (OSError, UnicodeError, msgspec.DecodeError):
        bundle_names = set()
    if foreign_names := sorted(
        {path.name for path in output_path.iterdir()} - bundle_names - set(_IGNORED_NAMES)
    ):
        raise EarEdgeError(
            f"{output_path}: holds {foreign_names[0]}, which is not part of a bundle; move it or choose another --out"
        )


def _get_backup_path(output_path: Path) -> Path:
    return output_path.with_name(f".{output_path.name}.replaced")


def _replace_directory(new_directory: Path, output_path: Path) -> None:
    """Swap in `new_directory` with two renames. `_recover_backup` repairs a power cut between them."""
    try:
        if output_path.exists():
            output_path.rename(_get_backup_path(output_path))
        new_directory.rename(output_path)
    finally:
        _recover_backup(output_path)


def _recover_backup(output_path: Path) -> None:
    if _get_backup_path(output_path).exists() and not output_path.exists():
        _get_backup_path(output_path).rename(output_path)
    shutil.rmtree(_get_backup_path(output_path), ignore_errors=True)
