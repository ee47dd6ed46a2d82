"""Scores raw rows with the model in this folder, by the rules in inputs.json.

    python client.py FILE...        prints what `lockstep predict` does

    from client import Model
    Model().score([{"city": "Paris", "age": 39, "tags": ["a", "b"]}])

It needs numpy, xxhash, and onnxruntime or paddlepaddle. It is an example: it reads tidy text,
and has few of Lockstep's checks.
"""

import bisect
import codecs
import csv
import itertools
import json
import math
import re
import struct
import sys
import unicodedata
from collections import ChainMap
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import numpy as np
import xxhash

Json = dict[str, Any]
# A row has every column that the model reads: text as in a file, a number, a date, None, or a list.
Row = Mapping[str, Any]

# Of inputs.json. Below, `first` is true for a model with the rules of release 0.1.0.
VERSION = 2
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "nan", "\\n", "?", "-"}
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
INFINITIES = {"Inf": "inf", "Infinity": "inf", "-Inf": "-inf", "-Infinity": "-inf"}
UNIX_TIME = {"format": "", "ticks_per_second": 1}
EPOCH = datetime(1970, 1, 1)
PADDING = "".join(map(chr, range(33))) + "\xa0"

# 007 and 12e34 are codes, not numbers.
NUMBER = re.compile(
    r"-?(?=\.?\d)((0|[1-9]\d*)?(\.\d*([eE][-+]?\d{1,3})?)?|\d[eE][-+]\d{1,3})", re.ASCII
)
GROUPED = re.compile(r"-?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*(\.[^, ']*)?", re.ASCII)
CLOCK = r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d*))?)?"
ZONE = r" ?(?:Z|UTC|([-+])(\d\d)(?::?(\d\d))?)?"
DATE = re.compile(rf"(\d{{4}})([-/])(\d\d?)\2(\d\d?)(?:[ T]{CLOCK}{ZONE})?", re.ASCII)

QUOTED = re.compile(r"""(?<![^\W_])(?<!\\)(['"])(?:\\.|(?!\1)[^\\])*\1(?![^\W_]|\\)""", re.DOTALL)
PLAIN_VALUE = re.compile(r"[-+.e0-9]*|nan|None|True|False")
LATER_PLAIN_VALUE = re.compile(PLAIN_VALUE.pattern + r"|-?inf|<NA>|.*\)|b'.*")
LIST_MAKERS = {"array", "tensor", "list", "set", "frozenset", "c", "List", "Vector", "Set", "Map"}
LIST_MAKERS |= {"WrappedArray", "ArraySeq", "ArrayBuffer"}
VALUE_MAKERS = {"Decimal", "Timestamp", "UUID", "tensor"}


def plain_object(cell: Any) -> Any:
    """Arrow's, pandas's, Polars's and PyTorch's values and arrays, as Python's or NumPy's."""
    if hasattr(cell, "as_py"):
        return cell.as_py()
    if isinstance(cell, np.ndarray):
        return cell[()] if cell.ndim == 0 else list(cell)
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(cell, method) and not isinstance(cell, np.generic):
            return getattr(cell, method)()
    return cell


def printed(cell: Any) -> str:
    """The text that a file would hold for one value."""
    if type(cell) is str:
        return cell.strip(PADDING)
    cell = plain_object(cell)
    if isinstance(cell, (list, tuple, set, frozenset, dict)):
        raise ValueError(f"{cell!r} holds several values, where the model takes one")
    if cell is np.ma.masked or (not isinstance(cell, str) and str(cell) in ("<NA>", "NaT")):
        return ""
    if isinstance(cell, (bytes, bytearray)):
        is_text = all(byte >= 32 for byte in cell)
        cell = cell.decode(errors="surrogateescape") if is_text else cell.hex()
    elif isinstance(cell, datetime) and cell.tzinfo:
        cell = cell.astimezone(timezone.utc)  # noqa: UP017 (Python 3.10 has no datetime.UTC)
    elif isinstance(cell, (float, np.floating)) and abs(float(cell)) < 2**53 and cell % 1 == 0:
        cell = int(cell)
    return str(cell).strip(PADDING)


def is_missing(text: str, first: bool) -> bool:
    return text.lower() in MISSING or (not first and text in ("<NA>", "NaT", "-nan"))


def ungrouped(text: str) -> str:
    return text.replace(found[1], "") if (found := GROUPED.fullmatch(text)) else text


