"""Checks that no two files define one type or constant. Run it from the top of the checkout.

Neither the compiler nor the linker says so, and the program would use one definition for both.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from includes import LEVELS

OPENING = re.compile(r"namespace ?([\w:]*) ?\{")
DEFINITION = re.compile(
    r"(?:struct|class|enum(?: class)?) (\w+)(?: final)?(?: : [^;]*)? \{"
    r"|inline constexpr [^=({]*\b(k\w+) ?[={]"
)


def shared_names(path: Path) -> Iterator[tuple[str, int]]:
    """Yields each name that is outside every unnamed namespace, and its line."""
    namespaces: list[str] = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if opening := OPENING.match(line):
            namespaces.append(opening[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (found := DEFINITION.match(line)) and all(namespaces):
            yield "::".join([*namespaces, found[1] or found[2]]), number


def main() -> int:
    places: dict[str, dict[Path, int]] = defaultdict(dict)
    for folder in LEVELS:
        for path in sorted([*Path(folder).rglob("*.h"), *Path(folder).rglob("*.cc")]):
            for name, number in shared_names(path):
                places[name][path] = number
    repeated = {name: files for name, files in places.items() if len(files) > 1}
    for name, files in repeated.items():
        lines = " and ".join(f"{path}:{number}" for path, number in files.items())
        print(f"{lines} each define {name}; rename one")
    return 1 if repeated else 0


if __name__ == "__main__":
    sys.exit(main())
