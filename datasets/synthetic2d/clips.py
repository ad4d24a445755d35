"""Synthetic video."""

import math
from collections.abc import Iterator

from earedge.arrays import Image
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room


def generate_walk_frames(
    people: list[int], size_wh: tuple[int, int] = (1280, 720), frames_per_person: int = 60
) -> Iterator[Image]:
    """Yield `frames_per_person` frames per person crossing a room, in alternating directions. Each shows an ear."""
    room = draw_room(size_wh, seed=0)
    for index, person in enumerate(people):
        for step in range(frames_per_person):
            frame, progress, sway = room.copy(), step / frames_per_person, math.sin(step / 5)
            x = 0.25 + 0.5 * (progress if index % 2 else 1 - progress)
            ear_xy = x * size_wh[0], (0.42 + 0.01 * sway) * size_wh[1]
            pose = Pose(
                ear_xy, (0.14 + 0.03 * progress) * size_wh[1], 0.06 * sway, "right" if index % 2 else "left"
            )
            composite_head(frame, person, pose)
            yield frame
