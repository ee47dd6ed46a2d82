"""Timing never changes a model, and neither does the number of ranks, beyond rounding."""

import numpy as np
import pytest
from small_jobs import click_job, click_rows, tensors_of, with_settings

# Not a whole number of batches, so that every epoch ends with a short one.
ROWS = click_rows(3001, seed=1)

DISTURBANCES = [
    [],
    ["debug.stream_delay_seed=1"],
    ["debug.stream_delay_seed=2", "debug.poison=true"],
    ["debug.stream_delay_seed=3", "strategy.sync=STREAM_WAIT"],
]

OPTIMIZERS = {
    "linear": "sgd { learning_rate: 0.3 }",
    "dnn": "adagrad { learning_rate: 0.05 initial_accumulator: 0.1 }",
    "deepfm": "adam { learning_rate: 0.001 }",
}


def assert_agree(output, reference):
    tensors, expected = tensors_of(output), tensors_of(reference)
    assert expected
    assert tensors.keys() == expected.keys()
    for name, tensor in expected.items():
        assert np.linalg.norm(tensors[name] - tensor) < 1e-4 * np.linalg.norm(tensor), name


@pytest.mark.parametrize("ranks", [1, 3])
def test_reruns_delays_and_sync_modes_give_the_same_bytes(lockstep, device, tmp_path, ranks):
    job = click_job(tmp_path, ROWS)

    def model_bytes(name, *settings):
        # Small buckets put several collectives beside the backward pass.
        arguments = with_settings("strategy.bucket_bytes=2048", *settings)
        lockstep.train(job, tmp_path / name, *arguments, device=device, ranks=ranks)
        return (tmp_path / name / "model.safetensors").read_bytes()

    first = model_bytes("first")
    changed_by = [s for i, s in enumerate(DISTURBANCES) if model_bytes(f"run-{i}", *s) != first]
    assert changed_by == []


def test_another_seed_gives_other_weights(lockstep, tmp_path):
    job = click_job(tmp_path, ROWS)
    for seed in "12":
        lockstep.train(job, tmp_path / seed, *with_settings(f"seed={seed}"))
    other = tensors_of(tmp_path / "2")
    for name, tensor in tensors_of(tmp_path / "1").items():
        assert not np.array_equal(tensor, other[name]), name


@pytest.mark.parametrize("model", OPTIMIZERS)
def test_ranks_agree_with_one_cpu_rank_on_the_same_lanes(lockstep, device, tmp_path, model):
    job = click_job(tmp_path, ROWS, model, OPTIMIZERS[model])
    arguments = with_settings("data.lanes=6", "strategy.precision=FP32")
    expected = lockstep.train(job, tmp_path / "reference", *arguments)
    assert expected["eval"]["auc"] > 0.6
    for ranks in [2, 3] if device == "cpu" else [1, 2, 3]:
        output = tmp_path / str(ranks)
        report = lockstep.train(job, output, *arguments, device=device, ranks=ranks)
        assert (report["steps"], report["rows"]) == (expected["steps"], expected["rows"])
        assert report["train"] == pytest.approx(expected["train"], rel=1e-4)
        assert report["eval"] == pytest.approx(expected["eval"], rel=1e-4)
        assert_agree(output, tmp_path / "reference")


def test_the_number_of_cpu_threads_changes_no_byte(lockstep, tmp_path):
    job = click_job(tmp_path, ROWS)
    models = set()
    for threads in "125":
        settings = with_settings(f"strategy.cpu_threads={threads}", "data.batch_size=2048")
        lockstep.train(job, tmp_path / threads, *settings)
        models.add((tmp_path / threads / "model.safetensors").read_bytes())
    assert len(models) == 1
