"""Programs that bring their own collectives: fleet's against Paddle, and each op against NumPy."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from test_paddle_agreement import (
    assert_agree,
    assert_same_weights,
    in_lanes,
    predict,
    settings,
    train,
    variant,
)

AS_WRITTEN = "paddle.collectives=AS_WRITTEN"


def fleet_case(paddle_cases, model, folder, lanes):
    case = in_lanes(paddle_cases / "trained" / model, folder / "job", lanes)
    (case / "trainer.prototxt").write_text("")
    return case


@pytest.mark.parametrize("name", ["fused", "separate", "one_host", "xpu"])
@pytest.mark.parametrize(("ranks", "fields"), [(2, [AS_WRITTEN]), (2, []), (1, ["data.lanes=2"])])
def test_a_data_parallel_program_agrees_with_one_rank(
    lockstep, paddle_cases, device, tmp_path, name, ranks, fields
):
    case = fleet_case(paddle_cases, "fleet_model", tmp_path, 2)
    train(lockstep, case, tmp_path / "out", device, *variant(name), *fields, ranks=ranks)
    assert_same_weights(tmp_path / "out", case)


def test_a_batch_norm_keeps_a_program_as_written(lockstep, paddle_cases):
    job = paddle_cases / "trained/fleet_model/batch_norm/job.pbtxt"
    options = ["--ranks", 3]
    assert "batch_norm sees its own rows" in lockstep("plan", job, *options, status=2).stderr
    lockstep("plan", job, *options, *settings("paddle.collectives=REPLACED"))


@pytest.mark.parametrize(("name", "ranks"), [("sharded", 2), ("hybrid", 4), ("amp", 2)])
def test_a_sharded_program_agrees_with_one_rank(
    lockstep, paddle_cases, device, tmp_path, name, ranks
):
    case, output = fleet_case(paddle_cases, "sharded_model", tmp_path, ranks), tmp_path / "out"
    weights = dict(np.load(case / "after.npz"))
    fields = [*variant(name, suffix=""), "data.eval=train.gz", "trainer.dump_fields_path=dump"]
    fields += [f"trainer.dump_param={json.dumps(list(weights))}"]
    lockstep("check", case / "job.pbtxt", *settings(*fields))
    report = train(lockstep, case, output, device, *fields, ranks=ranks)
    assert_same_weights(output, case)

    scores = predict(lockstep, output, case / "predict.gz", device)
    assert_agree({"scores": scores}, {"scores": np.load(case / "scores.npy")})
    alone = json.loads(lockstep("eval", output, case / "train.gz").stdout)
    assert report["eval"]["logloss"] == pytest.approx(alone["logloss"], rel=1e-5)

    dumps = [path.read_text() for path in (output / "dump").iterdir()]
    assert [sum(f"(0,49,{name})" in dump for dump in dumps) for name in weights] == [1] * 10
    assert sum(map(bool, dumps)) == 2


@pytest.mark.parametrize(
    ("fields", "ranks", "words"),
    [
        (variant("sharded", ""), 3, "is for 2 ranks, not 3; pass --ranks 2"),
        ([*variant("sharded", ""), "paddle.collectives=REPLACED"], 2, "its own program"),
        (variant("sharded", "/1.pb"), 2, "name a folder with every rank's"),
        ([*variant("hybrid", ""), "paddle.startup_program=sharded/startup"], 4, "one for each"),
        ([*variant("sharded", ""), "paddle.params=init.pdiparams"], 2, "must be a folder"),
    ],
)
def test_a_sharded_job_that_cannot_work_is_refused(
    lockstep, paddle_cases, tmp_path, fields, ranks, words
):
    job = fleet_case(paddle_cases, "sharded_model", tmp_path, 2) / "job.pbtxt"
    assert words in lockstep("plan", job, "--ranks", ranks, *settings(*fields), status=2).stderr


class Text:
    """Writes a ProgramDesc."""

    def __init__(self):
        self.parts = []

    def variable(self, name, dims, kept=False):
        tensor = f"tensor {{ data_type: FP32 dims: {dims} }}"
        flags = "persistable: true is_parameter: true" if kept else ""
        kind = f"type {{ type: LOD_TENSOR lod_tensor {{ {tensor} }} }}"
        self.parts.append(f'vars {{ name: "{name}" {kind} {flags} }}')
        return name

    def op(self, kind, inputs=None, outputs=None, **attributes):
        fields = [
            f'{side} {{ parameter: "{parameter}" arguments: {json.dumps(names.split())} }}'
            for side, arguments in (("inputs", inputs), ("outputs", outputs))
            for parameter, names in (arguments or {}).items()
        ]
        for name, value in attributes.items():
            field = {bool: "b", int: "i", float: "f", str: "s", list: "ints", tuple: "strings"}
            fields.append(f'attrs {{ name: "{name}" {field[type(value)]}: {json.dumps(value)} }}')
        self.parts.append(f'ops {{ type: "{kind}" {" ".join(fields)} }}')

    def write(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_text("blocks { idx: 0 parent_idx: -1\n" + "\n".join(self.parts) + "}")


# Each rank has one row. Ring 1 holds ranks 2 and 0, in that order.
ROWS = np.array([[1, 2, 3, 4, 5, 6], [0.5, -1, 4, 2, 9, -3], [2, 7, -2, 1, 0.25, 8]], "float32")
PAIR = [2, 0]
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod, "avg": np.mean}


def set_up_rings(startup, rank, id_op):
    if id_op.startswith("gen_"):
        startup.op(id_op, None, {"NCCLID": "id"}, trainers=("a", "b", "c"), trainer_id=rank)
    for ring, members in ((0, [0, 1, 2]), (1, PAIR))[id_op.startswith("gen_") :]:
        if rank in members:
            others = tuple(f"host{other}" for other in members if other != rank)
            maker = "c_" + id_op.removeprefix("c_")
            startup.op(maker, None, {"Out": "id"}, endpoint=f"host{rank}", other_endpoints=others)
            place = {"nranks": len(members), "rank": members.index(rank), "ring_id": ring}
            startup.op("c_comm_init", {"X": "id"}, **place)


def every_collective(folder, rank, id_op):
    """Returns what this rank must save."""
    main, startup, expected = Text(), Text(), {}
    set_up_rings(startup, rank, id_op)

    def keep(value, source="result"):
        name = main.variable(f"rank{rank}_{len(expected)}", list(value.shape), kept=True)
        main.op("assign", {"X": source}, {"Out": name})
        expected[name] = value

    def exchange(kind, value, names=("X", "Out"), **attributes):
        main.op(kind, {names[0]: "own"}, {names[1]: "result"}, **attributes)
        keep(value)

    main.op("reduce_sum", {"X": main.variable("x", [-1, 6])}, {"Out": "own"}, dim=[0])
    for number, (name, reduce) in enumerate(REDUCTIONS.items()):
        total = reduce(ROWS, axis=0)
        exchange(f"c_allreduce_{name}", total)
        exchange("all_reduce", total, ("x", "out"), reduce_type=number)
        exchange(f"c_reduce_{name}", total if rank == 1 else ROWS[rank], root_id=1)
    exchange("c_broadcast", ROWS[2], root=2)
    exchange("c_allgather", ROWS.ravel(), nranks=3)
    exchange("c_reducescatter", ROWS.sum(0).reshape(3, 2)[rank], nranks=3)
    if rank in PAIR:
        exchange("c_allgather", ROWS[PAIR].ravel(), ring_id=1)
        exchange("broadcast", ROWS[0], ("x", "out"), ring_id=1, root=1)

    # A write to a member shows in the fused variable, and one to that shows in the members.
    fused = {"Output": "a b", "FusedOutput": "fused"}
    main.op("coalesce_tensor", {"Input": "own own"}, fused, copy_data=True)
    main.op("scale", {"X": "b"}, {"Out": "b"}, scale=2.0)
    main.op("c_allreduce_sum", {"X": "fused"}, {"Out": "fused"})
    keep(ROWS.sum(0), "a")
    keep(2 * ROWS.sum(0), "b")

    # Each rank's loss is its row times the sum of all ranks' weights, which start as rank 1's.
    weight, rate = main.variable("w", [6], kept=True), main.variable("rate", [1], kept=True)
    startup.op("fill_constant", None, {"Out": weight}, value=float(rank + 10))
    startup.op("c_broadcast", {"X": weight}, {"Out": weight}, root=1)
    startup.op("fill_constant", None, {"Out": rate}, value=0.5)
    main.op("c_allreduce_sum", {"X": weight}, {"Out": "weights"})
    main.op("elementwise_mul", {"X": "x", "Y": "weights"}, {"Out": "products"})
    main.op("reduce_sum", {"X": "products"}, {"Out": main.variable("loss", [1])}, reduce_all=True)
    main.op("fill_constant", None, {"Out": "loss@GRAD"}, value=1.0, op_role=257)
    gradients = {"X@GRAD": "products@GRAD weights@GRAD w@GRAD"}
    main.op("reduce_sum_grad", {"Out@GRAD": "loss@GRAD"}, gradients, op_role=1)
    update = {"Param": weight, "Grad": "w@GRAD", "LearningRate": rate}
    main.op("sgd", update, {"ParamOut": weight}, op_role=2)

    main.write(folder / f"main/{rank}.pbtxt")
    startup.write(folder / f"startup/{rank}.pbtxt")
    return expected | {weight: 11 - 0.5 * ROWS.sum(0)}


@pytest.mark.parametrize("id_op", ["c_gen_nccl_id", "c_gen_bkcl_id", "gen_nccl_id", "gen_bkcl_id"])
def test_every_collective_runs_as_written(lockstep, device, tmp_path, id_op):
    expected = {}
    for rank, row in enumerate(ROWS):
        expected |= every_collective(tmp_path, rank, id_op)
        (tmp_path / f"rows{rank}").write_text(f"6 {' '.join(f'{x:+.2f}' for x in row)}\n")
    (tmp_path / "job.pbtxt").write_text(
        'paddle { main_program: "main" startup_program: "startup" }'
        'data { train: "rows*" pipe_command: "cat -" batch_size: 3 shuffle: false }'
    )
    lockstep.train(tmp_path / "job.pbtxt", tmp_path / "out", device=device, ranks=3)
    assert_agree(load_file(tmp_path / "out/model.safetensors"), expected)
