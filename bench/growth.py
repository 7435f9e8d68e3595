"""CPU time of a save, of `balance` and of `plan`, each at one size and at ten times that. The best of three counts."""

import argparse
import json
import random
import resource
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CARAVAN = ROOT / "build/bin/caravan"
SAVES = 5


def cpu_time(*words: object) -> tuple[float, str]:
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run([CARAVAN, *map(str, words)], capture_output=True, text=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times), done.stdout


def changed_preset(folder: Path, name: str, **keys: int) -> Path:
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(subprocess.check_output([CARAVAN, "presets", name])) | keys))
    return path


def save(folder: Path, scale: int) -> tuple[float, str]:
    """A run that saves after each step, less one that never does."""
    layers, experts = 4 * scale, 128
    sizes = {"hidden_size": 16, "head_dim": 4, "moe_intermediate_size": 4}
    model = changed_preset(folder, "tiny-moe", num_hidden_layers=layers, num_experts=experts, **sizes)
    flags = f"--steps {SAVES} --seq 8 --global-batch 1 --pp 1 --threads 1 --device cpu --fresh --checkpoint-every"
    words = ["train", model, "--data", ROOT / "LICENSE", "--out", folder / f"run-{scale}", *flags.split()]
    seconds = (cpu_time(*words, 1)[0] - cpu_time(*words, 0)[0]) / SAVES
    return seconds, f"{9 * layers * experts:,} tensors of experts"


def balance(folder: Path, scale: int, *, more_ranks: bool) -> tuple[float, str]:
    experts, ranks = 256 * scale, 32 * (scale if more_ranks else 1)
    draw = random.Random(0).lognormvariate
    rows = (f"{layer},{expert},{draw(7, 1):.0f}\n" for layer in range(58) for expert in range(experts))
    (folder / "loads.csv").write_text("layer,expert,tokens\n" + "".join(rows))
    seconds, answer = cpu_time("balance", folder / "loads.csv", "--ep", ranks, "--spare-slots", 1, "--json")
    layers = json.loads(answer)["layers"]
    imbalance = sum(layer["imbalance_after"] for layer in layers) / len(layers)
    moves = sum(layer["experts_moved"] for layer in layers)
    return seconds, f"{experts:,} experts on {ranks} ranks, mean imbalance {imbalance:.4f} after {moves:,} moves"


def plan(folder: Path, scale: int, *, layers: int) -> tuple[float, str]:
    layers = min(layers * scale, 2048)
    model = changed_preset(folder, "deepseek-v3", num_hidden_layers=layers)
    seconds, answer = cpu_time("plan", model, "--cluster", "dgx-h100", "--gpus", 2048, "--json")
    return seconds, f"{layers:,} layers, best step {json.loads(answer)['plans'][0]['step_time_s']:.3f} s"


WORK: dict[str, list[Callable[[Path, int], tuple[float, str]]]] = {
    "save": [save],
    "balance": [partial(balance, more_ranks=False), partial(balance, more_ranks=True)],
    "plan": [partial(plan, layers=61), partial(plan, layers=205)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORK)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        for name in [only] if only else WORK:
            for measure in WORK[name]:
                small, large = (measure(Path(folder), scale) for scale in (1, 10))
                print(f"{name}: {large[0] / small[0]:.1f} times")
                for seconds, what in (small, large):
                    print(f"  {seconds:7.3f} s  {what}", flush=True)


if __name__ == "__main__":
    main()
