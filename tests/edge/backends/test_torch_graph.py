"""Imports only numpy and torch, so `pytest --noconftest` runs this file on a bare GPU machine."""

import json
import zipfile

import numpy as np
import pytest

from earedge.errors import EarEdgeError

torch = pytest.importorskip("torch")

from earedge.backends.adapters.torch_graph import CudaGraphBackend, Program, load  # noqa: E402
from earedge.export.torch_format import write_torch  # noqa: E402
from earedge.training.networks.blocks import Conv, build_inverted_residual  # noqa: E402
from earedge.training.networks.detector import DetectorNet  # noqa: E402

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
requires_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 64, 96, 3), np.uint8)


class SmallNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = (
            Conv(3, 8, 3, 2, act="relu"),
            build_inverted_residual(8, 16, 8, 3, 1, True, "hardswish"),
        )

    def forward(self, x):
        features = self.block(self.stem(x))
        return [features, torch.cat(features.split([2, 6], 1)[::-1], 1)]


def export_network(build_network, path):
    """Write the network to `path`, and return its NHWC outputs for each of IMAGES."""
    torch.manual_seed(0)
    network, batch = build_network(), torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # adopt this batch's statistics, so that the outputs depend on the image
    with torch.no_grad():
        network(batch)
        outputs = [output.permute(0, 2, 3, 1).numpy() for output in network.eval()(batch)]
    write_torch(network, IMAGES.shape[1:3], path)
    return list(zip(*outputs, strict=True))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "network.pt2"
    return path, export_network(SmallNetwork, path)


def assert_outputs_match(backend, expected_outputs, max_relative_error):
    for image, expected_maps in zip(IMAGES, expected_outputs, strict=True):
        for actual, expected in zip(backend(image), expected_maps, strict=True):
            assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
            assert np.linalg.norm(actual - expected) < max_relative_error * np.linalg.norm(expected)


def test_backend_matches_the_network_on_each_image(exported):
    path, expected_outputs = exported
    assert_outputs_match(load(path, "fp32", None), expected_outputs, 2e-3)


def test_torch_export_load_reads_the_file(exported):
    path, expected_outputs = exported
    outputs = torch.export.load(path).module()(torch.tensor(IMAGES[:1]))
    np.testing.assert_allclose(outputs[1][0].detach(), expected_outputs[0][1], atol=1e-4)


def test_file_contains_no_source_paths(exported):
    with zipfile.ZipFile(exported[0]) as archive:
        assert not any(b"test_torch_graph.py" in archive.read(name) for name in archive.namelist())


def test_program_computes_in_fp16_and_returns_float32(exported):
    path, expected_outputs = exported
    output = Program(path, "cpu", torch.float16)(torch.tensor(IMAGES[:1]))[0].numpy()
    assert output.dtype == np.float32 and np.array_equal(output, output.astype(np.float16))
    np.testing.assert_allclose(output, expected_outputs[0][0], atol=0.05)


@requires_gpu
def test_cuda_graph_matches_the_detector_in_fp32_and_fp16(tmp_path):
    path = tmp_path / "detector.pt2"
    expected_outputs = export_network(lambda: DetectorNet("yolov5s-mg", ["ear"]), path)
    backends = {precision: load(path, precision, None) for precision in ("fp32", "fp16")}
    assert all(isinstance(backend, CudaGraphBackend) for backend in backends.values())
    assert_outputs_match(backends["fp32"], expected_outputs, 0.02)  # cuDNN uses TF32 by default
    assert_outputs_match(backends["fp16"], expected_outputs, 0.05)
    half_output = backends["fp16"](IMAGES[0])[0]
    assert np.array_equal(half_output, half_output.astype(np.float16))


@requires_no_gpu
@pytest.mark.parametrize(("board", "precision"), [("x86", "fp16"), ("jetson", "fp32")])
def test_load_fails_when_the_gpu_is_required_and_missing(exported, monkeypatch, board, precision):
    monkeypatch.setenv("EAREDGE_BOARD", board)
    with pytest.raises(EarEdgeError, match="finds no CUDA GPU"):
        load(exported[0], precision, None)


def test_load_gives_the_export_command_for_torchscript(tmp_path):
    with pytest.raises(EarEdgeError, match=r"is TorchScript.*`earedge export --format torch --out DIR`"):
        load(tmp_path / "detector-fp32.torchscript", "fp32", None)


def test_load_rejects_a_newer_schema(tmp_path):
    with zipfile.ZipFile(tmp_path / "network.pt2", "w") as archive:
        archive.writestr("archive/models/model.json", json.dumps({"schema_version": {"major": 9}}))
    with pytest.raises(EarEdgeError, match=r"schema 9.*upgrade earedge"):
        load(tmp_path / "network.pt2", "fp32", None)
