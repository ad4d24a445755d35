import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.backends.registry import load_networks
from earedge.bundle.reader import Bundle
from earedge.calibration import footage
from earedge.calibration.footage import (
    DetectedFrame,
    build_detector_inputs,
    read_footage,
    select_diverse_frames,
)
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.detection.detector import Detector
from earedge.errors import EarEdgeError
from earedge.media.video_writer import VideoWriter

IMAGES = [generate_portrait(person, size_wh=(320, 240)).image_bgr for person in range(18)]
EMPTY_IMAGE = np.full((240, 320, 3), 150, np.uint8)


@pytest.fixture(scope="module")
def detector():
    bundle = Bundle.open()
    return Detector(
        load_networks(bundle, "onnxruntime", "fp32", 1).by_role["detector"], bundle.manifest.detector_spec
    )


def read_quietly(path, detector):
    return read_footage(path, detector, lambda items, _: items)


def save_images(directory, images):
    for number, image in enumerate(images):
        cv2.imwrite(str(directory / f"{number}.png"), image)
    return directory


def test_read_footage_keeps_check_frames_out_of_calibration_despite_duplicates(tmp_path, detector, caplog):
    (tmp_path / "broken.jpg").write_text("no image")
    result = read_quietly(save_images(tmp_path, [*IMAGES, *IMAGES, EMPTY_IMAGE]), detector)
    calibration = {one.image_bgr.tobytes() for one in result.calibration}
    assert len(result.check) == 6 and len(calibration) == 13
    assert not calibration & {image.tobytes() for image in result.check}
    assert "broken.jpg: not an image" in caplog.text
    inputs = build_detector_inputs(result.calibration, (64, 96))
    assert len(inputs) > len(calibration) and {one.shape for one in inputs} == {(64, 96, 3)}


def test_read_footage_accepts_a_video_or_its_directory(tmp_path, detector):
    with VideoWriter(tmp_path / "door.mp4", 10) as writer:
        for image in IMAGES:
            writer.write(image)
    assert (
        len(read_quietly(tmp_path / "door.mp4", detector).check)
        == len(read_quietly(tmp_path, detector).check)
        == 6
    )


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([], "no readable photo"),
        ([EMPTY_IMAGE] * 3, "no ear in 3"),
        (IMAGES[:5], "too few.*5"),
        (IMAGES[:1] * 14, "too few.*1"),
    ],
    ids=["empty", "ear-free", "few", "repeats"],
)
def test_read_footage_gives_a_hint_for_insufficient_footage(tmp_path, detector, images, cause):
    with pytest.raises(EarEdgeError, match=f"{cause}.*Bring at least 12"):
        read_quietly(save_images(tmp_path, images), detector)


def test_select_diverse_frames_prefers_outliers():
    gray_levels = [100, 102, 104, 106, 250, 108, 10]
    frames = [DetectedFrame(np.full((8, 8, 3), gray, np.uint8), np.zeros((0, 4))) for gray in gray_levels]
    assert {one.image_bgr.item(0) for one in select_diverse_frames(frames, 3)} == {100, 250, 10}


@given(count=st.integers(1, 3000))
def test_subsample_images_is_even_over_the_whole_stream(count):
    kept = [
        one.item() for one in footage._subsample_images(np.full((1, 1, 1), index) for index in range(count))
    ]
    assert min(count, footage.MAX_CANDIDATES // 2) <= len(kept) <= footage.MAX_CANDIDATES
    assert len(set(np.diff(kept))) <= 1 and kept[-1] >= 0.98 * (count - 1)
