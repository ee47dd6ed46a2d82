"""A tensor of the module, as what it holds for one row of the batch.

An axis that counts rows has the size `outer * rows * inner` in PyTorch, and `outer * inner` here.
So any op that keeps rows apart is the same op on these smaller shapes, wherever that axis is.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from lockstep._torch.graph import Graph, Unsupported, as_json, number_in

MIXES_ROWS = (
    "mixes the rows of the batch. Sums and means over them are supported, and so are in-batch "
    "softmax and torch.roll"
)
Dims = tuple[int, ...]
Kind = Enum("Kind", "FLOAT INT BOOL")
# Whose values an axis of rows has: the row's own, another's in a pair of rows, or nobody's.
Whose = Enum("Whose", "OWN OTHER SAME")


class Rows(NamedTuple):
    outer: int = 1
    whose: Whose = Whose.OWN


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    node: int
    dims: Dims
    kind: Kind = Kind.FLOAT
    rows: Mapping[int, Rows] = field(default_factory=dict)
    # The values, if they are known now.
    array: Any = None
    # [*dims, 5]: for each element that follows from a column, the column and an IdTerm. Else -1.
    origins: Any = None
    # Other integers may only move those of others. This does the same to their embeddings.
    recipe: tuple[Callable[[list["Value"]], "Value"], Sequence["Value"]] | None = None
    # How it was made, for patterns.py.
    note: Any = None
    # The last axis goes on with a logit for each row's keys, which is never computed.
    is_partial: bool = False

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def ids(self) -> Any:
        """Its origins, if all elements have one."""
        return None if self.origins is None or (self.origins[..., 0] < 0).any() else self.origins

    def axis(self, axis: int) -> int:
        return axis % max(self.rank, 1)

    def rows_axis(self, whose: Whose) -> int | None:
        return next((axis for axis, rows in self.rows.items() if rows.whose is whose), None)

    def then(
        self, op: str, integers: Iterable[int] = (), number: float = 0, **changes: Any
    ) -> "Value":
        """An op of this value alone. Its result is like this one, but for `changes`."""
        node = self.graph.add(op, [self.node], integers, number)
        return replace(Value(self.graph, node, self.dims, self.kind, self.rows), **changes)

    def origins_after(self, change: Callable[[Any], Any]) -> Any:
        return None if self.origins is None else change(self.origins)

    def __add__(self, other: "Operand") -> "Value":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return apply("sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return apply("div", other, self)

    def __neg__(self) -> "Value":
        return self.then("neg")

    def __lt__(self, other: "Operand") -> "Value":
        return compare("less", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return compare("less", other, self)

    def equals(self, other: "Operand") -> "Value":
        return compare("equal", self, other)

    def __invert__(self) -> "Value":
        return self.equals(0)


Operand = Value | float


def constant(graph: Graph, values: Any, kind: Kind = Kind.FLOAT) -> Value:
    array = small = np.asarray(values)
    is_wide = kind is Kind.INT
    if is_wide and array.size and np.abs(array.astype(np.float64)).max() >= 2**53:
        raise Unsupported("computes with an integer of 2^53 or more, which would not be exact")
    for axis in range(array.ndim):
        if (small == (first := small.take([0], axis))).all():
            small = first
    if small.size == 1:
        node = graph.add("full", [], [is_wide, *array.shape], small.item())
    else:
        numbers = [as_json(float(it)) for it in small.flat]
        entry = {"dims": small.shape, "value": numbers, "integers": is_wide}
        node = graph.add("constant", [], [number_in(graph.constants, entry)])
        node = node if small.shape == array.shape else graph.add("expand", [node], array.shape)
    return Value(graph, node, array.shape, kind, array=array)


def batch_rows(graph: Graph) -> Value:
    """How many rows the step has, over all ranks."""
    return Value(graph, graph.add("rows"), ())


def to_kind(x: Value, kind: Kind) -> Value:
    """Floats and truth values are f32, and integers are f64."""
    if kind is Kind.BOOL:
        return x if x.kind is kind else ~x.equals(0)
    if kind is Kind.FLOAT:
        return (
            x
            if x.kind is kind
            else x.then("to_floats", kind=kind, array=x.array, origins=x.origins)
        )
    whole = truncated(x) if x.kind is Kind.FLOAT else x
    return whole.then(
        "to_integers", kind=kind, array=whole.array, origins=x.origins, recipe=whole.recipe
    )


def truncated(x: Value) -> Value:
    return where(x < 0, -(-x).then("floor"), x.then("floor"))


def of_rank(x: Value, rank: int) -> Value:
    added = rank - x.rank
    rows = {axis + added: it for axis, it in x.rows.items()}
    return with_dims(x, (1,) * added + x.dims, rows)


def with_dims(x: Value, dims: Dims, rows: Mapping[int, Rows]) -> Value:
    """A reshape whose axes of rows are known."""
    if dims == x.dims:
        return replace(x, rows=rows)
    return x.then(
        "reshape",
        dims,
        dims=dims,
        rows=rows,
        array=None if x.array is None else x.array.reshape(dims),
        origins=x.origins_after(lambda ids: ids.reshape(*dims, -1)),
        recipe=(lambda parts: with_dims(parts[0], (*dims, parts[0].dims[-1]), rows), [x]),
    )


def _fits_any_outer(x: Value, axis: int) -> bool:
    return x.array is not None and bool((x.array == x.array.take([0], axis)).all())


def joined_rows(operands: Sequence[Value]) -> tuple[list[int], dict[int, Rows]]:
    """The operands' nodes, and their result's rows. Rows on two axes make pairs of rows."""
    rows: dict[int, Rows] = {}
    nodes = []
    pairs_first = sorted(operands, key=lambda x: x.rows_axis(Whose.OTHER) is None)
    own = next((at for x in pairs_first if (at := x.rows_axis(Whose.OWN)) is not None), None)
    for x in operands:
        is_other = x.rows_axis(Whose.OWN) not in (None, own)
        if is_other and x.rows_axis(Whose.OTHER) is not None:
            raise Unsupported(MIXES_ROWS)
        nodes.append(x.graph.add("other_row", [x.node]) if is_other else x.node)
        for axis, it in x.rows.items():
            if it.whose is not Whose.SAME:
                it = Rows(it.outer, Whose.OTHER) if is_other else it
                if rows.setdefault(axis, it) != it:
                    raise Unsupported(MIXES_ROWS)
    for x in operands:
        for axis, it in x.rows.items():
            if rows.setdefault(axis, it).outer != it.outer and not _fits_any_outer(x, axis):
                raise Unsupported(MIXES_ROWS)
    if len(rows) > 2:
        raise Unsupported(MIXES_ROWS)
    return nodes, rows


def aligned(operands: Sequence[Operand]) -> list[Value]:
    """Values of one rank. A number takes the kind of the first value."""
    first = next(it for it in operands if isinstance(it, Value))
    values = [it if isinstance(it, Value) else _number_beside(first, it) for it in operands]
    return [of_rank(x, max(it.rank for it in values)) for x in values]


def _number_beside(x: Value, number: float) -> Value:
    is_wide = x.kind is Kind.INT and number % 1 == 0
    return constant(x.graph, number, Kind.INT if is_wide else Kind.FLOAT)


def apply(op: str, *operands: Operand) -> Value:
    """An elementwise op. Its result is a float if an operand is, and else like the last."""
    values = aligned(operands)
    kinds = [x.kind for x, it in zip(values, operands, strict=True) if isinstance(it, Value)]
    kinds = kinds[1:] or [Kind.FLOAT] if op == "select" else kinds
    nodes, rows = joined_rows(values)
    dims = np.broadcast_shapes(*(x.dims for x in values))
    kind = Kind.FLOAT if Kind.FLOAT in kinds else kinds[-1]
    return Value(values[0].graph, values[0].graph.add(op, nodes), dims, kind, rows)


def compare(op: str, a: Operand, b: Operand) -> Value:
    values = aligned([a, b])
    if any(isinstance(it, Value) and it.kind is Kind.FLOAT for it in (a, b)):
        values = [to_kind(x, Kind.FLOAT) for x in values]
    # A float tells any integer from a small one.
    elif not any(x.array is not None and np.abs(x.array * 1.0).max() < 2**24 for x in values):
        values = [to_kind(x, Kind.INT) if x.kind is Kind.INT else x for x in values]
    return apply(op, *values).then("to_floats", kind=Kind.BOOL)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = constant(condition.graph, a)
    return apply("select", condition, *aligned([a, b]))


def reshape(x: Value, dims: Sequence[int], row_axes: Sequence[int]) -> Value:
    if len(row_axes) != len(x.rows):
        raise Unsupported(MIXES_ROWS)
    rows = {}
    for (axis, it), new in zip(sorted(x.rows.items()), row_axes, strict=True):
        outer, rest = divmod(math.prod(x.dims[:axis]) * it.outer, math.prod(dims[:new]))
        if rest or dims[new] % outer:
            raise Unsupported(MIXES_ROWS)
        rows[new] = Rows(outer, it.whose)
    return with_dims(x, tuple(dims), rows)


def unsqueeze(x: Value, place: int) -> Value:
    rows = {axis + (axis >= place): it for axis, it in x.rows.items()}
    return with_dims(x, (*x.dims[:place], 1, *x.dims[place:]), rows)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = {kept.index(axis): it for axis, it in x.rows.items()}
    return with_dims(x, tuple(x.dims[axis] for axis in kept), rows)


def permute(x: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return x
    return x.then(
        "transpose",
        order,
        dims=tuple(x.dims[axis] for axis in order),
        rows={order.index(axis): it for axis, it in x.rows.items()},
        origins=x.origins_after(lambda ids: ids.transpose(*order, x.rank)),
    )


def swap(x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def expand(x: Value, dims: Sequence[int], row_axes: Sequence[int] = ()) -> Value:
    x, dims = of_rank(x, len(dims)), tuple(dims)
    rows = {axis: Rows(1, Whose.SAME) for axis in row_axes} | dict(x.rows)
    if dims == x.dims:
        return x if rows == x.rows else replace(x, rows=rows, note=None)
    ids = x.origins_after(lambda ids: np.broadcast_to(ids, (*dims, ids.shape[-1])))
    return x.then("expand", dims, dims=dims, rows=rows, origins=ids)


def resized(dims: Dims, axis: int, size: int) -> Dims:
    return (*dims[:axis], size, *dims[axis + 1 :])


def part(x: Value, axis: int, begin: int, end: int, step: int = 1) -> Value:
    """A slice. If the axis counts rows, the caller sets the result's."""
    places = range(begin, end, step)
    if len(places) == x.dims[axis]:
        return replace(x, is_partial=False)
    if not places or end > x.dims[axis]:
        raise Unsupported("gives a tensor without elements" if not places else MIXES_ROWS)
    return x.then(
        "slice",
        [axis, begin, places[-1] + 1, step if len(places) > 1 else 1],
        dims=resized(x.dims, axis, len(places)),
        origins=x.origins_after(lambda ids: ids.take(places, axis)),
    )


