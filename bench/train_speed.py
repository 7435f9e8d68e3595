"""Training speed in fp32: Caravan against PyTorch with transformers, in alternating runs.

Each run takes four steps of 4 sequences of 512 bytes and counts its best; each side counts its best run.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from training import ROOT, train

SEQ, BATCH, STEPS = 512, 4, 4

Figures = dict[str, float]


def train_with_pytorch(options: argparse.Namespace) -> Figures:
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    config = transformers.AutoConfig.for_model(**json.loads(options.config.read_text()))
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm")
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if options.compile:
        model.compile()
    data = options.text.read_bytes()
    times = []
    for step in range(STEPS):
        start = time.perf_counter()
        batch = torch.tensor(list(data[step * BATCH * SEQ :][: BATCH * SEQ])).view(BATCH, SEQ)
        model(input_ids=batch, labels=batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        adamw.step()
        adamw.zero_grad()
        times.append(time.perf_counter() - start)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"tokens_per_s": BATCH * SEQ / min(times), "peak_memory_bytes": peak}


def run_peer(options: argparse.Namespace) -> Figures:
    command = [options.peer, options.config, options.text] if options.peer else [*sys.argv, "--as-peer"]
    done = subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.PIPE, text=True)
    figures: Figures = json.loads(done.stdout)
    return figures


def run_caravan(options: argparse.Namespace) -> Figures:
    flags = f"--steps {STEPS} --seq {SEQ} --global-batch {BATCH} --lr 1e-4 --warmup 0 --no-shuffle"
    steps = train(options.config, options.text, f"{flags} --threads {options.threads}").steps
    return {key: max(step[key] for step in steps) for key in ("tokens_per_s", "peak_memory_bytes", "mfu")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=ROOT / "bench/fine.json")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE")
    parser.add_argument("--peer", type=Path, help="another script: takes CONFIG TEXT and prints the figures as JSON")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="run PyTorch under torch.compile")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(train_with_pytorch(options)))
        return

    runs: dict[str, list[Figures]] = {"PyTorch": [], "Caravan": []}
    for _ in range(options.runs):
        runs["PyTorch"].append(run_peer(options))
        runs["Caravan"].append(run_caravan(options))
    best = {name: max(figures, key=lambda run: run["tokens_per_s"]) for name, figures in runs.items()}
    for name, run in best.items():
        every = ", ".join(f"{each['tokens_per_s']:.0f}" for each in runs[name])
        print(f"{name}: {run['tokens_per_s']:.0f} tokens/s ({every}), {run['peak_memory_bytes'] / 2**30:.2f} GiB")
    speed, memory = (best["Caravan"][key] / best["PyTorch"][key] for key in ("tokens_per_s", "peak_memory_bytes"))
    print(f"Caravan over PyTorch, measured: {speed:.2f}x the speed in {memory:.2f}x the memory")
    print(f"Caravan's step runs at {best['Caravan']['mfu']:.0%} of the rate of its fastest GEMM on this machine")


if __name__ == "__main__":
    main()
