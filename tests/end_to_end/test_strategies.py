"""Sharding, offload, accumulation, rings and mixed precision, as a user sets them.

Ranks that share a GPU are slow, so it runs only a few cases; tests/strategy has its matrix.
"""

import json
import os
import signal

import numpy as np
import pytest
from networks import srun
from processes import SLOW, model_of, report_of, state_of
from small_jobs import click_job, click_rows, tensors_of, with_settings
from test_launchers import rank_of
from test_paddle_agreement import assert_same_fetches, assert_same_weights, in_lanes, train, variant
from test_paddle_collectives import fleet_case
from test_real_data import ADULT_JOB

OFFLOAD = ["offload.optimizer=true", "offload.parameters=true"]
# With the ranks to run each on.
SETTINGS = {
    "plain": (2, []),
    "optimizer": (3, ["sharding=OPTIMIZER", "rings=2"]),
    "parameters": (2, ["sharding=PARAMETERS", "sync=STREAM_WAIT"]),
    "offload": (1, OFFLOAD),
    "accumulation": (2, ["micro_batches=3"]),
    "hierarchy": (4, ["hierarchical_allreduce=true", "ranks_per_host=2"]),
    "all": (3, ["sharding=PARAMETERS", "micro_batches=2", "rings=3", *OFFLOAD]),
}
SMALL = with_settings(
    "model.deepfm.hidden=31,17",
    "data.lanes=4",
    "strategy.bucket_bytes=1000",
    "strategy.precision=FP32",
)


def strategy(*settings):
    return with_settings(*(f"strategy.{setting}" for setting in settings))


def last_checkpoint(lockstep, output):
    return state_of(lockstep, max((output / "checkpoints").iterdir()))


def check_agreement(actual, expected):
    for name, tensor in expected.items():
        if name.endswith("/keys"):
            np.testing.assert_array_equal(actual[name], tensor, name)
        assert np.linalg.norm(actual[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name


def test_each_settings_checkpoint_trains_on_under_the_next(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(301, seed=1), epochs=len(SETTINGS) + 1)
    plain = lockstep.train(job, tmp_path / "plain", *SMALL)
    layouts, steps = [], 0
    for epochs, (ranks, settings) in enumerate([*SETTINGS.values(), SETTINGS["plain"]], 1):
        options = [*SMALL, *strategy(*settings), "--set", f"epochs={epochs}"]
        says = [f"resuming from the checkpoint at step {steps}\n"] if steps else []
        report = lockstep.train(job, tmp_path / "out", *options, ranks=ranks, says=says)
        steps = report["steps"]
        layouts.append(
            {name: x.shape for name, x in last_checkpoint(lockstep, tmp_path / "out").items()}
        )
    # Every setting writes the same tensors, so any can read any other's.
    assert all(layout == layouts[0] for layout in layouts)
    assert report["rows"] == plain["rows"]
    assert report["eval"]["logloss"] == pytest.approx(plain["eval"]["logloss"], rel=1e-4)
    check_agreement(
        last_checkpoint(lockstep, tmp_path / "out"), last_checkpoint(lockstep, tmp_path / "plain")
    )
    check_agreement(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "plain"))


def test_each_precisions_checkpoint_trains_on_under_every_other(lockstep, tmp_path):
    precisions = ["FP32", "FP16", "BF16", "FP32", "BF16", "FP16", "FP32"]
    job = click_job(tmp_path, click_rows(301, seed=1), epochs=len(precisions))
    plain = lockstep.train(job, tmp_path / "plain", *SMALL)
    says = []
    for epochs, precision in enumerate(precisions, 1):
        options = [*SMALL, *strategy(f"precision={precision}"), "--set", f"epochs={epochs}"]
        report = lockstep.train(job, tmp_path / "out", *options, says=says)
        says = [f"resuming from the checkpoint at step {report['steps']}\n"]
    assert report["rows"] == plain["rows"]
    assert report["train"]["loss"] == pytest.approx(plain["train"]["loss"], rel=1e-2)


def test_sharded_weights_score_rows_that_all_reach_one_rank(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(301, seed=1))
    # A filtered file cannot be split.
    options = [*SMALL, "--set", "data.pipe_command=cat"]
    plain = lockstep.train(job, tmp_path / "plain", *options)
    options += strategy("sharding=PARAMETERS", *OFFLOAD)
    sharded = lockstep.train(job, tmp_path / "out", *options, ranks=3)
    assert sharded["eval"]["rows"] == plain["eval"]["rows"]
    assert sharded["eval"]["logloss"] == pytest.approx(plain["eval"]["logloss"], rel=1e-4)
    rows = [tmp_path / "eval.csv", "--device", "cpu"]
    scores = [
        lockstep("predict", tmp_path / "plain", *rows),
        lockstep("predict", tmp_path / "out", *rows, "--ranks", 3),
    ]
    np.testing.assert_allclose(*(np.array(x.stdout.split(), float) for x in scores), atol=1e-4)


def test_micro_batches_draw_the_same_dropout(lockstep, device, tmp_path):
    job = click_job(tmp_path, click_rows(301, seed=1))
    job.write_text(job.read_text().replace("deepfm {}", "dnn { hidden: [31, 17] } dropout: 0.3"))
    lockstep.train(job, tmp_path / "plain", *strategy("precision=FP32"), device=device)
    options = strategy("precision=FP32", "micro_batches=5")
    lockstep.train(job, tmp_path / "out", *options, device=device)
    check_agreement(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "plain"))


