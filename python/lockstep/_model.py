"""A trained model, and the commands that read one."""

from __future__ import annotations

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lockstep._arguments import Settings, options, settings
from lockstep._data import Data, Frame, StrPath, disk_path, location, scratch
from lockstep._errors import InputError
from lockstep._program import call

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Model:
    """A run's output folder. `fit`, `run` and `load` return one.

    Its methods take `set`, `device` and `ranks` as the commands take `--set`, `--device` and
    `--ranks`. `path` is a Path, or text for a model in an object store.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = location(path)

    def __repr__(self) -> str:
        return f"lockstep.load({str(self.path)!r})"

    @property
    def report(self) -> dict[str, Any]:
        """The run's report.json, with its steps, rows and metrics."""
        return dict(json.loads(self._read("report.json")))

    @property
    def job(self) -> str:
        """The text of the job that trained it, with every default filled in."""
        return self._read("job.pbtxt")

    def predict(
        self,
        data: Data,
        *,
        layer: str | None = None,
        set: Settings | None = None,
        device: str | None = None,
        ranks: int | None = None,
    ) -> NDArray[np.float32]:
        """The scores in the rows' order: [rows], or [rows, labels] for several labels.

        With `layer`, that layer's values: [rows, width].
        """
        import numpy as np
        import pyarrow.parquet

        with scratch() as files:
            to = files.folder / "scores.parquet"
            inputs = files.files(data, "data")
            self._call("predict", inputs, set, to=to, layer=layer, device=device, ranks=ranks)
            columns = pyarrow.parquet.read_table(to).columns
        scores = np.column_stack([column.to_numpy() for column in columns])
        return scores[:, 0] if len(columns) == 1 and layer is None else scores

    def recommend(
        self,
        data: Data,
        *,
        top: int | None = None,
        items: Frame | StrPath | None = None,
        set: Settings | None = None,
        device: str | None = None,
        ranks: int | None = None,
    ) -> list[list[str]]:
        """Each row's `top` best items (by default 10), of the job's catalogue or of `items`."""
        with scratch() as files:
            inputs = files.files(data, "data")
            catalogue = None if items is None else files.file(items, "items")
            text = self._call(
                "recommend", inputs, set, top=top, items=catalogue, device=device, ranks=ranks
            )
        return list(csv.reader(io.StringIO(text, newline=""), delimiter="\t"))

    def evaluate(
        self,
        data: Data,
        *,
        by: str | None = None,
        set: Settings | None = None,
        device: str | None = None,
        ranks: int | None = None,
    ) -> dict[str, Any]:
        """The metrics on labelled rows. With `by`, also `slices`: those of each of its values."""
        with scratch() as files:
            inputs = files.files(data, "data")
            text = self._call("eval", inputs, set, by=by, device=device, ranks=ranks)
        return dict(json.loads(text))

    def importance(
        self,
        data: Data,
        *,
        rows: int | None = None,
        set: Settings | None = None,
        device: str | None = None,
        ranks: int | None = None,
    ) -> dict[str, Any]:
        """How far the metric falls without each input, on a sample of up to `rows` rows."""
        with scratch() as files:
            inputs = files.files(data, "data")
            text = self._call("importance", inputs, set, rows=rows, device=device, ranks=ranks)
        return dict(json.loads(text))

    def export(
        self,
        to: StrPath,
        *,
        format: Literal["onnx", "paddle", "paddle-params"] = "onnx",
        layer: str | None = None,
        set: Settings | None = None,
    ) -> Path:
        """Writes a folder with the model to serve and an example client, and returns it.

        With `layer`, the model gives that layer's values.
        """
        folder = disk_path(to, "to")
        self._call("export", [], set, format=format, to=folder, layer=layer)
        return folder

    def _call(self, command: str, inputs: list[str], fields: Settings | None, **values: Any) -> str:
        return call([command, str(self.path), *inputs, *settings(fields), *options(**values)])

    def _read(self, name: str) -> str:
        if isinstance(self.path, str):
            raise InputError(f"{name} is read only from a disk; copy it from the store")
        try:
            return (self.path / name).read_text(encoding="utf-8")
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self.path} has no {name}; a finished run's folder has") from None


def load(path: StrPath) -> Model:
    """Opens a run's output folder or its `store`, or a job file that names saved parameters."""
    model = Model(path)
    if isinstance(model.path, Path) and not model.path.exists():
        raise InputError(f"there is no {model.path}; give the `output` of a run")
    return model
