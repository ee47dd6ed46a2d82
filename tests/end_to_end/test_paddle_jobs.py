"""Real Paddle files from LOCKSTEP_TEST_DATA, and what a job can ask of a Paddle program."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import state_of
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]


def write_job(folder, paddle, rest=""):
    fields = " ".join(f'{name}: "{value}"' for name, value in paddle.items())
    (folder / "job.pbtxt").write_text(f"paddle {{ {fields} }}\n{rest}")
    return folder / "job.pbtxt"


def copy_with(case, folder, old, new):
    shutil.copytree(case, folder)
    text = (case / "job.pbtxt").read_text()
    assert old in text
    (folder / "job.pbtxt").write_text(text.replace(old, new))
    return folder / "job.pbtxt"


def test_the_op_table_in_the_docs_is_current(lockstep):
    assert lockstep("ops").stdout == (ROOT / "docs/paddle-ops.md").read_text()


def test_fit_a_line_predicts_what_its_weights_give(lockstep, data_dir, device, tmp_path):
    model = data_dir / "paddle/fit-a-line"
    weights = np.frombuffer((model / "fc_0.w_0").read_bytes()[-52:], "<f4")
    bias = np.frombuffer((model / "fc_0.b_0").read_bytes()[-4:], "<f4")
    rows = np.random.default_rng(1).normal(size=(5, 13)).round(3)
    (tmp_path / "rows").write_text("".join(f"13 {' '.join(map(str, row))}\n" for row in rows))
    job = write_job(tmp_path, {"main_program": model / "__model__", "params": model})
    printed = lockstep("predict", job, tmp_path / "rows", "--device", device).stdout
    np.testing.assert_allclose(np.array(printed.split(), float), rows @ weights + bias, rtol=1e-5)


@pytest.mark.parametrize("suffix", ["", ".pbtxt"])
def test_a_1x_program_with_backward_ops_trains(lockstep, data_dir, device, tmp_path, suffix):
    model = data_dir / "paddle/ctr-update-train"
    random = np.random.default_rng(1)
    with open(tmp_path / "rows", "w") as rows:
        for label in random.integers(0, 2, 64):
            values = (random.normal(size=3672) + label - 0.5).round(1)
            print(f"label_ctr:{label} ins_weight:1", *(f"cvm_input:{x}" for x in values), file=rows)
    job = write_job(
        tmp_path,
        {name: model / f"{name}{suffix}" for name in ("main_program", "startup_program")},
        'data { train: "rows" eval: "rows" slot_value {} batch_size: 16 }'
        "optimizer { adam {} } epochs: 4",
    )
    report = lockstep.train(job, tmp_path / "out", device=device)
    assert report["eval"]["auc"] == 1
    assert report["eval"]["logloss"] < 0.1


def forward_only_job(data_dir, folder):
    model = data_dir / "paddle/ctr-408slot-forward"
    with open(folder / "rows", "w") as rows:
        for row in range(64):
            ids = (f"{slot}:{2**63 + row % 2}" for slot in (6048, 6002, 6002, 6145))
            print(f"click:{row % 2} 12345:1", *ids, file=rows)
    return write_job(
        folder,
        {
            "main_program": model / "old_update_main_program.bin",
            "startup_program": model / "old_update_startup_program.bin",
            "loss": "mean_0.tmp_0",
        },
        'data { train: "rows" eval: "rows" slot_value {} batch_size: 16 }'
        "optimizer { adam {} } epochs: 15",
    )


def test_the_408_slot_forward_program_trains(lockstep, data_dir, device, tmp_path):
    job = forward_only_job(data_dir, tmp_path)
    assert lockstep.train(job, tmp_path / "grown", device=device)["eval"]["auc"] == 1
    keys = load_file(tmp_path / "grown/model.safetensors")["embedding/keys"].view("u8")
    assert keys.tolist() == [0, 2**63, 2**63 + 1]
    text = job.read_text()
    job.write_text(text.replace("loss:", 'hashed_table { name: "embedding" rows: 101 } loss:'))
    assert lockstep.train(job, tmp_path / "out", device=device)["eval"]["auc"] == 1


def test_startup_programs_draw_from_paddles_distributions(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "first_step/dssm", paddle_cases / "first_step/dnn"
    compared = 0
    for source in case:
        job = copy_with(source, tmp_path / source.name, 'params: "init.pdiparams"', "")
        output = tmp_path / source.name / "out"
        lockstep.train(job, output, "--set", "trainer.hogwild_param.skip_ops=sgd", device=device)
        drawn = load_file(output / "model.safetensors")
        for name, expected in np.load(source / "before.npz").items():
            if not expected.any():
                assert not drawn[name].any()
            elif expected.size >= 1000:
                compared += 1
                points = [0.02, 0.25, 0.5, 0.75, 0.98]
                np.testing.assert_allclose(
                    np.quantile(drawn[name], points),
                    np.quantile(expected, points),
                    atol=0.25 * expected.std(),
                )
    assert compared == 4


def dumped_fields(path):
    fields = {}
    for name, values in re.findall(r"\t([^\t:]+):\d+:([^\t\n]+)", path.read_text()):
        fields.setdefault(name, []).append(values.split(","))
    return [np.array(rows, float) for rows in fields.values()]


def test_dropout_keeps_its_share_and_masks_the_gradient(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "dumps/dropout"
    lockstep.train(case / "job.pbtxt", tmp_path, device=device)
    for folder in (case, tmp_path):
        x, y, x_gradient, y_gradient = dumped_fields(folder / "dump/part-000-00000")
        kept = y != 0
        assert abs(kept.mean() - 0.7) < 0.03
        assert len(np.unique(kept, axis=0)) == len(kept)
        np.testing.assert_allclose(y, x * kept / 0.7, rtol=1e-4)
        np.testing.assert_allclose(x_gradient, y_gradient * kept / 0.7, rtol=1e-4)


def test_predict_dumps_fields_with_instance_ids(lockstep, paddle_cases, device, tmp_path):
    case = paddle_cases / "dumps/all"
    option = f"paddle.predict_dump_path={tmp_path}"
    printed = lockstep(
        "predict", case / "job.pbtxt", case / "train.gz", "--device", device, "--set", option
    ).stdout
    dump = tmp_path / "part-000-00000"
    ids = [line.split("\t")[0] for line in dump.read_text().splitlines()]
    assert ids == [f"row{i}" for i in range(69)]
    scores = dumped_fields(dump)[-1].ravel()
    np.testing.assert_allclose(scores, np.array(printed.split(), float), rtol=1e-5)
    paddles = dumped_fields(case / "dump/part-000-00000")[-1].ravel()
    np.testing.assert_allclose(scores[:32], paddles[:32], rtol=1e-4)


def test_a_failing_dump_converter_fails_the_run_and_keeps_the_dump(
    lockstep, paddle_cases, tmp_path
):
    job = paddle_cases / "dumps/all/job.pbtxt"
    option = "trainer.dump_converter=echo no room >&2; false"
    result = lockstep("run", job, "--output", tmp_path, "--set", option, status=2)
    assert "no room" in result.stderr
    assert (tmp_path / "dump/part-000-00000.unconverted").read_text().startswith("row0\t")


def test_two_ranks_dump_each_row_once_and_can_append(lockstep, paddle_cases, tmp_path):
    case = paddle_cases / "dumps/all"
    lines = gzip.decompress((case / "train.gz").read_bytes()).splitlines(keepends=True)
    options = ["--set", f"trainer.dump_fields_path={tmp_path}/dump"]
    for name, part in (("a.gz", lines[:50]), ("b.gz", lines[50:])):
        (tmp_path / name).write_bytes(gzip.compress(b"".join(part)))
        options += ["--train", tmp_path / name]
    for run, (mode, copies) in enumerate([("w", 1), ("a", 2), ("w", 1)]):
        setting = ["--set", f"trainer.dump_fields_mode={mode}"]
        lockstep.train(case / "job.pbtxt", tmp_path / str(run), *options, *setting, ranks=2)
        text = "".join((tmp_path / f"dump/part-00{rank}-00000").read_text() for rank in range(2))
        ids = re.findall(r"^row(\d+)\t", text, re.MULTILINE)
        assert sorted(map(int, ids)) == sorted(list(range(69)) * copies)


def test_a_computed_integer_is_printed_exactly(lockstep, paddle_cases, tmp_path):
    job = paddle_cases / "dumps/sampled/job.pbtxt"
    for label in (2**24 + 1, 2**53 + 1):
        (tmp_path / "rows").write_text(f"2 1 2 1 {label}\n")
        options = ["--output", tmp_path / str(label), "--train", tmp_path / "rows"]
        assert f"[{label}]" in lockstep("run", job, *options).stderr


def test_hogwild_threads_count_every_row_in_stat_vars(lockstep, paddle_cases, tmp_path):
    case = paddle_cases / "trained/wide_deep"
    stats = [f"_generated_var_{number}" for number in range(4)]
    options = ["trainer.thread_num=2", f"trainer.hogwild_param.stat_var_names={stats}"]
    lockstep.train(case / "job.pbtxt", tmp_path, "--set", options[0], "--set", options[1])
    lines = gzip.decompress((case / "train.gz").read_bytes()).splitlines()
    clicks = sum(line.startswith(b"1 1 ") for line in lines)
    (saved,) = tmp_path.glob("checkpoints/*")
    counts = [state_of(lockstep, saved)[name].sum() for name in stats]
    assert counts == [clicks, len(lines) - clicks] * 2


def test_a_slow_dump_converter_is_no_stall(lockstep, paddle_cases, tmp_path):
    options = ["--set", "trainer.dump_converter=sleep 5; cat", "--set", "recovery.stall_seconds=2"]
    assert lockstep.train(paddle_cases / "dumps/all/job.pbtxt", tmp_path, *options)["restarts"] == 0


def test_a_warning_is_given_once_for_all_ranks(lockstep, paddle_cases, tmp_path):
    job = paddle_cases / "dumps/all/job.pbtxt"
    for command in (["run", job, "--output", tmp_path, "--ranks", 2], ["check", job]):
        result = lockstep(*command)
        assert (result.stdout + result.stderr).count("mpi_size is set but has no effect") == 1


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("binding_cpu=true", 0, "binding_cpu is set but has no effect"),
        ("dump_interval=0", 2, "dump_interval must be positive"),
        ("fetch_config.print_period=0", 2, "print_period must be positive"),
        ("dump_fields=lable", 2, 'Did you mean "label"'),
        ("dump_fields_path=hdfs:/dump", 2, "must be a local folder"),
    ],
)
def test_trainer_fields_are_checked(lockstep, paddle_cases, setting, status, words):
    job = paddle_cases / "dumps/all/job.pbtxt"
    checked = lockstep("check", job, "--set", f"trainer.{setting}", status=status)
    assert words in checked.stdout + checked.stderr


def test_n4_a_checked_variable_is_named_on_all_ranks(lockstep, paddle_cases, device, tmp_path):
    job = copy_with(
        paddle_cases / "trained/click_model", tmp_path / "job", "init.pdiparams", "init"
    )
    scalar_header = bytes(16) + b"\2\0\0\0\x08\x05"
    (job.parent / "init/learning_rate_0").write_bytes(scalar_header + np.float32("inf").tobytes())
    options = ["--device", device, "--ranks", 2, "--set", "trainer.check_nan_var_names=embedding"]
    result = lockstep("run", job, "--output", tmp_path / "out", *options, status=3)
    assert '"embedding" is not finite in step 1,' in result.stderr
    assert not (tmp_path / "out/model.safetensors").exists()


def test_n2_rows_with_ids_outside_the_table_change_nothing(
    lockstep, paddle_cases, device, tmp_path
):
    case = paddle_cases / "trained/adagrad"
    lines = gzip.decompress((case / "train.gz").read_bytes()).decode().splitlines(keepends=True)
    for place, bad_id in enumerate([100, -1, 2**63, 2**64]):
        lines.insert(place * 50, f"3 1 {bad_id} 1 2 1 1 1 0\n")
    (tmp_path / "rows").write_text("".join(lines))
    job, options = case / "job.pbtxt", ["--train", tmp_path / "rows"]
    refused = lockstep("run", job, "--output", tmp_path / "strict", *options, status=2)
    assert "sparse_ids" in refused.stderr
    options += ["--set", "data.max_bad_rows=4"]
    assert lockstep.train(job, tmp_path / "a", *options, device=device)["rows"]["rejected"] == 4
    lockstep.train(job, tmp_path / "b", device=device)
    models = [(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"]
    assert models[0] == models[1]


LOAD_IN_PADDLE = """
import sys, numpy, paddle
paddle.enable_static()
program = paddle.static.deserialize_program(open(sys.argv[1], "rb").read())
names = [variable.name for variable in program.list_vars() if variable.is_parameter]
variables = [program.global_block().var(name) for name in names]
paddle.static.io.load_vars(paddle.static.Executor(), sys.argv[2], program, variables)
scope = paddle.static.global_scope()
numpy.savez(sys.argv[3], **{name: numpy.array(scope.find_var(name).get_tensor()) for name in names})
"""


def test_paddle_loads_exported_parameters(lockstep, paddle_cases, paddle_python, tmp_path):
    case = paddle_cases / "trained/dlrm"
    lockstep.train(case / "job.pbtxt", tmp_path / "out")
    lockstep("export", tmp_path / "out", "--format", "paddle-params", "--to", tmp_path / "params")
    onto_the_start = ["--to", tmp_path / "params", "--set", f"paddle.params={tmp_path}/params"]
    error = lockstep(
        "export", tmp_path / "out", "--format=paddle-params", *onto_the_start, status=2
    )
    assert "that this job starts from" in error.stderr
    arguments = [case / "main.pb", tmp_path / "params", tmp_path / "loaded.npz"]
    subprocess.run([paddle_python, "-c", LOAD_IN_PADDLE, *arguments], check=True, timeout=120)
    trained, loaded = load_file(tmp_path / "out/model.safetensors"), np.load(arguments[-1])
    assert sorted(loaded) == sorted(trained)
    for name, tensor in trained.items():
        np.testing.assert_array_equal(loaded[name], tensor, strict=True)


EXPORT_STAGES = """
import sys, paddle
from paddle_export import export_job
paddle.enable_static()
x = paddle.static.data("x", [None, 2])
slow = paddle.ParamAttr("slow", learning_rate=0.1)
score = paddle.static.nn.fc(x, 1, weight_attr=slow)
loss = score.mean()
dataset = paddle.distributed.QueueDataset()
dataset.init(batch_size=2, use_var=[x], pipe_command="cat")
dataset.set_filelist(["rows"])
programs = paddle.static.default_main_program(), paddle.static.default_startup_program()
export_job("forward", *programs, dataset, loss=loss)
print("minimized", file=sys.stderr)
paddle.optimizer.SGD(0.1).minimize(loss)
export_job("whole", *programs, dataset, scores=[score])
paddle.optimizer.Adam(0.1).minimize(loss)
export_job("twice", *programs, dataset)
"""


def export_stages(paddle_python, folder):
    return subprocess.run(
        [paddle_python, "-B", "-c", EXPORT_STAGES],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )


def test_export_warns_of_a_learning_rate_that_no_op_holds(paddle_python, tmp_path):
    before, after = export_stages(paddle_python, tmp_path).stderr.split("minimized")
    assert "of slow are not exported" in before and "not exported" not in after


SCHEDULED = """
import paddle
from paddle_export import export_job

