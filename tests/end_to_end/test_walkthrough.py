"""Runs the commands of the README and docs/walkthrough.md, and checks what they say of them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from local_store import free_ports
from processes import report_of
from small_jobs import predict

PAGE = Path(__file__).resolve().parents[2] / "docs/walkthrough.md"


def blocks_of(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
    return [text for kind, text in blocks if kind == language]


def run_script(script, lockstep, folder):
    path = [lockstep.path.parent, Path(sys.executable).parent, os.environ["PATH"]]
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env={**os.environ, "PATH": os.pathsep.join(map(str, path))},
        capture_output=True,
        text=True,
        timeout=300 * lockstep.slowness,
    )
    assert result.returncode == 0, result.stderr


def test_the_readmes_job_trains_on_the_walkthroughs_rows(lockstep, tmp_path):
    readme = PAGE.parents[1] / "README.md"
    (tmp_path / "job.pbtxt").write_text(blocks_of(readme, "")[0])
    (tmp_path / "build").symlink_to(lockstep.path.parent)
    run_script(blocks_of(PAGE, "sh")[0] + blocks_of(readme, "sh")[1], lockstep, tmp_path)
    assert report_of(tmp_path / "out")["eval"]["auc"] == pytest.approx(0.8, abs=0.03)
    assert (tmp_path / "served/model.onnx").exists()


def test_the_walkthrough_ends_in_served_scores(lockstep, tmp_path):
    for module in ("onnxruntime", "xxhash"):
        pytest.importorskip(module)
    script = "".join(blocks_of(PAGE, "sh")).replace(":8000", f":{free_ports(1)[0]}")
    run_script("trap 'jobs -p | xargs -r kill 2>&- || true' EXIT\n" + script, lockstep, tmp_path)

    assert report_of(tmp_path / "out")["eval"]["auc"] == pytest.approx(0.8, abs=0.03)
    scores = np.loadtxt(tmp_path / "scores.txt")
    # The page's formula gives these two rows 0.87 and 0.014.
    assert scores[0] > 0.6 and scores[1] < 0.1
    np.testing.assert_allclose(np.loadtxt(tmp_path / "served_scores.txt"), scores, atol=1e-5)

    published = sorted(path.name for path in (tmp_path / "hourly/published").iterdir())
    assert published == ["000001-base", "000002-delta", "000003-delta", "000004-delta"]
    assert report_of(tmp_path / "hourly")["rows"]["trained"] == 8000
    before, after = (
        json.loads((tmp_path / f"{name}.json").read_text())["outputs"][0]["data"]
        for name in ("before", "after")
    )
    (tmp_path / "asked.csv").write_text("ad,device,price\nad8,phone,5\nad11,phone,90\n")
    fresh = predict(lockstep, tmp_path / "hourly", tmp_path / "asked.csv")
    assert abs(fresh[0] - before[0]) > 1e-4
    np.testing.assert_allclose(after, fresh, atol=1e-5)
