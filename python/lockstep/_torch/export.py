"""Writes a module as a job."""

import contextlib
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from lockstep._errors import InputError
from lockstep._torch.conversion import Broken, Converted, Converter, changed_buffers
from lockstep._torch.graph import Graph, Json, Unsupported, as_json
from lockstep._torch.known import TRACED_ROWS
from lockstep._torch.registry import Context
from lockstep._torch.tracing import Function, batch_of, trace
from lockstep._torch.trial import try_eagerly
from lockstep._torch.values import MIXES_ROWS, Rows

_MOVES = ("reshape", "transpose", "expand", "slice", "take", "concat", "to_floats")
# Scores that are made of probabilities by these ops are taken to be probabilities.
_MIXES = (*_MOVES, "add", "sub", "mul", "div", "sum", "select", "matmul", "stop_gradient")
_MANY_ROWS = 1030
_HEADING = "# Written by lockstep.from_torch, with checksum {}.\n"


def _checked_example(example: Mapping[str, Any], labels: Sequence[str]) -> dict[str, Any]:
    batch = {}
    for name, it in example.items():
        try:
            batch[name] = torch.as_tensor(it).detach().cpu()
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{name!r} of `example` must be a tensor of numbers") from error
    if len({len(it) if it.dim() else 0 for it in batch.values()} - {0}) != 1 or any(
        it.numel() == 0 or it.dim() == 0 for it in batch.values()
    ):
        raise InputError("each tensor of `example` must have the same number of rows, on axis 0")
    for name in labels:
        if name not in batch or batch[name][0].numel() != 1:
            raise InputError(
                f"the label {name!r} must be in `example`, with one value for each row"
            )
    return {name: it.float() if it.is_floating_point() else it for name, it in batch.items()}


def _columns(example: Mapping[str, Any]) -> list[Json]:
    return [
        {
            "name": name,
            "length": it[0].numel(),
            "is_list": it.dim() > 1,
            "integers": not it.is_floating_point(),
        }
        for name, it in example.items()
    ]


def _stored(module: Any) -> tuple[list[Json], list[Any], dict[str, int]]:
    """The distinct tensors of the state_dict, their values, and the number of each name."""
    entries: list[Json] = []
    values, numbers = [], {}
    by_identity: dict[int, int] = {}
    for name, it in module.state_dict(keep_vars=True).items():
        if (
            not torch.is_tensor(it)
            or it.device.type != "cpu"
            or (it.is_floating_point() and it.dtype != torch.float32)
        ):
            raise InputError(
                f"{name} is not a float32 or integer tensor on the CPU; call module.float().cpu()"
            )
        if id(it) in by_identity:
            entries[by_identity[id(it)]]["other_name"].append(name)
        else:
            by_identity[id(it)] = len(entries)
            integers = not it.is_floating_point()
            entries.append(
                {
                    "name": name,
                    "dims": it.shape,
                    "integers": integers,
                    "trains": it.requires_grad,
                    "other_name": [],
                }
            )
            if not integers and not it.requires_grad and not it.isfinite().all():
                entries[-1]["fixed"] = True
            own = it.long() if integers else it.double() if "fixed" in entries[-1] else it
            values.append(own.detach().contiguous())
        numbers[name] = by_identity[id(it)]
    return entries, values, numbers


def _behind(graph: Graph, node: int, ops: Sequence[str]) -> list[int]:
    """The nodes that only these ops lead from, in order."""
    found, seen, waiting = [], set(), [node]
    while waiting:
        if (number := waiting.pop()) not in seen:
            seen.add(number)
            own = graph.nodes[number]
            waiting += reversed(own.inputs[own.op == "select" :]) if own.op in ops else []
            found += [] if own.op in ops else [number]
    return found


def _is_probability(graph: Graph, scores: int) -> bool:
    return all(
        graph.nodes[it].op in ("sigmoid", "softmax", "full")
        for it in _behind(graph, scores, _MIXES)
    )


