"""Lockstep's side of the comparisons."""

import json

import numpy as np
from safetensors.numpy import load_file

from torch_modules import BATCH_SIZE, RATE, write_rows


def settings(*each):
    return [word for it in each for word in ("--set", it)]


AS_IN_TORCH = settings(
    f"optimizer=sgd {{ learning_rate: {RATE} }}",
    f"data.batch_size={BATCH_SIZE}",
    "data.shuffle=false",
    "strategy.precision=FP32",
    "metrics.every_steps=1",
)


def assert_losses_agree(output, losses):
    """Each point has the mean over the steps since the one before."""
    points = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    ends, ours = zip(*((it["step"], it["loss"]) for it in points if "loss" in it), strict=True)
    assert len(ends) > 30
    windows = np.split(np.array(losses), ends)[:-1]
    np.testing.assert_allclose(ours, [it.mean() for it in windows], rtol=1e-4)


def assert_weights_agree(output, folder):
    ours, theirs = load_file(output / "model.safetensors"), load_file(folder / "last.safetensors")
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-4, atol=2e-5, err_msg=name)


def scores_of(lockstep, output, rows, device="cpu"):
    file = write_rows(output.with_name("new.jsonl"), rows)
    lines = lockstep("predict", output, file, "--device", device).stdout.splitlines()
    return np.array([line.split() for line in lines], float)
