"""Exports a PaddleRec model and its data as a folder that `lockstep run` takes as it is.

It runs the static_model.py beside the config, or else the dygraph_model.py, as PaddleRec's own
trainers do.
"""

import argparse
import importlib
import itertools
import os
import random
import re
import shlex
import subprocess
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112 (Paddle's spelling)

import paddle  # noqa: E402
import paddlerec_dygraph  # noqa: E402
import paddlerec_rows  # noqa: E402
from paddle_export import export_job  # noqa: E402
from paddlerec_rows import Config, Dataset, ExportError, Spool, Variable  # noqa: E402


@dataclass
class Data:
    train: list[str]
    eval: list[str] = field(default_factory=list)
    pipe_command: str = "cat"
    # In an epoch, if they have been counted.
    rows: int | None = None


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a model's config.yaml")
    parser.add_argument("--to", type=Path, required=True, help="the folder to write")
    parser.add_argument(
        "-o",
        "--opt",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="changes a setting of the config, such as runner.epochs=3",
    )
    parser.add_argument(
        "--format",
        choices=["reader", "multislot", "slot_value", "value_slot", "csv", "parquet"],
        default="reader",
        help="the data's layout, if Lockstep is to read the files itself (default: the model's "
        "Python reader does); with multislot, the config's pipe_command is kept",
    )
    parser.add_argument(
        "--names",
        nargs="+",
        default=[],
        help="the data's name for each of the model's inputs, in order (default: their own)",
    )
    parser.add_argument(
        "--ones", nargs="+", default=[], help="names that are not in the data and always hold 1"
    )
    parser.add_argument(
        "--scheduler-step",
        choices=["epoch", "batch", "never"],
        default="epoch",
        help="when a learning-rate scheduler steps (default: after each epoch)",
    )
    parser.add_argument(
        "--save-parameters", action="store_true", help="start from first values that Paddle draws"
    )
    return parser.parse_args(words)


def flattened(settings: dict[str, Any], prefix: str = "") -> Config:
    """PaddleRec's models look settings up by dotted names."""
    flat: Config = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def load_config(path: Path, changes: Sequence[str], folder: Path) -> Config:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ExportError(f"cannot be read: {error}") from None
    if not isinstance(settings, dict) or "runner.train_batch_size" not in flattened(settings):
        raise ExportError("has no runner.train_batch_size; name a model's config.yaml")
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise ExportError(f"-o takes KEY=VALUE, not {change}")
        *sections, name = key.split(".")
        section = settings
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise ExportError(f"-o {change}: {part} is a setting, and has none inside it")
        try:
            # YAML would read 1e-4 as text, and the folder 2024 as a number.
            kind: Any = type(section.get(name))
            keeps_kind = kind in (str, float) and text != "null"
            section[name] = kind(text) if keeps_kind else yaml.safe_load(text)
        except (ValueError, yaml.YAMLError):
            raise ExportError(f"-o {change}: the value does not fit the setting") from None
    config = flattened(settings) | {"config_abs_dir": str(path.parent), "yaml_path": str(path)}
    if changes:
        # A pipe command reads the config for itself.
        config["yaml_path"] = str(folder / "config.yaml")
        Path(config["yaml_path"]).write_text(yaml.safe_dump(settings), encoding="utf-8")
    return config


def checkout_of(home: Path) -> Path | None:
    return next((top for top in home.parents if (top / "tools/utils").is_dir()), None)


def build(config: Config) -> tuple[list[Variable], dict[str, Variable]]:
    """Fills the default programs. Returns the inputs, and what to print by its label."""
    home = Path(config["config_abs_dir"])
    top = checkout_of(home)
    sys.path[:0] = map(str, [home, top / "tools", top] if top else [home])
    paddle.enable_static()
    seed_all(config)
    if (home / "static_model.py").is_file():
        model = importlib.import_module("static_model").StaticModel(config)
        inputs = model.create_feeds()
        fetches = model.net(inputs)
        model.create_optimizer()
        return list(inputs), fetches
    if (home / "dygraph_model.py").is_file():
        return paddlerec_dygraph.trace(config)
    raise ExportError(
        "has no static_model.py or dygraph_model.py beside it; build the program yourself and use "
        "export_job()"
    )


def seed_all(config: Config) -> None:
    for seed in (paddle.seed, np.random.seed, random.seed):
        seed(config.get("runner.seed", 12345))


def data_files(config: Config, part: str) -> list[str]:
    folder = paddlerec_rows.data_folder(config, part)
    if folder is None or (part == "eval" and not has_label_metric()):
        return []
    files = sorted(str(path) for path in folder.glob("*") if path.is_file())
    if not files:
        key = paddlerec_rows.DATA_KEYS[part]
        print(f"{key}: {folder} has no files, so the job names none", file=sys.stderr)
    return files


def has_label_metric() -> bool:
    """Without an auc op, a model's test files usually fit another network than the trained one."""
    return any(op.type == "auc" for op in paddle.static.default_main_program().global_block().ops)


def pipe_command(config: Config) -> str:
    """With the two arguments that PaddleRec appends, and for this Python."""
    command, home = config.get("runner.pipe_command"), Path(config["config_abs_dir"])
    if not command or command == "cat":
        return "cat"
    command = re.sub(r"^python[\d.]*(?= )", lambda _: shlex.quote(sys.executable), command)
    top = checkout_of(home)
    arguments = [config["yaml_path"], str(top / "tools/utils/static_ps")] if top else []
    return f"cd {shlex.quote(str(home))} && {command} {shlex.join(arguments)}".rstrip()


def dataset_of(config: Config, inputs: list[Variable], data: Data, in_memory: bool) -> Dataset:
    kinds = paddle.distributed
    dataset = kinds.InMemoryDataset() if in_memory else kinds.QueueDataset()
    batch_size = config["runner.train_batch_size"]
    dataset.init(batch_size=batch_size, use_var=inputs, pipe_command=data.pipe_command)
    dataset.set_filelist(data.train)
    if in_memory:
        prefixes = ("parse_ins_id", "parse_content")
        dataset._init_distributed_settings(**{p: bool(config.get(f"runner.{p}")) for p in prefixes})
    return dataset


def converted(config: Config, inputs: list[Variable], folder: Path) -> Data:
    """Runs the reader."""
    seed_all(config)
    spools = {"train": Spool(paddlerec_rows.samples(config, "train"), inputs)}
    if data_files(config, "eval"):
        try:
            spools["eval"] = Spool(paddlerec_rows.samples(config, "eval"), inputs)
        except ExportError as error:
            print(f"The job has no data.eval, because {error}", file=sys.stderr)
    fillers = paddlerec_rows.fix_shapes(inputs, list(spools.values()))
    batch_size, count = config["runner.train_batch_size"], spools["train"].count
    if count < batch_size:
        raise ExportError(f"the reader gives {count} rows, but a batch has {batch_size}")
    if count % batch_size:
        print(
            f"As in PaddleRec, training leaves out the last {count % batch_size} of {count} rows, "
            "which do not fill a batch.",
            file=sys.stderr,
        )
    data = Data([], rows=count - count % batch_size)
    for part, spool in spools.items():
        rows = itertools.islice(spool, data.rows if part == "train" else None)
        paddlerec_rows.write_lines(folder / f"{part}.txt", rows, inputs, fillers)
        getattr(data, part).append(str(folder / f"{part}.txt"))
    return data


def prepare_data(config: Config, inputs: list[Variable], data_format: str, folder: Path) -> Data:
    has_filter = config.get("runner.reader_type") in ("QueueDataset", "InmemoryDataset")
    source = paddlerec_rows.data_folder(config, "train")
    has_rows = data_format == "reader" and source is not None and source.is_dir()
    if has_rows and not has_filter and paddlerec_rows.reader_class(config, "train"):
        return converted(config, inputs, folder)
    data = Data(data_files(config, "train"), data_files(config, "eval"))
    if data_format in ("reader", "multislot"):
        data.pipe_command = pipe_command(config)
    tree = config.get("hyper_parameters.tree_path")
    if not has_rows or tree is None:
        return data
    if not Path(tree).is_file():
        raise ExportError(f"hyper_parameters.tree_path: {tree} is missing; build the tree first")
    rows = paddlerec_rows.tree_samples(dataset_of(config, inputs, data, True), inputs, config)
    paddlerec_rows.write_lines(folder / "train.txt", Spool(rows, inputs), inputs, {})
    return Data([str(folder / "train.txt")], rows=len(rows))


def count_rows(data: Data, data_format: str) -> int:
    if data_format in ("csv", "parquet") or not data.train:
        raise ExportError("the rows of an epoch are unknown; pass --scheduler-step batch or never")
    count = 0
    for name in data.train:
        unpacked = "gzip -cd" if name.endswith(".gz") else "cat"
        with open(name, "rb") as file:
            command = f"{unpacked} | ({data.pipe_command}) | wc -l"
            count += int(subprocess.check_output(command, shell=True, stdin=file))
    return count


def load_first_values(config: Config, always: bool) -> bool:
    """Returns whether the global scope has them, and not the startup program alone."""
    saved, vectors = config.get("runner.model_init_path"), config.get("runner.use_out_vec")
    if not (always or saved or vectors):
        return False
    paddle.static.Executor(paddle.CPUPlace()).run(paddle.static.default_startup_program())
    if saved:
        prefix = Path(saved, "rec_static")
        if not prefix.with_suffix(".pdparams").is_file():
            raise ExportError(f"runner.model_init_path: {saved} has no rec_static.pdparams")
        paddle.static.load(paddle.static.default_main_program(), str(prefix))
    if vectors:
        name = config["runner.emb_weight_name"]
        values = np.load(config["runner.out_vec_path"]).astype("float32")
        paddle.static.global_scope().var(name).get_tensor().set(values, paddle.CPUPlace())
        declared = paddle.static.default_main_program().global_block().var(name).shape
        if values.shape != declared:
            raise ExportError(
                f"runner.out_vec_path holds {values.shape} for {name}, which is {declared}; give "
                "the config that size"
            )
    return True


def export(arguments: argparse.Namespace) -> tuple[Config, list[Variable], dict[str, Variable]]:
    """Leaves the working folder at the model's, from which its config names files."""
    folder, path = arguments.to.resolve(), arguments.config.resolve()
    if folder == path.parent:
        raise ExportError("--to is the model's own folder; name another")
    folder.mkdir(parents=True, exist_ok=True)
    config = load_config(path, arguments.opt, folder)
    os.chdir(path.parent)
    inputs, fetches = build(config)
    data = prepare_data(config, inputs, arguments.format, folder)

    main = paddle.static.default_main_program()
    if hasattr(main, "lr_scheduler") and arguments.scheduler_step == "epoch":
        data.rows = data.rows or count_rows(data, arguments.format)
        print(f"{type(main.lr_scheduler).__name__} steps after each epoch.", file=sys.stderr)
    in_memory = config.get("runner.reader_type") == "InmemoryDataset" and data.pipe_command != "cat"
    export_job(
        folder,
        main,
        paddle.static.default_startup_program(),
        dataset_of(config, inputs, data, in_memory),
        save_parameters=load_first_values(config, arguments.save_parameters),
        eval_files=data.eval,
        data_format="multislot" if arguments.format == "reader" else arguments.format,
        pair_names=arguments.names,
        pair_ones=arguments.ones,
        epochs=config.get("runner.epochs", 1),
        shuffle=False,
        scheduler_step=arguments.scheduler_step,
        epoch_rows=data.rows,
        fetch_list=list(fetches.values()),
        fetch_info=list(fetches),
        print_period=config.get("runner.print_interval", 100),
    )
    print(folder / "job.pbtxt")
    return config, inputs, fetches


def main() -> None:
    arguments = parse_arguments()
    home = arguments.config.resolve().parent
    try:
        export(arguments)
    except ExportError as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{f.filename}:{f.lineno}" for f in frames if Path(f.filename).parent == home]
        sys.exit(f"{places[-1] if places else arguments.config}: {error}")


if __name__ == "__main__":
    main()
