"""Turns the two traces of one function into nodes of the graph."""

import importlib
import inspect
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind

from lockstep._torch.arithmetic import wrapped
from lockstep._torch.graph import Unsupported
from lockstep._torch.known import Known, both, kind_of, shape_of, value_of
from lockstep._torch.registry import CONVERTERS, RANDOM_OPS, Call, Context
from lockstep._torch.tracing import PREFIX
from lockstep._torch.values import MIXES_ROWS, Kind, Rows, Value

for _name in ("indexing", "layers", "layout", "reductions"):
    importlib.import_module(f"lockstep._torch.{_name}")

# The ops that know of Value.is_partial.
_OF_PARTIAL = {"_log_softmax", "_softmax", "_to_copy", "alias", "clone", "div", "gather"}
_OF_PARTIAL |= {"logsumexp", "mul", "select", "slice"}
_MAY_OVERFLOW = {"_to_copy", "add", "mul", "neg", "pow", "sub"}


@dataclass
class Broken:
    """The result of an op that failed, if not even its shape can be followed."""

    node: int


@dataclass
class Converted:
    result: Value | Broken
    # For each buffer that the function changes, by its number, the node of its next value.
    writes: dict[int, int]


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from _leaves(item)
    else:
        yield argument


def _in_trace(argument: Any, trace: int) -> Any:
    if isinstance(argument, dict):
        return {name: _in_trace(it, trace) for name, it in argument.items()}
    if isinstance(argument, list):
        return [_in_trace(it, trace) for it in argument]
    return both(argument)[trace]


