"""A program's integers are exact, or the run stops. Python's own integers are the reference."""

import json
import operator
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from small_jobs import with_settings
from test_paddle_limits import variable

TYPE_NUMBERS = {"BOOL": 0, "INT32": 2, "INT64": 3, "FP32": 5, "FP64": 6}
STOP = "would not be exact"


def op(kind, out, attributes="", **inputs):
    named = [f"inputs {{ parameter: {k!r} arguments: {v!r} }}" for k, v in inputs.items()]
    result = f"outputs {{ parameter: 'Out' arguments: {out!r} }}"
    return f"ops {{ type: {kind!r} {' '.join(named)} {result} {attributes} }}"


def attribute(name, field, value):
    return f"attrs {{ name: {name!r} {field}: {value!r} }}".replace(": True", ": true")


def step(kind, out, dtype="INT64", attributes="", width=1, **inputs):
    return variable(out, [-1, width], dtype) + op(kind, out, attributes, **inputs)


def cast(x, out, source, target):
    types = attribute("in_dtype", "i", TYPE_NUMBERS[source])
    types += attribute("out_dtype", "i", TYPE_NUMBERS[target])
    return step("cast", out, target, types, X=x)


def fill(out, value):
    shape = attribute("shape", "longs", [1]) + attribute("str_value", "s", str(value))
    return variable(out, [1], "INT64") + op("fill_constant", out, shape)


def binary(kind, dtype="INT64"):
    return step(kind, "y", dtype, X="a", Y="b")


def write_job(folder, body, rows, data="multislot {}", first_values=""):
    """The program computes y from the integers a and b, dumps it, and trains w on it."""
    parts = [variable(name, [-1, 1], "INT64") for name in "ab"]
    parts += [variable("w", [1], flags="persistable: true"), variable("loss", [1]), body]
    parts += [cast("y", "value", "INT64", "FP32")]
    parts += [step("elementwise_add", "sum", "FP32", X="value", Y="w")]
    parts += [op("mean", "loss", X="sum")]
    (folder / "main").write_text(f"blocks {{ idx: 0 parent_idx: -1 {' '.join(parts)} }}")
    startup = op("fill_constant", "w") + first_values
    (folder / "startup").write_text(f"blocks {{ idx: 0 parent_idx: -1 {startup} }}")
    if data.startswith("csv"):
        lines = ["a,b\n", *(f"{a},{b}\n" for a, b in rows)]
    else:
        lines = [f"1 {a} 1 {b}\n" for a, b in rows]
        data = 'multislot { slot { name: ["a", "b"] } }'
    (folder / "rows").write_text("".join(lines))
    (folder / "job.pbtxt").write_text(f"""
        paddle {{ main_program: "main" startup_program: "startup" loss: "loss" scores: "value" }}
        data {{ train: "rows" {data} batch_size: 8 shuffle: false }}
        optimizer {{ sgd {{ learning_rate: 0 }} }}
        trainer {{ dump_fields_path: "dump" dump_fields: "y" }}""")
    return folder / "job.pbtxt"


def dumped(output):
    text = "".join(path.read_text() for path in sorted(output.glob("dump/*")))
    return [int(value) for value in re.findall(r"\ty:1:(\S+)", text)]


def pairs(bits, gap, count=20):
    """Numbers of either sign and up to so many bits, each with another that is near it."""
    rng = random.Random(bits)
    firsts = [
        rng.choice([-1, 1]) * rng.randrange(2 ** (bits - 1), 2**bits - gap) for _ in range(count)
    ]
    return [(a, a + rng.randint(-gap, gap)) for a in firsts]


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


