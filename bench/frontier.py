"""Predictions beside the figures that Piper, X-MoE and X-MoE-4D published for Frontier. None of them is in the fit.

Prints Markdown tables. Every run is priced in bf16 under the deepspeed profile. X-MoE-4D's runs and our own
best plans also get the uneven stages and partial recomputation that X-MoE-4D adds to it.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEAK = 191.5
Plan = dict[str, Any]


def predict(model: Path, flags: str, balanced: bool = False) -> Plan:
    """The best plan among those that the flags leave open."""
    profile = model.with_name("framework.toml")
    # The papers' trainers are forks of DeepSpeed. Without it as a base, no export's limits apply.
    text = (ROOT / "presets/frameworks/deepspeed.toml").read_text()
    profile.write_text(
        text.replace(
            "[rules]\n", '[rules]\nuneven_chunks = true\npartial_recompute = "any"\n' if balanced else "[rules]\n"
        )
    )
    words = [
        "--framework",
        str(profile),
        *f"--cluster frontier --offload none --routing balanced --headroom 0 --top 1 --json {flags}".split(),
    ]
    done = subprocess.run([ROOT / "build/bin/caravan", "plan", model, *words], capture_output=True, check=False)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr.decode())
    plan: Plan = json.loads(done.stdout)["plans"][0]
    return plan


def two_matrix_model(folder: Path, layers: int, hidden: int, experts: int, top_k: int, width: int) -> Path:
    """These papers' models have plain attention and two matrices to an expert. The vocabulary is assumed."""
    path = folder / "model.toml"
    path.write_text(
        f"version = 1\nlayers = {layers}\nhidden = {hidden}\nvocabulary = 50304\nattention.heads = {hidden // 128}\n"
        f"moe = {{ experts = {experts}, top_k = {top_k}, width = {width}, gated = false }}\n"
    )
    return path


def rate(plan: Plan) -> str:
    return f"{plan['mfu'] * PEAK:.1f}" + ("" if plan["fits"] else " (does not fit)")


def layout_of(plan: Plan) -> str:
    layout = plan["layout"]
    partial = 0 < sum(layout["recomputed_per_chunk"]) < sum(layout["layers_per_chunk"])
    degrees = [f"{axis.upper()}{layout[axis]}" for axis in ("tp", "cp", "pp", "ep") if layout[axis] > 1]
    return " ".join([*degrees, f"ZeRO-{layout['zero']}", f"recompute {'some' if partial else layout['recompute']}"])


def table(title: str, headings: str, rows: list[list[object]]) -> None:
    print(f"\n{title}\n\n| {headings} |\n|{'---|' * len(rows[0])}")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def one_layer(folder: Path) -> list[list[object]]:
    published = {
        "mixtral-8x22b": 129.4,
        "mixtral-8x7b": 117.5,
        "llama-4-maverick": 112.4,
        "llama-4-scout": 109.6,
        "deepseek-v3": 84.3,
        "kimi-k2": 81.7,
        "deepseek-v2": 78.3,
    }
    one_sparse_layer = {"num_hidden_layers": 1, "vocab_size": 8, "first_k_dense_replace": 0}
    one_sparse_layer |= {"interleave_moe_layer_step": 1, "num_nextn_predict_layers": 0}
    rows: list[list[object]] = []
    for name, figure in published.items():
        path = folder / "layer.json"
        path.write_text(json.dumps(json.loads((ROOT / f"presets/models/{name}.json").read_text()) | one_sparse_layer))
        plan = predict(path, "--gpus 8 --seq 4096 --global-batch 256 --tp 1 --cp 1 --pp 1 --ep 8 --zero 1")
        rows.append([name, figure, rate(plan)])
    return rows


def weak_scaling(folder: Path) -> list[list[object]]:
    rows: list[list[object]] = []
    for gpus, pp, figure in [(64, 4, 45.15), (128, 4, 40.88), (256, 8, 37.52), (512, 4, 39.38), (1024, 4, 33.04)]:
        model = two_matrix_model(folder, 32, 5120, gpus // 4, 2, 20480)
        flags = f"--gpus {gpus} --seq 4096 --global-batch {4 * gpus} --tp 1 --cp 1 --pp {pp} --ep {gpus // pp} --zero 1"
        rows.append([gpus, f"PP{pp} EP{gpus // pp}", figure, rate(predict(model, flags))])
    return rows


def against_x_moe(folder: Path) -> list[list[object]]:
    runs = [
        ("Small", (28, 2048, 64, 6, 1408), 256, 2048, 1024, "--tp 1 --pp 1 --ep 8", 44.0),
        ("Medium", (28, 5120, 128, 6, 1536), 256, 4096, 1024, "--tp 1 --pp 1 --ep 64", 24.2),
        ("Large", (28, 7168, 256, 8, 2048), 256, 4096, 1024, "--tp 2 --pp 1 --ep 64", 24.1),
        ("4D 173B", (24, 7168, 256, 8, 2048), 288, 4096, 19200, "--tp 1 --pp 12 --ep 8", 0.36 * PEAK),
        ("4D 173B", (24, 7168, 256, 8, 2048), 1152, 4096, 19200, "--tp 1 --pp 12 --ep 8", 0.36 * PEAK),
        ("4D 537B", (60, 7168, 256, 8, 2560), 480, 4096, 19200, "--tp 1 --pp 30 --ep 8", 0.354 * PEAK),
        ("4D 1T", (60, 7168, 512, 8, 2560), 960, 4096, 19200, "--tp 1 --pp 60 --ep 8", 0.248 * PEAK),
    ]
    rows: list[list[object]] = []
    for name, shape, gpus, seq, batch, layout, figure in runs:
        model, job = two_matrix_model(folder, *shape), f"--gpus {gpus} --seq {seq} --global-batch {batch}"
        theirs = predict(model, f"{job} {layout} --cp 1 --zero 1", balanced=name.startswith("4D"))
        ours = predict(model, job, balanced=True)
        gain = f"{theirs['step_time_s'] / ours['step_time_s']:.2f}x"
        rows.append([name, gpus, layout_of(theirs), f"{figure:.1f}", rate(theirs), layout_of(ours), rate(ours), gain])
    return rows


def strong_scaling(folder: Path) -> list[list[object]]:
    model = two_matrix_model(folder, 24, 7168, 256, 8, 2048)
    flags = "--seq 4096 --global-batch 19200 --tp 1 --cp 1 --pp 12 --ep 8 --zero 1"
    return [
        [gpus, seconds, f"{predict(model, f'--gpus {gpus} {flags}', balanced=True)['step_time_s']:.1f}"]
        for gpus, seconds in [(288, 325.7), (2304, 43.1)]
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table("Piper, one layer on one node with EP8:", "Model | Published | Predicted", one_layer(folder))
        table("Piper, weak scaling by expert count:", "GPUs | Layout | Published | Predicted", weak_scaling(folder))
        headings = "Model | GPUs | Their layout | Published | Predicted | Our best plan | Predicted | Predicted gain"
        table("X-MoE and X-MoE-4D:", headings, against_x_moe(folder))
        table("X-MoE-4D 173B, in seconds a step:", "GPUs | Published | Predicted", strong_scaling(folder))


if __name__ == "__main__":
    main()
