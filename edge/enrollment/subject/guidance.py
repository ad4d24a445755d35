"""The head movement that gives an enrollment its next missing angle, from the measured pose."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from earedge.recognition.coverage import ANGLES, SIDES, Angle
from earedge.results import Side

Movement = Literal["show_ear", "switch_ear", "turn_toward", "turn_away", "hold"]  # relative to the camera


class MeasuredPose(NamedTuple):
    side: Side
    angle: Angle
    yaw: float  # in degrees


class Guidance(NamedTuple):
    """The target ear and angle. The field names are documented."""

    side: Side
    angle: Angle
    movement: Movement


def compute_guidance(
    missing_angles: Mapping[Side, Sequence[Angle]], pose: MeasuredPose | None
) -> Guidance | None:
    """Return the nearest missing angle of the ear in view, or else of the other ear. None if none is missing."""
    if pose and (angles := missing_angles[pose.side]):
        offset = min((ANGLES.index(angle) - ANGLES.index(pose.angle) for angle in angles), key=abs)
        movement: Movement = "hold" if offset == 0 else "turn_toward" if offset > 0 else "turn_away"
        return Guidance(pose.side, ANGLES[ANGLES.index(pose.angle) + offset], movement)
    if not (sides := [side for side in SIDES if missing_angles[side]]):
        return None
    side = min(sides, key=lambda side: len(missing_angles[side]))  # the ear that is in progress
    return Guidance(side, missing_angles[side][0], "switch_ear" if pose else "show_ear")
