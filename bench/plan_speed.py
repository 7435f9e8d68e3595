"""CPU time and memory of whole commands, beside those of starting the program. The best of five runs counts."""

import os
import subprocess
from pathlib import Path

CARAVAN = Path(__file__).resolve().parent.parent / "build/bin/caravan"
COMMANDS = [
    "--version",
    "estimate deepseek-v3 --cluster dgx-h800 --gpus 2048 --global-batch 15360 --pp 32 --ep 64 --zero 1",
    "plan gpt3-175b --cluster dgx-a100-80g --gpus 4096 --seq 2048 --global-batch 2048",
    "plan deepseek-v3 --cluster dgx-h800 --gpus 2048 --seq 4096 --global-batch 15360",
    "plan deepseek-v3 --cluster dgx-h100 --gpus 131072 --seq 4096 --global-batch 32768",
]


def measure(words: list[str]) -> tuple[float, float]:
    with subprocess.Popen([str(CARAVAN), *words], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError(f"caravan {' '.join(words)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    for command in COMMANDS:
        for framework in [""] if command.startswith("--") else ["", " --framework megatron", " --framework generic"]:
            seconds, mebibytes = min(measure((command + framework).split()) for _ in range(5))
            print(f"{seconds:6.3f} s {mebibytes:4.0f} MiB  caravan {command}{framework}", flush=True)


if __name__ == "__main__":
    main()
