"""Sums, extremes, sorts and softmaxes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep._torch import patterns
from lockstep._torch.arithmetic import power
from lockstep._torch.graph import Unsupported
from lockstep._torch.indexing import first_largest, take_along
from lockstep._torch.registry import Call, converts, fixed
from lockstep._torch.values import (
    Kind,
    Value,
    Whose,
    apply,
    concat,
    constant,
    count,
    largest,
    mean,
    part,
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

# Each element of a sort is compared with all others.
_LONGEST_SORT = 1024
# So few are found one by one.
_FEW = 8


def _axes(x: Value, dim: Any) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim
    return sorted(map(x.axis, given)) if given and x.rank else list(range(x.rank))


@converts("sum", "mean")
def _sum(call: Call, x: Value, dim: Any = None, **_: Any) -> Value:
    x = to_kind(x, call.kind)
    return call.shaped((total if call.name == "sum" else mean)(x, _axes(x, dim)))


@converts("any")
def _any(call: Call, x: Value, dim: Any = None, **_: Any) -> Value:
    return call.shaped(total(to_kind(to_kind(x, Kind.BOOL), Kind.FLOAT), _axes(x, dim)) > 0)


@converts("var", "std")
def _spread(
    call: Call,
    x: Value,
    dim: Any = None,
    correction: float | None = None,
    unbiased: bool = True,
    **_: Any,
) -> Value:
    axes = _axes(x, dim)
    squares = total(power(x - mean(x, axes), 2), axes)
    variance = squares / (count(x, axes) - (int(unbiased) if correction is None else correction))
    if call.name == "var":
        return call.shaped(variance)
    # PyTorch gives equal values no gradient, where the root's would be infinite.
    root = where(variance > 0, variance, 1).then("sqrt")
    return call.shaped(where(variance > 0, root, variance * 0))


@converts("prod")
def _product(call: Call, x: Value, dim: Any = None, **_: Any) -> Value:
    """In pairs, since dividing the product by a factor gives no gradient where that is 0."""
    x = to_kind(x, call.kind)
    within_rows(x, *_axes(x, dim))
    for axis in _axes(x, dim):
        while (size := x.dims[axis]) > 1:
            pairs = part(x, axis, 0, size // 2) * part(x, axis, size // 2, size // 2 * 2)
            x = concat([pairs, part(x, axis, size - 1, size)], axis) if size % 2 else pairs
    return call.shaped(x)


def _maximum(x: Value, axes: list[int]) -> Value:
    """Equal values share the gradient."""
    top = largest(x, axes)
    if x.kind is not Kind.FLOAT:
        return top
    is_top = x.equals(top)
    change = where(is_top * x.then("is_finite"), x - x.then("stop_gradient"), 0)
    return top + total(change, axes) / apply("max", total(to_kind(is_top, Kind.FLOAT), axes), 1)


def _oriented(call: Call, x: Value) -> Value:
    """So that the wanted values are the largest."""
    x = to_kind(x, Kind.INT) if x.kind is Kind.INT else x
    return -x if "min" in call.name else x


@converts("amax", "amin")
def _amax(call: Call, x: Value, dim: Any = None, **_: Any) -> Value:
    return call.shaped(_oriented(call, _maximum(_oriented(call, x), _axes(x, dim))))


@converts("max", "min")
def _max(call: Call, x: Value, dim: int | None = None, **_: Any) -> Any:
    if dim is None:
        return _amax(call, x)
    place = first_largest(_oriented(call, x), x.axis(dim))
    return [call.shaped(it) for it in (take_along(x, x.axis(dim), place), to_kind(place, Kind.INT))]


@converts("argmax", "argmin")
def _argmax(call: Call, x: Value, dim: int | None, **_: Any) -> Value:
    if dim is None:
        within_rows(x, *range(x.rank))
        x, dim = with_dims(x, (math.prod(x.dims),), {}), 0
    return call.shaped(to_kind(first_largest(_oriented(call, x), x.axis(dim)), Kind.INT))


def _places_of_largest(x: Value, axis: int, wanted: int) -> Value:
    """Of equal values, the earlier comes first."""
    within_rows(x, axis)
    own = places(x, axis)
    if wanted <= _FEW:
        found, left = [], own > -1
        for _ in range(wanted):
            is_top = left * x.equals(largest(where(left, x, -math.inf), [axis]))
            found.append(-largest(where(is_top, -own, 1 - x.dims[axis]), [axis]))
            left = left * ~own.equals(found[-1])
        return concat(found, axis)
    if x.dims[axis] > _LONGEST_SORT:
        raise Unsupported(f"sorts over {_LONGEST_SORT} values")
    each, others = unsqueeze(x, axis + 1), unsqueeze(x, axis)
    is_earlier = unsqueeze(own, axis) < unsqueeze(own, axis + 1)
    ranks = total(
        to_kind((others > each) + others.equals(each) * is_earlier, Kind.FLOAT), [axis + 1]
    )
    numbers = constant(
        x.graph, np.arange(wanted).reshape(resized((1,) * each.rank, axis + 1, wanted))
    )
    return squeeze(total(where(ranks.equals(numbers), unsqueeze(own, axis + 1), 0), [axis]), [axis])


@converts("topk", "sort")
def _sort(call: Call, x: Value, dim: int, **others: Any) -> list[Value]:
    axis, keys = x.axis(dim), _oriented(call, x)
    descends = others.get("largest", others.get("descending"))
    order = _places_of_largest(
        keys if descends else -keys, axis, fixed(others.get("k", x.dims[axis]))
    )
    return [take_along(x, axis, order), to_kind(order, Kind.INT)]


@converts("cumsum", "cumprod")
def _running(call: Call, x: Value, dim: int, **_: Any) -> Value:
    """Each pass doubles how far back the results reach."""
    x, axis = to_kind(x, call.kind), x.axis(dim)
    within_rows(x, axis)
    is_sum, reach = call.name == "cumsum", 1
    while reach < x.dims[axis]:
        earlier = x.then("pad", [axis, reach, -reach], 0 if is_sum else 1)
        x, reach = x + earlier if is_sum else x * earlier, 2 * reach
    return x


@converts("linalg_vector_norm")
def _norm(call: Call, x: Value, ord: float, dim: Any, **_: Any) -> Value:
    axes = _axes(x, dim)
    if ord in (0, math.inf):
        nonzero = total(to_kind(~x.equals(0), Kind.FLOAT), axes)
        return call.shaped(_maximum(x.then("abs"), axes) if ord else nonzero)
    if ord < 1:
        # The gradient of such a power is infinite at 0, where PyTorch gives 0.
        terms = where(
            x.equals(0),
            0 if ord > 0 else math.inf,
            power(where(x.equals(0), 1, x.then("abs")), ord),
        )
        return call.shaped(
            -_maximum(-x.then("abs"), axes)
            if ord == -math.inf
            else power(total(terms, axes), 1 / ord)
        )
    sums = total(x * x if ord == 2 else power(x.then("abs"), ord), axes)
    # The norm of zeros has the gradient 0.
    return call.shaped(where(sums > 0, power(where(sums > 0, sums, 1), 1 / ord), sums * 0))


@converts("logsumexp")
def _log_sum_exp(call: Call, x: Value, dim: Any, **_: Any) -> Value:
    return call.shaped(patterns.log_sum_exp(x, _axes(x, dim)))


def softmax(x: Value, axis: int) -> Value:
    within_rows(x, axis)
    result = x.then("softmax", [axis])
    return patterns.activated(result, x, "softmax") if axis == x.rank - 1 else result


def safe_softmax(x: Value, axis: int) -> Value:
    """Zeros where all logits are masked."""
    is_empty = largest(x, [axis]).equals(-math.inf)
    return where(is_empty, 0, softmax(where(is_empty, 0, x), axis))


@converts("_softmax", "_safe_softmax", "_log_softmax")
def _softmax(call: Call, x: Value, dim: int, **_: Any) -> Value:
    if x.rank == 0:
        return call.shaped(_softmax(call, unsqueeze(x, 0), 0))
    axis = x.axis(dim)
    if x.is_partial or axis == x.rows_axis(Whose.OTHER):
        logs = replace(x - patterns.log_sum_exp(x, [axis]), is_partial=x.is_partial)
        return (
            logs
            if call.name == "_log_softmax"
            else replace(logs.then("exp"), is_partial=x.is_partial)
        )
    if call.name == "_log_softmax":
        within_rows(x, axis)
        return x.then("log_softmax", [axis])
    return (softmax if call.name == "_softmax" else safe_softmax)(x, axis)
