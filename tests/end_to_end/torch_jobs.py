"""The rows and the jobs of the models in torch_models.py. It needs no PyTorch itself."""

import numpy as np

BATCH_SIZE = 32
TABLE_ROWS = 41
SLOTS = ["a", "b", "c", "tags"]

SIZES = "embedding_dim: 4 hidden: [16, 8]"
MODELS = {
    "linear": "linear {}",
    "dnn": f"dnn {{ {SIZES} }}",
    "wide_deep": f"wide_deep {{ {SIZES} }}",
    "deepfm": f"deepfm {{ {SIZES} }}",
    "dcn_v2": f"dcn_v2 {{ {SIZES} }}",
    "stacked_dcn_v2": f"dcn_v2 {{ {SIZES} cross_layers: 3 rank: 5 stacked: true }}",
    "dlrm": "dlrm { embedding_dim: 4 bottom: 8 top: [16, 8] }",
    "mmoe": "mmoe { embedding_dim: 4 experts: 3 expert: [16, 8] tower: 8 }",
    "ple": "ple { embedding_dim: 4 shared_experts: 2 task_experts: 1 expert: 8 tower: 8 }",
    # Every kind of layer and activation.
    "layers": """
        layer { name: "user" embedding { slot: ["b", "a"] dim: 5 } }
        layer { name: "item" embedding { slot: ["tags", "c", "a"] dim: 4 pooling: MEAN } }
        layer { dense { column: ["x2", "x0"] } }
        layer { name: "numbers" batch_norm { momentum: 0.2 } }
        layer { name: "scale" linear { width: 4 } activation: SIGMOID }
        layer { name: "factors" input: "user" slice { begin: 1 } }
        layer { input: ["item", "scale"] multiply {} }
        layer { name: "scaled" layer_norm {} }
        layer { name: "dots" input: ["factors", "scaled"] dot {} dropout: 0.25 }
        layer { input: ["dots", "user", "numbers"] concat {} }
        layer { name: "crossed" cross { layers: 2 rank: 3 } activation: TANH }
        layer { name: "deep" mlp { hidden: [16, 4] } activation: RELU }
        layer { name: "pooled" input: "item" pool {} activation: SILU }
        layer { name: "gate" input: "numbers" linear { width: 4 } activation: SOFTMAX }
        layer { input: ["gate", "deep", "pooled", "factors"] mixture {} }
        layer { name: "output" linear { width: LABELS } }
        layer { name: "fm" input: ["factors", "item"] fm {} }
        layer { input: ["output", "fm"] add {} }
    """,
}

# These need labels or an optimizer of their own.
OTHER_MODELS = {
    "esmm": f"esmm {{ {SIZES} }}",
    "ensemble": f"dnn {{ {SIZES} }} batch_norm: true embedding_dropout: 0.2 ensemble: 2",
}

# Each label's share of the loss. `spend` is a regression.
ONE_LABEL = {"click": 1}
THREE_LABELS = {"click": 1, "spend": 0.25, "buy": 2}
FUNNEL = {"click": 1, "buy": 2}


def key_of(text):
    """XXH3-64 of one to three bytes, which spares a GPU host the xxhash package."""
    data = text.encode()
    key = (data[0] << 16 | data[len(data) // 2] << 24 | data[-1] | len(data) << 8) ^ 0x87275A9B
    for shift, prime in ((33, 0xC2B2AE3D27D4EB4F), (29, 0x165667B19E3779F9)):
        key = (key ^ key >> shift) * prime % 2**64
    return key ^ key >> 32


def table_row(text):
    return key_of(text) % TABLE_ROWS


def write_rows(path, count, masked=False):
    """Writes a CSV file, and returns its rows with each slot as pairs of table row and weight.

    If `masked`, some rows lack a label or two, which are then None.
    """
    random = np.random.default_rng(7)
    lines, rows = ["click,buy,spend,weight,x0,x1,x2,a,b,c,tags,terms"], []
    for _ in range(count):
        dense = random.normal([0, 0, 1], [1, 1, 0.5]).round(2).tolist()
        a, b, c = random.integers([5, 60, 20]).tolist()
        tags = random.integers(30, size=random.integers(5)).tolist()
        terms = [(int(random.integers(30)), round(random.normal(), 1)) for _ in range(b % 4)]
        signal = dense[0] * dense[1] + a % 2 - b % 3 / 2 + sum(tag % 2 - 0.5 for tag in tags)
        row = {
            "click": int(signal + random.normal() > 0),
            "buy": int(dense[2] + c % 2 + random.normal() > 2),
            "spend": round(signal / 2 - 0.5 + random.normal() / 4, 2),
            "weight": float(random.choice([0, 0.5, 1, 3])),
        }
        if masked:
            row |= dict.fromkeys([["buy"], ["spend", "buy"], ["click"], [], []][b % 5])
        labels = ["" if value is None else value for value in row.values()]
        texts = ["|".join(map(str, tags)), "|".join(f"{term}:{weight}" for term, weight in terms)]
        lines.append(",".join(map(str, [*labels, *dense, a, b, c, *texts])))
        bags = {"a": [(a, 1)], "b": [(b, 1)], "c": [(c, 1)], "tags": [(tag, 1) for tag in tags]}
        for slot, bag in (bags | {"terms": terms}).items():
            row[slot] = [(table_row(str(value)), float(weight)) for value, weight in bag]
        rows.append(row | {"dense": dense})
    path.write_text("\n".join(lines) + "\n")
    return rows


def job_text(path, model, labels, *, data="", dropout=0):
    """All but the optimizer."""
    numeric = {name: str(name == "spend").lower() for name in labels}
    return f"""
        data {{
          train: "{path}"
          {" ".join(f'label {{ name: "{name}" numeric: {numeric[name]} }}' for name in labels)}
          dense {{ name: ["x0", "x1", "x2"] }}
          sparse {{ name: ["a", "b", "c"] rows: {TABLE_ROWS} }}
          sparse {{ name: "tags" rows: {TABLE_ROWS} multi_valued: true }}
          batch_size: {BATCH_SIZE}
          shuffle: false
          {data}
        }}
        model {{
          {(MODELS | OTHER_MODELS)[model].replace("LABELS", str(len(labels)))}
          loss_weight: {list(labels.values())}
          dropout: {dropout}
        }}
        strategy {{ precision: FP32 }}
    """
