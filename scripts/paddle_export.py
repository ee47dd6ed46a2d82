"""Writes a Paddle training job as a folder that `lockstep run` takes as it is.

Call export_job() where your script calls Executor.train_from_dataset(). With Paddle 3, set
FLAGS_enable_pir_api=0 before importing paddle.
"""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_args

import paddle
from paddle.base.proto import framework_pb2
from paddle.base.trainer_factory import TrainerFactory
from paddle_schedule import schedule_programs

# Paddle publishes no types for these.
Program = Any
Variable = Any
Dataset = Any

DataFormat = Literal["multislot", "slot_value", "value_slot", "csv", "parquet"]
SchedulerStep = Literal["batch", "epoch", "never"]
# Settings of a dataset that none of its descriptors holds.
LINE_PREFIXES = ("parse_ins_id", "parse_content", "parse_logkey")


def export_job(
    folder: str | Path,
    main: Program,
    startup: Program,
    dataset: Dataset,
    *,
    save_parameters: bool = False,
    rank: int | None = None,
    eval_files: Sequence[str | Path] = (),
    data_format: DataFormat = "multislot",
    pair_names: Sequence[str] = (),
    pair_ones: Sequence[str] = (),
    epochs: int = 1,
    shuffle: bool | None = None,
    scheduler_step: SchedulerStep | None = None,
    epoch_rows: int | None = None,
    loss: Variable | None = None,
    scores: Sequence[Variable] = (),
    label: Variable | None = None,
    fetch_list: Sequence[Variable] = (),
    fetch_info: Sequence[str] = (),
    print_period: int = 100,
) -> Path:
    """Returns the path of the job file. Data files are named in it, not copied.

    save_parameters: start from the global scope's values, not from the startup program's.
    rank: for a fleet whose ranks have different programs. Each calls this with the same folder,
        and rank 0's dataset names the files of all.
    data_format: with "slot_value" or "value_slot", Lockstep reads PaddleRec's text itself, and
        the dataset's pipe command is dropped. With "csv" or "parquet", it reads the columns that
        have the inputs' names.
    pair_names: for the first two formats, the data's name for each input, if not its own.
    pair_ones: names that are not in such data, and always hold 1.
    shuffle: whether your script shuffles the dataset, which the dataset does not record.
    scheduler_step: when your script calls its LRScheduler's step(), which the program does not
        record. With "epoch", epoch_rows is the number of rows in one.
    loss: needed only if `main` has no backward ops.
    scores: what `predict` prints, if not what the program's auc or loss ops read.
    label: what evaluation compares the last score with, if none of those ops shows it.
    The fetch arguments are those of train_from_dataset().
    """
    if not isinstance(main, paddle.base.framework.Program):
        raise TypeError("main is not an old-IR Program; set FLAGS_enable_pir_api=0 and rebuild it")
    if len(fetch_list) != len(fetch_info):
        raise ValueError("fetch_info must hold one label for each variable of fetch_list")
    _warn_of_lost_settings(main)
    before_main, before_startup = _schedule(main, dataset, scheduler_step, epoch_rows)
    if shuffle is None and "InMemory" in dataset.proto_desc.name:
        warnings.warn(
            "the job trains in file order; if your script shuffles its dataset, pass shuffle=True",
            stacklevel=2,
        )
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)

    paddle_fields = [
        ("main_program", _write_program(folder, "main", main, before_main, rank)),
        ("startup_program", _write_program(folder, "startup", startup, before_startup, rank)),
        ("trainer_desc", "trainer.prototxt"),
        ("data_feed_desc", "feed.prototxt"),
    ]
    if save_parameters:
        # A combined file must have every variable of the program, and so the schedule's counter.
        combined = rank is None and before_main is None
        paddle_fields.append(("params", _write_parameters(folder, main, combined)))
    job = folder / "job.pbtxt"
    if rank:
        return job

    trainer = _trainer_desc(main, dataset, fetch_list, fetch_info, print_period)
    (folder / "trainer.prototxt").write_text(trainer, encoding="utf-8")
    (folder / "feed.prototxt").write_text(_feed_desc(dataset, data_format), encoding="utf-8")
    if loss is not None:
        paddle_fields.append(("loss", loss.name))
    paddle_fields += [("scores", score.name) for score in scores]
    if label is not None:
        paddle_fields.append(("label", label.name))

    data_fields = [("train", _path_from(folder, file)) for file in dataset.filelist]
    data_fields += [("eval", _path_from(folder, file)) for file in eval_files]
    options = _format_options(dataset, data_format, pair_names, pair_ones)
    job.write_text(
        f"paddle {{\n{_text_fields(paddle_fields)}}}\n"
        f"data {{\n{_text_fields(data_fields)}  {data_format} {{{options}}}\n"
        f"  shuffle: {'true' if shuffle else 'false'}\n}}\n"
        f"epochs: {epochs}\n",
        encoding="ascii",
    )
    return job


def _warn_of_lost_settings(main: Program) -> None:
    """These are Python's alone, until minimize() turns them into ops."""
    if any("ParamOut" in op.output_names for op in main.global_block().ops):
        return
    names = [
        parameter.name
        for parameter in main.all_parameters()
        if parameter.regularizer is not None
        or (parameter.optimize_attr or {}).get("learning_rate", 1) != 1
    ]
    if names:
        warnings.warn(
            f"the learning rates and regularizers of {', '.join(names)} are not exported, since "
            "the program has no optimizer; to train with them, export after minimize()",
            stacklevel=3,
        )


