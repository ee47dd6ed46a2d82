"""Scores raw rows with the model in this folder, by the rules in inputs.json.

    python client.py FILE...        prints what `lockstep predict` does

    from client import Model
    Model().score([{"city": "Paris", "age": 39, "tags": ["a", "b"]}])

It needs numpy, xxhash, and onnxruntime or paddlepaddle. It is an example: it reads tidy UTF-8 text,
and has none of Lockstep's checks.
"""

import bisect
import csv
import itertools
import json
import math
import re
import struct
import sys
import unicodedata
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

Json = dict[str, Any]
# A row has every column that the model reads: text as in a file, a number, None, or a list.
Row = dict[str, Any]

# Of inputs.json.
VERSION = 1
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "nan", "\\n", "?", "-"}
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
PADDING = "".join(map(chr, range(33))) + "\xa0"
QUOTED = re.compile(r"""(?<![^\W_])(?<!\\)(['"])(?:\\.|(?!\1)[^\\])*\1(?![^\W_]|\\)""", re.DOTALL)
PLAIN_VALUE = re.compile(r"[-+.e0-9]*|nan|None|True|False")


def text_of(cell: Any) -> str:
    """Empty for a missing value."""
    if isinstance(cell, bytes):
        cell = cell.hex() if any(byte < 32 for byte in cell) else cell.decode()
    if isinstance(cell, datetime) and cell.tzinfo:
        cell = cell.astimezone(timezone.utc)  # noqa: UP017 (Python 3.10 has no datetime.UTC)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e20:
        cell = int(cell)
    text = re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", str(cell).strip(PADDING)))
    return "" if text.lower() in MISSING else TRUTH.get(text.lower(), text)


def number_of(cell: Any) -> float:
    """NaN for a missing value."""
    text = text_of(cell).lower()
    return float(np.float32({"": "nan", "t": "1", "y": "1", "f": "0", "n": "0"}.get(text, text)))


def key_of(cell: Any, rule: str) -> int:
    if rule == "integer":
        return int(cell) % 2**64
    return xxhash.xxh3_64_intdigest(re.sub(r"^([-0-9]+)\.0$", r"\1", text_of(cell)).encode())


