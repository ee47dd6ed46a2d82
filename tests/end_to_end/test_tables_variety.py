"""Managed tables with other inputs, widths and optimizers, and with too little memory."""

import re

import numpy as np
import pytest
from safetensors.numpy import save_file
from small_jobs import with_settings, write_rows
from test_tables import (
    FIXED_ROWS,
    MASK,
    SLOTS,
    PlainModel,
    assert_agree,
    draw_files,
    first_values,
    rows_by_key,
    train,
    write_job,
)

FIXED = f"rows: {FIXED_ROWS}"


def key_of(text):
    """XXH3-64 of four bytes, which is what a CSV's value becomes."""
    x = int.from_bytes(2 * text.encode(), "little") ^ 0xC73AB174C5ECD5A2
    x = (x ^ (x << 49 | x >> 15) ^ (x << 24 | x >> 40)) * 0x9FB21C651E98DF25 & MASK
    x = (x ^ (x >> 35) + 4) * 0x9FB21C651E98DF25 & MASK
    return x ^ x >> 28


TEXT_OF = {key_of(f"v{number:03}"): f"v{number:03}" for number in range(900)}


def draw_csv_files(rows, most_ids):
    """As draw_files, but with keys of TEXT_OF that are all as likely, and no empty bag."""
    random, keys = np.random.default_rng(2), list(TEXT_OF)

    def bag():
        return [keys[i] for i in random.integers(len(keys), size=1 + random.integers(most_ids))]

    return [[(int(random.integers(2)), bag(), bag()) for _ in range(rows - i)] for i in (0, 9, 30)]


def write_csv_job(folder, files, cell, fields):
    """`cell` gives the text of a list of keys."""
    job = write_job(folder, files, rows=fields)
    for number, lines in enumerate(files):
        rows = [(label, cell(a), cell(b)) for label, a, b in lines]
        write_rows(folder / f"part-{number}.gz", rows)
    csv = 'csv { columns: ["label", "a", "b"] delimiter: "," }'
    job.write_text(re.sub("multislot .*", csv, job.read_text()))
    return job


@pytest.mark.parametrize(("fixed", "ranks"), [(False, 1), (True, 1), (False, 2)])
def test_rows_outlive_their_place_in_the_cache(lockstep, device, tmp_path, fixed, ranks):
    files, fields = draw_csv_files(rows=350, most_ids=1), FIXED if fixed else ""
    first = first_values(lockstep, tmp_path / "first", files, rows=fields)
    plain = PlainModel(first, modulus=FIXED_ROWS if fixed else 2**64).train(files)
    # With one id a slot, a rank's cache has at most 256 lines.
    assert len(plain.squares) > 2 * 256 * ranks
    job = write_csv_job(tmp_path, files, lambda keys: TEXT_OF[keys[0]], fields)
    plain.check(train(lockstep, job, device, "HOST", ranks))


def weights_of(keys):
    return [(key + place) % 5 / 2 - 0.5 for place, key in enumerate(keys)]


class WeightedModel(PlainModel):
    def weighted_keys(self, row):
        return zip(self.keys_of(row), weights_of(row[1]) + weights_of(row[2]), strict=True)


@pytest.mark.parametrize(
    ("fixed", "placement", "ranks"),
    [(True, "REPLICATED", 1), (False, "HOST", 1), (False, "SHARDED", 2)],
)
def test_weights_scale_rows_and_their_gradients(
    lockstep, device, tmp_path, fixed, placement, ranks
):
    def cell(keys):
        return "|".join(map("{}:{}".format, map(TEXT_OF.get, keys), weights_of(keys)))

    files, fields = draw_csv_files(rows=50, most_ids=6), FIXED if fixed else ""
    first = first_values(lockstep, tmp_path / "first", files, rows=fields)
    plain = WeightedModel(first, modulus=FIXED_ROWS if fixed else 2**64).train(files)
    job = write_csv_job(tmp_path, files, cell, fields + " weighted: true")
    plain.check(train(lockstep, job, device, placement, ranks))


@pytest.mark.parametrize("width", [1, 7, 136])
def test_rowwise_adagrad_at_any_width(lockstep, device, tmp_path, width):
    # The hottest key comes over 128 times a step, for which a GPU takes a whole block.
    files = draw_files(sizes=(200, 150, 100), most_ids=12)
    first = first_values(lockstep, tmp_path / "first", files, width=width)
    plain = PlainModel(first, row_wise=True).train(files, 100)
    job = write_job(tmp_path, files, table_optimizer="rowwise_adagrad", share=100, width=width)
    plain.check(train(lockstep, job, device, "HOST", 1))


