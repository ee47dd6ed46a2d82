"""A run's progress bar, from what `lockstep status` says."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lockstep._program import program

_STATUS_SECONDS = 5
_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed}  {desc}"


def _ranks(output: Path) -> list[dict[str, Any]]:
    """Empty while the run is starting or does not answer."""
    command = [program(), "status", f"--connect={output}", "--json"]
    try:
        status = subprocess.run(command, capture_output=True, check=True, timeout=_STATUS_SECONDS)
    except subprocess.SubprocessError:
        return []
    return list(json.loads(status.stdout).get("ranks", []))


def _describe(rank: dict[str, Any]) -> str:
    if rank["phase"] != "training" or rank["loss"] is None:
        return str(rank["phase"])
    speed = f"{rank['samples_per_s']:,.0f} rows/s"
    return f"epoch {rank['epoch']}  step {rank['step']}  loss {rank['loss']:.4f}  {speed}"


@contextmanager
def progress_bar(output: Path) -> Iterator[Callable[[], None]]:
    """Yields the function that brings the bar up to date."""
    from tqdm import tqdm

    with tqdm(total=1.0, desc="starting", bar_format=_FORMAT) as bar:

        def refresh() -> None:
            if ranks := _ranks(output):
                bar.n = min(max(rank["fraction"] for rank in ranks), 1.0)
                bar.set_description_str(_describe(ranks[0]))

        yield refresh
        bar.n = 1.0
        bar.set_description_str("done")
