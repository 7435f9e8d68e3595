"""Checks that each folder of src/ includes only the folders that it may build on."""

import re
import sys
from pathlib import Path

CORE = ["base", "model", "cluster", "layout", "framework", "schedule", "alltoall", "placement", "data"]
PLANNER = ["estimate", "search", "cost/goodput", "plan", "serving", "learn", "launch", "recommend", "cost/offers"]
PLANNER += ["cost/rent", "cost/own", "importers", "diagnose", "tune", "calibrate", "run", "accept", "monitor"]
PLANNER += ["probe", "bench", "scaling", "ways"]
ENGINE = ["runtime/comm", "runtime/kernels", "runtime/nn", "runtime/train", "runtime/probe"]
#: What the worker does for the commands that need both.
WORKER = ["runtime/run", "runtime/bench", "runtime/accept"]

ORDERS = [
    [*CORE, *PLANNER, "cli"],
    [*CORE, *ENGINE],
    [*CORE, "runtime/comm", "runtime/preload"],
    [*CORE, *PLANNER, *ENGINE, *WORKER, "cli", "cli/worker_main.cpp"],
]

# Libraries that only some folders may touch.
LIBRARIES = {
    r"ATen/|c10/|torch/": {*ENGINE, *WORKER} - {"runtime/comm"},
    r"mpi\.h": {"runtime/comm", "runtime/preload"},
}


def layer_of(path: str) -> str | None:
    layers = [layer for order in ORDERS for layer in order if Path(path).is_relative_to(layer)]
    return max(layers, key=len, default=None)


def allowed(layer: str) -> list[str]:
    return next(order[: order.index(layer) + 1] for order in ORDERS if layer in order)


def faults(source: Path) -> list[str]:
    found = []
    for path in sorted([*source.rglob("*.h"), *source.rglob("*.cpp"), *source.rglob("*.cuh")]):
        layer = layer_of(str(path.relative_to(source)))
        if layer is None:
            found.append(f"{path}: {path.parent.relative_to(source)}/ has no place in the order of folders")
            continue
        for bracket, target in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', path.read_text(), re.MULTILINE):
            top = target.split("/")[0]
            ours = top == ".." or (source / top).is_dir()
            barred = any(re.match(pattern, target) and layer not in users for pattern, users in LIBRARIES.items())
            if barred or (ours and (bracket == "<" or ".." in target or layer_of(target) not in allowed(layer))):
                found.append(f"{path}: {layer}/ may not include {target}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "src"))) or None)
