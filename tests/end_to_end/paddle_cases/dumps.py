"""One short job in each of Paddle's dump modes."""

import paddle
import paddle.nn.functional as F

from .parts import Net, linear, log_loss, table

ONE_FILE = {
    "dump_fields_path": "dump",
    "mpi_rank": 0,
    "mpi_size": 1,
    "dump_file_num": 1,
    "stat_var_names": [],
}
MODES = {
    "all": {},
    "sampled": {"enable_random_dump": True, "dump_interval": 3},
    "sampled_by_id": {"enable_random_dump": True, "random_with_lineid": True, "dump_interval": 3},
    "simple": {
        "is_dump_in_simple_mode": True,
        "dump_num_decimals": 4,
        "user_define_dump_filename": "scores",
    },
    "converted": {"dump_converter": "tr , ';'"},
}


def dumping(mode):
    def build(data):
        if mode != "sampled":
            data.tag_rows()
        ids, label, rows = data.ids("ids", 6, 2), data.label(), table(6, 2)
        cube = rows(ids)
        hidden = linear(paddle.reshape(cube, [-1, 4]), 3)
        score = F.sigmoid(linear(hidden, 1))
        fields = [ids.name, label.name, cube.name, hidden.name, f"{hidden.name}@GRAD", score.name]
        trainer = {
            **ONE_FILE,
            "dump_fields": fields,
            "dump_param": [rows.weight.name, "linear_0.b_0"],
            **MODES[mode],
        }
        fetches = [paddle.assign(label), hidden]
        return Net(log_loss(score, label), [score], fetches=fetches, trainer=trainer)

    return build


def dropout(data):
    x = linear(data.floats("x", 4), 64)
    y = F.dropout(x, 0.3)
    score = F.sigmoid(linear(y, 1))
    fields = [x.name, y.name, f"{x.name}@GRAD", f"{y.name}@GRAD"]
    return Net(log_loss(score, data.label()), [score], trainer={**ONE_FILE, "dump_fields": fields})


DUMPS = {mode: dumping(mode) for mode in MODES} | {"dropout": dropout}
