"""Programs, tensors and models past a limit are refused, in little memory."""

import os
import struct

import pytest
from processes import capped_refusal

MIB = 1 << 20


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, contents):
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def variable(name, dims, dtype="FP32", flags=""):
    tensor = f"lod_tensor {{ tensor {{ data_type: {dtype} dims: {dims} }} }}"
    return f"vars {{ name: {name!r} {flags} type {{ type: LOD_TENSOR {tensor} }} }}"


def op(kind, inputs, outputs=None, **attributes):
    parts = [
        f"{side} {{ parameter: {name!r} arguments: {value!r} }}"
        for side, arguments in (("inputs", inputs), ("outputs", outputs or {"Out": "y"}))
        for name, value in arguments.items()
    ]
    parts += [f"attrs {{ name: {name!r} longs: {value} }}" for name, value in attributes.items()]
    return f"ops {{ type: {kind!r} {' '.join(parts)} }}"


def program(*parts, x=(-1, 4), dtype="FP32"):
    """It computes y from x."""
    head = variable("x", list(x), dtype) + variable("y", [-1, 1]) + op("assign", {"X": "x"})
    tail = op("fetch", {"X": "y"}, {"Out": "fetch"})
    return f"blocks {{ idx: 0 parent_idx: -1 {head} {' '.join(parts)} {tail} }}"


def stored(name, dims):
    return variable(name, dims, flags="persistable: true")


def fill(name, shape):
    return op("fill_constant", {}, {"Out": name}, shape=shape)


def refusal(lockstep, folder, job, *command, megabytes=400):
    (folder / "job.pbtxt").write_text(job)
    arguments = [*(command or ["plan", "--device", "cpu"]), "job.pbtxt"]
    return capped_refusal(lockstep, *arguments, megabytes=megabytes, cwd=folder)


JOB = 'paddle { main_program: "main" }'
PROGRAMS = {
    "over 1000 blocks": lambda: field(1, b"") * 1001,
    "over 200000 ops": lambda: field(1, field(4, b"") * (5 * MIB)),
    "over 500000 vars": lambda: "blocks { vars: [" + "{}," * 500_000 + "{}] }",
    "take over 1024 MiB": lambda: field(1, field(4, field(4, b"") * (5 * MIB))),
    "main:2: nests over 64 deep": lambda: "# {\nunknown: " + "[" * MIB,
    "nests over 64 deep": lambda: "a {" * 65 + "}" * 65,
    "of up to 1024 bytes": lambda: program(variable("n" * 1025, [1])),
    "printable UTF-8": lambda: program(variable("\xff", [1])).encode("latin-1"),
    "over 100000 inputs and outputs": lambda: program(op("sum", {"X": ["x"] * 100_000})),
    "shape has 10 numbers": lambda: program(fill("y", [1] * 10)),
    "10 axes, and the limit is 9": lambda: program(stored("w", [1] * 10), op("relu", {"X": "w"})),
    "up to 2^40 elements": lambda: program(fill("y", [1 << 32] * 2)),
    "over 2^44 elements": lambda: program(
        fill("a", [1 << 40, 1]), fill("b", [1 << 40]), op("elementwise_add", {"X": "a", "Y": "b"})
    ),
    "over 16384 inputs": lambda: program(
        *(variable(f"x{i}", [-1, 1]) + op("relu", {"X": f"x{i}"}) for i in range(16_384))
    ),
    "a row has over 4194304 values": lambda: program(x=(-1, 1 << 40, 1 << 40)),
    "1099511627776 parts, but has 1 outputs": lambda: program(
        fill("a", [1 << 40]), op("split", {"X": "a"}, num=1 << 40)
    ),
    "over 16777216 ids": lambda: program(
        op("concat", {"X": ["y", "y"]}, axis=1) * 40, dtype="INT64"
    ),
    "and mask elements": lambda: program(
        op("fill_constant_batch_size_like", {"Input": "x"}, shape=[-1, 1 << 18, 1 << 18]),
        op("masked_select", {"X": "y", "Mask": "y"}, {"Y": "y"}),
    ),
    "100001 ids a row": lambda: program(
        stored("w", [2, 2]),
        op("lookup_table_v2", {"W": "w", "Ids": "x"}),
        x=(-1, 100_001),
        dtype="INT64",
    ),
    "the limit is 4096 ranks": lambda: program(op("c_comm_init", {}, nranks=4097)),
    "up to 1024 rings": lambda: program(op("gen_nccl_id", {}, nccl_comm_num=1 << 40)),
}


@pytest.mark.parametrize("words", PROGRAMS)
def test_a_program_past_a_limit(lockstep, tmp_path, words):
    contents = PROGRAMS[words]()
    (tmp_path / "main").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert words in refusal(lockstep, tmp_path, JOB)


def test_a_program_that_lowers_to_too_much(lockstep, tmp_path):
    (tmp_path / "main").write_text(program(op("sum", {"X": ["y"] + ["x"] * 50_000}) * 40))
    assert "over 1000000 primitives" in refusal(lockstep, tmp_path, JOB, megabytes=1500)


