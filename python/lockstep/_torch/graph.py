"""The graph file as it is built. proto/torch_graph.proto is its format."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

FORMAT = 1
Json = dict[str, Any]
Item = TypeVar("Item")
# Their results are floats, however large the integers that they read.
_ENDS_OF_INTEGERS = ("to_floats", "less", "equal")


class Unsupported(Exception):
    """What the module does has no exact form in Lockstep. The text says why."""


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[int, ...] = ()
    integers: tuple[int, ...] = ()
    number: float = 0


def number_in(entries: list[Item], entry: Item) -> int:
    if entry not in entries:
        entries.append(entry)
    return entries.index(entry)


def as_json(number: float) -> float | str:
    """Protobuf's JSON has the numbers that are not finite as strings."""
    if not math.isfinite(number):
        return json.dumps(number)
    return int(number) if number % 1 == 0 and abs(number) < 2**53 else number


class Graph:
    """The nodes of both steps. Equal nodes are one, and each step writes only those it needs."""

    def __init__(self, columns: list[Json], tensors: list[Json]) -> None:
        self.columns = columns
        self.tensors = tensors
        self.constants: list[Json] = []
        self.lookups: list[Json] = []
        self.nodes: list[Node] = []
        # The line of the user's Python that is being converted.
        self.source = ""
        # For each node of the op "obstacle", what is wrong. It matters only if a step needs it.
        self.obstacles: list[str] = []
        self._sources: list[str] = []
        self._numbers: dict[tuple[Node, float], int] = {}
        self._draws = 0

    def add(
        self, op: str, inputs: Iterable[int] = (), integers: Iterable[int] = (), number: float = 0
    ) -> int:
        node = Node(op, tuple(inputs), tuple(map(int, integers)), float(number))
        key = (node, math.copysign(1, number))
        if key not in self._numbers:
            self._numbers[key] = len(self.nodes)
            self.nodes.append(node)
            self._sources.append(self.source)
        return self._numbers[key]

    def obstacle(self, reason: str, inputs: Iterable[int] = ()) -> int:
        return self.add("obstacle", inputs, [number_in(self.obstacles, f"{self.source}: {reason}")])

    def new_salt(self) -> int:
        self._draws += 1
        return self._draws

    def needed(self, ends: Iterable[int], stops: Sequence[str] = ()) -> list[int]:
        """In order. It does not look behind the ops that `stops` names."""
        found, waiting = set(), list(ends)
        while waiting:
            if (number := waiting.pop()) not in found:
                found.add(number)
                waiting += [] if self.nodes[number].op in stops else self.nodes[number].inputs
        return sorted(found)

    def named_by(self, op: str, numbers: Iterable[int]) -> list[int]:
        """The first integer of each of these nodes that has that op."""
        return [self.nodes[it].integers[0] for it in numbers if self.nodes[it].op == op]

    def is_trained(self, number: int) -> bool:
        """Whether a gradient would go from that node to a parameter."""
        needed = self.needed([number], ["stop_gradient", "less", "equal"])
        tables = [self.lookups[it]["table"] for it in self.named_by("lookup", needed)]
        return any(self.tensors[it]["trains"] for it in tables + self.named_by("tensor", needed))

    def with_rows_apart(self, end: int, shift: int) -> int:
        """A value of pairs of rows, for the pairs whose second row is `shift` after the first."""
        copies: dict[int, int] = {}
        for number in self.needed([end]):
            node = self.nodes[number]
            inputs = [copies[it] for it in node.inputs]
            if node.op != "other_row":
                copies[number] = self.add(node.op, inputs, node.integers, node.number)
            else:
                copies[number] = self.add("roll_rows", inputs, [shift]) if shift else inputs[0]
        return copies[end]

    def faults(self, ends: Iterable[int]) -> list[str]:
        needed = self.needed(ends)
        return [self.obstacles[it] for it in self.named_by("obstacle", needed)]

    def to_json(self, steps: Mapping[str, tuple[Mapping[str, int], Mapping[int, int]]]) -> Json:
        """Each step has its results by name, and the next values of buffers."""
        sources: list[str] = []
        constants: list[int] = []
        whole: Json = {"format": FORMAT, "column": self.columns, "tensor": self.tensors}
        for name, (results, writes) in steps.items():
            needed = self.needed([*results.values(), *writes.values()])
            self._mark_exact_columns(needed)
            places = {number: place for place, number in enumerate(needed)}
            step: Json = {key: places[number] for key, number in results.items()}
            step["write"] = [{"tensor": it, "node": places[node]} for it, node in writes.items()]
            step["node"] = []
            for number in needed:
                node = self.nodes[number]
                if node.op == "constant":
                    node = replace(node, integers=(number_in(constants, node.integers[0]),))
                fields = {
                    "op": node.op,
                    "input": [places[it] for it in node.inputs],
                    "integer": node.integers,
                    "number": as_json(node.number),
                    "source": number_in(sources, self._sources[number]),
                }
                step["node"].append({key: value for key, value in fields.items() if value})
            whole[name] = step
        used = [self.constants[it] for it in constants]
        return whole | {"constant": used, "lookup": self.lookups, "source": sources}

    def _mark_exact_columns(self, needed: list[int]) -> None:
        widened = (it for it in needed if self.nodes[it].op == "to_integers")
        for column in self.named_by("column", self.needed(widened, _ENDS_OF_INTEGERS)):
            self.columns[column]["exact"] = self.columns[column]["integers"]
