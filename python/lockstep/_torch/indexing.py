"""Embeddings, and the other ops that read or write by an index."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep._torch import layout
from lockstep._torch.graph import Unsupported, number_in
from lockstep._torch.known import Known, arrays_of, shifts_from_rows, traced_rows
from lockstep._torch.registry import Call, converts
from lockstep._torch.values import (
    MIXES_ROWS,
    Kind,
    Rows,
    Value,
    Whose,
    aligned,
    apply,
    concat,
    constant,
    expand,
    joined_rows,
    largest,
    matmul,
    of_rank,
    part,
    permute,
    places,
    resized,
    squeeze,
    to_kind,
    total,
    unsqueeze,
    where,
    with_dims,
    within_rows,
)

# A computed index is compared with every place of its axis.
_MOST_PLACES = 65_536
# More slices than this cost more than such a comparison.
_MOST_RUNS = 256
_TERMS = ("position", "multiplier", "offset", "modulus")


def checked(index: Value, size: int, wraps: bool = False) -> Value:
    """As floats, from 0. A step with an index outside the axis is refused."""
    if size > _MOST_PLACES:
        raise Unsupported(
            f"computes an index into {size:,} rows, and the limit is {_MOST_PLACES:,}. Compute it "
            "beforehand, as a column"
        )
    index = to_kind(index, Kind.FLOAT)
    if wraps:
        index = where(index < 0, index + size, index)
    faults = apply("max", index < 0, index > size - 1)
    return replace(index, node=index.graph.add("check_index", [index.node, faults.node]))


def take_along(x: Value, axis: int, index: Value) -> Value:
    within_rows(x, axis)
    nodes, rows = joined_rows([x, index])
    dims = np.broadcast_shapes(resized(x.dims, axis, 1), index.dims)
    move = (lambda it: take_along(it[0], axis, unsqueeze(index, index.rank)), [x])
    recipe = move if x.array is None else None
    return Value(
        x.graph, x.graph.add("take_along", nodes, [axis]), dims, x.kind, rows, recipe=recipe
    )


def select_along(x: Value, axis: int, index: Value) -> Value:
    """The index's axes take the place of `axis`."""
    size, count = x.dims[axis], math.prod(index.dims)
    dims = (*x.dims[:axis], *index.dims, *x.dims[axis + 1 :])
    rows = {at + (index.rank - 1) * (at > axis): it for at, it in x.rows.items()}
    if index.rows and rows:
        raise Unsupported(MIXES_ROWS)
    rows |= {axis + at: it for at, it in index.rows.items()}
    known = None if index.array is None else index.array.flatten()
    if known is not None and (x.ids is not None or (np.diff(known) != 1).sum() < _MOST_RUNS):
        return with_dims(layout.take(x, axis, known.tolist()), dims, rows)
    flat = checked(with_dims(index, resized((1,) * x.rank, axis, count), {}), size, wraps=True)
    # The matmul multiplies the other rows by 0.
    is_finite = x.array is None or np.isfinite(x.array).all()
    if x.rank == 2 and axis == 0 and x.kind is Kind.FLOAT and index.rows and is_finite:
        chosen = to_kind(flat.equals(constant(x.graph, np.arange(size))), Kind.FLOAT)
        return with_dims(matmul(chosen, x), dims, rows)
    return with_dims(take_along(x, axis, flat), dims, rows)


def _table_of(weight: Value) -> int | None:
    node = weight.graph.nodes[weight.node]
    return (
        node.integers[0]
        if node.op == "tensor" and weight.kind is Kind.FLOAT and weight.rank == 2
        else None
    )


def _add_lookup(call: Call, table: int, ids: Any, padding: int, pooled: bool = False) -> int:
    """`ids` is [count, 5], all of one column."""
    entry = {"column": int(ids[0, 0]), "table": table, "padding": padding, "pooled": pooled}
    entry |= {name: ids[:, 1 + at].tolist() for at, name in enumerate(_TERMS)}
    return number_in(call.graph.lookups, entry)


def _skips_padding(call: Call, table: int, padding: int) -> bool:
    """Whether the padding row is zeros, and stays so."""
    is_zero = padding >= 0 and not call.context.weights[table][padding].any()
    return is_zero and table not in call.context.live_padding


def _note_padding(call: Call, ids: Any, padding: int) -> None:
    for column in (
        np.unique(ids[..., 0][(ids[..., 2:] == [1, 0, 0]).all(-1)]) if padding >= 0 else ()
    ):
        call.graph.columns[column].setdefault("padding", padding)


