"""`fit` and `run`."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import nullcontext

from lockstep._arguments import Settings, options, settings
from lockstep._data import Data, Frame, StrPath, disk_path, scratch
from lockstep._model import Model
from lockstep._program import call
from lockstep._progress import progress_bar


def fit(
    data: Frame | StrPath,
    *,
    label: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    eval: Frame | StrPath | None = None,
    positive: str | int | Sequence[str | int] | None = None,
    weight: str | None = None,
    group: str | None = None,
    max_bad_rows: int | None = None,
    set: Settings | None = None,
    ranks: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Model:
    """Writes a job for the data, as `lockstep init` does, and runs it.

    `label`, `positive`, `weight`, `group` and `max_bad_rows` are `init`'s options. Without `eval`,
    some rows are held out. The other arguments are those of `run`.
    """
    with scratch() as files:
        train = files.file(data, "data")
        held_out = None if eval is None else files.file(eval, "eval")
        choices = options(
            label=label,
            eval=held_out,
            positive=positive,
            weight=weight,
            group=group,
            max_bad_rows=max_bad_rows,
        )
        job = call(["init", train, *choices])
        # A job on standard input takes the paths in `set` from the current folder.
        arguments = ["-", *settings(set), *options(ranks=ranks, device=device)]
        return _train(arguments, output, progress, job)


def run(
    job: StrPath,
    *,
    output: StrPath | None = None,
    train: Data | None = None,
    eval: Data | None = None,
    set: Settings | None = None,
    ranks: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Model:
    """Trains a job file, as `lockstep run` does. `train` and `eval` replace the job's files.

    Ctrl-C saves a checkpoint and raises KeyboardInterrupt, and the same call then resumes. Without
    `output`, the model is in a temporary folder that lasts as long as the returned object.
    """
    with scratch() as files:
        arguments = options(
            train=files.files(train, "train"),
            eval=files.files(eval, "eval"),
            ranks=ranks,
            device=device,
        )
        return _train([files.file(job, "job"), *settings(set), *arguments], output, progress)


def _train(arguments: list[str], output: StrPath | None, progress: bool, job: str = "") -> Model:
    model = _temporary_model() if output is None else Model(output)
    folder = disk_path(model.path, "output")
    with progress_bar(folder) if progress else nullcontext() as refresh:
        call(["run", *arguments, *options(output=folder)], refresh, stdin=job)
    return model


def _temporary_model() -> Model:
    model = Model(tempfile.mkdtemp(prefix="lockstep-model-"))
    weakref.finalize(model, shutil.rmtree, model.path, ignore_errors=True)
    return model
