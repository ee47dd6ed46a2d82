"""Presets, layers and optimizers against PyTorch, after 50 steps from the same weights."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_jobs import predict, tensors_of
from torch_jobs import (
    BATCH_SIZE,
    FUNNEL,
    MODELS,
    ONE_LABEL,
    SLOTS,
    TABLE_ROWS,
    THREE_LABELS,
    job_text,
    write_rows,
)

STEPS = 50

# Each as a job has it, and as torch.optim does.
OPTIMIZERS = {
    "sgd": (
        "sgd { learning_rate: 0.2 weight_decay: 0.02 }",
        "SGD",
        {"lr": 0.2, "weight_decay": 0.02},
    ),
    "momentum": (
        "momentum { learning_rate: 0.05 momentum: 0.8 }",
        "SGD",
        {"lr": 0.05, "momentum": 0.8},
    ),
    "nesterov": (
        "momentum { learning_rate: 0.05 nesterov: true weight_decay: 0.01 }",
        "SGD",
        {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    ),
    "adagrad": (
        "adagrad { learning_rate: 0.1 initial_accumulator: 0.1 weight_decay: 0.02 }",
        "Adagrad",
        {"lr": 0.1, "initial_accumulator_value": 0.1, "weight_decay": 0.02},
    ),
    "adam": ("adam { learning_rate: 0.01 epsilon: 1e-6 }", "Adam", {"lr": 0.01, "eps": 1e-6}),
    "adam_with_decay": (
        "adam { learning_rate: 0.01 beta1: 0.8 beta2: 0.95 epsilon: 0.001 weight_decay: 0.02 }",
        "Adam",
        {"lr": 0.01, "betas": [0.8, 0.95], "eps": 0.001, "weight_decay": 0.02},
    ),
    "adamw": (
        "adamw { learning_rate: 0.01 epsilon: 1e-6 weight_decay: 0.3 }",
        "AdamW",
        {"lr": 0.01, "eps": 1e-6, "weight_decay": 0.3},
    ),
    # Without penalties, it is Adagrad.
    "ftrl": ("ftrl { learning_rate: 0.05 beta: 0.02 }", "Adagrad", {"lr": 0.05, "eps": 0.02}),
    "rowwise": ("rowwise_adagrad { epsilon: 0.001 }", "Rowwise", {"lr": 0.01, "eps": 0.001}),
    "sparse_ftrl": (
        "ftrl { learning_rate: 0.3 beta: 0.1 l1: 0.15 l2: 0.5 }",
        "Ftrl",
        {"lr": 0.3, "beta": 0.1, "l1": 0.15, "l2": 0.5},
    ),
}

SCHEDULES = {
    "warmup": "warmup_steps: 10",
    "linear": "warmup_steps: 10 linear { steps: 25 final_factor: 0.2 }",
    "cosine": "warmup_steps: 10 cosine { steps: 40 final_factor: 0.1 }",
    "exponential": "exponential { steps: 15 factor: 0.5 }",
    "staircase": "exponential { steps: 7 factor: 0.7 staircase: true }",
    "milestones": "milestones { steps: [12, 30] factor: 0.3 }",
}


class Optimizer:
    def __init__(self, name, schedule=None, **clipping):
        self.text, kind, settings = OPTIMIZERS[name]
        self.text += f" schedule {{ {SCHEDULES.get(schedule, '')} }}"
        self.text += "".join(f" {field}: {limit}" for field, limit in clipping.items())
        self.in_torch = {"kind": kind, "settings": settings, "schedule": schedule, **clipping}


ADAM = Optimizer("adam")


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


with_missing_labels = pytest.mark.parametrize("data", [True], indirect=True, ids=["masked"])


@pytest.fixture(scope="module")
def data(tmp_path_factory, request):
    """A file and its rows. The last batch is short."""
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    return path, write_rows(path, STEPS * BATCH_SIZE - 19, masked=hasattr(request, "param"))


@pytest.fixture
def compare(lockstep, device, train_in_torch, data, tmp_path):
    """Trains a model with both, checks that they agree, and returns Lockstep's tensors."""
    path, rows = data

    def run(
        model, optimizer, tables=None, *, labels=ONE_LABEL, dropout=0, from_zeros=False, slots=SLOTS
    ):
        weighs_rows = len(labels) > 1
        train_in_torch(
            {
                "folder": str(tmp_path),
                "model": model,
                "optimizer": optimizer.in_torch,
                "table_optimizer": tables and tables.in_torch,
                "labels": labels,
                "weighs_rows": weighs_rows,
                "dropout": dropout,
                "from_zeros": from_zeros,
                "rows": rows,
                "slots": slots,
                "table_rows": TABLE_ROWS,
                "batch_size": BATCH_SIZE,
            }
        )
        extra = 'weight: "weight"' if weighs_rows else ""
        if "terms" in slots:
            extra += f'sparse {{ name: "terms" rows: {TABLE_ROWS} weighted: true }}'
        text = job_text(path, model, labels, data=extra, dropout=dropout)
        text += f'warm_start: "first.safetensors" optimizer {{ {optimizer.text} }}'
        text += f"table_optimizer {{ {tables.text} }}" if tables else ""
        (tmp_path / "job.pbtxt").write_text(text)
        report = lockstep.train(tmp_path / "job.pbtxt", tmp_path / "out", device=device)
        assert report["steps"] == STEPS

        first, last = (load_file(tmp_path / f"{name}.safetensors") for name in ("first", "last"))
        trained = tensors_of(tmp_path / "out")
        assert trained.keys() == last.keys()
        for name, expected in last.items():
            assert distance(first[name], expected) > 2e-3, f"{name} hardly trained"
            assert distance(trained[name], expected) < 1e-4, name
        results = np.load(tmp_path / "results.npz")
        assert report["train"]["loss"] == pytest.approx(results["loss"], rel=1e-4)
        scores = predict(lockstep, tmp_path / "out", path, "--device", device)
        assert distance(scores.reshape(len(rows), -1), results["scores"]) < 1e-4
        return trained

    return run


