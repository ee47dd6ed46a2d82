"""Programs on click_model's rows, whose growing table counts shows or is partly only read."""

import paddle
import paddle.nn.functional as F

from .amp import as_with_a_gpu, decorated
from .models import IDS
from .parts import linear, log_loss, raw_op


def lazy_adam():
    return paddle.optimizer.Adam(0.01, lazy_mode=True)


def model(data, features_of):
    label = data.label()
    counts = paddle.concat([data.floats("views", 1), paddle.cast(label, "float32")], axis=1)
    named = paddle.ParamAttr("embedding", initializer=paddle.nn.initializer.Normal(std=0.1))
    pools = [
        paddle.static.nn.sequence_pool(
            paddle.static.nn.sparse_embedding(data.bags(name, IDS), [IDS, 6], param_attr=named),
            "sum",
        )
        for name in "abc"
    ]
    joined = paddle.concat(features_of(pools, counts), axis=1)
    score = F.sigmoid(linear(paddle.tanh(linear(paddle.reshape(joined, [-1, 12]), 8)), 1))
    loss = paddle.static.default_main_program().global_block().create_var(name="loss")
    return paddle.assign(log_loss(score, label), loss)


def counted(before_cvm):
    def features_of(pools, counts):
        inputs = [{"X": before_cvm(x), "CVM": counts} for x in pools]
        return [raw_op("cvm", x, {"use_cvm": True}, "Y")[:, :4] for x in inputs]

    return features_of


def with_amp(level):
    def build(data):
        loss = model(data, counted(lambda x: paddle.reshape(x, [-1, 6])))
        with as_with_a_gpu():
            decorated(lazy_adam(), level).minimize(loss)

    return build


def trained(features_of):
    return lambda data: lazy_adam().minimize(model(data, features_of))


def last_only_read(pools, counts):
    pools[-1].stop_gradient = True
    return [x[:, :4] for x in pools]


TABLE_VARIANTS = {
    "counts_O1": with_amp("O1"),
    "counts_O2": with_amp("O2"),
    "counts_squeezed": trained(counted(lambda x: x.unsqueeze(1).squeeze(1))),
    "counts_changed": trained(counted(paddle.tanh)),
    "only_read": trained(last_only_read),
}
