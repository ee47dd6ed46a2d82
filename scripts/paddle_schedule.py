"""Writes one of Paddle's learning-rate schedulers, which run in Python, as ops."""

import math
from collections.abc import Callable
from typing import Any

import paddle
from paddle.optimizer import lr

# Paddle publishes no types for these.
Program = Any
Variable = Any
Scheduler = Any

COUNTER = "lr_scheduler_count"


def schedule_programs(
    main: Program, rows: Variable, epoch_rows: int | None
) -> tuple[Program, Program]:
    """Ops to run before main's, which set its learning rate, and their startup program.

    The scheduler steps after each batch, or else after each `epoch_rows` rows of the input `rows`.
    """
    ops, startup = paddle.static.Program(), paddle.static.Program()
    with (
        paddle.static.program_guard(ops, startup),
        paddle.utils.unique_name.guard("lr_scheduler/"),
        ops._lr_schedule_guard(),
    ):
        block = ops.global_block()
        count = paddle.static.create_global_var([1], 0, "int64", persistable=True, name=COUNTER)
        steps = paddle.cast(count, "float64")
        added = paddle.full([1], 1, "int64")
        if epoch_rows is not None:
            steps = paddle.floor(steps / _number(epoch_rows))
            added = paddle.cast(paddle.shape(block._clone_variable(rows, False))[:1], "int64")
        rate = _rate(main.lr_scheduler, steps + _number(main.lr_scheduler.last_epoch))
        target = block._clone_variable(main.lr_var)
        paddle.assign(paddle.reshape(paddle.cast(rate, target.dtype), target.shape), target)
        paddle.assign(count + added, count)
    return ops, startup


def _number(value: float) -> Variable:
    """A Python number in an expression would be rounded to float32."""
    return paddle.full([1], value, "float64")


def _rate(scheduler: Scheduler, step: Variable) -> Variable:
    if not isinstance(scheduler, lr.LRScheduler):
        return _number(scheduler)
    name = type(scheduler).__name__
    if name not in FORMULAS or type(scheduler) is not getattr(lr, name):
        raise ValueError(
            f"{name} runs Python code that cannot be exported. Use one of {', '.join(FORMULAS)}; "
            'or pass scheduler_step="never" to keep the present rate'
        )
    return FORMULAS[name](scheduler, step)


def _piecewise(boundaries: list[int], values: list[float], step: Variable) -> Variable:
    rate = _number(values[-1])
    for boundary, value in reversed(list(zip(boundaries, values, strict=False))):
        rate = paddle.where(step < _number(boundary), _number(value), rate)
    return rate


def _geometric(s: Scheduler, factor: float, step: Variable) -> Variable:
    return _number(s.base_lr) * paddle.pow(_number(factor), step)


def _milestones(s: Scheduler, step: Variable) -> Variable:
    values = [s.base_lr * s.gamma**passed for passed in range(len(s.milestones) + 1)]
    return _piecewise(s.milestones, values, step)


def _polynomial(s: Scheduler, step: Variable) -> Variable:
    length = _number(s.decay_steps)
    if s.cycle:
        length = length * paddle.maximum(paddle.ceil(step / length), _number(1))
    left = _number(1) - paddle.minimum(step, length) / length
    return _number(s.base_lr - s.end_lr) * paddle.pow(left, _number(s.power)) + _number(s.end_lr)


def _noam(s: Scheduler, step: Variable) -> Variable:
    falling = paddle.rsqrt(paddle.maximum(step, _number(1)))
    rising = _number(s.warmup_steps**-1.5) * step
    return _number(s.base_lr * s.d_model**-0.5) * paddle.minimum(falling, rising)


def _cosine(s: Scheduler, step: Variable) -> Variable:
    wave = _number(1) + paddle.cos(_number(math.pi / s.T_max) * step)
    return _number(s.eta_min) + _number((s.base_lr - s.eta_min) / 2) * wave


def _linear(s: Scheduler, step: Variable) -> Variable:
    done = paddle.minimum(step / _number(s.total_steps), _number(1))
    factor = _number(s.start_factor) + _number(s.end_factor - s.start_factor) * done
    return _number(s.base_lr) * factor


def _warmup(s: Scheduler, step: Variable) -> Variable:
    length = _number(s.warmup_steps)
    rising = _number(s.start_lr) + _number(s.end_lr - s.start_lr) * step / length
    later = _rate(s.learning_rate, paddle.maximum(step - length, _number(0)))
    return paddle.where(step < length, rising, later)


FORMULAS: dict[str, Callable[[Scheduler, Variable], Variable]] = {
    "CosineAnnealingDecay": _cosine,
    "ExponentialDecay": lambda s, step: _geometric(s, s.gamma, step),
    "InverseTimeDecay": lambda s, step: _number(s.base_lr) / (_number(1) + _number(s.gamma) * step),
    "LinearLR": _linear,
    "LinearWarmup": _warmup,
    "MultiStepDecay": _milestones,
    "NaturalExpDecay": lambda s, step: _geometric(s, math.exp(-s.gamma), step),
    "NoamDecay": _noam,
    "PiecewiseDecay": lambda s, step: _piecewise(s.boundaries, s.values, step),
    "PolynomialDecay": _polynomial,
    "StepDecay": lambda s, step: _geometric(s, s.gamma, paddle.floor(step / _number(s.step_size))),
}