def digits_of(number: Decimal) -> str:
    return "".join(map(str, number.as_tuple().digits)).strip("0")


def plain_number(text: str) -> str:
    number = Decimal(text)
    is_fraction = len(digits_of(number)) > number.adjusted() + 1
    if is_fraction and 6 < len(digits_of(number)) <= 19 and -308 < number.adjusted() < 9:
        # Digits past the 15th, and those of a widened float32, tell only how it was stored.
        text, narrow = f"{float(text):.14e}", np.float32(float(text))
        is_widened = abs(narrow) >= np.finfo(np.float32).tiny and f"{float(narrow):.14e}" == text
        number = Decimal(np.format_float_scientific(narrow) if is_widened else text)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def plain_time(text: str) -> str | None:
    """In UTC, and without a time of day if that is midnight."""
    if clock := re.fullmatch(CLOCK, text, re.ASCII):
        hour, minute, second, fraction = clock.groups("0")
        return f"{hour:0>2}:{minute}:{second:0>2}.{fraction.rstrip('0')}".rstrip(".")
    if not (date := DATE.fullmatch(text)):
        return None
    year, _, month, day, hour, minute, second, fraction, sign, hours, minutes = date.groups("0")
    try:
        time = datetime(int(year), int(month), int(day), int(hour), int(minute), int(second))
        time -= timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
    except (ValueError, OverflowError):
        return None
    return f"{time}.{fraction.rstrip('0')}".rstrip(".").removesuffix(" 00:00:00")


def text_of(cell: Any, first: bool = False) -> str:
    """The one spelling of a value, whichever program printed it. Empty for a missing value."""
    text = re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", printed(cell)))
    if is_missing(text, first):
        return ""
    if not first:
        number = ungrouped(text)
        if len(number) <= 400 and NUMBER.fullmatch(number):
            return plain_number(number)
        text = plain_time(text) or INFINITIES.get(text, text)
    elif isinstance(cell, (float, np.floating)) and 1e-4 <= abs(float(cell)) < 1e20:
        text = str(int(cell)) if cell % 1 == 0 else np.format_float_positional(cell)
    return re.sub(r"^([-0-9]+)\.0$", r"\1", TRUTH.get(text.lower(), text))


def is_rounded_id(cell: Any) -> bool:
    """Whether a whole number is too long for the float that holds it, or that held it."""
    text = printed(cell)
    if len(text) > 400 or not NUMBER.fullmatch(text):
        return False
    number = Decimal(text)
    digits = len(digits_of(number))
    if digits <= 3 or digits > number.adjusted() + 1:
        return False
    if isinstance(cell, np.float32):
        return abs(number) >= 2**24
    if re.fullmatch(r"-?\d\.\d{4,5}E\+\d+", text) and digits >= 5 and number.adjusted() >= 11:
        return True
    from_float = digits <= 17 or Decimal(f"{float(text):.{digits - 1}e}") == number
    return abs(number) >= 2**53 and from_float and bool(re.search(r"[eE]|\.0?$", text))


def key_of(cell: Any, rule: str, first: bool = False) -> int:
    if rule == "integer":
        return int(text_of(cell)) % 2**64
    return xxhash.xxh3_64_intdigest(text_of(cell, first).encode(errors="surrogateescape"))


def number_of(cell: Any, first: bool = False) -> float:
    """NaN for a missing value."""
    text = printed(cell)
    if is_missing(text, False):
        return math.nan
    text = ungrouped(text).lower()
    value = float({**TRUTH, "t": "1", "y": "1", "f": "0", "n": "0"}.get(text, text))
    return float(np.float32(value)) if first else value


def seconds_of(cell: Any, time: Json) -> float:
    """Since 1970, in UTC. NaN for a missing value."""
    text = printed(cell)
    if is_missing(text, False):
        return math.nan
    plain = plain_time(text)
    if time["format"]:
        try:
            plain = str(datetime.strptime(text, time["format"]))
        except ValueError:
            if plain is None:
                raise
    if plain is None:
        return float(math.floor(float(text) / time["ticks_per_second"]))
    plain = plain.partition(".")[0]
    instant = datetime.fromisoformat(plain if "-" in plain else f"1970-01-01 {plain}")
    return (instant - EPOCH).total_seconds()


def raw_value(spec: Json, cell: Any, first: bool) -> float:
    return seconds_of(cell, spec["time"]) if "time" in spec else number_of(cell, first)


