"""Programs as fleet rewrites them.

Paddle's CPU build cannot run these, so the reference is one rank on the joined batch.
"""

import contextlib
import os
from unittest import mock

import paddle
import paddle.nn.functional as F
from paddle.base.proto import framework_pb2
from paddle.distributed import fleet
from paddle.distributed.fleet import meta_optimizers

from .amp import as_with_a_gpu
from .models import IDS
from .parts import BATCH, Net, lazy_adam, linear, log_loss, table


def fleet_model(data, share=0.5):
    """A fleet of two averages its ranks' losses, which halves the joined batch's sum."""
    rows = paddle.reshape(table(IDS, 4, sparse=False)(data.ids("ids", IDS, 3)), [-1, 12])
    score = F.sigmoid(linear(paddle.tanh(linear(rows, 8)), 1))
    return Net(log_loss(score, data.label()) + paddle.sum(score * score) * (0.05 * share), [score])


def sharded_model(data):
    # Four ranks get equal shares of the last batch.
    data.rows = 49 * BATCH + 20
    ids = data.ids("ids", 40, 3)
    x = paddle.concat([table(40, 4, sparse=False)(ids) for _ in range(2)], 1).reshape([-1, 24])
    for width in (16, 16, 8):
        x = paddle.tanh(linear(x, width))
    score = F.sigmoid(linear(x, 1))
    clip = paddle.nn.ClipGradByGlobalNorm(0.3)
    return Net(
        log_loss(score, data.label()), [score], lambda: paddle.optimizer.Adam(0.005, grad_clip=clip)
    )


def readable_strategies():
    """Paddle's own way to read a strategy's options needs an older protobuf."""

    def fields_of(message):
        return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}

    return mock.patch.object(fleet.base.distributed_strategy, "get_msg_dict", fields_of)


def raw_op(kind, **attributes):
    op = framework_pb2.OpDesc(type=kind)
    for name, value in attributes.items():
        field = {int: "i", str: "s", list: "strings"}[type(value)]
        op.attrs.add(name=name, type={"i": 0, "s": 2, "strings": 5}[field], **{field: value})
    return op


def communicator_adder(id_op):
    """Stands in for the ops that Paddle's CPU build cannot add."""

    def add(_helper, program, endpoint, endpoints, rank, ring_id, *_arguments, **_options):
        if id_op == "c_comm_init_all":
            program.communicator_ops = [raw_op(id_op, ring_id=ring_id)]
            return
        others = [each for each in endpoints if each != endpoint]
        make = raw_op(id_op, rank=rank, endpoint=endpoint, other_endpoints=others, ring_id=ring_id)
        make.outputs.add(parameter="Out", arguments=[f"comm_id_{ring_id}"])
        init = raw_op("c_comm_init", nranks=len(endpoints), rank=rank, ring_id=ring_id)
        init.inputs.add(parameter="X", arguments=[f"comm_id_{ring_id}"])
        program.communicator_ops = [*getattr(program, "communicator_ops", []), make, init]

    return add


@contextlib.contextmanager
def as_rank(rank, ranks, id_op):
    # The endpoints are only written into the program; nothing connects to them.
    endpoints = [f"127.0.0.1:{port + 1}" for port in range(ranks)]
    environment = {
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    helper = meta_optimizers.common.CollectiveHelper
    with (
        mock.patch.dict(os.environ, environment),
        readable_strategies(),
        mock.patch.object(helper, "_init_communicator", communicator_adder(id_op)),
        # With this flag, which a CPU build lacks, fleet does not wait for the other ranks.
        mock.patch.object(paddle, "get_flags", lambda name: {name: True}),
        mock.patch.object(meta_optimizers.ShardingOptimizer, "_dump_program_for_debug"),
    ):
        roles = fleet.PaddleCloudRoleMaker(is_collective=True)
        roles._generate_role()
        yield roles


def minimize(kind, inner, loss, roles, strategy):
    optimizer = kind(inner)
    optimizer._set_basic_info(loss, roles, inner, strategy)
    optimizer.minimize(loss, paddle.static.default_startup_program())


def data_parallel(fuses, id_op="c_gen_nccl_id"):
    def build(data):
        loss = fleet_model(data, share=1).loss
        strategy = fleet.DistributedStrategy()
        strategy.fuse_all_reduce_ops = fuses
        with as_rank(0, 2, id_op) as roles:
            minimize(meta_optimizers.RawProgramOptimizer, lazy_adam(), loss, roles, strategy)

    return build


def with_batch_norm(data):
    rows = paddle.reshape(table(IDS, 4, sparse=False)(data.ids("ids", IDS, 3)), [-1, 12])
    score = F.sigmoid(linear(paddle.nn.BatchNorm1D(12)(rows), 1))
    loss, strategy = log_loss(score, data.label()), fleet.DistributedStrategy()
    with as_rank(0, 2, "c_gen_nccl_id") as roles:
        minimize(meta_optimizers.RawProgramOptimizer, lazy_adam(), loss, roles, strategy)


def sharded(shards, copies, amp=False):
    def for_rank(rank):
        def build(data):
            net = sharded_model(data)
            strategy = fleet.DistributedStrategy()
            strategy.sharding = True
            options = strategy.strategy.sharding_configs
            options.sharding_degree, options.dp_degree = shards, copies
            options.segment_broadcast_MB = 0.001
            inner = net.optimizer()
            casting = as_with_a_gpu() if amp else contextlib.nullcontext()
            with as_rank(rank, shards * copies, "c_gen_nccl_id") as roles, casting:
                if amp:
                    strategy.amp = True
                    plain, inner = inner, meta_optimizers.AMPOptimizer(inner)
                    inner._set_basic_info(net.loss, roles, plain, strategy)
                minimize(meta_optimizers.ShardingOptimizer, inner, net.loss, roles, strategy)

        return build

    return [for_rank(rank) for rank in range(shards * copies)]


# A list holds one program a rank.
FLEET_VARIANTS = {
    fleet_model: {
        "fused": data_parallel(True),
        "separate": data_parallel(False),
        "one_host": data_parallel(False, "c_comm_init_all"),
        "batch_norm": with_batch_norm,
        "xpu": data_parallel(True, "c_gen_bkcl_id"),
    },
    sharded_model: {"sharded": sharded(2, 1), "hybrid": sharded(2, 2), "amp": sharded(2, 1, True)},
}
