import cv2
import numpy as np
import pytest

from earedge import enrol, read_image
from earedge.datasets.holdout import is_held_out
from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.enrollment.config import ConsistencyConfig
from earedge.enrollment.consistency import reject_other_people
from earedge.enrollment.subject.bystanders import memoize_detector
from earedge.evaluation.identity.occlusion_synthesis import PERTURBATIONS
from tests.synthetic import STRANGER, draw_image


def test_enrol_reports_each_rejection(recognizer):
    images = {
        "good": draw_image(5),
        "again": draw_image(5),
        "empty": draw_room((640, 480), 0),
        "pair": np.hstack([draw_image(5), draw_image(6)]),
        "soft": cv2.GaussianBlur(draw_image(5), (0, 0), 3.5),
    }
    session = enrol(recognizer, "Dune", images.items())
    assert (session.added, session.resembles, session.failed) == (1, set(), False)
    assert {label: hint.split(";")[0] for label, hint in session.skipped} == {
        "again": "this photo is already enrolled, as Dune",
        "empty": "no ear found",
        "pair": "several ears found",
        "soft": "the ear is blurred",
    }
    assert [rejection.code for rejection in session.rejections] == [
        "no_ear",
        "several_ears",
        "blurred",
        "repeat",
    ]
    assert "PNG" not in repr([session, session.samples])
    assert recognizer.recognize(draw_image(5, 3))[0].name == "Dune"


def test_store_reports_resemblance_to_other_person(recognizer):
    assert enrol(recognizer, "Twin", [("a", draw_image(1))]).resembles == {"Amber"}
    batch = [recognizer.gallery.begin_enrolment(name) for name in ("One", "Other")]
    for shot, session in enumerate(batch):
        session.add_photo("a", draw_image(7, shot))
    recognizer.gallery.store(*batch)
    assert [session.resembles for session in batch] == [{"Other"}, {"One"}]


def test_store_rejects_non_mated_sample_unless_forced(recognizer):
    session = enrol(recognizer, "Amber", [("theirs", draw_image(1, 5)), ("not", draw_image(STRANGER))])
    assert [(rejection.label, rejection.code) for rejection in session.rejections] == [
        ("not", "someone_else")
    ]
    assert (session.added, session.failed) == (1, True)
    assert recognizer.recognize(draw_image(STRANGER, 3))[0].name is None
    assert enrol(recognizer, "Amber", [("not", draw_image(STRANGER))], force=True).added == 1


def test_store_keeps_only_majority_person_for_new_name(recognizer):
    assert enrol(recognizer, "Dune", [("a", draw_image(5)), ("b", draw_image(6))]).added == 0
    session = enrol(recognizer, "Dune", [("a", draw_image(5)), ("b", draw_image(6)), ("c", draw_image(5, 1))])
    assert (session.added, [rejection.label for rejection in session.rejections]) == (2, ["b"])


def test_add_photo_rejects_bystander_when_subject_is_occluded(recognizer):
    room = draw_room((960, 540), 0)
    composite_head(room, STRANGER, Pose((750, 200), 70))
    room = PERTURBATIONS["hair over the ear"](room, composite_head(room, 5, Pose((300, 250), 110)))
    assert enrol(recognizer, "Dune", [("a", room)]).added == 0


def test_store_rejects_off_center_ear_unless_confirmed(recognizer):
    room = draw_room((960, 540), 0)  # as if the subject, in the middle, had no visible ear
    composite_head(room, 5, Pose((800, 200), 80))
    assert [item.code for item in enrol(recognizer, "Dune", [("a", room)]).rejections] == ["unclear_subject"]
    assert enrol(recognizer, "Dune", [("a", room), ("centered", draw_image(5))]).added == 2


def test_store_rejects_all_samples_without_majority(recognizer):
    images = [
        (f"{person} {shot}", draw_image(person, shot)) for person, shot in [(5, 0), (5, 1), (6, 0), (7, 0)]
    ]
    session = enrol(recognizer, "staff", images)
    assert (session.added, {item.code for item in session.rejections}) == (0, {"several_people"})


