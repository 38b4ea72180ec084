"""A tensor that records NumPy operations as ONNX nodes, through NumPy's dispatch protocols.

Shapes are static. In the graph every tensor is bool or float32, which holds pixels, int8 features and
indices exactly; `dtype` is the type that NumPy would give. Anything that needs a value, such as `if` or
`float`, raises TypeError, so no branch is recorded silently.

Only a constant may be NaN, because runtimes disagree on it: OpenVINO miscompiles `IsNaN` before `Where`. The
caller must test the values that could be, with `np.isfinite`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from blemish.runtime.onnx_graph import GraphBuilder, Operand

NUMERIC_UFUNCS: dict[np.ufunc, str] = {
    np.absolute: "Abs",
    np.add: "Add",
    np.arctan: "Atan",
    np.cos: "Cos",
    np.divide: "Div",
    np.equal: "Equal",
    np.exp: "Exp",
    np.floor: "Floor",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.log: "Log",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.power: "Pow",
    np.rint: "Round",
    np.sign: "Sign",
    np.sin: "Sin",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
}
BOOLEAN_UFUNCS: dict[np.ufunc, str] = {np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not"}
COMPOSITE_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.arctan2: lambda y, x: 2 * np.arctan(y / (np.sqrt(x * x + y * y) + x + 1e-12)),
    np.cbrt: lambda x: np.sign(x) * abs(x) ** (1 / 3),
    np.degrees: lambda x: x * (180 / np.pi),
    np.floor_divide: lambda x, y: np.floor(x / y),
    np.fmax: lambda x, y: y if _is_nan_constant(x) else x if _is_nan_constant(y) else np.maximum(x, y),
    np.isfinite: lambda x: abs(x) < np.finfo(np.float32).max,
    np.isnan: lambda x: np.zeros(x.shape, bool)[()],
    np.square: lambda x: x * x,
    np.vecdot: lambda x, y: (x * y).sum(-1),
}

type Axes = int | tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Tensor(NDArrayOperatorsMixin):
    """Its methods mirror those of `ndarray`. An in-place operator or `out` returns a new tensor."""

    builder: GraphBuilder
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def from_constant(cls, builder: GraphBuilder, values: Any) -> Tensor:
        array = np.asarray(values)
        if array.dtype in (np.uint8, np.int8):  # a quarter of the size in the file
            name = builder.add_cast(builder.add_constant(array), np.float32)
        else:
            name = builder.add_constant(array if array.dtype == np.bool else array.astype(np.float32))
        return cls(builder, name, array.shape, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def apply_operator(self, operator: str, like: Any, *inputs: Operand, **attributes: Any) -> Tensor:
        """Add a node whose output has the shape and dtype of the array `like`."""
        name = self.builder.add_node(operator, *inputs, **attributes)
        return Tensor(self.builder, name, like.shape, like.dtype)

    def get_float_name(self) -> str:
        return self.builder.add_cast(self.name, np.float32) if self.dtype == bool else self.name

    def get_index_name(self) -> str:
        return self.builder.add_cast(self.name, np.int64)

    def astype(self, dtype: Any) -> Tensor:
        """A conversion to an integer type needs whole numbers in its range."""
        dtype = np.dtype(dtype)
        if dtype == np.bool:
            return self if self.dtype == bool else ~(self == 0)
        name = self.get_float_name()
        if dtype == np.float16:
            name = self.builder.add_cast(self.builder.add_cast(name, np.float16), np.float32)
        return replace(self, name=name, dtype=dtype)

    view = astype  # only between bool and uint8

    def reshape(self, *shape: Any) -> Tensor:
        like = _create_example(self).reshape(*shape)
        if like.shape == self.shape:
            return self
        return self.apply_operator("Reshape", like, self.name, like.shape)

    def ravel(self) -> Tensor:
        return self.reshape(-1)

    def transpose(self, *axes: int) -> Tensor:
        if axes == tuple(range(self.ndim)):
            return self
        return self.apply_operator("Transpose", _create_example(self).transpose(axes), self.name, perm=axes)

    def swapaxes(self, first: int, second: int) -> Tensor:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def take(self, indices: Any, axis: int) -> Tensor:
        example = np.zeros(indices.shape, int) if isinstance(indices, Tensor) else indices
        like = _create_example(self).take(example, axis)
        operand = indices.get_index_name() if isinstance(indices, Tensor) else np.asarray(indices, np.int64)
        return self.apply_operator("Gather", like, self.name, operand, axis=axis)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce_axes("ReduceSum", np.sum, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce_axes("ReduceMean", np.mean, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce_axes("ReduceMax", np.max, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce_axes("ReduceMin", np.min, axis, keepdims)

    def any(self, axis: Axes = None) -> Tensor:
        return self.sum(axis) > 0

    def all(self, axis: Axes = None) -> Tensor:
        return ~(~self).any(axis)

    def argmax(self, axis: int = -1) -> Tensor:
        index = self.builder.add_node("ArgMax", self.get_float_name(), axis=axis, keepdims=0)
        like = _create_example(self).argmax(axis)
        return Tensor(self.builder, self.builder.add_cast(index, np.float32), like.shape, like.dtype)

    def argmin(self, axis: int = -1) -> Tensor:
        return (-self).argmax(axis)

    def copy(self) -> Tensor:
        return self

    def item(self) -> Tensor:
        return self.reshape(())

    def tolist(self) -> list[Tensor]:
        return list(self)

    def round(self, decimals: int) -> Tensor:
        return np.rint(self * 10**decimals) / 10**decimals

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        """Supports basic indexing, and one array of indices along the first axis."""
        if isinstance(key, Tensor | np.ndarray) and key.dtype != bool:
            return self.take(key, 0)
        keys = [item for item in (key if isinstance(key, tuple) else (key,)) if item is not None]
        if Ellipsis in keys:
            index = keys.index(Ellipsis)
            keys[index : index + 1] = [slice(None)] * (self.ndim - len(keys) + 1)
        result = self
        for axis, item in enumerate(keys):
            indices = np.arange(self.shape[axis])[item].reshape(-1)
            if not isinstance(item, slice | int | np.integer):
                raise TypeError(f"a traced tensor cannot be indexed by {type(item).__name__}")
            if not np.array_equal(indices, np.arange(self.shape[axis])):
                result = result.take(indices, axis)
        return result.reshape(_create_example(self)[key].shape)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("a traced tensor has no value")

    __bool__ = __float__ = __index__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)
        if (ufunc, method) == (np.logical_or, "reduceat"):
            starts, axis = inputs[1], options["axis"]
            ends = np.maximum(np.append(starts[1:], self.shape[axis]), starts + 1)
            indices = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
            return self.take(indices, axis).any(axis + 1)
        if method == "__call__" and ufunc in COMPOSITE_UFUNCS and not options:
            return COMPOSITE_UFUNCS[ufunc](*inputs)
        operator = (NUMERIC_UFUNCS | BOOLEAN_UFUNCS).get(ufunc)
        if method != "__call__" or not operator or options.keys() - {"dtype"}:
            return NotImplemented
        with np.errstate(all="ignore"):
            like = ufunc(*map(_create_example, inputs), **options)
        tensors = _convert_operands(inputs)
        names = [item.name if ufunc in BOOLEAN_UFUNCS else item.get_float_name() for item in tensors]
        if like.dtype == bool and all(item.dtype == bool for item in tensors) and ufunc in NUMERIC_UFUNCS:
            return NotImplemented  # NumPy gives arithmetic on two masks a logical meaning
        return self.apply_operator(operator, like, *names)

    def __array_function__(self, function: Any, types: object, arguments: Any, options: Any) -> Any:
        return FUNCTIONS[function](*arguments, **options) if function in FUNCTIONS else NotImplemented

    def _reduce_axes(self, operator: str, function: Any, axis: Axes, keepdims: bool) -> Tensor:
        """Reduce one axis at a time, because a long float32 sum loses precision."""
        like = function(_create_example(self), axis, keepdims=keepdims)
        name = self.get_float_name()
        for index in range(self.ndim) if axis is None else np.atleast_1d(axis).tolist():
            name = self.builder.add_node(operator, name, [index])
        dtype = np.dtype(np.uint8) if like.dtype == bool else like.dtype
        reduced = Tensor(self.builder, self.builder.add_node("Reshape", name, like.shape), like.shape, dtype)
        return reduced.astype(like.dtype)


def _create_example(value: Any) -> Any:
    """Return zeros in the place of a tensor, from which NumPy derives the shape and dtype of a result."""
    return np.zeros(value.shape, value.dtype) if isinstance(value, Tensor) else value


def _is_nan_constant(value: Any) -> bool:
    return not isinstance(value, Tensor) and bool(np.isnan(value).all())


def _convert_operands(values: Sequence[Any]) -> list[Tensor]:
    builder = next(value.builder for value in values if isinstance(value, Tensor))
    return [value if isinstance(value, Tensor) else Tensor.from_constant(builder, value) for value in values]


def _select_values(*arguments: Any) -> Tensor:
    if isinstance(arguments[0], np.bool):
        return _convert_operands(arguments)[1 if arguments[0] else 2]
    like = np.where(*map(_create_example, arguments))
    condition, first, second = _convert_operands(arguments)
    if like.dtype == bool:
        return (condition & first) | (~condition & second)
    names = condition.astype(bool).name, first.get_float_name(), second.get_float_name()
    return condition.apply_operator("Where", like, *names)


def _concatenate_tensors(values: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    like = np.concatenate([*map(_create_example, values)], axis, dtype=dtype)
    tensors = _convert_operands(values)
    names = [item.name if like.dtype == bool else item.get_float_name() for item in tensors]
    return tensors[0].apply_operator("Concat", like, *names, axis=axis)


def _stack_tensors(values: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = _convert_operands(values)
    shape = np.expand_dims(_create_example(tensors[0]), axis).shape
    return _concatenate_tensors([item.reshape(shape) for item in tensors], axis)


def _sort_tensor(tensor: Tensor, axis: int | None = -1) -> tuple[Tensor, Tensor]:
    """Return the ascending values and their indices."""
    if axis is None:
        tensor, axis = tensor.ravel(), 0
    builder = tensor.builder
    count = [tensor.shape[axis]]
    values, indices = builder.add_multi_output_node("TopK", 2, tensor.name, count, axis=axis, largest=0)
    indices = builder.add_cast(indices, np.float32)
    return replace(tensor, name=values), replace(tensor, name=indices, dtype=np.dtype(int))


def _compute_einsum(equation: str, *operands: Any) -> Tensor:
    like = np.einsum(equation, *map(_create_example, operands))
    tensors = _convert_operands(operands)
    return tensors[0].apply_operator("Einsum", like, *(item.name for item in tensors), equation=equation)


def _take_along_axis(values: Any, indices: Any, axis: int) -> Tensor:
    like = np.take_along_axis(_create_example(values), _create_example(indices), axis)
    source, selection = _convert_operands([values, indices])
    return source.apply_operator("GatherElements", like, source.name, selection.get_index_name(), axis=axis)


def _move_axis(tensor: Tensor, source: int, destination: int) -> Tensor:
    axes = list(range(tensor.ndim))
    axes.insert(destination % tensor.ndim, axes.pop(source))
    return tensor.transpose(*axes)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.argsort: lambda x, axis=-1: _sort_tensor(x, axis)[1],
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.concatenate: _concatenate_tensors,
    np.count_nonzero: lambda x: x.astype(bool).sum(),
    np.cumsum: lambda x: x.apply_operator("CumSum", x.ravel(), x.ravel().name, np.int64(0)),
    np.einsum: _compute_einsum,
    np.flip: lambda x, axes: x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))],
    np.linalg.norm: lambda x, axis=None, keepdims=False: np.sqrt((x * x).sum(axis, keepdims)),
    np.moveaxis: _move_axis,
    np.sort: lambda x, axis=-1: _sort_tensor(x, axis)[0],
    np.stack: _stack_tensors,
    np.take_along_axis: _take_along_axis,
    np.where: _select_values,
}
