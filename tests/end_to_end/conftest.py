"""Fixtures for tests that drive the built program, as a user does."""

import fcntl
import hashlib
import importlib.util
import json
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from networks import ip, join, new_host
from processes import SLOW, Host, model_of, report_of, unshared_environment

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--lockstep", default=ROOT / "build/lockstep", help="the program to test")
    parser.addoption("--server", help="the program that serves, if it is another")
    parser.addoption("--paddle-python", help="a Python that has PaddlePaddle 2.6.2")
    parser.addoption("--torch-python", help="a Python that has PyTorch, if this one has not")
    parser.addoption("--weed", default=shutil.which("weed"), help="SeaweedFS's program")
    parser.addoption("--paddle-cases", help="what `python -m paddle_cases` wrote, if not in extra/")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The GPU's longest tests are those that kill ranks, so they start first."""
    kills = ("kill", "chaos", "snapshot")
    items.sort(key=lambda item: not ("[cuda" in item.name and any(w in item.name for w in kills)))


class Lockstep:
    """Runs the program. A command that outlasts its time is killed, and fails the test."""

    def __init__(self, path, server=None):
        self.path = path
        self.server = server or path
        self.is_sanitized = b"__asan_init" in Path(path).read_bytes()
        # AddressSanitizer's build trains many times more slowly.
        self.slowness = 5 if self.is_sanitized else 1

    def __call__(self, *arguments, status=0, timeout=180, **options):
        """Returns the finished process, which must exit with `status` unless that is None."""
        # When one rank fails, the others are killed.
        if status != 0:
            options.setdefault("env", unshared_environment())
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout * self.slowness,
            **options,
        )
        assert status in (None, result.returncode), f"exit {result.returncode}:\n{result.stderr}"
        return result

    def train(self, job, output, *arguments, device="cpu", ranks=1, says=(), **options):
        """Runs a job to its end, and returns its report. Its log must hold all that `says` does."""
        place = ["--device", device, "--ranks", ranks]
        run = self("run", job, "--output", output, *place, *arguments, **options)
        for words in says:
            assert words in run.stderr
        return json.loads((output / "report.json").read_text())


@pytest.fixture(scope="session")
def lockstep(pytestconfig):
    return Lockstep(
        Path(pytestconfig.getoption("lockstep")).resolve(), pytestconfig.getoption("server")
    )


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("LOCKSTEP_TEST_DATA"):
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    return Path(os.environ["LOCKSTEP_TEST_DATA"]).resolve(strict=True)


@pytest.fixture(scope="session")
def paddle_python(pytestconfig):
    path = pytestconfig.getoption("paddle_python")
    if not path:
        pytest.skip("needs PaddlePaddle: run scripts/test.sh --with-paddle")
    return path


@pytest.fixture(scope="session")
def torch_python(pytestconfig):
    if path := pytestconfig.getoption("torch_python"):
        return path
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch: run scripts/test.sh --with-torch")
    return sys.executable


