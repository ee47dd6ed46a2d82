"""Modules from PyTorch train as they do there in float64, and their weights go back."""

from pathlib import Path

import numpy as np
import pytest
from torch_modules import BATCH_SIZE, make_rows, names_in, write_rows
from torch_modules.runs import AS_IN_TORCH, assert_losses_agree, assert_weights_agree, scores_of

ROWS = make_rows()
UNTRACEABLE = ["rechub.dien", "rechub.narm"]
CASES = [it for it in names_in("ops") + names_in("rechub") if it not in UNTRACEABLE]


@pytest.mark.parametrize("name", CASES)
def test_a_module_agrees_with_pytorch(lockstep, ask_torch, device, tmp_path, name):
    assert ask_torch("export", name, tmp_path) is None
    output, rows = tmp_path / "out", write_rows(tmp_path / "rows.jsonl", ROWS)
    lockstep.train(tmp_path / "job.pbtxt", output, "--train", rows, *AS_IN_TORCH, device=device)

    new = ROWS[:BATCH_SIZE]
    theirs = ask_torch("score", name, output / "model.safetensors", new)
    np.testing.assert_allclose(
        scores_of(lockstep, output, new, device), theirs, rtol=1e-5, atol=1e-5
    )
    assert_losses_agree(output, ask_torch("train", name, tmp_path))
    assert_weights_agree(output, tmp_path)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_what_cannot_be_traced_is_refused_with_its_line(ask_torch, tmp_path, name):
    message = ask_torch("export", name, tmp_path)
    assert f"{name.partition('.')[2]}.py:" in message
    assert "torch.export cannot trace it" in message


@pytest.mark.parametrize("name", names_in("refused"))
def test_what_a_trace_would_leave_out_is_refused(ask_torch, tmp_path, name):
    source = (Path(__file__).parent / "torch_modules/refused.py").read_text()
    words = source.split(f"def case_{name.partition('.')[2]}(")[1].split('"""')[1]
    assert words in ask_torch("export", name, tmp_path)


def test_a_squared_error_makes_a_label_numeric(ask_torch, tmp_path):
    assert ask_torch("export", "jobs.regression", tmp_path) is None
    assert 'name: "price" numeric: true' in (tmp_path / "job.pbtxt").read_text()


def test_one_message_has_every_obstacle_with_its_line(ask_torch, tmp_path):
    source = (Path(__file__).parent / "torch_modules/jobs.py").read_text().splitlines()
    message = ask_torch("export", "jobs.obstacles", tmp_path)
    for code, words in [
        ("    @staticmethod", "Reversed has a backward of its own"),
        ("cumsum", "mixes the rows"),
        ("lgamma", "lgamma is not supported"),
        ("chosen = ", "depends on the data"),
    ]:
        number = max(at for at, line in enumerate(source, 1) if code in line)
        assert any(f"jobs.py:{number}" in it and words in it for it in message.splitlines()), (
            message
        )
    assert "digamma" not in message and not any(tmp_path.iterdir())
