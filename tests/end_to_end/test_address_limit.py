"""Jobs under `ulimit -v`, which counts addresses that are only reserved."""

import resource

import numpy as np
import pytest
from processes import model_of
from small_jobs import click_job, click_rows, tensors_of, with_settings

GIB = 2**30


def limited(addresses, stack=None):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (addresses, addresses))
        if stack:
            resource.setrlimit(resource.RLIMIT_STACK, (stack, stack))

    return {"preexec_fn": set_limits}


@pytest.fixture(autouse=True)
def needs_plain_build(lockstep):
    if lockstep.is_sanitized:
        pytest.skip("AddressSanitizer reserves terabytes of addresses")


@pytest.mark.parametrize(
    ("placement", "ranks", "stack"), [("AUTO", 1, None), ("HOST", 2, None), ("SHARDED", 4, GIB)]
)
def test_a_small_growing_table_trains_as_without_a_limit(
    lockstep, tmp_path, placement, ranks, stack
):
    job = click_job(tmp_path, click_rows(700, seed=1))
    job.write_text(job.read_text().replace("rows: 211", ""))
    run = ["run", job, "--device", "cpu", "--ranks", ranks]
    run += with_settings(f"strategy.tables={placement}")
    limits = limited(4 * GIB, stack)
    lockstep(*run, "--output", tmp_path / "limited", **limits)
    lockstep(*run, "--output", tmp_path / "free")
    assert model_of(tmp_path / "limited") == model_of(tmp_path / "free")
    predict = ["predict", tmp_path / "limited", tmp_path / "eval.csv", "--device", "cpu"]
    assert lockstep(*predict, **limits).stdout == lockstep(*predict).stdout


def test_a_table_grows_until_the_limit_and_is_saved_then(lockstep, tmp_path):
    # Each key takes 8 KiB, so all take more than the first limit.
    keys = 100_000
    (tmp_path / "rows").write_text("".join(f"1 {key % 2} 1 {key}\n" for key in range(keys)))
    job = tmp_path / "job.pbtxt"
    job.write_text("""
        data {
          train: "rows" multislot { slot { name: ["label", "a"] } }
          label { name: "label" } sparse { name: "a" }
        }
        model { dnn { embedding_dim: 2048 hidden: 1 } }
        table_optimizer { sgd { learning_rate: 0.1 } }
        checkpoint { keep: 1 }
    """)
    run = ["run", job, "--device", "cpu", "--output", tmp_path / "out"]
    assert "is full" in lockstep(*run, status=3, **limited(GIB * 3 // 4)).stderr
    assert "resuming from the checkpoint" in lockstep(*run, **limited(2 * GIB)).stderr
    assert np.array_equal(tensors_of(tmp_path / "out")["embedding/a/keys"], np.arange(keys))