@pytest.mark.parametrize("model", MODELS)
def test_model(compare, model):
    compare(model, ADAM)


@pytest.mark.parametrize("model", MODELS)
def test_model_with_three_labels_weighted_rows_and_dropout(compare, model):
    compare(model, Optimizer("adagrad"), labels=THREE_LABELS, dropout=0.2)


@with_missing_labels
@pytest.mark.parametrize("model", ["mmoe", "ple"])
def test_a_missing_label_masks_its_task(compare, model):
    compare(model, Optimizer("adagrad"), labels=THREE_LABELS)


def test_esmm(compare):
    compare("esmm", ADAM, labels=FUNNEL)


@with_missing_labels
def test_esmm_takes_no_click_for_no_conversion(compare):
    compare("esmm", Optimizer("adagrad"), labels=FUNNEL, dropout=0.2)


def test_an_ensemble_with_batch_norm_and_embedding_dropout(compare):
    # Only its decay moves a bias that batch norm follows.
    compare("ensemble", Optimizer("sgd"), dropout=0.2)


def test_a_weighted_slot(compare):
    compare("deepfm", ADAM, slots=[*SLOTS, "terms"])


def test_regression_alone(compare):
    compare("deepfm", ADAM, labels={"spend": 1})


@pytest.mark.parametrize(
    "name", [name for name in OPTIMIZERS if name not in ("rowwise", "sparse_ftrl")]
)
def test_optimizer(compare, name):
    compare("wide_deep", Optimizer(name))


def test_rowwise_adagrad_on_tables(compare):
    compare("deepfm", ADAM, Optimizer("rowwise"))


def test_ftrl_leaves_exact_zeros(compare, data, tmp_path):
    table = compare("linear", Optimizer("sparse_ftrl"), from_zeros=True)["embedding/tags"]
    expected = load_file(tmp_path / "last.safetensors")["embedding/tags"]
    assert np.array_equal(table == 0, expected == 0)
    used = {row for example in data[1] for row, _ in example["tags"]}
    assert 0 < np.count_nonzero(table) < len(used)


@pytest.mark.parametrize(
    ("schedule", "name"),
    list(zip(SCHEDULES, ["momentum", "ftrl", "adamw", "sgd", "adam", "adagrad"], strict=True)),
)
def test_schedule(compare, schedule, name):
    compare("dnn", Optimizer(name, schedule))


def test_clipping_by_norm_and_then_by_value(compare):
    compare("deepfm", Optimizer("sgd", clip_norm=0.6, clip_value=0.05))


def test_tables_have_their_own_schedule_and_clipping(compare):
    dense = Optimizer("nesterov", "cosine", clip_norm=0.4)
    compare("layers", dense, Optimizer("ftrl", "milestones", clip_norm=0.1))


def test_ranks_share_batch_statistics_dropout_and_norms(lockstep, device, tmp_path):
    # Whole batches, since dropout follows a row's place, and ranks pack a short batch differently.
    job, path = tmp_path / "job.pbtxt", tmp_path / "rows.csv"
    write_rows(path, STEPS * BATCH_SIZE)
    text = job_text(path, "layers", THREE_LABELS, data='lanes: 2 weight: "weight"', dropout=0.2)
    optimizer = Optimizer("momentum", "linear", clip_norm=0.5)
    job.write_text(f"{text} optimizer {{ {optimizer.text} }}")
    for ranks in (1, 2):
        lockstep.train(job, tmp_path / str(ranks), device=device, ranks=ranks)
    shared = tensors_of(tmp_path / "2")
    for name, expected in tensors_of(tmp_path / "1").items():
        assert distance(shared[name], expected) < 1e-4, name
