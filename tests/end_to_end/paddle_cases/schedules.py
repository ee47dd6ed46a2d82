"""Jobs with each of Paddle's schedulers, and the rates that the scheduler itself gives."""

import warnings
from pathlib import Path

import numpy as np
import paddle
from paddle.optimizer import lr
from paddle_export import export_job

STEPS = 12
BATCH = 2
EPOCH_ROWS = 6


def begun(scheduler):
    scheduler.step()
    return scheduler


SCHEDULERS = {
    "cosine": lambda: lr.CosineAnnealingDecay(0.5, 5, 0.1),
    "exponential": lambda: begun(lr.ExponentialDecay(0.5, 0.9)),
    "inverse_time": lambda: lr.InverseTimeDecay(0.5, 0.3),
    "linear": lambda: lr.LinearLR(0.5, 7, 0.2, 0.9),
    "warmup": lambda: lr.LinearWarmup(lr.StepDecay(0.5, 3, 0.5), 4, 0, 0.5),
    "milestones": lambda: lr.MultiStepDecay(0.5, [2, 7], 0.3),
    "natural": lambda: lr.NaturalExpDecay(0.5, 0.2),
    "noam": lambda: lr.NoamDecay(16, 4),
    "polynomial": lambda: lr.PolynomialDecay(0.5, 5, 0.01, 2),
    "cycle": lambda: lr.PolynomialDecay(0.5, 5, 0.01, 2, cycle=True),
    "by_epoch": lambda: lr.PiecewiseDecay([1, 3], [0.5, 0.2, 0.3]),
}


def record_schedule(name, main, startup):
    """The weight's gradient is 1, so each step takes its rate off the loss."""
    scheduler = SCHEDULERS[name]()
    x = paddle.static.data("x", [-1, 1])
    zero = paddle.nn.initializer.Constant(0)
    loss = paddle.mean(x * paddle.static.create_parameter([1], "float32", default_initializer=zero))
    paddle.optimizer.SGD(scheduler).minimize(loss)
    Path("rows").write_text("1 1\n" * STEPS * BATCH)
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=BATCH, use_var=[x])
    dataset.set_filelist(["rows"])
    paddle.static.Executor().run(startup)
    by_epoch = {"scheduler_step": "epoch", "epoch_rows": EPOCH_ROWS} if name == "by_epoch" else {}
    fetching = {"fetch_list": [loss], "fetch_info": ["loss"], "print_period": 1}
    with warnings.catch_warnings(action="ignore"):
        export_job(".", main, startup, dataset, save_parameters=True, **fetching, **by_epoch)
    rates = []
    for step in range(1, STEPS + 1):
        rates.append(scheduler())
        if not by_epoch or step * BATCH % EPOCH_ROWS == 0:
            scheduler.step()
    np.save("rates.npy", rates)
