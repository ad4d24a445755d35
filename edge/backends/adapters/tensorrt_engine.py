"""TensorRT 10 and 11 through the `tensorrt` module: build an engine from ONNX, cache it, and run it."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorrt  # type: ignore[import-not-found]

from earedge.arrays import Floats, Image
from earedge.backends.adapters.cuda_graph import CudaGraph, TensorBuffer, get_device
from earedge.backends.base import Backend
from earedge.backends.model_cache import CacheEntry
from earedge.bundle.manifest import Precision
from earedge.bundle.reader import compute_sha256
from earedge.errors import EarEdgeError

logger = logging.getLogger(__name__)

MIN_MAJOR_VERSION = 10
STRONGLY_TYPED_MAJOR_VERSION = 11  # from this version on, the model's own types set the precision


class SerializedEngine(msgspec.Struct):
    plan: bytes
    input_name: str
    output_names: list[str]  # in the ONNX model's order; TensorRT does not document an engine's order


class _LogForwarder(tensorrt.ILogger):  # type: ignore[misc]
    """Sends TensorRT's messages to `logging`, since its own logger prints among the command's results."""

    def __init__(self) -> None:
        tensorrt.ILogger.__init__(self)  # pybind11 requires the explicit call
        self._last_error = ""

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(tensorrt.ILogger.Severity.ERROR):
            self._last_error = " ".join(message.split())
        logger.debug("TensorRT: %s", message)

    def make_error(self, action: str) -> EarEdgeError:
        """TensorRT reports a failure by returning None or False, and only logs the cause."""
        cause, self._last_error = self._last_error, ""
        return EarEdgeError(f"TensorRT failed to {action}: {cause or 'it logged no cause'}")


_tensorrt_log = _LogForwarder()  # TensorRT keeps one logger for the lifetime of the process


class TensorRtBackend:
    """`pending_entry` is the cache entry of a newly built engine, and None for one read from the cache."""

    def __init__(self, serialized: SerializedEngine, pending_entry: CacheEntry | None = None) -> None:
        self._pending = (pending_entry, serialized) if pending_entry else None
        self._runtime = tensorrt.Runtime(_tensorrt_log)
        self._engine = self._runtime.deserialize_cuda_engine(serialized.plan)
        if self._engine is None:
            raise _tensorrt_log.make_error("deserialize the engine")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise _tensorrt_log.make_error("create an execution context")
        source = self._bind_tensor(serialized.input_name, tensorrt.uint8, np.uint8)
        results = [self._bind_tensor(name, tensorrt.float32, np.float32) for name in serialized.output_names]
        self._graph = CudaGraph(source, results, self._enqueue_inference)
        self._input = source.host[0]
        self._maps = [result.host[0] for result in results]

    def __call__(self, image_rgb: Image) -> list[Floats]:
        np.copyto(self._input, image_rgb)
        self._graph.launch()
        return self._maps

    def verify_engine(self, check: Callable[[Backend], None]) -> None:
        """Run `check` on a newly built engine, and cache the engine unless `check` raises."""
        if self._pending is None:
            return
        check(self)
        (entry, serialized), self._pending = self._pending, None
        try:
            entry.write(msgspec.msgpack.encode(serialized))
        except OSError as error:
            logger.warning("Cannot write %s (%s), so the engine is built at every start.", entry.path, error)

    def _bind_tensor(self, name: str, tensorrt_dtype: Any, numpy_dtype: type[np.generic]) -> TensorBuffer:
        """Allocate the memory of the tensor `name`, and give its address to the execution context."""
        dtype, shape = self._engine.get_tensor_dtype(name), tuple(self._engine.get_tensor_shape(name))
        if dtype != tensorrt_dtype or min(shape) < 1:
            raise EarEdgeError(
                f"tensor {name!r} is {dtype} {shape}; expected {tensorrt_dtype} with a static shape"
            )
        buffer = TensorBuffer(shape, numpy_dtype)
        if not self._context.set_tensor_address(name, buffer.device_address):
            raise _tensorrt_log.make_error(f"bind tensor {name!r}")
        return buffer

    def _enqueue_inference(self, stream_handle: int) -> None:
        if not self._context.execute_async_v3(stream_handle):
            raise _tensorrt_log.make_error("enqueue inference")


def load(path: Path, precision: Precision, threads: int | None) -> TensorRtBackend:
    """Return the cached engine for the ONNX model at `path`, or a new one that awaits `verify_engine`."""
    if _get_major_version() < MIN_MAJOR_VERSION:
        raise EarEdgeError(
            f"TensorRT {tensorrt.__version__} is too old; install version {MIN_MAJOR_VERSION} or later"
        )
    device = get_device()
    versions = tensorrt.__version__, device.driver_version
    entry = CacheEntry(
        "tensorrt", (compute_sha256(path), precision, versions, device.name, device.properties)
    )
    with device:
        if content := entry.read():
            try:
                return TensorRtBackend(msgspec.msgpack.decode(content, type=SerializedEngine))
            except (EarEdgeError, msgspec.DecodeError) as error:
                logger.info("The cached engine for %s is unusable: %s", path.name, error)
        return TensorRtBackend(build_engine(path, precision), entry)


def build_engine(path: Path, precision: Precision) -> SerializedEngine:
    builder = tensorrt.Builder(_tensorrt_log)
    network = builder.create_network(0)
    parser = tensorrt.OnnxParser(network, _tensorrt_log)
    if not parser.parse(path.read_bytes()):
        causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EarEdgeError(f"TensorRT failed to parse {path.name}: {' '.join(causes.split())}")
    config = builder.create_builder_config()
    _set_precision(config, network, precision)
    logger.info("Building the TensorRT %s engine for %s, once. This can take minutes.", precision, path.name)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise _tensorrt_log.make_error(f"build an engine from {path.name}")
    output_names = [network.get_output(index).name for index in range(network.num_outputs)]
    return SerializedEngine(bytes(plan), network.get_input(0).name, output_names)


def _set_precision(config: Any, network: Any, precision: Precision) -> None:
    if precision == "fp32":
        config.clear_flag(tensorrt.BuilderFlag.TF32)  # on by default; it rounds to 10-bit mantissas
    elif _get_major_version() < STRONGLY_TYPED_MAJOR_VERSION:
        config.set_flag(tensorrt.BuilderFlag.FP16)  # with INT8, for the layers that have no QDQ nodes
        if precision == "int8":
            config.set_flag(tensorrt.BuilderFlag.INT8)
    elif precision == "fp16" and not _has_fp16_layer(network):
        raise EarEdgeError(
            f"TensorRT {tensorrt.__version__} needs fp16 ONNX files for fp16. Use --precision fp32, or make a "
            "bundle with `earedge export --device jetson --out DIR`, then pass `--bundle DIR`"
        )


def _has_fp16_layer(network: Any) -> bool:
    layers = map(network.get_layer, range(network.num_layers))
    return any(layer.get_output(0).dtype == tensorrt.float16 for layer in layers)


def _get_major_version() -> int:
    return int(tensorrt.__version__.partition(".")[0])
