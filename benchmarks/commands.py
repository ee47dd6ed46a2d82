"""Starts the commands that a benchmark measures, and reads their memory."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

POLL_S = 0.02
TIMEOUT_S = 120
MIB = 2**20


class Gpu:
    """Reads the first GPU's free memory. It holds a CUDA context, and does nothing in it."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    def free(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def peak_of(self, process: subprocess.Popen[str], free_before: int) -> int:
        return max(free_before - self.free() for _ in polls(process))

    @functools.cached_property
    def context_bytes(self) -> int:
        """What another process takes, if it only opens a context."""
        code = "import time, commands; commands.Gpu(); time.sleep(0.3)"
        free = self.free()
        with started([sys.executable, "-B", "-c", code], cwd=Path(__file__).parent) as process:
            return self.peak_of(process, free)


def family_of(pid: int) -> list[int]:
    """The process and its descendants, parents first."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    return family


def resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


@contextlib.contextmanager
def started(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Kills what is left of the command at the end, and shows its log if it failed."""
    with tempfile.TemporaryFile("w+") as log:
        words = list(map(str, command))
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, **options)
        try:
            yield process
        finally:
            failed = process.poll()
            for pid in family_of(process.pid) if failed is None else []:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # The pipe closes once those that inherited it have ended too.
            process.communicate(timeout=TIMEOUT_S)
            if failed:
                log.seek(0)
                sys.exit(f"{' '.join(words)} failed:\n{log.read()}")


def polls(process: subprocess.Popen[str], seconds: float = TIMEOUT_S) -> Iterator[None]:
    """Yields at intervals while the process runs, and once after it has ended."""
    deadline = time.monotonic() + seconds
    while process.poll() is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args!r} ran for more than {seconds} s")
        yield
        time.sleep(POLL_S)
    yield


def memory_meter(device: str) -> Callable[[subprocess.Popen[str]], int]:
    """Gives the bytes that a command holds now. Nothing else may use the GPU meanwhile."""
    if device == "cpu":
        return lambda process: sum(map(resident_bytes, family_of(process.pid)))
    gpu = Gpu()
    idle = gpu.free()
    return lambda _: idle - gpu.free()
