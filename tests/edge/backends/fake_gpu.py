"""A GPU for machines without one: host memory behind the CUDA driver API, and ONNX Runtime behind `tensorrt`.

The signatures and enum members follow the `tensorrt` wheels 10.3, 10.16 and 11.5. The fake enforces the
rules that real hardware would: a current context, allocated addresses, and no results before synchronization.
"""

import ctypes
import enum
import functools
import itertools
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import driver

DataType = enum.IntEnum("DataType", {"FLOAT": 0, "HALF": 1, "INT8": 2, "UINT8": 5})
Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)
ONNX_TYPES = {1: DataType.FLOAT, 2: DataType.UINT8, 3: DataType.INT8, 10: DataType.HALF}
# The operators of our models, all of which the parser's operator table lists.
SUPPORTED_OPERATORS = {
    *("Add", "Cast", "Concat", "Conv", "DequantizeLinear", "GlobalAveragePool", "HardSigmoid", "HardSwish"),
    *("Identity", "MatMul", "MaxPool", "Mul", "QuantizeLinear", "Relu", "Reshape", "Resize", "Sigmoid"),
    *("Slice", "Softmax", "Transpose"),
}


class FakeDriver:
    """The driver API functions that earedge calls. Each returns its output value, without the status."""

    def __init__(self):
        self.device_name, self.multiprocessor_count, self.version = b"Orin", 8, 12060
        self.host_memory, self.device_memory, self.streams, self.graphs = {}, {}, {}, {}
        self._handles, self._thread = itertools.count(1), threading.local()

    def install(self, monkeypatch):
        for name in [name for name in dir(self) if name.startswith("cu")]:
            monkeypatch.setattr(driver, name, self._add_status(getattr(self, name)))

    @staticmethod
    def _add_status(function):
        @functools.wraps(function)
        def call(*arguments):
            value = function(*arguments)
            return (driver.CUresult.CUDA_SUCCESS, *([] if value is None else [value]))

        return call

    def require_context(self):
        assert getattr(self._thread, "context_depth", 0) > 0, "no CUDA context is current on this thread"

    def enqueue(self, stream, operation):
        self.require_context()
        self.streams[int(stream)].queue.append(operation)

    def _allocate(self, memory, byte_count):
        self.require_context()
        array = np.full(byte_count, 0xFF, np.uint8)
        memory[array.ctypes.data] = array
        return array.ctypes.data

    def _enqueue_copy(self, target, source, byte_count, stream):
        assert target.size == source.size == byte_count
        self.enqueue(stream, functools.partial(ctypes.memmove, target.ctypes, source.ctypes, byte_count))

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def cuDevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(next(self._handles))

    def cuDeviceGetName(self, length, device):
        return self.device_name.ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attribute, device):
        return self.multiprocessor_count if "MULTIPROCESSOR" in attribute.name else 8

    def cuDriverGetVersion(self):
        return self.version

    def cuCtxPushCurrent(self, context):
        self._thread.context_depth = getattr(self._thread, "context_depth", 0) + 1

    def cuCtxPopCurrent(self):
        self._thread.context_depth = getattr(self._thread, "context_depth", 0) - 1

    def cuMemAllocHost(self, byte_count):
        return self._allocate(self.host_memory, byte_count)

    def cuMemAlloc(self, byte_count):
        return driver.CUdeviceptr(self._allocate(self.device_memory, byte_count))

    def cuMemFreeHost(self, address):
        del self.host_memory[address]

    def cuMemFree(self, address):
        del self.device_memory[address]

    def cuMemcpyHtoDAsync(self, target, source, byte_count, stream):
        self._enqueue_copy(self.device_memory[target], self.host_memory[source], byte_count, stream)

    def cuMemcpyDtoHAsync(self, target, source, byte_count, stream):
        self._enqueue_copy(self.host_memory[target], self.device_memory[source], byte_count, stream)

    def cuStreamCreate(self, flags):
        self.streams[handle := next(self._handles)] = SimpleNamespace(queue=[], is_capturing=False)
        return driver.CUstream(handle)

    def cuStreamDestroy(self, stream):
        del self.streams[int(stream)]

    def cuStreamSynchronize(self, stream):
        state = self.streams[int(stream)]
        assert not state.is_capturing
        while state.queue:
            state.queue.pop(0)()

    def cuStreamBeginCapture(self, stream, mode):
        assert not self.streams[int(stream)].queue
        self.streams[int(stream)].is_capturing = True

    def cuStreamEndCapture(self, stream):
        self.graphs[handle := next(self._handles)] = self.streams[int(stream)].queue
        self.streams[int(stream)] = SimpleNamespace(queue=[], is_capturing=False)
        return driver.CUgraph(handle)

    def cuGraphInstantiate(self, graph, flags):
        self.graphs[handle := next(self._handles)] = self.graphs[int(graph)]
        return driver.CUgraphExec(handle)

    def cuGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    def cuGraphExecDestroy(self, executable):
        del self.graphs[int(executable)]

    def cuGraphLaunch(self, executable, stream):
        for operation in self.graphs[int(executable)]:
            self.enqueue(stream, operation)


