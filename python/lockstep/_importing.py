"""`from_torch`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lockstep._data import StrPath, disk_path
from lockstep._program import call


def from_torch(
    module: Any,
    example: Mapping[str, Any],
    *,
    loss: Callable[[Any, dict[str, Any]], Any],
    score: Callable[[Any, dict[str, Any]], Any],
    label: str | Sequence[str] | None = None,
    to: StrPath,
) -> Path:
    """Writes a job that trains the module from its present weights, and returns the job's path.

    `example` has a tensor with a few rows for each column. `loss(module, batch)` gives a scalar,
    and is traced in training mode. `score(module, batch)` gives what `predict` is to give, and is
    traced in evaluation mode. `label` names the columns that metrics compare the scores with.

    If the module cannot be imported exactly, the InputError lists every obstacle.
    """
    from lockstep._torch.export import write_job

    labels = [label] if isinstance(label, str) else list(label or [])
    job = write_job(module, example, loss, score, labels, disk_path(to, "to"))
    call(["plan", str(job), "--device=cpu", "--memory"])
    return job