def _schedule(
    main: Program, dataset: Dataset, step: SchedulerStep | None, epoch_rows: int | None
) -> tuple[Program | None, Program | None]:
    """What the main and the startup program need in place of a scheduler."""
    if step not in (None, *get_args(SchedulerStep)):
        raise ValueError(f'scheduler_step is {step!r}, but must be "batch", "epoch" or "never"')
    scheduler = getattr(main, "lr_scheduler", None)
    if scheduler is None:
        return None, None
    name = type(scheduler).__name__
    if step == "never" and scheduler() == 0:
        raise ValueError(f"{name} would keep its first learning rate, which is 0")
    if step == "never":
        return None, None
    if step == "epoch" and (epoch_rows is None or epoch_rows < 1):
        raise ValueError('scheduler_step="epoch" needs epoch_rows, the number of rows in an epoch')
    if step is None:
        warnings.warn(
            f"the job steps {name} after each batch; if your script does not, pass "
            'scheduler_step="epoch" or "never"',
            stacklevel=3,
        )
    block = main.global_block()
    slots = [slot for slot in dataset.proto_desc.multi_slot_desc.slots if block.has_var(slot.name)]
    rows = next((block.var(slot.name) for slot in slots if slot.is_used), None)
    return schedule_programs(main, rows, epoch_rows if step == "epoch" else None)


def _write_program(
    folder: Path, name: str, program: Program, before: Program | None, rank: int | None
) -> str:
    path = folder / (f"{name}.pb" if rank is None else f"{name}/{rank}.pb")
    path.parent.mkdir(exist_ok=True)
    desc = _program_desc(program)
    if before is not None:
        block, first = desc.blocks[0], _program_desc(before).blocks[0]
        declared = {variable.name for variable in block.vars}
        block.vars.extend(variable for variable in first.vars if variable.name not in declared)
        for place, op in enumerate(first.ops):
            block.ops.insert(place, op)
    path.write_bytes(desc.SerializeToString())
    return f"{name}.pb" if rank is None else name


def _write_parameters(folder: Path, main: Program, combined: bool) -> str:
    executor = paddle.static.Executor(paddle.CPUPlace())
    # Paddle crashes when it is to put a parameter server's table into a combined file.
    selected_rows = paddle.base.core.VarDesc.VarType.SELECTED_ROWS
    has_server_table = any(v.persistable and v.type == selected_rows for v in main.list_vars())
    if combined and not has_server_table:
        paddle.distributed.io.save_persistables(executor, str(folder), main, "init.pdiparams")
        return "init.pdiparams"
    # Several ranks may hold some of the variables, so each file is moved into place whole.
    (folder / "init").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as own:
        paddle.distributed.io.save_persistables(executor, own, main)
        for file in Path(own).iterdir():
            file.replace(folder / "init" / file.name)
    return "init"


def _program_desc(program: Program) -> Any:
    """Without the call stacks, which hold the author's paths and source lines."""
    desc = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
    for block in desc.blocks:
        for op in block.ops:
            for stack in [attr for attr in op.attrs if attr.name == "op_callstack"]:
                op.attrs.remove(stack)
    return desc


def _trainer_desc(
    main: Program,
    dataset: Dataset,
    fetch_list: Sequence[Variable],
    fetch_info: Sequence[str],
    print_period: int,
) -> str:
    # Whatever worker fleet chose for its parameter server, Lockstep stands in for the Hogwild one.
    options = dict(main._fleet_opt or {})
    for key in ("trainer", "device_worker"):
        options.pop(key, None)
    trainer = TrainerFactory()._create_trainer(options)
    trainer._set_program(SimpleNamespace(_fleet_opt=None))
    trainer._set_thread(dataset.thread_num)
    trainer._set_fetch_var_and_info(list(fetch_list), list(fetch_info), print_period)
    trainer._set_infer(False)
    trainer._gen_trainer_desc()
    trainer.proto_desc.hogwild_param.stat_var_names.extend(options.get("stat_var_names") or [])
    return str(trainer.proto_desc)


def _feed_desc(dataset: Dataset, data_format: DataFormat) -> str:
    desc = type(dataset.proto_desc)()
    desc.CopyFrom(dataset.proto_desc)
    if data_format != "multislot":
        desc.ClearField("pipe_command")
    return str(desc)


def _format_options(
    dataset: Dataset, data_format: DataFormat, names: Sequence[str], ones: Sequence[str]
) -> str:
    if (names or ones) and data_format not in ("slot_value", "value_slot"):
        raise ValueError("names and ones are only for the formats slot_value and value_slot")
    if data_format == "multislot":
        return " ".join(f"{name}: true" for name in LINE_PREFIXES if getattr(dataset, name, False))
    fields = [("names", name) for name in names] + [("ones", name) for name in ones]
    return " ".join(f'{field}: "{_escaped(value)}"' for field, value in fields)


def _path_from(folder: Path, file: str | Path) -> str:
    """Relative for a file inside the folder, so that the folder can be moved."""
    if str(file).startswith(("hdfs:", "afs:")):
        raise ValueError(f"{file} is remote; copy it to a file system that every rank can read")
    path = Path(file).resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _text_fields(fields: Sequence[tuple[str, str]]) -> str:
    return "".join(f'  {name}: "{_escaped(value)}"\n' for name, value in fields)


def _escaped(text: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(text)
    )
