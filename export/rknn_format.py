"""Compiling a network for a Rockchip NPU, and running it in Rockchip's simulator, through rknn_worker.py."""

import os
import subprocess
import tempfile
import weakref
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from earedge.arrays import Floats, Image
from earedge.calibration.int8.quantize import QuantizedGraph
from earedge.errors import EarEdgeError
from earedge.export.onnx_format import serialize_int8_onnx
from earedge.export.rknn_environment import ensure_toolkit_python

CHIP_VARIABLE = "EAREDGE_RKNN_CHIP"
DEFAULT_CHIP = "rk3588"
CHIPS = ("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1126b")  # those that rknn-toolkit-lite2 runs on
_WORKER_PATH = Path(__file__).with_name("rknn_worker.py")


def get_chip() -> str:
    """Return the target chip that EAREDGE_RKNN_CHIP names."""
    name = os.environ.get(CHIP_VARIABLE) or DEFAULT_CHIP
    if name.lower() not in CHIPS:
        raise EarEdgeError(f"{CHIP_VARIABLE}={name} is not a supported chip; choose from {', '.join(CHIPS)}")
    return name.lower()


def build_int8_source_model(quantized: QuantizedGraph) -> ModelProto:
    """Return the QDQ ONNX model with the interface that the toolkit needs: float NCHW, input in 0..1."""
    model = onnx.load_from_string(serialize_int8_onnx(_keep_attention_in_float(quantized)))
    graph = model.graph
    (image,) = graph.input
    dequantize = next(node for node in graph.node if image.name in node.input)
    quantize = helper.make_node("QuantizeLinear", dequantize.input, ["quantized_image"])
    dequantize.input[0] = quantize.output[0]
    output_names = {output.name for output in graph.output}
    for node in graph.node:
        if dequantize.output[0] in node.input or node.output[0] in output_names:
            assert node.op_type == "Transpose"
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    graph.node.insert(0, quantize)
    for value in (image, *graph.output):
        _, height, width, channels = _get_shape(value)
        shape = [1, channels, height, width]
        value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.FLOAT, shape))
    return model


def _keep_attention_in_float(quantized: QuantizedGraph) -> QuantizedGraph:
    """The compiler runs attention in fp16, and crashes if its result is quantized before any arithmetic."""
    float_tensors: set[str] = set()
    for op in quantized.graph.ops:
        if op.kind == "attention" or (op.kind == "concat" and float_tensors.intersection(op.inputs)):
            float_tensors.add(op.output)
    quant_params = {
        name: value for name, value in quantized.quant_params.items() if name not in float_tensors
    }
    return replace(quantized, quant_params=quant_params)


def write_rknn(source_model: ModelProto, path: Path) -> None:
    """Compile `source_model`, a float NCHW ONNX model with input in 0..1, to `path`."""
    with closing(_WorkerProcess(source_model, str(path.absolute()))) as worker:
        if worker.process.wait():
            raise worker.build_error()


class SimulatorBackend:
    """Runs `source_model` as `write_rknn` compiles it. The simulator cannot load a .rknn file."""

    def __init__(self, source_model: ModelProto) -> None:
        self._output_shapes = [_get_shape(output)[1:] for output in source_model.graph.output]
        self._worker = _WorkerProcess(source_model)
        weakref.finalize(self, self._worker.close)

    def __call__(self, image_rgb: Image) -> list[Floats]:
        process = self._worker.process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # the read below reports why the worker exited
            process.stdin.write(image_rgb.tobytes())
            process.stdin.flush()
        outputs: list[Floats] = []
        for shape in self._output_shapes:
            output = np.empty(shape, np.float32)
            if process.stdout.readinto(output.data) < output.nbytes:  # type: ignore[attr-defined]
                raise self._worker.build_error()
            outputs.append(output.transpose(1, 2, 0))
        return outputs


class _WorkerProcess:
    """rknn_worker.py, in a temporary directory that holds its model, its log and the toolkit's own files."""

    def __init__(self, source_model: ModelProto, *arguments: str) -> None:
        # -I keeps this package's directory and the caller's PYTHONPATH off the worker's import path.
        command = [
            str(ensure_toolkit_python()),
            "-I",
            str(_WORKER_PATH),
            "model.onnx",
            get_chip(),
            *arguments,
        ]
        with ExitStack() as resources:
            directory = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="earedge-rknn-")))
            onnx.save(source_model, directory / "model.onnx")
            self._log_path = directory / "log.txt"
            self.process = subprocess.Popen(
                command,
                cwd=directory,
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TMPDIR": str(directory)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=resources.enter_context(self._log_path.open("wb")),
            )
            self._resources = resources.pop_all()

    def build_error(self) -> EarEdgeError:
        """Wait for the failed process, and return an error with the last line of its log."""
        status = self.process.wait()
        last_line = self._log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return EarEdgeError(f"RKNN-Toolkit2 exited with status {status}: {last_line}")

    def close(self) -> None:
        with self._resources, suppress(BrokenPipeError), self.process:
            self.process.kill()


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