@pytest.mark.parametrize(
    "ranks, settings",
    [
        SETTINGS["optimizer"],
        SETTINGS["parameters"],
        SETTINGS["hierarchy"],
        SETTINGS["all"],
        (2, ["precision=FP16", "loss_scaling.growth_steps=2", "offload.optimizer=true"]),
        (2, ["precision=BF16", "sharding=PARAMETERS"]),
        (2, ["precision=FP16", "sharding=PARAMETERS", "micro_batches=2", *OFFLOAD]),
    ],
)
def test_a_kill_changes_no_byte(host, device, ranks, settings):
    if device == "cuda" and not (ranks == 2 and "micro_batches=2" in settings):
        pytest.skip("a GPU runs only the case that has the most settings")
    options = [*SLOW, *strategy(*settings), *with_settings("epochs=8", "checkpoint.every_steps=5")]
    run = host.run(*options, ranks=ranks, device=device)
    os.kill(host.training(ranks, step=12)["ranks"][1]["pid"], signal.SIGKILL)
    host.open_gate()
    assert "resuming from" in run.wait() + (host.output / "logs/rank-0.log").read_text()
    assert report_of(host.output)["restarts"] == 1
    host.lockstep.train(host.job, host.folder / "unbroken", *options, ranks=ranks, device=device)
    assert model_of(host.output) == model_of(host.folder / "unbroken")


