"""Lockstep against what real Paddle 2.6.2 computed, from the same weights and batches."""

import gzip
import io
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

MODELS = ["dnn", "wide_deep", "deepfm", "dcn", "dcn_v2", "dlrm", "slot_dnn"]
MODELS += ["mmoe", "ple", "esmm", "word2vec", "dssm", "ncf"]
UPDATES = ["momentum", "nesterov", "adagrad", "adam", "adamw", "l1_decay", "l2_decay"]
UPDATES += ["clip_value", "clip_norm", "clip_global_norm", "schedule", "two_optimizers"]
CORNERS = ["batch_norm_of_one_row", "classes_on_a_middle_axis"]
DUMPS = ["all", "sampled", "sampled_by_id", "simple", "converted"]
FEEDS = ["queue", "in_memory", "log_keys"]
ADAGRAD = ["optimizer.adagrad.learning_rate=0.05", "optimizer.adagrad.initial_accumulator=0.1"]
BATCH = 32
TOLERANCE = 1e-4
LONG_INTEGER = re.compile(r"-?\d{12,}")
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?")


def settings(*fields):
    return [part for field in fields for part in ("--set", field)]


def train(lockstep, case, output, device, *fields, ranks=1):
    fields = settings("strategy.precision=FP32", *fields)
    return lockstep.train(case / "job.pbtxt", output, *fields, device=device, ranks=ranks)


def predict(lockstep, model, rows, device, *fields):
    printed = lockstep("predict", model, rows, "--device", device, *settings(*fields)).stdout
    return np.loadtxt(io.StringIO(printed), ndmin=2)


def assert_agree(actual, expected):
    assert {name: actual[name].shape for name in expected} == {
        name: tensor.shape for name, tensor in expected.items()
    }
    errors = {
        name: np.linalg.norm(actual[name] - tensor.astype("float64")) / np.linalg.norm(tensor)
        for name, tensor in expected.items()
        if not np.array_equal(actual[name], tensor)
    }
    print(f"largest relative error: {max(errors.values(), default=0):.2g}")
    assert {name: error for name, error in errors.items() if not error < TOLERANCE} == {}


def assert_same_weights(output, case):
    assert_agree(load_file(output / "model.safetensors"), dict(np.load(case / "after.npz")))


def fetched(folder):
    """Each label's values, over all steps."""
    series = {}
    for label, values in re.findall(
        r"(\w+)\[\d+\]:\[(.*?)\]", (folder / "fetches.txt").read_text()
    ):
        series.setdefault(label, []).extend(map(float, values.split()))
    return {label: np.array(values) for label, values in series.items()}


def assert_same_fetches(output, case):
    actual, expected = fetched(output), fetched(case)
    assert len(expected["loss"]) == 50
    assert actual.keys() == {label for label in expected if not label.endswith(("_low", "_high"))}
    for label, values in actual.items():
        # For an AUC, Paddle has also computed what scores that differ by rounding could give.
        low, high = (expected.get(f"{label}_{side}", expected[label]) for side in ("low", "high"))
        np.testing.assert_allclose(values, values.clip(low, high), rtol=TOLERANCE, err_msg=label)


def assert_same_text(actual, expected):
    """The same but for rounding, which can change the last digit that is printed."""
    assert NUMBER.sub("#", actual) == NUMBER.sub("#", expected)
    assert LONG_INTEGER.findall(actual) == LONG_INTEGER.findall(expected)
    numbers = [np.array(NUMBER.findall(text), "float64") for text in (actual, expected)]
    assert len(numbers[1]) > 100
    np.testing.assert_allclose(*numbers, rtol=TOLERANCE, atol=1e-6)


def in_lanes(case, folder, lanes=2):
    """The same job, with a share of each batch in each of several files."""
    shutil.copytree(case, folder)
    lines = gzip.decompress((case / "train.gz").read_bytes()).splitlines(keepends=True)
    for lane in range(lanes):
        (folder / f"{lane}.gz").write_bytes(gzip.compress(b"".join(lines[lane::lanes])))
    for name, old, new in (
        ("feed.prototxt", f"batch_size: {BATCH}", f"batch_size: {BATCH // lanes}"),
        ("job.pbtxt", '"train.gz"', str([f"{lane}.gz" for lane in range(lanes)])),
    ):
        (folder / name).write_text((case / name).read_text().replace(old, new))
    return folder


def variant(name, suffix=".pb"):
    """Without the suffix, it has one program a rank."""
    return (
        f"paddle.main_program={name}/main{suffix}",
        f"paddle.startup_program={name}/startup{suffix}",
        "paddle.params=init",
    )


