"""Matmuls, attention, norms, convolutions and losses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep._torch import layout, patterns
from lockstep._torch.arithmetic import dropout
from lockstep._torch.graph import Unsupported
from lockstep._torch.indexing import first_largest, take_along
from lockstep._torch.reductions import safe_softmax, softmax
from lockstep._torch.registry import Call, converts
from lockstep._torch.values import (
    Kind,
    Value,
    apply,
    concat,
    constant,
    count,
    mean,
    part,
    squeeze,
    swap,
    total,
    unsqueeze,
    where,
    with_dims,
    within_rows,
)


def _product(call: Call, first: Any, second: Any) -> Value:
    if call.kind is not Kind.FLOAT:
        raise Unsupported("multiplies matrices of integers")
    a, b = call.value(first), call.value(second)
    left = unsqueeze(a, 0) if a.rank == 1 else a
    result = patterns.matmul(left, unsqueeze(b, 1) if b.rank == 1 else b)
    added = [result.rank - 2] * (a.rank == 1) + [result.rank - 1] * (b.rank == 1)
    return squeeze(result, added) if added else result


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else patterns.scaled(x * factor, x, constant(x.graph, factor))


def _shifted(x: Value, term: Value) -> Value:
    return patterns.shifted(x + term, x, term)


@converts("matmul", "mm", "bmm")
def _matmul(call: Call, x: Any, **second: Any) -> Value:
    return _product(call, x, *second.values())


@converts("addmm", "baddbmm")
def _add_product(call: Call, x: Any, beta: float, alpha: float, **factors: Any) -> Value:
    product = _scaled(_product(call, *factors.values()), alpha)
    return _shifted(product, _scaled(call.value(x), beta)) if beta else product


@converts("linear")
def _linear(call: Call, x: Any, weight: Any, bias: Any) -> Value:
    weight = call.value(weight)
    product = _product(call, x, swap(weight, 0, 1) if weight.rank == 2 else weight)
    return product if bias is None else _shifted(product, call.value(bias))


@converts("bilinear")
def _bilinear(call: Call, x: Any, input2: Any, weight: Value, bias: Any) -> Value:
    a, b = call.value(x), call.value(input2)
    pairs = unsqueeze(a, a.rank) * unsqueeze(b, b.rank - 1)
    flat = with_dims(pairs, (*a.dims[:-1], a.dims[-1] * b.dims[-1]), pairs.rows)
    return _linear(call, flat, with_dims(weight, (weight.dims[0], flat.dims[-1]), {}), bias)


@converts("scaled_dot_product_attention", is_random=True)
def _attention(
    call: Call,
    x: Any,
    key: Any,
    value: Any,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Value:
    queries, keys, values = map(call.value, (x, key, value))
    if enable_gqa:
        heads = [it * keys.dims[-3] // queries.dims[-3] for it in range(queries.dims[-3])]
        keys, values = (layout.take(it, it.rank - 3, heads) for it in (keys, values))
    scale = queries.dims[-1] ** -0.5 if scale is None else scale
    scores = _scaled(patterns.matmul(queries, swap(keys, -1, -2)), scale)
    mask = None if attn_mask is None else call.value(attn_mask)
    if is_causal:
        mask = constant(call.graph, np.tri(*scores.dims[-2:], dtype=bool), Kind.BOOL)
    hides_all = mask is not None
    if mask is not None and mask.kind is Kind.BOOL:
        hidden = constant(call.graph, -math.inf)
        scores = patterns.masked(where(mask, scores, hidden), mask, scores, hidden)
        hides_all = mask.array is None or not mask.array.any(-1).all()
    elif mask is not None:
        scores = _shifted(scores, mask)
        hides_all = mask.array is None or not (mask.array > -math.inf).any(-1).all()
    weights = (safe_softmax if hides_all else softmax)(scores, scores.rank - 1)
    return patterns.matmul(dropout(call, weights, dropout_p), values)


def _affine(call: Call, x: Value, weight: Any, bias: Any, after: int = 0) -> Value:
    """The weight and the bias line up with `x`, less its last `after` axes."""
    for op, operand in [("mul", weight), ("add", bias)]:
        if operand is not None:
            x = apply(op, x, _with_axes(call.value(operand), after))
    return x


def _with_axes(x: Value, added: int) -> Value:
    return with_dims(x, (*x.dims, *[1] * added), x.rows)


@converts("layer_norm")
def _layer_norm(
    call: Call, x: Any, normalized_shape: list[int], weight: Any, bias: Any, eps: float, **_: Any
) -> Value:
    x = call.value(x)
    first = x.rank - len(normalized_shape)
    within_rows(x, *range(first, x.rank))
    return _affine(call, x.then("layer_norm", [first], eps), weight, bias)


@converts("native_group_norm")
def _group_norm(
    call: Call, x: Value, weight: Any, bias: Any, group: int, eps: float, **_: Any
) -> list[Value]:
    within_rows(x, *range(1, x.rank))
    groups = with_dims(x, (x.dims[0], group, math.prod(x.dims[1:]) // group), x.rows)
    normalized = with_dims(groups.then("layer_norm", [2], eps), x.dims, x.rows)
    return [_affine(call, normalized, weight, bias, x.rank - 2)]


@converts(*(f"_native_batch_norm_legit{it}" for it in ("", "_functional", "_no_training")))
def _batch_norm(
    call: Call,
    x: Any,
    weight: Any,
    bias: Any,
    momentum: float,
    eps: float,
    training: bool = False,
    running_mean: Any = None,
    running_var: Any = None,
) -> list[Value | None]:
    x = call.value(x)
    axes = [axis for axis in range(x.rank) if axis != 1]
    running = [call.value(it) for it in (running_mean, running_var) if it is not None]
    if training:
        center = mean(x, axes)
        variance = mean((x - center) * (x - center), axes)
        # PyTorch refuses a batch of one value. Here it only adds nothing to the running variance.
        unbiased = variance * count(x, axes) / apply("max", count(x, axes) - 1, 1)
        running = [
            before * (1 - momentum) + squeeze(now, axes).then("stop_gradient") * momentum
            for before, now in zip(running, (center, unbiased), strict=False)
        ]
    else:
        center, variance = (_with_axes(it, x.rank - 2) for it in running)
    normalized = (x - center) * (1 / (variance + eps).then("sqrt"))
    return [_affine(call, normalized, weight, bias, x.rank - 2), None, None, *running]


def _each(numbers: Sequence[int], count: int) -> list[int]:
    return list(numbers) * (count // len(numbers))


@converts("convolution")
def _convolution(
    call: Call,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    groups: int,
    **_: Any,
) -> Value:
    x, weight = call.value(x), call.value(weight)
    if transposed or weight.rows:
        raise Unsupported("is transposed, or has weights for each row")
    within_rows(x, *range(1, x.rank))
    space = x.rank - 2
    padding = _each(padding, space)
    windows = zip(
        weight.dims[2:], _each(stride, space), _each(dilation, space), padding, padding, strict=True
    )
    node = call.graph.add("convolution", [x.node, weight.node], [groups, *sum(windows, ())])
    return _affine(call, Value(call.graph, node, call.shape.dims, rows=x.rows), None, bias, space)


def _pool(
    call: Call,
    x: Value,
    is_max: bool,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Value:
    """The padding after an axis is what gives the op's result its size."""
    space = int(call.name.split("pool")[1][0])
    within_rows(x, *range(x.rank - space, x.rank))
    numbers, dims = [int(is_max)], (*x.dims[:-space], *call.shape.dims[-space:])
    each = (_each(it, space) for it in (size, stride or size, dilation, padding))
    for axis, (taps, step, spread, before) in enumerate(zip(*each, strict=True), -space):
        reach = (dims[axis] - 1) * step + (taps - 1) * spread + 1
        numbers += [taps, step, spread, before, max(reach - before - x.dims[axis], 0)]
    return x.then("pool", numbers, dims=dims)


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    call: Call,
    x: Value,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    **_: Any,
) -> list[Value]:
    return [_pool(call, x, True, kernel_size, stride, padding, dilation)]


