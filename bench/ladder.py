"""Fits a scaling law to a ladder of small CPU runs, and predicts a run with four times the compute of the largest.

    .venv/bin/python bench/ladder.py FOLDER

The data is the source of Python's standard library, as bytes, and no run repeats any. It takes about ten minutes of CPU
time. Runs that are in FOLDER already are kept.
"""

import json
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CARAVAN = Path(__file__).resolve().parent.parent / "build/bin/caravan"
SEQ, BATCH = 64, 16
#: Hidden sizes, and steps.
RUNGS = [(hidden, steps) for hidden in (32, 48, 64) for steps in (600, 1200, 2400)]
JOB = ["--cluster", "dgx-h100", "--gpus", "1", "--global-batch", str(BATCH)]


def caravan(*words: object) -> Any:
    return json.loads(subprocess.run([CARAVAN, *map(str, words), "--json"], check=True, stdout=subprocess.PIPE).stdout)


def train(config: dict[str, Any], steps: int, text: Path, out: Path) -> float:
    """The validation loss at its end."""
    file = text.with_name(f"{out.name}.json")
    file.write_text(json.dumps(config))
    flags = f"--seq {SEQ} --global-batch {BATCH} --steps {steps} --lr 5e-3"
    flags += f" --threads 1 --validation 0.004 --eval-every {steps}"
    subprocess.run(
        [CARAVAN, "train", file, "--data", text, "--out", out, *flags.split()], check=True, capture_output=True
    )
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return float(lines[-1]["validation_loss"])


def config_of(hidden: int) -> dict[str, Any]:
    heads = {"num_attention_heads": hidden // 16, "num_key_value_heads": hidden // 16, "head_dim": 16}
    sizes = {"hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": 2, "vocab_size": 256}
    return {"model_type": "qwen3", "tie_word_embeddings": True, "rope_theta": 1e6} | heads | sizes


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(file for file in library.rglob("*.py") if "site-packages" not in file.parts)
    (text := folder / "text.txt").write_text(
        "".join(file.read_text(errors="ignore") for file in files).replace("\0", "")
    )
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(train, config_of(h), steps, text, folder / f"ladder/{h}x{steps}") for h, steps in RUNGS[::-1]
        ]
        print("Losses:", *(f"{run.result():.3f}" for run in runs[::-1]))
    hidden, steps = RUNGS[-1]
    largest = 6 * caravan("model", folder / f"{hidden}x{steps}.json")["parameters"] * steps * SEQ * BATCH
    answer = caravan("size", "--law", folder / "ladder", "--flops", 4 * largest, *JOB)
    chosen = answer["options"][0]
    print(f"{answer['law']['source']}\nIt chooses {chosen['parameters']:,} parameters and {chosen['tokens']:,} tokens")
    measured = train(chosen["config"], chosen["tokens"] // (SEQ * BATCH), text, folder / "chosen")
    low, high = chosen["loss_range"]
    error = chosen["loss"] / measured - 1
    print(f"Predicted {chosen['loss']:.3f} ({low:.3f} to {high:.3f}), measured {measured:.3f}: {error:+.1%}")


if __name__ == "__main__":
    main()
