"""Fetches public data from GitHub, once."""

import urllib.request
from pathlib import Path


def downloaded(cache: Path, folder: str, name: str) -> Path:
    path = cache / name
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        url = f"https://raw.githubusercontent.com/{folder}/{name}"
        with urllib.request.urlopen(url, timeout=120) as response:
            path.write_bytes(response.read())
    return path
