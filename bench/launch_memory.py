"""Compares the predicted peak of allocated memory with that of exported jobs under PyTorch's fake tensors.

Run it with the Python that scripts/check-exports sets up. It needs no GPU. Each job is built from its exported file by
the real framework, as rank 0 of a fake process group, and runs two steps; the peak is that of the second.
"""

import argparse
import hashlib
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
GIB = 2**30


@dataclass(frozen=True)
class Job:
    framework: str
    model: str
    flags: str
    held_out: bool = False
    """Its figures were not looked at until the estimator was finished."""

    def words(self) -> list[str]:
        # Fake tensors have no values to route by, and compiled kernels do not run on them.
        fixed = f"--cluster dgx-h100 --framework {self.framework} --routing balanced --no-compile"
        return [self.model, *fixed.split(), *self.flags.split()]


def job(framework: str, model: str, gpus: int, seq: int, batch: int, flags: str, held_out: bool = False) -> Job:
    return Job(framework, model, f"--gpus {gpus} --seq {seq} --global-batch {batch} {flags}", held_out)


JOBS = [
    job("torchtitan", "llama-3.1-8b", 8, 8192, 8, "--zero 3 --recompute selective --loss-chunks 1"),
    job("torchtitan", "llama-3.1-8b", 8, 4096, 16, "--zero 2 --recompute none"),
    job(
        "torchtitan",
        "llama-3.1-8b",
        16,
        8192,
        16,
        "--tp 4 --micro-batch 4 --zero 3 --recompute selective",
    ),
    job("torchtitan", "llama-3.1-8b", 8, 8192, 8, "--zero 3 --recompute none --method lora"),
    job("torchtitan", "qwen3-0.6b", 8, 4096, 32, "--micro-batch 2 --zero 0 --recompute none --loss-chunks 1"),
    job("torchtitan", "qwen3-8b", 8, 65536, 2, "--cp 4 --zero 3 --recompute full"),
    job("torchtitan", "gpt-oss-20b", 8, 8192, 8, "--ep 8 --zero 3 --recompute selective"),
    job("torchtitan", "mixtral-8x7b", 32, 4096, 32, "--zero 3 --recompute full --loss-chunks 1"),
    job("torchtitan", "qwen3-30b-a3b", 16, 4096, 16, "--ep 8 --zero 3 --recompute none"),
    job(
        "torchtitan",
        "qwen3-8b",
        16,
        4096,
        32,
        "--zero 3 --shard-degree 8 --recompute selective --loss-chunks 1",
        held_out=True,
    ),
    job(
        "torchtitan",
        "mixtral-8x7b",
        32,
        8192,
        16,
        "--tp 2 --ep 8 --zero 3 --recompute selective --loss-chunks 1",
        held_out=True,
    ),
    job(
        "torchtitan",
        "gpt-oss-20b",
        8,
        4096,
        16,
        "--micro-batch 2 --ep 4 --zero 3 --recompute full --method lora --loss-chunks 1",
        held_out=True,
    ),
    job("trl", "llama-3.1-8b", 8, 4096, 16, "--zero 3 --recompute none"),
    job("trl", "llama-3.1-8b", 8, 8192, 32, "--micro-batch 4 --zero 2 --recompute full"),
    job("trl", "llama-3.1-8b", 1, 4096, 1, "--zero 0 --recompute none --method lora"),
    job("trl", "qwen3-0.6b", 8, 4096, 32, "--micro-batch 2 --zero 0 --recompute none"),
    job("trl", "qwen3-0.6b", 1, 4096, 8, "--micro-batch 8 --zero 0 --recompute full"),
    job("trl", "qwen3-8b", 4, 4096, 4, "--zero 3 --recompute none --method lora"),
    job("trl", "gpt-oss-20b", 8, 4096, 8, "--zero 3 --recompute full"),
    job("trl", "gpt-oss-20b", 1, 8192, 1, "--zero 0 --recompute full --method lora"),
    job("trl", "mixtral-8x7b", 8, 4096, 8, "--zero 3 --recompute full --method lora"),
    job("trl", "qwen3-8b", 16, 16384, 16, "--zero 3 --shard-degree 8 --recompute full", held_out=True),
    job("trl", "qwen3-8b", 8, 8192, 16, "--micro-batch 2 --zero 0 --recompute full --method lora", held_out=True),
    job("trl", "qwen3-30b-a3b", 16, 4096, 16, "--zero 3 --recompute none", held_out=True),
]


