"""Each preset and optimizer against NumPy in float64, with gradients by finite differences."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from small_jobs import predict, sigmoid, tensors_of, with_settings

SLOTS = ["a", "b", "c"]
TABLE_ROWS = 11
BATCH_SIZE = 6
RATE = 0.05

MODELS = {
    "linear": "linear {}",
    "dnn": "dnn { embedding_dim: 3 hidden: [7, 5] }",
    "deepfm": "deepfm { embedding_dim: 3 hidden: [7, 5] }",
    "dlrm": "dlrm { embedding_dim: 3 bottom: [6] top: [7, 5] }",
}

# None of these is a default, and the epsilons are large enough for their place to matter.
OPTIMIZERS = {
    "sgd": f"sgd {{ learning_rate: {RATE} }}",
    "adagrad": f"adagrad {{ learning_rate: {RATE} epsilon: 0.01 initial_accumulator: 0.002 }}",
    "adam": f"adam {{ learning_rate: {RATE} beta1: 0.8 beta2: 0.9 epsilon: 0.001 }}",
}


def sgd(weights, gradient, state, step):
    return weights - RATE * gradient, state


def adagrad(weights, gradient, state, step):
    squares = state + gradient**2
    return weights - RATE * gradient / (np.sqrt(0.002 + squares[0]) + 0.01), squares


def adam(weights, gradient, state, step):
    mean, square = 0.8 * state[0] + 0.2 * gradient, 0.9 * state[1] + 0.1 * gradient**2
    change = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.9**step)) + 0.001)
    return weights - RATE * change, np.stack([mean, square])


RULES = {"sgd": sgd, "adagrad": adagrad, "adam": adam}


class Rows:
    """Labels, two dense values, and for each slot how often a row holds each id."""

    def __init__(self, labels, dense, counts):
        self.labels, self.dense, self.counts = labels, dense, counts

    @classmethod
    def random(cls, count):
        """Slots are ragged: some are empty, and some repeat an id."""
        random = np.random.default_rng(5)
        counts = random.poisson(0.15, size=(count, len(SLOTS), TABLE_ROWS))
        assert counts.max() > 1
        assert counts.sum(axis=2).min() == 0
        return cls(random.integers(2, size=count), random.normal(size=(count, 2)).round(2), counts)

    def batches(self):
        for start in range(0, len(self.labels), BATCH_SIZE):
            part = slice(start, start + BATCH_SIZE)
            yield Rows(self.labels[part], self.dense[part], self.counts[part])

    def as_multislot(self):
        lines = []
        for label, dense, counts in zip(self.labels, self.dense, self.counts, strict=True):
            slots = [[label], dense, *(np.repeat(range(TABLE_ROWS), times) for times in counts)]
            lines.append(" ".join(str(field) for slot in slots for field in (len(slot), *slot)))
        return "\n".join(lines) + "\n"


# Three whole batches and a short one.
ROWS = Rows.random(22)


def layer(weights, name, x):
    return x @ weights[f"{name}/weight"] + weights[f"{name}/bias"]


def tower(weights, name, x):
    for depth in range(2):
        x = np.maximum(layer(weights, f"{name}{depth}", x), 0)
    return x


def head(weights, name, *pieces):
    x = np.hstack([piece.reshape(len(piece), -1) for piece in pieces])
    return layer(weights, "output", tower(weights, name, x))[:, 0]


def pairwise_dots(vectors):
    pairs = [(i, j) for i in range(vectors.shape[1]) for j in range(i)]
    return np.column_stack([(vectors[:, i] * vectors[:, j]).sum(axis=1) for i, j in pairs])


def logits(model, weights, rows):
    tables = np.stack([weights[f"embedding/{slot}"] for slot in SLOTS])
    pooled = np.einsum("rsi,sid->rsd", rows.counts, tables)
    if model == "dnn":
        return head(weights, "hidden", pooled, rows.dense)
    if model == "dlrm":
        bottom = tower(weights, "bottom", rows.dense)
        dots = pairwise_dots(np.concatenate([bottom[:, None], pooled], axis=1))
        return head(weights, "top", bottom, dots)
    first_order = pooled[:, :, 0].sum(axis=1) + rows.dense @ weights["dense/weight"]
    if model == "linear":
        return first_order + weights["bias"]
    dense_factors = rows.dense[:, :, None] * weights["dense/factors"]
    factors = np.concatenate([pooled[:, :, 1:], dense_factors], axis=1)
    return first_order + pairwise_dots(factors).sum(axis=1) + head(weights, "hidden", factors)


def log_loss(model, weights, rows):
    scores = sigmoid(logits(model, weights, rows))
    return -np.mean(np.log(np.where(rows.labels == 1, scores, 1 - scores)))


def gradient_of(name, model, weights, rows, nudge=1e-6):
    gradient = np.zeros_like(weights[name])
    for index in np.ndindex(gradient.shape):
        for sign in (1, -1):
            nudged = weights[name].copy()
            nudged[index] += sign * nudge
            gradient[index] += sign * log_loss(model, weights | {name: nudged}, rows) / (2 * nudge)
    return gradient


def train(model, weights, dense_rule, table_rule):
    """One epoch. A table's rows that are not in a batch keep their weights and their state."""
    weights = {name: tensor.astype(float) for name, tensor in weights.items()}
    states = {name: np.zeros((2, *tensor.shape)) for name, tensor in weights.items()}
    for step, batch in enumerate(ROWS.batches(), start=1):
        gradients = {name: gradient_of(name, model, weights, batch) for name in weights}
        for name, gradient in gradients.items():
            rule, rows = dense_rule, slice(None)
            if name.startswith("embedding/"):
                slot = SLOTS.index(name.removeprefix("embedding/"))
                rule, rows = table_rule, batch.counts[:, slot].any(axis=0)
            weights[name][rows], states[name][:, rows] = rule(
                weights[name][rows], gradient[rows], states[name][:, rows], step
            )
    return weights