@pytest.mark.parametrize(
    ("link", "count", "words"),
    [
        (op("tanh", {"X": "y"}), 100_000, "values or more between its launches"),
        (op("matmul_v2", {"X": "y", "Y": "w"}), 10_000, "launches or more"),
    ],
    ids=["stored values", "launches"],
)
def test_a_long_chain_is_refused_before_the_passes(lockstep, tmp_path, link, count, words):
    first = stored("w", [4, 4]) + op("matmul_v2", {"X": "y", "Y": "w"})
    last = variable("loss", [1]) + op("mean", {"X": "y"}, {"Out": "loss"})
    (tmp_path / "main").write_text(program(first, link * count, last))
    job = 'paddle { main_program: "main" loss: "loss" } optimizer { sgd {} }'
    message = refusal(lockstep, tmp_path, job, megabytes=700)
    # Only the importer knows the file.
    assert "main: a step would" in message
    assert words in message


@pytest.mark.parametrize(
    "job", ["model { dnn { hidden: [LIST] } }", '{"model": {"dnn": {"hidden": [LIST]}}}']
)
def test_a_job_of_millions_of_values_is_not_parsed(lockstep, tmp_path, job):
    text = job.replace("LIST", "1," * 8_000_000 + "1")
    assert "over 2000000 names and values" in refusal(lockstep, tmp_path, text)


def test_an_unsupported_op_is_not_to_be_skipped(lockstep, tmp_path):
    (tmp_path / "main").write_text(program(op("conv3d", {"Input": "y"})))
    message = refusal(lockstep, tmp_path, JOB)
    assert "\n  1 x conv3d\n" in message
    assert "skip_ops" not in message


def test_a_folder_of_too_many_programs(lockstep, tmp_path):
    (tmp_path / "main").mkdir()
    for rank in range(4097):
        (tmp_path / f"main/{rank}.pb").touch()
    assert "over 4096 programs" in refusal(lockstep, tmp_path, JOB)


def test_a_file_that_is_too_large_is_not_read(lockstep, tmp_path):
    (tmp_path / "main").touch()
    os.truncate(tmp_path / "main", 256 * MIB + 1)
    assert "over 256 MiB" in refusal(lockstep, tmp_path, JOB, megabytes=250)


def record(*dims):
    description = b"\x08\x05" + b"".join(b"\x10" + varint(dim) for dim in dims)
    return bytes(16) + struct.pack("<I", len(description)) + description


TENSORS = {
    "over 500000 tensors": lambda: record(0) * 500_001,
    "over 9 axes": lambda: record(*[1] * 10) + bytes(4),
    "2^40 elements": lambda: record(0, 1 << 40, 2),
    "4398046511104 more bytes": lambda: record(1 << 40),
}


@pytest.mark.parametrize("words", TENSORS)
def test_a_tensor_file_past_a_limit(lockstep, tmp_path, words):
    (tmp_path / "main").write_text(program())
    (tmp_path / "params").write_bytes(TENSORS[words]())
    job = 'paddle { main_program: "main" params: "params" }'
    assert words in refusal(lockstep, tmp_path, job, "export", "--format", "onnx", "--to", "to")


HEADERS = {
    "nests over 64 deep": lambda: b'{"a":' + b"[" * (50 * MIB),
    "over 32 numbers in its shape": lambda: b'{"a":{"shape":[' + b"1," * (10 * MIB) + b"1]}}",
}
DATA = """data {
  csv { columns: ["y", "x", "id"] } label { name: "y" } dense { name: "x" }
  sparse { name: "id" rows: 10 }
}"""


@pytest.mark.parametrize("words", HEADERS)
def test_a_safetensors_header_past_a_limit(lockstep, tmp_path, words):
    header = HEADERS[words]()
    (tmp_path / "model").write_bytes(struct.pack("<Q", len(header)) + header)
    job = DATA + 'model { linear {} } warm_start: "model"'
    assert words in refusal(lockstep, tmp_path, job, "export", "--format", "onnx", "--to", "to")


FIRST = 'layer { name: "a" embedding { dim: 4096 } }'
MODELS = {
    "model.layer: is given over 256 times": "layer { dense {} }" * 257,
    "has over 256 names": f"{FIRST} layer {{ input: {['a'] * 257} concat {{}} }}",
    "has over 64 layers": f"dnn {{ hidden: {[1] * 65} }}",
    "model.dnn.hidden: is 65537": "dnn { hidden: 65537 }",
    "embedding_dim: is 4097": "deepfm { embedding_dim: 4097 }",
    "cross_layers: is 65": "dcn_v2 { cross_layers: 65 }",
    "experts: is 65": "mmoe { experts: 65 }",
    "over 4096 weight tensors": f"mmoe {{ experts: 64 expert: {[1] * 64} }}",
    "2^44 elements": FIRST
    + "".join(f"layer {{ name: '{b}' input: {[a] * 256} concat {{}} }}" for a, b in ("ab", "bc"))
    + "layer { cross {} }",
}


@pytest.mark.parametrize("words", MODELS)
def test_a_model_past_a_limit(lockstep, tmp_path, words):
    assert words in refusal(lockstep, tmp_path, f"{DATA} model {{ {MODELS[words]} }}")
