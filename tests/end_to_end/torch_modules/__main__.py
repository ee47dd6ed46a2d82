"""PyTorch's side of test_torch_import.py. It answers each line of JSON with another."""

import contextlib
import importlib
import itertools
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from torch_models import uniform

import lockstep
from torch_modules import BATCH_SIZE, PADDED, RATE, make_rows


def case_named(name):
    file, own = name.split(".")
    torch.manual_seed(5)
    return getattr(importlib.import_module(f"torch_modules.{file}"), f"case_{own}")()


def batch_of(rows):
    def values(name):
        if name in PADDED:
            return [row[name] + [0] * (PADDED[name] - len(row[name])) for row in rows]
        return [row[name] for row in rows]

    return {name: torch.tensor(values(name)) for name in rows[0]}


def export(name, folder):
    """Gives the obstacles, if there are any."""
    case, example = case_named(name), batch_of(make_rows(4))
    before = {name: it.clone() for name, it in case.module.state_dict().items()}
    try:
        lockstep.from_torch(
            case.module, example, loss=case.loss, score=case.score, label=case.label, to=folder
        )
    except lockstep.InputError as error:
        return str(error)
    finally:
        torch.testing.assert_close(case.module.state_dict(), before, rtol=0, atol=0)


@contextlib.contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    try:
        with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def lockstep_draws(step):
    """Makes dropout and randn use the numbers that Lockstep draws at that step."""
    salts = itertools.count(1)

    def draw(*shape):
        return torch.from_numpy(uniform(next(salts), step, torch.Size(shape).numel())).view(shape)

    def dropout(x, p=0.5, training=True, inplace=False):
        return x * (draw(*x.shape) >= p) / (1 - p) if training and p else x

    def randn(*shape, **_):
        return (-2 * draw(*shape).log()).sqrt() * (2 * torch.pi * draw(*shape)).cos()

    patches = contextlib.ExitStack()
    patches.enter_context(mock.patch("torch.nn.functional.dropout", dropout))
    patches.enter_context(mock.patch("torch.randn", randn))
    return patches


def train(name, folder):
    """Saves the last weights, and gives each step's loss."""
    case, rows, losses = case_named(name), make_rows(), []
    with in_float64():
        optimizer = torch.optim.SGD(case.module.double().parameters(), RATE)
        for step, start in enumerate(range(0, len(rows), BATCH_SIZE)):
            with lockstep_draws(step):
                loss = case.loss(case.module, batch_of(rows[start : start + BATCH_SIZE]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    weights = {name: it.clone().contiguous() for name, it in case.module.state_dict().items()}
    save_file(weights, Path(folder) / "last.safetensors")
    return losses


def score(name, model, rows):
    case = case_named(name)
    case.module.load_state_dict(load_file(model), strict=True)
    return case.score(case.module.eval(), batch_of(rows)).reshape(len(rows), -1).tolist()


torch.set_num_threads(1)
for line in sys.stdin:
    function, *arguments = json.loads(line)
    try:
        answer = {
            "result": {"export": export, "train": train, "score": score}[function](*arguments)
        }
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), flush=True)
