import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from earedge import Gallery
from earedge.backends import availability, registry
from earedge.bundle.installation import STATE_NAME, get_installation_directory
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle, compute_sha256
from earedge.config.schema import AccessRuleOptions
from earedge.devices.board import probe_board
from earedge.devices.sensors import SensorReading
from earedge.events.database import get_store_path
from earedge.events.store import EventStore
from earedge.events.types import Event
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.monitoring import diagnostics
from tests.edge.bundle.manifests import edit_manifest
from tests.edge.service.bundles import create_other_bundle, install_unchecked


def list_problems(findings):
    return [f"{finding.status}: {finding.detail}" for finding in findings if finding.status != "ok"]


@pytest.mark.parametrize(
    ("sensors", "expected_fixes"),
    [
        (SensorReading(None, None, None, None), []),
        (SensorReading(60, None, [], []), []),
        (SensorReading(60, None, [], ["under-voltage", "throttled"]), ["power supply"]),
        (SensorReading(60, 7, ["cpufreq-cpu0"], None), ["fan"]),
        (SensorReading(84, None, None, None), ["fan"]),
    ],
)
def test_board_check_warns_of_heat_and_under_voltage(sensors, expected_fixes):
    problems = list_problems(diagnostics.check_board(probe_board(), sensors))
    assert len(problems) == len(expected_fixes) and all(
        fix in line for fix, line in zip(expected_fixes, problems, strict=True)
    )