def _training_scores(context: Context, labels: Sequence[str]) -> int | None:
    """What the loss compares with the labels, if it does so for each in turn."""
    graph, nodes = context.graph, []
    found: list[str] = []
    for predicted, target, _ in context.predictions:
        sources = _behind(graph, target.node, ("reshape", "concat", "to_floats"))
        names = [graph.columns[it]["name"] for it in graph.named_by("column", sources)]
        if (
            len(names) == len(sources) == math.prod(predicted.dims)
            and predicted.rows == {0: Rows()}
            and set(names) <= set(labels) - set(found)
        ):
            nodes.append(graph.add("reshape", [predicted.node], [len(names)]))
            found += names
    if not labels or set(found) != set(labels):
        return None
    return graph.add("take", [graph.add("concat", nodes, [0])], [0, *map(found.index, labels)])


def _regressed(context: Context) -> set[str]:
    """The columns that a squared error compares with something other than a probability."""
    graph = context.graph
    return {
        graph.columns[column]["name"]
        for predicted, target, is_regression in context.predictions
        if is_regression and not _is_probability(graph, predicted.node)
        for column in graph.named_by("column", _behind(graph, target.node, _MOVES))
    }


class _Conversion:
    def __init__(
        self,
        module: Any,
        example: Mapping[str, Any],
        traces: Mapping[bool, Any],
        live_padding: set[int],
    ) -> None:
        tensors, self.weights, numbers = _stored(module)
        self.graph = Graph(_columns(example), tensors)
        self.contexts = {it: Context(self.graph, self.weights, live_padding, []) for it in traces}
        self.steps: dict[bool, Converted] = {}
        self.faults: list[str] = []
        changed = {name for programs in traces.values() for name in changed_buffers(programs[0])}
        for training, programs in traces.items():
            try:
                converter = Converter(self.contexts[training], numbers, changed, *programs)
                self.steps[training] = converter.run()
            except Unsupported as error:
                self.faults.append(str(error))
        self.needed = self.graph.needed(
            node for it in self.steps.values() for node in (it.result.node, *it.writes.values())
        )
        self.faults += self.graph.faults(self.needed)
        if False in self.steps and self.steps[False].writes:
            self.faults.append("`score` changes the module's buffers, which only `loss` may do")
        is_paired = any(self.graph.nodes[it].op == "other_row" for it in self.needed)
        if not self.faults and is_paired:
            self.faults.append(f"the module {MIXES_ROWS}")

    def tables_with_live_padding(self) -> set[int]:
        """A padding row stays zeros only if all reads of its table skip that one row."""
        lookups = [self.graph.lookups[it] for it in self.graph.named_by("lookup", self.needed)]
        whole = set(self.graph.named_by("tensor", self.needed))
        paddings = {(it["table"], it["padding"]) for it in lookups}
        tables = [table for table, _ in paddings]
        return {
            table
            for table, padding in paddings
            if padding >= 0 and (table in whole or tables.count(table) > 1)
        }


def _faults_of_large_batches(
    module: Any,
    example: Mapping[str, Any],
    functions: Mapping[bool, Function],
    traces: Mapping[bool, Any],
) -> list[str]:
    """Small traces do not show what a module does only with many rows, or an even number of them.

    A module may have a largest batch size, so it need not work with this one.
    """
    batch, pairs = batch_of(example, _MANY_ROWS), {}
    for trains, function in functions.items():
        with contextlib.suppress(Unsupported):
            pairs[trains] = [traces[trains][0], trace(module, function, batch, trains)]
    before = TRACED_ROWS.set((TRACED_ROWS.get()[0], _MANY_ROWS))
    try:
        return [
            it for it in _Conversion(module, example, pairs, set()).faults if MIXES_ROWS not in it
        ]
    finally:
        TRACED_ROWS.reset(before)


