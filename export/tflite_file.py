"""Assembling a TFLite flatbuffer from tensors and operators, with the schema that ships in LiteRT."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SCHEMA_VERSION = 3
SIGNATURE_KEY = "serving_default"


def _build_table(name: str, /, **fields: Any) -> Any:
    table = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        getattr(table, field)  # a misspelled field would be dropped silently
        setattr(table, field, value)
    return table


class TfliteFile:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self._buffers = [_build_table("Buffer")]  # by convention, the first is empty
        self._operators: list[Any] = []
        self._codes: list[int] = []

    def add_tensor(
        self, shape: Sequence[int], dtype: Any, scale: Any = None, zero_point: int = 0, axis: int = 0
    ) -> int:
        """Add a tensor and return its index. `scale` is one number, or one for each index along `axis`."""
        element_type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor = _build_table("Tensor", shape=list(shape), type=element_type, name=f"t{len(self.tensors)}")
        if scale is not None:
            scales = np.array(scale, np.float32, ndmin=1)
            zero_points = np.full(len(scales), zero_point, np.int64)
            tensor.quantization = _build_table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_tensor_like(self, index: int, shape: Sequence[int]) -> int:
        """Add a tensor with the type and quantization of tensor `index`, and return its index."""
        new, old = self.add_tensor(shape, np.float32), self.tensors[index]
        self.tensors[new].type, self.tensors[new].quantization = old.type, old.quantization
        return new

    def add_constant(self, values: Any, dtype: Any, scale: Any = None, axis: int = 0) -> int:
        array = np.array(values, dtype, order="C")
        index = self.add_tensor(array.shape, dtype, scale, axis=axis)
        self.tensors[index].buffer = self._add_buffer(array.ravel().view(np.uint8))
        return index

    def _add_buffer(self, data: Any) -> int:
        self._buffers.append(_build_table("Buffer", data=data))
        return len(self._buffers) - 1

    def add_operator(
        self, name: str, inputs: Sequence[int], output: int, options: str = "", **fields: Any
    ) -> int:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self._codes:
            self._codes.append(code)
        operator = _build_table(
            "Operator", opcodeIndex=self._codes.index(code), inputs=list(inputs), outputs=[output]
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = _build_table(f"{options}Options", **fields)
        self._operators.append(operator)
        return output

    def to_bytes(self, inputs: dict[str, int], outputs: dict[str, int], metadata: dict[str, str]) -> bytes:
        """Return the model. `inputs` and `outputs` map the signature's names to tensor indices."""
        for name, index in (inputs | outputs).items():
            self.tensors[index].name = name
        graph = _build_table(
            "SubGraph",
            tensors=self.tensors,
            operators=self._operators,
            inputs=list(inputs.values()),
            outputs=list(outputs.values()),
        )
        signature = _build_table(
            "SignatureDef",
            signatureKey=SIGNATURE_KEY,
            inputs=[
                _build_table("TensorMap", name=name, tensorIndex=index) for name, index in inputs.items()
            ],
            outputs=[
                _build_table("TensorMap", name=name, tensorIndex=index) for name, index in outputs.items()
            ],
        )
        entries = [
            _build_table(
                "Metadata", name=name, buffer=self._add_buffer(np.frombuffer(text.encode(), np.uint8))
            )
            for name, text in metadata.items()
        ]
        codes = [
            _build_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
            for code in self._codes
        ]
        model = _build_table(
            "Model",
            version=SCHEMA_VERSION,
            operatorCodes=codes,
            subgraphs=[graph],
            buffers=self._buffers,
            signatureDefs=[signature],
            metadata=entries,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
