"""Other forms of a program, which must give what Paddle gave for its usual form."""

import paddle
import paddle.nn.functional as F
from paddle.incubate.layers.nn import fused_seqpool_cvm

from . import servers
from .amp import AMP_VARIANTS
from .fleets import FLEET_VARIANTS
from .models import IDS
from .parts import Net, linear, log_loss, parameter, raw_op
from .served_tables import TABLE_VARIANTS


def adagrad():
    return paddle.optimizer.Adagrad(0.05, epsilon=1e-10, initial_accumulator_value=0.1)


def plain_lookups(slots):
    shared = {"W": parameter([IDS, 6], 0.2, name="embedding")}
    return [raw_op("lookup_table", {**shared, "Ids": slot}, {"is_sparse": True}) for slot in slots]


def click_model(data, fused=False, look_up=plain_lookups):
    label = data.label()
    counts = paddle.concat([data.floats("views", 1), paddle.cast(label, "float32")], axis=1)
    rows = look_up([data.bags(name, IDS) for name in "abc"])
    if fused:
        features = fused_seqpool_cvm(rows, "sum", counts, use_cvm=False)
    else:
        pools = [paddle.static.nn.sequence_pool(x, "sum") for x in rows]
        features = [raw_op("cvm", {"X": x, "CVM": counts}, {"use_cvm": False}, "Y") for x in pools]
    joined = paddle.reshape(paddle.concat(features, axis=1), [-1, 12])
    score = F.sigmoid(linear(paddle.tanh(linear(joined, 8)), 1))
    loss = paddle.static.default_main_program().global_block().create_var(name="loss")
    return Net(paddle.assign(log_loss(score, label), loss), [score], adagrad)


def forward_only(data):
    click_model(data)


def backward_only(data):
    paddle.static.append_backward(click_model(data).loss)


def fused(data):
    """Paddle's CPU build cannot run fused_seqpool_cvm, so the separate ops are the reference."""
    adagrad().minimize(click_model(data, fused=True).loss)


def with_unsupported_op(data):
    net = click_model(data)
    paddle.argsort(net.scores[0])
    adagrad().minimize(net.loss)


def served(look_up, minimize=lambda loss: adagrad().minimize(loss)):
    return lambda data: minimize(click_model(data, look_up=look_up).loss)


VARIANTS = {
    click_model: {
        **{f.__name__: f for f in (forward_only, backward_only, fused, with_unsupported_op)},
        "trainer": served(servers.sparse_embeddings, servers.minimize_as_trainer),
        "pull_box": served(servers.box_pulls),
        "pull_gpups": served(servers.gpups_pulls),
        "slot_dnn": servers.slot_dnn,
        **TABLE_VARIANTS,
    },
    **FLEET_VARIANTS,
    **AMP_VARIANTS,
}
