"""Traces a function of the module with torch.export, into ops that change nothing in place."""

import contextlib
import copy
import functools
import io
import linecache
import logging
import operator
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback
from torch.utils._pytree import tree_map_only

from lockstep._errors import InputError
from lockstep._torch.graph import Unsupported

Function = Callable[[Any, dict[str, Any]], Any]
# Names in the traced module begin so.
PREFIX = "module."
_LIBRARIES = tuple(Path(it).parent for it in (torch.__file__, __file__))
# These stay whole. Their parts would be slower, or have other gradients at their kinks.
_KEPT = (
    "bilinear binary_cross_entropy binary_cross_entropy_with_logits bucketize clamp_max clamp_min "
    "elu embedding_bag floor_divide layer_norm linalg_vector_norm linear logsumexp matmul mse_loss "
    "roll scaled_dot_product_attention select_scatter silu softplus std"
)


@torch.library.custom_op("lockstep::stop_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


_stop_gradient.register_fake(torch.clone)


def _without_gradient(x: Any) -> Any:
    return x.detach() if x.requires_grad else x


@functools.cache
def _is_of_a_library(file: str) -> bool:
    return file == contextlib.__file__ or any(map(Path(file).is_relative_to, _LIBRARIES))


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first frame that is neither PyTorch's nor ours."""
    for frame, line in frames:
        name = frame.f_code.co_filename
        if not _is_of_a_library(name):
            code = linecache.getline(name, line).strip()
            return f"{Path(name).name}:{line}" + (f" ({code[:80]})" if code else "")
    return "the module"


class _Lines(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes the user's line on each node. PyTorch's own note lacks the frames of functions."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.data.__get__:
            function = torch.Tensor.detach
        with fx_traceback.annotate({"line": users_line(traceback.walk_stack(sys._getframe()))}):
            # Within autocast, torch.export forgets no_grad().
            if not torch.is_grad_enabled() and getattr(function, "__name__", "") != "__get__":
                args, kwargs = tree_map_only(torch.Tensor, _without_gradient, (args, kwargs))
            return function(*args, **(kwargs or {}))


class _Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, function: Function) -> None:
        super().__init__()
        self.module = module
        self.function = (function,)

    def forward(self, batch: dict[str, Any]) -> Any:
        with _Lines():
            return self.function[0](self.module, batch)


def working_copy(module: Any, training: bool) -> Any:
    """Shares only the parameters' memory. A part that the user has put in eval mode stays so."""
    shared = {id(it): torch.nn.Parameter(it.data, it.requires_grad) for it in module.parameters()}
    # Results of earlier calls cannot be copied with their gradients.
    kept = (it for part in module.modules() for it in vars(part).values() if torch.is_tensor(it))
    shared |= {id(it): it.detach() for it in kept if not it.is_leaf}
    try:
        own = copy.deepcopy(module, shared)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"the module cannot be copied: {error}") from error
    return own if training and module.training else own.train(training)


def batch_of(example: Mapping[str, Any], rows: int) -> dict[str, Any]:
    return {name: it[torch.arange(rows) % len(it)] for name, it in example.items()}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _is_written(node: Any) -> bool:
    """Whether an op changes it, or a view of it, in place."""
    for user in (it for it in node.users if it.args and it.args[0] is node):
        schema = getattr(user.target, "_schema", None)
        alias = schema.arguments[0].alias_info if schema else None
        if alias and (alias.is_write or _is_written(user)):
            return True
    return False


def _stop_gradients(graph: Any) -> None:
    """Decomposing a graph drops detach() and no_grad(), so they first become an op of ours."""
    stop = torch.ops.lockstep.stop_gradient.default
    for node in list(graph.nodes):
        if node.target is torch.ops.aten.detach.default:
            if _is_written(node):
                line = node.meta.get("custom", {}).get("line", "the module")
                raise Unsupported(f"{line}: changes a tensor through detach() or .data; clone it")
            node.target = stop
        if node.target is torch.ops.aten.detach_.default:
            with graph.inserting_before(node):
                stopped = graph.call_function(stop, node.args)
            stopped.meta = dict(node.meta)
            node.target, node.args = torch.ops.aten.copy_.default, (*node.args, stopped)
        region = node.args[0] if node.target is operator.getitem else None
        name = getattr(getattr(region, "target", None), "__name__", "")
        if (
            name == "wrap_with_set_grad_enabled"
            and region
            and not region.args[0]
            and torch.is_tensor(node.meta.get("val"))
        ):
            with graph.inserting_after(node):
                stopped = graph.call_function(stop, (node,))
            stopped.meta = dict(node.meta)
            node.replace_all_uses_with(stopped, lambda user, stopped=stopped: user is not stopped)


def trace(module: Any, function: Function, batch: dict[str, Any], training: bool) -> Any:
    traced = _Traced(working_copy(module, training), function)
    try:
        with _quietly(), torch.enable_grad(), fx_traceback.preserve_node_meta():
            program = torch.export.export(traced, (batch,), strict=False)
            for part in program.graph_module.modules():
                if isinstance(part, torch.fx.GraphModule):
                    _stop_gradients(part.graph)
                    part.recompile()
            table = torch.export.default_decompositions()
            for op in (getattr(torch.ops.aten, name) for name in _KEPT.split()):
                for overload in (getattr(op, name) for name in op.overloads()):
                    if overload in table:
                        table.pop(overload)
            return program.run_decompositions(table)
    except Unsupported:
        raise
    except Exception as error:
        place = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        reason = next(iter(str(error).strip().splitlines()), "")
        raise Unsupported(
            f"{place}: torch.export cannot trace it: {type(error).__name__}: {reason}"
        ) from error
