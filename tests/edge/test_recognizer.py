import json
import logging
import shutil

import cv2
import numpy as np
import pytest

from earedge import EarEdgeError, Recognizer
from earedge.bundle.installation import STATE_NAME, get_installation_directory
from earedge.bundle.reader import BUILTIN_BUNDLE
from earedge.datasets.hair import Hair
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.evaluation.identity.occlusion_synthesis import PERTURBATIONS
from earedge.gallery.storage.gallery_file import GalleryFile
from tests.synthetic import PEOPLE, STRANGER, draw_image


@pytest.mark.parametrize("side", ["left", "right"])
def test_recognize_identifies_enrolled_people_by_either_ear(recognizer, side):
    for name, person in PEOPLE.items():
        portrait = generate_portrait(person, 9, side=side)
        (ear,) = recognizer.recognize(portrait.image_bgr)
        assert (ear.name, ear.reason, ear.side, ear.track) == (name, None, side, None)
        assert np.linalg.norm(ear.landmarks - portrait.landmarks_xy, axis=1).mean() < 5


def test_recognize_rejects_non_mated_probe(recognizer):
    (ear,) = recognizer.recognize(draw_image(STRANGER))
    assert (ear.name, ear.reason) == (None, "stranger")


def test_recognize_identifies_several_people_in_one_image(recognizer):
    room = draw_room((1280, 720), 1)
    for x, person in ((240, 2), (640, STRANGER), (1040, 1)):
        composite_head(room, person, Pose((x, 300), 90))
    assert [ear.name for ear in sorted(recognizer.recognize(room), key=lambda ear: ear.box)] == [
        "Blue",
        None,
        "Amber",
    ]


@pytest.mark.parametrize("margin", [0, 4, 20])
def test_recognize_accepts_tight_crop(recognizer, margin):
    portrait = generate_portrait(3, 9)
    (x0, y0), (x1, y1) = (
        portrait.landmarks_xy.min(axis=0).astype(int),
        portrait.landmarks_xy.max(axis=0).astype(int),
    )
    crop = portrait.image_bgr[y0 - margin : y1 + margin, x0 - margin : x1 + margin]
    assert [ear.name for ear in recognizer.recognize(crop)] == ["Coral"]


@pytest.mark.parametrize("conversion_code", [cv2.COLOR_BGR2GRAY, cv2.COLOR_BGR2BGRA])
def test_recognize_accepts_grayscale_and_bgra(recognizer, conversion_code):
    assert [ear.name for ear in recognizer.recognize(cv2.cvtColor(draw_image(1), conversion_code))] == [
        "Amber"
    ]


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (draw_image(1, ear_fraction=0.045), "too_small"),
        (cv2.GaussianBlur(draw_image(1), (0, 0), 3.5), "blurred"),
    ],
    ids=["small", "blurred"],
)
def test_recognize_gives_rejection_reason_for_low_quality_ear(recognizer, image, reason):
    assert [(ear.name, ear.reason) for ear in recognizer.recognize(image)] == [(None, reason)]


@pytest.mark.parametrize("accessory", ["glasses", "a mask's loops", "an earring"])
def test_recognize_identifies_despite_small_occlusion(recognizer, accessory):
    for name, person in PEOPLE.items():
        portrait = generate_portrait(person, 9)
        assert (
            recognizer.recognize(PERTURBATIONS[accessory](portrait.image_bgr, portrait.landmarks_xy))[0].name
            == name
        )


def test_recognize_does_not_match_saturated_or_truncated_ear(recognizer):
    portrait = generate_portrait(1, 9)
    saturated = cv2.convertScaleAbs(portrait.image_bgr, alpha=3)
    truncated = portrait.image_bgr[round(np.quantile(portrait.landmarks_xy[:, 1], 0.4)) :]
    assert [
        ear.score for image in (saturated, truncated) for ear in recognizer.recognize(image) if ear.score
    ] == []


def test_recognize_does_not_match_hair_texture(recognizer):
    rng = np.random.default_rng(99)
    for _ in range(20):
        hair = (Hair((200, 150), np.array([75, 100]), 150, rng).sample_brightness().clip(0, 1) * 255).astype(
            np.uint8
        )
        assert [ear for ear in recognizer.recognize(hair) if ear.score is not None] == []


def test_recognize_returns_nothing_for_image_without_ear(recognizer):
    noise = np.random.default_rng(0).integers(0, 256, (200, 150, 3), np.uint8)
    for image in (
        draw_room((480, 640), 0),
        noise,
        np.zeros((1, 1, 3), np.uint8),
        np.zeros((2, 5000, 3), np.uint8),
    ):
        assert recognizer.recognize(image) == []


@pytest.mark.parametrize(
    "image", [None, "a.jpg", np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)], ids=range(4)
)
def test_recognize_raises_for_invalid_image(recognizer, image):
    with pytest.raises(EarEdgeError, match="uint8 image"):
        recognizer.recognize(image)


def test_recognize_warns_and_creates_no_file_without_gallery(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        (ear,) = Recognizer(gallery=tmp_path / "absent.db").recognize(draw_image(1))
    assert (ear.name, ear.reason) == (None, "no_gallery")
    assert "absent.db" in caplog.text
    assert not list(tmp_path.iterdir())


def test_recognize_reloads_gallery_after_external_change(recognizer):
    assert recognizer.recognize(draw_image(1))[0].name == "Amber"
    with GalleryFile(recognizer.gallery.path) as gallery:
        gallery.rename_person("Blue", "Navy")
        gallery.remove_people("Amber")
    assert [recognizer.recognize(draw_image(person))[0].name for person in (1, 2)] == [None, "Navy"]
    recognizer.gallery.path.write_bytes(b"corrupt" * 200)
    assert recognizer.recognize(draw_image(2))[0].name is None


def test_recognizer_uses_installed_bundle_unless_one_is_given(tmp_path):
    gallery_path = tmp_path / "gallery.db"
    installed = shutil.copytree(BUILTIN_BUNDLE, get_installation_directory(gallery_path) / "0a-0b")
    installed.with_name(STATE_NAME).write_text(json.dumps({"current": installed.name, "previous": None}))
    recognizer = Recognizer(gallery=gallery_path)
    clone = recognizer.clone_with_gallery(recognizer.gallery.clone_for_thread())
    assert recognizer.pipeline.bundle.path == clone.pipeline.bundle.path == installed
    assert Recognizer(BUILTIN_BUNDLE, gallery_path).pipeline.bundle.path == BUILTIN_BUNDLE