@converts("avg_pool2d", "avg_pool3d")
def _average_pool(
    call: Call,
    x: Value,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    count_include_pad: bool,
    divisor_override: int | None,
    **_: Any,
) -> Value:
    sums = _pool(call, x, False, kernel_size, stride, padding, [1])
    space = int(call.name[-2])
    counts = np.ones(())
    each = (_each(it, space) for it in (kernel_size, stride or kernel_size, padding))
    for axis, (taps, step, pad) in enumerate(zip(*each, strict=True), -space):
        starts = np.arange(sums.dims[axis]) * step - pad
        edge = pad if count_include_pad else 0
        counts = np.multiply.outer(
            counts, np.minimum(starts + taps, x.dims[axis] + edge) - np.maximum(starts, -edge)
        )
    return sums / (divisor_override or constant(call.graph, counts))


@converts("_adaptive_avg_pool2d", "adaptive_max_pool2d")
def _adaptive_pool(call: Call, x: Value, output_size: list[int]) -> Any:
    is_max = "max" in call.name
    for axis, wanted in reversed(list(enumerate(output_size, x.rank - 2))):
        within_rows(x, axis)
        size, pieces = x.dims[axis], []
        for place in range(wanted):
            window = part(x, axis, place * size // wanted, -((-1 - place) * size // wanted))
            pieces.append(
                take_along(window, axis, first_largest(window, axis))
                if is_max
                else mean(window, [axis])
            )
        x = concat(pieces, axis)
    return [x] if is_max else x


def _reduced(call: Call, losses: Value, weight: Any, reduction: int) -> Value:
    if weight is not None:
        losses = losses * call.value(weight)
    reduce = [None, mean, total][reduction]
    return call.shaped(reduce(losses, range(losses.rank))) if reduce else losses


@converts("binary_cross_entropy")
def _probability_loss(call: Call, x: Value, target: Any, weight: Any, reduction: int) -> Value:
    target = call.floats(target)
    if call.graph.is_trained(target.node):
        raise Unsupported("has a target that trains; detach it")
    call.context.predictions.append((x, target, False))
    return _reduced(call, apply("probability_loss", x, target), weight, reduction)


@converts("binary_cross_entropy_with_logits")
def _logit_loss(
    call: Call, x: Any, target: Any, weight: Any, pos_weight: Any, reduction: int
) -> Value:
    x, target = call.value(x), call.floats(target)
    call.context.predictions.append((x.then("sigmoid"), target, False))
    losses = apply("logit_loss", x, target)
    if pos_weight is not None:
        losses = losses + (call.floats(pos_weight) - 1) * target * (-x).then("softplus")
    return _reduced(call, losses, weight, reduction)


@converts("mse_loss")
def _squared_error(call: Call, x: Any, target: Any, reduction: int) -> Value:
    x, target = call.floats(x), call.floats(target)
    call.context.predictions.append((x, target, True))
    return _reduced(call, (x - target) * (x - target), None, reduction)
