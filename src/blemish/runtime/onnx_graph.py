"""Builds an ONNX graph node by node."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET_VERSION = 18
PRODUCER_NAME = "Blemish"

type Operand = str | np.ndarray | np.generic | Sequence[int]  # a value's name, a constant, or int64 values


class Port(NamedTuple):
    """An input or output of a graph."""

    name: str
    dtype: type[np.generic]
    shape: Sequence[int]


class GraphBuilder:
    """Equal constants are stored once, so several passes of one network share its weights."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._constant_names: dict[tuple[object, ...], str] = {}
        self._counter = count()

    def create_name(self, prefix: str) -> str:
        return f"{prefix}_{next(self._counter)}"

    def add_constant(self, values: np.ndarray | np.generic | Sequence[int]) -> str:
        array = np.array(values, None if isinstance(values, np.ndarray | np.generic) else np.int64, order="C")
        key = array.dtype, array.shape, hashlib.sha256(array.data).digest()
        if key not in self._constant_names:
            self._constant_names[key] = name = self.create_name("constant")
            self._constants[name] = array
        return self._constant_names[key]

    def add_node(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Return the name of the node's one output."""
        (name,) = self.add_multi_output_node(operator, 1, *inputs, **attributes)
        return name

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: Operand, **attributes: Any
    ) -> list[str]:
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        outputs = [self.create_name(operator) for _ in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def add_cast(self, value: str, dtype: np.dtype | type[np.generic]) -> str:
        return self.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def rename_value(self, value: Operand, name: str) -> None:
        source = value if isinstance(value, str) else self.add_constant(value)
        self._nodes.append(helper.make_node("Identity", [source], [name]))

    @contextmanager
    def open_subgraph(self) -> Iterator[None]:
        """Keep the nodes of the block apart, for `build_graph` to make them the body of a loop."""
        outer_nodes, self._nodes = self._nodes, []
        yield
        self._nodes = outer_nodes

    def build_graph(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.GraphProto:
        """Return the nodes on which `outputs` depend, without constants."""
        required = {port.name for port in outputs}
        nodes = []
        for node in reversed(self._nodes):
            if required.intersection(node.output):
                nodes.append(node)
                required.update(node.input)
        input_infos, output_infos = ([_describe_port(port) for port in ports] for ports in (inputs, outputs))
        return helper.make_graph(nodes[::-1], self.create_name("graph"), input_infos, output_infos)

    def build_model(
        self, inputs: Sequence[Port], outputs: Sequence[Port], metadata: Mapping[str, str]
    ) -> bytes:
        """Return the serialized model."""
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        model = helper.make_model(
            self.build_graph(inputs, outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name=PRODUCER_NAME,
        )
        used = set(_list_inputs(model.graph))
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in self._constants.items() if name in used
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()


def _describe_port(port: Port) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, element_type, port.shape)


def _list_inputs(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _list_inputs(attribute.g)
