"""Checks that includes go one way. Run it from the top of the checkout, with the files to check."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each layer may include besides itself. Other folders (cli, tests) may include anything.
ALLOWED = {
    "core": set(),
    "devices": {"core"},
    "comm": {"devices", "core"},
    "compiler": {"core"},
    "compiler/import": {"compiler", "core", "proto"},
    "modules": set(),
    "server": {"core", "proto"},
    "worker": {"comm", "compiler", "compiler/import", "core", "devices", "modules", "proto"},
}

INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def project_includes(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the line number and the name of each include in double quotes."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def layer_of(name: str) -> str:
    parts = Path(name).parts
    nested = "/".join(parts[:2])
    return nested if nested in ALLOWED else parts[0]


def faults_in(name: str) -> Iterator[str]:
    layer = layer_of(name)
    if layer not in ALLOWED:
        return
    for number, included in project_includes(Path(name)):
        if ".." in Path(included).parts or layer_of(included) not in ALLOWED[layer] | {layer}:
            allowed = ", ".join(sorted(ALLOWED[layer] | {layer}))
            yield f"{name}:{number}: includes {included}, but {layer} may include only {allowed}"


def main() -> int:
    faults = [fault for name in sys.argv[1:] for fault in faults_in(name)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
