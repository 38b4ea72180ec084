"""Translates a network from OpenVINO IR to ONNX. A model file has no other form of it.

With static shapes, constant folding removes all shape arithmetic, and few kinds of operation remain.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from blemish.errors import ModelError
from blemish.runtime.backend import ov, passes
from blemish.runtime.onnx_graph import GraphBuilder, Port

# Operations whose inputs are the same in both formats, and whose attributes are the defaults.
RENAMED_OPERATIONS = {
    **{name: name for name in "Abs Add Erf Exp Log Relu Sigmoid Sign Sqrt Tanh".split()},
    "Divide": "Div",
    "HSwish": "HardSwish",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Negative": "Neg",
    "Power": "Pow",
    "Subtract": "Sub",
}
RESIZE_MODES = {"nearest": "nearest", "linear_onnx": "linear", "cubic": "cubic"}


def translate_network(builder: GraphBuilder, network: ov.Model, input_name: str) -> list[Port]:
    """Add a statically shaped `network` with one input to `builder`, and return its float32 outputs.

    Raises
    ------
    ModelError
        If an operation has no translation.
    """
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(network)
    names: dict[tuple[int, int], str] = {}

    def get_name(value: Any) -> str:
        node = value.get_node()
        if node.get_type_name() == "Constant":
            return builder.add_constant(node.data)
        return names[node.get_instance_id(), value.get_index()]

    for node in network.get_ordered_ops():
        if node.get_type_name() not in ("Constant", "Result"):
            is_input = node.get_type_name() == "Parameter"
            name = input_name if is_input else _NodeTranslator(builder, node, get_name).translate_node()
            names[node.get_instance_id(), 0] = name
    return [
        Port(get_name(result.input_value(0)), np.float32, tuple(result.shape))
        for result in network.get_results()
    ]


class _NodeTranslator:
    def __init__(self, builder: GraphBuilder, node: Any, get_name: Callable[[Any], str]) -> None:
        self.builder = builder
        self.node = node
        self.kind: str = node.get_type_name()
        self.attributes: dict[str, Any] = node.get_attributes()
        self.inputs = [get_name(value) for value in node.input_values()]
        self.shape = list(node.get_output_shape(0))

    def translate_node(self) -> str:
        add, inputs, attributes = self.builder.add_node, self.inputs, self.attributes
        match self.kind:
            case kind if kind in RENAMED_OPERATIONS:
                return add(RENAMED_OPERATIONS[kind], *inputs)
            case "Convert":
                return self.builder.add_cast(inputs[0], self.node.get_output_element_type(0).to_dtype())
            case "Reshape" | "Squeeze" | "Unsqueeze":
                return add("Reshape", inputs[0], self.shape)
            case "Transpose":
                return add("Transpose", inputs[0], perm=self._get_integers(1))
            case "Concat":
                return add("Concat", *inputs, axis=attributes["axis"])
            case "Gather" if not attributes["batch_dims"]:
                return add("Gather", *inputs[:2], axis=self._get_integers(2)[0])
            case "Slice" if len(inputs) == 5:
                return add("Slice", inputs[0], *map(self._get_integers, (1, 2, 4, 3)))
            case "Pad" if attributes["pad_mode"] in ("constant", "edge", "reflect"):
                pads = self._get_integers(1) + self._get_integers(2)
                return add("Pad", inputs[0], pads, *inputs[3:], mode=attributes["pad_mode"])
            case "ReduceL2" | "ReduceMax" | "ReduceMean" | "ReduceSum":
                return add(self.kind, inputs[0], self._get_integers(1), keepdims=attributes["keep_dims"])
            case "Clamp":
                return add("Clip", inputs[0], np.float32(attributes["min"]), np.float32(attributes["max"]))
            case "HSigmoid":
                return add("HardSigmoid", inputs[0], alpha=1 / 6, beta=0.5)
            case "Swish" if len(inputs) == 1:
                return add("Mul", inputs[0], add("Sigmoid", inputs[0]))
            case "Softmax":
                return add("Softmax", inputs[0], axis=attributes["axis"])
            case "Gelu" if attributes["approximation_mode"] == "ERF":
                erf = add("Erf", add("Div", inputs[0], np.float32(2**0.5)))
                return add("Mul", add("Mul", inputs[0], add("Add", erf, np.float32(1))), np.float32(0.5))
            case "MVN" if self._is_layer_normalization():
                scale = np.ones(self.shape[-1], np.float32)
                return add("LayerNormalization", inputs[0], scale, epsilon=attributes["eps"])
            case "MatMul":
                operands = (
                    self._transpose_matrix(index) if attributes[key] else inputs[index]
                    for index, key in enumerate(("transpose_a", "transpose_b"))
                )
                return add("MatMul", *operands)
            case "ScaledDotProductAttention" if len(inputs) == 3 and not attributes["causal"]:
                queries = add("Mul", inputs[0], np.float32(self.node.get_input_shape(0)[-1] ** -0.5))
                weights = add("Softmax", add("MatMul", queries, self._transpose_matrix(1)))
                return add("MatMul", weights, inputs[2])
            case "Convolution" | "GroupConvolution":
                return self._translate_convolution()
            case "MaxPool":
                return self._translate_pooling(dilations=attributes["dilations"])
            case "AvgPool":
                return self._translate_pooling(count_include_pad=not attributes["exclude-pad"])
            case "Interpolate" if attributes["mode"] in RESIZE_MODES and not attributes["antialias"]:
                return self._translate_interpolation()
        raise ModelError(f"The network's operation {self.kind} {attributes} has no ONNX translation.")

    def _get_integers(self, input_index: int) -> list[int]:
        return self.node.input_value(input_index).get_node().data.ravel().tolist()

    def _get_pads(self) -> list[int]:
        return [*self.attributes["pads_begin"], *self.attributes["pads_end"]]

    def _is_layer_normalization(self) -> bool:
        return (
            self._get_integers(1) in ([-1], [len(self.shape) - 1])
            and self.attributes["normalize_variance"]
            and self.attributes["eps_mode"] == "INSIDE_SQRT"
        )

    def _transpose_matrix(self, input_index: int) -> str:
        source = self.node.input_value(input_index).get_node()
        if source.get_type_name() == "Constant":
            return self.builder.add_constant(source.data.mT)
        *batch_axes, rows, columns = range(len(self.node.get_input_shape(input_index)))
        return self.builder.add_node("Transpose", self.inputs[input_index], perm=[*batch_axes, columns, rows])

    def _translate_convolution(self) -> str:
        image, kernels = self.inputs
        group_count = 1
        if self.kind == "GroupConvolution":
            grouped = self.node.input_value(1).get_node().data
            group_count = len(grouped)
            kernels = self.builder.add_constant(grouped.reshape(-1, *grouped.shape[2:]))
        options = {key: self.attributes[key] for key in ("strides", "dilations")}
        return self.builder.add_node(
            "Conv", image, kernels, group=group_count, pads=self._get_pads(), **options
        )

    def _translate_pooling(self, **options: Any) -> str:
        return self.builder.add_node(
            "MaxPool" if self.kind == "MaxPool" else "AveragePool",
            self.inputs[0],
            kernel_shape=self.attributes["kernel"],
            strides=self.attributes["strides"],
            pads=self._get_pads(),
            ceil_mode=self.attributes["rounding_type"] != "floor",
            **options,
        )

    def _translate_interpolation(self) -> str:
        attributes = self.attributes
        return self.builder.add_node(
            "Resize",
            *(self.inputs[0], "", "", self.shape),
            mode=RESIZE_MODES[attributes["mode"]],
            coordinate_transformation_mode=attributes["coordinate_transformation_mode"],
            nearest_mode=attributes["nearest_mode"],
            cubic_coeff_a=attributes["cube_coeff"],
        )
