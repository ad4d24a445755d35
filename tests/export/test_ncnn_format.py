"""tests/export/test_formats.py runs every operation through ncnn. These tests cover what is specific to it."""

import numpy as np
import pytest
import torch

from earedge.backends.registry import load_network
from earedge.errors import EarEdgeError
from earedge.export.ncnn_format import write_ncnn
from earedge.export.tracing import trace_network
from earedge.training.stages import build_torch_backend

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 6, 10, 3), np.uint8)


class SharedTensorNetwork(torch.nn.Module):
    """Uses a hard-swish's input twice, an output as an input, and a kernel with an odd value count."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 5, 3, 2, 1)

    def forward(self, x):
        linear = self.conv(x)
        activated = torch.nn.functional.hardswish(linear)
        return [activated + linear, activated, linear * linear]


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return SharedTensorNetwork().eval()


def export_and_load(network, directory, precision="fp32", threads=1):
    path = directory / "model.ncnn.param"
    write_ncnn(trace_network(network, IMAGES[0])[0], path, half=precision == "fp16")
    return load_network(path, "ncnn", precision, threads)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_backend_matches_torch_when_tensors_are_shared(network, tmp_path, precision, tolerance):
    backend, reference = export_and_load(network, tmp_path, precision), build_torch_backend(network)
    for image in (IMAGES[0], IMAGES[1, :, ::-1]):  # the second is not contiguous
        np.testing.assert_allclose(backend(image), reference(image.copy()), atol=tolerance)


def test_backend_outputs_survive_the_next_call(network, tmp_path):
    backend = export_and_load(network, tmp_path)
    outputs = backend(IMAGES[0])
    expected = np.array(outputs)
    backend(IMAGES[1])
    del backend
    np.testing.assert_array_equal(outputs, expected)


@pytest.mark.parametrize(("precision", "threads"), [("fp32", 1), ("fp16", 3)])
def test_backend_applies_precision_and_threads(network, tmp_path, precision, threads):
    options = export_and_load(network, tmp_path, precision, threads).net.opt
    assert options.num_threads == threads and not options.use_bf16_storage
    assert options.use_fp16_storage == options.use_fp16_arithmetic == (precision == "fp16")


@pytest.mark.parametrize("suffix", [".param", ".bin"])
def test_load_names_the_files_when_one_is_empty(network, tmp_path, suffix):
    export_and_load(network, tmp_path)
    (tmp_path / f"model.ncnn{suffix}").write_bytes(b"")
    with pytest.raises(EarEdgeError, match=r"cannot load model\.ncnn\.param and model\.ncnn\.bin"):
        load_network(tmp_path / "model.ncnn.param", "ncnn", "fp32")
