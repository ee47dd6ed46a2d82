"""Sequence and retrieval models against PyTorch, on uneven lanes, from the same weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from sequence_jobs import (
    ITEMS,
    MAX_LENGTH,
    MODELS,
    batches_of,
    distance,
    make_rows,
    write_job,
    write_rows,
)
from small_jobs import predict, tensors_of, with_settings
from torch_jobs import table_row


def ranking_metrics(model, rows, all_scores):
    """HR@10, NDCG@10 and MRR. A target counts as the last of the items that share its row."""
    table_rows = np.array([table_row(str(item)) for item in range(ITEMS)])
    ranks = []
    for row, scores in zip(rows, all_scores, strict=True):
        history = row["items"] if "tower" in model else row["items"][:-1]
        if not (row["items"] or "tower" in model) or (
            model == "labelled_towers" and not row["click"]
        ):
            continue
        own = table_rows[row["item"] if "tower" in model else row["items"][-1]]
        target = np.flatnonzero(table_rows == own)[-1]
        order = np.argsort(-scores.round(9), kind="stable")
        order = list(order[~np.isin(table_rows[order], table_rows[history])])
        weight = row["weight"] if model == "sasrec" else 1
        ranks.append((order.index(target) + 1 if target in order else np.inf, weight))
    rank, weights = np.array(ranks).T
    values = {"hr@10": rank <= 10, "ndcg@10": (rank <= 10) / np.log2(rank + 1), "mrr": 1 / rank}
    return {name: np.average(value, weights=weights) for name, value in values.items()}


@pytest.fixture
def compare(lockstep, device, train_in_torch, tmp_path):
    def run(model, *settings, ranks=1, within=1e-4, length=MAX_LENGTH, **sizes):
        job, lanes = write_job(tmp_path, model, length=length, **sizes)
        held_out = make_rows(60, 9, length)
        ranks_items = "items.csv" in MODELS[model][0] and length == MAX_LENGTH
        case = {"folder": str(tmp_path), "model": model, "length": length, "held_out": held_out}
        train_in_torch(case | {"batches": batches_of(lanes), "ranks_items": ranks_items})
        path = write_rows(tmp_path / "held_out.csv", held_out)
        settings = with_settings(f"warm_start={tmp_path}/first.safetensors", *settings)
        report = lockstep.train(
            job, tmp_path / "out", "--eval", path, *settings, device=device, ranks=ranks
        )
        assert report["steps"] == len(batches_of(lanes))

        first, last = (load_file(tmp_path / f"{name}.safetensors") for name in ("first", "last"))
        trained = tensors_of(tmp_path / "out")
        assert trained.keys() == last.keys()
        moved = [name for name in last if distance(first[name], last[name]) > 10 * within]
        assert len(moved) > len(last) / 2 or within > 1e-4
        for name, expected in last.items():
            assert distance(trained[name], expected) < within, name
        results = np.load(tmp_path / "results.npz")
        assert report["train"]["loss"] == pytest.approx(results["loss"], rel=within)
        scores = predict(lockstep, tmp_path / "out", path, "--device", device)
        assert distance(scores, results["scores"][:, 0]) < within
        if ranks_items and within <= 1e-4:
            for name, value in ranking_metrics(model, held_out, results["all_scores"]).items():
                assert report["eval"][name] == pytest.approx(value, abs=1e-6), name
        return first, last, trained

    return run


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("model", MODELS)
def test_model(compare, model, ranks):
    compare(model, ranks=ranks)


@pytest.mark.parametrize(
    ("model", "ranks", "setting"),
    [
        ("din", 2, "strategy.tables=SHARDED"),
        ("sasrec", 2, "strategy.tables=SHARDED"),
        ("sasrec", 1, "strategy.tables=HOST"),
        ("two_tower", 2, "strategy.tables=HOST"),
        ("hstu", 2, "strategy.sharding=PARAMETERS"),
        ("sequence_layers", 1, "debug { poison: true stream_delay_seed: 1 }"),
        ("two_tower", 1, "debug { poison: true fuse: false }"),
    ],
)
def test_strategy(compare, model, ranks, setting):
    compare(model, setting.replace(" {", "={", 1), ranks=ranks)


@pytest.mark.parametrize("model", ["sequence_layers", "sasrec", "hstu"])
def test_sequences_of_several_tiles(compare, model):
    compare(model, "debug.poison=true", length=150, lane_rows=[21, 9])


@pytest.mark.parametrize("precision", ["BF16", "FP16"])
@pytest.mark.parametrize("model", ["din", "sasrec", "hstu", "two_tower"])
def test_16_bits_take_nearly_the_same_steps(compare, model, precision):
    """BF16 has 8 bits, so a few dozen roundings move a gradient by a few percent."""
    first, last, trained = compare(
        model, f"strategy.precision={precision}", within=0.05, length=70, lane_rows=[16, 9]
    )
    change = [
        np.concatenate([(end[name] - first[name]).ravel() for name in last])
        for end in (trained, last)
    ]
    assert distance(*change) < 0.1


@pytest.mark.parametrize("model", ["din", "sasrec", "two_tower"])
def test_growing_tables_agree_under_every_placement(lockstep, device, tmp_path, model):
    job, _ = write_job(tmp_path, model, growing=True, lane_rows=[80, 33, 5])
    held_out = write_rows(tmp_path / "held_out.csv", make_rows(40, 9, MAX_LENGTH))
    # Adam moves a row that gets a gradient of 0, so a row that is only read must get none.
    adam = "table_optimizer=adam { learning_rate: 0.01 epsilon: 1e-4 }"
    results = []
    for ranks, placement in [(1, "AUTO"), (3, "SHARDED"), (2, "REPLICATED"), (2, "HOST")]:
        output, settings = tmp_path / placement, with_settings(adam, f"strategy.tables={placement}")
        report = lockstep.train(
            job, output, "--eval", held_out, *settings, device=device, ranks=ranks
        )
        results.append((tensors_of(output), report["eval"]))
    for tensors, metrics in results[1:]:
        assert tensors.keys() == results[0][0].keys()
        for name, expected in results[0][0].items():
            assert distance(tensors[name].astype(float), expected.astype(float)) < 1e-4, name
        assert metrics == pytest.approx(results[0][1], abs=1e-4)
    again = lockstep("eval", tmp_path / "SHARDED", held_out, "--device", device)
    assert json.loads(again.stdout) == pytest.approx(results[0][1], abs=1e-4)
