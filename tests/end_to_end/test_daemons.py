"""The coordinator and workers as an operator runs them."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from processes import SLOW, model_of, report_of, require_mount_namespace, wait_for
from safetensors.numpy import load_file

SHELL = "--allow-shell"


def finished(status):
    return status["state"] == "SUCCEEDED"


def test_jobs_queue_outlive_the_coordinator_and_can_be_cancelled(host, lockstep):
    coordinator = host.coordinator()
    assert host.status(lambda _: True)["state"] == "IDLE"
    for number in (1, 2):
        assert host.submit("--ranks", 2, output=host.folder / str(number)).stdout == f"{number}\n"
    assert "another job is using" in host.submit(output=host.folder / "1", status=2).stderr
    os.kill(coordinator.pid, signal.SIGKILL)
    host.coordinator()
    lockstep("cancel", "--connect", host.state, "--job", 2)
    workers = [host.worker(), host.worker()]
    assert json.loads(host.submit("--wait").stdout)["ranks"] == 2
    jobs = json.loads(lockstep("jobs", "--connect", host.state, "--json").stdout)
    assert [job["state"] for job in jobs] == ["SUCCEEDED", "STOPPED", "SUCCEEDED"]
    lockstep.train(host.job, host.folder / "run", ranks=2)
    assert model_of(host.output) == model_of(host.folder / "1") == model_of(host.folder / "run")
    assert "SUCCEEDED" in lockstep("status", "--connect", host.state, "--watch").stdout
    os.kill(workers[0].pid, signal.SIGTERM)
    workers[0].wait(0)


def test_a_new_coordinator_finds_what_others_left_in_its_jobs_folders(host, lockstep):
    coordinator = host.coordinator()
    same, other, removed = (host.folder / name for name in ("same", "other", "removed"))
    for output in (same, other, removed):
        host.submit("--ranks", 1, output=output)
    os.kill(coordinator.pid, signal.SIGTERM)
    coordinator.wait()
    lockstep.train(host.job, same)
    lockstep.train(host.job, other, "--set", "seed=7")
    shutil.rmtree(removed)
    before = [(report_of(output), model_of(output)) for output in (same, other)]

    assert "holds another job" in host.coordinator().text()
    host.worker()
    host.status(lambda status: finished(status) and status["id"] == 3)
    jobs = json.loads(lockstep("jobs", "--connect", host.state, "--json").stdout)
    assert [job["state"] for job in jobs] == ["SUCCEEDED", "STOPPED", "SUCCEEDED"]
    assert [(report_of(output), model_of(output)) for output in (same, other)] == before
    lockstep("eval", removed, host.folder / "part-0.csv", "--device", "cpu")


def test_a_leaving_worker_claims_no_checkpoint_that_rank_0_did_not_write(host):
    host.coordinator(SHELL)
    workers = {worker.pid: worker for worker in (host.worker(SHELL), host.worker(SHELL))}
    host.submit(*SLOW, "--ranks", 2)
    leaving = workers[host.training()["ranks"][1]["worker_pid"]]
    (host.output / "checkpoints").write_text("in the way")
    os.kill(leaving.pid, signal.SIGTERM)
    assert "left without saving" in leaving.wait(3)


def test_stop_fails_if_steps_were_lost(host, lockstep):
    host.coordinator(SHELL)
    worker = host.worker(SHELL)
    host.submit(*SLOW, "--ranks", 1)
    host.training(ranks=1)
    os.kill(worker.pid, signal.SIGKILL)
    assert "before it could save" in lockstep("stop", "--connect", host.state, status=3).stderr


def test_r1_a_second_coordinator_names_the_cause(host, lockstep):
    host.coordinator()
    address = json.loads((host.state / "coordinator.json").read_text())["address"]
    assert "another coordinator" in lockstep("coordinator", "--state", host.state, status=2).stderr
    second = lockstep("coordinator", "--state", host.folder / "b", "--listen", address, status=2)
    assert "the port is in use" in second.stderr


def test_r2_a_paused_worker_writes_nothing_and_joins_afresh(host, unbroken):
    host.coordinator(SHELL)
    for _ in range(3):
        host.worker(SHELL)
    host.submit(*SLOW, "--ranks", 2, "--set", "checkpoint.every_steps=5")
    paused = host.training(step=6)["ranks"][0]
    for process in ("worker_pid", "pid"):
        os.kill(paused[process], signal.SIGSTOP)
    assert "rank 0: its worker" in host.training(generation=2)["faults"][0]
    host.open_gate()
    host.status(finished)

    def results():
        files = [path for path in host.output.rglob("*") if path.parent.name != "logs"]
        return {path: path.stat().st_mtime_ns for path in files}

    before = results()
    for process in ("pid", "worker_pid"):
        os.kill(paused[process], signal.SIGCONT)
    wait_for(lambda: paused["pid"] not in host.processes())
    assert json.loads(host.submit("--ranks", 3, "--wait", output=host.folder / "next").stdout)
    assert results() == before
    unbroken.check(host.output)


def test_a_job_goes_from_three_ranks_to_two_to_four(host, lockstep):
    elastic = [*SLOW, "--set", "data.lanes=4", "--set", "recovery.min_ranks=2"]
    elastic += ["--set", "optimizer={sgd{learning_rate:0.05}}"]
    host.coordinator(SHELL)
    workers = [host.worker(SHELL) for _ in range(3)]
    host.status(lambda status: len(status["workers"]) == 3)
    host.submit(*elastic)
    host.training(ranks=3)
    os.kill(workers[0].pid, signal.SIGTERM)
    workers[0].wait(4)
    host.training(ranks=2, generation=2)
    host.worker(SHELL), host.worker(SHELL)
    host.training(ranks=4, generation=3)
    host.open_gate()
    assert host.status(finished)["restarts"] == 0
    expected = lockstep.train(host.job, host.folder / "whole", *elastic)
    assert report_of(host.output)["rows"] == expected["rows"]
    got = load_file(host.output / "model.safetensors")
    for name, tensor in load_file(host.folder / "whole/model.safetensors").items():
        assert np.linalg.norm(got[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name


def test_r5_hosts_with_different_programs_are_refused(host):
    require_mount_namespace()
    ours, theirs = host.folder / "main.pb", host.folder / "other.pb"
    ours.write_text("one")
    theirs.write_text("two")
    host.job.write_text('paddle { main_program: "main.pb" } data { train: "part-0.csv" csv {} }')
    host.coordinator(SHELL)
    host.worker(SHELL)
    bind = 'mount --bind "$0" "$1" && shift && exec "$@"'
    host.worker(SHELL, prefix=["unshare", "-rm", "sh", "-c", bind, theirs, ours])
    text = host.submit("--ranks", 2, "--wait", status=2).stderr
    assert "main.pb differs" in text
    assert len(set(re.findall(r"rank [01]: checksum (\w+)", text))) == 2


def test_a_program_that_changes_in_the_queue_is_refused(host):
    (host.folder / "main.pb").write_text("one")
    host.job.write_text('paddle { main_program: "main.pb" } data { train: "part-0.csv" csv {} }')
    host.coordinator(SHELL)
    host.submit()
    (host.folder / "main.pb").write_text("two")
    host.worker(SHELL)
    failed = host.status(lambda status: status["state"] == "FAILED")
    assert "has changed since this job was submitted" in failed["message"]


def test_a_token_file_takes_the_place_of_the_folder(host, lockstep):
    host.coordinator()
    endpoint = json.loads((host.state / "coordinator.json").read_text())
    token = host.folder / "token"
    flags = ["--coordinator", endpoint["address"], "--token-file", token]
    for text in (f"\ufeff{endpoint['token']}\r\n", json.dumps(endpoint)):
        token.write_text(text)
        assert "IDLE" in lockstep("status", *flags).stdout
    token.write_text("wrong")
    assert "token is wrong" in lockstep("status", *flags, status=2).stderr
    assert "token is wrong" in lockstep("worker", "--device", "cpu", *flags, status=2).stderr


def test_the_operators_own_certificate_is_used(host, lockstep):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    pem = host.folder / "both.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -keyout - -out -"
    pem.write_bytes(subprocess.run(request.split(), capture_output=True, check=True).stdout)
    assert "with TLS" in host.coordinator("--tls-certificate", pem, "--tls-key", pem).text()
    published = json.loads((host.state / "coordinator.json").read_text())["certificate"]
    assert published in pem.read_text() and "PRIVATE" not in published
    # A host need have no certificate authorities.
    no_roots = {**os.environ, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(host.job)}
    assert "IDLE" in lockstep("status", "--connect", host.state, env=no_roots).stdout


@pytest.mark.parametrize("strict", ["coordinator", "worker"])
def test_each_daemon_guards_the_shell_and_its_root(host, strict, tmp_path_factory):
    for role in ("coordinator", "worker"):
        getattr(host, role)(*(["--root", host.folder] if role == strict else [SHELL]))
    outside = tmp_path_factory.mktemp("outside")
    shutil.copy(host.folder / "part-0.csv", outside)
    (host.folder / "link.csv").symlink_to(outside / "part-0.csv")
    (host.folder / "trap").mkdir()
    (host.folder / "trap/tensorboard").symlink_to(outside)

    def refusal(*arguments, **options):
        return host.submit("--wait", "--ranks", 1, *arguments, status=2, **options).stderr

    assert SHELL in refusal("--set", "data.pipe_command=touch ran; cat")
    assert "--root" in refusal("--train", outside / "part-0.csv")
    assert "--root" in refusal("--eval", host.folder / "link.csv")
    assert "--root" in refusal(output=host.folder / "trap")
    for path in (outside, f"{outside}/new/../..{host.folder}"):
        assert "--root" in refusal("--set", f'trainer=dump_fields_path: "{path}" dump_fields: "y"')
    dump = 'trainer=dump_fields_path: "d" dump_fields: "y" dump_converter: "touch ran"'
    assert SHELL in refusal("--set", dump)
    assert not (host.folder / "ran").exists()
    assert [path.name for path in outside.iterdir()] == ["part-0.csv"]
    assert "--root" in refusal(output=outside / "out")
    host.submit("--wait", "--ranks", 1)


def test_prometheus_gets_the_status(host):
    log = host.coordinator(SHELL, "--metrics", "127.0.0.1:0").text()
    host.worker(SHELL)
    host.submit(*SLOW, "--ranks", 1, "--set", 'name=a"b\\c')
    host.training(ranks=1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(re.search(r"http://\S+", log)[0], timeout=30).read().decode()
    assert 'lockstep_jobs{state="RUNNING"} 1' in text
    assert re.search(r'lockstep_step\{job_id="1",name="a\\"b\\\\c"\} [1-9]', text)


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_systemd_hears_readiness_and_the_watchdog(host, role):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        name = f"lockstep-test-{os.getpid()}"
        notify.bind(f"\0{name}")
        notify.settimeout(60)
        daemon = getattr(host, role)(NOTIFY_SOCKET=f"@{name}", WATCHDOG_USEC="100000")
        assert [notify.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        os.kill(daemon.pid, signal.SIGTERM)
        wait_for(lambda: notify.recv(99) == b"STOPPING=1")
        daemon.wait()


def test_systemd_accepts_the_units(lockstep, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    for unit in (Path(__file__).parents[2] / "configs/systemd").glob("*.service"):
        text = unit.read_text().replace("ExecStart=lockstep", f'ExecStart="{lockstep.path}"')
        (tmp_path / unit.name).write_text(text)
    units = [tmp_path / "lockstep-coordinator.service", tmp_path / "lockstep-worker@cpu.service"]
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert result.returncode == 0 and "lockstep" not in result.stderr, result.stderr