def write_job(folder, model, optimizer, table_optimizer):
    (folder / "rows").write_text(ROWS.as_multislot())
    path = folder / f"{len(list(folder.iterdir()))}.pbtxt"
    path.write_text(f"""
        data {{
          train: "rows"
          multislot {{
            slot {{ name: "label" type: UINT64 }}
            slot {{ name: "dense" type: FLOAT }}
            slot {{ name: {SLOTS} type: UINT64 }}
          }}
          label {{ name: "label" }}
          dense {{ name: "dense" width: 2 }}
          sparse {{ name: {SLOTS} rows: {TABLE_ROWS} }}
          batch_size: {BATCH_SIZE}
          shuffle: false
        }}
        model {{ {MODELS[model]} }}
        optimizer {{ {optimizer} }}
        table_optimizer {{ {table_optimizer} }}
        strategy {{ precision: FP32 }}
    """)
    return path


@pytest.fixture(params=MODELS)
def model(request):
    return request.param


@pytest.fixture
def untrained(lockstep, model, tmp_path):
    """The output of a run whose steps are too small to change its first weights."""
    still = "sgd { learning_rate: 1e-30 }"
    lockstep.train(write_job(tmp_path, model, still, still), tmp_path / "untrained")
    return tmp_path / "untrained"


def test_scores_from_weights_that_the_safetensors_package_wrote(lockstep, model, untrained, device):
    random = np.random.default_rng(2)
    weights = {
        name: random.normal(scale=0.5, size=tensor.shape).astype(np.float32)
        for name, tensor in sorted(tensors_of(untrained).items())
    }
    save_file(weights, untrained / "model.safetensors")
    scores = predict(lockstep, untrained, untrained.parent / "rows", "--device", device)
    np.testing.assert_allclose(scores, sigmoid(logits(model, weights, ROWS)), rtol=2e-5)


@pytest.mark.parametrize(
    ("dense", "tables", "fuse"),
    [("sgd", "adagrad", "true"), ("adagrad", "sgd", "false"), ("adam", "adam", "true")],
)
def test_training_follows_the_formulas(lockstep, model, untrained, device, dense, tables, fuse):
    folder = untrained.parent
    job = write_job(folder, model, OPTIMIZERS[dense], OPTIMIZERS[tables])
    lockstep.train(job, folder / "out", *with_settings(f"debug.fuse={fuse}"), device=device)

    first, trained = tensors_of(untrained), tensors_of(folder / "out")
    assert trained.keys() == first.keys()
    for name, expected in train(model, first, RULES[dense], RULES[tables]).items():
        # Against the change, not the weights, which a wrong gradient would hardly move. Each of the
        # four steps also rounds the weights to FP32.
        change = np.linalg.norm(expected - first[name])
        rounding = 4 * 2.0**-24 * np.linalg.norm(expected)
        assert change > 10 * rounding, name
        assert np.linalg.norm(trained[name] - expected) < 1e-4 * change + rounding, name
