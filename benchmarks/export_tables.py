"""The tables of docs/export.md, as Markdown."""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch

from earedge.arrays import Image
from earedge.backends.base import Backend
from earedge.backends.registry import load_network
from earedge.bundle.manifest import Variant
from earedge.bundle.reader import Bundle
from earedge.datasets.ibug import list_landmark_files
from earedge.datasets.yolo import YoloDataset
from earedge.detection.aligner import Aligner
from earedge.detection.detector import Detector, letterbox_image
from earedge.evaluation.detection import evaluate_detector
from earedge.evaluation.landmarks import evaluate_aligner
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.export.exporter import Exporter, ExportRequest
from earedge.export.formats import CONVERTERS
from earedge.training.networks.complexity import measure_complexity, measure_paper_complexity
from earedge.training.networks.detector import DetectorNet
from earedge.training.stages import build_torch_backend

VARIANTS: list[Variant] = [
    (format, precision) for format in ("onnx", "openvino", "tflite") for precision in ("fp32", "fp16", "int8")
]
VARIANTS.append(("tensorrt", "int8"))
# Params, GFLOPs, MB and FPS on CCU-DE, from the paper's Tables 12 and 13.
PAPER = {
    "yolov5s": (6.75, 16.4, 13.7, 6.7),
    "yolov5s-g": (3.2, 8.9, 6.8, 8),
    "yolov5s-v2": (3.63, 8, 7.56, 10.5),
    "yolov5s-v3": (3.39, 6.3, 7.04, 12),
    "yolov5s-mg": (2.05, 3.7, 4.3, 14.5),
}


def time_backends(backends: list[Backend], image_rgb: Image, rounds: int) -> list[float]:
    """Return each backend's median milliseconds. Rounds are interleaved, so that drift affects all equally."""
    times = [
        [timeit.repeat(partial(backend, image_rgb), number=1, repeat=2)[1] for backend in backends]
        for _ in range(rounds)
    ]
    return (1000 * np.median(times, axis=0)).tolist()


def build_formats_table(data: Path, split: str, detector: Path | None, output_directory: Path) -> Table:
    exporter = Exporter(ExportRequest(output_directory, VARIANTS, detector=detector))
    outcomes = {(outcome.role, outcome.variant): outcome for outcome in exporter.run().outcomes}
    bundle = Bundle.open(output_directory)
    samples = [file.load() for file in YoloDataset(data / "boxes" / "data.yaml").list_split(split)]
    landmark_samples = [file.load() for file in list_landmark_files(data / "landmarks" / "val")]
    reference = exporter.reference
    networks = {role: [build_torch_backend(source.network)] for role, source in exporter.sources.items()}
    labels = [["PyTorch", "fp32", ""]]
    for variant in VARIANTS:
        for role, loaded in networks.items():
            loaded.append(
                load_network(
                    bundle.get_model_path(role, *variant), CONVERTERS[variant[0]].check_backend, variant[1], 1
                )
            )
        labels.append(
            [*variant, " / ".join(f"{outcomes[role, variant].size_bytes / 1e6:.2f}" for role in networks)]
        )
    image = letterbox_image(samples[0].image_bgr, reference.spec.input_hw)[0]
    sizes = (source.input_hw for source in exporter.sources.values())
    times = [
        time_backends(loaded, image[:height, :width].copy(), 100)
        for loaded, (height, width) in zip(networks.values(), sizes, strict=True)
    ]
    rows = []
    for row, label in enumerate(labels):
        detection_scores = evaluate_detector(Detector(networks["detector"][row], reference.spec), samples)
        error = evaluate_aligner(
            Aligner(networks["aligner"][row], reference.parameters.aligner), landmark_samples
        ).mean_error
        scores = [
            f"{score:.2f}" for score in (100 * detection_scores.ap50, 100 * detection_scores.ap50_95, error)
        ]
        rows.append([*label, " / ".join(f"{ms[row]:.2f}" for ms in times), *scores])
    return Table(["Format", "Precision", "MB", "ms", "AP50", "AP50-95", "Landmark error %"], rows)


def build_networks_table() -> Table:
    networks = [DetectorNet(name, [str(person) for person in range(10)]).eval() for name in PAPER]
    times = time_backends(
        [build_torch_backend(network) for network in networks], np.zeros((640, 640, 3), np.uint8), 15
    )
    rows = []
    for name, network, ms in zip(PAPER, networks, times, strict=True):
        params, gflops = measure_paper_complexity(network)
        measured = params, gflops, 2 * params, 1000 / ms  # the paper stores fp16, and its MB is 2²⁰ bytes too
        cells = [f"{value:.2f} ({published})" for value, published in zip(measured, PAPER[name], strict=True)]
        rows.append([name, *cells, f"{measure_complexity(network, (640, 640)).gflops:.2f}"])
    columns = ["Network", "Params, M", "GFLOPs", "MB", "FPS", "True GFLOPs"]
    return Table(columns, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["formats", "networks"])
    parser.add_argument("--data", type=Path, help="holds boxes/ and landmarks/, for formats")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--detector", type=Path, help="as for `earedge export`")
    options = parser.parse_args()
    if options.table == "formats" and not options.data:
        parser.error("formats needs --data")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        if options.table == "formats":
            table = build_formats_table(
                options.data, options.split, options.detector, Path(directory) / "bundle"
            )
        else:
            table = build_networks_table()
    print(render_markdown_table(table))


if __name__ == "__main__":
    main()
