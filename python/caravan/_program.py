"""Finds the `caravan` program that belongs to this package."""

from pathlib import Path


def program() -> Path:
    package = Path(__file__).resolve().parent
    root = package.parents[1]
    if package.parent.name == "python" and (root / "CMakeLists.txt").exists():
        return root / "build/bin/caravan"
    # The prefix is four folders up from lib/python3.X/site-packages/caravan, but only one after pip's --target.
    for prefix in package.parents[:4]:
        if (prefix / "lib/caravan").is_dir() and (prefix / "bin/caravan").is_file():
            return prefix / "bin/caravan"
    raise FileNotFoundError(f"the caravan program is not installed with {package}; install caravan-ml again")
