"""Every kind of layer, through every converter, in the real runtimes."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from torch import nn

from earedge.backends.registry import load_network
from earedge.backends.runtimes import RUNTIMES
from earedge.bundle.reader import BUILTIN_BUNDLE
from earedge.calibration.int8.ranges import combine_ranges
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.errors import EarEdgeError
from earedge.export.float_input import OpenCvBackend, write_float_input_model
from earedge.export.formats import CONVERTERS, TracedNetwork
from earedge.export.sources import Source
from earedge.export.tracing import trace_network
from earedge.export.ultralytics_source import attention, expect, join
from earedge.export.variants import FORMAT_PRECISIONS
from earedge.training.networks.backbones import PyramidPool, ShuffleUnit
from earedge.training.networks.blocks import C3, Conv, build_inverted_residual
from earedge.training.networks.detector import DetectorNet
from earedge.training.stages import build_torch_backend

IMAGES = [generate_portrait(person, size_wh=(96, 64)).image_bgr for person in range(6)]
# RKNN needs its own Python environment, and has its own tests.
VARIANTS = [
    (format, precision)
    for format in CONVERTERS
    if format != "rknn"
    for precision in FORMAT_PRECISIONS[format]
]


class EveryLayer(nn.Module):
    def __init__(self, stem_activation):
        super().__init__()
        self.stem = Conv(3, 8, 3, 2, act=stem_activation)
        self.mobile = build_inverted_residual(8, 24, 8, 5, 1, True, "hardswish")
        self.shuffle = nn.Sequential(Conv(8, 16, act="relu"), nn.MaxPool2d(3, 2, 1), ShuffleUnit(16, 16, 1))
        self.coarse = nn.Sequential(Conv(16, 16, 3, 2, act="silu"), PyramidPool(16))
        self.upsample = nn.Upsample(scale_factor=2)
        self.fuse = C3(32, 16, 1, ghost=True, shortcut=True, act="relu")
        self.qkv, self.bins = Conv(16, 16, act="none"), nn.Conv2d(8, 32, 1)
        self.classes, self.plain = nn.Conv2d(16, 2, 1), nn.Conv2d(16, 6, 1)

    def forward(self, x):
        fine = self.shuffle(self.mobile(self.stem(x)))
        coarse = self.coarse(fine)
        distances = expect(self.bins(attention(*self.qkv(coarse).split([4, 4, 8], 1))))
        fused = self.fuse(torch.cat([self.upsample(coarse), fine], 1))
        return [self.plain(fused), join(distances, self.classes(coarse))]


def lower_network(build, images=IMAGES):
    """Build and trace a network, with batch-norm statistics of the test images, so that every layer carries signal."""
    torch.manual_seed(0)
    network = build()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    network(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255)
    graphs, ranges = zip(*(trace_network(network.eval(), image) for image in images), strict=True)
    return TracedNetwork(
        Source(network, "test", images[0].shape[:2], "", {}), graphs[0], combine_ranges(ranges)
    )


def measure_relative_errors(lowered, variant, directory):
    converter = CONVERTERS[variant[0]]
    path = directory / f"model{converter.suffix}"
    converter.write(lowered, variant, path)
    return compare_with_torch(converter.load_check_backend(lowered, variant, path), lowered)


def compare_with_torch(backend, lowered):
    actual = backend(IMAGES[0])
    expected = build_torch_backend(lowered.source.network)(IMAGES[0])
    assert [one.shape for one in actual] == [one.shape for one in expected]
    return [np.std(one - other) / np.std(other) for one, other in zip(actual, expected, strict=True)]


@pytest.fixture(scope="module", params=["hardswish", "silu", "relu"])
def every_layer(request):
    return lower_network(lambda: EveryLayer(request.param))


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_every_layer_converts_to_every_format(every_layer, variant, tmp_path):
    assert (
        max(measure_relative_errors(every_layer, variant, tmp_path))
        < {"fp32": 1e-4, "fp16": 0.02, "int8": 0.3}[variant[1]]
    )


@pytest.mark.parametrize("precision", FORMAT_PRECISIONS["openvino"])
def test_openvino_file_is_reproducible(every_layer, precision, tmp_path):
    paths = [tmp_path / "first.xml", tmp_path / "second.xml"]
    for path in paths:
        CONVERTERS["openvino"].write(every_layer, ("openvino", precision), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def measure_opencv_errors(lowered, directory):
    write_float_input_model(lowered.graph, directory / "float.onnx")
    return compare_with_torch(OpenCvBackend(directory / "float.onnx", lowered.graph.outputs), lowered)


def test_every_layer_runs_in_opencv_dnn_with_float_input(every_layer, tmp_path):
    assert max(measure_opencv_errors(every_layer, tmp_path)) < 1e-4


@pytest.mark.parametrize("architecture", ["yolov5s", "yolov5s-v3", "yolov5s-v2", "yolov5s-g", "yolov5s-mg"])
def test_paper_architectures_convert(architecture, tmp_path):
    lowered = lower_network(lambda: DetectorNet(architecture, ["Ada", "Grace"]))
    for format in ("onnx", "tflite"):
        assert max(measure_relative_errors(lowered, (format, "fp32"), tmp_path)) < 1e-3
    assert max(measure_opencv_errors(lowered, tmp_path)) < 1e-3


@pytest.fixture(scope="module")
def default_detector():
    """Traced at 128 px, the smallest size that ONNX Runtime's adapter can replace."""
    images = [generate_portrait(person, size_wh=(128, 128)).image_bgr for person in range(3)]
    return lower_network(lambda: DetectorNet("yolov5s-mg-slim", ["ear"]), images)


