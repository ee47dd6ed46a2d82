"""Elementwise ops, and random numbers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep._torch import patterns
from lockstep._torch.graph import Unsupported
from lockstep._torch.registry import Call, converts, fixed
from lockstep._torch.values import (
    MIXES_ROWS,
    Dims,
    Kind,
    Rows,
    Value,
    apply,
    constant,
    expand,
    to_kind,
    truncated,
    unsqueeze,
    where,
)

# The members of an element of Value.origins, after the column and the position.
_MULTIPLIER, _OFFSET, _MODULUS = 2, 3, 4


def _rounded(x: Value) -> Value:
    """Halves go to the even number."""
    below = x.then("floor")
    is_odd = below - (below / 2).then("floor") * 2
    return below + where((x - below).equals(0.5), is_odd, to_kind(x - below > 0.5, Kind.FLOAT))


def _expm1(x: Value) -> Value:
    """Without the cancellation of exp(x) - 1."""
    return (x / 2).then("tanh") * (x.then("exp") + 1)


def _in_doubles(x: Value) -> Value:
    """Of the same kind. PyTorch rounds a Python number to float32 first."""
    if x.array is not None and x.kind is Kind.FLOAT:
        x = constant(x.graph, x.array.astype(np.float32)) if not x.rows else x
    return x.then("to_integers")


def _cosine(x: Value, phase: float) -> Value:
    """In floats, taking the phase off a large angle would round it."""
    turn, shift = (constant(x.graph, it, Kind.INT) for it in (2 * math.pi, phase))
    angle = _in_doubles(x) - shift
    return (angle - (angle / turn).then("floor") * turn).then("to_floats").then("cos")


def wrapped(x: Value, least: int, bits: int) -> Value:
    """As a narrow integer overflows. Ids of 32 bits stay ids, unless they are being hashed."""
    are_ids = bits == 32 and x.ids is not None and np.abs(x.ids[..., _MULTIPLIER]).max() < 2**16
    wide = to_kind(x, Kind.INT)
    span = 1 << bits
    result = wide - ((wide - least) / span).then("floor") * span
    return replace(result, origins=x.origins if are_ids else None)


_OF_ONE: dict[str, Callable[[Value], Value]] = {
    "ceil": lambda x: -(-x).then("floor"),
    "cosh": lambda x: (x.then("exp") + (-x).then("exp")) / 2,
    "exp2": lambda x: (x * math.log(2)).then("exp"),
    "expm1": _expm1,
    "log10": lambda x: x.then("log") / math.log(10),
    "log2": lambda x: _exact_log2(x),
    "reciprocal": lambda x: 1 / x,
    "round": _rounded,
    "rsqrt": lambda x: 1 / x.then("sqrt"),
    "sign": lambda x: to_kind(x > 0, x.kind) - to_kind(x < 0, x.kind),
    "cos": lambda x: _cosine(x, 0),
    "sin": lambda x: _cosine(x, math.pi / 2),
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "trunc": truncated,
}


def _exact_log2(x: Value) -> Value:
    """Models take its floor, so a power of 2 must give a whole number."""
    rough = x.then("log") / math.log(2)
    whole = (rough + 0.5).then("floor")
    is_power = apply("pow", 2.0, whole).equals(x)
    return rough + where(is_power, whole - rough, 0).then("stop_gradient")


@converts(*_OF_ONE)
def _derived(call: Call, x: Any) -> Value:
    return _OF_ONE[call.name](call.value(x, call.kind))


@converts("abs", "erf", "exp", "floor", "log", "log1p", "neg", "relu", "sigmoid", "sqrt", "tanh")
def _native(call: Call, x: Any) -> Value:
    return call.value(x, call.kind).then(call.name)


@converts("silu")
def _silu(call: Call, x: Value) -> Value:
    return patterns.activated(x.then("silu"), x, "silu")


@converts("gelu")
def _gelu(call: Call, x: Value, approximate: str) -> Value:
    if approximate == "none":
        return x.then("gelu")
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).then("tanh") + 1)


@converts("softplus")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    return where(x * beta > threshold, x, (x * beta).then("softplus") / beta)


@converts("leaky_relu")
def _leaky_relu(call: Call, x: Value, negative_slope: float) -> Value:
    return where(x > 0, x, x * negative_slope)


@converts("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return where(x > 0, x, _expm1(where(x > 0, 0, x) * input_scale) * alpha) * scale


@converts("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: float, max_val: float) -> Value:
    return where(x > min_val, where(x < max_val, x, max_val), min_val)


@converts("clamp", "clamp_min", "clamp_max")
def _clamp(call: Call, x: Any, min: Any = None, max: Any = None) -> Value:
    result = call.value(x, call.kind)
    if min is not None:
        result = where(result < (low := call.value(min, call.kind)), low, result)
    if max is not None:
        result = where(result > (high := call.value(max, call.kind)), high, result)
    return result


@converts("maximum", "minimum")
def _extreme(call: Call, x: Any, other: Any) -> Value:
    a, b = call.value(x, call.kind), call.value(other, call.kind)
    first, second = (a, b) if call.name == "maximum" else (b, a)
    # Equal values share the gradient.
    return where(a > b, first, where(a < b, second, a * 0.5 + b * 0.5))


def _with_ids(result: Value, x: Value, other: Value, member: int) -> Value:
    """Ids stay ids of their columns if they are multiplied, shifted or reduced by constants."""
    if x.ids is None or other.array is None or result.kind is not Kind.INT:
        return result
    ids = np.broadcast_to(x.ids, (*result.dims, x.ids.shape[-1])).copy()
    numbers = np.broadcast_to(other.array, result.dims).astype(np.int64)
    if ids[..., _MODULUS].any() or (member == _MODULUS and (numbers <= 0).any()):
        return result
    if member == _MULTIPLIER:
        ids[..., [_MULTIPLIER, _OFFSET]] *= numbers[..., None]
    else:
        ids[..., member] += numbers
    return replace(result, origins=ids)


def _signed(call: Call, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    result = x * factor
    return result if x.array is None else replace(result, array=x.array * factor)


@converts("add", "sub")
def _add(call: Call, x: Any, other: Any, alpha: float = 1) -> Value:
    a, b = call.value(x, call.kind), call.value(other, call.kind)
    if call.kind is Kind.BOOL:
        return apply("max", a, b)
    b = _signed(call, b, fixed(alpha))
    if call.name == "add" and (joined := patterns.side_by_side(a, b)):
        return joined
    result = a + b if call.name == "add" else a - b
    term = b if call.name == "add" else _signed(call, b, -1)
    if a.array is not None and call.name == "add":
        a, term = b, a
    return patterns.shifted(_with_ids(result, a, term, _OFFSET), a, term)


@converts("mul")
def _mul(call: Call, x: Any, other: Any) -> Value:
    a, b = call.value(x, call.kind), call.value(other, call.kind)
    result = a * b
    if a.array is not None or b.note is not None:
        a, b = b, a
    return patterns.scaled(_with_ids(result, a, b, _MULTIPLIER), a, b)


def _quotient(a: Value, b: Value, rounding: str) -> Value:
    exact = a / b
    result = exact.then("floor") if rounding == "floor" else truncated(exact)
    if a.kind is not Kind.INT or (b.array is not None and b.array.all()):
        return result
    return replace(result, node=a.graph.add("check_divisor", [result.node, b.equals(0).node]))


@converts("div", "floor_divide")
def _div(call: Call, x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    a, b = call.value(x, call.kind), call.value(other, call.kind)
    if rounding := "floor" if call.name == "floor_divide" else rounding_mode:
        if call.kind is Kind.FLOAT and rounding == "floor":
            return _quotient(_in_doubles(a), _in_doubles(b), rounding).then("to_floats")
        return _quotient(a, b, rounding)
    with np.errstate(divide="ignore"):
        inverse = replace(1 / b, array=None if b.array is None else 1 / b.array.astype(float))
    return patterns.scaled(a / b, a, inverse)


@converts("remainder", "fmod")
def _remainder(call: Call, x: Any, other: Any) -> Value:
    a, b = call.value(x, call.kind), call.value(other, call.kind)
    rounding = "trunc" if call.name == "fmod" else "floor"
    if call.kind is Kind.FLOAT:
        a, b = _in_doubles(a), _in_doubles(b)
        return (a - _quotient(a, b, rounding) * b).then("to_floats")
    result = a - _quotient(a, b, rounding) * b
    return _with_ids(result, a, b, _MODULUS) if rounding == "floor" else result


def power(x: Value, exponent: float) -> Value:
    if exponent == 0:
        return apply("pow", x.then("stop_gradient"), 0)
    if exponent == 0.5:
        return x.then("sqrt")
    if exponent in (1, 2, 3, 4):
        return x if exponent == 1 else power(x, exponent - 1) * x
    return apply("pow", x, exponent)


@converts("pow")
def _pow(call: Call, x: Any, exponent: Any) -> Value:
    base = call.value(x, call.kind)
    if isinstance(exponent, int | float):
        return power(base, exponent)
    # As in PyTorch, a base of 0 gives the exponent no gradient, and the other way round.
    raised = call.value(exponent, call.kind)
    return apply(
        "pow",
        where(raised.equals(0), base.then("stop_gradient"), base),
        where(base.equals(0), raised.then("stop_gradient"), raised),
    )


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: ~a.equals(b),
    "lt": lambda a, b: a < b,
    "gt": lambda a, b: a > b,
    "le": lambda a, b: apply("max", a < b, a.equals(b)),
    "ge": lambda a, b: apply("max", a > b, a.equals(b)),
}


@converts(*_COMPARISONS)
def _compare(call: Call, x: Any, other: Any) -> Value:
    return _COMPARISONS[call.name](call.value(x), call.value(other))


@converts(
    *(f"{kind}_{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor", "not"))
)
def _logical(call: Call, x: Any, other: Any = None) -> Value:
    if call.kind is not Kind.BOOL:
        raise Unsupported("works on the bits of integers")
    a, op = call.value(x, Kind.BOOL), call.name.partition("_")[2]
    if op == "not":
        return ~a
    b = call.value(other, Kind.BOOL)
    return ~a.equals(b) if op == "xor" else apply("min" if op == "and" else "max", a, b)


@converts("isnan")
def _isnan(call: Call, x: Value) -> Value:
    return ~x.equals(x)


@converts("isinf")
def _isinf(call: Call, x: Value) -> Value:
    return x.then("abs").equals(math.inf)


@converts("where")
def _where(call: Call, x: Any, self: Any, other: Any) -> Value:
    condition, a, b = call.value(x), call.value(self, call.kind), call.value(other, call.kind)
    result = patterns.masked(where(condition, a, b), condition, a, b)
    # A condition on the ids themselves may keep out those that their table lacks.
    columns = call.graph.named_by("column", call.graph.needed([condition.node]))
    if any(it.ids is not None and np.isin(it.ids[..., 0], columns).any() for it in (a, b)):
        return result
    return replace(
        result, recipe=(lambda it: where(unsqueeze(condition, condition.rank), *it), [a, b])
    )


@converts("_to_copy")
def _cast(call: Call, x: Value, **_: Any) -> Value:
    return x if x.kind is call.kind else to_kind(x, call.kind)


@converts("copy")
def _copy(call: Call, x: Any, src: Any, **_: Any) -> Value:
    return expand(call.value(src, call.kind), *call.shape)


@converts("stop_gradient")
def _stop_gradient(call: Call, x: Value) -> Value:
    return x.then("stop_gradient") if x.kind is Kind.FLOAT else x


def uniform(call: Call, dims: Dims, rows: dict[int, Rows]) -> Value:
    if len(rows) > 1:
        raise Unsupported(MIXES_ROWS)
    node = call.graph.add("random", [], [call.graph.new_salt(), bool(rows), *dims])
    return Value(call.graph, node, dims, rows=rows)


def _draw(call: Call, like: Any = None) -> Value:
    if isinstance(like, Value):
        return uniform(call, like.dims, {axis: Rows(it.outer) for axis, it in like.rows.items()})
    return uniform(call, call.shape.dims, dict.fromkeys(call.shape.row_axes, Rows()))


def dropout(call: Call, x: Value, rate: float) -> Value:
    if rate == 0:
        return x
    return where(_draw(call, x) < rate, 0, x * (1 / (1 - rate) if rate < 1 else 0))


@converts("native_dropout", is_random=True)
def _dropout(call: Call, x: Any, p: float, train: bool | None) -> list[Value]:
    return [dropout(call, call.value(x), 0 if train is False else p)]


@converts("rand", "rand_like", "uniform", is_random=True)
def _rand(call: Call, x: Any, to: float = 1, **others: Any) -> Value:
    low: float = others.get("from", 0)
    return _draw(call, x) * (to - low) + low


@converts("randn", "randn_like", "normal_functional", is_random=True)
def _randn(call: Call, x: Any, mean: float = 0, std: float = 1, **_: Any) -> Value:
    radius = (_draw(call, x).then("log") * -2).then("sqrt")
    return radius * (_draw(call, x) * (2 * math.pi)).then("cos") * std + mean


@converts("bernoulli", is_random=True)
def _bernoulli(call: Call, x: Any, p: Any = None, **_: Any) -> Value:
    return to_kind(_draw(call, x) < call.floats(x if p is None else p), call.kind)


@converts("randint", "randint_like", is_random=True)
def _randint(call: Call, x: Any, **others: Any) -> Value:
    bounds = [x] if call.name == "randint" else []
    bounds += [others[name] for name in ("low", "high") if name in others]
    low, high = fixed([0, *bounds][-2:])
    if high - low > 2**16:
        raise Unsupported("draws from over 65,536 integers; draw them into a column instead")
    drawn = apply("min", (_draw(call, x) * (high - low)).then("floor"), high - low - 1)
    return to_kind(drawn, call.kind) + int(low)
