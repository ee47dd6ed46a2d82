"""`bench` on job files, and the scripts that measure with it. No figure is judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import steps

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
SMALL = ["--set", "data.sparse.rows=50", "--set", "model.deepfm.hidden=16"]


def script(name, *arguments, python=sys.executable):
    command = [python, "-B", BENCHMARKS / name, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def bench(lockstep, *arguments, device="cpu"):
    lines = lockstep("bench", *arguments, "--rounds", 1, "--device", device).stdout
    return map(json.loads, lines.splitlines())


def test_a_workloads_job_file_trains_as_the_workload(lockstep, device, tmp_path):
    folder = tmp_path / 'a "b":c'
    lockstep("synth", "deepfm", "--rows", 1, "--to", folder)
    job = folder / "job.pbtxt"
    named, from_file = bench(lockstep, "deepfm:8", f"{job}:8", *SMALL, device=device)
    assert from_file["workload"] == str(job)
    for field in ("batch", "ids", "distinct_ids", "first_loss", "loss"):
        assert from_file[field] == named[field]


def test_an_exported_deepfm_gets_the_presets_ids(lockstep, paddle_python, tmp_path):
    script("paddle_deepfm.py", tmp_path, "--auc", python=paddle_python)
    case = f"{tmp_path}/job.pbtxt:8"
    preset, exported = bench(lockstep, "deepfm:8", case, "--ids-of", "deepfm")
    assert (exported["ids"], exported["distinct_ids"]) == (preset["ids"], preset["distinct_ids"])
    assert exported["loss"] < exported["first_loss"]
    refused = lockstep("bench", case, "--ids-of", "dlrm", "--device", "cpu", status=2)
    assert "drop --ids-of" in refused.stderr


def test_a_chart_is_drawn_to_scale_and_again_from_saved_results(lockstep, tmp_path):
    peer = tmp_path / "peer.py"
    lines = [
        json.dumps({"workload": "deepfm", "batch": 1, "mode": mode, "step_us": us})
        for mode, us in [("slow", 9000), ("fast", 5000), ("slower", 9900)]
    ]
    peer.write_text(f"print(*{lines!r}, sep='\\n')")
    saved, chart, again = (tmp_path / name for name in ("saved.json", "a.svg", "b.svg"))
    options = ["--lockstep", lockstep.path, "--device", "cpu", "--save", saved, "--chart", chart]
    table = script("steps.py", "deepfm:1", "--peer", peer, *options)
    assert script("steps.py", "--load", saved, "--chart", again) == table
    assert "| 5000 | fast |" in table
    assert again.read_text() == chart.read_text()
    own, other = ElementTree.parse(chart).findall("{*}rect")[-2:]
    ratio = json.loads(saved.read_text())[0]["step_us"] / 5000
    assert float(own.get("width")) / float(other.get("width")) == pytest.approx(ratio, rel=0.05)


def test_the_peer_is_timed_beside_lockstep_at_another_width(lockstep, torch_python):
    options = ["--lockstep", lockstep.path, "--torch-python", torch_python, "--device", "cpu"]
    _, _, row, _, mean, *_ = script("steps.py", "din:2", "--dim", 4, *options).splitlines()
    _, case, _, own, peer, mode, *_ = (cell.strip() for cell in row.split("|"))
    assert (case, mode) == ("`din:2`", "eager")
    assert f"{float(peer) / float(own):.2f}" in mean


@pytest.mark.parametrize("case", steps.DEFAULT_CASES)
def test_every_workload_can_take_another_width(lockstep, case, tmp_path):
    name = case.partition(":")[0]
    kind = "sequence" if name in ("sasrec", "hstu") else "sparse"

    def launches(dim):
        settings = ["--set", f"data.{kind}.rows=50", "--set", steps.width_setting(name, dim)]
        bench(lockstep, f"{name}:2", *settings, "--profile", tmp_path / str(dim))
        (table,) = (tmp_path / str(dim)).glob("**/*.txt")
        return {line.split(maxsplit=4)[4] for line in table.read_text().splitlines()[2:]}

    assert launches(4) != launches(8)


def test_the_peers_tuned_step_trains_as_torch_optim_does(torch_python, monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    names = sorted({case.partition(":")[0] for case in steps.DEFAULT_CASES})
    helper = Path(__file__).with_name("torch_peer_losses.py")
    lines = script(helper, ",".join(names), "eager", "tuned", python=torch_python).splitlines()
    assert len(lines) == len(names)
    for line in map(json.loads, lines):
        # The tuned Adam adds epsilon where SparseAdam does, which shows in small gradients.
        has_adam = line["workload"] in ("deepfm", "mmoe", "din", "sasrec", "hstu")
        assert line["tuned"] == pytest.approx(line["eager"], rel=1e-3 if has_adam else 1e-4), line


def test_attention_is_measured(lockstep):
    options = ["--lockstep", lockstep.path, "--device", "cpu", "--sequences", 1, "--steps", 2]
    rows = script("attention.py", "kernel", *options).splitlines()[2:]
    assert len(rows) == 4
    for row in rows:
        _, forward, backward, both, _ = (int(it.replace(",", "")) for it in row.split("|")[1:-1])
        assert min(forward, backward) > 0 and abs(forward + backward - both) <= 1


def test_scaling_is_measured(lockstep):
    common = ["--lockstep", lockstep.path, "--device", "cpu", "--ranks", 2, *SMALL]
    *_, one, two = script("scaling.py", "modelled", "deepfm:8", *common).splitlines()
    assert one.startswith("| `deepfm:8` | 1 |") and one.endswith("| 0.0 | 100% |")
    assert two.startswith("| `deepfm:8` | 2 |")
    *_, one, two = script(
        "scaling.py", "cpu", "--rows", 4000, "--seconds", 0.01, *common
    ).splitlines()
    assert one.endswith("| 1.00 |") and two.startswith("| 2 |")


def test_whole_runs_are_measured(lockstep):
    options = ["--lockstep", lockstep.path, "--device", "cpu", "--rows", 200, "--seconds", 0.05]
    table = script("files.py", "deepfm:16", *options, *SMALL)
    for measure in ("from text", "from the cache", "first step", "Peak host memory"):
        assert measure in table


def test_tables_and_strategies_are_measured(lockstep):
    options = ["--lockstep", lockstep.path, "--device", "cpu"]
    keys = json.loads(script("tables.py", "keys", "--keys", 50000, *options))
    assert keys["keys"] == 50000 and keys["peak_mib"] > 0

    options += ["--width", 64, "--batch", 64]
    lines = script("strategies.py", "memory", "--settle", 0.1, *options).splitlines()
    assert [json.loads(line)["ranks"] for line in lines] == [1, 4, 1]
    assert all("measured_state_mib" in json.loads(line) for line in lines)
    for line in script("strategies.py", "copies", *options).splitlines():
        assert json.loads(line)["in_gb_s"] is not None
