"""How near `caravan tune` comes to the fastest layout, when its cluster file overstates the network.

It probes the nodes, makes the file's network ten times too fast, and tunes. Then it times the result in turn with the
best plans of the true file and of the wrong one.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CARAVAN = str(ROOT / "build/bin/caravan")
JOB = ["--seq", "256", "--global-batch", "8"]


def answer(*words: object) -> dict[str, Any]:
    done = subprocess.run([*map(str, words), "--json"], capture_output=True, text=True, check=True)
    found: dict[str, Any] = json.loads(done.stdout)
    return found


def overstated(cluster: str, times: float) -> str:
    pattern = r'(\[links\."network"\].*?bandwidth = ")([\d.e+-]+)'
    text, count = re.subn(pattern, lambda found: f"{found[1]}{float(found[2]) * times}", cluster, count=1, flags=re.S)
    assert count == 1, "the launcher must start ranks on several nodes"
    return text


def flags_of(plan: dict[str, Any], dispatch: str) -> str:
    layout = plan["layout"]
    keys = ["tp", "pp", "vpp", "ep", "etp", "micro_batch", "zero", "recompute", "schedule"]
    flags = [f"--{key.replace('_', '-')} {layout[key]}" for key in keys]
    for key in ["layers_per_chunk"] * (layout["pp"] > 1) + ["recomputed_per_chunk"] * (layout["recompute"] == "full"):
        flags.append(f"--{key.replace('_', '-')} {','.join(map(str, layout[key]))}")
    return " ".join(flags + [f"--dispatch {dispatch}"] * (layout["ep"] * layout["etp"] > 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launcher", required=True, help="starts a command on every rank of several nodes")
    parser.add_argument("--config", type=Path, default=ROOT / "bench/fine.json")
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--rivals", type=int, default=6, help="of the true file")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    launcher = shlex.split(options.launcher)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        true, wrong = folder / "true.toml", folder / "wrong.toml"
        subprocess.run([*launcher, CARAVAN, "probe", "-o", true], capture_output=True, check=True)
        wrong.write_text(overstated(true.read_text(), 10))
        ranks = re.findall(r"^gpus = (\d+)", true.read_text(), re.M)[0]
        job = [options.config, *JOB, "--gpus", ranks]
        tuning = ["--trials", options.trials, "--out", folder / "tuned", "--launcher", options.launcher]
        tuned = answer(CARAVAN, "tune", *job, "--cluster", wrong, *tuning)
        for trial in tuned["trials"]:
            print("trial {number}: predicted {predicted_s:.3f} s, took {step_time_s:.3f} s: {flags}".format(**trial))
        print(*tuned["learnt"]["findings"], sep="\n")

        ours = flags_of(tuned["plan"], tuned["plan"]["software"]["dispatch"])
        rivals = [ours]
        for cluster, top in ((true, options.rivals), (wrong, 1)):
            rivals += [
                flags_of(plan, "dedup")
                for plan in answer(CARAVAN, "plan", *job, "--cluster", cluster, "--top", top)["plans"]
            ]
        times: dict[str, list[float]] = {flags: [] for flags in rivals}
        for _ in range(options.rounds):
            for flags, measured in times.items():
                with tempfile.TemporaryDirectory(dir=folder) as out:
                    train = [CARAVAN, "train", options.config, *JOB, "--cluster", true, "--out", out, *flags.split()]
                    train += ["--data", folder / "tuned/random-words.jsonl", "--steps", "10", "--checkpoint-every", "0"]
                    subprocess.run([*launcher, *train], capture_output=True, check=True)
                    measured.append(answer(CARAVAN, "diagnose", out)["measured"]["step_time_s"])
    medians = {flags: statistics.median(measured) for flags, measured in times.items()}
    for flags, time in sorted(medians.items(), key=lambda pair: pair[1]):
        mark = "tuned" if flags == ours else "untuned" if flags == rivals[-1] else ""
        print(f"{time:.3f} s  {time / min(medians.values()):.3f}x  {mark:8}{flags}")


if __name__ == "__main__":
    main()
