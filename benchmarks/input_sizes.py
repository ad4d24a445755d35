"""Seconds for each job on small and large inputs, by command, Python and HTTP: `python -m benchmarks.input_sizes`."""

import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import cv2
import httpx

from earedge import Gallery, Recognizer, read_image
from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.enrollment.file_source import list_person_directories
from earedge.evaluation.bench.frames import add_sensor_noise
from earedge.evaluation.identity.evaluate import IdentityRequest, evaluate_identity
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.export.exporter import Exporter, ExportRequest
from earedge.media.images import list_files
from earedge.media.video import read_video
from earedge.media.video_writer import VideoWriter
from earedge.pipeline import Pipeline
from tests.cli.run.harness import EAREDGE, ServiceProcess

IMAGES_PER_PERSON = 5
IMAGE_SETS = {
    "1 image": (1, (640, 480)),
    "100 images": (100, (640, 480)),
    "1,000 images": (1000, (640, 480)),
    "20 images of 12 MP": (20, (4000, 3000)),
}
VIDEOS = {
    "1080p, 60 frames": (60, (1920, 1080)),
    "1080p, 600 frames": (600, (1920, 1080)),
    "4K, 60 frames": (60, (3840, 2160)),
}
_serial = count()


def write_images(directory: Path, image_count: int, size_wh: tuple[int, int]) -> Path:
    images = (
        generate_portrait(index // IMAGES_PER_PERSON, index, size_wh).image_bgr
        for index in range(image_count)
    )
    for index, image in enumerate(add_sensor_noise(images)):
        (person_directory := directory / str(index // IMAGES_PER_PERSON)).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(person_directory / f"{index}.jpg"), image)
    return directory


def write_video(directory: Path, frame_count: int, size_wh: tuple[int, int]) -> Path:
    (directory / "0").mkdir(parents=True)
    with VideoWriter(directory / "0" / "clip.mp4", 30) as clip:
        for frame in generate_walk_frames([0] * (frame_count // 60), size_wh):
            clip.write(frame)
    return directory


def run_recognizer(directory: Path, gallery: Path) -> None:
    recognizer = Recognizer(gallery=gallery)
    list(recognizer.recognize_many(map(read_image, list_files(directory))))
    for path in directory.rglob("*.mp4"):
        list(recognizer.track(frame.image_bgr for frame in read_video(path)))


def time_cli_and_api(call: Callable[[], object], *arguments: object) -> str:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "earedge.cli", *map(str, arguments)], check=True, capture_output=True
    )
    middle = time.perf_counter()
    call()
    return f"{middle - start:.2f} / {time.perf_counter() - middle:.2f}"


def time_http(directory: Path) -> tuple[str, str]:
    """Return the seconds to enroll everyone through a running `earedge serve`, and to recognize each image."""
    token, server_directory = secrets.token_hex(16), directory.with_name(f"output {next(_serial)}")
    server_directory.mkdir()
    options = "--gallery", server_directory / "gallery.db", "--admin-token", token, "--port", 0
    server = ServiceProcess(server_directory, *options, command=(*EAREDGE, "serve"))
    try:
        with httpx.Client(
            base_url=f"{server.url}api",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        ) as client:
            start = time.perf_counter()
            for person in sorted(directory.iterdir()):
                response = client.post("enrolments", json={"name": person.name, "consent": "Synthetic"})
                session = f"enrolments/{response.raise_for_status().json()['id']}"
                for path in person.iterdir():
                    client.post(f"{session}/files", content=path.read_bytes())
                if client.post(f"{session}/finish").is_error:  # a lookalike, as in the other two interfaces
                    client.delete(session)
            middle = time.perf_counter()
            for path in (image_paths := list_files(directory)):
                client.post("recognize", content=path.read_bytes()).raise_for_status()
            return f"{middle - start:.2f}", f"{time.perf_counter() - middle:.2f}" if image_paths else "–"
    finally:
        server.stop()


def measure_input(label: str, directory: Path) -> list[str]:
    gallery, api_gallery, bundle_path = (directory.with_name(f"output {next(_serial)}") for _ in range(3))
    request = ExportRequest(bundle_path, [("openvino", "int8")], calibration=directory)
    export_options = [
        "--format",
        "openvino",
        "--precision",
        "int8",
        "--calibration",
        directory,
        "--out",
        bundle_path,
    ]
    row = [
        label,
        time_cli_and_api(
            lambda: Gallery(api_gallery).enrol_folder(directory),
            "enroll",
            "--from",
            directory,
            "--gallery",
            gallery,
        ),
        time_cli_and_api(
            lambda: run_recognizer(directory, gallery), "run", directory, "--json", "--gallery", gallery
        ),
        time_cli_and_api(
            lambda: evaluate_identity(Pipeline(), IdentityRequest(directory)), "eval", "identity", directory
        )
        if len(list_person_directories(directory)) > 1
        else "",
        time_cli_and_api(lambda: Exporter(request).run(), "export", *export_options)
        if label != "1 image"
        else "",
    ]
    row[1:3] = (f"{cell} / {http_s}" for cell, http_s in zip(row[1:3], time_http(directory), strict=True))
    return row


if __name__ == "__main__":
    Recognizer()  # fills the backend caches
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = {
            label: write_images(Path(temporary_directory) / label, *size)
            for label, size in IMAGE_SETS.items()
        }
        inputs |= {
            label: write_video(Path(temporary_directory) / label, *size) for label, size in VIDEOS.items()
        }
        rows = [measure_input(label, directory) for label, directory in inputs.items()]
    print(render_markdown_table(Table(["Input", "enroll", "run", "eval identity", "export"], rows)))
