"""Counts what one layer asks of a GPU, forward and backward: launches, waits of the host, and memory traffic.

It needs no GPU. The counts come from a dry run on the emulated one, which `scripts/setup --tests` builds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def add_layer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="qwen3-30b-a3b", help="a preset or a config (%(default)s)")
    parser.add_argument("--seq", type=int, default=4096, help="tokens in a sequence (%(default)s)")
    parser.add_argument("--micro-batch", type=int, default=4, help="sequences in a pass (%(default)s)")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--cluster", default="dgx-h100", help="what the planner predicts for (%(default)s)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--json", action="store_true", help="print one object instead of tables")


def run_layer(options: argparse.Namespace, **environment: str) -> dict[str, Any]:
    program = options.build / "bin/gpu-layer"
    if not program.exists():
        sys.exit(f"{program} is missing; scripts/setup --tests builds it")
    words = [program, options.model, options.seq, options.micro_batch, options.precision, options.cluster]
    done = subprocess.run(list(map(str, words)), env=os.environ | environment, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(1)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def count(trace: list[dict[str, Any]], part: str) -> dict[str, Any]:
    begin, end = (i for i, entry in enumerate(trace) if entry["kind"] in ("begin", "end") and entry["name"] == part)
    entries = trace[begin + 1 : end]
    traffic: Counter[str] = Counter()
    for entry in entries:
        if entry["kind"] not in ("gemm", "attention", "wait"):
            traffic[entry["name"]] += entry["bytes"]
    return {
        "launches": sum(entry["launches"] for entry in entries),
        "host_syncs": sum(entry["kind"] == "wait" for entry in entries),
        "traffic_bytes": traffic.total(),
        "library_bytes": sum(entry["bytes"] for entry in entries) - traffic.total(),
        "traffic_bytes_by_kernel": dict(traffic.most_common()),
    }


def budget(options: argparse.Namespace) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as file:
        settings = {"CARAVAN_GPU": "emulated", "CARAVAN_EMULATED_DRY": "1", "CARAVAN_EMULATED_TRACE": file.name}
        parts = run_layer(options, CUDA_VISIBLE_DEVICES="0", **settings)["parts"]
        trace = [json.loads(line) for line in file]
    kept = ("saved_bytes", "predicted_saved_bytes", "predicted_time_s")
    counts = {name: count(trace, name) | {key: part[key] for key in kept} for name, part in parts.items()}
    layer, loss = counts.pop("layer"), counts.pop("loss")
    return layer | {"loss": loss, "blocks": counts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_layer_options(parser)
    options = parser.parse_args()
    if options.precision == "fp32":
        parser.error("fp32 has a GEMM for each expert that gets rows, and a dry run routes none; use bf16")
    result = budget(options)
    if options.json:
        print(json.dumps(result, indent=2))
        return
    print(f"{options.model}, bf16, {options.seq * options.micro_batch:,} tokens, counted on the emulated GPU.")
    print("Traffic is what moves outside GEMMs and attention.\n")
    print(f"{'':18}{'Launches':>9}{'Host waits':>12}{'Traffic':>10}{'Saved':>10}{'Predicted':>11}")
    for name, part in {"layer": result, **result["blocks"], "loss": result["loss"]}.items():
        sizes = f"{part['traffic_bytes'] / 1e9:7.2f} GB"
        if name != "loss":
            sizes += f"{part['saved_bytes'] / 1e6:7.0f} MB{part['predicted_saved_bytes'] / 1e6:8.0f} MB"
        print(f"{name:18}{part['launches']:9}{part['host_syncs']:12}{sizes}")
    print("\nThe layer's traffic, by kernel:")
    for name, size in result["traffic_bytes_by_kernel"].items():
        print(f"  {name:22}{size / 1e6:9.1f} MB")


if __name__ == "__main__":
    main()
