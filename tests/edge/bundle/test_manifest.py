"""The stored keys and the two identities of a manifest."""

import json
import zipfile
from dataclasses import asdict, fields, make_dataclass, replace
from pathlib import Path

import msgspec
import pytest

from earedge.bundle.manifest import Manifest
from earedge.bundle.reader import Bundle
from earedge.bundle.validation import validate_manifest

RELEASED = Path(__file__).parents[2] / "formats"
FORMAT3_MANIFEST = RELEASED / "bundle-manifest-3.json"


@pytest.fixture(scope="module")
def format2_manifest():
    return Bundle.open(RELEASED / "v2" / "bundle.zip").manifest


@pytest.fixture(scope="module")
def manifest():
    return msgspec.json.decode(FORMAT3_MANIFEST.read_bytes(), type=Manifest)


def test_templates_id_equals_the_value_that_released_galleries_store(format2_manifest):
    assert format2_manifest.templates_id == "70b12e8f7b308579df55884b5d00c0f6d10998d4860aeb5d867b501139e117cc"
    assert Bundle.open(RELEASED / "v1" / "bundle.zip").manifest.templates_id == (
        "4342b4a2b1860437c01b793c2f770861fedc262249031249e636b7ed7b760e6c"
        "+8125f7c7d43a8e9f0a7b021acd9be3be9c4dfefda3e3af36fda3af61039b5a90"
    )


def test_format_2_keeps_every_key_except_depth_and_gets_no_pose_term(format2_manifest):
    with zipfile.ZipFile(RELEASED / "v2" / "bundle.zip") as archive:
        stored = json.loads(archive.read("manifest.json"))
    del stored["fitted"]["depth"]
    stored["fitted"]["liveness"] = stored["detector_spec"]["coarse_hw"] = None
    stored["fitted"]["gate"] |= {"pose_gain": 0, "pose_span_degrees": 40}
    encoded = json.loads(json.dumps(asdict(format2_manifest)))
    assert {key: encoded[key] for key in stored} == stored


def test_format_3_is_valid_and_keeps_every_key_and_its_templates_id(manifest):
    validate_manifest(manifest)
    stored, encoded = json.loads(FORMAT3_MANIFEST.read_bytes()), json.loads(msgspec.json.encode(manifest))
    assert {key: encoded[key] for key in stored} == stored
    assert manifest.templates_id == "b1bbb7ea271f5498259b0d120c4a4fe213ae52bf34f755849d410d7413d8a636"


def test_templates_id_ignores_the_rotation_network_and_its_thresholds(manifest):
    networks = {role: manifest.networks[role] for role in manifest.recognition_roles}
    stripped = replace(manifest, networks=networks, fitted=replace(manifest.fitted, liveness=None))
    assert stripped.templates_id == manifest.templates_id


def test_identities_do_not_depend_on_class_names(manifest):
    def rename_class(group):
        return make_dataclass("Renamed", list(asdict(group)))(**asdict(group))

    groups = {
        field.name: rename_class(getattr(manifest.fitted, field.name)) for field in fields(manifest.fitted)
    }
    renamed = replace(
        manifest,
        fitted=replace(manifest.fitted, **groups),
        detector_spec=rename_class(manifest.detector_spec),
    )
    assert (renamed.id, renamed.templates_id) == (manifest.id, manifest.templates_id)


def test_id_changes_with_every_model_file_and_every_parameter(manifest):
    names = [name for name in manifest.sha256 if not name.startswith("vectors")]
    changed = [replace(manifest, sha256=manifest.sha256 | {name: "0"}) for name in names]
    for name in asdict(manifest.detector_spec):
        changed.append(replace(manifest, detector_spec=replace(manifest.detector_spec, **{name: 7})))
    for group, values in asdict(manifest.fitted).items():
        for name in values:
            edited = replace(getattr(manifest.fitted, group), **{name: 7})
            changed.append(replace(manifest, fitted=replace(manifest.fitted, **{group: edited})))
    assert len({one.id for one in [manifest, *changed]}) == len(changed) + 1


def test_id_ignores_key_order_reports_gallery_and_test_vectors(manifest):
    sha256 = dict(reversed(manifest.sha256.items())) | {"vectors.json": "0", "gallery.db": "0"}
    assert (
        replace(manifest, sha256=sha256, gallery="gallery.db", checked_on="other images", gate_check={}).id
        == manifest.id
    )
