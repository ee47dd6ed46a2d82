"""Quality on real data. The same models in PyTorch reach AUC 0.927 and 0.728."""

import pytest
from small_jobs import predict

ADULT_JOB = """
name: "adult"
data {
  csv {
    columns: ["age", "workclass", "fnlwgt", "education", "education_num", "marital", "occupation",
              "relationship", "race", "sex", "gain", "loss", "hours", "country", "income"]
    comment: "|"
  }
  label { name: "income" positive: [">50K", ">50K."] }
  sparse {
    name: ["age", "workclass", "education", "education_num", "marital", "occupation",
           "relationship", "race", "sex", "gain", "loss", "hours", "country"]
    rows: 10000
  }
  batch_size: 256
}
model { deepfm { embedding_dim: 8 hidden: [64, 32] } }
optimizer { adam { learning_rate: 0.001 } }
epochs: 5
seed: 1
"""

CRITEO_JOB = f"""
data {{
  train: "train.tsv"
  eval: "eval.tsv"
  criteo {{}}
  dense {{ name: {[f"I{i}" for i in range(1, 14)]} transform: LOG1P }}
  sparse {{ name: {[f"C{i}" for i in range(1, 27)]} rows: 10000 }}
  batch_size: 256
}}
model {{ deepfm {{ embedding_dim: 8 hidden: [64, 32] }} }}
optimizer {{ adam {{ learning_rate: 0.001 }} }}
epochs: 3
seed: 1
"""


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_adult(lockstep, device, data_dir, tmp_path, ranks):
    job = tmp_path / "job.pbtxt"
    job.write_text(ADULT_JOB)
    files = ["--train", data_dir / "adult/adult.data", "--eval", data_dir / "adult/adult.test"]
    report = lockstep.train(job, tmp_path / "out", *files, device=device, ranks=ranks)
    assert (report["state"], report["device"], report["ranks"]) == ("SUCCEEDED", device, ranks)
    assert report["rows"] == {"read": 162805, "trained": 162805, "rejected": 0, "dropped": 0}
    assert report["eval"]["rows"] == 16281
    assert report["eval"]["auc"] >= 0.92


def test_criteo_sample(lockstep, device, data_dir, tmp_path):
    lines = (data_dir / "criteo/sample.train").read_bytes().splitlines(keepends=True)
    (tmp_path / "train.tsv").write_bytes(b"".join(lines[:8000]))
    (tmp_path / "eval.tsv").write_bytes(b"".join(lines[8000:]))
    job = tmp_path / "job.pbtxt"
    job.write_text(CRITEO_JOB)
    report = lockstep.train(job, tmp_path / "out", device=device, ranks=2)
    assert (report["rows"]["trained"], report["eval"]["rows"]) == (24000, 2000)
    assert report["eval"]["auc"] >= 0.71

    unlabelled = predict(lockstep, tmp_path / "out", data_dir / "criteo/sample.test")
    assert unlabelled.shape == (10000,)
    assert ((unlabelled > 0) & (unlabelled < 1)).all()
