"""Ranks with unequal shares of the data still take the same steps, and lose no row."""

import numpy as np
import pytest
from small_jobs import (
    click_job,
    click_rows,
    linear_job,
    logistic_regression,
    predict,
    sigmoid,
    tensors_of,
    train_on,
    with_settings,
    write_rows,
)

RATE = 0.5
FEATURES = np.random.default_rng(1).normal(size=(13, 3)).round(2).tolist()
ROWS = [[int(i % 3 == 0), *features] for i, features in enumerate(FEATURES)]
LONG, SHORT = ROWS[:10], ROWS[10:]


def train_on_parts(lockstep, folder, device, parts, batch_size, *settings):
    job = linear_job(folder, features=3, learning_rate=RATE, batch_size=batch_size)
    files = [write_rows(folder / f"part-{i}.gz", part) for i, part in enumerate(parts)]
    arguments = train_on(*files) + with_settings(*settings)
    return lockstep.train(job, folder / "out", *arguments, device=device, ranks=len(parts))


def assert_trained_on(lockstep, folder, batches):
    weights = logistic_regression(batches, RATE)
    scores = predict(lockstep, folder / "out", write_rows(folder / "all.csv", ROWS))
    np.testing.assert_allclose(scores, sigmoid(FEATURES @ weights[:3] + weights[3]), rtol=1e-5)


def test_u1_ranks_that_run_dry_keep_step(lockstep, device, tmp_path):
    report = train_on_parts(lockstep, tmp_path, device, [LONG, SHORT, []], 12)
    assert report["steps"] == 3
    assert report["rows"] == {"read": 13, "trained": 13, "rejected": 0, "dropped": 0}
    assert_trained_on(lockstep, tmp_path, [LONG[:4] + SHORT, LONG[4:8], LONG[8:]])


def test_u1_each_epoch_starts_afresh(lockstep, device, tmp_path):
    report = train_on_parts(lockstep, tmp_path, device, [LONG, SHORT, []], 12, "epochs=2")
    assert (report["steps"], report["rows"]["trained"]) == (6, 26)
    assert_trained_on(lockstep, tmp_path, [LONG[:4] + SHORT, LONG[4:8], LONG[8:]] * 2)


def test_u3_first_done_stops_when_a_lane_runs_dry(lockstep, device, tmp_path):
    rule = "strategy.end_of_data=FIRST_DONE"
    report = train_on_parts(lockstep, tmp_path, device, [LONG, SHORT], 8, rule)
    assert report["steps"] == 1
    assert report["rows"] == {"read": 13, "trained": 7, "rejected": 0, "dropped": 6}
    assert_trained_on(lockstep, tmp_path, [LONG[:4] + SHORT])


@pytest.mark.parametrize("file_rows", [[1, 300, 17, 64, 5, 210, 98], [695]], ids=["7", "1"])
def test_u2_every_row_is_trained_once(lockstep, device, tmp_path, file_rows):
    """Each row has its own id, and Adagrad's first step moves a weight by exactly its rate."""
    ids = iter(range(1, 696))
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(file_rows):
        lines = [f"1 {row % 2} 1 {next(ids)}\n" for row in range(rows)]
        (tmp_path / f"parts/{number}").write_text("".join(lines))
    job = tmp_path / "job.pbtxt"
    job.write_text("""
        data {
          train: "parts/*"
          multislot { slot { name: ["label", "id"] type: UINT64 } }
          label { name: "label" }
          sparse { name: "id" rows: 1000 }
          batch_size: 32
        }
        model { linear {} }
        optimizer { adagrad { learning_rate: 0.125 } }
    """)
    report = lockstep.train(job, tmp_path / "out", device=device, ranks=4)
    assert report["rows"] == {"read": 695, "trained": 695, "rejected": 0, "dropped": 0}
    (table,) = (tensor for tensor in tensors_of(tmp_path / "out").values() if tensor.size == 1000)
    expected = np.zeros(1000)
    expected[1:696] = 0.125
    np.testing.assert_allclose(np.abs(table.ravel()), expected, rtol=1e-5)


@pytest.mark.parametrize("ranks", [1, 2])
def test_u5_a_file_sorted_by_label_trains_as_well(lockstep, device, tmp_path, ranks):
    rows = click_rows(40_000, seed=1)
    aucs = []
    for name, ordered in [("mixed", rows), ("sorted", sorted(rows, key=lambda row: row[0]))]:
        folder = tmp_path / name
        folder.mkdir()
        job = click_job(folder, ordered)
        aucs.append(lockstep.train(job, folder / "out", device=device, ranks=ranks)["eval"]["auc"])
    assert aucs[0] > 0.8
    assert aucs[1] == pytest.approx(aucs[0], abs=0.005)
