"""Ops that only move values, by places that are known."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lockstep._torch import patterns
from lockstep._torch.graph import Unsupported
from lockstep._torch.known import Known, both, traced_rows
from lockstep._torch.registry import Call, converts, fixed
from lockstep._torch.values import (
    MIXES_ROWS,
    Kind,
    Rows,
    Value,
    Whose,
    concat,
    constant,
    expand,
    of_rank,
    part,
    permute,
    resized,
    squeeze,
    unsqueeze,
    with_dims,
    within_rows,
)


@converts("alias", "clone", "contiguous", "detach", "lift_fresh_copy")
def _same(call: Call, x: Value, **_: Any) -> Value:
    return x


@converts("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze")
def _reshape(call: Call, x: Value, dtype: Any = None, **_: Any) -> Value:
    if dtype is not None:
        raise Unsupported("reads a tensor's bits as another type")
    return (
        x if call.shape == (x.dims, tuple(sorted(x.rows))) else replace(call.shaped(x), note=None)
    )


@converts("permute")
def _permute(call: Call, x: Value, dims: list[int]) -> Value:
    order = [x.axis(it) for it in dims]
    return (order == [1, 0] and patterns.transposed(x)) or permute(x, order)


@converts("expand")
def _expand(call: Call, x: Value, **_: Any) -> Value:
    return expand(x, *call.shape)


@converts("repeat")
def _repeat(call: Call, x: Value, repeats: list[Any]) -> Value:
    x = of_rank(x, len(repeats))
    for axis, times in enumerate(repeats):
        if isinstance(times, Known):
            if x.dims[axis] > 1 or axis in x.rows or axis not in call.shape.row_axes:
                raise Unsupported(MIXES_ROWS)
            x = expand(x, resized(x.dims, axis, call.shape.dims[axis]), [axis])
        elif times > 1:
            rows = {
                at: Rows(it.outer * (times if at == axis else 1), it.whose)
                for at, it in x.rows.items()
            }
            apart = unsqueeze(x, axis)
            whole = expand(apart, resized(apart.dims, axis, times))
            x = with_dims(whole, resized(x.dims, axis, x.dims[axis] * times), rows)
    return x


def sliced(x: Value, axis: int, start: Any, end: Any, step: int = 1) -> Value:
    """As Python slices. Along the rows, it may take whole copies of the batch, or parts of rows."""
    if x.is_partial and axis == x.rank - 1:
        if end is None or min(start or 0, end) < 0:
            raise Unsupported(MIXES_ROWS)
        return part(x, axis, start or 0, end, step)
    if x.is_partial:
        raise Unsupported(MIXES_ROWS)
    if axis not in x.rows:
        return part(x, axis, *slice(fixed(start), fixed(end), step).indices(x.dims[axis]))
    outer, whose = x.rows[axis]
    inner = x.dims[axis] // outer
    # The traced batches may be shorter than a constant count from the end.
    if isinstance(start, int) and start < 0:
        raise Unsupported(MIXES_ROWS)
    found = set()
    for begin, stop, rows in zip(both(start), both(end), traced_rows(), strict=True):
        begin, stop, _ = slice(begin, stop).indices(x.dims[axis] * rows)
        (first, offset), (last, rest) = divmod(begin, rows * inner), divmod(stop, rows * inner)
        # A constant end may lie past the traced batches, and yet within a real one.
        is_open = isinstance(end, Known) or end is None or end >= 2**31
        if offset >= step or rest or inner % step or not is_open:
            raise Unsupported(MIXES_ROWS)
        found.add((first, offset, last))
    (first, offset, last), *others = found
    if others:
        raise Unsupported(MIXES_ROWS)
    result = part(x, axis, first * inner + offset, last * inner, step)
    return replace(result, rows={**x.rows, axis: Rows(last - first, whose)})


@converts("slice")
def _slice(call: Call, x: Value, dim: int, start: Any, end: Any, step: int) -> Any:
    if 0 in call.results.first.shape:
        within_rows(x, x.axis(dim))
        return Known(*(torch.empty(it.shape, dtype=it.dtype) for it in call.results))
    return sliced(x, x.axis(dim), start, end, fixed(step))


@converts("select")
def _select(call: Call, x: Value, dim: int, index: int) -> Value:
    axis = x.axis(dim)
    within_rows(x, axis)
    return squeeze(sliced(x, axis, fixed(index), index + 1 or None), [axis])


@converts("split_with_sizes")
def _split(call: Call, x: Value, split_sizes: list[Any], dim: int) -> list[Value]:
    ends = [Known(0, 0)]
    for size in split_sizes:
        ends.append(Known(*(a + b for a, b in zip(ends[-1], both(size), strict=True))))
    bounds = [it.first if it.first == it.second else it for it in ends]
    return [sliced(x, x.axis(dim), bounds[at], bounds[at + 1]) for at in range(len(split_sizes))]


@converts("cat")
def _cat(call: Call, x: list[Any], dim: int) -> Value:
    given = [it for it in x if isinstance(it, Value) or it.first.numel() > 0]
    pieces = [call.value(it) for it in given]
    pieces = [it if it.kind is call.kind else call.value(it, call.kind) for it in pieces]
    axis = pieces[0].axis(dim)
    return patterns.with_own_logits(pieces, axis) or concat(pieces, axis)


@converts("slice_scatter", "select_scatter")
def _replace_part(
    call: Call, x: Any, src: Any, dim: int, start: Any = None, end: Any = None, **others: Any
) -> Value:
    whole, new = call.value(x), call.value(src, call.kind)
    axis = whole.axis(dim)
    if "index" in others:
        start, end, new = others["index"], others["index"] + 1 or None, unsqueeze(new, axis)
    if axis in whole.rows and axis in new.rows and new.dims == whole.dims:
        return new
    within_rows(whole, axis)
    size = whole.dims[axis]
    replaced = range(size)[fixed(start) : fixed(end) : others.get("step", 1)]
    order = [size + replaced.index(it) if it in replaced else it for it in range(size)]
    return take(concat([whole, new], axis), axis, order)


@converts("constant_pad_nd")
def _pad(call: Call, x: Value, pad: list[int], value: float) -> Value:
    for place in range(len(fixed(pad)) // 2):
        axis, (before, after) = x.rank - 1 - place, pad[2 * place : 2 * place + 2]
        if before == after == 0:
            continue
        within_rows(x, axis)
        if x.kind is Kind.INT and min(before, after) >= 0:
            # As a concatenation, its ids stay ids.
            ends = [_filled(x, axis, size, value) if size else None for size in (before, after)]
            x = concat([it for it in (ends[0], x, ends[1]) if it], axis)
        else:
            size = x.dims[axis] + before + after
            x = x.then("pad", [axis, before, after], value, dims=resized(x.dims, axis, size))
    return x


def _filled(like: Value, axis: int, size: int, number: float) -> Value:
    return constant(like.graph, np.full(resized(like.dims, axis, size), number), like.kind)


def take(x: Value, axis: int, chosen: list[int]) -> Value:
    """The elements at these places of an axis."""
    within_rows(x, axis)
    size = x.dims[axis]
    if not all(-size <= it < size for it in chosen):
        raise Unsupported("has an index that is out of range")
    chosen = [it % size for it in chosen]
    ids = x.origins_after(lambda ids: ids.take(chosen, axis))
    return x.then("take", [axis, *chosen], dims=resized(x.dims, axis, len(chosen)), origins=ids)


@converts("unfold")
def _unfold(call: Call, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = x.axis(dimension)
    within_rows(x, axis)
    last = x.dims[axis] - fixed(size) + 1
    taps = (part(x, axis, at, at + last, fixed(step)) for at in range(size))
    return concat([unsqueeze(it, x.rank) for it in taps], x.rank)


@converts("flip")
def _flip(call: Call, x: Value, dims: list[int]) -> Value:
    for axis in map(x.axis, dims):
        x = take(x, axis, list(range(x.dims[axis]))[::-1])
    return x


def rows_after(x: Value, shift: int) -> Value:
    """Each row gets the values of the one that is `shift` later."""
    if any(it.whose is Whose.OTHER for it in x.rows.values()):
        raise Unsupported(MIXES_ROWS)
    if x.kind is not Kind.INT:
        return x.then("roll_rows", [shift])
    node = x.graph.obstacle("moves integers between rows; move their embeddings instead", [x.node])
    return Value(
        x.graph, node, x.dims, x.kind, x.rows, recipe=(lambda it: rows_after(it[0], shift), [x])
    )


@converts("roll")
def _roll(call: Call, x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims and x.rank > 1:
        raise Unsupported("rolls a flattened tensor; give its `dims`")
    for shift, axis in zip(fixed(shifts), map(x.axis, dims or [0]), strict=True):
        if axis in x.rows and x.dims[axis] == 1:
            x = rows_after(x, -shift)
        else:
            x = take(x, axis, [(it - shift) % x.dims[axis] for it in range(x.dims[axis])])
    return x


@converts(
    "full_like",
    "empty_like",
    "zeros_like",
    "ones_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
)
def _like(call: Call, x: Any, fill_value: Any = None, **_: Any) -> Known:
    fills = both(int("ones" in call.name) if fill_value is None else fill_value)
    return Known(
        *(
            torch.full(it.shape, fill, dtype=it.dtype)
            for it, fill in zip(call.results, fills, strict=True)
        )
    )