def run_planner(planner: Path, *words: str) -> str:
    done = subprocess.run([planner, *words], capture_output=True, text=True)
    if done.returncode not in (0, 3):  # a job that does not fit has a peak too
        raise SystemExit(done.stderr)
    return done.stdout


def measure_quietly(framework: str, launch: Path, gpus: int, micro_batches: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    os.dup2(2, 1)  # the frameworks' logs stay out of the table
    return dict(importlib.import_module(f"launch_memory_{framework}").measure(launch, gpus, micro_batches))


def measure(framework: str, launch: Path, gpus: int, micro_batches: int) -> dict[str, Any]:
    """In a process of its own, since a process group and the stand-ins last as long as that."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchtitan.trainer", "trl.trainer.sft_trainer"])  # they take as long as a job
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(measure_quietly, framework, launch, gpus, micro_batches).result()


def fingerprint(framework: str, *inputs: str) -> str:
    """Of all that the oracle's answer depends on. A launch's comments hold the prediction, so they are left out."""
    sources = [Path(__file__).with_name(f"launch_memory_{name}.py").read_text() for name in ("fake", framework)]
    versions = [importlib.metadata.version(name) for name in ("torch", "transformers", "peft", framework)]
    lines = [line for text in (*inputs, *sources, *versions) for line in text.splitlines() if not line.startswith("#")]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def compare(job: Job, planner: Path, cache: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the prediction and the oracle's answer. The model is a preset or a config file."""
    preset = ROOT / "presets/models" / f"{job.model}.json"
    with tempfile.TemporaryDirectory() as name:
        plan, launch, config = (Path(name, file) for file in ("plan.json", "caravan_plan.py", "config.json"))
        predicted = json.loads(run_planner(planner, "estimate", *job.words(), "--json", "-o", str(plan)))
        launch.write_text(run_planner(planner, "export", str(plan), "--to", job.framework))
        shutil.copy(preset if preset.exists() else job.model, config)
        gpus, layout = predicted["job"]["gpus"], predicted["layout"]
        # From the second micro-batch on, the gradients are there from the start; more change nothing.
        micro_batches = min(predicted["job"]["global_batch"] // (layout["dp"] * layout["micro_batch"]), 2)
        kept = cache / f"{fingerprint(job.framework, launch.read_text(), config.read_text(), str(gpus))}.json"
        if not kept.exists():
            measured = measure(job.framework, launch, gpus, micro_batches)
            cache.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(measured))
        return predicted, json.loads(kept.read_text())


def print_parts(predicted: dict[str, Any], measured: dict[str, Any], count: int) -> None:
    ours = {name: size for name, size in predicted["stages"][0].items() if name.endswith("_bytes") and size}
    print("    ours:", ", ".join(f"{name.removesuffix('_bytes')} {size / GIB:.2f}" for name, size in ours.items()))
    for origin, size in list(measured["parts"].items())[:count]:
        print(f"    {size / GIB:7.2f}  {origin}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--planner", type=Path, default=ROOT / "build/bin/caravan")
    parser.add_argument("--cache", type=Path, default=ROOT / "build/launch-memory", help="keeps the oracle's answers")
    parser.add_argument("--only", type=int, nargs="+", choices=range(len(JOBS)), metavar="ROW")
    parser.add_argument("--parts", type=int, default=0, metavar="N", help="the N largest kinds of tensor at each peak")
    options = parser.parse_args()

    errors: dict[Job, float] = {}
    print("| Row | Framework | Job | Oracle, GiB | Ours | Error |\n|---|---|---|---|---|---|", flush=True)
    for row in options.only or range(len(JOBS)):
        each = JOBS[row]
        predicted, measured = compare(each, options.planner, options.cache)
        ours, peak = predicted["peak_allocated_bytes"], measured["peak"]
        errors[each] = ours / peak - 1
        what = f"{row}{'*' * each.held_out} | {each.framework} | `{each.model} {each.flags}`"
        print(f"| {what} | {peak / GIB:.2f} | {ours / GIB:.2f} | {errors[each]:+.1%} |", flush=True)
        if options.parts:
            print_parts(predicted, measured, options.parts)
    print()
    groups = {"all": list(errors), "held out (*)": [each for each in errors if each.held_out]}
    groups |= {name: [each for each in errors if each.framework == name] for name in ("torchtitan", "trl")}
    for name, jobs in groups.items():
        if sizes := [abs(errors[each]) for each in jobs]:
            print(f"{name}: {len(sizes)} layouts, median error {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")


if __name__ == "__main__":
    main()