paddle.enable_static()
x = paddle.static.data("x", [-1, 2])
rate = paddle.optimizer.lr.LinearWarmup(0.1, 10, 0, 0.1)
paddle.optimizer.SGD(rate).minimize(paddle.static.nn.fc(x, 1).mean())
dataset = paddle.distributed.InMemoryDataset()
dataset.init(use_var=[x])
programs = paddle.static.default_main_program(), paddle.static.default_startup_program()
export_job("unsaid", *programs, dataset)
export_job("shuffled", *programs, dataset, shuffle=True, scheduler_step="batch")
export_job("fixed", *programs, dataset, shuffle=True, scheduler_step="never")
"""


def test_export_speaks_of_a_scheduler_and_of_shuffling(paddle_python, tmp_path):
    said = subprocess.run(
        [os.path.abspath(paddle_python), "-Bc", SCHEDULED],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
        capture_output=True,
        text=True,
        timeout=120,
    ).stderr
    assert said.count("steps LinearWarmup after each batch") == 1
    assert said.count("pass shuffle=True") == 1
    assert "ValueError: LinearWarmup would keep its first learning rate, which is 0" in said
    assert "shuffle: true" in (tmp_path / "shuffled/job.pbtxt").read_text()


def test_a_loss_that_is_minimized_twice_is_refused_with_the_cure(lockstep, paddle_python, tmp_path):
    export_stages(paddle_python, tmp_path)
    error = lockstep("plan", tmp_path / "twice/job.pbtxt", "--device", "cpu", status=2).stderr
    assert "differentiated a second time" in error and "apply_gradients()" in error


def test_results_stay_tied_to_the_program_that_made_them(lockstep, paddle_python, tmp_path):
    rows, job, out = tmp_path / "rows", tmp_path / "whole/job.pbtxt", tmp_path / "out"
    rows.write_text("2 0.5 1\n" * 4)
    export_stages(paddle_python, tmp_path)
    lockstep.train(job, out)
    predict = ["predict", out, rows, "--device", "cpu"]
    scores = lockstep(*predict).stdout

    moved = shutil.copy(job.parent / "main.pb", tmp_path / "moved.pb")
    elsewhere = [*predict, "--set", f"paddle.main_program={moved}"]
    assert lockstep(*elsewhere).stdout == scores

    desc = job.parent / "trainer.prototxt"
    desc.write_text(desc.read_text().replace("hogwild_param {", 'hogwild_param { skip_ops: "sgd"'))
    assert "exported with it has changed" in lockstep(*predict, status=2).stderr
    assert lockstep(*predict, "--set", "paddle.program_checksum=").stdout == scores
    evaluate = ["predict", job, rows, "--device", "cpu", "--set", f"warm_start={out}"]
    assert "trained with another program" in lockstep(*evaluate).stderr

    export_stages(paddle_python, tmp_path)
    shutil.copy(tmp_path / "forward/startup.pb", job.parent)
    for command in (elsewhere, ["run", job, "--output", out, "--device", "cpu"]):
        assert "exported with it has changed" in lockstep(*command, status=2).stderr

    # The same script writes the same bytes.
    export_stages(paddle_python, tmp_path)
    assert lockstep(*predict).stdout == scores


STATIC_MODEL = """
import paddle