def _look_up(call: Call, table: int, width: int, index: Value, padding: int) -> Value:
    flat = index.ids.reshape(-1, index.ids.shape[-1])
    pieces, order = [], []
    for column in dict.fromkeys(flat[:, 0].tolist()):
        own = np.flatnonzero(flat[:, 0] == column)
        node = call.graph.add("lookup", [], [_add_lookup(call, table, flat[own], padding)])
        pieces.append(Value(call.graph, node, (len(own), width)))
        order += own.tolist()
    whole = concat(pieces, 0)
    if order != sorted(order):
        whole = layout.take(whole, 0, np.argsort(order).tolist())
    return with_dims(whole, (*index.dims, width), index.rows)


def _from_columns(index: Value) -> bool:
    """Whether all its integers are constants or ids of columns, and have only been moved."""
    if index.ids is not None or index.array is not None:
        return True
    return index.recipe is not None and all(map(_from_columns, index.recipe[1]))


def embedding(call: Call, weight: Value, index: Value, padding: int = -1) -> Value:
    table = _table_of(weight)
    if table is not None and index.ids is not None:
        _note_padding(call, index.ids, padding)
        if _skips_padding(call, table, padding):
            return _look_up(call, table, weight.dims[1], index, padding)
        result = _look_up(call, table, weight.dims[1], index, -1)
    elif table is not None and index.array is None and index.recipe and _from_columns(index):
        move, parts = index.recipe
        return move([embedding(call, weight, it, padding) for it in parts])
    elif (
        table is not None
        and index.array is not None
        and (index.array == padding).all()
        and _skips_padding(call, table, padding)
    ):
        zeros = constant(call.graph, np.zeros((*index.dims, weight.dims[1])))
        return replace(zeros, rows=index.rows)
    else:
        result = select_along(weight, 0, index)
    if padding < 0:
        return result
    return where(unsqueeze(index.equals(padding), index.rank), result.then("stop_gradient"), result)


@converts("embedding")
def _embedding(
    call: Call, x: Any, indices: Any, padding_idx: int, scale_grad_by_freq: bool, **_: Any
) -> Value:
    if scale_grad_by_freq:
        raise Unsupported("has scale_grad_by_freq")
    return embedding(call, call.value(x), call.value(indices), padding_idx)


