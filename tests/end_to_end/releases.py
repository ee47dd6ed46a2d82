"""The recorded releases in tests/compatibility/, whose modules this makes importable."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
RELEASES = sorted(path.parent for path in CHECKOUT.glob("tests/compatibility/*/interface.txt"))

sys.path.append(str(CHECKOUT / "tests/compatibility"))
