"""`lockstep run`: its processes, its output folder and how it fails."""

import contextlib
import json
import os
import pty
import signal
import socket
import subprocess

import pytest
from processes import EPOCHS, ROWS, SLOW, model_of, report_of, wait_for


def test_a_run_prints_its_report_and_leaves_its_results(host, lockstep):
    result = lockstep("run", host.job, "--output", host.output, "--ranks", 2, "--device", "cpu")
    report = json.loads(result.stdout)
    assert report == report_of(host.output)
    assert report["rows"]["trained"] == EPOCHS * sum(ROWS)
    assert {path.name for path in host.output.glob("[!.]*")} == {
        *("checkpoints", "job.pbtxt", "logs", "metrics.jsonl", "model.safetensors"),
        *("report.json", "tensorboard", "columns.pb", "fingerprints.txt"),
    }
    *lines, last = map(json.loads, (host.output / "metrics.jsonl").read_text().splitlines())
    points = [line for line in lines if "loss" in line]
    assert [point["step"] for point in points] == list(range(1, report["steps"] + 1))
    assert points[-1]["rows"] == report["rows"]["trained"]
    assert last["eval"] == report["eval"]


def test_a_terminal_gets_a_progress_bar(host):
    ours, theirs = pty.openpty()
    command = [host.lockstep.path, "run", host.job, "--output", host.output, "--device", "cpu"]
    with subprocess.Popen([*command, *SLOW], stdout=subprocess.PIPE, stderr=theirs) as run:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while block := os.read(ours, 4096):
                shown += block
                if b"\r[#" in shown:
                    host.open_gate()
        assert json.loads(run.stdout.read())["state"] == "SUCCEEDED"
    os.close(ours)
    assert b"\r[#" in shown and b" loss " in shown


def test_a_finished_folder_is_left_alone_and_another_jobs_is_refused(host):
    host.run().wait()
    saved = (host.output / "model.safetensors").stat().st_mtime_ns
    assert "finished" in host.run("--set", "strategy.sync=STREAM_WAIT", ranks=1).wait()
    assert "seed" in host.run("--set", "seed=5").wait(2)
    assert "epochs" in host.run("--set", "epochs=1").wait(2)
    assert (host.output / "model.safetensors").stat().st_mtime_ns == saved


@pytest.mark.parametrize("name", ["job.pbtxt", "report.json", "model.safetensors"])
def test_a_users_own_file_is_not_replaced(host, name):
    host.output.mkdir()
    (host.output / name).write_text("# mine")
    assert "choose another --output" in host.run().wait(2)
    assert [path.read_text() for path in host.output.iterdir()] == ["# mine"]


def test_r1_a_second_run_on_one_folder_is_refused(host):
    first = host.run(*SLOW)
    host.training()
    assert "another run is using" in host.run(*SLOW).wait(2)
    host.open_gate()
    first.wait()
    assert report_of(host.output)["restarts"] == 0


@pytest.mark.parametrize("part", [0, 3])
def test_bad_input_on_any_rank_gives_that_ranks_message(host, part):
    path = host.folder / f"part-{part}.csv"
    good = path.read_text()
    path.write_bytes(good.encode() + b"caf\xe9,1,2\n")
    text = host.run(ranks=3).wait(2)
    assert f"part-{part}.csv:{ROWS[part] + 2}" in text
    assert text.count("error:") == 1 and "restarting" not in text
    assert not (host.output / "model.safetensors").exists()
    assert not host.processes()
    # The folder is not spoilt for a mended job.
    path.write_text(good)
    host.run("--set", "seed=2").wait()


def test_without_restarts_a_death_ends_the_run(host):
    run = host.run(*SLOW, "--set", "recovery.max_restarts=0", ranks=3)
    os.kill(host.training(ranks=3)["ranks"][2]["pid"], signal.SIGKILL)
    text = run.wait(3)
    assert "rank 2" in text and "SIGKILL" in text
    assert report_of(host.output)["state"] == "FAILED"
    assert not (host.output / "model.safetensors").exists()
    assert not host.processes()


@pytest.mark.parametrize("victim", ["run", "worker", "trainer"])
def test_r4_no_descendant_outlives_a_kill(host, victim):
    hang = "data.pipe_command=setsid sleep 1000 | sleep 1000"
    run = host.run("--set", hang, "--set", "recovery.max_restarts=0")
    wait_for(lambda: list(host.processes().values()).count(["sleep", "1000"]) >= 4)
    rank = host.status(lambda status: len(status["ranks"]) == 2)["ranks"][0]
    pids = {"run": run.pid, "worker": rank["worker_pid"], "trainer": rank["pid"]}
    os.kill(pids[victim], signal.SIGKILL)
    wait_for(lambda: not host.processes(), seconds=10)


def test_r6_a_failed_allocation_is_not_retried(host, lockstep):
    if lockstep.is_sanitized:
        pytest.skip("AddressSanitizer cannot start under ulimit -v")
    limited = ["sh", "-c", 'ulimit -v 8000000 && exec "$@"', "sh"]
    # A table that is too large would be refused before any allocation.
    text = host.run("--set", "model.deepfm.hidden=65536,65536", prefix=limited).wait(3)
    assert "free" in text and "restarting" not in text
    assert report_of(host.output)["restarts"] == 0


def test_r10_a_proxy_is_not_used(host):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        host.run(http_proxy=url, https_proxy=url, grpc_proxy=url, no_proxy="").wait()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_r11_a_low_limit_is_named_once(host):
    text = host.run(prefix=["taskset", "-c", min(os.sched_getaffinity(0))]).wait()
    assert text.count("this rank is bound to one core") == 1


def test_an_odd_folder_name_stays_a_name(host):
    host.run().wait()
    plain = model_of(host.output)
    host.output = host.folder / "-a b'\"$(touch x){}é"
    host.run().wait()
    assert model_of(host.output) == plain
