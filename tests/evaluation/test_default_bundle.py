import json
import shutil
from pathlib import Path

import pytest

from earedge.bundle.installation import STATE_NAME, get_installation_directory, resolve_bundle_path
from earedge.bundle.reader import Bundle
from earedge.datasets.synthetic2d.heads import draw_room
from earedge.media.video_writer import VideoWriter
from earedge.system.locations import get_default_gallery_path
from tests.commands import run_earedge
from tests.synthetic import save_boxes


@pytest.fixture
def installed_bundle_id(tmp_path, monkeypatch):
    """Install a copy of the built-in bundle that has another identity."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    directory = get_installation_directory(get_default_gallery_path())
    path = shutil.copytree(Bundle.open().path, directory / "0-0")
    manifest = json.loads((path / "manifest.json").read_bytes())
    manifest["detector_spec"]["min_confidence"] += 0.01
    (path / "manifest.json").write_text(json.dumps(manifest))
    (directory / STATE_NAME).write_text(json.dumps({"current": path.name, "previous": None}))
    assert Bundle.open(path).manifest.id != Bundle.open().manifest.id
    return Bundle.open(path).manifest.id


def test_resolve_bundle_path_is_none_without_an_installation():
    assert resolve_bundle_path(None) is None


def test_resolve_bundle_path_prefers_the_given_path(installed_bundle_id):
    assert resolve_bundle_path(Path("other")) == Path("other")


def test_resolve_bundle_path_follows_the_gallery_variable(tmp_path, monkeypatch, installed_bundle_id):
    gallery_path = get_default_gallery_path()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("EAREDGE_GALLERY", str(gallery_path))
    assert resolve_bundle_path(None) == get_installation_directory(gallery_path) / "0-0"


def test_eval_and_bench_measure_the_installed_bundle_by_default(tmp_path, installed_bundle_id):
    options = ["--backend", "tflite", "--precision", "int8", "--json"]
    scores = json.loads(run_earedge("eval", "detect", save_boxes(tmp_path, count=1), *options).stdout)
    assert scores["setting"]["bundle"] == installed_bundle_id
    with VideoWriter(tmp_path / "clip.mp4", 30) as writer:
        writer.write(draw_room((320, 240), 0))
    report = json.loads(run_earedge("bench", "clip.mp4", "--seconds", 0, *options, cwd=tmp_path).stdout)
    assert report["bundle"] == installed_bundle_id