def test_package_check_reports_conflicting_packages(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    (problem,) = list_problems(diagnostics.check_packages(replace(probe_board(), kind="x86")))
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu" in problem


def test_package_check_reports_a_pi_without_picamera2(monkeypatch):
    monkeypatch.setattr(diagnostics, "find_spec", lambda name: None)
    (problem,) = list_problems(diagnostics.check_packages(replace(probe_board(), kind="raspberry-pi-5")))
    assert "devices/install/raspberry-pi.sh" in problem


def test_model_check_never_suggests_cpu_onnxruntime_on_a_jetson(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "is_installed", lambda backend: False)
    monkeypatch.setattr(availability, "has_gpu_onnxruntime", lambda: False)
    problems = list_problems(
        diagnostics.check_models(
            None, tmp_path / "gallery.db", replace(probe_board(), kind="jetson"), "auto", 1
        )
    )
    assert [line.partition(":")[0] for line in problems] == ["warning", "warning", "note", "note", "fault"]
    assert (
        "jetson.sh" in problems[0]
        and "--gpu-wheel" in problems[1]
        and ".[tflite]" in problems[2]
        and ".[onnxruntime]" not in str(problems)
    )


def test_gallery_check_does_not_create_a_missing_file(tmp_path):
    (problem,) = list_problems(diagnostics.check_gallery(tmp_path / "new/gallery.db"))
    assert "earedge enroll" in problem and not list(tmp_path.iterdir())


def test_gallery_check_warns_of_a_world_readable_file(tmp_path):
    with GalleryFile(tmp_path / "my door.db", create=True):
        pass
    (tmp_path / "my door.db").chmod(0o644)
    assert (
        f"chmod 600 '{tmp_path}/my door.db'"
        in list_problems(diagnostics.check_gallery(tmp_path / "my door.db"))[-1]
    )


def test_camera_check_redacts_the_password_of_a_mistyped_address():
    (problem,) = list_problems(diagnostics.check_cameras(["rtps://admin:hunter2@localhost/door"]))
    assert problem.startswith("fault") and "hunter2" not in problem


@pytest.mark.parametrize(
    ("first_line", "fault_count"),
    [("#!/bin/sh", 0), ("#! /bin/sh -e", 0), ("#!/bin/sh\r", 1), ("#!/bin/nosh", 1)],
)
def test_config_check_reports_a_missing_script_interpreter(tmp_path, first_line, fault_count):
    (script := tmp_path / "open").write_bytes(f"{first_line}\n".encode())
    script.chmod(0o755)
    assert len(list_problems(diagnostics.check_config({"on_recognized": str(script)}, {}))) == fault_count


def test_config_check_reports_a_malformed_access_rule():
    (problem,) = list_problems(diagnostics.check_config({"allow": [AccessRuleOptions(hours="7-19")]}, {}))
    assert problem.startswith("fault") and "24-hour clock" in problem


@pytest.fixture
def gallery_path(enrolled_gallery, tmp_path):
    return Path(shutil.copy(enrolled_gallery, tmp_path / "gallery.db"))


def check_bundle(bundle_path, gallery_path):
    """Return the first finding. Consuming more would time the backends."""
    return next(diagnostics.check_models(bundle_path, gallery_path, probe_board(), "auto", 1))


def test_gallery_check_reads_the_bundles_gallery_until_the_device_has_one(gallery_path, tmp_path):
    bundle_path, missing_path = create_other_bundle(tmp_path / "bundle"), tmp_path / "missing.db"
    digest = compute_sha256(Path(shutil.copy(gallery_path, bundle_path / "people.db")))
    edit_manifest(
        bundle_path,
        lambda manifest: manifest.update(
            gallery="people.db", sha256=manifest["sha256"] | {"people.db": digest}
        ),
    )
    (finding,) = diagnostics.check_gallery(missing_path, bundle_path)
    assert (finding.status, finding.detail, missing_path.exists()) == (
        "ok",
        "in the bundle: 3 enrolled",
        False,
    )
    Gallery(gallery_path).erase("Coral")
    own, note = diagnostics.check_gallery(gallery_path, bundle_path)
    assert "2 enrolled" in own.detail and "the bundle's gallery is not used" in note.detail
    (bundle_path / "people.db").write_text("not a gallery")
    assert [finding.status for finding in diagnostics.check_gallery(missing_path, bundle_path)] == ["fault"]


def test_gallery_check_warns_of_a_calibration_from_other_models(gallery_path, tmp_path):
    Gallery(gallery_path).set_site_calibration((0.25, 0.02))
    assert list_problems(diagnostics.check_gallery(gallery_path)) == []
    bundle_path = create_other_bundle(tmp_path / "bundle")
    (problem,) = list_problems(diagnostics.check_gallery(gallery_path, bundle_path))
    assert problem.startswith("warning") and "earedge people calibrate" in problem
    install_unchecked(bundle_path, gallery_path)
    assert list_problems(diagnostics.check_gallery(gallery_path)) == [problem]


def test_model_check_uses_the_installed_bundle_unless_overridden(gallery_path, tmp_path):
    installed_path = install_unchecked(create_other_bundle(tmp_path / "bundle"), gallery_path)
    assert check_bundle(None, gallery_path).detail.startswith(
        f"installed {Bundle(installed_path).manifest.id}"
    )
    assert "overrides the installed bundle" in check_bundle(BUILTIN_BUNDLE, gallery_path).detail
    (installed_path / "features.npz").write_text("corrupt")
    finding = check_bundle(None, gallery_path)
    assert finding.status == "fault" and "earedge bundle rollback" in finding.detail
    (get_installation_directory(gallery_path) / STATE_NAME).write_text("{")
    assert check_bundle(None, gallery_path).status == "fault"
    assert [finding.status for finding in diagnostics.check_gallery(gallery_path)] == ["ok"]


def test_event_store_check_reports_a_backlog_a_full_disk_an_open_mode_and_corruption(tmp_path):
    gallery_path = tmp_path / "gallery.db"
    assert list(diagnostics.check_event_store(gallery_path)) == []
    with EventStore(path := get_store_path(gallery_path), create=True) as store:
        store.append_events([Event("camera_up", "door") for _ in range(100)], sink_keys=["webhook"])
    path.chmod(0o644)
    findings = diagnostics.check_event_store(
        gallery_path, diagnostics.DiagnosticsConfig(min_free_bytes=2**62)
    )
    for finding, expected in zip(findings, ("100 events", "1 sink", "MB free", "chmod 600"), strict=True):
        assert expected in finding.detail
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)
    (problem,) = list_problems(diagnostics.check_event_store(gallery_path))
    assert problem.startswith("fault")


def test_config_check_reports_missing_door_hardware(tmp_path, monkeypatch):
    monkeypatch.setattr("earedge.access.hardware.relay.DEVICE_DIRECTORY", tmp_path)

    def check_hardware(**config):
        (finding,) = diagnostics.check_config(config, {})
        return str(finding)

    assert "gpiochip*" in check_hardware(relay="GPIO17,seconds=3")
    assert "there is no such device" in check_hardware(
        reader=[str(tmp_path / "keyboard")], require_claim=True
    )
    (tmp_path / "gpiochip0").touch()
    assert "may open relay GPIO17" in check_hardware(relay="GPIO17,seconds=3")
