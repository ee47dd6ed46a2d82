"""One small model under each optimizer, weight decay, clipping and schedule."""

import paddle
import paddle.nn.functional as F
from paddle import nn, optimizer, regularizer

from .parts import Net, linear, log_loss, table


def scheduled_sgd():
    """The schedule is in the program, as Paddle 1.x put it."""
    sgd = optimizer.SGD(0.2)
    rate = optimizer.lr.exponential_decay(0.2, 7, 0.8, staircase=True)
    sgd._learning_rate_map[paddle.static.default_main_program()] = rate
    return sgd


class TwoOptimizers:
    """As in Wide & Deep, where the tables have an optimizer of their own."""

    def minimize(self, loss):
        tables, layers = optimizer.Adagrad(0.1), optimizer.Adam(0.005)
        pairs = tables.backward(loss)
        tables.apply_gradients([pair for pair in pairs if "embedding" in pair[0].name])
        layers.apply_gradients([pair for pair in pairs if "embedding" not in pair[0].name])


OPTIMIZERS = {
    "momentum": lambda: optimizer.Momentum(0.05, weight_decay=regularizer.L2Decay(0.01)),
    "nesterov": lambda: optimizer.Momentum(0.05, use_nesterov=True),
    "adagrad": lambda: optimizer.Adagrad(0.1, initial_accumulator_value=0.1),
    "adam": lambda: optimizer.Adam(0.005),
    "adamw": lambda: optimizer.AdamW(0.005, weight_decay=0.2),
    "l1_decay": lambda: optimizer.SGD(0.1, weight_decay=regularizer.L1Decay(1e-4)),
    "l2_decay": lambda: optimizer.Adam(0.005, weight_decay=0.01, lazy_mode=True),
    "clip_value": lambda: optimizer.SGD(1.0, grad_clip=nn.ClipGradByValue(0.004)),
    "clip_norm": lambda: optimizer.SGD(1.0, grad_clip=nn.ClipGradByNorm(0.02)),
    "clip_global_norm": lambda: optimizer.Adam(
        0.005, lazy_mode=True, grad_clip=nn.ClipGradByGlobalNorm(0.1)
    ),
    "schedule": scheduled_sgd,
    "two_optimizers": TwoOptimizers,
}


def small_model(make_optimizer, is_sparse):
    def build(data):
        sparse = table(100, 4, is_sparse, padding=0)(data.ids("sparse_ids", 100, 3))
        dense = table(100, 4, sparse=False, padding=0)(data.ids("dense_ids", 100, 2))
        features = paddle.reshape(paddle.concat([sparse, dense], 1), [-1, 20])
        score = F.sigmoid(linear(paddle.tanh(linear(features, 16)), 1))
        return Net(log_loss(score, data.label()), [score], make_optimizer)

    return build


# Paddle 2.6.2's CPU build crashes when these are given a sparse gradient.
DENSE_ONLY = ("adamw", "clip_value")
UPDATES = {name: small_model(make, name not in DENSE_ONLY) for name, make in OPTIMIZERS.items()}