JOINED = step("concat", "ab", width=2, attributes=attribute("axis", "i", 1), X=["a", "b"])
IN_ROW = attribute("dim", "ints", [1]) + attribute("keep_dim", "b", True)
SMALL_SECOND = [(a, b % 1000 - 1001) for a, b in pairs(50, 9)]
LARGE_FIRST = [(a, b % 2001 - 1000 or 7) for a, b in pairs(63, 9)] + [(2**63 - 1, 2**62 + 1)]
# A program, its rows, and what it gives.
EXACT = {
    "difference": (binary("elementwise_sub"), pairs(52, 100), operator.sub),
    "sum": (step("sum", "y", X=["a", "b", "a"]), pairs(50, 100), lambda a, b: a + b + a),
    "product": (binary("elementwise_mul"), pairs(26, 100), operator.mul),
    "quotient": (binary("elementwise_div"), SMALL_SECOND, quotient),
    "remainder": (binary("elementwise_mod"), SMALL_SECOND, operator.mod),
    "remainder by a constant": (
        fill("day", 86400) + step("elementwise_mod", "y", X="a", Y="day"),
        pairs(41, 1),
        lambda a, _: a % 86400,
    ),
    "power": (
        binary("elementwise_pow"),
        [(3, 30), (-7, 15), (2, -1), (1, -3)],
        lambda a, b: int(a**b),
    ),
    "maximum": (binary("elementwise_max"), pairs(52, 2), max),
    "scale": (
        step(
            "scale", "y", attributes=attribute("scale", "f", 3) + attribute("bias", "f", 1), X="a"
        ),
        pairs(50, 1),
        lambda a, _: 3 * a + 1,
    ),
    "large constant": (
        fill("start", 1700000001) + step("elementwise_sub", "y", X="a", Y="start"),
        pairs(31, 1),
        lambda a, _: a - 1700000001,
    ),
    "sum in a row": (
        JOINED + step("reduce_sum", "y", attributes=IN_ROW, X="ab"),
        pairs(51, 9),
        operator.add,
    ),
    "least in a row": (
        JOINED + step("reduce_min", "y", attributes=IN_ROW, X="ab"),
        pairs(51, 9),
        min,
    ),
    "matrix product": (
        JOINED
        + step("unsqueeze2", "m", attributes=attribute("axes", "ints", [1]), X="ab")
        + step("matmul_v2", "p", attributes=attribute("trans_y", "b", True), X="m", Y="m")
        + step("reshape2", "y", attributes=attribute("shape", "ints", [-1, 1]), X="p"),
        pairs(25, 9),
        lambda a, b: a * a + b * b,
    ),
    "equal ids of 64 bits": (binary("equal", "BOOL"), pairs(63, 1), operator.eq),
    "order of ids of 64 bits": (binary("less_than", "BOOL"), pairs(63, 2), operator.lt),
    "equal to a large constant": (
        fill("id", 10**9 + 1) + step("equal", "y", "BOOL", X="a", Y="id"),
        [(10**9 + i, 0) for i in range(-3, 4)] + [(2**62, 0)],
        lambda a, _: a == 10**9 + 1,
    ),
    "mask of ids of 64 bits": (
        fill("zero", 0) + step("not_equal", "y", "BOOL", X="a", Y="zero"),
        [*pairs(63, 1), (0, 0)],
        lambda a, _: a != 0,
    ),
    "through FP64": (
        cast("a", "p", "INT64", "FP64")
        + cast("b", "q", "INT64", "FP64")
        + step("elementwise_sub", "gap", "FP64", X="p", Y="q")
        + cast("gap", "y", "FP64", "INT64"),
        pairs(41, 100),
        operator.sub,
    ),
    "difference of 64 bits": (binary("elementwise_sub"), pairs(63, 100), operator.sub),
    "sum that wraps": (binary("elementwise_add"), pairs(63, 100), lambda a, b: wrapped(a + b)),
    "product that wraps": (binary("elementwise_mul"), pairs(63, 9), lambda a, b: wrapped(a * b)),
    "quotient of 64 bits": (binary("elementwise_div"), LARGE_FIRST, quotient),
    "remainder of 64 bits": (binary("elementwise_mod"), LARGE_FIRST, operator.mod),
    "maximum of 64 bits": (binary("elementwise_max"), pairs(63, 2), max),
    "least in a row of 64 bits": (
        JOINED + step("reduce_min", "y", attributes=IN_ROW, X="ab"),
        pairs(63, 2),
        min,
    ),
    "sum in a row of 64 bits": (
        JOINED + step("reduce_sum", "y", attributes=IN_ROW, X="ab"),
        pairs(62, 9),
        operator.add,
    ),
    "hash of a pair": (
        fill("prime", 1000003)
        + step("elementwise_mul", "spread", X="a", Y="prime")
        + step("elementwise_add", "mixed", X="spread", Y="b")
        + step("elementwise_mod", "y", X="mixed", Y="prime"),
        pairs(63, 10**9),
        lambda a, b: wrapped(a * 1000003 + b) % 1000003,
    ),
    "tie with a constant": (
        fill("id", 2**60) + step("equal", "y", "BOOL", X="a", Y="id"),
        [(2**60 + i, 0) for i in (-1, 0, 1)],
        lambda a, _: a == 2**60,
    ),
    "int32": (cast("a", "y", "INT64", "INT32"), [(2**31 - 1, 0), (-(2**31), 0)], lambda a, _: a),
}


