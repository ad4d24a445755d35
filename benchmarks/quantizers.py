"""earedge's INT8 quantization against ONNX Runtime's quantizer and NNCF: `python -m benchmarks.quantizers DATA_YAML`.

All get the same float detector and the same calibration inputs. Needs `pip install nncf`.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.export_tables import time_backends
from earedge.arrays import Image
from earedge.backends.registry import load_network
from earedge.bundle.reader import Bundle
from earedge.calibration.footage import build_detector_inputs
from earedge.datasets.yolo import YoloDataset
from earedge.detection.detector import Detector
from earedge.evaluation.detection import evaluate_detector
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.export.exporter import Exporter, ExportRequest

os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

Quantizer = Callable[[Path, list[Image], Path], None]


def quantize_with_onnx_runtime(
    source: Path, inputs: list[Image], target: Path, method: str = "MinMax", **options
) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"image": image[None]} for image in inputs])

        def get_next(self):
            return next(self.batches, None)

    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    calibrate = quantization.CalibrationMethod[method]
    quantization.quantize_static(target, target, Reader(), calibrate_method=calibrate, **options)


def quantize_with_nncf(
    source: Path, inputs: list[Image], target: Path, preset: str | None = None, **options
) -> None:
    import nncf
    import openvino

    data = nncf.Dataset([image[None] for image in inputs])
    model = openvino.Core().read_model(source)
    quantized = nncf.quantize(model, data, preset=preset and nncf.QuantizationPreset(preset), **options)
    openvino.save_model(quantized, target, compress_to_fp16=False)


def list_quantizers() -> dict[tuple[str, str], Quantizer]:
    from onnxruntime.quantization import QuantType

    tuned = partial(quantize_with_onnx_runtime, per_channel=True, activation_type=QuantType.QUInt8)
    return {
        ("onnxruntime", "its quantizer, defaults"): quantize_with_onnx_runtime,
        ("onnxruntime", "its quantizer, per channel, uint8"): tuned,
        ("onnxruntime", "the same, moving-average ranges"): partial(
            tuned, extra_options={"CalibMovingAverage": True}
        ),
        ("openvino", "NNCF, defaults"): quantize_with_nncf,
        ("openvino", "NNCF, mixed preset"): partial(quantize_with_nncf, preset="mixed"),
    }


def compare_quantizers(data_yaml: Path, directory: Path) -> Table:
    dataset = YoloDataset(data_yaml)
    variants = [("onnx", "fp32"), ("onnx", "int8"), ("openvino", "int8")]
    exporter = Exporter(
        ExportRequest(directory / "ours", variants, calibration=dataset.list_split("train")[0].path.parent)
    )
    exporter.run()
    bundle, spec = Bundle.open(directory / "ours"), exporter.reference.spec
    inputs, float_file = (
        build_detector_inputs(exporter.footage.calibration, spec.input_hw),
        bundle.get_model_path("detector", *variants[0]),
    )
    files = {(backend, "none: fp32"): float_file for backend in ("onnxruntime", "openvino")}
    files["onnxruntime", "ours"], files["openvino", "ours"] = (
        bundle.get_model_path("detector", *variant) for variant in variants[1:]
    )
    for index, (key, quantize) in enumerate(list_quantizers().items()):
        files[key] = directory / f"{index}{'.xml' if key[0] == 'openvino' else '.onnx'}"
        quantize(float_file, inputs, files[key])
    files = dict(sorted(files.items(), key=lambda item: item[0][0]))
    networks = [
        load_network(path, backend, "fp32" if path == float_file else "int8", 1)
        for (backend, _), path in files.items()
    ]
    splits = [[file.load() for file in dataset.list_split(name)] for name in ("val", "test")]
    rows = []
    for (key, path), network, ms in zip(
        files.items(), networks, time_backends(networks, inputs[0], 50), strict=True
    ):
        scores = [evaluate_detector(Detector(network, spec), samples) for samples in splits]
        megabytes = (
            sum(
                part.stat().st_size
                for part in {path, path.with_suffix(".bin" if key[0] == "openvino" else path.suffix)}
                if part.exists()
            )
            / 1e6
        )
        figures = *(100 * score.ap50 for score in scores), 100 * scores[1].ap50_95, megabytes, ms
        rows.append([*key, *(f"{figure:.2f}" for figure in figures)])
    return Table(["Runtime", "Quantizer", "AP50, val", "AP50, test", "AP50-95, test", "MB", "ms"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a YOLO data.yaml with train, val and test")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(render_markdown_table(compare_quantizers(parser.parse_args().data, Path(temporary_directory))))
