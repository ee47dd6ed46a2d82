"""Programs that Paddle's AMP rewrote.

Its CPU build has no 16-bit products, so the reference keeps every op in FP32 and only scales.
"""

import contextlib
from unittest import mock

import numpy as np
import paddle
import paddle.nn.functional as F

from .models import IDS
from .parts import BATCH, ROWS, Net, linear, log_loss, parameter, table

OVERFLOWING_STEPS = (3, 4, 11, 20, 21, 22, 23, 40)


@contextlib.contextmanager
def as_with_a_gpu():
    """A CPU build would otherwise cast nothing, having no 16-bit kernels."""
    lists, all_ops = paddle.static.amp.fp16_lists, set(paddle.base.core.get_all_op_names())
    with mock.patch.object(lists, "_get_unsupported_list", lambda _: (set(), all_ops)):
        yield
    variables = paddle.static.default_main_program().list_vars()
    assert any(variable.dtype == paddle.float16 for variable in variables)


def decorated(optimizer, level):
    in_fp32 = None if level else {"matmul_v2", "lookup_table_v2", "elementwise_add", "tanh"}
    return paddle.static.amp.decorate(
        optimizer,
        paddle.static.amp.AutoMixedPrecisionLists(custom_black_list=in_fp32),
        level=level or "O1",
        init_loss_scaling=4096.0,
        incr_every_n_steps=5,
        decr_every_n_nan_or_inf=2,
        decr_ratio=0.25,
        use_dynamic_loss_scaling=True,
    )


def scaled_model(data, optimizer, level=""):
    rows = paddle.reshape(table(IDS, 4, sparse=False)(data.ids("ids", IDS, 3)), [-1, 12])
    logit = linear(paddle.tanh(linear(rows, 8)), 1)
    # This adds 0 to the logit, and overflows one gradient in chosen steps.
    spikes = np.full((ROWS, 1), 0.5)
    spikes[[step * BATCH for step in OVERFLOWING_STEPS]] = 3e38
    weight = parameter([1], 0.1)
    frozen = paddle.assign(weight * 1.5)
    frozen.stop_gradient = True
    score = F.sigmoid(logit + (weight * 1.5 - frozen) * data.add("spike", "float32", spikes))
    loss = paddle.static.default_main_program().global_block().create_var(name="loss")
    loss = paddle.assign(log_loss(score, data.label()), loss)
    return Net(loss, [score], lambda: decorated(optimizer(multi_precision=level == "O2"), level))


def scaled_adam(data, level=""):
    return scaled_model(data, lambda **kw: paddle.optimizer.Adam(0.005, **kw), level)


def scaled_momentum(data, level=""):
    return scaled_model(data, lambda **kw: paddle.optimizer.Momentum(0.05, **kw), level)


def with_casts(model, level):
    def build(data):
        net = model(data, level)
        with as_with_a_gpu():
            net.optimizer().minimize(net.loss)

    return build


AMP_VARIANTS = {
    model: {level: with_casts(model, level) for level in ("O1", "O2")}
    for model in (scaled_adam, scaled_momentum)
}
