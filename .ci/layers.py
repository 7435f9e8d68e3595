"""Checks that each folder of src/ includes only the folders that it may build on."""

import re
import sys
from pathlib import Path

CORE = ["base", "model", "cluster", "layout", "schedule", "routing", "data"]
PLANNER = [*CORE, "estimate", "search", "economics", "health", "report", "cli"]
RUNTIME = [*CORE, "comm", "kernels", "nn", "train", "probe"]

# Libraries that only some folders may touch.
LIBRARIES = {
    r"ATen/|c10/|torch/": {"kernels", "nn", "train", "probe", "worker"},
    r"mpi\.h": {"comm", "preload"},
}


def allowed(folder: str) -> set[str]:
    if folder == "worker":
        return {folder, *PLANNER, *RUNTIME}
    if folder == "preload":
        return {folder, *CORE, "comm"}
    for order in (PLANNER, RUNTIME):
        if folder in order:
            return set(order[: order.index(folder) + 1])
    return set()


def faults(source: Path) -> list[str]:
    found = []
    for path in sorted([*source.rglob("*.h"), *source.rglob("*.cpp"), *source.rglob("*.cuh")]):
        folder = path.relative_to(source).parts[0]
        if not allowed(folder):
            found.append(f"{path}: {folder}/ has no place in the order of folders")
        for bracket, target in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE):
            top = target.split("/")[0]
            ours = top == ".." or (source / top).is_dir()
            barred = any(re.match(pattern, target) and folder not in users for pattern, users in LIBRARIES.items())
            if barred or (ours and (bracket == "<" or ".." in target or top not in allowed(folder))):
                found.append(f"{path}: {folder}/ may not include {target}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "src"))) or None)