def value_in_list(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"" or item[0] != item[-1]:
        return re.sub(r"^([-0-9]+)\.$", r"\1", item)
    in_json = {'"': '\\"', "\\'": "'"}
    literal = re.sub(r'\\.|"', lambda found: in_json.get(found[0], found[0]), item[1:-1])
    try:
        return str(json.loads(f'"{literal}"'))
    except ValueError:
        return item[1:-1]


def items_in_brackets(text: str, separator: str) -> list[str]:
    """Python and JSON put commas between a list's items, and NumPy spaces."""
    outside = QUOTED.sub(lambda found: "'" * len(found[0]), text)
    if separator not in outside or (separator == " " and ", " in outside):
        if "," in outside:
            separator = ","
        elif text.startswith(("'", '"')) or all(map(PLAIN_VALUE.fullmatch, text.split())):
            separator = " "
    items, start = [], 0
    for piece in outside.split(separator):
        item = text[start : start + len(piece)].strip(PADDING)
        start += len(piece) + len(separator)
        if item or separator != " ":
            items.append(value_in_list(item))
    return items


def items_of(cell: Any, separator: str | None) -> list[Any]:
    if isinstance(cell, dict):
        cell = list(cell.items())
    if isinstance(cell, (list, tuple, np.ndarray)):
        # A pair is a value and its weight.
        return [f"{item[0]}:{item[1]}" if isinstance(item, tuple) else item for item in cell]
    if separator is None:
        return [cell]
    text = str(cell).strip(PADDING)
    if text.startswith("[") and text.endswith("]"):
        return items_in_brackets(text[1:-1].strip(PADDING), separator)
    return [item for item in text.split(separator) if item or separator != " "]


def dense_values(spec: Json, row: Row) -> Any:
    width = spec["shape"][1]
    values = np.array([*map(number_of, items_of(row[spec["column"]], spec.get("separator")))])
    if np.isnan(values).all():
        return np.zeros(width)
    if spec["log1p"]:
        values = (np.sign(values) * np.log1p(np.abs(values))).astype(np.float32)
    return np.nan_to_num((values - spec.get("mean", 0)) / spec.get("stddev", 1))


def weighted_keys(part: Json, row: Row) -> list[tuple[int, float]]:
    separator = part.get("separator")
    items = items_of(row[part["column"]], separator)
    if "boundaries" in part:
        value = number_of(items[0] if items else None)
        return [(0 if math.isnan(value) else 1 + bisect.bisect(part["boundaries"], value), 1)]
    if separator is None and part["key"] != "integer":
        return [(key_of(items[0], part["key"]), 1)]
    weights = [1] * len(items)
    if "weights_column" in part:
        weights = items_of(row[part["weights_column"]], separator)
    keys = []
    for item, weight in zip(items, weights, strict=False):
        if part.get("weighted") and ":" in str(item):
            item, _, weight = item.rpartition(":")
        if text_of(item):
            keys.append((key_of(item, part["key"]), float(weight)))
    if part.get("drops_zero"):
        keys = [(key, weight) for key, weight in keys if key]
    return keys or ([(0, 1)] if part.get("pads_empty") else [])


def bag_of(spec: Json, row: Row) -> list[tuple[int, float]]:
    """A row's ids and weights. Several parts make a cross."""
    bag = []
    for choice in itertools.product(*(weighted_keys(part, row) for part in spec["parts"])):
        keys, weights = zip(*choice, strict=True)
        key = keys[0]
        if len(keys) > 1:
            key = xxhash.xxh3_64_intdigest(struct.pack(f"<{len(keys)}Q", *keys))
        bag.append((key % spec["rows"] if spec["wraps"] else key, math.prod(weights)))
    return bag


def input_of(spec: Json, rows: list[Row]) -> Any:
    if spec["kind"] == "dense":
        return np.array([dense_values(spec, row) for row in rows], np.float32)
    bags = [bag_of(spec, row) for row in rows]
    length = max(spec["shape"][1], 1, *map(len, bags))
    padded = [bag + [(0, 0.0)] * (length - len(bag)) for bag in bags]
    if spec["kind"] == "weights":
        return np.array([[weight for _, weight in bag] for bag in padded], np.float32)
    return np.array([[key for key, _ in bag] for bag in padded], np.uint64).view(np.int64)


class Model:
    def __init__(self, folder: Path | str = Path(__file__).parent) -> None:
        self.description = json.loads(Path(folder, "inputs.json").read_text(encoding="utf-8"))
        if (version := self.description["version"]) != VERSION:
            raise ValueError(
                f"{folder}/inputs.json has export format {version}, and this client reads format "
                f"{VERSION}; use the client.py of the Lockstep that wrote it"
            )
        if self.description["format"] == "onnx":
            import onnxruntime  # type: ignore[import-untyped]

            self.session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        else:
            from paddle import inference

            config = inference.Config(f"{folder}/model.pdmodel", f"{folder}/model.pdiparams")
            config.disable_glog_info()
            # With hundreds of slots, Paddle's optimising passes take minutes.
            config.switch_ir_optim(len(self.description["inputs"]) < 100)
            self.predictor = inference.create_predictor(config)

    def score(self, rows: list[Row]) -> Any:
        """Returns one row of scores for each row."""
        inputs = {spec["name"]: input_of(spec, rows) for spec in self.description["inputs"]}
        if self.description["format"] == "onnx":
            return self.session.run(["scores"], inputs)[0]
        for name, values in inputs.items():
            self.predictor.get_input_handle(name).copy_from_cpu(values)
        self.predictor.run()
        return self.predictor.get_output_handle("scores").copy_to_cpu()


def read_delimited(files: Json, lines: Iterator[str]) -> Iterator[Row]:
    first = next((line for line in lines if line.strip()), "")
    names = files.get("columns")
    records = csv.reader(
        itertools.chain([first], lines),
        delimiter=files.get("delimiter") or max(",\t;|\x01", key=first.count),
        quoting=csv.QUOTE_MINIMAL if files.get("quotes", True) else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    for cells in records:
        if not cells or (cells == [""] and len(names or ()) > 1):
            continue
        if names is None:
            names = [cell.strip() for cell in cells]
        elif cells != names:
            # Rows without a header may lack all the columns that only training needs.
            absent = files.get("optional_columns", []) if len(cells) < len(names) else []
            present = [name for name in names if name not in absent]
            yield dict(zip(present, cells[: len(names)], strict=True))


def read_slots(files: Json, words: list[str]) -> Row:
    if files["format"] == "multislot":
        rest = iter(words[2 * files["prefixes"] :])
        return {slot: [*itertools.islice(rest, int(next(rest)))] for slot in files["slots"]}
    if files["format"] in ("libsvm", "libfm"):
        labelled = files["weighted_labels"] or ":" not in words[0]
        pairs = [word.split(":") for word in words[labelled:] if not word.startswith("qid:")]
        return {"features": [pair[0] for pair in pairs], "values": [pair[1] for pair in pairs]}
    ones = {name.lower() for name in files["ones"]}
    slots: Row = {name: ["1"] if name in ones else [] for name in map(str.lower, files["names"])}
    for word in words:
        name, value = (
            word.rsplit(":", 1) if files["format"] == "slot_value" else word.split(":", 1)[::-1]
        )
        if name.lower() in slots and name.lower() not in ones:
            slots[name.lower()].append(value)
    return dict(zip(files["slots"], slots.values(), strict=True))


def read_rows(files: Json, path: str) -> Iterator[Row]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        comment = files.get("comment") or ()
        lines = (line for line in file if not line.startswith(comment))
        if files["format"] in ("csv", "criteo", "parquet"):
            yield from read_delimited(files, lines)
        else:
            if files["format"] in ("libsvm", "libfm"):
                lines = (text for line in lines if (text := line.partition("#")[0].strip()))
            yield from (read_slots(files, line.split()) for line in lines if line.strip())


def main(paths: list[str]) -> None:
    model = Model()
    for path in paths:
        rows = read_rows(model.description["files"], path)
        while batch := list(itertools.islice(rows, 256)):
            for scores in model.score(batch):
                print(*scores, sep="\t")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
