"""One row for each op, or form of an op, that the models leave untested.

A row maps x, [rows, 12] between -1 and 1, to any tensor. It gets parameters of its own, named
after it: `.in` scales x and so tests the gradient, and `.out` weighs each element of the result
and so tests the values and their order.
"""

import numpy as np
import paddle
import paddle.nn.functional as F

from .models import IDS, pooled
from .parts import Net, parameter, raw_op, table, weights


def cube(x):
    return paddle.reshape(x, [0, 3, 4])


def positive(x):
    return x * x + 0.5


def halves(function):
    return lambda x: function(x[:, :6], x[:, 6:])


def gate(test):
    """Rounds first, so that some elements are equal."""
    return halves(
        lambda a, b: a * paddle.cast(test(paddle.floor(a * 2), paddle.floor(b * 2)), "float32")
    )


def logic(function):
    return gate(lambda a, b: function(paddle.cast(a, "bool"), paddle.cast(b, "bool")))


def stopped(x):
    x.stop_gradient = True
    return x


def target(x):
    return stopped(F.sigmoid(x * 3))


def classes(x):
    return stopped(paddle.cast(target(x[:, :1]) * 11.9, "int64"))


def as_floats(integers):
    return stopped(paddle.cast(integers, "float32")) / 10


def old_cross_entropy(kind, outputs):
    return lambda x: raw_op(kind, {"X": F.softmax(x), "Label": classes(x)}, outputs=outputs)


def data_norm(x):
    start = {"batch_size": 10.0, "batch_sum": 2.0, "batch_square": 30.0}
    return paddle.static.nn.data_norm(x, param_attr=start)


def cvm(use_cvm):
    def apply(x):
        return raw_op("cvm", {"X": positive(x), "CVM": target(x[:, :2])}, {"use_cvm": use_cvm}, "Y")

    return apply


def filled_like_batch(x):
    attrs = {"shape": [-1, 12], "value": 2.5, "dtype": 5}
    return x * stopped(raw_op("fill_constant_batch_size_like", {"Input": x}, attrs))