def test_hierarchical_sums_find_two_hosts_of_two_ranks(host, two_hosts):
    host.lockstep.train(host.job, host.folder / "plain", "--set", "data.lanes=4")
    options = [
        *strategy("hierarchical_allreduce=true"),
        *with_settings("debug.profile=true", "data.lanes=4"),
    ]
    four = {"SLURM_NTASKS": "4"}
    tasks = [
        rank_of(host, *options, prefix=two_hosts[rank // 2], **srun(rank, hosts=2) | four)
        for rank in range(4)
    ]
    for task in tasks:
        task.wait()
    check_agreement(tensors_of(host.output), tensors_of(host.folder / "plain"))
    profile = (host.output / "profile/rank-3.txt").read_text()
    assert "of ranks 2,3" in profile and "of ranks 1,3" in profile


@pytest.mark.parametrize("precision", ["BF16", "FP16"])
def test_mixed_precision_reaches_fp32s_auc_on_adult(
    lockstep, device, data_dir, tmp_path, precision
):
    job = tmp_path / "job.pbtxt"
    job.write_text(ADULT_JOB)
    files = ["--train", data_dir / "adult/adult.data", "--eval", data_dir / "adult/adult.test"]
    full, mixed = (
        lockstep.train(job, tmp_path / name, *files, *strategy(f"precision={name}"), device=device)
        for name in ("FP32", precision)
    )
    assert abs(mixed["eval"]["auc"] - full["eval"]["auc"]) < 0.002
    assert model_of(tmp_path / precision) != model_of(tmp_path / "FP32")


@pytest.mark.parametrize(
    "first, second",
    [
        ("strategy.sharding=OPTIMIZER", "strategy.hierarchical_allreduce=true"),
        ("strategy.offload.optimizer=true", "strategy.order=SPEED"),
        ("strategy.offload.parameters=true", "trainer.thread_num=2"),
    ],
)
def test_a_refusal_names_both_settings(lockstep, tmp_path, first, second):
    job = click_job(tmp_path, click_rows(10, seed=1))
    error = lockstep("plan", job, "--device", "cpu", *with_settings(first, second), status=2).stderr
    for setting in (first, second):
        assert ".".join(setting.split("=")[0].split(".")[:2]) in error


def test_a_batch_has_up_to_64_micro_batches(lockstep, tmp_path):
    plan = ["plan", click_job(tmp_path, click_rows(10, seed=1)), "--device", "cpu"]
    lockstep(*plan, *strategy("micro_batches=64"))
    error = lockstep(*plan, *strategy("micro_batches=65"), status=2).stderr
    assert "strategy.micro_batches: is 65" in error


def test_the_plan_of_a_large_model_saves_memory(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(10, seed=1), "dnn")
    large = with_settings("model.dnn.hidden=" + ",".join(["4096"] * 13), "data.batch_size=1024")

    def memory(*settings, ranks=1):
        options = ["--memory", "--device", "cuda", "--ranks", ranks, *strategy(*settings)]
        return json.loads(lockstep("plan", job, *large, *options).stdout)

    plain = memory()
    assert plain["state_bytes"] == pytest.approx(12 * 4096 * 4096 * 3 * 4, rel=0.01)
    sharded = memory("sharding=PARAMETERS", ranks=4)
    assert sharded["state_bytes"] < 0.26 * plain["state_bytes"]
    assert sharded["peak_bytes"] < 0.4 * plain["peak_bytes"]
    offloaded = memory("offload.optimizer=true")
    assert offloaded["state_bytes"] < 0.34 * plain["state_bytes"]
    assert offloaded["state_bytes"] + offloaded["offloaded_bytes"] == plain["state_bytes"]
    assert offloaded["peak_bytes"] < 0.6 * plain["peak_bytes"]


def test_a_sharded_parameter_is_dumped_whole_and_once(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(100, seed=1), epochs=1)
    dump = with_settings("trainer.dump_fields_path=dumps", "trainer.dump_param=hidden1/weight")
    lockstep.train(job, tmp_path / "out", *SMALL, *dump, *strategy("sharding=PARAMETERS"), ranks=3)
    files = (tmp_path / "out/dumps").iterdir()
    [line] = [line for path in files for line in path.read_text().splitlines()]
    dumped = np.array(line.split(")")[1].split(","), float)
    np.testing.assert_allclose(
        dumped, tensors_of(tmp_path / "out")["hidden1/weight"].flat, rtol=1e-5
    )


@pytest.mark.parametrize(
    "name", ["dlrm", "slot_dnn", "mmoe", "click_model", "adam", "clip_global_norm", "scaled_adam"]
)
def test_imported_programs_agree_with_paddle_under_all_settings(
    lockstep, paddle_cases, tmp_path, name
):
    case = in_lanes(paddle_cases / "trained" / name, tmp_path / "job")
    settings = [f"strategy.{setting}" for setting in [*SETTINGS["all"][1], "bucket_bytes=2000"]]
    train(lockstep, case, tmp_path / "out", "cpu", *settings, ranks=2)
    assert_same_weights(tmp_path / "out", case)
    assert_same_fetches(tmp_path / "out", case)


def test_a_program_that_paddle_sharded_can_be_offloaded_but_not_sharded_again(
    lockstep, paddle_cases, tmp_path
):
    case = fleet_case(paddle_cases, "sharded_model", tmp_path, 2)
    fields = [*variant("sharded", suffix=""), *(f"strategy.{setting}" for setting in OFFLOAD)]
    train(lockstep, case, tmp_path / "out", "cpu", *fields, ranks=2)
    assert_same_weights(tmp_path / "out", case)
    again = with_settings(*fields, "strategy.sharding=OPTIMIZER")
    error = lockstep("plan", case / "job.pbtxt", "--ranks", 2, *again, status=2).stderr
    assert "strategy.sharding and a paddle program with its own collectives" in error


@pytest.mark.parametrize("tables", ["REPLICATED", "SHARDED", "HOST"])
@pytest.mark.parametrize("ranks, pieces", [(2, 1), (2, 3), (1, 3)])
def test_dense_settings_leave_growing_tables_alone(
    lockstep, device, tmp_path, tables, ranks, pieces
):
    if device == "cuda" and (tables, ranks, pieces) != ("HOST", 2, 3):
        pytest.skip("a GPU runs only the case that has all the settings")
    rows = [
        [*row[:-1], "|".join(row[3 : 4 + row[0] + i % 2])]
        for i, row in enumerate(click_rows(301, seed=1))
    ]
    job = click_job(tmp_path, rows)
    slots = 'name: ["a", "b"] } sparse { name: "c" separator: "|"'
    job.write_text(job.read_text().replace('name: ["a", "b", "c"] rows: 211', slots))
    lockstep.train(job, tmp_path / "plain", *SMALL, device=device)
    options = strategy(f"tables={tables}", "sharding=PARAMETERS", "rings=2", *OFFLOAD)
    options += strategy(f"micro_batches={pieces}")
    lockstep.train(job, tmp_path / "out", *SMALL, *options, device=device, ranks=ranks)
    check_agreement(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "plain"))


@pytest.mark.parametrize("tables", ["REPLICATED", "HOST"])
@pytest.mark.parametrize("sharding", ["OPTIMIZER", "PARAMETERS"])
def test_fused_broadcasts_keep_every_bit_of_several_tables_keys(
    lockstep, device, tmp_path, tables, sharding
):
    if device == "cuda" and (tables, sharding) != ("REPLICATED", "PARAMETERS"):
        pytest.skip("a GPU runs only one of these")
    job = click_job(tmp_path, click_rows(301, seed=1), epochs=1)
    layers = """
        layer { name: "p" embedding { slot: "a" dim: 4 } }
        layer { name: "q" embedding { slot: ["b", "c"] dim: 3 } }
        layer { input: ["p", "q"] linear { width: 1 } }"""
    job.write_text(job.read_text().replace("rows: 211", "").replace("deepfm {}", layers))
    options = with_settings("data.lanes=2", "strategy.precision=FP32")
    lockstep.train(job, tmp_path / "plain", *options, device=device)
    options += strategy(f"tables={tables}", f"sharding={sharding}")
    lockstep.train(job, tmp_path / "out", *options, device=device, ranks=2)
    check_agreement(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "plain"))


