"""Runs clang-tidy on every core, and remembers which sources were clean.

A source is checked again when it, a project header that it reaches, its flags, the configuration
or clang-tidy changes. Nothing in the key depends on where the checkout is.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import project_includes

TIDY = "clang-tidy-19"
BUILD = Path("build")


@functools.cache
def direct_headers(path: Path) -> list[Path]:
    places = (root / name for _, name in project_includes(path) for root in (Path(), BUILD))
    return [place for place in places if place.is_file()]


def files_reached(source: Path) -> set[Path]:
    reached, waiting = {source}, [source]
    while waiting:
        found = set(direct_headers(waiting.pop())) - reached
        reached |= found
        waiting += found
    return reached


def compile_commands() -> dict[Path, str]:
    """The command for each source that is not generated."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    return {
        Path(entry["file"]).relative_to(".."): entry["command"].replace(str(Path.cwd()), "")
        for entry in entries
        if entry["file"].startswith("../") and entry["file"].endswith(".cc")
    }


def sources_covering(files: list[Path], built: list[Path]) -> list[Path]:
    """The given sources, and for each header that they do not reach, one source that does."""
    chosen = [file for file in files if file in built]
    covered = {file for source in chosen for file in files_reached(source)}
    for source in built:
        reached = files_reached(source)
        if reached.intersection(files) - covered:
            chosen.append(source)
            covered |= reached
    return chosen


def cache_key(source: Path, command: str, version: bytes) -> str:
    configurations = {folder / ".clang-tidy" for folder in source.parents}
    digest = hashlib.sha256(version + command.encode())
    for path in sorted(files_reached(source) | set(filter(Path.is_file, configurations))):
        digest.update(f"\0{path}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def check(source: Path, stamp: Path) -> bool:
    result = subprocess.run(
        [TIDY, "--quiet", "-p", BUILD, source], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    # Only the first line: the rest describes the host.
    version = subprocess.check_output([TIDY, "--version"]).splitlines()[0]
    commands = compile_commands()
    stamps = {
        source: arguments.cache / cache_key(source, commands[source], version)
        for source in sources_covering(arguments.files, sorted(commands))
    }
    stale = {source: stamp for source, stamp in stamps.items() if not stamp.exists()}
    print(f"{len(stale)} to check, {len(stamps) - len(stale)} known to be clean", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, stale.keys(), stale.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
