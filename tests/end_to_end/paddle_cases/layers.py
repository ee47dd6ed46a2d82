"""More rows like those of operators.py: moved rows, indices, windows, recurrences and loops."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from .models import IDS
from .operators import classes, cube, net_of_rows, positive, stopped
from .parts import BATCH, Net, auc, linear, log_loss, parameter, table


def image(x, channels=2, height=5, width=6):
    pixels = paddle.matmul(x, parameter([12, channels * height * width], 0.5))
    return paddle.reshape(pixels, [-1, channels, height, width])


def time_major(function):
    return lambda x: function(cube(x).transpose([1, 0, 2])).transpose([1, 0, 2])


def merged(function, width=4):
    """It sees three rows for each of the batch."""
    return lambda x: paddle.reshape(function(paddle.reshape(x, [-1, 4])), [-1, 3, width])


def stacked_heads(x):
    heads = paddle.stack(paddle.split(cube(x), 2, axis=2))
    scores = paddle.matmul(heads, heads, transpose_y=True) * parameter([2, 1, 1, 3], 1)
    mixed = paddle.matmul(F.softmax(scores), heads)
    return paddle.concat(paddle.split(mixed, 2), axis=-1).squeeze(0)


def constant(values, dtype="int64"):
    return paddle.assign(np.array(values, dtype))


def places(x, count, below):
    return stopped(paddle.cast(F.sigmoid(x[:, :count] * 3) * (below - 0.01), "int64"))


def recurrent(layer, lengths=False, **options):
    def apply(x):
        given = places(x, 1, 3)[:, 0] + 1 if lengths else None
        outputs, last = layer(4, 2, **options)(cube(x), sequence_length=given)
        states = paddle.concat(last) if isinstance(last, tuple) else last
        return paddle.concat([outputs.flatten(1), states.transpose([1, 0, 2]).flatten(1)], 1)

    return apply


def cell_loop(x):
    outputs, last = nn.RNN(nn.GRUCell(4, 2))(cube(x), x[:, :2] * 1)
    return paddle.concat([outputs.reshape([-1, 6]), last.reshape([-1, 2])], 1)


def arrays(x):
    array = paddle.tensor.create_array("float32")
    for place, part in enumerate([x, x * x]):
        paddle.tensor.array_write(part, paddle.full([1], place, "int64"), array)
    length = paddle.tensor.array_length(array)
    return paddle.tensor.array_read(array, length - 1) - paddle.tensor.array_read(array, length - 2)


def repeated_for_rows(x):
    rows = paddle.shape(x)[0]
    return paddle.reshape(paddle.tile(parameter([3, 4], 1), [rows, 1]), [-1, 3, 4]) * cube(x)


def sampled_softmax(x):
    weights = parameter([9, 12], 1)
    rows = paddle.gather(weights, paddle.concat([places(x, 1, 9)[:, 0], constant([7, 2])]))
    return paddle.matmul(x * rows[:-2], rows[-2:].reshape([2, 12]), transpose_y=True)


def gathered_masks(x):
    """Only the rows that are gathered count, whatever the others hold."""
    masks = np.zeros([6, 3])
    masks[0, 1], masks[2, 0], masks[3, 2], masks[5] = -np.inf, -np.inf, np.inf, np.nan
    rows = paddle.gather(parameter([6, 3], 1) + constant(masks, "float32"), places(x, 1, 5)[:, 0])
    return paddle.tanh(rows + x[:, :3])


def selected_mean(x):
    kept = paddle.masked_select(x, x > 0)
    return x * paddle.mean(paddle.log(kept * parameter([1], 1).exp()))


def accuracy(x):
    return x * stopped(paddle.static.accuracy(x, classes(x), k=3) + 1)


def as_float(x):
    return stopped(paddle.cast(x, "float32"))


ROWS = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate=True),
    "elu": lambda x: F.elu(x, 0.7),
    "elu_at_zero": lambda x: x + F.elu(x - stopped(x * 1.0), 0.7),
    "prelu": lambda x: F.prelu(x, parameter([1], 1)),
    "prelu_channels": lambda x: F.prelu(cube(x), parameter([3], 1)),
    "log_softmax": lambda x: F.log_softmax(cube(x), axis=1),
    "normalize": lambda x: F.normalize(cube(x), axis=2),
    "l1_norm_of_axis": lambda x: paddle.norm(cube(x), p=1, axis=1),
    "product": lambda x: paddle.prod(positive(cube(x)), axis=2),
    "shared_max": lambda x: paddle.amax(paddle.concat([cube(x), cube(x)[:, :1]], 1), axis=1),
    "shared_min": lambda x: paddle.amin(paddle.concat([x, x[:, :5]], 1), axis=1, keepdim=True),
    "bitwise_and": lambda x: x * as_float(paddle.bitwise_and(paddle.arange(12), constant([5]))),
    "range": lambda x: x * paddle.arange(3, -3, -0.5, "float32"),
    "size": lambda x: x * as_float(paddle.numel(x)) / 100,
    "long_list": lambda x: paddle.matmul(x, constant(np.sin(np.arange(1200)).reshape(12, -1), "f")),
    "computed_shape": lambda x: x.reshape([-1, paddle.shape(x)[1] - 8, 3]).reshape([-1, 4, 3])[
        :, 1
    ],
    "full_batch_constant": lambda x: paddle.full([BATCH, 12], 0.5) - x,
    "full_batch_piece": lambda x: paddle.concat([x, paddle.ones([BATCH, 2])], 1),
    "far_logits": lambda x: F.softmax_with_cross_entropy(x * 100, classes(x)) / 64,
    # Layout.
    "tile": lambda x: paddle.tile(cube(x), [2, 3]),
    "tile_for_rows": repeated_for_rows,
    "expand": lambda x: paddle.expand(x.unsqueeze(1), [-1, 2, -1]),
    # Paddle gives it a gradient of 0.
    "expand_as": lambda x: x * stopped(paddle.expand_as(x[:, :1], x)),
    "strided": lambda x: x[:, 1:11:3],
    "backwards": lambda x: x[:, 9:2:-2],
    "flip": lambda x: paddle.flip(cube(x), [1, 2]),
    "unstack": lambda x: paddle.unstack(cube(x), 2)[1],
    "unbind": lambda x: paddle.unbind(cube(x), 1)[2],
    # The rows on another axis, or merged with one.
    "stacked_heads": stacked_heads,
    "time_major_linear": time_major(lambda x: nn.LayerNorm(5)(linear(x, 5))),
    "time_major_mean": time_major(lambda x: x[1:] * paddle.mean(x, 0) + paddle.ones_like(x[1:])),
    "time_major_reshape": time_major(lambda x: paddle.reshape(x, [3, -1, 2, 2]).sum(2)),
    "merged_linear": merged(lambda x: paddle.tanh(linear(x, 5)), 5),
    "merged_norm": merged(lambda x: nn.BatchNorm1D(4)(x) * x),
    "merged_mean": merged(lambda x: x * paddle.mean(positive(x), axis=0)),
    "selected_mean": selected_mean,
    "halves_of_the_batch": lambda x: x * paddle.mean(paddle.exp(1 - x[:12] + x[20:32])),
    # Matmuls.
    "matmul_4d": lambda x: paddle.matmul(image(x), image(x), transpose_y=True),
    "matmul_4d_shared": lambda x: paddle.matmul(parameter([1, 2, 3, 5], 1), image(x)),
    "einsum_weights": lambda x: paddle.einsum("bnk,kj->bjn", cube(x), parameter([4, 2], 1)),
    "einsum_pairs": lambda x: paddle.einsum("...ik,...jk->...ij", image(x), image(x)),
    "einsum_one": lambda x: paddle.einsum("bij->bj", cube(x)),
    "einsum_over_rows": lambda x: x * paddle.einsum("bi,bi->i", x, x) / BATCH,
    # Indices.
    # Along a later axis, Paddle gives every row the first row's gradient.
    "gather_inner": lambda x: x * stopped(paddle.gather(x, constant([2, 0, 0, 1] * 3), axis=1)),
    "index_known": lambda x: paddle.index_select(cube(x), constant([2, 0, 0, 1]), axis=1),
    "gather_computed": lambda x: paddle.gather(parameter([5, 3], 1), places(x, 1, 5)[:, 0]),
    "gather_infinite": gathered_masks,
    "gather_after_rows": sampled_softmax,
    "index_select": lambda x: paddle.index_select(x, paddle.argmax(parameter([2, 12], 1), 1), 1),
    "take_along_axis": lambda x: paddle.take_along_axis(x, places(x, 2, 12), 1),
    "index_sample": lambda x: paddle.index_sample(x, places(x, 3, 12)),
    "one_hot": lambda x: x * stopped(F.one_hot(classes(x)[:, 0], 12)),
    "sequence_mask": lambda x: x * as_float(F.sequence_mask(classes(x)[:, 0], 12)),
    "top_k": lambda x: paddle.topk(cube(x), 2)[0],
    "least_k": lambda x: x[:, :3] * as_float(paddle.topk(x, 3, largest=False)[1]),
    "arg_max": lambda x: x * as_float(paddle.argmax(x, 1, keepdim=True)),
    "accuracy": accuracy,
    "lookup_computed": lambda x: table(5, 3, sparse=False, padding=2)(places(x, 2, 5)),
    "lookup_known": lambda x: cube(x) * table(6, 4, sparse=False, padding=3)(paddle.arange(1, 4)),
    # Windows.
    "conv": lambda x: nn.Conv2D(2, 3, [2, 3], stride=[1, 2], padding=[1, 0, 2, 1])(image(x)),
    "conv_same": lambda x: nn.Conv2D(2, 3, 2, stride=2, padding="SAME")(image(x)),
    "conv_groups": lambda x: nn.Conv2D(4, 6, 2, dilation=2, groups=2)(image(x, 4)),
    "conv_depthwise": lambda x: nn.Conv2D(2, 2, 3, padding=1, groups=2)(image(x)),
    "conv_1d": lambda x: nn.Conv1D(4, 2, 2, data_format="NLC")(cube(x)),
    "max_pool": lambda x: F.max_pool2d(image(x), [2, 3], [2, 2], padding=[0, 1], ceil_mode=True),
    "max_pool_masked": lambda x: F.max_pool2d(image(x), 2, return_mask=True)[0],
    "average_pool": lambda x: F.avg_pool2d(image(x), 3, 2, padding=1),
    "average_pool_of_padding": lambda x: F.avg_pool2d(image(x), 3, 2, 1, True, exclusive=False),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(image(x), [2, 4]),
    # Recurrences and loops.
    "gru": recurrent(nn.GRU, num_layers=2),
    "lstm": recurrent(nn.LSTM, num_layers=2, direction="bidirect"),
    "lstm_lengths": recurrent(nn.LSTM, lengths=True, direction="bidirect"),
    "simple_rnn": recurrent(nn.SimpleRNN),
    "cell_loop": cell_loop,
    "arrays": arrays,
}


def id_rows(data):
    grid = paddle.reshape(data.ids("grid", IDS, 6), [-1, 2, 3])
    # Only its first id fits the smaller table.
    rows = np.stack([data.random.integers(0, top, data.rows) for top in (3, IDS)], 1)
    pair = data.add("pair", "int64", rows)
    floats = data.floats("floats", 3, 0, 5)
    return {
        "ids_transposed": table(IDS, 3)(paddle.transpose(grid, [0, 2, 1])[:, ::2]),
        "ids_tiled": table(IDS, 3)(paddle.tile(grid, [2])),
        "ids_time_major": table(IDS, 3)(grid.transpose([1, 0, 2])).sum(0),
        "ids_gathered": paddle.gather(parameter([IDS, 3], 1), grid[:, 0, 0]),
        "ids_by_position": table(3, 2)(pair[:, 0]) * table(IDS, 2)(pair[:, 1]),
        "ids_of_floats": table(5 * 7 + 3, 3)(paddle.cast(floats * 7 + 2, "int64")[:, 1:]),
        "ids_of_plain_floats": table(6, 3)(paddle.cast(floats, "int64")[:, 0]),
    }


def layers(data):
    return net_of_rows(data, ROWS, id_rows)


def sequence_model(data):
    """For short batches and several ranks: it moves, merges and selects rows."""
    words = data.ids("words", IDS, 12)
    vectors = table(IDS, 4)(paddle.reshape(words, [-1, 4]))
    titles = paddle.tanh(nn.Conv1D(4, 3, 2, data_format="NLC")(vectors)).mean(1)
    history = nn.GRU(3, 4)(paddle.reshape(titles, [-1, 3, 3]))[0]
    score, label = F.sigmoid(linear(history[:, -1], 1)), data.label()
    later = paddle.masked_select(history[:, :, 0], words[:, :3] > 10)
    loss = log_loss(score, label) + paddle.mean(paddle.square(later - 0.5))
    return Net(loss, [score], fetches=auc(score, label)[1:])