def test_n5_an_overflow_leaves_a_growing_sharded_table_alone(lockstep, tmp_path):
    job = click_job(tmp_path, click_rows(301, seed=1), epochs=1)
    job.write_text(job.read_text().replace("rows: 211", ""))
    settings = ["tables=SHARDED", "sharding=PARAMETERS", "rings=2", "precision=FP16"]
    options = [*SMALL, *strategy(*settings, f"loss_scaling.initial={2**32}")]

    def train_for(epochs):
        out = tmp_path / "out"
        report = lockstep.train(job, out, *options, "--set", f"epochs={epochs}", ranks=2)
        return report, last_checkpoint(lockstep, out)

    # At this scale, every step of the first epoch overflows.
    first, state = train_for(1)
    assert state["lockstep/loss_scale"] == 2 ** (32 - first["steps"])
    assert state["lockstep/step"] == 0
    assert not any(x.any() for name, x in state.items() if "/moment" in name and "keys" not in name)
    # A model holds only the rows that have been trained.
    assert [len(tensors_of(tmp_path / "out")[f"embedding/{slot}"]) for slot in "abc"] == [0, 0, 0]
    later, state = train_for(8)
    assert 0 < state["lockstep/step"] < later["steps"]
    assert later["train"]["loss"] < first["train"]["loss"] - 0.01