def _by_name(op: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    named = {}
    for place, it in enumerate(op._schema.arguments):
        given = args[place] if place < len(args) else kwargs.get(it.name, it.default_value)
        named[it.name if place else "x"] = given
    return named


def changed_buffers(program: Any) -> set[str]:
    specs = program.graph_signature.output_specs
    return {it.target for it in specs if it.kind is OutputKind.BUFFER_MUTATION}


class Converter:
    def __init__(
        self,
        context: Context,
        numbers: Mapping[str, int],
        changed: set[str],
        first: Any,
        second: Any,
    ) -> None:
        """`numbers` has each name of the state_dict, and `changed` those that training changes."""
        self.context = context
        self.graph = context.graph
        self.numbers = numbers
        self.changed = changed
        self.programs = (first, second)
        self.results: dict[Any, Any] = {}

    def run(self) -> Converted:
        first, second = (list(it.graph.nodes) for it in self.programs)
        if [it.target for it in first if it.op == "call_function"] != [
            it.target for it in second if it.op == "call_function"
        ]:
            raise Unsupported(
                "the module runs other ops for other batch sizes, as a split of the rows does"
            )
        self._add_inputs(first, second)
        for node, twin in zip(first, second, strict=True):
            if node.op == "call_function":
                self.graph.source = node.meta.get("custom", {}).get("line", self.graph.source)
                self.results[node] = self._result_of(node, twin)
        return self._outputs(self._argument(first[-1].args[0], second[-1].args[0]))

    def _add_inputs(self, first: list[Any], second: list[Any]) -> None:
        signature = self.programs[0].graph_signature
        columns = iter(range(len(self.graph.columns)))
        twins = self.programs[1].graph_signature.input_specs
        for node, twin, spec, other in zip(
            first, second, signature.input_specs, twins, strict=False
        ):
            number = self.numbers.get((spec.target or "").removeprefix(PREFIX))
            if spec.kind is InputKind.USER_INPUT:
                self.results[node] = self._column(next(columns), node.meta["val"], twin.meta["val"])
            elif number is not None and (
                spec.target in self.changed or self.context.weights[number].dtype == torch.float32
            ):
                like = node.meta["val"]
                self.results[node] = Value(
                    self.graph,
                    self.graph.add("tensor", [], [number]),
                    tuple(like.shape),
                    kind_of(like.dtype),
                )
            else:
                stores = [{**it.state_dict, **it.constants} for it in self.programs]
                self.results[node] = Known(stores[0][spec.target], stores[1][other.target])

    def _column(self, number: int, first: Any, second: Any) -> Value:
        dims, kind = shape_of(first.shape, second.shape).dims, kind_of(first.dtype)
        length = self.graph.columns[number]["length"]
        ids = np.array([[number, at, 1, 0, 0] for at in range(length)]).reshape(*dims, -1)
        node = self.graph.add("reshape", [self.graph.add("column", [], [number])], dims)
        value = Value(self.graph, node, dims, kind, {0: Rows()}, origins=ids)
        return ~value.equals(0) if kind is Kind.BOOL else value

    def _argument(self, first: Any, second: Any) -> Any:
        if isinstance(first, torch.fx.Node):
            return self.results.get(first)
        if isinstance(first, list | tuple):
            return [self._argument(*it) for it in zip(first, second, strict=True)]
        if isinstance(first, dict):
            return {name: self._argument(first[name], second[name]) for name in first}
        return first if first == second or first != first else Known(first, second)

    def _result_of(self, node: Any, twin: Any) -> Any:
        args, kwargs = (
            self._argument(node.args, twin.args),
            self._argument(node.kwargs, twin.kwargs),
        )
        likes = Known(node.meta.get("val"), twin.meta.get("val"))
        name = getattr(node.target, "__name__", "").partition(".")[0]
        inputs = [it for it in _leaves([args, kwargs]) if isinstance(it, Value | Broken)]
        if name.startswith(("_assert", "sym_constrain")):
            return None
        if node.target is operator.getitem and not isinstance(args[0], Broken):
            if args[1] < len(args[0]) and args[0][args[1]] is not None:
                return args[0][args[1]]
            return self._obstacle(
                "uses a result of an op that Lockstep does not give", inputs, likes
            )
        if not inputs and name not in RANDOM_OPS and not self._draws(node.target):
            results = [node.target(*_in_trace(args, it), **_in_trace(kwargs, it)) for it in (0, 1)]
            # Otherwise these hold whatever was in their memory.
            results = [it.zero_() for it in results] if name.startswith("empty") else results
            return (
                list(map(Known, *results))
                if isinstance(results[0], list | tuple)
                else Known(*results)
            )
        first = Known(*(it[0] if isinstance(it, list | tuple) else it for it in likes))
        if any(isinstance(it, Broken) for it in inputs) and (
            name in CONVERTERS or not hasattr(node.target, "_schema")
        ):
            return Broken(self.graph.add("broken", [it.node for it in inputs]))
        try:
            if name not in CONVERTERS or not hasattr(node.target, "_schema"):
                raise Unsupported("is not supported")
            if name not in _OF_PARTIAL and any(
                isinstance(it, Value) and it.is_partial for it in inputs
            ):
                raise Unsupported(MIXES_ROWS)
            return self._checked(
                Call(self.context, name, first), _by_name(node.target, args, kwargs)
            )
        except Unsupported as error:
            return self._obstacle(f"{name.strip('_')} {error}", inputs, likes)

    @staticmethod
    def _draws(op: Any) -> bool:
        return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())

    def _checked(self, call: Call, arguments: dict[str, Any]) -> Any:
        """A converter that has missed a case must not go unnoticed."""
        dtype = call.results.first.dtype
        if call.kind is Kind.FLOAT and dtype != torch.float32:
            raise Unsupported(
                f"computes in {dtype}. Use float32, and set strategy.precision in the job"
            )
        if not all(isinstance(it, int) for it in call.results.first.shape):
            shape_of(*(it.shape for it in call.results))
        converter = CONVERTERS[call.name]
        try:
            inspect.signature(converter).bind(call, **arguments)
        except TypeError:
            raise Unsupported("is not supported with these arguments") from None
        result = converter(call, **arguments)
        first = result[0] if isinstance(result, list) else result
        if isinstance(first, Value) and not first.is_partial:
            if (first.dims, tuple(sorted(first.rows))) != call.shape:
                raise Unsupported(MIXES_ROWS)
            if first.kind is not call.kind:
                result = replace(first, kind=call.kind)
            if call.kind is Kind.INT and dtype != torch.int64 and call.name in _MAY_OVERFLOW:
                return wrapped(result, torch.iinfo(dtype).min, torch.iinfo(dtype).bits)
        return result

    def _obstacle(self, reason: str, inputs: list[Any], likes: Known) -> Any:
        """Stands in for the result, so that the ops after it are tried too."""
        node = self.graph.obstacle(reason, [it.node for it in inputs])

        def stand_in(first: Any, second: Any) -> Any:
            if isinstance(first, list | tuple):
                return list(map(stand_in, first, second))
            try:
                dims, row_axes = shape_of(first.shape, second.shape)
            except (Unsupported, AttributeError):
                return Broken(node)
            rows = dict.fromkeys(row_axes, Rows())
            return (
                Value(self.graph, node, dims, kind_of(first.dtype), rows)
                if len(rows) < 2
                else Broken(node)
            )

        return stand_in(*likes)

    def _outputs(self, results: list[Any]) -> Converted:
        outputs, writes = [], {}
        for spec, result in zip(
            self.programs[0].graph_signature.output_specs, results, strict=True
        ):
            value = result if isinstance(result, Broken) else value_of(self.graph, result)
            name = (spec.target or "").removeprefix(PREFIX)
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs.append(value)
            elif (
                spec.kind is OutputKind.BUFFER_MUTATION
                and name in self.numbers
                and "fixed" not in self.graph.tensors[self.numbers[name]]
                and not getattr(value, "rows", None)
            ):
                writes[self.numbers[name]] = value.node
            elif spec.kind is not OutputKind.USER_INPUT_MUTATION:
                raise Unsupported(
                    f"the module changes {name} in place. Only finite buffers may change"
                )
        return Converted(outputs[0], writes)
