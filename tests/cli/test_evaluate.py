import json

import pytest

from earedge.datasets.synthetic2d.heads import draw_room
from earedge.media.images import list_files
from tests.commands import run_earedge
from tests.evaluation.pages.layout import assert_phone_layout
from tests.synthetic import draw_image, save_boxes, save_image, save_landmarks, save_people


def run_eval(*arguments):
    return json.loads(run_earedge("eval", *arguments, "--json", "--threads", 1).stdout)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """The tests of each report's figures and the test of its page share one run, which writes here."""
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def detection_report(tmp_path_factory, report_directory):
    return run_eval("detect", save_boxes(tmp_path_factory.mktemp("boxes")), "--out", report_directory)


@pytest.fixture(scope="module")
def people_directory(tmp_path_factory):
    return save_people(tmp_path_factory.mktemp("people"), range(1, 5), shots=2)


@pytest.fixture(scope="module")
def worn_report(people_directory, report_directory):
    return run_eval("identity", people_directory, "--protocol", "worn", "--out", report_directory)


def test_eval_detect_scores_synthetic_boxes(detection_report):
    assert (detection_report["ap50"], detection_report["recall"], detection_report["ears"]) == (1, 1, 4)


def test_eval_landmarks_scores_synthetic_ears(tmp_path):
    scores = run_eval("landmarks", save_landmarks(tmp_path))
    assert scores["mean_error"] < 3.5
    assert scores["side_right"] == 100


def test_eval_identity_runs_the_paper_experiments_on_any_directory(tmp_path):
    people = save_people(tmp_path / "people", range(1, 5), shots=3)
    result = run_eval("identity", people, "--experiments", "--draws", 1, "--out", tmp_path / "out")
    assert (result["protocol"], result["rank1"], result["gate"]["strangers"]) == ("folder", 100, 12)
    ranks = {row["setting"]: row["rank1"] for row in result["experiments"]}
    assert ranks["PCANet"] == ranks["DCTNet"] == ranks["Fusion of scores by min"] == 100
    assert json.loads((tmp_path / "out/identity-folder.json").read_text()) == result
    assert (tmp_path / "out/identity-folder.html").read_text().count("<svg") == 2
    assert (result["preset"], result["draws"], result["people"], result["stranger_rate"]) == (
        "default",
        1,
        4,
        0.001,
    )
    assert result["backend"] and result["curves"]["cmc"][0] == [1, 100] and result["curves"]["det"]


@pytest.mark.parametrize(
    ("command", "save_dataset", "key", "value"),
    [
        ("detect", save_boxes, "images", 3),
        ("landmarks", save_landmarks, "images", 3),
        ("identity", lambda directory: save_people(directory, [1, 2], shots=3), "refused", 1),
    ],
)
def test_eval_reports_a_corrupt_image_and_continues(tmp_path, command, save_dataset, key, value):
    data = save_dataset(tmp_path)
    corrupt_path = list_files(tmp_path)[-1]
    corrupt_path.write_bytes(b"")
    process = run_earedge("eval", command, data, "--json", expect=1)
    assert process.stderr.count(f"error: {corrupt_path}: the file is empty") == 1
    assert json.loads(process.stdout)[key] == value


def test_eval_identity_reports_rates_by_group(tmp_path):
    people = save_people(tmp_path / "people", range(1, 5), shots=3)
    (tmp_path / "groups.csv").write_text(
        "Staff list\n\nPerson;Shift\nperson 1;Day\nperson 2; day \nperson 3;Night\n"
    )
    groups = run_eval("identity", people, "--draws", 1)["groups"]
    assert {name: (counts["people"], counts["strangers"]) for name, counts in groups.items()} == {
        "shift: day": (2, 6),
        "shift: night": (1, 3),
    }
    assert groups["shift: day"]["intervals"]["strangers_named"][1] > 0


def test_eval_identity_runs_worn_and_visits_on_any_directory(people_directory, worn_report):
    perturbations = worn_report["troubles"]
    assert (perturbations["nothing"]["enrolled_percent"], perturbations["a headset"]["enrolled_percent"]) == (
        100,
        0,
    )
    assert perturbations["glasses"]["named_right"] == perturbations["glasses"]["probes"] == 2
    assert {(counts["strangers"], counts["strangers_named"]) for counts in perturbations.values()} == {(8, 0)}
    decisions = run_eval("identity", people_directory, "--protocol", "visits")["gate"]
    assert (
        decisions["named_right"],
        decisions["probes"],
        decisions["strangers_named"],
        decisions["strangers"],
    ) == (4, 4, 0, 8)


def test_eval_pages_break_no_word_on_a_phone(
    people_directory, report_directory, detection_report, worn_report, browser
):
    run_eval("identity", people_directory, "--draws", 1, "--out", report_directory)
    for name in ("identity-folder", "identity-worn", "detect"):
        assert_phone_layout(browser, report_directory / f"{name}.html")


def test_eval_negatives_counts_central_detections(tmp_path):
    save_image(tmp_path / "room.png", draw_room((320, 240), 0))
    save_image(tmp_path / "ear.png", draw_image(1, size_wh=(320, 240)))
    scores = run_eval("negatives", tmp_path)
    assert (scores["pictures"], scores["boxed_as_given"], scores["boxed_enlarged"]) == (2, 1, 1)


def test_eval_identity_rejects_a_single_person(tmp_path):
    people = save_people(tmp_path, [1], shots=2)
    assert "too few people" in run_earedge("eval", "identity", people, expect=1).stderr


def test_eval_meets_accuracy_floors_on_real_ears(shared_data):
    boxes = ["detect", shared_data / "boxes/data.yaml", "--split", "test"]
    fp32, int8 = (run_eval(*boxes, "--precision", precision)["ap50"] for precision in ("fp32", "int8"))
    assert fp32 >= 0.97
    assert int8 >= fp32 - 0.01
    assert run_eval("landmarks", shared_data / "landmarks/val")["mean_error"] <= 3.5
    assert run_eval("identity", shared_data / "awe")["rank1"] >= 94


# One non-mated probe lies at the threshold, and OpenVINO's rounding puts it above. See docs/accuracy.md.
@pytest.mark.parametrize(("backend", "max_false_positives"), [("tflite", 0), ("openvino", 1)])
def test_eval_door_protocol_meets_error_limits(shared_data, backend, max_false_positives):
    options = "--protocol", "door", "--backend", backend, "--precision", "int8"
    decisions = run_eval("identity", shared_data / "people/test", *options)["gate"]
    assert decisions["named_right"] >= 0.62 * decisions["probes"]
    assert decisions["named_wrong"] == 0
    assert decisions["strangers_named"] <= max_false_positives


def test_eval_liveness_identifies_print_attacks_and_grants_none(tmp_path):
    kinds = ["--kind=held-up photos", "--kind=rolling bands", "--kind=slideshow"]
    counts = run_eval("liveness", "--prints", save_people(tmp_path, [1, 2], shots=2), "--clips", 5, *kinds)
    assert counts["held-up photos"]["recognized"] > 0
    assert counts.pop("setting").keys() == {"backend", "precision", "bundle"}
    assert [counts["granted"] for counts in counts.values()] == [0, 0, 0]
