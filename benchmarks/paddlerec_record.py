"""Usage: paddlerec_record.py own|SGD|gradient ARGUMENTS_OF_THE_EXPORTER, for paddlerec_survey.py.

Exports a model, and records how Paddle trains it for some steps. Paddle reads the batches from the
model's own reader, and trains a dygraph-only model in dygraph mode. The two libraries draw other
random numbers, so dropout is off and samples are fixed.
"""

import gc
import importlib
import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))
import paddlerec_export  # noqa: I001 (it sets a flag that Paddle reads when it is imported)
import paddle
import paddlerec_rows
from paddlerec_rows import Config, Variable
from paddlerec_survey import difference

STEPS = 10
# One step at this rate leaves little in a weight but its gradient.
PROBING_RATE = 2.0**20
SGD_RATE = 0.01
# At that rate its loss leaps from 0.7 to 5, so it keeps its own.
SGD_RATES = {"bst": 0.001}
# Its reader pads each batch to another length, and the model reads the padding.
READS_PADDING = {"dien"}
# Its GRU settles over the padding, so rounding decides how many steps tie for the maximum.
# paddle.max gives each of those the whole gradient, and paddle.amax shares it.
HAS_TIES = {"multiview-simnet"}
# It takes exp(x) - 1 near 0, which magnifies the last bit of exp 10,000 times.
NEEDS_EXACT_EXP = {"mind"}
# It has so many ops that Executor.run takes over 20 GB to order them.
RUNS_OP_BY_OP = {"deepfefm"}

Weights = dict[str, Any]
# From first weights to the losses and the last weights.
Trainer = Callable[[Weights], tuple[list[float], Weights]]


def remove_chance() -> None:
    def dropout(x: Any, *_: Any, **__: Any) -> Any:
        return x

    def multinomial(x: Any, num_samples: int, **_: Any) -> Any:
        return paddle.assign(np.random.default_rng(1).choice(x.shape[0], num_samples, False))

    def fixed_table(input: Any, size: Any, padding_idx: int, param_attr: Any, **_: Any) -> Any:
        helper = paddle.base.layer_helper.LayerHelper("embedding")
        rows = helper.create_variable_for_type_inference("float32")
        helper.append_op(
            type="lookup_table",
            inputs={
                "Ids": input % size[0],
                "W": helper.create_parameter(param_attr, size, "float32"),
            },
            outputs={"Out": rows},
            attrs={"is_sparse": True, "padding_idx": padding_idx},
        )
        return rows

    paddle.nn.functional.dropout = dropout
    paddle.multinomial = multinomial
    # Only a parameter server can hold a table of raw ids.
    paddle.static.nn.sparse_embedding = fixed_table


def use_sgd(rate: float) -> None:
    def sgd(*_: Any, parameters: Any = None, **__: Any) -> Any:
        return paddle.optimizer.sgd.SGD(rate, parameters)

    for name in ("SGD", "Adam", "AdamW", "Adagrad", "Momentum"):
        setattr(paddle.optimizer, name, sgd)


def exported_lines(config: Config, folder: Path) -> list[str]:
    if (folder / "train.txt").exists():
        return (folder / "train.txt").read_text().splitlines()
    text = b"".join(
        Path(name).read_bytes() for name in paddlerec_export.data_files(config, "train")
    )
    command = paddlerec_export.pipe_command(config)
    feed = folder / "feed.prototxt"
    kept = [line for line in feed.read_text().splitlines() if not line.startswith("pipe_command")]
    feed.write_text("\n".join(kept))
    return subprocess.check_output(command, shell=True, input=text).decode().splitlines()


def parsed(lines: list[str], inputs: list[Variable]) -> list[Any]:
    words = [iter(line.split()) for line in lines]
    batch = []
    for x in inputs:
        rows = [[next(line) for _ in range(int(next(line)))] for line in words]
        texts = [text for row in rows for text in row]
        values = np.array(texts, "float32" if x.dtype == paddle.float32 else "uint64")
        values = values.view("int64") if values.dtype == "uint64" else values
        values = values.reshape([-1, *x.shape[1:]])
        if x.lod_level:
            values = paddle.base.create_lod_tensor(
                values, [list(map(len, rows))], paddle.CPUPlace()
            )
        batch.append(values)
    return batch


def static_trainer(step: Callable[[Any], float], batches: list[Any]) -> Trainer:
    scope = paddle.static.global_scope()

    def train(first: Weights) -> tuple[list[float], Weights]:
        paddle.static.Executor().run(paddle.static.default_startup_program())
        for name, values in first.items():
            scope.find_var(name).get_tensor().set(values, paddle.CPUPlace())
        losses = [step(batch) for batch in batches]
        return losses, {name: np.array(scope.find_var(name).get_tensor()) for name in first}

    return train


def step_on_arrays(inputs: list[Variable], loss: Variable) -> Callable[[list[Any]], float]:
    executor = paddle.static.Executor()
    for x in inputs:
        # The exporter has fixed their lengths.
        x.desc.set_need_check_feed(False)

    def step(batch: list[Any]) -> float:
        feed = {x.name: values for x, values in zip(inputs, batch, strict=True)}
        return float(executor.run(feed=feed, fetch_list=[loss])[0].item())

    return step


