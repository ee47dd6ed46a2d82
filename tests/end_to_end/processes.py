"""Background processes for tests of the control plane, and a small job to give them."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

ROWS = [300, 180, 240, 120]
EPOCHS = 3
# A filter that holds a job back until the test opens the gate, on however fast a machine.
SLOW = ["--set", "data.pipe_command=test -e gate || sleep 0.2; cat", "--set", "epochs=40"]

# A child's peak counts the memory of the process that started it, so a small one does that.
METER = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\\n{os.waitstatus_to_exitcode(status)} {usage.ru_maxrss} {usage.ru_utime}")
"""


def capped_refusal(lockstep, *arguments, megabytes, cpu_seconds=120, cwd=None):
    """The message of a command that must exit 2, with no process of its own over the caps."""
    result = subprocess.run(
        [sys.executable, "-Sc", METER, "timeout", "120", lockstep.path, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=150,
    )
    status, kibibytes, seconds = map(float, result.stdout.splitlines()[-1].split())
    assert status == 2, result.stderr
    # AddressSanitizer pads every allocation, and holds freed ones back.
    assert lockstep.is_sanitized or kibibytes < megabytes * 1024
    assert seconds < cpu_seconds
    return result.stderr


def require_mount_namespace(prefix=("unshare", "-rm")):
    """Skips the test where there are none, as in a chroot."""
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace")


def unshared_environment():
    """For processes that may be killed, which can harm other clients of NVIDIA's MPS."""
    return {name: value for name, value in os.environ.items() if not name.startswith("CUDA_MPS_")}


def write_job(folder):
    rng = random.Random(0)
    for part, rows in enumerate(ROWS):
        pairs = [(rng.randrange(50), rng.randrange(50)) for _ in range(rows)]
        lines = [f"{int(rng.random() < a / 50)},{a},{b}\n" for a, b in pairs]
        (folder / f"part-{part}.csv").write_text("y,a,b\n" + "".join(lines))
    (folder / "job.txt").write_text(
        f"""name: "small" epochs: {EPOCHS}
        data {{ train: "part-*.csv" eval: "part-0.csv" csv {{}} label {{ name: "y" }}
                sparse {{ name: ["a", "b"] rows: 100 }} batch_size: 120 }}
        model {{ deepfm {{ hidden: 8 }} }} optimizer {{ adam {{ learning_rate: 0.01 }} }}"""
    )
    return folder / "job.txt"


def wait_for(condition, seconds=90):
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, "timed out"
        # Asking often starts a process, which takes time from the tests that run beside this one.
        time.sleep(min(0.02 + waited / 5, 0.25))
    return result


def model_of(output):
    return (output / "model.safetensors").read_bytes()


def state_of(lockstep, checkpoint):
    """All tensors of a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        lockstep("merge", checkpoint, "--to", folder)
        return load_file(Path(folder) / "state.safetensors")


def report_of(output):
    return json.loads((output / "report.json").read_text())


class Started:
    """A command in the background, with its output in a file."""

    def __init__(self, command, log, environment):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=environment,
            )
        self.pid = self.process.pid

    def text(self):
        return self.log.read_text(errors="replace")

    def wait(self, status=0):
        assert self.process.wait(timeout=180) == status, self.text()
        return self.text()


class Host:
    """Starts commands, and knows all their descendants by a mark in the environment."""

    def __init__(self, lockstep, folder):
        self.lockstep = lockstep
        self.folder = folder
        self.job = write_job(folder)
        self.output = folder / "out"
        self.state = folder / "state"
        self.started = []

    def start(self, *arguments, prefix=(), **variables):
        environment = {**unshared_environment(), "STARTED_BY_TEST": str(self.folder), **variables}
        log = self.folder / f"command-{len(self.started)}.log"
        program = self.lockstep.server if arguments[0] == "serve" else self.lockstep.path
        self.started.append(Started([*prefix, program, *arguments], log, environment))
        return self.started[-1]

    def run(self, *arguments, ranks=2, device="cpu", **options):
        place = ["--output", self.output, "--ranks", ranks, "--device", device]
        return self.start("run", self.job, *place, *arguments, **options)

    def coordinator(self, *arguments, **options):
        started = self.start("coordinator", "--state", self.state, *arguments, **options)
        wait_for(lambda: "listening on" in started.text() or started.process.poll() is not None)
        return started

    def worker(self, *arguments, **options):
        return self.start(
            "worker", "--connect", self.state, "--device", "cpu", *arguments, **options
        )

    def submit(self, *arguments, output=None, status=0):
        place = ["--connect", self.state, "--output", output or self.output]
        return self.lockstep("submit", self.job, *place, *arguments, status=status)

    def status(self, condition):
        """Waits for a status that meets the condition, from the daemon or else from the run."""

        def ask():
            folder = self.state if self.state.exists() else self.output
            answer = self.lockstep("status", "--connect", folder, "--json", status=None)
            if answer.returncode != 0:
                return None
            status = json.loads(answer.stdout)
            met = condition(status)
            assert met or status["state"] not in ("FAILED", "SUCCEEDED"), status
            return met and status

        return wait_for(ask)

    def training(self, ranks=2, generation=1, step=1):
        return self.status(
            lambda status: (
                status["state"] == "RUNNING"
                and status["generation"] >= generation
                and len(status["ranks"]) == ranks
                and status["step"] >= step
            )
        )

    def open_gate(self):
        (self.folder / "gate").touch()

    def processes(self):
        mark = f"STARTED_BY_TEST={self.folder}".encode()
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (folder / "environ").read_bytes().split(b"\0"):
                    found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")[:-1]
        return found

    def print_logs(self):
        commands = [started.log for started in self.started]
        for log in [*commands, *sorted(self.output.glob("logs/*.log"))]:
            with contextlib.suppress(OSError):
                for line in log.read_text(errors="replace").splitlines()[-40:]:
                    print(f"{log.name}: {line}")

    def close(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for started in self.started:
            started.process.wait()
