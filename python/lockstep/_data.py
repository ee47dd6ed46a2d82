"""Frames and paths as the files that the program reads."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from lockstep._errors import InputError, LockstepError

StrPath = str | os.PathLike[str]


class Frame(Protocol):
    """A pandas or Polars frame, an Arrow table, or anything else that Arrow can read."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data = Frame | StrPath | Sequence[Frame | StrPath]

# Ranks share a Parquet file by its row groups.
_GROUPS, _MOST_ROWS_IN_GROUP = 16, 65536


def location(path: StrPath) -> Path | str:
    """A full path, or a URL as text."""
    # Path("s3://bucket") drops one of the slashes.
    text = re.sub(r"^s3:/(?!/)", "s3://", os.fspath(path))
    return text if re.match(r"[^/]+://", text) else Path(text).expanduser().absolute()


def disk_path(path: StrPath, name: str) -> Path:
    """The full path of an argument that names a place to write."""
    place = location(path)
    if isinstance(place, str):
        # A URL may hold credentials, so it is not repeated.
        raise InputError(
            f"`{name}` must be on a disk. To keep a run's results in an object store too, "
            "set the job's `store`"
        )
    return place


class Scratch:
    """The temporary files of one call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self, data: Data | None, name: str) -> list[str]:
        """Full paths. A frame is written to a file, which messages call by the argument's name."""
        if data is None:
            return []
        if not isinstance(data, list | tuple):
            return [self.file(data, name)]
        if not data:
            raise InputError(f"`{name}` is an empty list; give a frame or a path")
        return [self.file(part, f"{name}-{number}") for number, part in enumerate(data)]

    def file(self, data: object, name: str) -> str:
        if isinstance(data, str | os.PathLike):
            return str(location(data))
        path = self.folder / f"{name}.parquet"
        _write_frame(data, path, name)
        return str(path)


@contextmanager
def scratch() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        try:
            yield Scratch(Path(folder))
        except LockstepError as error:
            error.args = (str(error).replace(folder + "/", ""),)
            raise


def _writable(field: Any) -> Any:
    """Arrow cannot write the string views in which Polars keeps its categories."""
    import pyarrow

    kind = field.type
    if pyarrow.types.is_large_list(kind):
        return field.with_type(pyarrow.large_list(_writable(kind.value_field)))
    if pyarrow.types.is_dictionary(kind) and pyarrow.types.is_string_view(kind.value_type):
        return field.with_type(pyarrow.dictionary(kind.index_type, pyarrow.large_string()))
    return field


def _write_frame(frame: Any, path: Path, name: str) -> None:
    # Imported late, so that the `lockstep` command starts quickly.
    import pyarrow
    import pyarrow.parquet

    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(frame, pandas.DataFrame):
            # An index is not a column, and must not become an input.
            table = pyarrow.Table.from_pandas(frame, preserve_index=False)
        elif hasattr(frame, "__arrow_c_stream__"):
            table = pyarrow.table(frame)
            table = table.cast(pyarrow.schema(map(_writable, table.schema)))
        else:
            raise TypeError(
                f"it is a {type(frame).__name__}; give a pandas or Polars DataFrame, "
                "an Arrow table or a path"
            )
        rows = min(len(table) // _GROUPS + 1, _MOST_ROWS_IN_GROUP)
        pyarrow.parquet.write_table(table, path, row_group_size=rows)
    except (pyarrow.ArrowException, OverflowError, TypeError, ValueError) as error:
        reasons = "; ".join(map(str, error.args))
        raise InputError(f"`{name}` cannot be read as a table: {reasons}") from error