@pytest.mark.parametrize("name", EXACT)
def test_integers_are_exact(lockstep, device, tmp_path, name):
    body, rows, function = EXACT[name]
    lockstep.train(write_job(tmp_path, body, rows), tmp_path / "out", device=device)
    assert dumped(tmp_path / "out") == [function(a, b) for a, b in rows]


@pytest.mark.parametrize(
    "setting",
    [
        "strategy.precision=BF16",
        "debug.op_by_op=true",
        "strategy.micro_batches=2",
        "trainer.thread_num=2",
    ],
)
@pytest.mark.parametrize("name", ["large constant", "matrix product"])
def test_integers_are_exact_under_any_strategy(lockstep, device, tmp_path, name, setting):
    body, rows, function = EXACT[name]
    job = write_job(tmp_path, body, rows)
    lockstep.train(job, tmp_path / "out", "--set", setting, device=device)
    assert dumped(tmp_path / "out") == [function(a, b) for a, b in rows]


AS_INT32 = cast("a", "p", "INT64", "INT32") + cast("b", "q", "INT64", "INT32")
# A program, and a row on which it cannot be exact.
INEXACT = {
    "power": (binary("elementwise_pow"), (3, 35)),
    "division by 0": (binary("elementwise_div"), (1, 0)),
    "cast to int32": (cast("a", "y", "INT64", "INT32"), (2**31, 1)),
    "int32 overflow": (
        AS_INT32 + step("elementwise_mul", "y", "INT32", X="p", Y="q"),
        (2**16, 2**15),
    ),
}


@pytest.mark.parametrize("name", INEXACT)
def test_a_run_stops_at_the_step_that_would_be_wrong(lockstep, device, tmp_path, name):
    body, row = INEXACT[name]
    job = write_job(tmp_path, body, [(3, 2)] * 10 + [row] + [(3, 2)] * 30)
    failed = lockstep("run", job, "--output", tmp_path / "out", "--device", device, status=2)
    assert re.search(f"in step 2, .*{STOP}", failed.stderr)
    assert len(dumped(tmp_path / "out")) == 8
    assert not (tmp_path / "out/model.safetensors").exists()


def test_all_ranks_stop_and_so_does_predict(lockstep, tmp_path):
    body, row = INEXACT["power"]
    job, out = write_job(tmp_path, body, [(3, 2)] * 40), tmp_path / "out"
    lockstep.train(job, out)
    write_job(tmp_path, body, [(3, 2)] * 40 + [row])
    failed = lockstep("predict", out, tmp_path / "rows", status=2)
    assert re.search(f"in batch 6, elementwise_pow#0 .*{STOP}", failed.stderr)
    assert failed.stdout.split() == ["9"] * 40
    options = ["--output", tmp_path / "two", "--device", "cpu", "--ranks", 2]
    assert STOP in lockstep("run", job, *options, status=2).stderr


def test_columns_give_small_integers_and_stop_at_large_ones(lockstep, tmp_path):
    job = write_job(tmp_path, binary("elementwise_mul"), [(2**24 - 1, 12345)], "csv {}")
    lockstep.train(job, tmp_path / "small")
    assert dumped(tmp_path / "small") == [(2**24 - 1) * 12345]
    write_job(tmp_path, binary("elementwise_mul"), [(2**24 + 1, 1)], "csv {}")
    failed = lockstep("run", job, "--output", tmp_path / "large", status=2)
    assert "data.multislot" in failed.stderr