def part_of_time(seconds: float, part: str) -> int:
    if math.isnan(seconds):
        return 0
    at = EPOCH + timedelta(seconds=seconds)
    return {"hour": at.hour + 1, "weekday": at.isoweekday(), "day": at.day, "month": at.month}[part]


def interpolated(value: float, boundaries: list[float]) -> list[tuple[int, float]]:
    """The two points around the value in each grid: every boundary, every 4th, and so on."""
    if math.isnan(value):
        return [(0, 1)]
    position = float(np.interp(value, boundaries, range(len(boundaries))))
    bag: list[tuple[int, float]] = []
    stride, first_row = 1, 1
    while True:
        whole, share = divmod(position / stride, 1)
        bag += [(first_row + int(whole), 1 - share), (first_row + int(whole) + 1, share)]
        rows = math.ceil((len(boundaries) - 1) / stride) + 1
        if rows <= 2:
            return [(row, weight) for row, weight in bag if weight]
        stride, first_row = 4 * stride, first_row + rows


def bucket_of(value: float, boundaries: list[float], first: bool) -> int:
    if math.isnan(value):
        return 0
    reached = bisect.bisect(boundaries, value)
    if not first and reached < len(boundaries) and abs(boundaries[reached]) < 2**16:
        # One float32 comes as 0.7 from a file, and as 0.699999988079071 once it is widened.
        narrow = np.float32(boundaries[reached])
        twins = {float(narrow), float(np.format_float_scientific(narrow))}
        reached += {value, boundaries[reached]} == twins
    return 1 + reached


def split_outside(text: str, mark: str, nests: bool = True) -> list[str]:
    """Splits outside quotes and, if the text `nests`, outside brackets."""
    outside = QUOTED.sub(lambda found: "'" * len(found[0]), text)
    pieces, start, depth = [], 0, 0
    for at, character in enumerate(outside):
        if depth == 0 and at >= start and outside.startswith(mark, at):
            pieces.append(text[start:at].strip(PADDING))
            start = at + len(mark)
        elif nests:
            depth = max(depth + (character in "[({") - (character in "])}"), 0)
    return [*pieces, text[start:].strip(PADDING)]


def inside(text: str) -> str | None:
    """What one pair of brackets around all of the text holds."""
    closer = {"[": "]", "(": ")", "{": "}"}.get(text[:1])
    pieces = split_outside(text[1:], closer) if closer else []
    return pieces[0] if pieces[1:] == [""] else None


def call_in(text: str) -> tuple[str | None, str]:
    name, opener, rest = text.partition("(")
    arguments = inside(opener + rest)
    return (None, "") if arguments is None else (name, arguments)


