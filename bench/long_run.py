"""What a long run costs: the share of its time that saving takes, and the growth of its memory.

long_run.py stall     bench/coarse.json, saved once a minute
long_run.py memory    tiny-moe for 2,000 steps, with saves and evaluations
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from training import ROOT


def train(model: Path | str, flags: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Returns the steps, and the saves without the one that ends the run."""
    with tempfile.TemporaryDirectory() as out:
        words = [ROOT / "build/bin/caravan", "train", model, "--data", ROOT / "LICENSE", "--out", out]
        words += ["--device", "cpu", *flags.split()]
        subprocess.run(list(map(str, words)), stdout=subprocess.DEVNULL, check=True)
        steps, saves = (
            [json.loads(line) for line in Path(out, name).read_text().splitlines()]
            for name in ("metrics.jsonl", "saves.jsonl")
        )
    return steps, saves[:-1]


def stall(flags: str) -> bool:
    steps, saves = train(ROOT / "bench/coarse.json", f"--seq 256 --global-batch 4 --checkpoint-every 1min {flags}")
    if not saves:
        raise SystemExit("the run was shorter than a minute; give it more --steps")
    held = statistics.fmean(save["stall_s"] for save in saves)
    writing = statistics.fmean(save["write_time_s"] for save in saves)
    # The writer shares the cores, so the steps beside it are slower too.
    usual = statistics.median(step["step_time_s"] for step in steps)
    slowed = 0.0
    for save in saves:
        elapsed = 0.0
        for step in steps[save["step"] :]:
            if elapsed >= save["write_time_s"]:
                break
            elapsed += step["step_time_s"]
            slowed += (step["step_time_s"] - usual) / len(saves)
    print(f"{len(saves)} saves. Each stalled for {held:.2f} s, {held / 60:.1%} of a minute, and took {writing:.1f} s")
    print(f"With the steps that ran slower meanwhile, each cost {held + slowed:.2f} s, {(held + slowed) / 60:.1%}")
    return held / 60 < 0.05


def memory(flags: str) -> bool:
    job = "--steps 2000 --seq 32 --global-batch 4 --checkpoint-every 50 --validation 0.1 --eval-every 50"
    steps, _ = train("tiny-moe", f"{job} {flags}")
    peaks = {step["step"]: step["peak_memory_bytes"] / 2**20 for step in steps}
    print("Peak resident MiB:", ", ".join(f"{peaks[step]:.1f} at step {step}" for step in (200, 500, 1000, 1500, 2000)))
    return bool(peaks[2000] < 1.02 * peaks[500])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["stall", "memory"])
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="for `caravan train`")
    options = parser.parse_args()
    flags = " ".join(options.flags)
    if not (
        stall(flags if "--steps" in flags else f"--steps 400 {flags}") if options.what == "stall" else memory(flags)
    ):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
