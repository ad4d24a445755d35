"""Pinned buffers and the CUDA graph on a real GPU, with a small kernel in place of a TensorRT engine.

It needs only numpy, pytest and cuda-bindings:
make links && PYTHONPATH=build/package python -m pytest --noconftest tests/edge/backends/test_cuda_graph.py
"""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

driver = pytest.importorskip("cuda.bindings.driver")

from earedge.backends.adapters.cuda_graph import CudaGraph, TensorBuffer, call_driver, get_device  # noqa: E402
from earedge.errors import EarEdgeError  # noqa: E402

try:
    get_device()
except (RuntimeError, EarEdgeError) as error:
    pytest.skip(f"needs an NVIDIA GPU: {error}", allow_module_level=True)

SHAPE = (1, 384, 640, 3)
BLOCK_SIZE = 256  # divides the element count
# output[i] = float(input[i]) * factor
SCALE_KERNEL = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u64 input, .param .u64 output, .param .f32 factor) {
    .reg .u32 %block, %size, %index, %pixel;
    .reg .u64 %source, %target, %offset;
    .reg .f32 %value, %factor;
    ld.param.u64 %source, [input];
    ld.param.u64 %target, [output];
    ld.param.f32 %factor, [factor];
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %size, %index;
    cvt.u64.u32 %offset, %index;
    add.u64 %source, %source, %offset;
    mad.wide.u32 %target, %index, 4, %target;
    ld.global.u8 %pixel, [%source];
    cvt.rn.f32.u32 %value, %pixel;
    mul.f32 %value, %value, %factor;
    st.global.f32 [%target], %value;
    ret;
}
\0"""


class ScalingNetwork:
    """Stands in for an execution context: it enqueues one kernel for each output."""

    def __init__(self, factors):
        with get_device():
            module = call_driver(driver.cuModuleLoadData, SCALE_KERNEL)
            self.kernel = call_driver(driver.cuModuleGetFunction, module, b"scale")
        self.factors, self.enqueue_count = factors, 0
        self.source = TensorBuffer(SHAPE, np.uint8)
        self.results = [TensorBuffer(SHAPE, np.float32) for _ in factors]
        self.graph = CudaGraph(self.source, self.results, self.enqueue_kernels)

    def enqueue_kernels(self, stream_handle):
        assert type(stream_handle) is int
        self.enqueue_count += 1
        grid, block = (self.source.host.size // BLOCK_SIZE, 1, 1), (BLOCK_SIZE, 1, 1)
        types = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_float)
        for result, factor in zip(self.results, self.factors, strict=True):
            values = (self.source.device_address, result.device_address, factor)
            call_driver(
                driver.cuLaunchKernel, self.kernel, *grid, *block, 0, stream_handle, (values, types), 0
            )

    def check_random_image(self, seed):
        image = np.random.default_rng(seed).integers(0, 256, SHAPE, np.uint8)
        np.copyto(self.source.host, image)
        self.graph.launch()
        for result, factor in zip(self.results, self.factors, strict=True):
            np.testing.assert_array_equal(result.host, image.astype(np.float32) * factor)


def is_allocated(address):
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    with get_device():
        return driver.cuPointerGetAttribute(attribute, address)[0] == driver.CUresult.CUDA_SUCCESS


def test_device_reports_name_capability_and_driver_version():
    device = get_device()
    assert device.name.isprintable() and device.name == device.name.strip() != ""
    assert device.properties[0] >= 7 and device.properties[2] > 0 and device.driver_version >= 12000


def test_graph_computes_each_new_input_without_enqueueing_again():
    network = ScalingNetwork([0.5, -2.0])
    for seed in range(5):
        network.check_random_image(seed)
    assert network.enqueue_count == 2


def test_graph_launches_on_another_thread_than_it_was_captured_on():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(ScalingNetwork([3.0]).check_random_image, 0).result()


def test_graphs_are_independent_when_captured_and_launched_concurrently():
    def run_network(index):
        network = ScalingNetwork([float(index)])
        for seed in range(10):
            network.check_random_image(100 * index + seed)
        del network
        gc.collect()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(run_network, range(1, 13)))


def test_pinned_memory_is_freed_only_after_its_last_view():
    buffer = TensorBuffer(SHAPE, np.float32)
    view, host_address, device_address = buffer.host[0], buffer.host_address, buffer.device_address
    assert is_allocated(host_address) and is_allocated(device_address)
    del buffer
    assert is_allocated(host_address) and not view.any()
    assert not is_allocated(device_address)
    del view
    assert not is_allocated(host_address)


def test_gpu_stays_usable_after_enqueue_fails_under_capture():
    stream_handles = []

    def fail_second_call(stream_handle):
        stream_handles.append(stream_handle)
        if len(stream_handles) == 2:
            raise EarEdgeError("enqueue failed")

    with pytest.raises(EarEdgeError, match="enqueue failed"):
        CudaGraph(TensorBuffer(SHAPE, np.uint8), [], fail_second_call)
    ScalingNetwork([1.0]).check_random_image(0)


def test_driver_error_names_the_call_and_the_status():
    with pytest.raises(EarEdgeError, match="cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE"):
        call_driver(driver.cuDeviceGet, 1000)
