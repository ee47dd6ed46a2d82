"""Programs whose tables lived on a parameter server, against Paddle's results on a fixed table."""

import gzip
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from test_paddle_agreement import ADAGRAD, assert_agree, in_lanes, predict, settings, train, variant

# Odd, so that ids stay distinct modulo 2^64.
SPREAD = 0x9E3779B97F4A7C15


def slots_of(line):
    words, slots = line.split(), []
    while words:
        slots.append(words[1 : 1 + int(words[0])])
        del words[: 1 + int(words[0])]
    return slots


def with_keys(source, target):
    """Rewrites click_model's rows with 64-bit keys. Returns each id's shows and clicks."""
    lines, counts = [], np.zeros((300, 2))
    for line in gzip.decompress(source.read_bytes()).decode().splitlines():
        label, show, *bags = slots_of(line)
        np.add.at(counts, [int(i) for bag in bags for i in bag], [float(*show), float(*label)])
        keyed = [[int(i) * SPREAD % 2**64 for i in bag] for bag in bags]
        lines.append(" ".join(f"{len(s)} {' '.join(map(str, s))}" for s in [label, show, *keyed]))
    target.write_bytes(gzip.compress("\n".join(lines).encode()))
    return counts


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("", ["paddle.growing_table=embedding"]),
        ("trainer", [*variant("trainer"), *ADAGRAD]),
        ("pull_box", [*variant("pull_box"), *(f"table_{field}" for field in ADAGRAD)]),
        ("pull_gpups", [*variant("pull_gpups"), *(f"table_{field}" for field in ADAGRAD)]),
    ],
)
def test_a_served_table_agrees_and_counts_shows_and_clicks(
    lockstep, paddle_cases, device, tmp_path, name, fields
):
    case = paddle_cases / "trained/click_model"
    table = f"{name}_sparse_0.w_0" if name.startswith("pull") else "embedding"
    expected = dict(np.load(case / "after.npz"))
    first = {
        key: np.frombuffer((case / "init" / key).read_bytes()[-after.nbytes :], "f4")
        .reshape(after.shape)
        .copy()
        for key, after in expected.items()
    }
    keys = np.arange(300, dtype="uint64") * np.uint64(SPREAD)
    order = keys.argsort()
    first["embedding"][:, :2] = 0
    first[table], first[f"{table}/keys"] = first.pop("embedding")[order], keys[order].view("i8")
    save_file(first, tmp_path / "first.safetensors")
    counts = with_keys(case / "train.gz", tmp_path / "train.gz")
    with_keys(case / "predict.gz", tmp_path / "predict.gz")

    fields = [*fields, f"warm_start={tmp_path}/first.safetensors"]
    options = [*settings("strategy.precision=FP32", *fields), "--train", tmp_path / "train.gz"]
    lockstep.train(case / "job.pbtxt", tmp_path / "out", *options, device=device)
    actual = load_file(tmp_path / "out/model.safetensors")
    np.testing.assert_array_equal(actual[f"{table}/keys"].view("u8"), keys[order])
    np.testing.assert_allclose(actual[table][:, :2], counts[order], rtol=1e-5)
    actual["embedding"], expected["embedding"] = (
        actual[table][:, 2:],
        expected["embedding"][order, 2:],
    )
    assert_agree(actual, expected)
    scores = predict(lockstep, tmp_path / "out", tmp_path / "predict.gz", device)
    assert_agree({"scores": scores}, {"scores": np.load(case / "scores.npy")})


@pytest.mark.parametrize("name", ["counts_O1", "counts_O2", "counts_squeezed"])
def test_counts_are_neither_scaled_nor_trained(lockstep, paddle_cases, device, tmp_path, name):
    case = paddle_cases / "trained/click_model"
    counts = with_keys(case / "train.gz", tmp_path / "unused.gz")
    train(lockstep, case, tmp_path, device, *variant(name))
    model = load_file(tmp_path / "model.safetensors")
    np.testing.assert_allclose(model["embedding"][:, :2], counts[model["embedding/keys"]], 1e-5)


