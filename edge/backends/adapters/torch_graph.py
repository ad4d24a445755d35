"""Running a `torch.export` program (.pt2), for boards whose only GPU runtime is NVIDIA's torch."""

import json
import logging
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from earedge.arrays import Floats, Image
from earedge.devices.board import probe_board
from earedge.errors import EarEdgeError

if TYPE_CHECKING:
    from earedge.bundle.manifest import Precision

logger = logging.getLogger(__name__)

WARM_UP_RUN_COUNT = 3  # cuDNN selects kernels and allocates memory, neither of which a capture allows

# From torch._export.serde.schema.
SCHEMA_MAJOR_VERSION = 8
_FLOAT32_DTYPE = 7
_KEYWORD_ARGUMENT = 2
_LITERAL_TYPES = ("as_bool", "as_int", "as_ints", "as_float", "as_floats", "as_string")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class _Node:
    operator: Callable[..., Any]
    arguments: list[dict[str, Any]]
    output_names: list[str]


class Program:
    """The ATen graph and weights of a .pt2 archive, on `device`, with the weights cast to `dtype`.

    `torch.export.load` rejects archives from much newer torch releases, and a Jetson's torch is years older
    than a workstation's. The ATen operators themselves are stable, so this class calls them directly.
    """

    def __init__(self, path: Path, device: str, dtype: torch.dtype) -> None:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            model = json.loads(archive.read(f"{root}/models/model.json"))
            if (version := model["schema_version"]["major"]) != SCHEMA_MAJOR_VERSION:
                raise EarEdgeError(
                    f"{path.name} has torch.export schema {version}, and this earedge reads schema "
                    f"{SCHEMA_MAJOR_VERSION}; upgrade earedge on this device"
                )
            graph, signature = (model["graph_module"][key] for key in ("graph", "signature"))
            weights = _read_weights(archive, f"{root}/data/weights", signature["input_specs"])
        self._weights = {name: weight.to(device, dtype) for name, weight in weights.items()}
        self._nodes = [_parse_node(node) for node in graph["nodes"]]
        (self._input_name,) = _list_tensor_names(graph["inputs"][-1:])
        self._output_names = _list_tensor_names(graph["outputs"])
        self.input_shape = [size["as_int"] for size in graph["tensor_values"][self._input_name]["sizes"]]

    def __call__(self, batch: Tensor) -> list[Tensor]:
        """Return the contiguous float32 h×w×C maps of a uint8 1×H×W×3 batch."""
        tensors = {**self._weights, self._input_name: batch}
        for node in self._nodes:
            args, kwargs = [], {}
            for argument in node.arguments:
                value = _resolve_argument(argument["arg"], tensors)
                if argument["kind"] == _KEYWORD_ARGUMENT:
                    kwargs[argument["name"]] = value
                else:
                    args.append(value)
            result = node.operator(*args, **kwargs)
            results = [result] if isinstance(result, Tensor) else result
            tensors.update(zip(node.output_names, results, strict=True))
        return [tensors[name][0].float().contiguous() for name in self._output_names]


def _read_weights(archive: zipfile.ZipFile, directory: str, input_specs: list[dict[str, Any]]) -> Tensors:
    """Return the float32 parameters and buffers by graph input name. Integer buffers serve only training."""
    entries = json.loads(archive.read(f"{directory}/model_weights_config.json"))["config"]
    weights = {}
    for kind, spec in (item for input_spec in input_specs for item in input_spec.items()):
        entry = entries.get(spec.get(f"{kind}_name"))
        if entry and (meta := entry["tensor_meta"])["dtype"] == _FLOAT32_DTYPE:
            data = bytearray(archive.read(f"{directory}/{entry['path_name']}"))
            sizes, strides = ([value["as_int"] for value in meta[key]] for key in ("sizes", "strides"))
            storage = torch.frombuffer(data, dtype=torch.float32)
            weights[spec["arg"]["name"]] = storage.as_strided(
                sizes, strides, meta["storage_offset"]["as_int"]
            )
    return weights


