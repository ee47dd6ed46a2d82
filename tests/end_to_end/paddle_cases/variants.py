"""Other forms of a program, which must give what Paddle gave for its usual form."""

import os
from unittest import mock

import paddle
import paddle.nn.functional as F
from paddle.base.proto import framework_pb2
from paddle.distributed import fleet
from paddle.distributed.fleet import meta_optimizers
from paddle.incubate.layers.nn import fused_seqpool_cvm

from .models import IDS
from .parts import Net, lazy_adam, linear, log_loss, parameter, raw_op, table


def adagrad():
    return paddle.optimizer.Adagrad(0.05, epsilon=1e-10, initial_accumulator_value=0.1)


def click_model(data, fused=False):
    label = data.label()
    counts = paddle.concat([data.floats("show", 1), paddle.cast(label, "float32")], axis=1)
    shared = {"W": parameter([IDS, 6], 0.2, name="embedding")}
    rows = [
        raw_op("lookup_table", {**shared, "Ids": data.bags(name, IDS)}, {"is_sparse": True})
        for name in "abc"
    ]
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


def fleet_model(data, share=0.5):
    """A fleet of two averages its ranks' losses, which halves the joined batch's sum."""
    rows = paddle.reshape(table(IDS, 4, sparse=False)(data.ids("ids", IDS, 3)), [-1, 12])
    score = F.sigmoid(linear(paddle.tanh(linear(rows, 8)), 1))
    return Net(log_loss(score, data.label()) + paddle.sum(score * score) * (0.05 * share), [score])


def add_communicator(_helper, program, _endpoint, endpoints, *_arguments, **_options):
    """Stands in for the ops that Paddle's CPU build cannot add."""
    desc = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
    desc.blocks[0].ops.add(type="c_gen_nccl_id")
    desc.blocks[0].ops.add(type="c_comm_init").attrs.add(name="nranks", type=0, i=len(endpoints))
    program.communicator_ops = desc.blocks[0].ops[-2:]


def data_parallel(fuses):
    def build(data):
        loss = fleet_model(data, share=1).loss
        strategy = fleet.DistributedStrategy()
        strategy.fuse_all_reduce_ops = fuses
        inner = lazy_adam()
        optimizer = meta_optimizers.RawProgramOptimizer(inner)
        # The endpoints are only written into the program; nothing connects to them.
        two_ranks = {
            "PADDLE_TRAINER_ID": "0",
            "PADDLE_CURRENT_ENDPOINT": "127.0.0.1:1",
            "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:1,127.0.0.1:2",
        }
        helper = meta_optimizers.common.CollectiveHelper
        with (
            mock.patch.dict(os.environ, two_ranks),
            mock.patch.object(helper, "_init_communicator", add_communicator),
        ):
            roles = fleet.PaddleCloudRoleMaker(is_collective=True)
            roles._generate_role()
            optimizer._set_basic_info(loss, roles, inner, strategy)
            optimizer.minimize(loss, paddle.static.default_startup_program())

    return build


VARIANTS = {
    click_model: {
        build.__name__: build for build in (forward_only, backward_only, fused, with_unsupported_op)
    },
    fleet_model: {"fused": data_parallel(True), "separate": data_parallel(False)},
}