def within_rows(x: Value, *axes: int) -> None:
    if any(axis in x.rows for axis in axes):
        raise Unsupported(MIXES_ROWS)


def concat(pieces: Sequence[Value], axis: int) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    apart = [replace(x, rows={at: it for at, it in x.rows.items() if at != axis}) for x in pieces]
    nodes, rows = joined_rows(apart)
    if any(axis in x.rows for x in pieces):
        inner = {axis in x.rows and x.dims[axis] // x.rows[axis].outer for x in pieces}
        if len(inner) > 1 or rows:
            raise Unsupported(MIXES_ROWS)
        rows = {axis: Rows(sum(x.rows[axis].outer for x in pieces))}
    graph, dims = pieces[0].graph, resized(pieces[0].dims, axis, sum(x.dims[axis] for x in pieces))
    origins = None
    if any(x.origins is not None for x in pieces):
        each = [np.full((*x.dims, 5), -1) if x.origins is None else x.origins for x in pieces]
        origins = np.concatenate(each, axis)
    return Value(
        graph,
        graph.add("concat", nodes, [axis]),
        dims,
        pieces[0].kind,
        rows,
        origins=origins,
        recipe=(lambda parts: concat(parts, axis), pieces),
    )


def _reduced_dims(x: Value, axes: Sequence[int]) -> Dims:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.dims))


