"""Finds attention, in-batch softmax and concatenation, however they are written.

Each op still adds its plain nodes, and leaves a note on its result. The op that completes a pattern
uses the fused form, and then no step needs the plain nodes.
"""

from dataclasses import dataclass, replace

import numpy as np

from lockstep._torch import values
from lockstep._torch.graph import Unsupported
from lockstep._torch.values import MIXES_ROWS, Value, Whose

# Shorter sequences are as fast with plain matmuls.
_LENGTHS = range(16, 16_385)
_WIDEST_HEAD = 128
# A logit this low has a weight of exactly 0.
_HIDDEN = -1e9
_LOWEST = -1e30


@dataclass(frozen=True)
class Scores:
    """The dot products of a row's queries and keys, on their way to attention's weights."""

    queries: Value
    keys: Value
    scale: float = 1
    causal: bool = False
    activation: str = ""
    # Multiplies the weights.
    factor: float = 1


@dataclass(frozen=True)
class Products:
    """The dot products of a row's queries with the keys of all rows, which are [count, width]."""

    queries: Value
    keys: Value
    bias: Value | None = None


def _attention(scores: Scores, of: Value) -> Value:
    nodes = [scores.queries.node, scores.keys.node, of.node]
    is_silu = scores.activation == "silu"
    node = of.graph.add("attention", nodes, [scores.causal, is_silu], scores.scale)
    # The primitive divides SiLU's weights by the length.
    factor = scores.factor * (of.dims[-2] if is_silu else 1)
    result = Value(of.graph, node, of.dims, rows=of.rows)
    return result if abs(factor - 1) < 1e-12 else result * factor


def _alike(a: Value, b: Value) -> bool:
    return a.dims == b.dims and a.rows == b.rows


def matmul(a: Value, b: Value) -> Value:
    if isinstance(a.note, Scores) and a.note.activation and _alike(a.note.keys, b):
        return _attention(a.note, b)
    result, keys = values.matmul(a, b), values.swap(b, -1, -2)
    if result.rows_axis(Whose.OTHER) == result.rank - 1 and b.rank == 2 and len(a.rows) == 1:
        return replace(result, note=Products(a, keys))
    is_in_row = len(a.rows) == 1 and max(a.rows) < a.rank - 2
    if is_in_row and _alike(a, keys) and a.dims[-2] in _LENGTHS and a.dims[-1] <= _WIDEST_HEAD:
        return replace(result, note=Scores(a, keys))
    return result


def transposed(x: Value) -> Value | None:
    """A matrix of products, with the keys as queries."""
    note = x.note
    if not isinstance(note, Products) or x.rank != 2 or note.bias is not None or x.is_partial:
        return None
    return matmul(note.keys, values.swap(note.queries, 0, 1))


def scaled(result: Value, x: Value, factor: Value) -> Value:
    """`result` is `x` times `factor`."""
    note = x.note
    if result.dims != x.dims or result.rows != x.rows:
        return result
    if isinstance(note, Scores) and factor.array is not None and factor.array.size == 1:
        number = float(factor.array.item())
        if note.activation:
            return replace(result, note=replace(note, factor=note.factor * number))
        return replace(
            result, note=replace(note, scale=note.scale * number) if number > 0 else None
        )
    if isinstance(note, Products) and np.prod(factor.dims) == 1 and not factor.rows:
        factor = values.with_dims(factor, (), {})
        bias = None if note.bias is None else note.bias * factor
        note = Products(note.queries * factor, note.keys, bias)
        return replace(result, note=note, is_partial=x.is_partial)
    return result


def _is_causal(seen: object, length: int) -> bool:
    mask = np.asarray(seen)
    return mask.shape[-2:] == (length, length) and bool((mask == np.tri(length, dtype=bool)).all())


def shifted(result: Value, x: Value, term: Value) -> Value:
    """`result` is `x` plus `term`."""
    note = x.note
    if result.dims != x.dims or result.rows != x.rows or x.is_partial:
        return result
    if isinstance(note, Scores) and not note.activation and term.array is not None:
        length = x.dims[-1]
        if _is_causal(term.array == 0, length) and _is_causal(term.array > _HIDDEN, length):
            return replace(result, note=replace(note, causal=True))
    is_of_keys = list(term.rows) == [term.rank - 1] and np.prod(term.dims[:-1]) == 1
    if isinstance(note, Products) and is_of_keys:
        bias = values.with_dims(term, (term.dims[-1], 1), {0: term.rows[term.rank - 1]})
        return replace(result, note=replace(note, bias=note.bias + bias if note.bias else bias))
    return result


def side_by_side(a: Value, b: Value) -> Value | None:
    """The sum of two padded tensors, if each has its values where the other has its zeros."""
    graph = a.graph
    pads = [graph.nodes[it.node] for it in (a, b)]
    if not _alike(a, b) or any(it.op != "pad" or it.number or min(it.integers) < 0 for it in pads):
        return None
    first, second = sorted(pads, key=lambda it: it.integers)
    (axis, before, room), (other_axis, start, after) = first.integers, second.integers
    if axis != other_axis or (gap := start + room - a.dims[axis]) < 0:
        return None
    pieces = [
        graph.add("pad", first.inputs, [axis, before, gap]),
        graph.add("pad", second.inputs, [axis, 0, after]),
    ]
    return Value(graph, graph.add("concat", pieces, [axis]), a.dims, a.kind, a.rows)


def masked(result: Value, condition: Value, a: Value, b: Value) -> Value:
    """`result` is `a` where the condition holds, and else `b`."""
    x, filler = (a, b) if isinstance(a.note, Scores) else (b, a)
    note = x.note
    if not isinstance(note, Scores) or condition.array is None or filler.array is None:
        return result
    hides = (filler.array <= _HIDDEN) if not note.activation else (filler.array == 0)
    seen = condition.array if x is a else ~condition.array
    if note.activation == "softmax" or not hides.all() or not _is_causal(seen, x.dims[-1]):
        return result
    return replace(result, note=replace(note, causal=True)) if _alike(result, x) else result


def activated(result: Value, x: Value, activation: str) -> Value:
    if not isinstance(x.note, Scores) or x.note.activation:
        return result
    return replace(result, note=replace(x.note, activation=activation))


def with_own_logits(pieces: list[Value], axis: int) -> Value | None:
    """A row's own logits, and then its products with all rows' keys."""
    *own, last = pieces
    if not own or not isinstance(last.note, Products) or axis != last.rank - 1 or last.is_partial:
        return None
    if any(axis in x.rows for x in own):
        return None
    return replace(values.concat(own, axis), note=last.note, is_partial=True)


def log_sum_exp(x: Value, axes: list[int]) -> Value:
    """The axes stay, with size 1."""
    note = x.note
    if not isinstance(note, Products) or axes != [x.rank - 1]:
        if x.is_partial:
            raise Unsupported(MIXES_ROWS)
        top = values.largest(x, axes)
        top = values.where(top.then("is_finite"), top, 0)
        return values.total((x - top).then("exp"), axes).then("log") + top
    graph = x.graph
    if note.bias is not None and graph.is_trained(note.bias.node):
        raise Unsupported("trains a bias of in-batch logits; make it one more element of the keys")
    own = replace(x, note=None, is_partial=False)
    own = log_sum_exp(own, axes) if x.is_partial else values.constant(graph, _LOWEST)
    bias = note.bias or values.constant(graph, 0.0)
    node = graph.add("log_sum_over_batch", [note.queries.node, note.keys.node, bias.node, own.node])
    return Value(graph, node, (*note.queries.dims[:-1], 1), rows=note.queries.rows)
