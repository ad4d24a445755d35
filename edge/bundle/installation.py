"""The bundle that is installed for a gallery, in a directory beside the gallery file.

The directory holds immutable bundle copies, and a state file that names two of them. A copy is complete and
synced before the state file names it, and is deleted only after that file is replaced. So a crash at any point
leaves the old bundle or the new one.
"""

import json
import os
import re
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec

from earedge.bundle.manifest import MANIFEST_NAME, Manifest
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle
from earedge.errors import EarEdgeError
from earedge.system.files import read_text, replace_atomically, sync_directory, sync_file
from earedge.system.locations import get_default_gallery_path
from earedge.system.temporary_directory import remove_orphans

STATE_NAME = "state.json"
LOCK_NAME = "lock"
# A copy holds no personal data, and the service's user must be able to read what root installed.
DIRECTORY_MODE, FILE_MODE = 0o755, 0o644

_COPY_NAME_PATTERN = r"\A[0-9a-f]+-[0-9a-f]+\Z"  # the bundle's id and a random suffix
_CopyName = Annotated[str, msgspec.Meta(pattern=_COPY_NAME_PATTERN)]


@dataclass(frozen=True)
class InstallationState:
    """Directory names of bundle copies. None stands for the built-in bundle. The field names are stored."""

    current: _CopyName | None
    previous: _CopyName | None


def get_installed_bundle(gallery_path: Path) -> Path | None:
    """Return the directory of the bundle installed for this gallery, or None for the built-in bundle.

    It reads one small file, so it can be polled. Each installation has a path of its own.
    """
    directory = get_installation_directory(gallery_path)
    current = _read_state(directory).current
    return directory / current if current else None


def get_installation_directory(gallery_path: Path) -> Path:
    return gallery_path.parent / f".{gallery_path.name}.bundles"


def is_default_bundle(bundle_path: Path, gallery_path: Path) -> bool:
    """Return True if `bundle_path` is the bundle that this gallery uses when none is given."""
    return bundle_path.resolve() == (get_installed_bundle(gallery_path) or BUILTIN_BUNDLE).resolve()


def _remove_gallery_entry(manifest: Manifest) -> Manifest:
    """Return the manifest of the installed copy. A gallery in it would outlive an erasure on the device."""
    hashes = {name: value for name, value in manifest.sha256.items() if name != manifest.gallery}
    return replace(manifest, gallery=None, sha256=hashes)


def describe_override(bundle_path: Path) -> str:
    return (
        f"{bundle_path} overrides the installed bundle. To use the installed one, remove --bundle, "
        "EAREDGE_BUNDLE and the config file's `bundle`, and restart a running service"
    )


class Installation:
    """Changes the installed bundle of one gallery. Get one from `lock_installation`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def install_bundle(self, bundle: Bundle) -> Path:
        """Copy `bundle` without its gallery, make the copy the installed bundle, and return its path."""
        state = _read_state(self._directory)
        self._remove_copies_except(state.current, state.previous, bundle.path.resolve().name)
        target = self._directory / f"{bundle.manifest.id}-{secrets.token_hex(4)}"
        try:
            manifest = _copy_bundle(bundle, target)
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise
        # Reinstalling a bundle, or replacing a corrupt copy, keeps the rollback target.
        is_upgrade = state.current is None or self._read_valid_manifest(state.current) not in (None, manifest)
        self._switch_state(
            state, InstallationState(target.name, state.current if is_upgrade else state.previous)
        )
        return target

    def roll_back(self) -> Bundle:
        """Restore the previous bundle, after verifying its files, and return it."""
        state = _read_state(self._directory)
        if state.current is None:
            raise EarEdgeError("nothing to roll back: the built-in bundle is in use")
        try:
            bundle = Bundle.open(self._directory / state.previous if state.previous else None)
            bundle.check_files()
        except EarEdgeError as error:
            raise EarEdgeError(
                f"cannot roll back: {error}. Or delete {self._directory} to use the built-in bundle"
            ) from None
        self._switch_state(state, InstallationState(state.previous, None))
        return bundle

    def _switch_state(self, old_state: InstallationState, new_state: InstallationState) -> None:
        path = self._directory / STATE_NAME
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(new_state))
            temporary_path.chmod(FILE_MODE)
        sync_directory(self._directory)
        # A running service may still load networks from the replaced copy, so it stays until the next change.
        self._remove_copies_except(new_state.current, new_state.previous, old_state.current)

    def _remove_copies_except(self, *names: str | None) -> None:
        """Also removes what a killed installation left."""
        remove_orphans(self._directory, f".{STATE_NAME}.partial-")
        for path in self._directory.iterdir():
            if re.match(_COPY_NAME_PATTERN, path.name) and path.name not in names:
                shutil.rmtree(path, ignore_errors=True)

    def _read_valid_manifest(self, name: str) -> Manifest | None:
        """Return the manifest of the copy `name`, or None if the copy is corrupt."""
        try:
            bundle = Bundle.open(self._directory / name)
            bundle.check_files()
        except EarEdgeError:
            return None
        return bundle.manifest


@contextmanager
def lock_installation(gallery_path: Path) -> Iterator[Installation]:
    """Hold the gallery's installation lock during the block. Raise EarEdgeError if another holder has it."""
    directory = get_installation_directory(gallery_path)
    if not directory.is_dir():
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(exist_ok=True)
        directory.chmod(DIRECTORY_MODE)
        sync_directory(directory.parent)
    with ExitStack() as stack:
        try:  # SQLite's write lock works on every platform, and is released when its process dies
            lock = stack.enter_context(closing(sqlite3.connect(directory / LOCK_NAME, timeout=0)))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            cause = "another install or rollback is in progress" if "locked" in str(error) else error
            raise EarEdgeError(f"cannot lock {directory / LOCK_NAME}: {cause}") from None
        yield Installation(directory)


def _read_state(directory: Path) -> InstallationState:
    path = directory / STATE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=InstallationState)
    except (FileNotFoundError, NotADirectoryError):
        return InstallationState(None, None)
    except OSError as error:
        raise EarEdgeError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise EarEdgeError(f"{path} is corrupt. Delete it, then run `earedge bundle install` again") from None


def _copy_bundle(bundle: Bundle, target: Path) -> Manifest:
    """Write a synced and verified copy of `bundle` to the new directory `target`, and return its manifest."""
    manifest = _remove_gallery_entry(bundle.manifest)
    for name in manifest.sha256:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle.get_file_path(name), target / name)
    # The JSON is edited, not encoded from `Manifest`, to keep format 1 and the keys of later releases.
    features = bundle.manifest.features
    source_directory = bundle.get_file_path(features).parents[len(Path(features).parts) - 1]
    document = json.loads(read_text(source_directory / MANIFEST_NAME))
    (target / MANIFEST_NAME).write_text(
        json.dumps(document | {"gallery": None, "sha256": manifest.sha256}, indent=2)
    )
    for path in (*target.rglob("*"), target):
        path.chmod(DIRECTORY_MODE if path.is_dir() else FILE_MODE)
        (sync_directory if path.is_dir() else sync_file)(path)
    sync_directory(target.parent)
    copy = Bundle.open(target)
    copy.check_files()
    if copy.manifest != manifest:
        raise EarEdgeError(f"{bundle.path} changed while it was being installed; install it again")
    return manifest


def resolve_bundle_path(path: Path | None) -> Path | None:
    """Return `path` if it is set, else the bundle installed for the commands' gallery. None is the built-in one."""
    gallery_path = Path(os.environ.get("EAREDGE_GALLERY") or get_default_gallery_path()).expanduser()
    return path or get_installed_bundle(gallery_path)
