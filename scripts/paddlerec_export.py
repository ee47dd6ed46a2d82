"""Exports a PaddleRec model's static graph as a folder that `lockstep run` takes as it is.

It runs the static_model.py beside the config, as PaddleRec's own trainer does.
"""

import argparse
import importlib
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112 (Paddle's spelling)

import paddle  # noqa: E402
from paddle_export import export_job  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a model's config.yaml")
    parser.add_argument("--to", type=Path, required=True, help="the folder to write")
    parser.add_argument(
        "--format",
        choices=["multislot", "slot_value", "value_slot"],
        default="multislot",
        help="the data's layout; with multislot, the config's pipe_command is kept",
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
    return parser.parse_args()


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """PaddleRec's models look settings up by dotted names."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def data_files(home: Path, config: dict[str, Any], key: str) -> list[str]:
    if key not in config:
        return []
    files = sorted(str(path) for path in (home / config[key]).glob("*") if path.is_file())
    if not files:
        print(f"{key}: {home / config[key]} has no files, so the job names none", file=sys.stderr)
    return files


def main() -> None:
    arguments = parse_arguments()
    home = arguments.config.resolve().parent
    if not (home / "static_model.py").is_file():
        sys.exit(f"{home} has no static_model.py; build the program yourself and use export_job()")
    config = flattened(yaml.safe_load(arguments.config.read_bytes()))
    config["config_abs_dir"] = str(home)

    paddle.enable_static()
    sys.path.insert(0, str(home))
    model = importlib.import_module("static_model").StaticModel(config)
    inputs = model.create_feeds()
    fetches = model.net(inputs)
    model.create_optimizer()

    command = config.get("runner.pipe_command")
    dataset = paddle.distributed.QueueDataset()
    dataset.init(
        batch_size=config["runner.train_batch_size"],
        use_var=inputs,
        pipe_command=f"cd {shlex.quote(str(home))} && {command}" if command else "cat",
    )
    dataset.set_filelist(data_files(home, config, "runner.train_data_dir"))
    job = export_job(
        arguments.to,
        paddle.static.default_main_program(),
        paddle.static.default_startup_program(),
        dataset,
        eval_files=data_files(home, config, "runner.test_data_dir") if has_label_metric() else [],
        data_format=arguments.format,
        pair_names=arguments.names,
        pair_ones=arguments.ones,
        epochs=config.get("runner.epochs", 1),
        fetch_list=list(fetches.values()),
        fetch_info=list(fetches),
        print_period=config.get("runner.print_interval", 100),
    )
    print(job)


def has_label_metric() -> bool:
    """Without an auc op, a model's test files usually fit another network than the trained one."""
    return any(op.type == "auc" for op in paddle.static.default_main_program().global_block().ops)


if __name__ == "__main__":
    main()
