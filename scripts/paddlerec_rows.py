"""Runs a PaddleRec model's Python reader once, and writes its rows as MultiSlot lines."""

import contextlib
import importlib.util
import math
import pickle
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

# Paddle publishes no types for these.
Variable = Any
Dataset = Any
Config = dict[str, Any]
# One array for each of the model's inputs.
Row = list[NDArray[Any]]

# Of the settings, for training and for evaluation.
DATA_KEYS = {"train": "runner.train_data_dir", "eval": "runner.test_data_dir"}
READER_KEYS = {"train": "runner.train_reader_path", "eval": "runner.infer_reader_path"}


class ExportError(Exception):
    """Its text is for the user."""


def data_folder(config: Config, part: str) -> Path | None:
    name = config.get(DATA_KEYS[part])
    return None if name is None else Path(config["config_abs_dir"], name)


def reader_class(config: Config, part: str) -> Any:
    """None if the model has no such reader."""
    name = config.get(READER_KEYS[part], "reader")
    if not name or importlib.util.find_spec(name) is None:
        return None
    return getattr(importlib.import_module(name), "RecDataset", None)


def samples(config: Config, part: str) -> Generator[Any, None, None]:
    """As the reader gives them."""
    folder = data_folder(config, part)
    if folder is None or not folder.is_dir():
        raise ExportError(f"{DATA_KEYS[part]}: {folder} is not a folder; download the model's data")
    reader = reader_class(config, part)
    if reader is None:
        raise ExportError(f"{READER_KEYS[part]} must name a module that has a RecDataset")
    # A reader may make tensors, which have values only in dygraph mode.
    with paddle.base.dygraph.guard():
        dataset = reader(sorted(map(str, folder.iterdir())), config=config)
        is_stream = isinstance(dataset, paddle.io.IterableDataset)
        yield from dataset if is_stream else (dataset[i] for i in range(len(dataset)))


def leaves(sample: Any) -> Row:
    """The arrays that a DataLoader would stack, in order."""
    if isinstance(sample, dict):
        sample = list(sample.values())
    if isinstance(sample, list | tuple):
        return [array for part in sample for array in leaves(part)]
    return [np.asarray(sample)]


def tree_samples(dataset: Dataset, inputs: Sequence[Variable], config: Config) -> list[Row]:
    """TDM's rows: Paddle's dataset adds the nodes of a tree to each of the reader's."""
    dataset.load_into_memory()
    defaults = {"tree_name": None, "tree_path": None, "tdm_layer_counts": None}
    options = {"start_sample_layer": 1, "with_hierachy": False, "seed": 0, "id_slot": 0}
    settings = {**defaults, **options}.items()
    dataset.tdm_sample(*(config.get(f"hyper_parameters.{key}", value) for key, value in settings))
    rows: list[Row] = []

    def keep(*batch: Any) -> None:
        rows.extend(map(list, zip(*map(np.array, batch), strict=True)))

    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        copies = [paddle.static.data(x.name, x.shape, x.dtype) for x in inputs]
        paddle.static.py_func(keep, copies, None)
    # Paddle leaves a file in the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        paddle.static.Executor(paddle.CPUPlace()).train_from_dataset(program, dataset)
    return rows


class Spool:
    """Rows on disk, since an input's length may be known only after the last of them."""

    def __init__(self, source: Iterable[Any], inputs: Sequence[Variable]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        self.count = 0
        self.shapes: list[set[tuple[int, ...]]] = [set() for _ in inputs]
        for sample in source:
            row = leaves(sample)
            self.count += 1
            if len(row) != len(inputs):
                raise ExportError(
                    f"row {self.count} of the reader has {len(row)} values, but the model has "
                    f"{len(inputs)} inputs"
                )
            row = [self.checked(array, x) for array, x in zip(row, inputs, strict=True)]
            for shapes, array in zip(self.shapes, row, strict=True):
                shapes.add(array.shape)
            pickle.dump(row, self.file)

    def checked(self, array: NDArray[Any], x: Variable) -> NDArray[Any]:
        shape = x.shape[1:]
        place = f"row {self.count} of the reader"
        if -1 not in shape and not x.lod_level and array.size == math.prod(shape):
            array = array.reshape(shape)
        fits = array.ndim == len(shape) and all(
            wanted in (-1, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        if not fits and not x.lod_level:
            raise ExportError(f"{place} has the shape {array.shape} for {x.name}, which is {shape}")
        if x.dtype == paddle.float32:
            return array.astype("float32")
        if array.dtype.kind == "f" and not np.array_equal(array, np.trunc(array)):
            raise ExportError(f"{place} has fractions for {x.name}, which holds integers")
        return array.astype("int64")

    def __iter__(self) -> Iterator[Row]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))


def fix_shapes(inputs: Sequence[Variable], spools: Sequence[Spool]) -> dict[int, float | None]:
    """Gives each input whose length is unknown that of its longest row.

    Returns what to pad shorter rows with, by input. None repeats a row's last value.
    """
    varying = []
    for place, x in enumerate(inputs):
        shapes = {shape for spool in spools for shape in spool.shapes[place]}
        if -1 in x.shape[1:] and not x.lod_level and shapes:
            x.desc.set_shape([-1, *map(max, zip(*shapes, strict=True))])
            varying += [place] * (len(shapes) > 1)
    if not varying:
        return {}
    # The reader has padded each batch to its own longest row, and so shows how to pad. Its padded
    # rows are those whose ids end in 0.
    ids = next((place for place in varying if inputs[place].dtype == paddle.int64), varying[0])
    ends: dict[int, set[float]] = {place: set() for place in varying}
    for row in (row for row in spools[0] if row[ids].size and row[ids].flat[-1] == 0):
        for place in (place for place in varying if len(ends[place]) < 2):
            ends[place].add(row[place].flat[-1].item())
    if not ends[ids]:
        raise ExportError(
            f"the rows of {inputs[ids].name} differ in length, and none shows how to pad them; "
            "have the reader pad all rows to one length"
        )
    fillers = {place: seen.pop() if len(seen) == 1 else None for place, seen in ends.items()}
    rules = (
        f"{inputs[place].name} to {list(inputs[place].shape[1:])} with "
        + ("its last value" if filler is None else f"{filler:g}")
        for place, filler in fillers.items()
    )
    print(
        f"The reader's batches differ in length, so every row is padded: {'; '.join(rules)}. "
        "A model that does not mask its padding then computes other values than in PaddleRec.",
        file=sys.stderr,
    )
    return fillers


def write_lines(
    path: Path, rows: Iterable[Row], inputs: Sequence[Variable], fillers: dict[int, float | None]
) -> None:
    with path.open("w", encoding="ascii") as file:
        for row in rows:
            for place, filler in fillers.items():
                lacking = np.subtract(inputs[place].shape[1:], row[place].shape)
                widths = [(0, int(count)) for count in lacking]
                row[place] = (
                    np.pad(row[place], widths, mode="edge")
                    if filler is None
                    else np.pad(row[place], widths, constant_values=filler)
                )
            print(*map(_slot, row), file=file)


def _slot(array: NDArray[Any]) -> str:
    # A slot cannot be empty, so Paddle's writers give it one 0.
    values = array.ravel().tolist() or [0]
    texts = map("{:.9g}".format if array.dtype.kind == "f" else str, values)
    return f"{len(values)} {' '.join(texts)}"
