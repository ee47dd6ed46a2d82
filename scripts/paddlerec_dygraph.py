"""Builds a static program from a PaddleRec model that has only a dygraph_model.py.

It runs the model's own training step once, on variables in place of tensors.
"""

import contextlib
import importlib
import pickle
import random
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddlerec_rows import Config, ExportError, Variable, samples

# Lockstep's limit for an auc op.
MOST_THRESHOLDS = 65536


class RecordedMetric:
    """Stands in for a metric. An AUC becomes an op, and so shows the scores and their label."""

    def __init__(self, metric: Any) -> None:
        self.metric = metric
        self.result: Variable | None = None

    def update(self, preds: Variable, labels: Variable, *_: Any, **__: Any) -> None:
        if not isinstance(self.metric, paddle.metric.Auc):
            return
        thresholds = min(self.metric._num_thresholds, MOST_THRESHOLDS)
        label = paddle.cast(paddle.reshape(labels, [-1, 1]), "int64")
        self.result = paddle.static.auc(preds, label, num_thresholds=thresholds, slide_steps=0)[0]

    def compute(self, *arguments: Any) -> Any:
        return arguments


def trace(config: Config) -> tuple[list[Variable], dict[str, Variable]]:
    """Fills the default programs. Returns the inputs, and what to print by its label."""
    with contextlib.closing(samples(config, "train")) as rows:
        sample = next(rows, None)
        if sample is None:
            raise ExportError("the reader gives no rows")
        sample = _as_arrays(sample)
    inputs: list[Variable] = []
    # The code may compute with the batch size, so it sees the real one, as in PaddleRec.
    batch = _variables_like(sample, config["runner.train_batch_size"], inputs)

    model = importlib.import_module("dygraph_model").DygraphModel()
    with _tensor_methods(config["config_abs_dir"]):
        net = model.create_model(config)
        metrics, names = model.create_metrics()
        recorded = [RecordedMetric(metric) for metric in metrics]
        before = _random_state()
        loss = model.train_forward(net, recorded, batch, config)[0]
    if _random_state() != before:
        raise ExportError("train_forward draws random numbers in Python; draw them in the reader")
    optimizer = model.create_optimizer(net, config)
    if not isinstance(optimizer, paddle.optimizer.Optimizer) or np.prod(loss.shape) != 1:
        raise ExportError(
            "the model needs a trainer of its own: create_optimizer must return one optimizer, "
            "and train_forward the loss first"
        )
    optimizer.minimize(loss)
    for x in inputs:
        x.desc.set_shape([-1, *x.shape[1:]])
    results = {name: metric.result for name, metric in zip(names, recorded, strict=True)}
    return inputs, {"loss": loss} | {name: x for name, x in results.items() if x is not None}


def _as_arrays(sample: Any) -> Any:
    if isinstance(sample, dict):
        return {key: _as_arrays(part) for key, part in sample.items()}
    if isinstance(sample, list | tuple):
        return [_as_arrays(part) for part in sample]
    return np.asarray(sample)


def _variables_like(sample: Any, rows: int, inputs: list[Variable]) -> Any:
    """The batch that a DataLoader would make of such samples."""
    if isinstance(sample, dict):
        return {key: _variables_like(part, rows, inputs) for key, part in sample.items()}
    if isinstance(sample, list):
        return [_variables_like(part, rows, inputs) for part in sample]
    # A slot holds one of these two types.
    dtype = "float32" if sample.dtype.kind == "f" else "int64"
    inputs.append(paddle.static.data(f"input_{len(inputs)}", [rows, *sample.shape], dtype))
    return inputs[-1] if sample.dtype == dtype else paddle.cast(inputs[-1], sample.dtype.name)


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _detached(x: Variable) -> Variable:
    copy = paddle.assign(x)
    copy.stop_gradient = True
    return copy


@contextlib.contextmanager
def _tensor_methods(home: str) -> Iterator[None]:
    """Lets a variable go through NumPy and back, as PaddleRec's models make their batches do."""
    variable = paddle.static.Variable

    def is_model_code() -> bool:
        return sys._getframe(2).f_code.co_filename.startswith(home)

    def converting(function: Any) -> Any:
        def convert(data: Any, dtype: Any = None, *arguments: Any, **options: Any) -> Any:
            if not isinstance(data, variable) or not is_model_code():
                return function(data, dtype, *arguments, **options)
            return _detached(data if dtype is None else paddle.cast(data, dtype))

        return convert

    def reshape(x: Variable, *dims: Any, shape: Any = None) -> Variable:
        if shape is None:
            shape = dims if isinstance(dims[0], int) else dims[0]
        return paddle.reshape(x, shape)

    def truth(_: Variable) -> bool:
        if is_model_code():
            raise ExportError("Python branches on a tensor's value; use paddle.where instead")
        return True

    with (
        mock.patch.object(variable, "numpy", _detached),
        mock.patch.object(variable, "reshape", reshape),
        mock.patch.object(variable, "__bool__", truth, create=True),
        mock.patch.object(paddle, "to_tensor", converting(paddle.to_tensor)),
        mock.patch.object(np, "array", converting(np.array)),
    ):
        yield
