"""A folder in which to run Lockstep, whose contents can be moved to another machine."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Stands for the folder in recorded files. Both are equally long, since the paths in a coordinator's
# database have their lengths before them.
RECORDED_ROOT = b"/recorded/release/root"
# A checkpoint resumes only on data files whose times have not changed.
FILE_TIME = 1_700_000_000


def wait_for(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 90
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("Lockstep did not get there in time")
        time.sleep(0.05)
    return result


class Workspace:
    def __init__(self, program: Path, root: Path) -> None:
        self.program = program
        self.root = root

    def write(self, name: str | Path, contents: str | bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        os.utime(path, (FILE_TIME, FILE_TIME))

    def read(self, name: str) -> str:
        return (self.root / name).read_text()

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.program), *arguments]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=180)

    def run(self, *arguments: str) -> str:
        """The standard output of a command that must succeed."""
        result = self.call(*arguments)
        if result.returncode != 0:
            raise RuntimeError(f"{arguments} exited with {result.returncode}:\n{result.stderr}")
        return result.stdout

    def train(self, job: str, output: str, *arguments: str) -> str:
        return self.run("run", job, "--output", output, "--device", "cpu", *arguments)

    @contextlib.contextmanager
    def start(self, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        command = [str(self.program), *arguments]
        with subprocess.Popen(command, cwd=self.root, stdout=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def coordinator(self, state: str) -> Iterator[None]:
        with self.start("coordinator", "--state", state):
            wait_for((self.root / state / "coordinator.json").exists)
            yield

    def recorded(self, path: Path) -> bytes:
        """A file's contents, without this folder's path."""
        return path.read_bytes().replace(bytes(self.root), RECORDED_ROOT)

    def restore(self, folder: Path) -> None:
        for path in folder.rglob("*"):
            if path.is_file():
                contents = path.read_bytes().replace(RECORDED_ROOT, bytes(self.root))
                self.write(path.relative_to(folder), contents)


@contextlib.contextmanager
def workspace(program: Path) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="lockstep-", dir="/tmp") as folder:
        root = Path(folder).resolve()
        if len(bytes(root)) != len(RECORDED_ROOT):
            raise RuntimeError(f"{root} is not as long as {RECORDED_ROOT.decode()}")
        yield Workspace(program, root)
