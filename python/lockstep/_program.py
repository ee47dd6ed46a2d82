"""Runs the program, and turns its log into Python's and its failures into exceptions."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from lockstep._errors import LockstepError, error_for

_PACKAGED = Path(__file__).with_name("program") / "bin/lockstep"
_TETHER = Path(__file__).with_name("_tether.py")
_POLL_SECONDS = 0.25
# For the program to end after a second interrupt, and for its log to close after it has ended.
_END_SECONDS = 10
_RECORD = re.compile(r"\d\d:\d\d:\d\d (info|warning|error): (.*)")
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING}

logger = logging.getLogger("lockstep")


def program() -> str:
    """The path of the program: the one that $LOCKSTEP_PROGRAM names, or else the package's own."""
    path = Path(os.environ.get("LOCKSTEP_PROGRAM") or _PACKAGED).expanduser().absolute()
    if not shutil.which(path):
        raise LockstepError(
            f"there is no program at {path}. Install the package with pip, "
            "or set LOCKSTEP_PROGRAM to the path of a built `lockstep`"
        )
    return str(path)


class _Log:
    """Passes on a command's log, and keeps its last message, which says why it ended."""

    def __init__(self) -> None:
        self.last: list[str] = []
        self._level = "error"

    def read(self, lines: Iterable[str]) -> None:
        for line in lines:
            text = line.rstrip("\n")
            if record := _RECORD.fullmatch(text):
                self._level, text = record.groups()
                self.last = []
            self.last.append(text)
            if self._level in _LEVELS:
                logger.log(_LEVELS[self._level], "%s", text)


def _wait(process: subprocess.Popen[str], on_poll: Callable[[], None] | None) -> None:
    while True:
        try:
            process.wait(_POLL_SECONDS)
            return
        except subprocess.TimeoutExpired:
            if on_poll:
                on_poll()


def _stop(process: subprocess.Popen[str]) -> None:
    """Lets a job save its checkpoint, unless this is interrupted too."""
    try:
        process.terminate()
        # The program has its own deadline for stopping.
        process.wait()
    finally:
        process.terminate()
        try:
            process.wait(_END_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _text_file() -> IO[str]:
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogateescape")


def call(
    arguments: Iterable[str], on_poll: Callable[[], None] | None = None, stdin: str = ""
) -> str:
    """Runs a command to its end and returns its output. Calls `on_poll` a few times a second."""
    log = _Log()
    with _text_file() as given, _text_file() as output:
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", _TETHER, str(os.getpid()), program(), *arguments],
            stdin=given,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Ctrl-C must reach it once, through _stop: a second signal skips the checkpoint.
            start_new_session=True,
        )
        reader = threading.Thread(target=log.read, args=[process.stderr], daemon=True)
        try:
            reader.start()
            _wait(process, on_poll)
        except BaseException:
            _stop(process)
            raise
        finally:
            reader.join(_END_SECONDS)
            if process.stderr and not reader.is_alive():
                process.stderr.close()
        if process.returncode != 0:
            raise error_for(process.returncode, "\n".join(log.last))
        output.seek(0)
        return output.read()