@pytest.mark.parametrize("backend", [name for name, runtime in RUNTIMES.items() if runtime.can_resize])
def test_detector_file_runs_at_another_input_size(default_detector, backend, tmp_path):
    variant = RUNTIMES[backend].variants["fp32"][0]
    path = tmp_path / f"model{CONVERTERS[variant[0]].suffix}"
    CONVERTERS[variant[0]].write(default_detector, variant, path)
    resized = load_network(path, backend, "fp32", 1, input_hw=IMAGES[0].shape[:2])
    assert max(compare_with_torch(resized, default_detector)) < 1e-3


@pytest.mark.parametrize("format", ["onnx", "openvino", "tflite"])
def test_int8_tolerates_dead_filters_and_layers(format, tmp_path):
    def build():
        network = EveryLayer("hardswish")
        excite = network.mobile.excite
        excite.reduce.bias.data[:] = -100  # its ReLU always outputs zero
        excite.expand.weight.data *= 1e-9  # its bias would overflow int32
        excite.expand.bias.data = torch.linspace(-2, 2, 24)
        return network

    assert max(measure_relative_errors(lower_network(build), (format, "int8"), tmp_path)) < 0.3


def test_int8_tflite_runs_without_xnnpack_as_in_tflite_runtime_2_14(every_layer, tmp_path, monkeypatch):
    plain = partial(
        Interpreter, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    monkeypatch.setattr("earedge.backends.adapters.litert.Interpreter", plain)
    assert max(measure_relative_errors(every_layer, ("tflite", "int8"), tmp_path)) < 0.3


@pytest.mark.parametrize("format", ["onnx", "openvino", "tensorrt", "tflite"])
def test_int8_keeps_precision_in_channels_with_a_small_gate(format, tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = Conv(3, 8, 3, 2, act="relu"), nn.Conv2d(8, 4, 1)
            self.block = build_inverted_residual(8, 8, 8, 3, 2, True, "relu")
            with torch.no_grad():
                self.block.excite.expand.weight.zero_()
                self.block.excite.expand.bias.copy_(torch.tensor([3.0] + [-2.88] * 7))  # open; and 2% open
                self.block.project.conv.weight[:, 0] = 0

        def forward(self, x):
            return [self.head(self.block(self.stem(x)))]

    assert max(measure_relative_errors(lower_network(Gated), (format, "int8"), tmp_path)) < 0.07


def test_tensorrt_file_has_symmetric_qdq_and_float_biases(every_layer, tmp_path):
    CONVERTERS["tensorrt"].write(every_layer, ("tensorrt", "int8"), tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    constants = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
    zero_points = [constants[node.input[2]] for node in model.graph.node if "uantizeLinear" in node.op_type]
    assert zero_points and all(one.dtype == np.int8 and not one.any() for one in zero_points)
    assert {constants[node.input[2]].dtype.name for node in model.graph.node if node.op_type == "Conv"} == {
        "float32"
    }
    assert [node.op_type for node in model.graph.node if "image" in node.input] == ["Cast"]


@pytest.mark.parametrize("role", ["detector", "aligner", "describer", "rotation"])
def test_builtin_tflite_is_integer_only_in_one_xnnpack_partition(role):
    interpreter = Interpreter(model_path=str(BUILTIN_BUNDLE / f"{role}-int8.tflite"))
    interpreter.allocate_tensors()
    assert {tensor["dtype"] for tensor in interpreter.get_tensor_details()} == {np.int8, np.int32}
    (partition,) = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert interpreter.get_input_details()[0]["index"] in partition["inputs"]
    assert set(partition["outputs"]) == {output["index"] for output in interpreter.get_output_details()}


def test_trace_names_an_unsupported_layer():
    with pytest.raises(EarEdgeError, match="uses `gelu`"):
        trace_network(nn.Sequential(nn.Conv2d(3, 4, 1), nn.GELU()), IMAGES[0])
