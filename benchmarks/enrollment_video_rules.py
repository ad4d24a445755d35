"""What each rule for enrollment videos changes when it is off: `python -m benchmarks.enrollment_video_rules DATA`.

DATA holds `people/train`. The clips are scripted: each usable frame has the template of a perturbed image of a
held-out person, and the script sets its time and its ear's height.
"""

import math
import sys
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.enrollment_rules import create_session, list_configs, pipeline, read_held_out_people
from earedge.enrollment.config import EnrollmentConfig
from earedge.enrollment.samples import CapturedSample
from earedge.enrollment.subject.keyframe_selection import Keyframe
from earedge.enrollment.subject.subject_tracker import Subject, SubjectTracker

FPS = 5
PERTURBATIONS = ((0, 0), (5, 0), (-5, 0), (2, 0.012))  # rotation in degrees; blur sigma in ear heights

Person = list[list[Keyframe]]  # by image: its usable perturbations


class Frame(NamedTuple):
    ear_heights_px: list[float]
    keyframe: Keyframe | None = None  # None unless the frame has one ear, which is usable


class BatchTracker(SubjectTracker):
    """Selects the subject once, after the last frame, to save time."""

    def _select_subject(self) -> Subject:
        return self.subject

    def finish_clip(self) -> Subject:
        self.subject = super()._select_subject()
        return self.subject


def extract_keyframes(image: np.ndarray, label: str) -> list[Keyframe]:
    keyframes, size_wh, height_px = [], image.shape[1::-1], 0.0
    for degrees, sigma in PERTURBATIONS:
        matrix = cv2.getRotationMatrix2D((size_wh[0] / 2, size_wh[1] / 2), degrees, 1)
        frame = cv2.warpAffine(image, matrix, size_wh, borderMode=cv2.BORDER_REPLICATE)
        session = create_session()
        if sigma * height_px:
            frame = cv2.GaussianBlur(frame, (0, 0), sigma * height_px)
        if session.add_frame(frame) is None:
            (track,) = session._tracker._tracks
            keyframe, height_px = track.last_keyframe, track.max_height_px
            keyframes.append(replace(keyframe, sample=replace(keyframe.sample, label=label)))
    return keyframes


def script_person(person: Person, seconds: float, height_px: float = 100) -> list[Frame]:
    """Return `person` turning through their images, with a second without an ear between the two sides."""
    keyframes, frames = [keyframe for image in person for keyframe in image], []
    for index in np.linspace(0, len(keyframes) - 1, max(1, round(seconds * FPS))).round().astype(int):
        previous = frames[-1].keyframe if frames else None
        if previous and previous.sample.side != keyframes[index].sample.side:
            frames += script_unusable(1)
        frames.append(Frame([height_px], keyframes[index]))
    return frames


def script_unusable(seconds: float, *ear_heights_px: float) -> list[Frame]:
    return [Frame([*ear_heights_px])] * round(seconds * FPS)


def script_clips(subject: Person, other: Person, rng: np.random.Generator) -> dict[str, list[Frame]]:
    turn, glance = script_person(subject, rng.uniform(4, 8)), script_person(subject[:1], rng.uniform(1, 3))
    visit_image, short_s = [other[rng.integers(len(other))]], rng.uniform(0.4, 3)
    visit, passage = script_person(visit_image, rng.uniform(1, 12)), script_person(visit_image, 0.4)
    background, split = script_person(visit_image, short_s, 60), rng.integers(len(turn))
    return {
        "alone": turn,
        "passer-by": turn[:split] + passage + turn[split:],
        "background first": background + turn,
        "steps back": script_unusable(2, 200) + turn,
        "tucks hair": script_unusable(2, 100) + script_unusable(1) + turn,
        "next visitor": glance + script_unusable(rng.uniform(1, 10)) + visit,
        "brief subject": script_person(subject[:1], 0.8) + script_unusable(1) + script_person(visit_image, 2),
        "background after": glance + script_unusable(1) + background,
        "hidden ear, other behind": script_unusable(short_s, 160, 100)
        + script_person(visit_image, 2 * short_s),
        "hidden ear, other stays behind": script_unusable(2, 160, 100) + visit,
        "hidden ear, then visitor": script_unusable(short_s, 100) + script_unusable(3) + visit,
    }


def select_samples(frames: list[Frame], config: EnrollmentConfig) -> list[CapturedSample]:
    """Return the samples that a new name would store without `force`."""
    tracker = BatchTracker(pipeline.parameters.similarities, config)
    for index, frame in enumerate(frames):
        tracker.add_frame(index / FPS, frame.ear_heights_px)
        if frame.keyframe:
            tracker.add_candidate(frame.keyframe, is_centered=True)
    subject = tracker.finish_clip()
    return (
        subject.samples if subject.samples and not subject.is_ambiguous and tracker.is_subject_clear() else []
    )


def script_all_clips(people: list[Person]) -> list[tuple[str, str, list[Frame]]]:
    """Return each clip's scenario, its subject's label and its frames."""
    rng = np.random.default_rng(0)
    return [
        (scenario, subject[0][0].sample.label, frames)
        for subject, other in permutations(people, 2)
        for scenario, frames in script_clips(subject, other, rng).items()
    ]


def measure_subject_rule(clips: list[tuple[str, str, list[Frame]]], config: EnrollmentConfig) -> str:
    counts: Counter[str] = Counter()
    for _, label, frames in clips:
        labels = {sample.label for sample in select_samples(frames, config)}
        counts[
            "nobody" if not labels else "the subject alone" if labels == {label} else "another person"
        ] += 1
    return f"of {len(clips)} clips, enrolled: {dict(sorted(counts.items()))}"


def measure_keyframe_rule(people: list[Person], config: EnrollmentConfig) -> str:
    """Leave each image out of a person's clip in turn, and compare it with the keyframes."""
    keyframe_counts, similarities, non_mated = [], [], []
    for person in (person for person in people if len(person) > 1):
        others = np.stack(
            [one.direction for other in people if other is not person for image in other for one in image]
        )
        for index, probes in enumerate(person):
            if samples := select_samples(script_person(person[:index] + person[index + 1 :], 4), config):
                keyframe_counts.append(len(samples))
                directions = np.stack([sample.template.direction for sample in samples])
                similarities += [(directions @ probe.direction).max() for probe in probes]
                non_mated += (directions @ others.T).max(axis=0).tolist()
    accepted = np.array(similarities) > np.quantile(non_mated, 0.999)
    return f"{np.mean(keyframe_counts):.1f} keyframes; at an FMR of 0.1%, {accepted.sum()} of {len(accepted)} match"


def extract_people(data_directory: Path) -> list[Person]:
    people = []
    for index, images in enumerate(read_held_out_people(data_directory)):
        if person := [keyframes for image in images if (keyframes := extract_keyframes(image, str(index)))]:
            people.append(
                sorted(person, key=lambda image: (image[0].sample.side, *image[0].sample.template.pose))
            )
    return people


def main(data_directory: Path) -> None:
    clips = script_all_clips(people := extract_people(data_directory))
    subject_rules = (
        "min_stay_s",
        "max_other_person_fraction",
        "max_turn_s",
        "max_absence_s",
        "max_height_ratio",
    )
    for name, config in list_configs("subject", **dict.fromkeys(subject_rules, math.inf)).items():
        print(f"{name}: {measure_subject_rule(clips, config)}")
    for name, config in list_configs("keyframes", max_keyframes=math.inf, min_quality_fraction=0).items():
        print(f"{name}: {measure_keyframe_rule(people, config)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