ROWS = {
    "exp": paddle.exp,
    "log1p": lambda x: paddle.log1p(positive(x)),
    "sqrt": lambda x: paddle.sqrt(positive(x)),
    "rsqrt": lambda x: paddle.rsqrt(positive(x)),
    "reciprocal": lambda x: paddle.reciprocal(positive(x)),
    "abs": paddle.abs,
    "cos": paddle.cos,
    "floor": lambda x: x * paddle.floor(x * 3),
    "ceil": lambda x: x * paddle.ceil(x * 3),
    "sign": lambda x: x + stopped(paddle.sign(x)),
    "silu": F.silu,
    "pow": lambda x: paddle.pow(positive(x), 1.7),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.1),
    "softplus": lambda x: F.softplus(x, beta=2, threshold=1),
    "softmax_inner": lambda x: F.softmax(cube(x), axis=1),
    "dropout_inference": lambda x: (
        x * stopped(F.dropout(x, 0.3, training=False, mode="downscale_in_infer"))
    ),
    "divide": halves(lambda a, b: a / positive(b)),
    "power": halves(lambda a, b: paddle.pow(positive(a), b)),
    "maximum": halves(paddle.maximum),
    "minimum": halves(paddle.minimum),
    "axis": lambda x: raw_op(
        "elementwise_sub", {"X": cube(x), "Y": parameter([3], 1)}, {"axis": 1}
    ),
    "axis_rows": lambda x: raw_op("elementwise_mul", {"X": cube(x), "Y": x[:, :3]}, {"axis": 0}),
    "scale_bias_first": lambda x: paddle.scale(x, 3, 0.5, bias_after_scale=False),
    "clip": lambda x: paddle.clip(x, -0.3, 0.4),
    "clip_at_bounds": lambda x: paddle.clip(
        x - stopped(x * 1) + stopped(paddle.floor(x * 3)), -1, 1
    ),
    "truncate": lambda x: x * stopped(paddle.cast(paddle.cast(x * 4, "int32"), "float32")),
    "float64": lambda x: paddle.cast(paddle.square(paddle.cast(x, "float64")), "float32"),
    "assign": paddle.assign,
    "assign_value": lambda x: x * paddle.assign(np.arange(12, dtype="float32")),
    "zeros_like": lambda x: x + stopped(raw_op("fill_zeros_like", {"X": x})),
    "batch_size_like": filled_like_batch,
    "row_count": lambda x: x * paddle.cast(paddle.shape(x)[0], "float32"),
    "stop_gradient": lambda x: x * stopped(paddle.tanh(x)),
    "where": halves(lambda a, b: paddle.where(a > b, a * 2, b)),
    "less_than": gate(paddle.less_than),
    "less_equal": gate(paddle.less_equal),
    "greater_equal": gate(paddle.greater_equal),
    "equal": gate(paddle.equal),
    "not_equal": gate(paddle.not_equal),
    "logical_and": logic(paddle.logical_and),
    "logical_or": logic(paddle.logical_or),
    "logical_not": logic(lambda a, _: paddle.logical_not(a)),
    "reduce_any": lambda x: x * paddle.any(x > 0.9, axis=1, keepdim=True).astype("float32"),
    "reshape_old": lambda x: raw_op("reshape", {"X": x}, {"shape": [0, -1, 2]})[:, 1],
    "reshape_folded": lambda x: paddle.reshape(paddle.reshape(x, [-1, 4]), [-1, 2, 6])[:, 1],
    "split": lambda x: paddle.concat(paddle.split(x, [2, -1, 3], axis=1)[::-1], axis=1),
    "split_evenly": lambda x: paddle.split(cube(x), 2, axis=2)[1],
    "slice_from_end": lambda x: cube(x)[:, -2:, 1:-1],
    "transpose": lambda x: paddle.transpose(cube(x), [0, 2, 1]),
    "tril": lambda x: paddle.tril(cube(x), -1),
    "reduce_max": lambda x: paddle.max(cube(x), axis=1),
    "reduce_min": lambda x: paddle.min(cube(x), axis=[1, 2], keepdim=True),
    "mean_in_row": lambda x: paddle.mean(cube(x), axis=-1),
    "mean_of_rows": lambda x: x * paddle.mean(positive(x), axis=0),
    "sum_of_rows": lambda x: x * paddle.sum(positive(x), axis=0, keepdim=True) / 32,
    "mean_old": lambda x: x * raw_op("mean", {"X": positive(x)}),
    "squared_l2_norm": lambda x: x * raw_op("squared_l2_norm", {"X": x}) / 100,
    "l1_norm": lambda x: x * raw_op("l1_norm", {"X": x}) / 100,
    "mul": lambda x: raw_op("mul", {"X": cube(x), "Y": parameter([12, 5], 1)}),
    "mul_inner": lambda x: raw_op(
        "mul", {"X": cube(x), "Y": parameter([4, 5], 1)}, {"x_num_col_dims": 2}
    ),
    "matmul_old": lambda x: raw_op(
        "matmul", {"X": x, "Y": parameter([5, 12], 1)}, {"transpose_Y": True, "alpha": 0.5}
    ),
    "matmul_vector": lambda x: paddle.matmul(cube(x), parameter([4], 1)),
    "matmul_shared": lambda x: paddle.matmul(cube(x), parameter([3, 2], 1), transpose_x=True),
    "matmul_row": lambda x: paddle.matmul(x.unsqueeze(1), parameter([5, 12], 1), transpose_y=True),
    "batch_norm_channels": lambda x: paddle.nn.BatchNorm1D(3)(cube(x)) * cube(x),
    "layer_norm": lambda x: paddle.nn.LayerNorm([3, 4])(cube(x)),
    "data_norm": data_norm,
    "cvm_kept": cvm(True),
    "cvm_dropped": cvm(False),
    "sigmoid_cross_entropy": lambda x: F.binary_cross_entropy_with_logits(
        x, target(-x), reduction="none"
    ),
    "sigmoid_cross_entropy_op": lambda x: raw_op(
        "sigmoid_cross_entropy_with_logits", {"X": x, "Label": target(-x)}
    ),
    "soft_labels": lambda x: F.cross_entropy(
        x, stopped(F.softmax(-x)), soft_label=True, reduction="none"
    ),
    "soft_labels_of_any_sum": lambda x: F.cross_entropy(
        x, target(-x), soft_label=True, reduction="none"
    ),
    "sum_as_integers": lambda x: x * as_floats(paddle.sum(x * 3, 1, "int64", keepdim=True)),
    "scale_integers": lambda x: x * as_floats(paddle.scale(classes(x), 1.5, 0.7)),
    "clip_integers": lambda x: x * as_floats(paddle.clip(classes(x), 2.5, 7.5)),
    "pow_integers": lambda x: x * as_floats(paddle.pow(classes(x), 1.5)),
    "remainder": lambda x: x * as_floats((classes(x) - 7) % (classes(-x) + 1)),
    "divide_integers": lambda x: x * as_floats(paddle.divide(classes(x) - 7, classes(-x) + 1)),
    "fill_integers": lambda x: x * as_floats(paddle.full_like(classes(x), 2.7)),
    "ignored_label": lambda x: F.softmax_with_cross_entropy(x, classes(x), ignore_index=5),
    "probabilities": lambda x: F.cross_entropy(
        F.sigmoid(x), classes(x), use_softmax=False, reduction="none"
    ),
    "cross_entropy": old_cross_entropy("cross_entropy", ["Y"]),
    "cross_entropy2": old_cross_entropy("cross_entropy2", ["Y", "XShape", "MatchX"]),
}


