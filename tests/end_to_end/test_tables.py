"""Tables that grow, are sharded, or live in host memory, against a plain map of rows."""

import gzip
import json
import os
import re
import signal

import numpy as np
import pytest
from processes import SLOW, model_of, state_of
from small_jobs import click_job, click_rows, predict, sigmoid, tensors_of, with_settings
from test_checkpoints import checkpoints, rewind

WIDTH, RATE, SHARE, FIXED_ROWS = 4, 0.1, 4, 997
SLOTS = ["a", "b"]
MASK = 2**64 - 1
PLACEMENTS = [
    ("REPLICATED", 1),
    ("HOST", 1),
    ("REPLICATED", 2),
    ("HOST", 2),
    ("SHARDED", 2),
    ("REPLICATED", 3),
    ("SHARDED", 3),
]
ANNOUNCEMENTS = {"SHARDED": ["is sharded by key"], "HOST": ["is in host memory"], "REPLICATED": []}


def mix(x):
    """SplitMix64's finaliser, which decides a key's owner."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def draw_files(keep=lambda key: True, sizes=(230, 90, 7), most_ids=4):
    """Three uneven files of (label, a's keys, b's keys), with a few hot keys and many rare ones."""
    random = np.random.default_rng(5)
    keys = [0, MASK, 2**63, *random.integers(2**64, size=6000, dtype=np.uint64).tolist()]
    keys = [key for key in keys if keep(key)][:900]

    def bag():
        ranks = len(keys) ** random.random(random.integers(most_ids + 1)) - 1
        return [keys[int(rank)] for rank in ranks]

    return [[(int(random.integers(2)), bag(), bag()) for _ in range(size)] for size in sizes]


def write_lines(path, rows):
    fields = ([1, label, len(a), *a, len(b), *b] for label, a, b in rows)
    path.write_bytes(gzip.compress("".join(" ".join(map(str, f)) + "\n" for f in fields).encode()))
    return path


def write_job(
    folder, files, *, rows="", table_optimizer="adagrad", share=SHARE, width=WIDTH, more=""
):
    for number, lines in enumerate(files):
        write_lines(folder / f"part-{number}.gz", lines)
    path = folder / "job.pbtxt"
    path.write_text(f"""
        data {{
          train: "part-*.gz"
          multislot {{ slot {{ name: ["label", "a", "b"] }} }}
          label {{ name: "label" }}
          sparse {{ name: {SLOTS} {rows} }}
          batch_size: {3 * share} lanes: 3 shuffle: false
        }}
        model {{ dnn {{ embedding_dim: {width} hidden: 8 }} }}
        optimizer {{ sgd {{ learning_rate: {RATE} }} }}
        table_optimizer {{ {table_optimizer} {{ learning_rate: {RATE} initial_accumulator: 0.1 }} }}
        strategy {{ precision: FP32 table_cache_fraction: 0.01 }}
        debug {{ poison: true }}
        epochs: 2 seed: 3 {more}
    """)
    return path


def rows_by_key(tensors, prefix=""):
    """{(slot, key): row}, of fixed and of growing tables."""
    rows = {}
    for slot, name in enumerate(SLOTS):
        values = tensors[f"{prefix}embedding/{name}"]
        keys = tensors.get(f"embedding/{name}/keys", np.arange(len(values))).view(np.uint64)
        assert keys.tolist() == sorted(set(keys.tolist()))
        rows.update({(slot, int(key)): row for key, row in zip(keys, values, strict=True)})
    return rows


class PlainModel:
    """The job's model in NumPy, whose table is a dictionary."""

    def __init__(self, first, *, modulus=2**64, row_wise=False, growth=None):
        self.first = rows_by_key(first)
        self.width = first["embedding/a"].shape[1]
        self.modulus, self.row_wise, self.growth = modulus, row_wise, growth or {}
        self.dense = {k: v.astype(float) for k, v in first.items() if "embedding" not in k}
        self.rows = dict(self.first) if modulus < 2**64 else {}
        self.squares, self.counts, self.last_seen = {}, {}, {}

    def keys_of(self, row):
        return [(slot, key % self.modulus) for slot in range(2) for key in row[1 + slot]]

    def weighted_keys(self, row):
        return [(key, 1) for key in self.keys_of(row)]

    def forward(self, batch):
        x = np.zeros((len(batch), 2, self.width))
        for i, row in enumerate(batch):
            for key, weight in self.weighted_keys(row):
                x[i, key[0]] += weight * self.rows.get(key, 0)
        x = x.reshape(len(batch), -1)
        hidden = np.maximum(x @ self.dense["hidden0/weight"] + self.dense["hidden0/bias"], 0)
        return x, hidden, sigmoid(hidden @ self.dense["output/weight"] + self.dense["output/bias"])

    def evict(self, keys):
        for key in list(keys):
            for kept in (self.rows, self.squares, self.counts, self.last_seen):
                kept.pop(key, None)

    def sweep(self, step):
        idle, cap = self.growth.get("max_idle_steps"), self.growth.get("max_rows")
        if idle and step % self.growth["sweep_steps"] == 0:
            self.evict(key for key, seen in self.last_seen.items() if step - 1 - seen >= idle)
        if cap and len(self.rows) > cap:
            oldest = sorted((self.last_seen[key], key) for key in self.rows)[-(cap - cap // 10)]
            self.evict(key for key, seen in self.last_seen.items() if (seen, key) < oldest)

    def step(self, number, batch):
        self.sweep(number)
        keys = [key for row in batch for key in self.keys_of(row)]
        for key in keys:
            if self.counts.get(key, 0) >= self.growth.get("admit_after", 0):
                self.rows.setdefault(key, self.first[key])
        for key in keys:
            self.counts[key] = self.counts.get(key, 0) + 1
            self.last_seen[key] = number
        x, hidden, scores = self.forward(batch)
        error = (scores - [[row[0]] for row in batch]) / len(batch)
        at_hidden = error @ self.dense["output/weight"].T * (hidden > 0)
        at_x = (at_hidden @ self.dense["hidden0/weight"].T).reshape(len(batch), 2, -1)
        for name, inputs, gradient in [("output", hidden, error), ("hidden0", x, at_hidden)]:
            self.dense[f"{name}/weight"] -= RATE * inputs.T @ gradient
            self.dense[f"{name}/bias"] -= RATE * gradient.sum(axis=0)
        gradients = {}
        for i, row in enumerate(batch):
            for key, weight in self.weighted_keys(row):
                if key in self.rows:
                    gradients[key] = gradients.get(key, 0) + weight * at_x[i, key[0]]
        for key, gradient in gradients.items():
            square = np.mean(gradient**2) if self.row_wise else gradient**2
            self.squares[key] = self.squares.get(key, 0.1) + square
            self.rows[key] = self.rows[key] - RATE * gradient / np.sqrt(self.squares[key])

    def train(self, files, share=SHARE):
        starts = range(0, max(map(len, files)), share)
        batches = [[row for lines in files for row in lines[at : at + share]] for at in starts]
        for number, batch in enumerate(2 * batches):
            self.step(number, batch)
        return self

    def check(self, tensors):
        rows = rows_by_key(tensors)
        assert rows.keys() == self.rows.keys()
        # What training changed, since that is small beside the first values.
        moved = [[table[key] - self.first[key] for key in rows] for table in (rows, self.rows)]
        assert_agree(*moved)
        for name, values in self.dense.items():
            assert_agree(tensors[name], values)


def assert_agree(actual, expected):
    actual, expected = np.array(actual), np.array(expected)
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


def first_values(lockstep, folder, files, **fields):
    """They depend on the seed and the key alone, so any run that learns nothing shows them."""
    folder.mkdir(exist_ok=True)
    still = ["optimizer.sgd.learning_rate=0", "table_optimizer.adagrad.learning_rate=0", "epochs=1"]
    job = write_job(folder, [lines[::-1] for lines in files], share=50, **fields)
    lockstep.train(job, folder / "first", *with_settings(*still))
    return tensors_of(folder / "first")


@pytest.fixture(scope="module")
def files():
    return draw_files()


@pytest.fixture(scope="module")
def first(lockstep, tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("first")
    return {
        "growing": first_values(lockstep, folder / "growing", files),
        "fixed": first_values(lockstep, folder / "fixed", files, rows=f"rows: {FIXED_ROWS}"),
    }


def train(lockstep, job, device, placement, ranks, *settings, output="out", resumes_at=None):
    arguments = with_settings(f"strategy.tables={placement}", *settings)
    says = [f"resuming from the checkpoint at step {resumes_at}\n"] if resumes_at else []
    says += ANNOUNCEMENTS[placement]
    lockstep.train(job, job.parent / output, *arguments, device=device, ranks=ranks, says=says)
    return tensors_of(job.parent / output)


@pytest.mark.parametrize("kind", ["growing", "fixed"])
@pytest.mark.parametrize(("placement", "ranks"), PLACEMENTS)
def test_every_placement_agrees_with_a_plain_map(
    lockstep, device, tmp_path, files, first, kind, placement, ranks
):
    fixed = kind == "fixed"
    job = write_job(tmp_path, files, rows=f"rows: {FIXED_ROWS}" if fixed else "")
    plain = PlainModel(first[kind], modulus=FIXED_ROWS if fixed else 2**64).train(files)
    # Evaluation meets keys that training has not, and must not keep them.
    unknown = [(label, [*a, 12345], b) for label, a, b in files[0][:101]]
    held_out = write_lines(tmp_path / "eval.gz", unknown)
    plain.check(train(lockstep, job, device, placement, ranks, f"data.eval={held_out}"))

    scores = plain.forward(unknown)[2][:, 0]
    likelihoods = np.where([row[0] for row in unknown], scores, 1 - scores)
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["eval"]["rows"] == 101
    assert report["eval"]["logloss"] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)
    predicted = predict(lockstep, tmp_path / "out", held_out, "--device", device)
    np.testing.assert_allclose(predicted, scores, rtol=1e-4)


def test_a_rows_first_values_are_drawn_from_its_key(first):
    rows = rows_by_key(first["growing"])
    assert {(0, 0), (0, MASK), (0, 2**63)} <= rows.keys()
    values = np.array(list(rows.values()))
    fixed = first["fixed"]["embedding/a"]
    assert len(np.unique(values)) > 0.99 * values.size
    assert values.std() == pytest.approx(fixed.std(), rel=0.1)


@pytest.mark.parametrize("placement", ["SHARDED", "HOST"])
def test_one_rank_may_own_every_key(lockstep, device, tmp_path, placement):
    files = draw_files(lambda key: mix(key) % 3 == 1, sizes=(200, 130, 5), most_ids=30)
    plain = PlainModel(first_values(lockstep, tmp_path / "first", files)).train(files, 40)
    plain.check(train(lockstep, write_job(tmp_path, files, share=40), device, placement, 3))


@pytest.mark.parametrize("placement", ["SHARDED", "HOST"])
def test_one_rank_may_own_every_row_in_use(lockstep, device, tmp_path, placement):
    # With 999 rows a slot, a row's number and its id are alike modulo 3.
    files = draw_files(lambda key: key % 3 == 1, sizes=(200, 130, 5), most_ids=30)
    first = first_values(lockstep, tmp_path / "first", files, rows="rows: 999")
    job = write_job(tmp_path, files, share=40, rows="rows: 999")
    PlainModel(first, modulus=999).train(files, 40).check(
        train(lockstep, job, device, placement, 3)
    )


@pytest.mark.parametrize(("placement", "ranks"), [("REPLICATED", 1), ("HOST", 2)])
def test_rowwise_adagrad(lockstep, device, tmp_path, files, first, placement, ranks):
    job = write_job(tmp_path, files, table_optimizer="rowwise_adagrad")
    plain = PlainModel(first["growing"], row_wise=True).train(files)
    plain.check(train(lockstep, job, device, placement, ranks))


@pytest.mark.parametrize(("placement", "ranks", "share"), [("HOST", 1, 1), ("SHARDED", 2, 30)])
def test_evaluation_does_not_wait_for_room_that_training_wants(
    lockstep, device, tmp_path, placement, ranks, share
):
    # No key repeats. Small steps fill the table in step 21, just before an evaluation.
    # Large ones widen the exchange far past what evaluation's two rows can fill.
    keys = np.random.default_rng(1).integers(2**64, size=(3, 60, 2, 10), dtype=np.uint64).tolist()
    files = [[(a[0] % 2, a, b) for a, b in lines] for lines in keys]
    plain = PlainModel(first_values(lockstep, tmp_path / "first", files)).train(files, share)
    job = write_job(tmp_path, files, share=share, more="evaluation { every_steps: 7 }")
    held_out = write_lines(tmp_path / "eval.gz", files[0][:2])
    plain.check(train(lockstep, job, device, placement, ranks, f"data.eval={held_out}"))


GROWTH = {"admit_after": 2, "max_idle_steps": 20, "sweep_steps": 7, "max_rows": 40}
GROWTH_TEXT = f"growth {{ {' '.join(f'{name}: {value}' for name, value in GROWTH.items())} }}"


@pytest.mark.parametrize(("placement", "ranks"), [("HOST", 1), ("REPLICATED", 2), ("SHARDED", 3)])
def test_admission_and_eviction_follow_their_rules_through_a_restart(
    lockstep, device, tmp_path, files, first, placement, ranks
):
    plain = PlainModel(first["growing"], growth=GROWTH).train(files)
    for rule in ("admit_after", "max_idle_steps", "max_rows"):
        without = PlainModel(first["growing"], growth=GROWTH | {rule: 0}).train(files)
        assert without.rows.keys() != plain.rows.keys()

    job = write_job(tmp_path, files, more=GROWTH_TEXT + " checkpoint { every_steps: 21 keep: 9 }")
    plain.check(train(lockstep, job, device, placement, ranks))
    unbroken = model_of(tmp_path / "out")
    rewind(tmp_path / "out", 2)
    train(lockstep, job, device, placement, ranks, resumes_at=42)
    assert model_of(tmp_path / "out") == unbroken


def test_a_killed_job_with_admission_and_eviction_ends_as_an_unbroken_one(host, device):
    job = host.job
    job.write_text(re.sub(r"rows: \d+", "", job.read_text()) + GROWTH_TEXT)
    settings = [
        *SLOW,
        *with_settings("checkpoint.every_steps=9", "strategy.tables=SHARDED", "epochs=12"),
    ]
    run = host.run(*settings, device=device)
    os.kill(host.training(step=20)["ranks"][1]["pid"], signal.SIGKILL)
    host.open_gate()
    assert "resuming from" in run.wait() + (host.output / "logs/rank-0.log").read_text()
    broken, host.output = host.output, host.folder / "unbroken"
    host.run(*settings, device=device).wait()
    assert model_of(broken) == model_of(host.output)


@pytest.mark.parametrize("kind", ["growing", "fixed"])
def test_c5_a_checkpoint_loads_on_any_ranks_and_placement(
    lockstep, device, tmp_path, files, first, kind
):
    fixed = kind == "fixed"
    job = write_job(
        tmp_path,
        files,
        rows=f"rows: {FIXED_ROWS}" if fixed else "",
        more="checkpoint { every_steps: 30 keep: 9 }",
    )
    plain = PlainModel(first[kind], modulus=FIXED_ROWS if fixed else 2**64).train(files)
    train(lockstep, job, device, "SHARDED", 2)
    # The first two load what two ranks saved, and the last what one did.
    for kept, placement, ranks in [(1, "SHARDED", 3), (1, "REPLICATED", 1), (2, "HOST", 3)]:
        rewind(tmp_path / "out", kept)
        plain.check(train(lockstep, job, device, placement, ranks, resumes_at=30 * kept))
        saved = state_of(lockstep, checkpoints(tmp_path / "out")[-1])
        squares = rows_by_key(saved, "optimizer/squares/")
        for key, expected in plain.squares.items():
            np.testing.assert_allclose(squares[key], expected, rtol=1e-5)


def test_u4_predict_keeps_the_order_with_sharded_tables(lockstep, device, tmp_path, files, first):
    train(lockstep, write_job(tmp_path, files), device, "SHARDED", 2)
    path = write_lines(tmp_path / "rows.gz", files[0][:101])
    scores = predict(lockstep, tmp_path / "out", path, "--device", device, "--ranks", 2)
    expected = PlainModel(first["growing"]).train(files).forward(files[0][:101])[2][:, 0]
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


@pytest.mark.parametrize("placement", ["REPLICATED", "HOST"])
def test_a_short_batch_may_be_an_empty_tables_first(lockstep, device, tmp_path, placement):
    job = click_job(tmp_path, click_rows(5, seed=1), epochs=1)
    job.write_text(job.read_text().replace("rows: 211", ""))
    keys = train(lockstep, job, device, placement, 1)["embedding/a/keys"]
    assert len(keys) == len({row[3] for row in click_rows(5, seed=1)})


def test_a_warm_start_takes_the_keys_and_their_rows(lockstep, device, tmp_path, files):
    job = write_job(tmp_path, files)
    trained = rows_by_key(train(lockstep, job, device, "REPLICATED", 1))
    write_job(tmp_path, [[(1, [77], [])]] * 3, more='warm_start: "out"')
    rows = rows_by_key(train(lockstep, job, device, "SHARDED", 2, output="next"))
    assert rows.keys() == trained.keys() | {(0, 77)}
    assert all(np.array_equal(rows[key], row) for key, row in trained.items())


def test_a_table_that_fills_up_stops_after_a_checkpoint(lockstep, device, tmp_path, files, first):
    job = write_job(tmp_path, files)
    arguments = ["run", job, "--output", tmp_path / "out", "--device", device, "--ranks", 1]
    text = lockstep(*arguments, "--set", "strategy.table_device_bytes=30000", status=3).stderr
    assert "is full" in text and "strategy.tables: HOST" in text and "restarting" not in text
    assert "resuming from the checkpoint at step" in lockstep(*arguments).stderr
    PlainModel(first["growing"]).train(files).check(tensors_of(tmp_path / "out"))


def test_auto_chooses_by_cost_and_size_and_what_fits_nowhere_is_refused(lockstep, tmp_path, files):
    job = write_job(tmp_path, files, rows="rows: 1000000")
    table_bytes = 2 * 1_000_000 * 2 * WIDTH * 4

    def plan(device_bytes, *settings, status=0):
        limit = with_settings(f"strategy.table_device_bytes={device_bytes}", *settings)
        result = lockstep("plan", job, "--device", "cuda", "--ranks", 2, *limit, status=status)
        return result.stdout + result.stderr

    # A step has so few ids that to send them all to the other rank costs least.
    assert "table embedding: whole on each device, since a modelled step" in plan(table_bytes)
    text = plan(table_bytes - 1)
    assert "sharded by key" in text and f"only {table_bytes - 1} bytes are left" in text
    assert "in host memory, since it does not fit" in plan(table_bytes // 2 - 1)
    text = plan(1000, "strategy.tables=SHARDED", status=2)
    assert f"needs {table_bytes // 2} bytes" in text and "1000 are free" in text and "HOST" in text
    limits = with_settings("strategy.table_device_bytes=9000000", "strategy.table_host_bytes=5")
    text = lockstep("run", job, "--output", tmp_path / "out", *limits, status=2).stderr
    assert f"needs {table_bytes} bytes of host memory" in text
