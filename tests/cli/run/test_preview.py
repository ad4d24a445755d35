import csv
import json

import cv2
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.run.harness import MARKUP_NAME, PASSWORD

TOKEN = "0123456789+abcdef"


def test_preview_requires_its_token_and_reveals_no_secret(camera, start, tmp_path):
    camera.start()
    preview = ["--preview", "--preview-port=0", "--preview-host=127.0.0.1", "--preview-token", TOKEN]
    service = start("--camera", camera.url, *preview, "--event-log", tmp_path / "events.csv")
    service.wait_for_event("recognized", name=MARKUP_NAME)
    protected_paths = ("status.json", "visits.json", "frame.jpg", "metrics", "metrics?token=%C3%A9")
    assert [service.get(path)[0] for path in protected_paths] == [401] * 5
    assert service.get("metrics", Authorization=f"Bearer {TOKEN}")[0] == service.get("healthz")[0] == 200
    assert service.get(f"status.json?token={TOKEN}")[0] == 200
    camera.kill()
    service.wait_for_event("camera_down")
    status = service.get(f"status.json?token={TOKEN}")[1].decode()
    assert json.loads(status)["cameras"][0]["aim"] is None and PASSWORD not in status
    service.stop()
    assert TOKEN not in service.stderr
    with (tmp_path / "events.csv").open(encoding="utf-8-sig", newline="") as file:
        assert f"'{MARKUP_NAME}" in [row["name"] for row in csv.DictReader(file)]


def test_health_metrics_and_frame_follow_the_camera_state(camera, start):
    service = start("--camera", camera.url, "--preview", "--preview-port=0", "--rotate=180", "--size=320x320")
    assert service.url.startswith("http://127.0.0.1:")
    assert (service.get("healthz")[0], service.get("frame.jpg")[0]) == (503, 404)
    camera.start()
    service.wait_for(lambda: service.get("healthz")[0] == 200)
    image = cv2.imdecode(np.frombuffer(service.get("frame.jpg")[1], np.uint8), cv2.IMREAD_COLOR)
    assert image.shape == (180, 320, 3)

    text = service.get("metrics")[1].decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {sample.name: sample.value for sample in samples if sample.labels == {"camera": camera.name}}
    assert values["earedge_camera_up"] == 1
    assert {"earedge_fps", "earedge_frames_total", "earedge_frame_age_seconds_count"} <= set(values)
    assert {"earedge_sink_dropped_total", "process_resident_memory_bytes"} <= {
        sample.name for sample in samples
    }
    assert PASSWORD not in text

    assert service.get("status.json", Host="rebound.example")[0] == 403
    assert [service.get(path)[0] for path in ("frame.jpg?camera=x", "frame.jpg?camera=9", "../x")] == [
        400,
        404,
        404,
    ]
    service.stop()