@pytest.mark.parametrize("name", [*MODELS, "operators", "layers"])
def test_first_gradients_agree(lockstep, paddle_cases, device, tmp_path, name):
    case = paddle_cases / "first_step" / name
    train(lockstep, case, tmp_path, device)
    before = dict(np.load(case / "before.npz"))

    def change(after):
        return {key: after[key].astype("float64") - before[key] for key in before}

    actual = change(load_file(tmp_path / "model.safetensors"))
    assert_agree(actual, change(np.load(case / "after.npz")))


def test_the_operators_run_in_micro_batches(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "first_step/operators"
    train(lockstep, case, tmp_path, device, "strategy.micro_batches=2")
    assert_same_weights(tmp_path, case)


@pytest.mark.parametrize("name", [*MODELS, *UPDATES, *CORNERS, "click_model", "sequence_model"])
def test_fifty_steps_agree(lockstep, paddle_cases, device, tmp_path, name):
    case = paddle_cases / "trained" / name
    assert train(lockstep, case, tmp_path, device)["steps"] == 50
    assert_same_weights(tmp_path, case)
    assert_same_fetches(tmp_path, case)
    scores = predict(lockstep, tmp_path, case / "predict.gz", device)
    assert_agree({"scores": scores}, {"scores": np.load(case / "scores.npy")})


@pytest.mark.parametrize("name", ["dnn", "dlrm", "slot_dnn", "clip_global_norm", "sequence_model"])
def test_two_ranks_agree_with_paddle_on_the_joined_batch(
    lockstep, paddle_cases, device, tmp_path, name
):
    case = in_lanes(paddle_cases / "trained" / name, tmp_path / "job")
    assert train(lockstep, case, tmp_path / "out", device, ranks=2)["steps"] == 50
    assert_same_weights(tmp_path / "out", case)
    assert_same_fetches(tmp_path / "out", case)


@pytest.mark.parametrize("name", ["adam", "momentum"])
@pytest.mark.parametrize("level", ["", "O1", "O2"])
def test_amp_programs_skip_overflows_and_scale_the_loss_as_paddle_does(
    lockstep, paddle_cases, device, tmp_path, name, level
):
    case = paddle_cases / "trained" / f"scaled_{name}"
    train(lockstep, case, tmp_path, device, *(variant(level) if level else ()))
    assert_same_weights(tmp_path, case)
    assert_same_fetches(tmp_path, case)
    changes = np.diff(fetched(case)["metric0"])
    assert changes.min() < 0 < changes.max()


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("forward_only", ["paddle.loss=loss", *ADAGRAD]),
        ("backward_only", ADAGRAD),
        ("fused", []),
        ("with_unsupported_op", ["trainer.hogwild_param.skip_ops=sort"]),
    ],
)
def test_other_forms_of_a_program_agree(lockstep, paddle_cases, device, tmp_path, name, fields):
    case = paddle_cases / "trained/click_model"
    train(lockstep, case, tmp_path, device, *variant(name), *fields)
    assert_same_weights(tmp_path, case)


def test_an_inference_model_agrees(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "trained/click_model"
    job = tmp_path / "job.pbtxt"
    job.write_text(
        f"""paddle {{
          main_program: "{case}/served.pdmodel"
          params: "{case}/served.pdiparams"
          data_feed_desc: "{case}/feed.prototxt"
        }}"""
    )
    scores = predict(lockstep, job, case / "predict.gz", device)
    assert_agree({"scores": scores}, {"scores": np.load(case / "scores.npy")})


@pytest.mark.parametrize("name", [*DUMPS, *FEEDS])
def test_dumps_and_fetches_are_paddles(lockstep, paddle_cases, device, tmp_path, name):
    case = paddle_cases / "dumps" / name
    train(lockstep, case, tmp_path, device)
    (expected,) = (case / "dump").iterdir()
    assert [path.name for path in (tmp_path / "dump").iterdir()] == [expected.name]
    assert_same_text((tmp_path / "dump" / expected.name).read_text(), expected.read_text())

    def fetch_lines(folder):
        lines = re.findall(
            r"time: \[[-\d]{10} [:\d]{8}\](.*\n)", (folder / "fetches.txt").read_text()
        )
        return "".join(lines)

    assert_same_text(fetch_lines(tmp_path), fetch_lines(case))


def test_every_op_is_compared_with_paddle(lockstep, paddle_cases):
    compared = {op for path in paddle_cases.glob("*/*/ops.txt") for op in path.read_text().split()}
    # test_paddle_collectives.py has the collectives, which Paddle's CPU build cannot run.
    table = lockstep("ops").stdout.partition("## Collectives")[0]
    listed = set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE))
    # test_paddle_shapes.py tests what multinomial draws.
    assert listed - compared == {"fused_seqpool_cvm", "multinomial"}