def _parse_node(node: dict[str, Any]) -> _Node:
    name, overload = node["target"].removeprefix("torch.ops.aten.").split(".")
    operator = getattr(getattr(torch.ops.aten, name), overload)
    return _Node(operator, node["inputs"], _list_tensor_names(node["outputs"]))


def _list_tensor_names(arguments: list[dict[str, Any]]) -> list[str]:
    return [
        tensor["name"]
        for argument in arguments
        for tensor in argument.get("as_tensors") or [argument["as_tensor"]]
    ]


def _resolve_argument(argument: dict[str, Any], tensors: Tensors) -> Any:
    ((kind, value),) = argument.items()
    if kind == "as_tensor":
        return tensors[value["name"]]
    if kind == "as_tensors":
        return [tensors[tensor["name"]] for tensor in value]
    if kind == "as_none":
        return None
    if kind not in _LITERAL_TYPES:
        raise EarEdgeError(f"the torch program has an unsupported argument type: {kind}")
    return value


class CpuBackend:
    def __init__(self, path: Path) -> None:
        self._program = Program(path, "cpu", torch.float32)

    def __call__(self, image_rgb: Image) -> list[Floats]:
        batch = torch.tensor(np.ascontiguousarray(image_rgb)[None])
        return [output.numpy() for output in self._program(batch)]


class CudaGraphBackend:
    """Replays one captured CUDA graph: these networks' kernels take less time to run than to launch."""

    def __init__(self, path: Path, dtype: torch.dtype) -> None:
        self._program = Program(path, "cuda", dtype)  # owns the weights that the graph reads
        self._host_input = torch.zeros(self._program.input_shape, dtype=torch.uint8, pin_memory=True)
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._device_input = self._host_input.cuda()
            for _ in range(WARM_UP_RUN_COUNT):
                self._program(self._device_input)
        self._graph = torch.cuda.CUDAGraph()
        # Other threads may be running their own networks during the capture.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._device_outputs = self._program(self._device_input)
        self._host_outputs = [
            torch.empty(output.shape, dtype=torch.float32, pin_memory=True) for output in self._device_outputs
        ]
        self._input_array = self._host_input.numpy()[0]
        self._output_arrays = [output.numpy() for output in self._host_outputs]

    def __call__(self, image_rgb: Image) -> list[Floats]:
        np.copyto(self._input_array, image_rgb)
        with torch.cuda.stream(self._stream):
            self._device_input.copy_(self._host_input, non_blocking=True)
            self._graph.replay()
            for host_output, device_output in zip(self._host_outputs, self._device_outputs, strict=True):
                host_output.copy_(device_output, non_blocking=True)
        self._stream.synchronize()
        return list(self._output_arrays)


def load(path: Path, precision: "Precision", threads: int | None) -> CpuBackend | CudaGraphBackend:
    """Load `path` on the GPU. Without one, fp32 runs on the CPU with a warning, except on a Jetson."""
    if path.suffix == ".torchscript":
        raise EarEdgeError(
            f"{path.name} is TorchScript, which torch has removed. Remake the bundle from the same weights "
            "with `earedge export --format torch --out DIR`, then pass `--bundle DIR`"
        )
    if threads:
        torch.set_num_threads(threads)
    if torch.cuda.is_available():
        return CudaGraphBackend(path, torch.float16 if precision == "fp16" else torch.float32)
    if precision == "fp16" or probe_board().kind == "jetson":
        raise EarEdgeError(
            f"torch {torch.__version__} finds no CUDA GPU. Install a CUDA build of torch "
            "(on a Jetson, NVIDIA's wheel for your JetPack), or use --backend auto"
        )
    _warn_cpu_fallback_once()
    return CpuBackend(path)


@cache
def _warn_cpu_fallback_once() -> None:
    logger.warning("torch finds no CUDA GPU and runs on the CPU, where the other backends are faster")