def test_counts_are_no_part_of_a_gradients_norm(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "trained/click_model"
    fields = [*variant("forward_only"), "paddle.loss=loss", "paddle.growing_table=embedding"]
    fields += ["optimizer.sgd.learning_rate=0.5"]
    # A step's counts have a norm of about 10, and its gradients one of under 1.
    train(lockstep, case, tmp_path / "clipped", device, *fields, "optimizer.clip_norm=3")
    train(lockstep, case, tmp_path / "plain", device, *fields)
    assert_agree(
        *(load_file(tmp_path / f"{name}/model.safetensors") for name in ("clipped", "plain"))
    )


@pytest.mark.parametrize(
    "fields",
    [["strategy.tables=SHARDED"], ["strategy.tables=REPLICATED", "strategy.micro_batches=2"]],
)
def test_rows_that_are_only_read_get_no_step_on_several_ranks(
    lockstep, paddle_cases, device, tmp_path, fields
):
    job = in_lanes(paddle_cases / "trained/click_model", tmp_path / "job", 2)
    fields = [*variant("only_read"), *fields]
    for ranks in (1, 2):
        train(lockstep, job, tmp_path / str(ranks), device, *fields, "data.lanes=2", ranks=ranks)
    assert_agree(*(load_file(tmp_path / f"{ranks}/model.safetensors") for ranks in (2, 1)))


@pytest.mark.parametrize(("ranks", "placement"), [(1, "REPLICATED"), (2, "SHARDED"), (2, "HOST")])
def test_counts_decay_and_rarely_shown_keys_are_evicted(
    lockstep, paddle_cases, device, tmp_path, ranks, placement
):
    case = paddle_cases / "trained/click_model"
    lines = gzip.decompress((case / "train.gz").read_bytes()).decode().splitlines()
    counts = {}
    for step in range(50):
        for label, show, *bags in map(slots_of, lines[32 * step : 32 * step + 32]):
            for key in (int(key) for bag in bags for key in bag):
                counts[key] = counts.get(key, 0) + np.array([*show, *label], float)
        if (step + 1) % 12 == 0:
            counts = {key: n * 0.5 for key, n in counts.items() if n[0] * 0.5 >= 2.0003}

    fields = ["paddle.growing_table=embedding", f"strategy.tables={placement}"]
    fields += ["growth.count_decay=0.5", "growth.min_shows=2.0003", "growth.sweep_steps=12"]
    job = in_lanes(case, tmp_path / "job", ranks)
    train(lockstep, job, tmp_path / "out", device, *fields, ranks=ranks)
    model = load_file(tmp_path / "out/model.safetensors")
    assert 100 < len(counts) < 300
    assert model["embedding/keys"].tolist() == sorted(counts)
    expected = [counts[key] for key in sorted(counts)]
    np.testing.assert_allclose(model["embedding"][:, :2], expected, rtol=1e-5)


def test_n1_a_growing_table_takes_any_64_bit_id(lockstep, paddle_cases, device, tmp_path):
    job = paddle_cases / "trained/click_model/job.pbtxt"
    rows = tmp_path / "rows"
    rows.write_text("".join(f"1 1 1 1 1 {i} 1 9 1 9\n" for i in (9, 300, -1, 2**63, 2**64)))
    options = ["--train", rows, "--set", "data.max_bad_rows=4"]
    assert lockstep.train(job, tmp_path / "a", *options, device=device)["rows"]["rejected"] == 4
    options += ["--set", "paddle.growing_table=embedding"]
    assert lockstep.train(job, tmp_path / "b", *options, device=device)["rows"]["rejected"] == 1
    assert re.search(r'rows\W5\b.*slot "a"', (tmp_path / "b/logs/rejected-train-0.tsv").read_text())
    keys = load_file(tmp_path / "b/model.safetensors")["embedding/keys"].view("u8")
    assert keys.tolist() == [9, 300, 2**63, 2**64 - 1]


@pytest.mark.parametrize(
    ("case", "fields", "words"),
    [
        ("l2_decay", ["paddle.growing_table=embedding_0.w_0"], "paddle.hashed_table"),
        ("click_model", ["paddle.growing_table=embeding"], 'Did you mean "embedding"'),
        ("click_model", variant("pull_box"), "names no optimizer"),
        ("click_model", variant("counts_changed"), "it comes between the table"),
        (
            "click_model",
            [*variant("counts_squeezed"), 'paddle.hashed_table=name:"embedding" rows:9'],
            "counts shows and clicks for cvm",
        ),
        (
            "click_model",
            ["paddle.growing_table=embedding", "trainer.check_nan_var_names=embedding"],
            "which grows",
        ),
    ],
)
def test_what_a_growing_table_cannot_do_is_refused(lockstep, paddle_cases, case, fields, words):
    job = paddle_cases / "trained" / case / "job.pbtxt"
    assert words in lockstep("plan", job, *settings(*fields), status=2).stderr


@pytest.mark.parametrize(("ranks", "fields"), [(1, []), (2, []), (1, ["growth.min_shows=0.5"])])
def test_slot_dnn_trains_on_real_ids_and_predicts(
    lockstep, paddle_cases, data_dir, device, tmp_path, ranks, fields
):
    program = paddle_cases / "trained/click_model/slot_dnn"
    sample = data_dir / "paddle/slot-dnn-sample/demo_10"
    (tmp_path / "job.pbtxt").write_text(f"""
        paddle {{ main_program: "{program}/main.pb" startup_program: "{program}/startup.pb" }}
        data {{
          train: "{sample}" eval: "{sample}" batch_size: 2
          value_slot {{ ones: "show" }}
        }}
        epochs: 8""")
    assert (
        train(lockstep, tmp_path, tmp_path / "out", device, *fields, ranks=ranks)["eval"]["auc"]
        == 1
    )

    lines = [[pair.split(":") for pair in line.split()] for line in sample.read_text().splitlines()]
    keys = [int(key) for line in lines for key, slot in line if 2 <= int(slot) <= 409 and int(key)]
    distinct, shows = np.unique(np.array(keys, "uint64"), return_counts=True)
    model = load_file(tmp_path / "out/model.safetensors")
    np.testing.assert_array_equal(model["embedding/keys"].view("u8"), distinct)
    assert distinct.max() > 2**63
    if fields:
        np.testing.assert_array_equal(model["embedding"][:, 0], 8 * shows)
    scores = predict(lockstep, tmp_path / "out", sample, device).ravel()
    assert (scores > 0.5).tolist() == [line[0][0] == "1" for line in lines]
