"""Installing and rolling back bundles under a running `earedge run --camera` and `earedge serve`."""

import json
import re
import shutil
from pathlib import Path

import cv2
import httpx2
import pytest

from earedge import Gallery
from earedge.bundle.reader import Bundle, compute_sha256
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.fleet.leader import publish
from earedge.gallery.storage.gallery_file import GalleryFile
from tests.cli.run.harness import RUNTIME_OPTIONS
from tests.commands import EAREDGE, run_earedge
from tests.edge.bundle.manifests import edit_manifest
from tests.edge.service.bundles import create_other_bundle, install_unchecked
from tests.edge.web.tokens import ADMIN_TOKEN

RUNTIME_FLAGS = [f"--{name}={RUNTIME_OPTIONS[name]}" for name in ("backend", "precision")]
AUTH_HEADERS = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.fixture
def gallery_path(door, tmp_path):
    return Path(shutil.copy(door / "gallery.db", tmp_path / "gallery.db"))


def get_health(service):
    return json.loads(service.get("api/health", **AUTH_HEADERS)[1])


def wait_for_bundle(service, bundle_id):
    service.wait_for(lambda: re.findall(r"using bundle (\w+)", service.stderr)[-1:] == [bundle_id])
    assert get_health(service)["bundle"] == bundle_id
    assert f'earedge_bundle_info{{id="{bundle_id}"}} 1' in service.get("metrics")[1].decode()


def post_portrait(service, path, seed):
    content = cv2.imencode(".jpg", generate_portrait(seed, 9).image_bgr)[1].tobytes()
    return httpx2.post(
        service.url + path, content=content, headers=AUTH_HEADERS, trust_env=False, timeout=60
    ).json()


def read_templates_id(gallery_path):
    with GalleryFile(gallery_path, read_only=True) as file:
        return file.read_models_id()


def test_camera_run_swaps_bundles_without_an_outage(camera, start, nats_server, gallery_path, tmp_path):
    camera.start()
    leader = Gallery(shutil.copy(gallery_path, tmp_path / "leader.db"), **RUNTIME_OPTIONS)
    publish(leader, nats_server.url, tmp_path / "fleet.key")
    Gallery(gallery_path).set_site_calibration((0.2, 0.0232))
    service = start(
        *(
            "--camera",
            camera.url,
            "--gallery",
            gallery_path,
            "--admin-token",
            ADMIN_TOKEN,
            "--preview-port=0",
        ),
        *("--fleet", nats_server.url, "--fleet-key", tmp_path / "fleet.key"),
    )
    builtin_id, other = Bundle.open().manifest.id, Bundle(create_other_bundle(tmp_path / "other"))
    wait_for_bundle(service, builtin_id)
    before_swap = service.wait_for_event("recognized", name="Ada")
    assert get_health(service)["calibration"] == "active"

    run_earedge("bundle", "install", other.path, "--gallery", gallery_path, *RUNTIME_FLAGS)
    wait_for_bundle(service, other.manifest.id)
    assert get_health(service).items() >= {"ok": True, "bundle_error": None, "calibration": "stale"}.items()
    assert (
        service.wait_for_event("recognized", after=service.read_events()[-1])["track"] > before_swap["track"]
    )
    assert post_portrait(service, "api/recognize", 1)["ears"][0]["name"] == "Ada"
    leader.enrol("Dune", [("portrait", generate_portrait(5, 0).image_bgr)])
    publish(leader, nats_server.url, tmp_path / "fleet.key")
    service.wait_for(lambda: "Dune" in Gallery(gallery_path).names())
    assert read_templates_id(gallery_path) == other.manifest.templates_id

    run_earedge("bundle", "rollback", "--gallery", gallery_path)
    wait_for_bundle(service, builtin_id)
    service.wait_for_event("recognized", after=service.read_events()[-1])
    assert "camera_down" not in [event["type"] for event in service.read_events()]
    service.stop()


def test_server_keeps_the_old_bundle_while_the_new_one_fails_to_load(start, gallery_path, tmp_path):
    command = (*EAREDGE, "serve", *RUNTIME_FLAGS)
    service = start("--gallery", gallery_path, "--admin-token", ADMIN_TOKEN, "--port=0", command=command)
    builtin_id = Bundle.open().manifest.id
    wait_for_bundle(service, builtin_id)

    model_path = create_other_bundle(tmp_path / "broken") / "detector-fp32.onnx"
    model_path.write_text("not a model")
    edit_manifest(
        model_path.parent,
        lambda manifest: manifest["sha256"].update({model_path.name: compute_sha256(model_path)}),
    )
    install_unchecked(model_path.parent, gallery_path)
    assert service.wait_for(lambda: get_health(service)["bundle_error"]) in service.stderr
    assert get_health(service).items() >= {"ok": True, "bundle": builtin_id}.items()
    assert b"earedge_bundle_load_failed 1" in service.get("metrics")[1]
    assert post_portrait(service, "api/recognize", 1)["ears"][0]["name"] == "Ada"

    other = Bundle(install_unchecked(create_other_bundle(tmp_path / "other"), gallery_path))
    wait_for_bundle(service, other.manifest.id)
    assert get_health(service)["bundle_error"] is None
    assert post_portrait(service, "api/people/Dune/photos", 5)["added"] == 1
    assert read_templates_id(gallery_path) == other.manifest.templates_id
    assert service.stderr.count("Failed to load the installed bundle") == 1
    service.log.touch()
    service.stop()
