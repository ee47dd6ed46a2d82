"""What the cases are made of: inputs with seeded rows, layers, and raw ops."""

from dataclasses import dataclass, field

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper

BATCH = 32
STEPS = 50
# The last batch is short.
ROWS = BATCH * STEPS - 10


class Inputs:
    """Declares a program's inputs, and draws the rows that fill them."""

    def __init__(self):
        self.variables = []
        self.columns = []
        self.random = np.random.default_rng(7)
        self.rows = ROWS
        self.in_memory = False
        # What opens each line. Only an in-memory feed reads these.
        self.prefixes = ()

    def tag_rows(self):
        self.in_memory, self.prefixes = True, ("ins_id", "content")

    def add(self, name, dtype, rows, lod_level=0):
        width = 1 if lod_level else len(rows[0])
        self.variables.append(paddle.static.data(name, [-1, width], dtype, lod_level))
        self.columns.append(rows)
        return self.variables[-1]

    def ids(self, name, below, width=1):
        # Skewed, so that a batch repeats some ids and misses others.
        rows = (self.random.random((ROWS, width)) ** 2 * below).astype("int64")
        # Paddle's Adam, unless it is lazy, at times departs from its own formula in rows above a
        # batch's highest id.
        rows[::BATCH, 0] = below - 1
        return self.add(name, "int64", rows)

    def bags(self, name, below):
        rows = [self.random.integers(0, below, self.random.integers(1, 5)) for _ in range(ROWS)]
        return self.add(name, "int64", rows, lod_level=1)

    def floats(self, name, width, low=0, high=1):
        rows = self.random.uniform(low, high, (ROWS, width)).round(2)
        return self.add(name, "float32", rows)

    def label(self, name="label", dtype="int64"):
        return self.add(name, dtype, (self.random.random((ROWS, 1)) < 0.3).astype("int64"))

    def lines(self):
        def slot(values):
            return " ".join(map(str, [len(values), *values]))

        lines = [" ".join(map(slot, row)) + "\n" for row in zip(*self.columns, strict=True)]
        texts = {"ins_id": "row{}", "content": "about{}", "logkey": "{:032x}"}
        opening = "".join(f"1 {texts[prefix]} " for prefix in self.prefixes)
        return [opening.format(i, i, i) + line for i, line in enumerate(lines)]

    def first_batch(self):
        feed = {}
        for variable, column in zip(self.variables, self.columns, strict=True):
            dtype = paddle.base.data_feeder.convert_dtype(variable.dtype)
            rows = column[:BATCH]
            if variable.lod_level:
                values = np.concatenate(rows).reshape(-1, 1).astype(dtype)
                lengths = [[len(row) for row in rows]]
                feed[variable.name] = paddle.base.create_lod_tensor(
                    values, lengths, paddle.CPUPlace()
                )
            else:
                feed[variable.name] = rows.astype(dtype)
        return feed


def lazy_adam():
    return paddle.optimizer.Adam(0.002, lazy_mode=True)


@dataclass
class Net:
    loss: object
    # What `predict` must print. The job does not name these unless `name_scores` is set.
    scores: list
    optimizer: object = lazy_adam
    name_scores: bool = False
    fetches: list = field(default_factory=list)
    # Paddle's options for dumps.
    trainer: dict = field(default_factory=dict)


def weights(deviation, decay=None, name=None):
    return paddle.ParamAttr(
        name=name,
        initializer=paddle.nn.initializer.Normal(std=deviation),
        regularizer=paddle.regularizer.L2Decay(decay) if decay else None,
    )


def parameter(shape, deviation, name=None):
    return paddle.static.create_parameter(shape, "float32", attr=weights(deviation, name=name))


def table(rows, width, sparse=True, padding=None, decay=None):
    attr = paddle.ParamAttr(
        initializer=paddle.nn.initializer.TruncatedNormal(std=0.2),
        regularizer=paddle.regularizer.L2Decay(decay) if decay else None,
    )
    return paddle.nn.Embedding(rows, width, padding_idx=padding, sparse=sparse, weight_attr=attr)


def linear(x, width, decay=None):
    return paddle.nn.Linear(x.shape[-1], width, weights(x.shape[-1] ** -0.5, decay))(x)


def relu_layers(x, widths, decay=None):
    for width in widths:
        x = paddle.nn.functional.relu(linear(x, width, decay))
    return x


def log_loss(score, label):
    return paddle.mean(paddle.nn.functional.log_loss(score, paddle.cast(label, "float32")))


def auc(score, label, **options):
    """The running AUC, and that of the last batches."""
    both = paddle.concat([1 - score, score], axis=1) if score.shape[1] == 1 else score
    return list(paddle.static.auc(both, label, **options)[:2])


def raw_op(kind, inputs, attrs=None, outputs=("Out",)):
    """Appends an op that Paddle 2.6 can run, but for which it has no Python function."""
    helper = LayerHelper(kind)
    results = {name: helper.create_variable_for_type_inference("float32") for name in outputs}
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attrs or {})
    return results[outputs[0]]