class FakeNetwork:
    """An INetworkDefinition, which the parser fills."""

    def load_model(self, content):
        self.content = content
        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
        types = {tensor.name: tensor.data_type for tensor in graph.initializer}
        for value in [*graph.input, *graph.value_info, *graph.output]:
            types[value.name] = value.type.tensor_type.elem_type
        self.graph, self.types = graph, {name: ONNX_TYPES.get(code) for name, code in types.items()}
        self.num_layers, self.num_outputs = len(graph.node), len(graph.output)

    def list_errors(self):
        """Apply the parser's rules: known operators, uint8 only into a Cast, and zero points of zero."""
        constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self.graph.initializer}
        for node in self.graph.node:
            if node.op_type not in SUPPORTED_OPERATORS:
                yield f"No importer registered for op: {node.op_type}"
            if node.op_type != "Cast" and DataType.UINT8 in map(self.types.get, [*node.input, *node.output]):
                yield "Found unsupported input type of UINT8"
            if node.op_type.endswith("uantizeLinear") and constants[node.input[2]].any():
                yield "Non-zero zero point is not supported"

    def get_input(self, index):
        return self.graph.input[index]

    def get_output(self, index):
        return self.graph.output[index]

    def get_layer(self, index):
        tensors = [SimpleNamespace(dtype=self.types[name]) for name in self.graph.node[index].output]
        return SimpleNamespace(get_output=tensors.__getitem__)


class FakeParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network.load_model(model)
        self._errors = list(self._network.list_errors())
        self.num_errors = len(self._errors)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: self._errors[index])


class FakeEngine:
    """An ICudaEngine, and its one IExecutionContext."""

    def __init__(self, tensorrt, content):
        self._tensorrt, self._addresses, self._has_run = tensorrt, {}, False
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        self._tensors = {tensor.name: tensor for tensor in tensors}

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return [size if isinstance(size, int) else -1 for size in self._tensors[name].shape]

    def get_tensor_dtype(self, name):
        return {"tensor(uint8)": DataType.UINT8, "tensor(float)": DataType.FLOAT}[self._tensors[name].type]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._tensors

    def execute_async_v3(self, stream_handle):
        gpu = self._tensorrt.gpu
        assert self._has_run or not gpu.streams[stream_handle].is_capturing, "the first call is captured"
        self._has_run = True
        gpu.enqueue(stream_handle, self._run_session)
        return self._addresses.keys() == self._tensors.keys()

    def _run_session(self):
        memory = {name: self._tensorrt.gpu.device_memory[at] for name, at in self._addresses.items()}
        (source,) = self._session.get_inputs()
        outputs = self._session.run(None, {source.name: memory[source.name].reshape(source.shape)})
        for tensor, values in zip(self._session.get_outputs(), outputs, strict=True):
            memory[tensor.name].view(np.float32)[:] = self._tensorrt.distort_output(values).ravel()


class FakeTensorRt(ModuleType):
    """The `tensorrt` module. `builds` lists the builder flags of each engine that was built."""

    uint8, float16, float32 = DataType.UINT8, DataType.HALF, DataType.FLOAT
    ILogger = type("ILogger", (), {"Severity": Severity})
    OnnxParser = FakeParser

    def __init__(self, gpu):
        super().__init__("tensorrt")
        self.__spec__ = ModuleSpec("tensorrt", None)
        self.gpu, self.builds, self.build_error, self.accepts_cached_plans = gpu, [], None, True
        self.distort_output = lambda values: values
        self.set_version("10.3.0")

    def set_version(self, version):
        self.__version__ = version
        flags = ["TF32"] if version.startswith("11.") else ["TF32", "FP16", "INT8"]
        self.BuilderFlag = enum.Enum("BuilderFlag", flags)

    def Builder(self, logger):
        self.gpu.require_context()

        def create_builder_config():
            flags = {self.BuilderFlag.TF32}
            return SimpleNamespace(flags=flags, set_flag=flags.add, clear_flag=flags.discard)

        def build_serialized_network(network, config):
            if self.build_error:
                logger.log(Severity.ERROR, self.build_error)
                logger.log(Severity.VERBOSE, "Engine generation ended.")
                return None
            self.builds.append({flag.name for flag in config.flags})
            self.accepts_cached_plans = True
            return memoryview(network.content)

        return SimpleNamespace(
            create_network=lambda flags: FakeNetwork(),
            create_builder_config=create_builder_config,
            build_serialized_network=build_serialized_network,
        )

    def Runtime(self, logger):
        self.gpu.require_context()
        return SimpleNamespace(
            deserialize_cuda_engine=lambda plan: FakeEngine(self, plan) if self.accepts_cached_plans else None
        )