class StaticModel:
    def __init__(self, config):
        self.rows = config["hyper_parameters.table.rows"]

    def create_feeds(self):
        return [paddle.static.data(name, [None, 1], "int64") for name in ("label", "C1")]

    def net(self, inputs):
        logit = paddle.sum(paddle.nn.Embedding(self.rows, 1, sparse=True)(inputs[1]), 1)
        score = paddle.nn.functional.sigmoid(logit)
        self.cost = paddle.nn.functional.log_loss(score, inputs[0].astype("float32")).mean()
        return {"cost": self.cost, "auc": paddle.static.auc(score, inputs[0])[0]}

    def create_optimizer(self):
        paddle.optimizer.SGD(5.0).minimize(self.cost)
"""


def test_a_paddlerec_config_becomes_a_job(lockstep, paddle_python, tmp_path):
    home = tmp_path / 'a "model" [é]'
    (home / "data").mkdir(parents=True)
    (home / "data/part").write_text("click:0 1:3\nclick:1 1:4\n" * 20)
    (home / "static_model.py").write_text(STATIC_MODEL)
    (home / "config.yaml").write_text(
        "runner: {train_data_dir: data, test_data_dir: data, train_batch_size: 4, epochs: 2,\n"
        "  print_interval: 10}\nhyper_parameters: {table: {rows: 5}}\n"
    )
    script = [paddle_python, "-B", ROOT / "scripts/paddlerec_export.py", home / "config.yaml"]
    options = ["--to", tmp_path / "job", "--format", "slot_value", "--names", "click", "1"]
    subprocess.run([*script, *options], check=True, timeout=120)
    assert str(home).encode() not in (tmp_path / "job/main.pb").read_bytes()
    report = lockstep.train(tmp_path / "job/job.pbtxt", tmp_path / "out")
    assert (report["steps"], report["eval"]["auc"]) == (20, 1)
    assert "batch: [20], cost[1]:[" in (tmp_path / "out/fetches.txt").read_text()
