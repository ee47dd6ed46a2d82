"""Usage: python -m paddle_cases FOLDER [CASE...], in tests/end_to_end, with Paddle's Python.

Writes FOLDER/KIND/CASE: an exported job, and what real Paddle computed for it. Comparing Lockstep
with these needs no Paddle, so FOLDER can be carried to a GPU host.
"""

import contextlib
import gzip
import os
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.base.proto import framework_pb2

sys.path.append(str(Path(__file__).resolve().parents[3] / "scripts"))
from paddle_export import export_job

from .corners import CORNERS
from .dumps import DUMPS
from .feeds import FEEDS
from .layers import layers, sequence_model
from .models import MODELS
from .operators import operators
from .parts import BATCH, ROWS, Inputs
from .probes import Probes
from .schedules import SCHEDULERS, record_schedule
from .updates import UPDATES
from .variants import VARIANTS, click_model

# One step at this rate leaves little in a weight but its gradient.
PROBING_RATE = 2.0**20
MAX_SEEDS = 30
ROWS_BY_KIND = {"trained": ROWS, "first_step": BATCH, "dumps": 2 * BATCH + 5}


@contextlib.contextmanager
def standard_output_to(path):
    """Paddle prints fetches from C++."""
    saved = os.dup(1)
    with open(path, "w") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def new_programs(seed=1):
    main, startup = paddle.static.Program(), paddle.static.Program()
    paddle.seed(seed)
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        yield main, startup


def write_rows(name, lines):
    Path(name).write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def dataset_of(data, lines):
    write_rows("train.gz", lines)
    dataset = (
        paddle.distributed.InMemoryDataset()
        if data.in_memory
        else paddle.distributed.QueueDataset()
    )
    dataset.init(batch_size=BATCH, thread_num=1, use_var=data.variables)
    dataset.set_filelist(["train.gz"])
    if data.in_memory:
        parsed = {f"parse_{prefix}": True for prefix in data.prefixes}
        dataset._init_distributed_settings(**parsed)
        dataset.parse_logkey = "logkey" in data.prefixes
        dataset.load_into_memory()
    return dataset


def save_parameters(name, program):
    scope = paddle.static.global_scope()
    # A recurrent layer also declares the buffer that its weights lie in.
    used = {name for op in program.global_block().ops for name in op.input_arg_names}
    names = [p.name for p in program.all_parameters() if p.name in used]
    values = {name: np.array(scope.find_var(name).get_tensor()) for name in names}
    np.savez_compressed(name, **values)


def save_variants(variants, executor, main, dataset):
    paddle.static.io.save_vars(executor, "init", main, vars=main.all_parameters())
    for name, build in variants.items():
        for rank, build_rank in enumerate(build) if isinstance(build, list) else [(None, build)]:
            with new_programs():
                build_rank(Inputs())
                variant = paddle.static.default_main_program()
                startup = paddle.static.default_startup_program()
            export_job(name, variant, startup, dataset, rank=rank)
            path = Path(name, "startup.pb" if rank is None else f"startup/{rank}.pb")
            desc = framework_pb2.ProgramDesc.FromString(path.read_bytes())
            desc.blocks[0].ops.extend(getattr(startup, "communicator_ops", []))
            path.write_bytes(desc.SerializeToString())


def record(kind, build, seed):
    """Writes into the working folder. Returns whether the case is fit for a comparison."""
    with new_programs(seed) as (main, startup):
        data = Inputs()
        net = build(data)
        inference = main.clone(for_test=True)
        optimizer = paddle.optimizer.SGD(PROBING_RATE) if kind == "first_step" else net.optimizer()
        optimizer.minimize(net.loss)
        if hasattr(optimizer, "get_loss_scaling"):
            net.fetches.append(optimizer.get_loss_scaling())
    main._fleet_opt = net.trainer
    lines = data.lines()[: min(data.rows, ROWS_BY_KIND[kind])]
    dataset = dataset_of(data, lines)
    labels = ["loss", *(f"metric{i}" for i in range(len(net.fetches)))]
    fetching = {"fetch_list": [net.loss, *net.fetches], "fetch_info": labels, "print_period": 1}

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    scores = net.scores if net.name_scores else ()
    export_job(".", main, startup, dataset, save_parameters=True, scores=scores, **fetching)
    if kind == "first_step":
        save_parameters("before.npz", main)
    if build in VARIANTS:
        save_variants(VARIANTS[build], executor, main, dataset)
    Path("ops.txt").write_text("\n".join(sorted({op.type for op in main.global_block().ops})))
    probes = Probes(main, fetching, executor)
    with standard_output_to("fetches.txt"):
        if kind == "first_step" and main.num_blocks > 1:
            # train_from_dataset fails in the gradient of a loop.
            executor.run(main, data.first_batch())
        else:
            executor.train_from_dataset(main, dataset, **probes.fetching)
    save_parameters("after.npz", main)

    if kind == "trained":
        write_rows("predict.gz", lines[:BATCH])
        predicted = executor.run(inference, data.first_batch(), net.scores)
        np.save("scores.npy", np.concatenate([x.reshape(BATCH, -1) for x in predicted], axis=1))
    if build is click_model:
        paddle.static.save_inference_model(
            "./served", data.variables, net.scores, executor, program=main
        )
    return probes.relus_were_clear_of_zero()


def main(folder, *wanted):
    paddle.enable_static()
    folder = Path(folder).resolve()
    models = {model.__name__: model for model in MODELS}
    kinds = {
        "trained": {
            **models,
            **UPDATES,
            **{model.__name__: model for model in [*VARIANTS, *CORNERS, sequence_model]},
        },
        "first_step": {**models, "operators": operators, "layers": layers},
        "dumps": DUMPS | FEEDS,
    }
    for kind, cases in kinds.items():
        for name, build in cases.items():
            if wanted and name not in wanted:
                continue
            (folder / kind / name).mkdir(parents=True)
            os.chdir(folder / kind / name)
            for seed in range(1, MAX_SEEDS + 1):
                with paddle.static.scope_guard(paddle.static.Scope()):
                    if record(kind, build, seed):
                        break
            else:
                sys.exit(f"{name}: from every seed, a ReLU's input comes within rounding of zero")
    for name in (name for name in SCHEDULERS if not wanted or name in wanted):
        (folder / "schedules" / name).mkdir(parents=True)
        os.chdir(folder / "schedules" / name)
        with new_programs() as programs:
            record_schedule(name, *programs)


main(*sys.argv[1:])
