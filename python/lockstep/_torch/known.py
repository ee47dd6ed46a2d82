"""What depends on neither the data nor the weights, but may depend on the number of rows.

The module is traced for two batch sizes, and whatever differs between the traces follows the rows.
That also serves code which symbolic shapes cannot trace, such as NumPy's with `len(x)`.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from lockstep._torch.graph import Graph, Unsupported
from lockstep._torch.values import MIXES_ROWS, Dims, Kind, Rows, Value, Whose, batch_rows, constant

TRACED_ROWS = ContextVar("TRACED_ROWS", default=(11, 13))
traced_rows = TRACED_ROWS.get
_OF_ROWS: list[Callable[[Any], Any]] = [
    lambda rows: rows,
    lambda rows: 1 / rows,
    lambda rows: rows - 1,
    lambda rows: 1 / (rows - 1),
    lambda rows: rows / (rows - 1),
]


class Known(NamedTuple):
    """A tensor or a number in each of the traces."""

    first: Any
    second: Any


class Shape(NamedTuple):
    dims: Dims
    row_axes: tuple[int, ...]


def both(argument: Any) -> Known:
    return argument if isinstance(argument, Known) else Known(argument, argument)


def shape_of(first: Sequence[Any], second: Sequence[Any]) -> Shape:
    if not all(isinstance(size, int) for size in first):
        raise Unsupported(
            "gives a tensor whose shape depends on the data, as x[mask] does. Multiply by the "
            "mask, or use torch.where"
        )
    dims, row_axes = [], []
    for axis, (a, b) in enumerate(zip(first, second, strict=True)):
        if a != b:
            if a * traced_rows()[1] != b * traced_rows()[0]:
                raise Unsupported(MIXES_ROWS)
            row_axes.append(axis)
        dims.append(a if a == b else a // traced_rows()[0])
    return Shape(tuple(dims), tuple(row_axes))


def kind_of(dtype: Any) -> Kind:
    if dtype == torch.bool:
        return Kind.BOOL
    return Kind.FLOAT if dtype.is_floating_point or dtype.is_complex else Kind.INT


def arrays_of(known: Known) -> list[Any]:
    return [it.detach().numpy() if torch.is_tensor(it) else np.asarray(it) for it in known]


def _one_row(array: Any, axis: int, outer: int, rows: int) -> Any:
    """None unless all rows are the same."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    apart = array.reshape(*before, outer, rows, -1, *after)
    first = apart.take([0], axis + 1)
    return first.reshape(*before, -1, *after) if (apart == first).all() else None


def value_of(graph: Graph, argument: Any) -> Value:
    if isinstance(argument, Value):
        return argument
    arrays = arrays_of(both(argument))
    kind = {"b": Kind.BOOL, "f": Kind.FLOAT}.get(arrays[0].dtype.kind, Kind.INT)
    shape = shape_of(arrays[0].shape, arrays[1].shape)
    if 0 in shape.dims:
        raise Unsupported("gives a tensor without elements")
    rows = {}
    for axis in shape.row_axes:
        size = shape.dims[axis]
        for outer in (it for it in range(1, size + 1) if size % it == 0):
            ones = [
                _one_row(it, axis, outer, n) for it, n in zip(arrays, traced_rows(), strict=True)
            ]
            if all(it is not None for it in ones):
                arrays, rows[axis] = ones, Rows(outer, Whose.SAME)
                break
        else:
            raise Unsupported("uses a constant that differs by a row's place in the batch")
    if np.array_equal(arrays[0], arrays[1], equal_nan=True):
        return replace(constant(graph, arrays[0], kind), rows=rows)
    for function in _OF_ROWS:
        factors = [it / function(n) for it, n in zip(arrays, traced_rows(), strict=True)]
        if np.allclose(factors[0], factors[1], rtol=1e-6, atol=0):
            value: Value = constant(graph, factors[0]) * function(batch_rows(graph))
            return replace(value, kind=kind, rows=rows)
    raise Unsupported("uses a number that changes with the batch size in an unusual way")


def shifts_from_rows(index: Any) -> Any:
    """For an index whose axis 0 counts rows: how far each element is after its own row.

    Gives [elements of a row, ...], or None if that is not the same for all rows.
    """
    if not isinstance(index, Known):
        return None
    found = []
    for array, rows in zip(arrays_of(index), traced_rows(), strict=True):
        if array.ndim == 0 or len(array) % rows or array.dtype.kind != "i":
            return None
        apart = array.reshape(rows, -1, *array.shape[1:])
        found.append((apart - np.arange(rows).reshape(-1, *[1] * array.ndim)) % rows)
    first, second = (it[0] for it in found)
    if first.shape != second.shape or any((it != it[0]).any() for it in found):
        return None
    backward = first - traced_rows()[0]
    is_clear = (first == second) | (backward == second - traced_rows()[1])
    return np.where(first == second, first, backward) if is_clear.all() else None