def step_on_lines(
    inputs: list[Variable], loss: Variable, path: Path
) -> Callable[[list[str]], float]:
    loss.persistable = True
    kept = paddle.static.global_scope().var(loss.name).get_tensor()

    def step(lines: list[str]) -> float:
        path.write_text("".join(f"{line}\n" for line in lines))
        dataset = paddle.distributed.QueueDataset()
        dataset.init(batch_size=len(lines), use_var=inputs)
        dataset.set_filelist([str(path)])
        paddle.static.Executor().train_from_dataset(paddle.static.default_main_program(), dataset)
        return float(np.array(kept).item())

    return step


def dygraph_trainer(config: Config, groups: list[list[Any]]) -> Trainer:
    def train(first: Weights) -> tuple[list[float], Weights]:
        paddle.disable_static()
        gc.collect()
        model = importlib.import_module("dygraph_model").DygraphModel()
        with paddle.utils.unique_name.guard():
            net = model.create_model(config)
        # A model need not register all its parameters.
        kind = paddle.base.framework.EagerParamBase
        parameters = {x.name: x for x in gc.get_objects() if type(x) is kind}
        for name, values in first.items():
            parameters[name].set_value(values)
        optimizer, losses = model.create_optimizer(net, config), []
        for group in groups:
            optimizer.clear_grad()
            (batch,) = paddle.io.DataLoader(group, batch_size=len(group))
            loss = model.train_forward(net, model.create_metrics()[0], batch, config)[0]
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, {name: parameters[name].numpy() for name in first}

    return train


def in_batches(rows: list[Any], size: int, steps: int) -> list[list[Any]]:
    whole = [rows[begin : begin + size] for begin in range(0, len(rows) - size + 1, size)]
    return list(itertools.islice(itertools.cycle(whole), steps))


def trainer_of(
    config: Config, inputs: list[Variable], loss: Variable, folder: Path, steps: int
) -> Trainer:
    size, home = config["runner.train_batch_size"], Path(config["config_abs_dir"])
    lines = in_batches(exported_lines(config, folder), size, steps)
    (folder / "steps.txt").write_text("".join(f"{line}\n" for batch in lines for line in batch))
    if "runner.pipe_command" in config or home.name in READS_PADDING:
        return static_trainer(
            step_on_arrays(inputs, loss), [parsed(batch, inputs) for batch in lines]
        )
    if home.name in RUNS_OP_BY_OP:
        return static_trainer(step_on_lines(inputs, loss, folder / "batch.txt"), lines)
    paddlerec_export.seed_all(config)
    samples = paddlerec_rows.samples(config, "train")
    groups = in_batches(list(itertools.islice(samples, steps * size)), size, steps)
    samples.close()
    if not (home / "static_model.py").exists():
        return dygraph_trainer(config, groups)
    batches = [list(map(np.stack, zip(*group, strict=True))) for group in groups]
    return static_trainer(step_on_arrays(inputs, loss), batches)


def main(optimizer: str, *words: str) -> None:
    remove_chance()
    settings = ["runner.epochs=1", "runner.print_interval=1", "runner.test_data_dir=null"]
    arguments = paddlerec_export.parse_arguments([*words, "--save-parameters", "-o", *settings])
    # PaddleRec's trainers never step a scheduler.
    arguments.scheduler_step = "never"
    if optimizer == "SGD":
        use_sgd(SGD_RATES.get(arguments.config.parent.name, SGD_RATE))
    if optimizer == "gradient":
        use_sgd(PROBING_RATE)
    if arguments.config.parent.name in HAS_TIES:
        paddle.max = paddle.amax
    if arguments.config.parent.name in NEEDS_EXACT_EXP:
        exp = paddle.exp
        paddle.exp = lambda x: exp(x.astype("float64")).astype("float32")
    folder = arguments.to.resolve()
    config, inputs, fetches = paddlerec_export.export(arguments)
    loss = next(x for label, x in fetches.items() if label.lower() in ("cost", "loss"))
    program, scope = paddle.static.default_main_program(), paddle.static.global_scope()
    used = {name for op in program.global_block().ops for name in op.input_arg_names}
    first = {
        x.name: np.array(scope.find_var(x.name).get_tensor())
        for x in program.all_parameters()
        if x.name in used
    }
    train = trainer_of(config, inputs, loss, folder, 1 if optimizer == "gradient" else STEPS)
    losses, last = train(first)
    np.savez(folder / "after.npz", **last)

    # How far Paddle is from itself when each weight starts one last bit higher or lower.
    signs = np.random.default_rng(1).choice(np.array([-1, 1], "float32"), 1009)
    nudged = {name: np.nextafter(x, x + x * np.resize(signs, x.shape)) for name, x in first.items()}
    other_losses, other = train(nudged)
    noise = {name: difference(other[name], x) for name, x in last.items()}
    results = {"losses": losses, "other_losses": other_losses, "noise": noise}
    (folder / "paddle.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