@pytest.mark.parametrize(
    ("optimizer", "growing"),
    [("adam { learning_rate: 0.01 }", "ab"), ("ftrl { l1: 0.001 l2: 0.01 }", "b")],
)
def test_growing_slots_train_as_fixed_ones(lockstep, device, tmp_path, optimizer, growing):
    files = [
        [(label, *([key % FIXED_ROWS for key in bag] for bag in bags)) for label, *bags in lines]
        for lines in draw_files(sizes=(90, 30, 7))
    ]
    first = first_values(lockstep, tmp_path / "first", files, rows=FIXED)
    keys = {f"embedding/{name}/keys": np.arange(FIXED_ROWS) for name in growing}
    save_file(first | keys, tmp_path / "keyed.safetensors")

    job = write_job(tmp_path, files, rows=FIXED)
    text = re.sub("table_optimizer .*", f"table_optimizer {{ {optimizer} }}", job.read_text())
    job.write_text(text + 'warm_start: "first/first"')
    expected = rows_by_key(train(lockstep, job, device, "REPLICATED", 1, output="fixed"))
    slots = [f'sparse {{ name: "{name}" {"" if name in growing else FIXED} }}' for name in SLOTS]
    job.write_text(re.sub("sparse .*", " ".join(slots), text) + 'warm_start: "keyed.safetensors"')
    actual = rows_by_key(train(lockstep, job, device, "HOST", 1))
    start = rows_by_key(first)
    assert_agree(*([rows[key] - start[key] for key in start] for rows in (actual, expected)))


@pytest.mark.parametrize(("placement", "ranks"), [("REPLICATED", 1), ("HOST", 2)])
def test_a_table_may_stay_empty(lockstep, tmp_path, placement, ranks):
    job = write_job(tmp_path, draw_files(sizes=(9, 5, 1)), more="growth { admit_after: 1000 }")
    for epochs in (1, 2):
        tensors = train(lockstep, job, "cpu", placement, ranks, f"epochs={epochs}")
        assert rows_by_key(tensors) == {}
    scores = lockstep("predict", tmp_path / "out", tmp_path / "part-0.gz").stdout.split()
    assert len(scores) == 9 and len(set(scores)) == 1


def test_a_model_with_too_many_keys_is_refused(lockstep, tmp_path):
    files = draw_files()
    rows = len(rows_by_key(first_values(lockstep, tmp_path / "first", files)))
    job = write_job(tmp_path, files, more='warm_start: "first/first"')
    limit = with_settings("strategy.table_device_bytes=20000")
    arguments = ["run", job, "--output", tmp_path / "out", "--device", "cpu", "--ranks", 1]
    text = lockstep(*arguments, *limit, status=2).stderr
    needed, free = re.search(
        rf"the {rows} rows .* about (\d+) .* and (\d+) are free for", text
    ).groups()
    assert int(needed) > rows * 32 and 19000 < int(free) <= 20000
    assert "model.safetensors" in text and "strategy.tables: HOST" in text


def test_the_ranks_of_a_host_share_its_memory(lockstep, tmp_path):
    job = write_job(tmp_path, draw_files(), rows="rows: 1000000000", width=1024)

    def free_bytes(ranks):
        arguments = ["--output", tmp_path / f"out{ranks}", "--device", "cpu", "--ranks", ranks]
        text = lockstep("run", job, *arguments, status=2).stderr
        return int(re.search(r"and (\d+) are free", text)[1])

    assert free_bytes(3) < free_bytes(1) / 2


@pytest.mark.parametrize(
    ("rows", "rule", "warnings"),
    [(FIXED, "max_rows: 5", 1), ("", "min_shows: 2", 1), ("", "max_rows: 5", 0)],
)
def test_a_rule_that_no_table_follows_gets_a_warning(lockstep, tmp_path, rows, rule, warnings):
    job = write_job(tmp_path, draw_files(sizes=(9, 5, 1)), rows=rows, more=f"growth {{ {rule} }}")
    text = lockstep("run", job, "--output", tmp_path / "out", "--device", "cpu").stderr
    assert len(re.findall("warning: .*growth.* no effect", text)) == warnings


def test_first_done_leaves_no_key_of_a_dropped_row(lockstep, device, tmp_path):
    files = draw_files(sizes=(60, 30, 16))
    first = first_values(lockstep, tmp_path / "first", files)
    plain = PlainModel(first).train([lines[:16] for lines in files])
    job = write_job(tmp_path, files)
    plain.check(train(lockstep, job, device, "HOST", 1, "strategy.end_of_data=FIRST_DONE"))
