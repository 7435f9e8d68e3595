"""Runs `caravan train` for the benchmarks."""

import json
import shlex
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Run:
    steps: list[dict[str, float]]
    summary: dict[str, Any]
    announcement: str

    @property
    def step_time(self) -> float:
        return statistics.median(step["step_time_s"] for step in self.steps[1:])


def train(model: Path, text: Path, flags: str, launcher: str = "") -> Run:
    with tempfile.TemporaryDirectory() as out:
        command = [ROOT / "build/bin/caravan", "train", model, "--data", text, "--out", out, "--json"]
        command += ["--device", "cpu", "--checkpoint-every", "0", *flags.split()]
        done = subprocess.run([*shlex.split(launcher), *map(str, command)], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        steps = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    announcement = next(line for line in done.stderr.splitlines() if "; predicted" in line)
    return Run(steps, json.loads(done.stdout), announcement.partition("; predicted")[0])
