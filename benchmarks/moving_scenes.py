"""720p scenes that defeat tracking's shortcuts, for peer.py: heads that turn, and a background that moves."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.scenes import EAR_PX, FRAME_WH, VISIT_FRAME_COUNT, LabeledProbe, generate_visits, paste_image
from earedge import Recognizer, enrol
from earedge.arrays import Image
from earedge.datasets.heads.clips import PATCH_EAR_PX, PATCH_PX
from earedge.datasets.heads.model import HeadModel
from earedge.datasets.heads.people import Population
from earedge.datasets.heads.render import HeadPose, render, render_sequence
from earedge.datasets.synthetic2d.heads import draw_room
from earedge.evaluation.liveness.presentations import FIRST_SYNTHETIC_PERSON

MAX_YAW_DEGREES = 40
BACKGROUND_PX_PER_FRAME = 6


def generate_turning_heads(
    recognizer: Recognizer, head_model_directory: Path, visit_count: int
) -> Iterator[Image]:
    """Enroll synthetic 3D people. Yield a visit of each, whose head turns from profile and back throughout."""
    population, room = Population(HeadModel(head_model_directory)), draw_room(FRAME_WH, 0)
    patch_hw = PATCH_PX, PATCH_PX
    box_xyxy = PATCH_PX / 2 + PATCH_EAR_PX / 2 * np.array([[-1, -1, 1, 1]])
    yaws = MAX_YAW_DEGREES * (1 - np.cos(np.linspace(0, np.pi, VISIT_FRAME_COUNT // 2))) / 2
    for person in range(FIRST_SYNTHETIC_PERSON, FIRST_SYNTHETIC_PERSON + visit_count):
        head, rng = population.side(person), np.random.default_rng(person)
        samples = [
            (str(yaw), render(head, HeadPose(yaw), patch_hw, rng).image_bgr) for yaw in (0, MAX_YAW_DEGREES)
        ]
        enrol(recognizer, f"Synthetic {person}", samples)
        renderings = render_sequence(head, [HeadPose(yaw, 0, 0, PATCH_EAR_PX) for yaw in yaws], patch_hw, rng)
        (x, y), ear_px = rng.uniform(0.3, 0.7, 2) * FRAME_WH, rng.uniform(*EAR_PX)
        for rendering in (*renderings, *reversed(renderings)):
            frame = room.copy()
            paste_image(frame, rendering.image_bgr, box_xyxy, x, y, ear_px, 0)
            yield frame


def generate_moving_background(probes: Sequence[LabeledProbe]) -> Iterator[Image]:
    """Yield visits before a background that scrolls in every frame. Nobody is in view for half of the time."""
    room = draw_room(FRAME_WH, 0)
    for index, scene in enumerate(generate_visits(probes, 1)):
        frame = np.roll(room, BACKGROUND_PX_PER_FRAME * index, axis=1)
        if index // VISIT_FRAME_COUNT % 2:
            np.copyto(frame, scene.frame_bgr, where=(scene.frame_bgr != room).any(axis=2, keepdims=True))
        yield frame