def test_store_gives_each_video_one_vote(recognizer):
    session = recognizer.gallery.begin_enrolment("Dune")
    add_video(session, [draw_image(5, side="left")])
    add_video(session, [draw_image(STRANGER, side="left")])
    session.samples += session.samples[1:] * 3  # more keyframes of the second video
    recognizer.gallery.store(session)
    assert session.added == 0


def test_store_rejects_name_that_differs_only_in_case(recognizer):
    session = enrol(recognizer, "AMBER", [("a", draw_image(1, 5))])
    assert [(rejection.code, rejection.owner) for rejection in session.rejections] == [
        ("similar_name", "Amber")
    ]
    assert recognizer.gallery.names() == ["Amber", "Blue", "Coral"]


def test_store_rejects_image_enrolled_under_other_name(recognizer):
    session = enrol(recognizer, "Twin", [("a", draw_image(1, 0))])
    assert (session.added, session.failed) == (0, True)
    assert "Twin" not in recognizer.matcher.names


@pytest.mark.parametrize(
    ("perturbation", "code", "hint"),
    [
        ("a black earbud", "earbud", "take the earbud out"),
        ("a white earbud", "earbud", "take the earbud out"),
        ("a cap", "covered", "take off a cap"),
        ("hair over the ear", "hair", "tuck it behind"),
        ("glare", "overexposed", "burnt out"),
    ],
)
def test_add_photo_rejects_perturbed_ear_with_hint(recognizer, perturbation, code, hint):
    portrait = generate_portrait(5)
    session = enrol(
        recognizer, "Dune", [("a", PERTURBATIONS[perturbation](portrait.image_bgr, portrait.landmarks_xy))]
    )
    (rejection,) = session.rejections
    assert (session.added, rejection.code) == (0, code)
    assert hint in rejection.advice


def add_video(session, frames):
    codes = [session.add_frame(frame) for frame in frames]
    return codes, session.end_video("clip")


def test_video_yields_keyframes_and_code_per_frame(recognizer):
    session = recognizer.gallery.begin_enrolment("Dune")
    codes, final_code = add_video(
        session, [draw_room((960, 540), 0), *generate_walk_frames([5, 5], (960, 540), 15)]
    )
    recognizer.gallery.store(session)
    assert (codes[0], codes[-1], final_code) == ("no_ear", None, None)
    assert 1 <= session.added <= 12
    assert recognizer.recognize(draw_image(5))[0].name == "Dune"


def test_add_frame_rejects_bystander_when_subject_is_occluded(recognizer):
    session, alone = recognizer.gallery.begin_enrolment("Dune"), draw_room((960, 540), 0)
    composite_head(alone, STRANGER, Pose((620, 200), 70))
    both = alone.copy()
    composite_head(both, 5, Pose((300, 250), 110))
    for second, frame in enumerate([both, alone, alone, alone]):  # the subject's ear shows only once
        session.add_frame(frame, time_s=second)
    session.end_video("clip")
    recognizer.gallery.store(session)
    assert [item.code for item in session.rejections] == ["unclear_subject"]


def test_end_video_keeps_sharpest_frame(recognizer):
    sharp, session = draw_image(5), recognizer.gallery.begin_enrolment("Dune")
    codes, _ = add_video(session, [cv2.blur(sharp, (width, 1)) for width in (5, 7, 3, 1, 5, 9, 13)])
    assert codes[:5].count(None) >= 3
    alone = recognizer.gallery.begin_enrolment("Dune")
    alone.add_photo("sharp", sharp)
    assert [sample.crop_png for sample in session.samples] == [alone.samples[0].crop_png]


