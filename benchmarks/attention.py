#!/usr/bin/env python3
"""Times HSTU's attention and a large HSTU, beside NVIDIA's published figures for an H100.

kernel  attention's forward and backward launches, for 128 full sequences and 4 heads of 64
model   the share of an H100's peak that 8 blocks of width 1,024 use, on 32 sequences of 4,099

NVIDIA's figures, and their way to count FLOPs, are from NVIDIA/recsys-examples at 43465ae.
Their model has 4 heads of 256. Lockstep's heads end at 128, so it has 8, for the same FLOPs.
Its last layer reads the mean of a sequence.
"""

import argparse
import json
import random
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_S = 900
ITEMS = 100_000
NVIDIA_KERNEL_US = {128: 92, 256: 180, 512: 357, 1024: 937}
NVIDIA_SHARE = 0.345
PEAK_FLOP_S = 989e12


@dataclass(frozen=True)
class Shape:
    sequences: int
    length: int
    width: int
    heads: int
    blocks: int

    def flops(self) -> float:
        """Of a step. Backward costs twice a matmul's forward pass, and 2.5 times attention's."""
        matmuls = 3 * 2 * self.length * 5 * self.width**2
        causal_attention = 3.5 * 2 * self.length**2 * self.width
        return self.sequences * self.blocks * (matmuls + causal_attention)

    def job(self, precision: str) -> str:
        return f"""
            data {{
              train: "rows.csv" label {{ name: "label" }} batch_size: {self.sequences}
              sequence {{ name: "item" rows: {ITEMS} max_length: {self.length} }}
            }}
            model {{
              layer {{ sequence {{ slot: "item" dim: {self.width} }} }}
              layer {{ hstu {{ blocks: {self.blocks} heads: {self.heads} position_bias: false }} }}
              layer {{ sequence_pool {{}} }}
              layer {{ linear {{ width: 1 }} }}
            }}
            strategy {{ precision: {precision} }}
            checkpoint {{ keep: 0 }}
        """


def train(options: argparse.Namespace, shape: Shape, folder: Path, *settings: str) -> float:
    """Gives the sequences a second. `bench` would draw lengths, so the rows come from a file."""
    folder.mkdir()
    draw = random.Random(0)
    rows = (
        f"{row % 2}," + "|".join(str(int(ITEMS ** draw.random())) for _ in range(shape.length))
        for row in range(shape.sequences * options.steps)
    )
    (folder / "rows.csv").write_text("\n".join(["label,item", *rows]))
    (folder / "job.pbtxt").write_text(shape.job("BF16" if options.device == "cuda" else "FP32"))
    command = [options.lockstep, "run", folder / "job.pbtxt", "--output", folder / "out"]
    command += ["--device", options.device, "--ranks", "1", *settings]
    report = json.loads(subprocess.check_output(command, text=True, timeout=TIMEOUT_S))
    return float(report["samples_per_s"])


def kernel(options: argparse.Namespace, parent: Path) -> None:
    print("| Length | Forward, µs | Backward, µs | Both | NVIDIA |\n|---|---|---|---|---|")
    for length, published in NVIDIA_KERNEL_US.items():
        shape = Shape(options.sequences or 128, length, width=256, heads=4, blocks=1)
        folder = parent / str(length)
        train(options, shape, folder, "--set", "debug.profile=true")
        times = {False: 0.0, True: 0.0}
        for line in (folder / "out/profile/rank-0.txt").read_text().splitlines()[2:]:
            us, _, _, _, work = line.split(maxsplit=4)
            if work.startswith("attention"):
                times[work.startswith("attention gradient")] += float(us)
        cells = [length, times[False], times[True], sum(times.values()), published]
        print("|", " | ".join(f"{cell:,.0f}" for cell in cells), "|", flush=True)


def model(options: argparse.Namespace, parent: Path) -> None:
    shape = Shape(options.sequences or 32, options.length, width=1024, heads=8, blocks=8)
    seconds = shape.sequences / train(options, shape, parent / "model")
    rate = shape.flops() / seconds
    print(
        f"A step takes {seconds * 1e3:,.1f} ms: {rate / 1e12:.1f} TFLOP/s, or"
        f" {rate / PEAK_FLOP_S:.1%} of an H100's peak. NVIDIA reports {NVIDIA_SHARE:.1%}."
    )


def main() -> None:
    parts = {"kernel": kernel, "model": model}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--lockstep", default=Path(__file__).parents[1] / "build/lockstep")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--sequences", type=int, help="in a batch, in place of NVIDIA's")
    parser.add_argument("--length", type=int, default=4099, help="of the model's sequences")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
