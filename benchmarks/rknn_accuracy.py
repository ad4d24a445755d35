"""The RKNN accuracy table of docs/export.md, as Markdown: PyTorch fp32 against Rockchip's simulator."""

import argparse
from pathlib import Path

import torch

from earedge.backends.base import Backend
from earedge.bundle.manifest import Precision, Role, Variant
from earedge.datasets.ibug import list_landmark_files
from earedge.datasets.yolo import YoloDataset
from earedge.detection.aligner import Aligner
from earedge.detection.detector import Detector
from earedge.evaluation.detection import evaluate_detector
from earedge.evaluation.landmarks import evaluate_aligner
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.export.exporter import Exporter, ExportRequest
from earedge.export.formats import CONVERTERS
from earedge.training.stages import build_torch_backend

ROLES: tuple[Role, ...] = ("detector", "aligner")


def build_accuracy_table(data: Path, split: str, precisions: list[Precision], detector: Path | None) -> Table:
    variants: list[Variant] = [("rknn", precision) for precision in precisions]
    exporter = Exporter(ExportRequest(Path("unused"), variants, detector=detector))
    networks = [exporter.lower_network(role) for role in ROLES]
    box_files = YoloDataset(data / "boxes" / "data.yaml").list_split(split)
    landmark_samples = [file.load() for file in list_landmark_files(data / "landmarks" / "val")]

    def evaluate_backends(detector_backend: Backend, aligner_backend: Backend) -> list[str]:
        images = (file.load() for file in box_files)
        scores = evaluate_detector(Detector(detector_backend, exporter.reference.spec), images)
        aligner = Aligner(aligner_backend, exporter.reference.parameters.aligner)
        landmark_error = evaluate_aligner(aligner, landmark_samples).mean_error
        return [f"{value:.2f}" for value in (100 * scores.ap50, 100 * scores.ap50_95, landmark_error)]

    reference_backends = (build_torch_backend(network.source.network) for network in networks)
    rows = [["PyTorch", "fp32", *evaluate_backends(*reference_backends)]]
    load_simulator = CONVERTERS["rknn"].load_simulator
    assert load_simulator
    for variant in variants:
        simulators = (load_simulator(network, variant) for network in networks)
        rows.append(["RKNN simulator", variant[1], *evaluate_backends(*simulators)])
    return Table(["Runtime", "Precision", "AP50", "AP50-95", "Landmark error %"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds boxes/ and landmarks/")
    parser.add_argument("--split", choices=["val", "test"], default="val", help="of boxes/")
    parser.add_argument("--precision", choices=["fp16", "int8"], nargs="+", default=["int8"])
    parser.add_argument("--detector", type=Path, help="as for `earedge export`")
    options = parser.parse_args()
    torch.set_num_threads(1)
    table = build_accuracy_table(options.data, options.split, options.precision, options.detector)
    print(render_markdown_table(table))


if __name__ == "__main__":
    main()
