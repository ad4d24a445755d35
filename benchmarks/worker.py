"""One implementation under test in peer.py, in its own process and Python environment.

It reads one JSON request per line and writes one response line. It imports only the library under test.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

FrameProcessor = Callable[[Any], Any]
PEER_INPUT_HW = (384, 640)
# Disable analytics, network checks and automatic pip installs. The libraries read these on import.
OFFLINE_ENVIRONMENT = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
}


class EaredgeSubject:
    """`__init__`, `enroll_person` and the `recognize` task use only documented API, so any release runs them."""

    def __init__(self, **settings: Any) -> None:
        from earedge import Recognizer

        self.recognizer = Recognizer(**settings)

    def describe_runtime(self) -> str:
        pipeline = self.recognizer.pipeline
        return f"{pipeline.networks.backend} {pipeline.networks.precision}"

    def enroll_person(self, frames_path: str) -> None:
        from earedge import enrol

        enrol(self.recognizer, "Visitor", [("frame", next(read_frames(frames_path, 1)))])

    def time_many(self, frames_path: str, count: int) -> float:
        """Return the mean milliseconds per image of `recognize_many`."""
        images = list(read_frames(frames_path, count))
        start = time.perf_counter()
        list(self.recognizer.recognize_many(images))
        return 1000 * (time.perf_counter() - start) / len(images)

    def time_source(self, source: str) -> float:
        """Return the seconds to recognize a directory of images, decoded as `earedge run` decodes them."""
        from earedge.media.files import prefetch_images
        from earedge.media.images import list_files, read_frame_buffer

        start = time.perf_counter()
        list(self.recognizer.recognize_many(prefetch_images(list_files(Path(source)), read_frame_buffer)))
        return time.perf_counter() - start

    def get_processor(self, task: str) -> FrameProcessor:
        if task == "track":
            return self.recognizer.tracker(liveness=True)
        return self.recognizer.pipeline.localizer.detector if task == "detect" else self.recognizer.recognize


class UltralyticsSubject:
    def __init__(self, model: str) -> None:
        from ultralytics import YOLO

        self.model = YOLO(model, task="detect")

    def describe_runtime(self) -> str:
        import openvino
        import torch
        import ultralytics

        return ", ".join(
            f"{module.__name__} {module.__version__}" for module in (ultralytics, openvino, torch)
        )

    def get_processor(self, task: str) -> FrameProcessor:
        return lambda frame: self.model.predict(frame, imgsz=PEER_INPUT_HW, device="cpu", verbose=False)

    def time_source(self, source: str, max_frame_count: int | None = None) -> float:
        """Return the seconds to run detection on a video or a directory of images."""
        start = time.perf_counter()
        results = self.model.predict(source, imgsz=PEER_INPUT_HW, device="cpu", verbose=False, stream=True)
        for _ in islice(results, max_frame_count):
            pass
        results.close()  # releases the predictor's lock
        return time.perf_counter() - start

    def tune_threads(self, frames_path: str, threads: int) -> None:
        """Select the fastest torch and OpenCV thread counts. Extra threads may compete with OpenVINO's."""
        import cv2
        import torch

        def apply_and_time(counts: tuple[int, int]) -> float:
            torch.set_num_threads(counts[0])
            cv2.setNumThreads(counts[1])
            return time_frames(self.get_processor("detect"), frames_path, 15)

        apply_and_time(min(2 * list(product({1, threads}, repeat=2)), key=apply_and_time))


SUBJECTS = {"earedge": EaredgeSubject, "ultralytics": UltralyticsSubject}


def read_frames(path: str, count: int | None) -> Iterator[Any]:
    """Yield about `count` evenly spaced frames of an .npy file, or all for None.

    Each is a new array, as from a decoder. A memory map would count towards peak memory.
    """
    import numpy as np

    shape = np.load(path, mmap_mode="r").shape
    frame_bytes = int(np.prod(shape[1:]))
    header_bytes = Path(path).stat().st_size - shape[0] * frame_bytes
    for index in range(0, shape[0], max(1, shape[0] // (count or shape[0]))):
        yield np.fromfile(path, np.uint8, frame_bytes, offset=header_bytes + index * frame_bytes).reshape(
            shape[1:]
        )


def time_frames(process: FrameProcessor, frames_path: str, count: int | None) -> float:
    """Return the mean milliseconds per frame."""
    durations_s = []
    for frame in read_frames(frames_path, count):
        start = time.perf_counter()
        process(frame)
        durations_s.append(time.perf_counter() - start)
    return 1000 * sum(durations_s) / len(durations_s)


def main() -> None:
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.environ.update(OFFLINE_ENVIRONMENT)
    subject: Any = None
    for line in sys.stdin:
        request, arguments = json.loads(line)
        response: Any = None
        if request == "load":
            subject = SUBJECTS[arguments.pop("library")](**arguments)
        elif request == "export_peer":
            from peer_export import export_peer

            export_peer(Path(arguments.pop("model_directory")), PEER_INPUT_HW, **arguments)
        elif request == "time_frames":
            response = time_frames(subject.get_processor(arguments.pop("task")), **arguments)
        elif request == "read_peak_memory_mb":
            response = (
                int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
            )
        else:
            response = getattr(subject, request)(**arguments)
        print(json.dumps(response), file=responses)


if __name__ == "__main__":
    main()
