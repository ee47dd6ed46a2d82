"""Ops that are added to a program after its export, to learn what rounding may do to the case."""

import numpy as np
import paddle

# Two programs' activations differ by less than these.
RELU_MARGIN = 1e-6
SCORE_MARGIN = 2e-6


class Probes:
    def __init__(self, main, fetching, executor):
        block, startup = main.global_block(), paddle.static.Program()
        ops = list(block.ops)
        self.fetching = {**fetching}
        with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard("probe_"):
            self.nearest = paddle.static.create_global_var([1], 1.0, "float32", persistable=True)
            for op in ops:
                if op.type == "relu":
                    self.watch_relu(block.var(op.input("X")[0]))
            writers = {op.output("AUC")[0]: op for op in ops if op.type == "auc"}
            for value, label in zip(fetching["fetch_list"], fetching["fetch_info"], strict=True):
                if value.name in writers:
                    self.bound_auc(block, writers[value.name], label)
        executor.run(startup)

    def watch_relu(self, x):
        distance = paddle.min(paddle.abs(x) + paddle.cast(x == 0, "float32"))
        paddle.assign(paddle.minimum(self.nearest, distance), self.nearest)

    def bound_auc(self, block, op, name):
        """AUC is a step function: rounding can move a score over the edge of its bucket."""
        scores, label = (block.var(op.input(key)[0]) for key in ("Predict", "Label"))
        toward_label = (paddle.cast(label, "float32") * 2 - 1) * SCORE_MARGIN
        options = {key: op.attr(key) for key in ("num_thresholds", "slide_steps")}
        for side, moved in (("low", scores - toward_label), ("high", scores + toward_label)):
            bound = paddle.static.auc(paddle.clip(moved, 0, 1), label, **options)[1]
            self.fetching["fetch_list"] = [*self.fetching["fetch_list"], bound]
            self.fetching["fetch_info"] = [*self.fetching["fetch_info"], f"{name}_{side}"]

    def relus_were_clear_of_zero(self):
        """At zero, rounding decides whether a gradient passes, and either answer is right."""
        scope = paddle.static.global_scope()
        return np.array(scope.find_var(self.nearest.name).get_tensor())[0] > RELU_MARGIN