def literal_of(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"" or item[0] != item[-1]:
        return re.sub(r"^([-0-9]+)\.$", r"\1", item)
    in_json = {'"': '\\"', "\\'": "'"}
    literal = re.sub(r'\\.|"', lambda found: in_json.get(found[0], found[0]), item[1:-1])
    try:
        return str(json.loads(f'"{literal}"'))
    except ValueError:
        return item[1:-1]


def value_of(item: str) -> str:
    """Without what Python prints around it, as in np.int64(4)."""
    name, arguments = call_in(item)
    if name == "datetime.date":
        return arguments.replace(" ", "").replace(",", "-")
    if name and (name.startswith("np.") or name in VALUE_MAKERS):
        item = split_outside(arguments, ",")[0]
    elif name and (name.startswith("datetime.") or name in LIST_MAKERS):
        raise ValueError(f"{item} is an object within a list")
    if item.startswith("[") and inside(item) is not None:
        raise ValueError(f"{item} is a list within a list")
    if item == "..." or item.startswith(("…", "... ")):
        raise ValueError("a list was printed with items left out")
    item = {"np.True_": "True", "np.False_": "False"}.get(item, item)
    return literal_of(re.sub(r"""^[bu](?=(['"]).*\1$)""", "", item))


def item_of(item: str, opener: str) -> str:
    """An entry of a map, or a tuple or a struct of two, is KEY:VALUE."""
    if (body := inside(item)) is not None:
        pair = split_outside(body, ",")
        if len(pair) > 2:
            raise ValueError(f"{item} is a list within a list")
        if item.startswith("{"):
            pair = [split_outside(field, ": ")[-1] for field in pair]
        return ":".join(map(value_of, pair)) if len(pair) == 2 else value_of(item)
    for mark in {"[": [], "(": [" -> "], "{": [" -> ", ":", "="]}[opener]:
        key, *rest = split_outside(item, mark)
        if rest and (mark != "=" or NUMBER.fullmatch(mark.join(rest))):
            return f"{value_of(key)}:{value_of(mark.join(rest))}"
    return value_of(item)


def printed_list(text: str, first: bool) -> tuple[str, str, bool] | None:
    """Its opening bracket, what its brackets hold, and whether brackets nest within that."""
    is_square = text.startswith("[") and text.endswith("]")
    if is_square and (first or len(split_outside(text[1:], "]")) == 1):
        return "[", text[1:-1].strip(PADDING), False
    if first or not text.endswith(("]", ")", "}")):
        return None
    if text in ("character(0)", "integer(0)", "numeric(0)"):
        return "(", "", True
    name, arguments = call_in(text)
    if name is not None:
        text, *others = split_outside(arguments, ",")
        is_tuple = name == "" and (others or not arguments)
        if not is_tuple and name not in LIST_MAKERS:
            return None
        if is_tuple or text.startswith("(") or inside(text) is None:
            return "(", arguments, True
    return None if (body := inside(text)) is None else (text[0], body, True)


def items_in_brackets(opener: str, text: str, nests: bool, own: str, first: bool) -> list[str]:
    """Python and JSON put commas between a list's items, and NumPy spaces."""

    def has(mark: str) -> bool:
        return len(split_outside(text, mark, nests)) > 1

    separator, plain = own, PLAIN_VALUE if first else LATER_PLAIN_VALUE
    if opener != "[":
        separator = "," if has(",") or own == " " else own
    elif not has(own) or (own == " " and has(", ")):
        if has(","):
            separator = ","
        elif text.startswith(tuple("'\"[" if nests else "'\"")) or all(
            map(plain.fullmatch, text.split())
        ):
            separator = " "
    items = [item for item in split_outside(text, separator, nests) if item or separator != " "]
    return [literal_of(item) if first else item_of(item, opener) for item in items]


def items_of(cell: Any, separator: str | None, first: bool) -> list[Any]:
    cell = plain_object(cell)
    if isinstance(cell, Mapping):
        cell = list(cell.items())
    if isinstance(cell, (list, tuple, set, frozenset, range)):
        items = [tuple(item.values()) if isinstance(item, Mapping) else item for item in cell]
        # A pair is a value and its weight.
        return [":".join(map(printed, x)) if isinstance(x, (tuple, list)) else x for x in items]
    if separator is None:
        return [cell]
    if is_missing(printed(cell), first):
        return []
    if not isinstance(cell, (str, bytes)):
        return [cell]
    if not first and isinstance(cell, str) and ("\2" in cell or "\3" in cell):
        # Hive's array or map.
        return cell.replace("\3", ":").split("\2")
    text = printed(cell)
    if found := printed_list(text, first):
        return items_in_brackets(*found, separator, first)
    if not first and text.startswith("[") and text.endswith("..."):
        raise ValueError("a list was printed with items left out")
    return [
        item for item in text.removesuffix(separator).split(separator) if item or separator != " "
    ]


def numbers_of(spec: Json, row: Row) -> list[Any]:
    """A column of a model from PyTorch: its values as they are, padded to their length."""
    rule, items = spec["numbers"], items_of(row[spec["column"]], spec.get("separator"), False)
    while "separator" in spec and items and is_missing(printed(items[-1]), False):
        items.pop()
    if any(is_missing(printed(item), False) for item in items):
        raise ValueError(f"{spec['column']}: a value is missing")
    if len(items) > rule["length"] and not rule["keeps_last"]:
        raise ValueError(f"{spec['column']}: the model takes {rule['length']} values")
    values: list[Any] = [number_of(item) for item in items]
    if rule["integers"]:
        if any(map(is_rounded_id, items)) or any(value % 1 for value in values):
            raise ValueError(f"{spec['column']}: a value is not an exact integer")
        texts = map(text_of, items)
        values = [
            int(t) if t.lstrip("-").isdigit() else int(v)
            for t, v in zip(texts, values, strict=True)
        ]
    padding = [rule["padding"]] * (rule["length"] - len(values))
    return (padding + values if rule["pads_start"] else values + padding)[-rule["length"] :]


def ids_of_terms(spec: Json, row: Row) -> list[tuple[int, float]]:
    values, bag = numbers_of(spec, row), []
    for position, multiplier, offset, modulus in spec["terms"]:
        value = values[position] if spec["numbers"]["integers"] else np.float32(values[position])
        key = (int(value) * multiplier + offset + 2**63) % 2**64 - 2**63
        key = key % modulus if modulus else key
        if spec["rows"] is not None and not 0 <= key < spec["rows"]:
            raise ValueError(f"{spec['column']}: the id {key} is outside its table")
        if key != spec.get("skips"):
            bag.append((key % 2**64, 1.0))
    return bag


def dense_values(spec: Json, row: Row) -> Any:
    if "numbers" in spec:
        exact = np.array(numbers_of(spec, row), np.float64)
        return np.concatenate([exact, exact - exact.astype(np.float32)])[: spec["shape"][1]]
    first = spec.get("rules", 1) == 1
    items = items_of(row[spec["column"]], spec.get("separator"), first)
    values = np.array([raw_value(spec, item, first) for item in items])
    if np.isnan(values).all():
        return np.zeros(spec["shape"][1])
    if spec["log1p"]:
        values = np.sign(values) * np.log1p(np.abs(values))
        values = values.astype(np.float32) if first else values
    return np.nan_to_num((values - spec.get("mean", 0)) / spec.get("stddev", 1))


def weighted_keys(part: Json, row: Row, spec: Json) -> list[tuple[int, float]]:
    def checked_key(item: Any) -> int:
        if not spec.get("allow_rounded_ids", True) and is_rounded_id(item):
            raise ValueError(f"{part['column']}: the id {item} lost its last digits in a float")
        return key_of(item, part["key"], first)

    first, separator = spec.get("rules", 1) == 1, part.get("separator")
    if separator is None and part.get("key") == "xxh3_64":
        return [(checked_key(row[part["column"]]), 1)]
    items = items_of(row[part["column"]], separator, first)
    if "boundaries" in part or "part" in part:
        value = raw_value(part, items[0] if items else None, first)
        if "part" in part:
            return [(part_of_time(value, part["part"]), 1)]
        if part.get("interpolate"):
            return interpolated(value, part["boundaries"])
        return [(bucket_of(value, part["boundaries"], first), 1)]
    if part.get("key") == "seconds":
        return [(int(seconds_of(item, part.get("time", UNIX_TIME))), 1) for item in items]
    weights: list[Any] = [1] * len(items)
    if "weights_column" in part:
        weights = items_of(row[part["weights_column"]], separator, first)
    keys = []
    for item, weight in zip(items, weights, strict=False):
        if part.get("weighted") and isinstance(item, str) and ":" in item:
            item, _, weight = item.rpartition(":")
        if part.get("sequence") or not is_missing(printed(item), first):
            keys.append((checked_key(item), float(weight)))
    if part.get("drops_zero"):
        keys = [(key, weight) for key, weight in keys if key]
    return keys or ([(0, 1)] if part.get("pads_empty") else [])


def bag_of(spec: Json, row: Row) -> list[tuple[int, float]]:
    """A row's ids and weights. Several parts make a cross."""
    if "terms" in spec:
        return ids_of_terms(spec, row)
    bag = []
    for choice in itertools.product(*(weighted_keys(part, row, spec) for part in spec["parts"])):
        keys, weights = zip(*choice, strict=True)
        key = keys[0]
        if len(keys) > 1:
            key = xxhash.xxh3_64_intdigest(struct.pack(f"<{len(keys)}Q", *keys))
        if spec.get("signed") and key >= 2**63:
            key -= 2**64
        bag.append((key % spec["rows"] if spec["wraps"] else key, math.prod(weights)))
    return bag


def in_line(specs: list[Json], row: Row) -> Row:
    """With parallel sequences as lists. A cell's empty end is a missing value if others go on."""
    parts = [part for spec in specs for part in spec.get("parts", []) if "sequence" in part]
    lists = {it["column"]: items_of(row[it["column"]], it.get("separator"), False) for it in parts}
    for part in parts:
        name, cell = part["column"], row[part["column"]]
        length = max(len(lists[it["column"]]) for it in parts if it["sequence"] == part["sequence"])
        if len(lists[name]) + 1 == length and not isinstance(plain_object(cell), (list, tuple)):
            text = printed(cell)
            if text.endswith(part["separator"]) if lists[name] else text != "[]":
                lists[name].append(None)
        if len(lists[name]) != length:
            raise ValueError(f"{name} is not as long as the sequences that are parallel to it")
    return ChainMap(lists, cast("dict[str, Any]", row))


def input_of(spec: Json, rows: list[Row]) -> Any:
    if spec["kind"] == "dense":
        return np.array([dense_values(spec, row) for row in rows], np.float32)
    bags = [bag_of(spec, row) for row in rows]
    if "parts" in spec and spec["parts"][0].get("sequence"):
        bags = [bag[-spec["shape"][1] :] for bag in bags]
    length = max(spec["shape"][1], 1, *map(len, bags))
    padded = [bag + [(0, 0.0)] * (length - len(bag)) for bag in bags]
    if spec["kind"] == "weights":
        return np.array([[weight for _, weight in bag] for bag in padded], np.float32)
    return np.array([[key for key, _ in bag] for bag in padded], np.uint64).view(np.int64)


class Model:
    def __init__(self, folder: Path | str = Path(__file__).parent) -> None:
        self.description = json.loads(Path(folder, "inputs.json").read_text(encoding="utf-8"))
        if (version := self.description["version"]) not in range(1, VERSION + 1):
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
        rows = [in_line(self.description["inputs"], row) for row in rows]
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
    usual = ["::", "||", *",\t;|\x01"]
    delimiter = files.get("delimiter") or max(usual, key=lambda it: first.count(it) * len(it))
    # The csv module takes one character, so a noncharacter stands in for a longer delimiter.
    mark = delimiter if len(delimiter) == 1 else "\uffff"
    records = csv.reader(
        (line.replace(delimiter, mark) for line in itertools.chain([first], lines)),
        delimiter=mark,
        escapechar="\\" if files.get("backslash_escapes") else None,
        quoting=csv.QUOTE_MINIMAL if files.get("quotes", True) else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    for record in records:
        cells = [cell.replace(mark, delimiter) for cell in record]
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
    if files["format"] == "libffm":
        fields: Json = {slot: [] for slot in files["slots"]}
        for field, index, value in (word.split(":") for word in words if word.count(":") == 2):
            fields.get(f"field{field}", []).append(index)
            fields.get(f"values{field}", []).append(value)
        return fields
    ones = {name.lower() for name in files["ones"]}
    slots: Json = {name: ["1"] if name in ones else [] for name in map(str.lower, files["names"])}
    for word in words:
        name, value = (
            word.rsplit(":", 1) if files["format"] == "slot_value" else word.split(":", 1)[::-1]
        )
        if name.lower() in slots and name.lower() not in ones:
            slots[name.lower()].append(value)
    return dict(zip(files["slots"], slots.values(), strict=True))


class JsonRow(dict[str, Any]):
    """An absent key is a missing value, and "user.age" is a member of an object within."""

    def __missing__(self, name: str) -> Any:
        outer, dot, inner = name.partition(".")
        within = self.get(outer)
        return JsonRow(within)[inner] if dot and isinstance(within, dict) else None


def read_columns(files: Json, lines: Iterator[str], path: str) -> Iterator[Row]:
    """Delimited text or JSON Lines, with the columns of any NAME=VALUE folders."""
    folders = (folder.partition("=") for folder in Path(path).absolute().parent.parts)
    null = "__HIVE_DEFAULT_PARTITION__"
    beside = {unquote(name): unquote(v.replace(null, "")) for name, mark, v in folders if mark}
    first = next((line for line in lines if line.strip()), "")
    lines = itertools.chain([first], lines)
    if first.lstrip().startswith('{"') or (files["format"] == "jsonl" and "{" in first):
        objects = (json.loads(line, parse_float=str) for line in lines if line.strip())
        return (JsonRow(beside | row) for row in objects)
    return ({**beside, **row} for row in read_delimited(files, lines))


def encoding_of(files: Json, path: str) -> str:
    with open(path, "rb") as file:
        head = file.read(4)
    marks = {
        "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
        "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
        "utf-8-sig": (codecs.BOM_UTF8,),
    }
    stated = files.get("encoding", "utf-8")
    return next((name for name in marks if head.startswith(marks[name])), stated)


def read_rows(files: Json, path: str) -> Iterator[Row]:
    with open(path, encoding=encoding_of(files, path), newline="") as file:
        comment = files.get("comment") or ()
        lines = (line for line in file if not line.startswith(comment))
        if files["format"] in ("csv", "criteo", "parquet", "jsonl"):
            yield from read_columns(files, lines, path)
        else:
            if files["format"] in ("libsvm", "libfm", "libffm"):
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
