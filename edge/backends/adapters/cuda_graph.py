"""Pinned buffers and a CUDA graph, on the driver API of `cuda-bindings`.

The driver API needs only libcuda, so no CUDA runtime library has to match the board's driver.
"""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver  # type: ignore[import-untyped]
from numpy.typing import DTypeLike, NDArray

from earedge.errors import EarEdgeError

MAX_DEVICE_NAME_BYTES = 256


def call_driver(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call a driver API function and return its output value, if it has one. Raise on an error status."""
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise EarEdgeError(f"{function.__name__} failed with {status.name}")
    return values[0] if values else None


class CudaDevice:
    """The first GPU. Inside `with`, its primary context, which TensorRT shares, is current on the thread."""

    def __init__(self) -> None:
        call_driver(driver.cuInit, 0)
        device = call_driver(driver.cuDeviceGet, 0)
        self._context = call_driver(driver.cuDevicePrimaryCtxRetain, device)
        name: bytes = call_driver(driver.cuDeviceGetName, MAX_DEVICE_NAME_BYTES, device)
        self.name = name.partition(b"\0")[0].decode(errors="replace")
        attributes = driver.CUdevice_attribute
        # The Orin modules share one name, and differ in their multiprocessor count.
        self.properties: list[int] = [
            call_driver(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        ]
        self.driver_version: int = call_driver(driver.cuDriverGetVersion)

    def __enter__(self) -> None:
        call_driver(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *exception: object) -> None:
        driver.cuCtxPopCurrent()

    def release_with(self, owner: object, release: Callable[[Any], object], handle: object) -> None:
        """Call `release(handle)` when `owner` is garbage-collected. At exit the driver frees everything."""

        def release_in_context() -> None:
            driver.cuCtxPushCurrent(self._context)
            release(handle)
            driver.cuCtxPopCurrent()

        weakref.finalize(owner, release_in_context).atexit = False


@cache
def get_device() -> CudaDevice:
    return CudaDevice()


class TensorBuffer:
    """One tensor's memory: `host` is a numpy array in pinned memory, and `device_address` is on the GPU."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        device = get_device()
        with device:
            self.host_address = int(call_driver(driver.cuMemAllocHost, byte_count))
            # Every view of `host` refers to this object, so no view outlives the allocation.
            memory = (ctypes.c_uint8 * byte_count).from_address(self.host_address)
            device.release_with(memory, driver.cuMemFreeHost, self.host_address)
            self.device_address = int(call_driver(driver.cuMemAlloc, byte_count))
            device.release_with(self, driver.cuMemFree, self.device_address)
        self.host: NDArray[Any] = np.frombuffer(memory, dtype).reshape(shape)
        self.host.fill(0)


class CudaGraph:
    """One captured graph that uploads `source`, runs the work of `enqueue`, and downloads `results`.

    `enqueue` takes a stream handle and adds work to that stream without waiting for it. It is called twice:
    first normally, since TensorRT's deferred setup cannot be captured, and then under capture.
    """

    def __init__(
        self, source: TensorBuffer, results: Sequence[TensorBuffer], enqueue: Callable[[int], None]
    ) -> None:
        self._source, self._results = source, results
        self._device = get_device()
        with self._device:
            # Non-blocking, so that another thread's use of the default stream cannot invalidate the capture.
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
            self._stream = call_driver(driver.cuStreamCreate, flags)
            self._device.release_with(self, driver.cuStreamDestroy, self._stream)
            self._enqueue_pass(enqueue)
            call_driver(driver.cuStreamSynchronize, self._stream)
            self._executable = self._capture_pass(enqueue)
            self._device.release_with(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        """Run the graph on `source.host`, and return when every result's `host` array is filled."""
        with self._device:
            call_driver(driver.cuGraphLaunch, self._executable, self._stream)
            call_driver(driver.cuStreamSynchronize, self._stream)

    def _enqueue_pass(self, enqueue: Callable[[int], None]) -> None:
        source, stream = self._source, self._stream
        upload, download = driver.cuMemcpyHtoDAsync, driver.cuMemcpyDtoHAsync
        call_driver(upload, source.device_address, source.host_address, source.host.nbytes, stream)
        enqueue(int(stream))
        for result in self._results:
            call_driver(download, result.host_address, result.device_address, result.host.nbytes, stream)

    def _capture_pass(self, enqueue: Callable[[int], None]) -> Any:
        """Return the executable graph of one pass."""
        # Relaxed mode, since the garbage collector may free another network's buffers during the capture.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call_driver(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            self._enqueue_pass(enqueue)
        except BaseException:
            driver.cuStreamEndCapture(self._stream)
            raise
        graph = call_driver(driver.cuStreamEndCapture, self._stream)
        try:
            return call_driver(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
