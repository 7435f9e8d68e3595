"""Plans one job on several clusters and sizes, and prints what the run would take on each.

    python examples/sweep.py [TABLE.csv]

It needs pandas. The prices are made up.
"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

import caravan

USD_PER_GPU_HOUR = {"dgx-a100-80g": 1.4, "dgx-h100": 2.5, "dgx-b200": 4.5}
SIZES = (16, 32, 64)


def best_plan(job: tuple[str, int]) -> caravan.Plan:
    cluster, gpus = job
    plans = caravan.plan(
        "qwen3-30b-a3b",
        cluster=cluster,
        gpus=gpus,
        global_batch=256,
        framework="megatron",
        tokens="100B",
        gpu_price=USD_PER_GPU_HOUR[cluster],
        top=1,
    )
    return plans[0]


def main() -> None:
    with ThreadPoolExecutor() as threads:
        plans = list(threads.map(best_plan, itertools.product(USD_PER_GPU_HOUR, SIZES)))

    table = pd.DataFrame(plans).query("fits").sort_values("cost_usd")
    table["days"] = table["duration_s"] / 86400
    shown = table[["cluster", "gpus", "tp", "pp", "ep", "step_time_s", "mfu", "days", "cost_usd"]]
    print(shown.round(2).to_string(index=False))
    if len(sys.argv) > 1:
        table.to_csv(sys.argv[1], index=False)

    print("\nThe launch of the cheapest:\n")
    print(caravan.export(plans[table.index[0]], to="megatron"))


if __name__ == "__main__":
    main()