def _bags_of(index: Value, offsets: Any, has_last: bool) -> Value:
    """[bags, ids of a bag]"""
    sizes = set()
    traces = arrays_of(offsets) if isinstance(offsets, Known) else []
    for starts, rows in zip(traces, traced_rows(), strict=False):
        sizes |= set(np.diff(starts if has_last else [*starts, index.dims[0] * rows]).tolist())
    if len(sizes) != 1 or index.dims[0] % (size := sizes.pop()) or list(index.rows) != [0]:
        raise Unsupported("has offsets; give it a matrix of ids, padded with its padding_idx")
    return with_dims(index, (index.dims[0] // size, size), index.rows)


@converts("embedding_bag")
def _embedding_bag(
    call: Call,
    x: Value,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Any,
    include_last_offset: bool,
    padding_idx: int | None = None,
    **_: Any,
) -> list[Value]:
    if scale_grad_by_freq:
        raise Unsupported("has scale_grad_by_freq")
    index = _bags_of(call.value(indices), offsets, include_last_offset)
    padding, table = -1 if padding_idx is None else padding_idx % x.dims[0], _table_of(x)
    is_mean, is_max = mode == 1, mode == 2
    of_one_column = (
        index.ids is not None and len(index.ids) == len(np.unique(index.ids[..., 0])) == 1
    )
    if table is not None and of_one_column and not is_max and per_sample_weights is None:
        _note_padding(call, index.ids, padding)
        is_pooled = index.dims[1] > 1 or padding >= 0
        lookup = [_add_lookup(call, table, index.ids[0], padding, is_pooled)]
        sums = Value(
            call.graph, call.graph.add("lookup", [], lookup), (1, x.dims[1]), rows=index.rows
        )
        counts = Value(call.graph, call.graph.add("count", [], lookup), (1,))
        return [sums / apply("max", counts, 1) if is_mean and is_pooled else sums]
    present = unsqueeze(~index.equals(padding), 2)
    counts = total(to_kind(present, Kind.FLOAT), [1])
    rows = embedding(call, x, index, padding)
    if is_max:
        rows = where(present, rows, -math.inf)
        return [squeeze(where(counts > 0, take_along(rows, 1, first_largest(rows, 1)), 0), [1])]
    if per_sample_weights is not None:
        rows = rows * with_dims(call.value(per_sample_weights), (*index.dims, 1), index.rows)
    sums = total(where(present, rows, 0), [1])
    return [squeeze(sums / apply("max", counts, 1) if is_mean else sums, [1])]


def first_largest(x: Value, axis: int) -> Value:
    """Its place, as a float. The axis stays."""
    is_largest = x.equals(largest(x, [axis]))
    return -largest(where(is_largest, -places(x, axis), 1 - x.dims[axis]), [axis])


def _pairs_at(x: Value, shifts: Any) -> Value:
    """Of a value of pairs of rows. Its axis of other rows gets an element for each shift."""
    axis = x.rows_axis(Whose.OTHER)
    if shifts is None or axis is None or any(x.dims[it] > 1 for it in x.rows):
        raise Unsupported(MIXES_ROWS)
    rows = {at: it for at, it in x.rows.items() if at != axis}
    nodes = (x.graph.with_rows_apart(x.node, int(shift)) for shift in shifts.flat)
    return concat([Value(x.graph, node, x.dims, x.kind, rows) for node in nodes], axis)


@converts("diagonal")
def _diagonal(call: Call, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    first, second = x.axis(dim1), x.axis(dim2)
    if first in x.rows and second in x.rows and offset == 0:
        other = x.rows_axis(Whose.OTHER)
        x = _pairs_at(x, np.zeros(1))
        kept = first + second - (other or 0)
        return call.shaped(permute(x, [*(it for it in range(x.rank) if it != kept), kept]))
    within_rows(x, first, second)
    x = permute(x, [*(it for it in range(x.rank) if it not in (first, second)), first, second])
    chosen = np.arange(math.prod(x.dims[-2:])).reshape(x.dims[-2:]).diagonal(offset)
    flat = with_dims(x, (*x.dims[:-2], math.prod(x.dims[-2:])), x.rows)
    return layout.take(flat, flat.rank - 1, chosen.tolist())


@converts("gather")
def _gather(call: Call, x: Any, dim: int, index: Any, **_: Any) -> Value:
    x = call.value(x)
    axis = x.axis(dim)
    if axis == x.rows_axis(Whose.OTHER) and x.rank == 2 and axis == 1:
        return _pairs_at(x, shifts_from_rows(index))
    index = call.value(index)
    for other in (it for it in range(x.rank) if it != axis):
        x = replace(part(x, other, 0, index.dims[other]), is_partial=x.is_partial)
    known = index.array
    if x.is_partial and (known is None or known.max() >= x.dims[axis]):
        raise Unsupported(MIXES_ROWS)
    if (
        known is not None
        and np.ptp(line := np.moveaxis(known, axis, -1).reshape(-1, known.shape[axis]), 0).max()
        == 0
    ):
        return expand(layout.take(x, axis, line[0].tolist()), *call.shape)
    return take_along(x, axis, checked(index, x.dims[axis]))


@converts("index_select")
def _index_select(call: Call, x: Any, dim: int, index: Any) -> Value:
    x = call.value(x)
    return call.shaped(_index(call, x, [None] * x.axis(dim) + [index]))


def _by_row(call: Call, x: Value, indices: list[Any]) -> Value:
    """The first index counts the rows, so the others pick within each row."""
    shifts = shifts_from_rows(indices[0])
    if shifts is None or x.dims[0] > 1:
        raise Unsupported(MIXES_ROWS)
    if 1 in x.rows:
        others = shifts_from_rows(indices[1]) if len(indices) == 2 else None
        pairs = _pairs_at(x, None if shifts.any() or x.rows[0].whose is not Whose.OWN else others)
        return with_dims(pairs, call.shape.dims, {0: Rows()})
    if len(indices) == 1:
        rolled = [layout.rows_after(x, int(it)) if it else x for it in shifts.flat]
        each = concat([unsqueeze(it, 1) for it in rolled], 1)
        return with_dims(each, call.shape.dims, {0: Rows()})
    if shifts.any():
        raise Unsupported(MIXES_ROWS)
    used = len(indices)
    index, size = _joined_index(call, x.dims[1:used], indices[1:])
    index = expand(index, np.broadcast_shapes(index.dims, shifts.shape))
    flat = with_dims(x, (1, size, *x.dims[used:]), x.rows)
    index = with_dims(index, (1, math.prod(index.dims), *[1] * (x.rank - used)), x.rows)
    return with_dims(take_along(flat, 1, checked(index, size, wraps=True)), call.shape.dims, x.rows)


def _joined_index(call: Call, sizes: tuple[int, ...], indices: list[Any]) -> tuple[Value, int]:
    """One index into the flattened axes."""
    each = aligned([call.value(it) for it in indices])
    if len(each) == 1:
        return each[0], sizes[0]
    if all(it.array is not None for it in each):
        wrapped = [np.arange(size)[it.array] for it, size in zip(each, sizes, strict=True)]
        known = constant(call.graph, np.ravel_multi_index(wrapped, sizes), Kind.INT)
        return replace(known, rows=joined_rows(each)[1]), math.prod(sizes)
    index = constant(call.graph, 0.0)
    for it, size in zip(each, sizes, strict=True):
        index = index * size + checked(it, size, wraps=True)
    return index, math.prod(sizes)


@converts("index")
def _index(call: Call, x: Any, indices: list[Any]) -> Value:
    x = call.value(x)
    axes = [axis for axis, it in enumerate(indices) if it is not None]
    given = [indices[axis] for axis in axes]
    is_run = axes == list(range(axes[0], axes[-1] + 1))
    first = axes[0] if is_run else 0
    if not is_run:
        x = permute(x, axes + [it for it in range(x.rank) if it not in axes])
    if first == 0 and 0 in x.rows:
        return _by_row(call, x, given)
    last = first + len(axes)
    within_rows(x, *range(first, last))
    index, size = _joined_index(call, x.dims[first:last], given)
    if first == 0 and len(axes) == 1 and index.ids is not None and _table_of(x) is not None:
        return embedding(call, x, index)
    rows = {at - (len(axes) - 1) * (at >= last): it for at, it in x.rows.items()}
    return select_along(with_dims(x, (*x.dims[:first], size, *x.dims[last:]), rows), first, index)


def _scattered(x: Value, axis: int, index: Value, values: Value, adds: bool) -> Value:
    """`values` broadcast to the index, which has the dims of `x` but along `axis`."""
    within_rows(x, axis)
    chosen = unsqueeze(index, axis + 1).equals(unsqueeze(places(x, axis), axis))
    sums = squeeze(
        total(where(chosen, unsqueeze(of_rank(values, x.rank), axis + 1), 0), [axis]), [axis]
    )
    if adds:
        return x + sums
    # PyTorch leaves it open which of several values wins.
    hits = squeeze(
        total(to_kind(chosen, x.kind if x.kind is Kind.INT else Kind.FLOAT), [axis]), [axis]
    )
    return replace(where(hits > 0, sums / apply("max", hits, 1), x), kind=x.kind)


@converts("scatter", "scatter_add")
def _scatter(call: Call, x: Any, dim: int, index: Any, src: Any = None, value: Any = None) -> Value:
    x, index = call.value(x, call.kind), call.value(index)
    axis = x.axis(dim)
    if resized(index.dims, axis, 1) != resized(x.dims, axis, 1):
        raise Unsupported("has an index that covers only part of the other axes")
    values = call.value(value if src is None else src, call.kind)
    for other in range(values.rank):
        values = part(values, other, 0, index.dims[other])
    return _scattered(x, axis, checked(index, x.dims[axis]), values, call.name == "scatter_add")


@converts("index_put")
def _index_put(call: Call, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Value:
    x, values = call.value(x, call.kind), call.value(values, call.kind)
    axes = [axis for axis, it in enumerate(indices) if it is not None]
    axis, shifts = axes[-1], shifts_from_rows(indices[0])
    if (
        axes == [0, 1]
        and 0 in x.rows
        and shifts is not None
        and not shifts.any()
        and shifts.size == 1
    ):
        index = call.value(indices[1])
        index = with_dims(index, (1, math.prod(index.dims), *[1] * (x.rank - 2)), x.rows)
        values = expand(values, (*call.value(indices[1]).dims, *x.dims[2:]))
        values = with_dims(values, (*index.dims[:2], *x.dims[2:]), x.rows)
        return _scattered(x, 1, checked(index, x.dims[1], wraps=True), values, accumulate)
    index = call.value(indices[axis])
    if (
        len(axes) == 1
        and index.kind is Kind.BOOL
        and math.prod(values.dims) == 1
        and not values.rows
    ):
        for _ in range(x.rank - axis - index.rank):
            index = unsqueeze(index, index.rank)
        return where(index, x + values if accumulate else values, x)
    if len(axes) == 1 and index.kind is Kind.INT and index.rank == 1 and not index.rows:
        index = with_dims(index, resized((1,) * x.rank, axis, index.dims[0]), {})
        return _scattered(x, axis, checked(index, x.dims[axis], wraps=True), values, accumulate)
    raise Unsupported("assigns to places that it cannot follow; use torch.where or scatter")


@converts("bucketize", "searchsorted")
def _bucketize(call: Call, x: Any, right: bool, **others: Any) -> Value:
    values, bounds = (x, others["boundaries"]) if call.name == "bucketize" else (others["self"], x)
    values, bounds = call.value(values), call.value(bounds)
    if bounds.rank != 1 or others.get("sorter") is not None:
        raise Unsupported("needs one sorted list of boundaries")
    each = unsqueeze(values, values.rank)
    passed = ~(each < bounds) if right or others.get("side") == "right" else each > bounds
    return squeeze(total(to_kind(passed, Kind.INT), [values.rank]), [values.rank])
