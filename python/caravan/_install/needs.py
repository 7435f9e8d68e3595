"""What the build needs of this machine, checked before it starts so that all that is missing is named at once."""

import importlib.util
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

PIP_INSTALL = f"{shlex.quote(sys.executable)} -m pip install"

CXX20 = """
#include <concepts>
#include <span>
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 12
#error
#endif
static_assert(std::integral<std::span<int>::size_type>);
"""


def numbers(version: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


def output_of(*command: str, given: str = "") -> str | None:
    try:
        return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def lack_of_torch() -> str | None:
    spec = importlib.util.find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if file is None or not file.exists():
        return f"PyTorch 2.7 or later, which {sys.executable} does not have: {PIP_INSTALL} torch"
    version = runpy.run_path(str(file))["__version__"]
    if numbers(version) < (2, 7):
        return f"PyTorch 2.7 or later, where {sys.executable} has {version}: {PIP_INSTALL} --upgrade torch"
    return None


def lack_of_compiler() -> str | None:
    compiler = os.environ.get("CXX") or "c++"
    if output_of(*shlex.split(compiler), "-std=c++20", "-fsyntax-only", "-xc++", "-", given=CXX20) is not None:
        return None
    return f"a C++20 compiler, which {compiler} is not: install GCC 12 or later, load its module, or set CXX"


def lack_of_cmake() -> str | None:
    if numbers(output_of("cmake", "--version") or "") >= (3, 22):
        return None
    return f"CMake 3.22 or later: {PIP_INSTALL} --upgrade cmake"


def lack_of_builder() -> str | None:
    return None if shutil.which("ninja") or shutil.which("make") else f"Ninja or Make: {PIP_INSTALL} ninja"


def lack_of_permission(prefix: Path) -> str | None:
    if all(os.access(prefix / folder, os.W_OK) for folder in ("bin", "lib", "lib/caravan")):
        return None
    return f"permission to write in {prefix}: ask its owner, or install caravan-ml in an environment of your own"


def lacking(prefix: Path) -> list[str]:
    lacks = [lack_of_torch(), lack_of_compiler(), lack_of_cmake(), lack_of_builder(), lack_of_permission(prefix)]
    return [lack for lack in lacks if lack]
