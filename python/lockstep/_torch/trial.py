"""Runs the module eagerly, to find what a trace would silently leave out."""

import itertools
import random
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from lockstep._errors import InputError
from lockstep._torch.tracing import Function, users_line, working_copy

_WRITES = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_USE_A_BUFFER = "Keep what changes in a buffer, and update that in place"


class _Refused(Exception):
    """The op must not run, since it may change the user's weights."""


class _Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.weights = {it.untyped_storage().data_ptr() for it in module.parameters()}
        self.faults: list[str] = []

    def note(self, reason: str) -> None:
        self.faults.append(f"{users_line(traceback.walk_stack(sys._getframe()))}: {reason}")

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_in_place = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
        writes = is_in_place and name not in ("detach_", "requires_grad_")
        target = args[0] if writes and args and torch.is_tensor(args[0]) else None
        looks_up = function in (functional.embedding, functional.embedding_bag)
        if looks_up and kwargs.get("max_norm") is not None:
            self.note("has a max_norm, which changes the embedding outside the optimizer")
            raise _Refused
        if function == torch.Tensor.data.__set__ or (
            target is not None and target.untyped_storage().data_ptr() in self.weights
        ):
            self.note("changes a parameter outside the optimizer, or sets .data")
            raise _Refused
        if target is not None and target.requires_grad and not torch.is_grad_enabled():
            self.note("changes a tensor behind its gradient. Write it as x + (new - x).detach()")
        if name == "register_hook":
            self.note("has a hook on a gradient")
        if torch.is_inference_mode_enabled():
            self.note("runs in inference mode; use torch.no_grad()")
        return function(*args, **kwargs)


def _hidden_gradients(result: Any, module: Any) -> list[str]:
    own = {id(it) for it in module.parameters()}
    found, seen, waiting = [], set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [it for it, _ in node.next_functions]
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in own:
                found.append(
                    "`loss` or `score` reaches a parameter other than through the module that it "
                    "is given. Use its first argument, and make every layer a part of that"
                )
            if kind := getattr(node, "_forward_cls", None):
                code = kind.backward.__code__
                found.append(
                    f"{Path(code.co_filename).name}:{code.co_firstlineno}: {kind.__name__} has a "
                    "backward of its own. Write it with detach(), as in 2 * x.detach() - x"
                )
    return found


def _numbers_of(module: Any) -> dict[str, float]:
    return {
        f"{prefix}.{name}".lstrip("."): it
        for prefix, part in module.named_modules()
        for name, it in vars(part).items()
        if isinstance(it, int | float) and it == it
    }


def _other_generators() -> Any:
    return random.getstate(), [np.asarray(it).tolist() for it in np.random.get_state()]


def _call_twice(module: Any, function: Function, batch: dict[str, Any], faults: list[str]) -> Any:
    """With the same buffers and random numbers, so only other state can tell the calls apart."""
    buffers = {
        name: it.clone() for name, it in module.named_buffers() if name in module.state_dict()
    }
    results, numbers, generators = [], [], _other_generators()
    for _ in range(2):
        watch = _Watch(module)
        try:
            with torch.random.fork_rng([]), torch.enable_grad(), watch:
                results.append(function(module, {name: it.clone() for name, it in batch.items()}))
        finally:
            faults += watch.faults
        numbers.append(_numbers_of(module))
        module.load_state_dict(buffers, strict=False)
    changed = [name for name, it in numbers[0].items() if numbers[1].get(name) != it]
    if _other_generators() != generators:
        faults.append("the module draws random numbers with Python or NumPy; use PyTorch's")
    elif changed:
        faults += [f"{name} changes from call to call. {_USE_A_BUFFER}" for name in changed]
    elif torch.is_tensor(results[0]) and not torch.allclose(results[0], results[1], equal_nan=True):
        faults.append(f"the module has state outside its state_dict. {_USE_A_BUFFER}")
    if torch.is_tensor(results[0]):
        faults += _hidden_gradients(results[0], module)
    return results[0]


def try_eagerly(
    module: Any, batch: dict[str, Any], loss: Function, score: Function
) -> tuple[list[str], bool]:
    """Gives the obstacles, and whether it is safe to trace. The user's own errors pass through."""
    faults = [
        f"{name or 'the module'}: has a hook on its gradient"
        for name, it in itertools.chain(module.named_modules(), module.named_parameters())
        if any(getattr(it, hooks, None) for hooks in ("_backward_hooks", "_backward_pre_hooks"))
    ]
    try:
        scores = _call_twice(working_copy(module, False), score, batch, faults)
        value = _call_twice(working_copy(module, True), loss, batch, faults)
    except _Refused:
        return faults, False
    if not torch.is_tensor(value) or value.numel() != 1 or not value.requires_grad:
        raise InputError("`loss` must give a tensor of one number, which has a gradient")
    if not torch.is_tensor(scores) or scores.shape[:1] != next(iter(batch.values())).shape[:1]:
        raise InputError("`score` must give one tensor, with the rows on axis 0")
    return faults, True