def _job_text(
    example: Mapping[str, Any], labels: Sequence[str], values: set[str], are_logits: bool
) -> str:
    lines = ["data {", '  # train: "train.csv"']
    for name in labels:
        is_binary = name not in values and ((example[name] >= 0) & (example[name] <= 1)).all()
        numeric = "" if is_binary else " numeric: true"
        lines.append(f"  label {{ name: {json.dumps(name, ensure_ascii=False)}{numeric} }}")
    logits = " scores_are_logits: true" if are_logits and labels else ""
    lines += [
        "  batch_size: 512",
        "}",
        f'torch {{ program: "graph.json" params: "params.safetensors"{logits} }}',
    ]
    return "\n".join([*lines, "optimizer { adam { learning_rate: 0.001 } }", ""])


def _with_heading(job: str) -> str:
    return _HEADING.format(hashlib.sha256(job.encode()).hexdigest()[:16]) + job


def _write(folder: Path, graph: Json, weights: Sequence[Any], job: str) -> Path:
    digest = hashlib.sha256()
    for entry, it in zip(graph["tensor"], weights, strict=True):
        digest.update(it.numpy().reshape(-1).data)
        if it.dtype == torch.float32 and it.numel() > 0:
            deviation, mean = (as_json(it.item()) for it in torch.std_mean(it, correction=0))
            entry |= {"mean": mean, "deviation": deviation}
    folder.mkdir(parents=True, exist_ok=True)
    named = {it["name"]: values for it, values in zip(graph["tensor"], weights, strict=True)}
    save_file(named, folder / "params.safetensors")
    text = json.dumps(graph | {"weights_checksum": digest.hexdigest()}, separators=(",", ":"))
    (folder / "graph.json").write_text(text + "\n")
    path = folder / "job.pbtxt"
    # A job that somebody has edited stays.
    before = path.read_text(encoding="utf-8", errors="replace") if path.exists() else None
    if before is None or before == _with_heading(before.partition("\n")[2]):
        path.write_text(_with_heading(job), encoding="utf-8")
    return path


def write_job(
    module: Any,
    example: Mapping[str, Any],
    loss: Function,
    score: Function,
    labels: Sequence[str],
    folder: Path,
) -> Path:
    example = _checked_example(example, labels)
    _stored(module)
    batches = [batch_of(example, rows) for rows in TRACED_ROWS.get()]
    faults, can_trace = try_eagerly(module, batches[0], loss, score)
    functions, traces = {True: loss, False: score}, {}
    for trains, function in functions.items() if can_trace else ():
        try:
            traces[trains] = [trace(module, function, batch, trains) for batch in batches]
        except Unsupported as error:
            faults.append(str(error))
    done = _Conversion(module, example, traces, set())
    if live_padding := done.tables_with_live_padding():
        done = _Conversion(module, example, traces, live_padding)
    faults = faults + done.faults or _faults_of_large_batches(module, example, functions, traces)
    if faults := list(dict.fromkeys(faults)):
        raise InputError("\n  ".join(["the module cannot be imported:", *faults]))
    training, scores = done.steps[True], done.steps[False].result
    if (
        isinstance(scores, Broken)
        or scores.is_partial
        or list(scores.rows) != [0]
        or scores.rows[0].outer > 1
    ):
        raise InputError("`score` must give as many values for each row, whatever the batch size")
    results = {"loss": training.result.node}
    if (predicted := _training_scores(done.contexts[True], labels)) is not None:
        results["scores"] = predicted
    steps = {"training": (results, training.writes), "scoring": ({"scores": scores.node}, {})}
    job = _job_text(
        example,
        labels,
        _regressed(done.contexts[True]),
        not _is_probability(done.graph, scores.node),
    )
    try:
        return _write(folder, done.graph.to_json(steps), done.weights, job)
    except OSError as error:
        raise InputError(f"cannot write the job to {folder}: {error.strerror}") from error
