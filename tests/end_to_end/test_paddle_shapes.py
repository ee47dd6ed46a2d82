"""What a program cannot do with the batch's rows, and ops that Paddle cannot be compared on."""

import gzip

import numpy as np
import pytest
from test_paddle_limits import JOB, fill, op, program, refusal, stored, variable


def loop(block):
    head = op("while", {"Condition": "go"}, {"Out": "y"})[:-1]
    return f"{head} attrs {{ name: 'sub_block' block_idx: {block} }} }}"


TURNED = op("transpose2", {"X": "x"}, {"Out": "t"}, axis=[1, 0])
SELECTED = op("masked_select", {"X": "x", "Mask": "x"}, {"Y": "s"})
EMPTY_BLOCK = "blocks { idx: 1 parent_idx: 0 }"
REFUSED = {
    "rows on different axes": program(TURNED, op("elementwise_add", {"X": "t", "Y": "x"})),
    "rows on axis 1; transpose them to axis 0": program(TURNED, op("tril_triu", {"X": "t"})),
    "mixes the batch's rows with an axis before": program(
        TURNED, op("reshape2", {"X": "t"}, shape=[-1, 2])
    ),
    "across their rows": program(TURNED, op("matmul_v2", {"X": "x", "Y": "t"})),
    "works along the batch's rows": program(op("tile", {"X": "x"}, repeat_times=[2, 1])),
    "multiply by a mask instead": program(SELECTED, op("softmax", {"X": "s"})),
    "different parts of the batch": program(SELECTED, op("elementwise_add", {"X": "s", "Y": "x"})),
    "give it a maxlen": program(op("sequence_mask", {"X": "x"}, {"Y": "y"}, maxlen=-1)),
    "or set sparse=False": program(
        stored("w", [5, 2]),
        op("tanh", {"X": "x"}),
        op("lookup_table_v2", {"W": "w", "Ids": "y"}, is_sparse=1),
    ),
    "since loops are unrolled": program(op("reduce_sum", {"X": "x"}, {"Out": "go"}), loop(1))
    + EMPTY_BLOCK,
    "over 4096 turns": program(op("fill_constant", {}, {"Out": "go"}, value=1), loop(1))
    + EMPTY_BLOCK,
    "a block of its own": program(fill("go", [1]), loop(0)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_program_that_cannot_be_exact_is_refused(lockstep, tmp_path, words):
    (tmp_path / "main").write_text(REFUSED[words])
    assert words in refusal(lockstep, tmp_path, JOB)


def test_the_axis_of_a_single_row_cannot_be_dropped(lockstep, tmp_path):
    squeeze = variable("z", [4]) + op("squeeze2", {"X": "x"}, {"Out": "z"}, axes=[0])
    (tmp_path / "main").write_text(program(squeeze, op("relu", {"X": "z"}), x=(1, 4)))
    slot = 'slots { name: "x" type: "float" is_dense: true is_used: true }'
    (tmp_path / "feed").write_text(f"batch_size: 1 multi_slot_desc {{ {slot} }}")
    job = 'paddle { main_program: "main" data_feed_desc: "feed" }'
    assert "drops the axis of a batch of one row" in refusal(lockstep, tmp_path, job)


def predicted(lockstep, folder, text, rows, *options, status=0):
    (folder / "main").write_text(text)
    (folder / "params").mkdir(exist_ok=True)
    (folder / "job.pbtxt").write_text('paddle { main_program: "main" params: "params" }')
    (folder / "rows").write_text(rows)
    return lockstep("predict", "job.pbtxt", "rows", *options, cwd=folder, status=status)


def test_an_index_out_of_range_stops_the_job(lockstep, device, tmp_path):
    text = program(op("index_sample", {"X": "x", "Index": "x"}), x=(-1, 2))
    options = ["--device", device]
    assert predicted(lockstep, tmp_path, text, "2 1 0\n", *options).stdout.split() == ["0", "1"]
    refused = predicted(lockstep, tmp_path, text, "2 1 2\n", *options, status=2)
    assert "index_sample#1 has an index outside 0 to 1" in refused.stderr


def drawn(lockstep, folder, device, weights, count, replacement):
    text = program(
        op("assign_value", {}, {"Out": "w"}, shape=[len(weights)], values=weights),
        variable("d", [count], "INT64"),
        op("multinomial", {"X": "w"}, {"Out": "d"}, num_samples=count, replacement=replacement),
        op("elementwise_add", {"X": "x", "Y": "d"}),
        x=(-1, 1),
    )
    printed = predicted(lockstep, folder, text, "1 0\n", "--device", device).stdout
    return np.array(printed.split(), float).astype(int)


def test_multinomial_draws_in_proportion(lockstep, device, tmp_path):
    weights = [1, 0, 4, 2, 0, 8, 5]
    shares = np.bincount(drawn(lockstep, tmp_path, device, weights, 4000, 1), minlength=7) / 4000
    # Over four deviations.
    np.testing.assert_allclose(shares, np.array(weights) / 20, atol=0.033)
    assert shares[1] == shares[4] == 0


def test_multinomial_without_replacement_draws_each_once(lockstep, device, tmp_path):
    samples = drawn(lockstep, tmp_path, device, [1, 0, 10**12, 1, 10**6], 4, 0)
    assert [*samples[:2], *sorted(samples[2:])] == [2, 4, 0, 3]


def test_a_slice_of_the_rows_needs_them_all(lockstep, paddle_cases, tmp_path):
    job = paddle_cases / "first_step/layers/job.pbtxt"
    rows = tmp_path / "rows"
    lines = gzip.decompress(job.with_name("train.gz").read_bytes()).splitlines(keepends=True)
    rows.write_bytes(b"".join(lines[:31]))
    refused = lockstep("run", job, "--output", tmp_path / "out", "--train", rows, status=2)
    assert "takes rows 20 to 31 of a batch that has fewer" in refused.stderr
