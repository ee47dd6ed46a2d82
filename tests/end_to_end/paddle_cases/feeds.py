"""Lines with zeros and prefixes, as each of Paddle's feeds reads them."""

import paddle
import paddle.nn.functional as F

from .dumps import ONE_FILE
from .models import pooled
from .parts import ROWS, Net, linear, log_loss


def with_zeros(prefixes, in_memory):
    def build(data):
        data.prefixes, data.in_memory = prefixes, in_memory

        def cycle(name, dtype, rows, lod_level):
            return data.add(name, dtype, (rows * ROWS)[:ROWS], lod_level)

        bags = cycle("bags", "int64", [[0, 7, 0], [0], [5, 6], [0, 0], [3]], 1)
        # Only dropping zeros leaves one value in the longer ones.
        ids = [[0], [4], *([[0, 9]] if in_memory else [])]
        floats = [[1e-7], [-2e-6], [0.25], *([[0, 0.5, -1e-7]] if in_memory else [])]
        one_id = paddle.nn.Embedding(10, 2)(cycle("one_id", "int64", ids, 1))
        one_float = cycle("one_float", "float32", floats, 1) * 1e6
        dense = cycle("dense", "float32", [[0, 1e-7], [0.5, 0]], 0) * 1e6
        parts = [pooled(bags), pooled(bags, "average"), one_id, one_float, dense]
        parts = [paddle.reshape(x, [-1, x.shape[-1]]) for x in parts]
        features = paddle.concat(parts, 1)
        score = F.sigmoid(linear(paddle.tanh(features), 1))
        users = cycle("user", "int64", [[2**64 - 3], [2**53 + 1]], 0)
        printed = [features, bags, users]
        trainer = {**ONE_FILE, "dump_fields": [x.name for x in printed]}
        return Net(log_loss(score, data.label()), [score], fetches=printed, trainer=trainer)

    return build


FEEDS = {
    "queue": with_zeros((), False),
    "in_memory": with_zeros(("ins_id",), True),
    "log_keys": with_zeros(("ins_id", "content", "logkey"), True),
}