def old_lookup(ids):
    rows = paddle.static.create_parameter([IDS, 3], "float32", attr=weights(1))
    return raw_op("lookup_table", {"W": rows, "Ids": ids}, {"is_sparse": True, "padding_idx": 3})


def id_rows(data):
    wide, other = data.ids("wide", IDS, 6), data.ids("other", IDS, 2)
    grid = paddle.concat([paddle.reshape(wide, [-1, 2, 3]), other.unsqueeze(2)], axis=2)
    single = data.add("single", "int64", data.columns[-1][:, :1], lod_level=1)
    shared = table(IDS, 3)
    return {
        "unpooled_stopped": paddle.reshape(shared(single) * stopped(shared(single)), [-1, 3]),
        "pool_average": pooled(data.bags("averaged", IDS), "average"),
        "pool_sqrt": pooled(data.bags("rooted", IDS), "sqrt", padding_idx=2),
        "pool_old_lookup": paddle.static.nn.sequence_pool(old_lookup(data.bags("old", IDS)), "sum"),
        "unpooled": paddle.reshape(table(IDS, 3)(single), [-1, 3]),
        "ids_moved": table(IDS, 3)(grid[:, :, 2:]),
        "ids_folded": paddle.reshape(old_lookup(paddle.reshape(wide, [-1, 1])), [-1, 6, 3]),
        "ids_modulo": table(7, 3)(data.ids("large", IDS, 2) % 7),
        "ids_as_values": paddle.cast(grid[:, 1, 1:], "float32") / IDS,
    }


def net_of_rows(data, rows, rows_of_ids):
    features = data.floats("x", 12, -1, 1)
    near_one = paddle.nn.initializer.Uniform(0.7, 1.3)
    results = rows_of_ids(data)
    for name, row in rows.items():
        attr = paddle.ParamAttr(f"{name}.in", near_one)
        with paddle.utils.unique_name.guard(f"{name}."):
            results[name] = row(
                features * paddle.static.create_parameter([12], "float32", attr=attr)
            )
    losses = [
        paddle.mean(paddle.square(y * parameter(y.shape[1:], 1, f"{name}.out") + 0.5))
        for name, y in results.items()
    ]
    return Net(paddle.add_n(losses), [results[next(iter(rows))]], None, name_scores=True)


def operators(data):
    return net_of_rows(data, ROWS, id_rows)
