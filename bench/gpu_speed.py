"""Training speed on one GPU, in bf16.

`layer` times each operation of one layer. `train` trains the model, cut to the layers that fit, beside transformers
with grouped_mm and fused AdamW, eager and compiled. The peer keeps no fp32 master weights, which favours it. Tokens
are random, and so load the experts about evenly. Each side counts its median step after the first two.
"""

import argparse
import contextlib
import json
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_budget import ROOT, add_layer_options, run_layer

WARM_UP = 2


def time_layer(options: argparse.Namespace, result: dict[str, Any]) -> None:
    result |= run_layer(options)
    for name in ("layer", "loss"):
        part = result["parts"][name]
        say(f"\nThe {name} on {result['gpu']}: {milliseconds(part['time_s'])} measured,", end="")
        say(f" {milliseconds(part['predicted_time_s'])} predicted for {options.cluster}")
        for operation in part["operations"]:
            say(f"  {milliseconds(operation['time_s']):>10}  {operation['name']}")


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3f} ms"


def caravan(options: argparse.Namespace, *words: object) -> subprocess.CompletedProcess[bytes]:
    job = ["--seq", options.seq, "--global-batch", options.global_batch, "--micro-batch", options.micro_batch]
    command = [options.build / "bin/caravan", *words, *job, "--precision", options.precision, "--json"]
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=False)


def cut_to_fit(options: argparse.Namespace, path: Path) -> dict[str, Any]:
    """Writes the config with the most layers that leave a tenth of the memory free, and returns its plan."""
    preset = ROOT / f"presets/models/{options.model}.json"
    config = json.loads((preset if preset.exists() else Path(options.model)).read_text())
    for layers in range(config["num_hidden_layers"], 0, -1):
        path.write_text(json.dumps(config | {"num_hidden_layers": layers}))
        done = caravan(options, "estimate", path, "--cluster", options.cluster, "--gpus", 1, "--framework", "caravan")
        plan: dict[str, Any] = json.loads(done.stdout)
        if plan["headroom_bytes"] > 0.1 * plan["peak_reserved_bytes"]:
            return plan | {"layers": layers, "vocabulary": config["vocab_size"]}
    sys.exit(f"not one layer of {options.model} fits on a GPU of {options.cluster}")


def write_shard(prefix: Path, ids: list[int]) -> None:
    """One document of int32, in Megatron's format."""
    prefix.with_suffix(".idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 4, 1, 2, len(ids), 0, 0, 1))
    prefix.with_suffix(".bin").write_bytes(array("i", ids).tobytes())


def train_with_pytorch(options: argparse.Namespace, config: Path, ids: list[int]) -> Iterator[tuple[str, float]]:
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**json.loads(config.read_text())),
            experts_implementation="grouped_mm",
            dtype=torch.bfloat16 if options.precision == "bf16" else torch.float32,
        )
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    steps = torch.tensor(ids, device=device).view(-1, options.global_batch, options.seq)[: options.steps]

    def time_step(step: Any, micro_batch: int) -> float:
        start = time.perf_counter()
        adamw.zero_grad()
        for batch in step.split(micro_batch):
            loss = model(input_ids=batch, labels=batch, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        adamw.step()
        loss.item()  # waits for the update too
        return time.perf_counter() - start

    for name in ("eager", "compiled"):
        for micro_batch in range(options.micro_batch, 0, -1):
            if options.global_batch % micro_batch == 0:
                with contextlib.suppress(torch.OutOfMemoryError):
                    times = [time_step(step, micro_batch) for step in steps]
                    yield f"{name}, micro-batch {micro_batch}", statistics.median(times[WARM_UP:])
                    break
        if device == "cpu":
            return
        # A layer at a time, so that one compilation serves them all.
        for layer in model.model.layers:
            layer.compile()
        model.loss_function = torch.compile(model.loss_function)


def time_training(options: argparse.Namespace, folder: Path, result: dict[str, Any]) -> None:
    config, shard, out = folder / "config.json", folder / "tokens.bin", folder / "out"
    plan = cut_to_fit(options, config)
    tokens = options.seq * options.global_batch
    ids = random.Random(0).choices(range(plan["vocabulary"]), k=tokens * (options.steps + 1))
    write_shard(shard, ids)
    recipe = f"--steps {options.steps} --lr 1e-4 --warmup 0 --no-shuffle --checkpoint-every 0 --device cuda".split()
    if caravan(
        options, "train", config, "--data", shard, "--out", out, "--cluster", options.cluster, *recipe
    ).returncode:
        sys.exit(1)
    steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    ours = {key: statistics.median(step[key] for step in steps[WARM_UP:]) for key in ("step_time_s", "mfu")}
    result |= ours | {"layers": plan["layers"], "predicted_step_time_s": plan["step_time_s"], "peer_step_time_s": {}}
    result |= {"peak_memory_bytes": steps[-1]["peak_memory_bytes"], "losses": [step["loss"] for step in steps]}
    say(f"\n{options.model} with {plan['layers']} layers; MFU and the prediction are for {options.cluster}.")
    say(f"Caravan: {tokens / ours['step_time_s']:.0f} tokens/s, {ours['mfu']:.1%} MFU,", end="")
    say(f" {ours['step_time_s'] / plan['step_time_s']:.2f}x the predicted time")
    for name, seconds in train_with_pytorch(options, config, ids):
        result["peer_step_time_s"][name] = seconds
        say(f"transformers, {name}: {tokens / seconds:.0f} tokens/s;", end="")
        say(f" Caravan is {seconds / ours['step_time_s']:.2f}x as fast, measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layer", "train"])
    add_layer_options(parser)
    parser.add_argument("--global-batch", type=int, default=16, help="sequences in a step (%(default)s)")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    if options.steps <= WARM_UP:
        parser.error(f"--steps must be more than {WARM_UP}")
    result: dict[str, Any] = {}
    try:
        with tempfile.TemporaryDirectory() as folder:
            time_layer(options, result) if options.what == "layer" else time_training(options, Path(folder), result)
    finally:
        # What was measured before a failure or an interrupt is kept.
        if options.json:
            print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
