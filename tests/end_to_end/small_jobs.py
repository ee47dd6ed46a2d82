"""Small jobs whose right answers can be worked out with NumPy."""

import gzip

import numpy as np
from safetensors.numpy import load_file


def write_rows(path, rows):
    """Writes comma-separated rows. A .gz file cannot be split, so it goes to one rank whole."""
    text = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def linear_job(folder, *, features, learning_rate, batch_size, data=""):
    """Logistic regression by SGD, in file order, on rows of a label and dense features."""
    names = [f"x{i}" for i in range(features)]
    path = folder / "job.pbtxt"
    path.write_text(f"""
        data {{
          csv {{ columns: {["label", *names]} delimiter: "," }}
          label {{ name: "label" }}
          dense {{ name: {names} }}
          batch_size: {batch_size}
          shuffle: false
          {data}
        }}
        model {{ linear {{}} }}
        optimizer {{ sgd {{ learning_rate: {learning_rate} }} }}
        strategy {{ precision: FP32 }}
    """)
    return path


def click_rows(count, seed):
    """Rows of a label, two numbers and three categories, all of which bear on the label."""
    effects = np.random.default_rng(0).normal(size=(3, 50))
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(count, 2)).round(3)
    categories = random.integers(50, size=(count, 3))
    logits = numbers @ [0.8, -0.5] + effects[range(3), categories].sum(axis=1) - 0.5
    labels = random.random(count) < sigmoid(logits)
    return [
        [int(label), *pair, *(f"c{value}" for value in triple)]
        for label, pair, triple in zip(labels, numbers.tolist(), categories, strict=True)
    ]


def click_job(folder, rows, model="deepfm", optimizer="adam { learning_rate: 0.003 }", epochs=2):
    """Trains on `rows` from click_rows, and evaluates on others."""
    write_rows(folder / "train.csv", rows)
    write_rows(folder / "eval.csv", click_rows(2001, seed=99))
    path = folder / "job.pbtxt"
    path.write_text(f"""
        data {{
          train: "train.csv"
          eval: "eval.csv"
          csv {{ columns: ["label", "x0", "x1", "a", "b", "c"] }}
          label {{ name: "label" }}
          dense {{ name: ["x0", "x1"] }}
          sparse {{ name: ["a", "b", "c"] rows: 211 }}
          batch_size: 128
        }}
        model {{ {model} {{}} }}
        optimizer {{ {optimizer} }}
        epochs: {epochs}
        seed: 1
    """)
    return path


def train_on(*paths):
    return [argument for path in paths for argument in ("--train", path)]


def with_settings(*settings):
    return [argument for setting in settings for argument in ("--set", setting)]


def tensors_of(output):
    return load_file(output / "model.safetensors")


def predict(lockstep, output, path, *arguments):
    return np.array(lockstep("predict", output, path, *arguments).stdout.split(), dtype=float)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def logistic_regression(batches, learning_rate):
    """The weights, with the bias last, after one SGD step from zeros for each batch."""
    weights = np.zeros(len(batches[0][0]))
    for batch in map(np.array, batches):
        inputs = np.column_stack([batch[:, 1:], np.ones(len(batch))])
        errors = sigmoid(inputs @ weights) - batch[:, 0]
        weights -= learning_rate * inputs.T @ errors / len(batch)
    return weights


def exact_auc(scores, labels):
    positives, negatives = scores[labels == 1, None], scores[None, labels == 0]
    return np.mean((positives > negatives) + 0.5 * (positives == negatives))