def total(x: Value, axes: Sequence[int]) -> Value:
    """The axes stay, with size 1, here and below."""
    rows = {axis: it for axis, it in x.rows.items() if axis not in axes}
    result = x.then("sum", axes, dims=_reduced_dims(x, axes), rows=rows)
    for whose in (it.whose for axis, it in x.rows.items() if axis in axes):
        if whose is not Whose.SAME and x.rows_axis(Whose.OTHER) is not None:
            raise Unsupported(MIXES_ROWS)
        times = to_kind(batch_rows(x.graph), x.kind)
        result = result * times if whose is Whose.SAME else result.then("sum_rows")
    return result


def count(x: Value, axes: Sequence[int]) -> Value:
    """How many elements each sum over these axes has."""
    result = constant(x.graph, math.prod(x.dims[axis] for axis in axes))
    for _ in set(axes) & set(x.rows):
        result = result * batch_rows(x.graph)
    return result


def mean(x: Value, axes: Sequence[int]) -> Value:
    return total(x, axes) / count(x, axes)


def largest(x: Value, axes: Sequence[int]) -> Value:
    """It has no gradient."""
    within_rows(x, *axes)
    return x.then("largest", axes, dims=_reduced_dims(x, axes)).then("stop_gradient")


def places(like: Value, axis: int, kind: Kind = Kind.FLOAT) -> Value:
    """0, 1, 2 and so on along that axis."""
    numbers = np.arange(like.dims[axis]).reshape(resized((1,) * like.rank, axis, like.dims[axis]))
    return constant(like.graph, numbers, kind)


def matmul(a: Value, b: Value) -> Value:
    """Of operands with two axes or more."""
    a, b = aligned([a, b])
    last = a.rank - 1
    if last in a.rows:
        terms = unsqueeze(a, a.rank) * unsqueeze(b, last - 1)
        return squeeze(total(terms, [last]), [last])
    nodes, rows = joined_rows([a, b])
    dims = (*np.broadcast_shapes(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1])
    return Value(a.graph, a.graph.add("matmul", nodes), dims, Kind.FLOAT, rows)
