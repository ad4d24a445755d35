import json
import shutil

import cv2
import pytest

from earedge.bundle.reader import BUILTIN_BUNDLE
from earedge.datasets.synthetic2d.samples import generate_portrait
from tests.commands import run_earedge


@pytest.fixture
def directory(tmp_path):
    """A directory with a recording that is played as the camera."""
    writer = cv2.VideoWriter(str(tmp_path / "door.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 50, (320, 240))
    frame = generate_portrait(0, size_wh=(320, 240)).image_bgr
    for _ in range(250):
        writer.write(frame)
    writer.release()
    return tmp_path


def test_doctor_passes_a_valid_device_from_its_config_file(directory):
    cv2.imwrite(str(directory / "ada.png"), generate_portrait(0).image_bgr)
    run_earedge("enroll", "Ada", "ada.png", "--gallery", "door.db", "--backend", "tflite", cwd=directory)
    (directory / "door.toml").write_text('camera = "door.avi"\ngallery = "door.db"\nbackend = "tflite"\n')
    findings = json.loads(run_earedge("doctor", "--config", directory / "door.toml", "--json").stdout)
    details = {finding["subject"]: finding["detail"] for finding in findings if finding["status"] == "ok"}
    assert set(details) == {"board", "packages", "bundle", "tflite", "gallery", "camera"}
    assert (
        "1 enrolled" in details["gallery"] and "320×240" in details["camera"] and " ms" in details["tflite"]
    )


def test_doctor_lists_every_fault_with_its_fix(directory):
    bundle = shutil.copytree(BUILTIN_BUNDLE, directory / "bundle")
    next(bundle.glob("*.onnx")).write_text("damaged")
    (directory / "door.db").write_text("not a gallery")
    options = "--bundle bundle --gallery door.db --camera /dev/video250 --camera door.avi"
    output = run_earedge("doctor", *options.split(), cwd=directory, expect=1).stdout
    bundle, gallery, camera = (line for line in output.splitlines() if line.startswith("fault"))
    assert (
        "export it again" in bundle and "mv door.db door.db.bad" in gallery and "plug the camera in" in camera
    )
    assert (directory / "door.db").read_text() == "not a gallery"
