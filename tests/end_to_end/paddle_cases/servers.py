"""Programs whose table lives on a parameter server. No server is started."""

import os
from unittest import mock

import paddle
import paddle.nn.functional as F
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_optimizers.ps_optimizer import ParameterServerOptimizer
from paddle.incubate.layers import nn as incubated

from .fleets import minimize, readable_strategies
from .parts import auc, lazy_adam, linear, log_loss, relu_layers, weights


def sparse_embeddings(slots, width=6, **options):
    attribute = weights(0.01, name="embedding")
    return [
        paddle.static.nn.sparse_embedding(slot, [10, width], param_attr=attribute, **options)
        for slot in slots
    ]


def with_shapes(pulled, slots):
    for rows in pulled:
        rows.desc.set_shape([-1, 6])
        rows.desc.set_lod_level(slots[0].lod_level)
    return pulled


def box_pulls(slots):
    return with_shapes(incubated._pull_box_sparse(slots, 6), slots)


def gpups_pulls(slots):
    return with_shapes(incubated._pull_gpups_sparse(slots, [6] * len(slots)), slots)


def minimize_as_trainer(loss):
    """Leaves the program that fleet gives a trainer: pulls, pushes and sends, and no optimizer."""
    environment = {
        "TRAINING_ROLE": "TRAINER",
        "PADDLE_TRAINER_ID": "0",
        "PADDLE_TRAINERS_NUM": "1",
        "PADDLE_PORT": "2",
        "POD_IP": "127.0.0.1",
        "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:2",
        "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:1",
    }
    with mock.patch.dict(os.environ, environment), readable_strategies():
        roles = fleet.PaddleCloudRoleMaker()
        roles._generate_role()
        strategy = fleet.DistributedStrategy()
        strategy.strategy.a_sync = True
        strategy.strategy.a_sync_configs.k_steps = 0
        # Otherwise fleet waits for the server.
        strategy.strategy.a_sync_configs.launch_barrier = False
        minimize(ParameterServerOptimizer, lazy_adam(), loss, roles, strategy)
    paddle.base.framework.switch_main_program(loss.block.program)
    kinds = {op.type for op in loss.block.program.global_block().ops}
    assert {"distributed_lookup_table", "distributed_push_sparse", "send"} <= kinds


def slot_dnn(_data):
    """With all 408 slots of PaddleRec's sample, and narrow layers."""
    names = ["show", *map(str, range(1, 410))]
    show, click, *slots = (paddle.static.data(name, [-1, 1], "int64", 1) for name in names)
    counts = [paddle.cast(x, "float32").name for x in (show, click)]
    entry = paddle.distributed.ShowClickEntry(*counts)
    rows = sparse_embeddings(slots, 9, padding_idx=0, entry=entry)
    features = paddle.concat([paddle.static.nn.sequence_pool(x, "sum") for x in rows], 1)
    score = F.sigmoid(paddle.clip(linear(relu_layers(features, [32, 16]), 1), -15, 15))
    auc(score, click, slide_steps=0)
    lazy_adam().minimize(log_loss(score, click))