@pytest.fixture(scope="session")
def train_in_torch(torch_python):
    command = [torch_python, "-B", Path(__file__).with_name("torch_training.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def train(case):
            print(json.dumps(case), file=peer.stdin, flush=True)
            assert select.select([peer.stdout], [], [], 300)[0], "PyTorch took too long"
            assert peer.stdout.readline() == "done\n"

        yield train
        peer.kill()


@pytest.fixture(scope="session")
def site(lockstep, tmp_path_factory):
    """A folder with the Python package, whose program is the one under test."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "python/lockstep", folder / "lockstep")
    (folder / "lockstep/program/bin").mkdir(parents=True)
    (folder / "lockstep/program/bin/lockstep").symlink_to(lockstep.path)
    return folder


@pytest.fixture(scope="session")
def ask_torch(torch_python, site):
    """Calls a function of torch_modules/__main__.py."""
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    with subprocess.Popen(
        [os.path.abspath(torch_python), "-B", "-m", "torch_modules"],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as peer:

        def ask(*call):
            print(json.dumps(call, default=str), file=peer.stdin, flush=True)
            assert select.select([peer.stdout], [], [], 300)[0], "PyTorch took too long"
            answer = json.loads(peer.stdout.readline())
            assert "error" not in answer, answer["error"]
            return answer["result"]

        yield ask
        peer.kill()


@pytest.fixture(scope="session")
def paddle_cases(request):
    """Jobs with real Paddle's results: recorded now, or earlier on a host that has Paddle."""
    if given := request.config.getoption("paddle_cases"):
        return Path(given).resolve(strict=True)
    if (ROOT / "extra/paddle_cases").is_dir():
        return ROOT / "extra/paddle_cases"
    python = os.path.abspath(request.getfixturevalue("paddle_python"))
    sources = [*ROOT.glob("tests/end_to_end/paddle_cases/*.py"), *ROOT.glob("scripts/paddle_*.py")]
    digest = hashlib.sha256((ROOT / "scripts/requirements-paddle.txt").read_bytes())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    cache = request.config.cache.mkdir("paddle_cases")
    folder = cache / digest.hexdigest()
    # One of the processes that run tests records them, and later runs find them there.
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            for stale in cache.glob("*/"):
                shutil.rmtree(stale)
            command = [python, "-B", "-m", "paddle_cases", folder]
            subprocess.run(command, cwd=Path(__file__).parent, check=True, timeout=900)
            (folder / "done").touch()
    return folder


@pytest.fixture(scope="session")
def why_no_gpu(lockstep):
    """None if a GPU can be used."""
    if not shutil.which("nvidia-smi"):
        return "there is no nvidia-smi"
    if b"GPU " not in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60).stdout:
        return "nvidia-smi lists none"
    if not (lockstep.path.parent / "liblockstep_cuda.so").exists():
        return "the CUDA module was not built"
    return None


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, why_no_gpu):
    if request.param == "cuda" and why_no_gpu:
        pytest.skip(f"needs a GPU: {why_no_gpu}")
    return request.param


@pytest.fixture
def host(lockstep, tmp_path):
    """Starts Lockstep's processes in the background, and ends those that are left."""
    made = Host(lockstep, tmp_path)
    yield made
    made.close()
    # pytest shows this only for a test that failed.
    made.print_logs()


class Unbroken:
    """The long form of the host's job, run on two CPU ranks without a fault."""

    def __init__(self, lockstep, folder):
        host = Host(lockstep, folder)
        host.open_gate()
        host.run(*SLOW).wait()
        self.output = host.output

    def check(self, output):
        assert model_of(output) == model_of(self.output)
        for name in ("steps", "rows", "train", "eval"):
            assert report_of(output)[name] == report_of(self.output)[name]
        points = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        steps = [point["step"] for point in points if "loss" in point]
        assert steps == sorted(set(steps))


@pytest.fixture(scope="session")
def unbroken(lockstep, tmp_path_factory):
    return Unbroken(lockstep, tmp_path_factory.mktemp("unbroken"))


def pytest_terminal_summary(terminalreporter):
    """Prints the lines that scripts/tally.sh reads."""
    stats = terminalreporter.stats
    skipped = stats.get("skipped", [])
    for report in skipped:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        terminalreporter.write_line(f"SKIPPED {report.nodeid} -- {reason}")
    passed = len(stats.get("passed", []))
    failed = len(stats.get("failed", [])) + len(stats.get("error", []))
    terminalreporter.write_line(f"{passed} passed, {failed} failed, {len(skipped)} skipped")


@pytest.fixture
def two_hosts():
    """Command prefixes for two hosts, each with a dead-end link and a shared one."""
    with new_host("first") as first, new_host("second") as second:
        for number, prefix in enumerate([first, second], 1):
            ip(prefix, "link add dead type veth peer name end")
            ip(prefix, f"addr add 10.9.{number}.1/24 dev dead", "link set dead up")
        join([first, second], "shared", "10.1.0")
        yield [first, second]
