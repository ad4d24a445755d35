"""Why an image, a video or a frame gives no enrollment sample."""

from dataclasses import dataclass
from typing import Literal

from earedge.results import RejectionReason

RejectionCode = (
    RejectionReason
    | Literal[
        "no_ear",
        "several_ears",
        "no_frames",
        "two_people",
        "unclear_subject",
        "several_people",
        "complete",
        "repeat",
        "other_name",
        "someone_else",
        "similar_name",
    ]
)

# Shown to the person at the camera, so these are in everyday words.
REJECTION_HINTS: dict[RejectionCode, str] = {
    "no_ear": "no ear found",
    "several_ears": "several ears found; show one person's ear alone",
    "too_small": "the ear is too small; come closer",
    "cut_off": "the ear is cut by the picture's edge; move it towards the middle",
    "blurred": "the ear is blurred; hold still, or add light",
    "overexposed": "the ear is burnt out; turn away from the light, or lower the exposure",
    "covered": "the ear is covered or unclear; take off a cap or headset, and move hair and hands away",
    "hair": "hair covers the ear; tuck it behind the ear",
    "earbud": "something is in the ear; take the earbud out",
    "badly_aligned": "the ear is turned too far; look straight past the camera",
    "no_frames": "it has no frames",
    "two_people": "it seems to show two people; record one person alone, or one ear at a time",
    "unclear_subject": (
        "this may be a bystander's ear; be alone in the middle of the picture, with hair tucked behind the ear"
    ),
    "several_people": "these seem to show several people; give each person's photos their own name",
    "complete": "both ears are done",
    "repeat": "this photo is already enrolled",
    "other_name": "this photo is already enrolled",
    "someone_else": "it looks like another person than this name's other photos; if it is them, pass --force",
    "similar_name": "a name that differs only in case, spacing or punctuation is already enrolled",
}


@dataclass(frozen=True)
class Rejection:
    label: str
    code: RejectionCode
    owner: str | None = None  # the enrolled person who has the same image, or the similar name

    @property
    def advice(self) -> str:
        return REJECTION_HINTS[self.code] + (f", as {self.owner}" if self.owner else "")

    def as_json(self) -> dict[str, str]:
        return {"label": self.label, "code": self.code, "advice": self.advice}
