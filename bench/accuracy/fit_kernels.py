"""Fits the constants of presets/ that are marked "from kernels" to the GEMM and NCCL times of aiconfigurator."""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
import tomllib
from numpy.typing import NDArray
from scipy.optimize import least_squares

from presets import find_constants, read_presets, with_values, write_presets

Array = NDArray[np.float64]

# The data's name for each preset's chip.
CHIPS = {
    "accelerators/a100-sxm-80g": "a100_sxm",
    "accelerators/h100-sxm": "h100_sxm",
    "accelerators/b200": "b200_sxm",
    "accelerators/b300": "b300_sxm",
    "accelerators/gb200": "gb200",
    "accelerators/gb300": "gb300",
    "accelerators/l40s": "l40s",
    "clusters/dgx-a100-80g": "a100_sxm",
    "clusters/dgx-h100": "h100_sxm",
    "clusters/dgx-b200": "b200_sxm",
    "clusters/gb200-nvl72": "gb200",
}


def columns(path: Path, names: str, **wanted: str) -> Array:
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
    return np.array([[float(row[name]) for row in rows] for name in names.split()])


def leading_number(text: str) -> float:
    return float(text.split()[0])


def fit_gemm(folder: Path, chip: str, preset: dict[str, Any]) -> tuple[dict[str, float], Array]:
    m, n, k, ms = columns(folder / "gemm.csv", "m n k time_ms", accelerator=chip, dtype="bf16")
    peak = leading_number(preset["peak"]["bf16"]) * 1e12
    bandwidth = leading_number(preset["memory_bandwidth"]) * 1e9
    start = {"efficiency": 0.8, "memory_efficiency": 0.8, "launch": 3, "fill": 1e5, "edge": 10, "depth": 100}

    def errors(values: Array) -> Array:
        efficiency, memory_efficiency, launch, fill, edge, depth = values
        compute = 2 * (fill * k + m * n * (k + depth) + edge * (m + n) * k) / (peak * efficiency)
        memory = 2 * (m * k + k * n + m * n) / (bandwidth * memory_efficiency)
        return np.asarray(np.log((launch * 1e-6 + np.maximum(compute, memory)) / (ms * 1e-3)))

    weights = np.where(m >= 512, 1, 0.4)  # training's products have many rows
    first = list(start.values())
    bounds = (0, [1, 0.92, *[np.inf] * 4])
    fit = least_squares(
        lambda x: weights * errors(x), first, bounds=bounds, x_scale=first, loss="soft_l1", f_scale=0.05
    )
    return dict(zip(start, fit.x, strict=True)), errors(fit.x)


def fit_link(folder: Path, chip: str, preset: dict[str, Any]) -> tuple[dict[str, float], Array]:
    parts = [
        columns(folder / "collectives.csv", "gpus bytes time_ms", accelerator=chip, collective=name)
        for name in ("all_gather", "reduce_scatter")
    ]
    table = np.concatenate(parts, axis=1)
    gpus, size, ms = table[:, table[1] >= 2**23]  # the sizes that training sends
    bandwidth = leading_number(preset["links"]["nvlink"]["bandwidth"]) * 1e9

    def errors(values: Array) -> Array:
        time = values[1] * 1e-6 * np.log2(gpus) + size * (1 - 1 / gpus) / (bandwidth * values[0])
        return np.asarray(np.log(time / (ms * 1e-3)))

    fit = least_squares(lambda x: errors(x) * gpus, [0.75, 8], bounds=(0, [1, np.inf]))
    return {"efficiency": fit.x[0], "latency": fit.x[1]}, errors(fit.x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds gemm.csv and collectives.csv")
    folder = parser.parse_args().folder
    texts = read_presets()
    for name, chip in CHIPS.items():
        fit = fit_gemm if name.startswith("accelerators") else fit_link
        values, errors = fit(folder, chip, tomllib.loads(texts[name]))
        constants = find_constants({name: texts[name]}, "from kernels")
        write_presets(with_values(texts, {constant: round(values[constant.key], 3) for constant in constants}, 3))
        print(f"{name:28} median error {np.median(np.abs(np.expm1(errors))):.1%} over {len(errors)} times")


if __name__ == "__main__":
    main()
