import json
import shutil

import pytest

from earedge import Gallery
from earedge.bundle.installation import get_installed_bundle
from earedge.bundle.reader import Bundle
from tests.archives import write_uncompressed_zip
from tests.commands import run_earedge
from tests.edge.gallery.bundles import NO_USABLE_SAMPLES, OTHER_TEMPLATES, copy_builtin_bundle


@pytest.fixture
def gallery_path(enrolled_gallery, tmp_path, monkeypatch):
    monkeypatch.setenv("EAREDGE_GALLERY", shutil.copy(enrolled_gallery, tmp_path))
    return tmp_path / "gallery.db"


def test_install_and_rollback_change_version_and_report_lapsed_calibration(gallery_path, tmp_path):
    bundle = copy_builtin_bundle(tmp_path / "new", OTHER_TEMPLATES)
    new_id = Bundle.open(bundle).manifest.id
    Gallery(gallery_path).set_site_calibration((0.32, 0.03))
    result = run_earedge("bundle", "install", write_uncompressed_zip(bundle, tmp_path / "new.zip"))
    assert result.stdout.endswith(f"3 enrolled, 0 lost, 0 weaker, 0 confused\nInstalled bundle {new_id}\n")
    assert "calibration has lapsed" in result.stderr
    assert "strictness is carried over" in run_earedge("people", "list").stderr
    assert f"bundle {new_id}: installed in" in run_earedge("--version").stdout
    assert json.loads(run_earedge("bundle", "rollback", "--json").stdout) == {
        "id": Bundle.open().manifest.id,
        "path": None,
        "warnings": [],
        "overridden_by": None,
    }


def test_check_and_install_exit_with_1_when_people_would_be_lost(gallery_path, tmp_path):
    bundle = copy_builtin_bundle(tmp_path / "new", NO_USABLE_SAMPLES)
    assert "no usable sample is left" in run_earedge("bundle", "check", bundle, expect=1).stdout
    result = run_earedge("bundle", "install", bundle, "--json", expect=1)
    report = json.loads(result.stdout)
    assert (report["installed"], get_installed_bundle(gallery_path)) == (False, None)
    assert "--force" in result.stderr
    unchanged = {"confused_with": [], "is_degraded": False, "is_occluded": False}
    assert report["lost"][0] == {
        "name": "Amber",
        "reason": "no_usable_sample",
        "old": {"usable": 3, "tested": 3, "identified": 3, "is_identifiable": True} | unchanged,
        "new": {"usable": 0, "tested": 0, "identified": 0, "is_identifiable": False} | unchanged,
    }


def test_install_uses_config_and_reports_its_overriding_bundle(tmp_path):
    bundle = copy_builtin_bundle(tmp_path / "new", {})
    (tmp_path / "door.toml").write_text('gallery = "door.db"\nbundle = "new"\n')
    result = run_earedge("bundle", "install", bundle, "--config", tmp_path / "door.toml")
    assert f"but {bundle} stays in use" in result.stdout
    assert f"warning: {bundle} overrides the installed bundle" in result.stderr
    assert get_installed_bundle(tmp_path / "door.db")
