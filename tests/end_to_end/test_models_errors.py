"""What a job is told when its layers or its optimizer are wrong."""

import pytest

DATA = """data {
  train: "rows.csv"
  label { name: "y" }
  dense { name: ["price", "age"] }
  sparse { name: ["city", "device"] rows: 10 }
}"""
SLOTS = 'layer { name: "slots" embedding { dim: 4 } }'
VALUES = 'layer { name: "values" dense {} }'
LAST = "layer { linear { width: 1 } }"

MODELS = [
    (LAST, "the first layer must be `embedding`, `dense` or `sequence`"),
    (SLOTS, "but gives 8; end with layer { linear { width: 1 } }"),
    (SLOTS + VALUES + LAST, '"slots": no layer reads it'),
    (SLOTS + SLOTS + LAST, "an earlier layer has the same name"),
    (SLOTS + 'layer { input: "slot" fm {} }', 'named "slot". Did you mean "slots"?'),
    ('layer { embedding { slot: "citty" } }' + LAST, 'list "citty". Did you mean "city"?'),
    ('layer { dense { column: "y" } }' + LAST, 'data.dense does not list "y"'),
    (
        SLOTS + VALUES + 'layer { input: ["slots", "values"] fm {} }',
        '"fm2": it needs vectors of one width, but gets 2 vectors of width 4 and a vector of',
    ),
    (SLOTS + VALUES + 'layer { input: ["slots", "values"] add {} }', "it cannot combine"),
    (SLOTS + 'layer { input: ["slots", "slots"] mixture {} }', "8 shares for 2 vectors"),
    (VALUES + "layer { dot {} }", "it needs two vectors or more"),
    (VALUES + "layer { slice { begin: 2 } }", "has no part from 2 to 2"),
    (VALUES + "layer { activation: RELU }", "model.layer[1]: has no kind"),
    (VALUES + "layer { linear {} }", "model.layer[1].linear.width: is 0"),
    ('layer { name: "a/b" dense {} }' + LAST, "letters, digits and underscores"),
    ("dnn {}" + VALUES + LAST, "both a preset and layers"),
    ("dnn {} dropout: 1", "model.dropout: is 1"),
    ("mmoe {} loss_weight: [1, 2]", "has 2 values, but needs 1"),
]
OPTIMIZERS = [
    ("adam {} clip_norm: 0", "optimizer.clip_norm: is 0, but must be above 0"),
    ("adam {} schedule { cosine {} }", "optimizer.schedule.cosine.steps: is 0"),
    ("adam {} schedule { exponential { steps: 5 } }", "needs a factor"),
    ("momentum { momentum: 1 }", "optimizer.momentum.momentum: is 1"),
    ("ftrl { l1: nan }", "optimizer.ftrl.l1: is nan"),
]


@pytest.mark.parametrize(
    ("text", "message"),
    [(f"model {{ {model} }}", message) for model, message in MODELS]
    + [(f"model {{ dnn {{}} }} optimizer {{ {text} }}", message) for text, message in OPTIMIZERS],
    ids=range(len(MODELS) + len(OPTIMIZERS)),
)
def test_check_names_the_fault(lockstep, tmp_path, text, message):
    (tmp_path / "rows.csv").write_text("y,price,age,city,device\n1,2,3,a,b\n0,1,1,c,d\n")
    (tmp_path / "job.pbtxt").write_text(DATA + text)
    result = lockstep("check", tmp_path / "job.pbtxt", status=2)
    assert message in result.stdout + result.stderr
