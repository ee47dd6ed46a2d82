"""`eval` and `predict` on several ranks."""

import json
import os
import signal

import numpy as np
import pytest
from processes import wait_for
from small_jobs import click_job, click_rows, predict, with_settings, write_rows


@pytest.fixture(scope="module")
def model(lockstep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    lockstep.train(click_job(folder, click_rows(1000, seed=1)), folder / "out")
    return folder / "out"


@pytest.mark.parametrize(("ranks", "sharding"), [(2, "NONE"), (2, "PARAMETERS"), (3, "PARAMETERS")])
def test_ranks_score_as_one_does(lockstep, device, model, tmp_path, ranks, sharding):
    files = [
        write_rows(tmp_path / "one lane.gz", click_rows(101, seed=2)),
        write_rows(tmp_path / "empty.csv", []),
        write_rows(tmp_path / "-split.csv", click_rows(700, seed=3)),
    ]
    settings = with_settings(f"strategy.sharding={sharding}", "data.batch_size=64")
    several = ["--device", device, "--ranks", ranks, *settings]
    expected = predict(lockstep, model, *files, "--device", "cpu")
    assert len(expected) == 801
    np.testing.assert_allclose(predict(lockstep, model, *files, *several), expected, atol=1e-6)
    metrics = json.loads(lockstep("eval", model, *files, "--device", "cpu").stdout)
    printed = lockstep("eval", model, *files, *several).stdout
    assert json.loads(printed) == pytest.approx(metrics, abs=1e-5)


@pytest.mark.parametrize("command", ["predict", "eval"])
def test_bad_input_on_one_rank_is_told_once(lockstep, model, tmp_path, command):
    rows = write_rows(tmp_path / "rows.csv", [*click_rows(900, seed=2), [1, "oops", 0, 1, 2, 3]])
    text = lockstep(command, model, rows, "--device", "cpu", "--ranks", 3, status=2).stderr
    assert text.count("error") == 1 and "rows.csv:901" in text


def test_a_missing_file_is_named_once(lockstep, model, tmp_path):
    text = lockstep("predict", model, tmp_path / "gone.csv", status=2).stderr
    assert text.count("gone.csv") == 1 and "--train" not in text


def test_a_delta_is_no_model(lockstep, model, tmp_path):
    (tmp_path / "delta.safetensors").touch()
    assert "merge" in lockstep("predict", tmp_path, model.parent / "eval.csv", status=2).stderr


@pytest.mark.parametrize(
    ("rank", "fault", "words"),
    [
        (0, signal.SIGKILL, "was killed by SIGKILL"),
        (1, signal.SIGKILL, "was killed by SIGKILL"),
        (1, signal.SIGSTOP, "is frozen"),
        (None, signal.SIGTERM, "interrupted"),
    ],
)
def test_a_lost_rank_ends_the_command_and_leaves_nothing(host, model, tmp_path, rank, fault, words):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = ["--device", "cpu", "--ranks", 2, "--set", "data.pipe_command=sleep 600; cat"]
    command = host.start("predict", model, model.parent / "eval.csv", *arguments, TMPDIR=scratch)
    wait_for(lambda: ["sleep", "600"] in host.processes().values())
    ranks = [pid for pid, line in host.processes().items() if f"--as-rank={rank}" in line]
    pid = command.pid if rank is None else ranks[0]
    os.kill(pid, fault)
    text = command.wait(3)
    assert words in text and (rank is None or f"rank {rank} (pid {pid})" in text)
    wait_for(lambda: not host.processes(), seconds=10)
    assert not list(scratch.iterdir())