def test_a_step_counter_counts_past_what_fp32_holds(lockstep, device, tmp_path):
    body = variable("n", [1], "INT64", "persistable: true") + op("increment", "n", X="n")
    body += step("elementwise_add", "y", X="a", Y="n")
    first = op("fill_constant", "n", attribute("str_value", "s", str(2**40 + 1)))
    job = write_job(tmp_path, body, [(0, 0)] * 24, first_values=first)
    lockstep.train(job, tmp_path / "out", device=device)
    assert dumped(tmp_path / "out") == [2**40 + 2 + row // 8 for row in range(24)]


# Each of the table's rows holds its number.
TABLE = op("assign_value", "table", attribute("values", "floats", list(range(7))))
LOOKUP = (
    variable("table", [7, 1], flags="persistable: true")
    + fill("rows", 7)
    + step("elementwise_mod", "id", X="a", Y="rows")
    + step("lookup_table", "row", "FP32", W="table", Ids="id")
    + cast("row", "y", "FP32", "INT64")
)


def test_a_remainder_of_a_signed_id_is_looked_up(lockstep, device, tmp_path):
    rows = pairs(63, 1)
    job = write_job(tmp_path, LOOKUP, rows, first_values=TABLE)
    lockstep.train(job, tmp_path / "out", device=device)
    assert dumped(tmp_path / "out") == [a % 7 for a, _ in rows]


def test_the_exported_client_takes_the_same_remainder(lockstep, tmp_path):
    pytest.importorskip("onnxruntime")
    rows, to = pairs(63, 1), tmp_path / "to"
    job = write_job(tmp_path, LOOKUP, rows, first_values=TABLE)
    lockstep.train(job, tmp_path / "out")
    lockstep(
        "export", tmp_path / "out", "--format", "onnx", "--to", to, "--set", "paddle.scores=row"
    )
    client = [sys.executable, to / "client.py", tmp_path / "rows"]
    printed = subprocess.run(client, capture_output=True, text=True, check=True, timeout=120).stdout
    assert list(map(float, printed.split())) == [a % 7 for a, _ in rows]


def test_rows_to_predict_need_no_label_that_is_computed_with(lockstep, tmp_path):
    job = write_job(tmp_path, binary("elementwise_sub") + cast("a", "p", "INT64", "FP32"), [(5, 3)])
    lockstep.train(job, tmp_path / "out", "--set", "paddle.scores=p")
    (tmp_path / "new").write_text("1 7 0\n")
    assert lockstep("predict", tmp_path / "out", tmp_path / "new").stdout == "7\n"


def test_a_served_model_scores_nan_and_never_a_wrong_number(lockstep, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    rows = [(70, 3), (2**24 + 1, 2**24)]
    lockstep.train(write_job(tmp_path, binary("elementwise_sub"), rows), tmp_path / "out")
    exported = lockstep("export", tmp_path / "out", "--format", "onnx", "--to", tmp_path / "to")
    assert "scores NaN" in exported.stderr
    a, b = np.array(rows, "float32").T[:, :, None]
    session = onnxruntime.InferenceSession(tmp_path / "to/model.onnx")
    np.testing.assert_equal(session.run(None, {"dense/a": a, "dense/b": b})[0], [[67], [np.nan]])


@pytest.mark.parametrize("name", ["time_gap", "equal_1e9", "mod_lookup"])
def test_programs_with_large_integers_give_paddles_losses(
    lockstep, data_dir, device, tmp_path, name
):
    case = data_dir / "paddle/integers" / name
    settings = with_settings("strategy.precision=FP32")
    lockstep.train(case / "job.pbtxt", tmp_path, *settings, device=device)
    losses = re.findall(r"loss\[1\]:\[(.*?)\]", (tmp_path / "fetches.txt").read_text())
    expected = json.loads((case / "expected.json").read_text())["losses"]
    np.testing.assert_allclose(np.array(losses, float), expected, rtol=1e-4)