def test_end_video_rejects_two_people_and_ignores_passer_by(recognizer):
    session = recognizer.gallery.begin_enrolment("Dune")
    assert add_video(session, generate_walk_frames([1, STRANGER], (960, 540), 10))[1] == "two_people"
    assert session.samples == []
    add_video(
        session,
        [*generate_walk_frames([STRANGER], (960, 540), 2), *generate_walk_frames([1], (960, 540), 15)],
    )
    assert {
        recognizer.matcher.find_best_match(sample.template).score > 0.6 for sample in session.samples
    } == {True}


def test_store_rejects_right_ear_of_other_person(recognizer):
    left = [(f"left {shot}", draw_image(5, shot, side="left")) for shot in range(2)]
    mixed = enrol(recognizer, "Mixed", [*left, ("right", draw_image(6, side="right"))])
    assert [(rejection.label, rejection.code) for rejection in mixed.rejections] == [
        ("right", "someone_else")
    ]
    assert (
        enrol(recognizer, "Both", [(side, draw_image(7, side=side)) for side in ("left", "right")]).added == 2
    )


@pytest.mark.parametrize("kernel_wh", [(19, 1), (1, 19)])
def test_add_photo_rejects_motion_blur_in_any_direction(recognizer, kernel_wh):
    assert (
        recognizer.gallery.begin_enrolment("Dune").add_photo("a", cv2.blur(draw_image(5), kernel_wh))
        == "blurred"
    )


def test_consistency_check_has_low_fmr_and_fnmr_on_real_people(recognizer, shared_data):
    gallery, halves = recognizer.gallery, []
    for directory in sorted((shared_data / "people/train").iterdir()):
        if is_held_out(directory.name):
            halves.append([gallery.begin_enrolment("X") for _ in range(2)])
            for path in directory.iterdir():
                halves[-1][path.match("*_2.*") or path.match("smiling*")].add_photo(
                    path.name, read_image(path)
                )
    halves = [pair for pair in halves if all(half.samples for half in pair)]

    def is_accepted(stored, new):
        reject_other_people(
            candidate := new.copy(force=False),
            stored.templates,
            gallery.pipeline.parameters.similarities,
            ConsistencyConfig(),
        )
        return bool(candidate.samples)

    accepted = np.array([[is_accepted(stored, new) for _, new in halves] for stored, _ in halves])
    assert accepted.diagonal().mean() > 0.95
    assert accepted[~np.eye(len(halves), dtype=bool)].mean() < 0.01
    for stored, _ in halves:  # two images under different lights, or of both ears
        reject_other_people(stored, None, gallery.pipeline.parameters.similarities, ConsistencyConfig())
    codes = [rejection.code for stored, _ in halves for rejection in stored.rejections]
    assert "someone_else" not in codes
    assert codes.count("several_ears") < 0.05 * sum(len(stored.samples) for stored, _ in halves)


def test_add_photo_runs_detector_network_once_per_input(recognizer, monkeypatch):
    detector, inputs = recognizer.pipeline.localizer.detector, []
    backend = detector.backend
    monkeypatch.setattr(
        detector, "backend", lambda image_rgb: inputs.append(image_rgb.copy()) or backend(image_rgb)
    )
    session = recognizer.gallery.begin_enrolment("Dune")
    assert [session.add_photo("a", draw_image(5, shot)) for shot in range(2)] == [None, None]
    assert len({image_rgb.tobytes() for image_rgb in inputs}) == len(inputs) >= 2


def test_memoized_detector_matches_original_at_every_threshold(recognizer):
    localizer = recognizer.pipeline.localizer
    images = [draw_image(5), np.hstack([draw_image(5), draw_image(6)]), draw_image(5)]
    calls = [(image, threshold) for image in images for threshold in (None, 0.2, 0.01)]
    expected = [localizer.detector(*call).boxes_xyxy.tolist() for call in calls]
    detector = memoize_detector(localizer).detector
    assert [detector(*call).boxes_xyxy.tolist() for call in calls] == expected
