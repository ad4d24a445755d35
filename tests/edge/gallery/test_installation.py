import errno
import json
import os
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

from earedge import EarEdgeError
from earedge.bundle.installation import get_installation_directory, get_installed_bundle, lock_installation
from earedge.bundle.reader import Bundle
from tests.edge.bundle.manifests import set_manifest_value
from tests.edge.gallery import crash_installation
from tests.edge.gallery.bundles import FORMAT_1_BUNDLE


@pytest.fixture
def gallery_path(tmp_path):
    return tmp_path / "data" / "my gällery.db"


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """Three small bundles with different identities."""
    directories = [tmp_path_factory.mktemp("bundle") for _ in range(3)]
    for index, directory in enumerate(directories):
        shutil.unpack_archive(FORMAT_1_BUNDLE, directory)
        set_manifest_value(directory, "detector_spec.min_confidence", 0.3 + index / 100)
    return [Bundle.open(directory) for directory in directories]


def install_bundle(gallery_path, bundle):
    with lock_installation(gallery_path) as installation:
        return installation.install_bundle(bundle)


def roll_back(gallery_path):
    with lock_installation(gallery_path) as installation:
        installation.roll_back()
    return get_installed_bundle(gallery_path)


def list_copies(gallery_path):
    return {path for path in get_installation_directory(gallery_path).iterdir() if path.is_dir()}


def test_install_keeps_two_copies_and_rollback_ends_at_builtin(gallery_path, bundles):
    assert get_installed_bundle(gallery_path) is None
    paths = [install_bundle(gallery_path, bundle) for bundle in bundles[:3]]
    assert (get_installed_bundle(gallery_path), list_copies(gallery_path)) == (paths[2], {*paths[1:]})
    state = json.loads((paths[2].parent / "state.json").read_text())
    assert state == {"current": paths[2].name, "previous": paths[1].name}
    assert [roll_back(gallery_path) for _ in range(2)] == [paths[1], None]
    with pytest.raises(EarEdgeError, match="nothing to roll back"):
        roll_back(gallery_path)


def test_install_copies_no_gallery_and_is_readable_under_any_umask(gallery_path):
    old_umask = os.umask(0o077)
    try:
        path = install_bundle(gallery_path, Bundle.open(FORMAT_1_BUNDLE))
    finally:
        os.umask(old_umask)
    assert Bundle.open(path).manifest.gallery is None
    assert not [*gallery_path.parent.rglob("*.db")]
    assert all(
        one.stat().st_mode & 0o004 for one in (path.parent, path.parent / "state.json", *path.iterdir())
    )
    assert gallery_path.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("is_corrupt", [False, True], ids=["same bundle", "corrupt copy"])
def test_install_keeps_rollback_target_when_replacing(gallery_path, bundles, is_corrupt):
    first, second = (install_bundle(gallery_path, bundle) for bundle in bundles[:2])
    if is_corrupt:
        (second / "features.npz").write_bytes(b"")
    install_bundle(gallery_path, bundles[2 if is_corrupt else 1])
    assert roll_back(gallery_path) == first


def test_rollback_rejects_corrupt_previous_copy(gallery_path, bundles):
    first, second = (install_bundle(gallery_path, bundle) for bundle in bundles[:2])
    (first / "aligner-int8.bin").write_bytes(b"")
    with pytest.raises(EarEdgeError, match=r"cannot roll back: .*aligner-int8\.bin"):
        roll_back(gallery_path)
    assert get_installed_bundle(gallery_path) == second


@pytest.mark.parametrize("content", [b"", b"\xff", b'{"current": "../elsewhere", "previous": null}'])
def test_get_installed_bundle_raises_for_corrupt_state(gallery_path, bundles, content):
    install_bundle(gallery_path, bundles[0]).with_name("state.json").write_bytes(content)
    with pytest.raises(EarEdgeError, match=r"state\.json is corrupt"):
        get_installed_bundle(gallery_path)


def test_lock_rejects_second_holder_until_released(gallery_path, bundles):
    with lock_installation(gallery_path), pytest.raises(EarEdgeError, match="in progress"):
        install_bundle(gallery_path, bundles[0])
    assert install_bundle(gallery_path, bundles[0]) == get_installed_bundle(gallery_path)


def test_install_leaves_old_bundle_and_no_partial_copy_when_disk_is_full(gallery_path, bundles, monkeypatch):
    def fail_to_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = install_bundle(gallery_path, bundles[0])
    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(OSError, match="No space"):
        install_bundle(gallery_path, bundles[1])
    assert (get_installed_bundle(gallery_path), list_copies(gallery_path)) == (first, {first})


def test_install_syncs_copy_before_switch_and_state_after_it(gallery_path, bundles, monkeypatch):
    synced = []  # each file's inode, and the installed bundle at that time
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: synced.append((os.fstat(descriptor).st_ino, get_installed_bundle(gallery_path))),
    )
    path = install_bundle(gallery_path, bundles[0])
    required = (gallery_path.parent, path.parent, path.with_name("state.json"), path, *path.iterdir())
    assert {(one.stat().st_ino, None) for one in required} <= {*synced}
    assert synced[-1] == (path.parent.stat().st_ino, path)


@pytest.mark.parametrize("action", ["install", "rollback"])
def test_old_or_new_bundle_is_valid_after_kill_at_any_file_operation(gallery_path, bundles, action):
    old_id = Bundle.open([install_bundle(gallery_path, bundle) for bundle in bundles[:2]][-1]).manifest.id
    command = [sys.executable, crash_installation.__file__, gallery_path, action, bundles[2].path]
    ids = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    new_id = Bundle.open(get_installed_bundle(gallery_path)).manifest.id
    assert [bundle_id for bundle_id, _ in groupby(ids)] == [old_id, new_id]
    assert ids.count(old_id) >= (20 if action == "install" else 3)


def test_install_removes_what_killed_installation_left(gallery_path, bundles):
    partial_copy = Path(get_installation_directory(gallery_path), "0123-abcd")
    partial_copy.mkdir(parents=True)
    assert {install_bundle(gallery_path, bundles[0])} == list_copies(gallery_path)
