"""Plans every model preset on a grid of jobs, exports each plan that is offered, and reads the launch back.

A job passes if `plan` refuses it, finds that nothing fits, or offers plans whose launches give the same settings and
step time again. It prints each fault, and the counts.
"""

import argparse
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CLUSTERS = ["dgx-a100-80g", "dgx-h100", "dgx-b200", "gb200-nvl72", "mi300x-8"]
SIZES = [8, 64, 512]
PRECISIONS = ["bf16", "fp8"]
#: None leaves the choice to `plan`.
FRAMEWORKS = [None, "megatron", "torchtitan", "deepspeed", "trl"]


class Job(NamedTuple):
    model: str
    cluster: str
    gpus: int
    precision: str
    framework: str | None


def grid() -> list[Job]:
    models = sorted(path.stem for path in (ROOT / "presets/models").glob("*.json"))
    return list(itertools.starmap(Job, itertools.product(models, CLUSTERS, SIZES, PRECISIONS, FRAMEWORKS)))


def sample(count: int, seed: int = 0) -> list[Job]:
    return random.Random(seed).sample(grid(), count)


class Checker:
    def __init__(self, program: Path, top: int) -> None:
        self.program, self.top = program, top

    def run(self, *words: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.program, *map(str, words)], capture_output=True, text=True, check=False)

    def check(self, job: Job) -> str:
        """Gives "refused", "nothing fits", "read back", or else the fault."""
        where = ["--cluster", job.cluster, "--gpus", job.gpus]
        chosen = ["--framework", job.framework] if job.framework else []
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch, "plan.json")
            flags = ["--precision", job.precision, *chosen, "--top", self.top, "-o", saved, "--json"]
            done = self.run("plan", job.model, *where, *flags)
            if done.returncode != 0:
                return {2: "refused", 3: "nothing fits"}.get(done.returncode, f"plan failed: {done.stderr}")
            answer, file = json.loads(done.stdout), json.loads(saved.read_text())
            for place, plan in enumerate(answer["plans"]):
                if place > 0:
                    saved.write_text(json.dumps(with_plan(file, plan)))
                if fault := self.read_back(saved, plan | {"job": answer["job"]}, where):
                    return f"plan {place + 1}: {fault}"
        return "read back"

    def read_back(self, saved: Path, plan: dict[str, Any], where: list[Any]) -> str | None:
        exported = self.run("export", saved, "--to", plan["software"]["framework"])
        if exported.returncode != 0:
            return exported.stderr.strip()
        launch = saved.with_name("launch")
        launch.write_text(exported.stdout)
        read = self.run("estimate", "--from", launch, *where, "--json")
        if read.returncode != 0:
            return f"reading exits with {read.returncode}: {read.stderr.strip()}"
        again = json.loads(read.stdout)
        faults = [
            f"{key} {value} became {again[part][key]}"
            for part in ("job", "layout", "software")
            for key, value in plan[part].items()
            if again[part][key] != value
        ]
        faults += [
            f"{key} {plan[key]} became {again[key]}"
            for key in ("step_time_s", "peak_reserved_bytes")
            if not math.isclose(again[key], plan[key], rel_tol=1e-6)
        ]
        return "; ".join(faults + [f"{argument} is unread" for argument in again["launch"]["unread"]]) or None


def with_plan(file: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
    """A plan file for a later plan of its ranking."""
    layout = {key: plan["layout"][key] for key in file["layout"]}
    if layout["recompute"] != "full" or layout["recomputed_per_chunk"] == layout["layers_per_chunk"]:
        layout["recomputed_per_chunk"] = []
    if layout["pp"] == 1:
        layout["layers_per_chunk"] = []
    software = file["software"] | plan["software"]
    return file | {"layout": layout, "software": software, "prediction": {"step_time_s": plan["step_time_s"]}}


PASSES = ("refused", "nothing fits", "read back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/caravan")
    parser.add_argument("--top", type=int, default=5, help="how many plans of each ranking to launch")
    parser.add_argument("--sample", type=int, help="so many jobs, and not all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    jobs = sample(options.sample, options.seed) if options.sample else grid()
    counts: Counter[tuple[str, str]] = Counter()
    with ThreadPoolExecutor(2) as pool:
        for job, outcome in zip(jobs, pool.map(Checker(options.program, options.top).check, jobs), strict=True):
            counts[job.framework or "chosen", outcome if outcome in PASSES else "faulty"] += 1
            if outcome not in PASSES:
                print(*job, outcome, flush=True)
    for (framework, outcome), count in sorted(counts.items()):
        print(f"{framework:12}{outcome:14}{count:5}")
    sys.exit(any(outcome == "faulty" for _, outcome in counts))


if __name__ == "__main__":
    main()
