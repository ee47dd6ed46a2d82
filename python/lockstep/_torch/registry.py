"""The table of PyTorch's ops. Each file of ops adds its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lockstep._torch.graph import Graph, Unsupported
from lockstep._torch.known import Known, Shape, kind_of, shape_of, value_of
from lockstep._torch.values import Kind, Value, reshape, to_kind

Converter = Callable[..., Any]
Function = TypeVar("Function", bound=Converter)
# Each takes a Call and then the op's arguments by their names, the first of them as `x`.
CONVERTERS: dict[str, Converter] = {}
# Ops whose results are not known even if their arguments are.
RANDOM_OPS: set[str] = set()


def converts(*names: str, is_random: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, function))
        RANDOM_OPS.update(names if is_random else ())
        return function

    return register


@dataclass
class Context:
    """What the ops of one step share."""

    graph: Graph
    # The first values of the tensors.
    weights: Sequence[Any]
    # Tables whose padding row may change, so it must be read like any other.
    live_padding: set[int]
    # For each loss: its predictions, its targets, and whether it is a regression's.
    predictions: list[tuple[Value, Value, bool]]


@dataclass
class Call:
    context: Context
    name: str
    # The op's first result in each trace, without its values.
    results: Known

    @property
    def graph(self) -> Graph:
        return self.context.graph

    @property
    def shape(self) -> Shape:
        return shape_of(self.results.first.shape, self.results.second.shape)

    @property
    def kind(self) -> Kind:
        return kind_of(self.results.first.dtype)

    def value(self, argument: Any, kind: Kind | None = None) -> Value:
        value = value_of(self.graph, argument)
        return value if kind is None else to_kind(value, kind)

    def floats(self, argument: Any) -> Value:
        return self.value(argument, Kind.FLOAT)

    def shaped(self, x: Value) -> Value:
        """In the shape of the op's result."""
        return reshape(x, *self.shape)


def fixed(argument: Any) -> Any:
    """An argument that must be a plain Python value."""
    items = argument if isinstance(argument, list) else [argument]
    if any(isinstance(it, Known | Value) for it in items):
        raise Unsupported("has an argument that depends on the batch, and must be a constant")
    return argument
