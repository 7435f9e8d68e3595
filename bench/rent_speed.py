"""CPU time and memory of `rent` on the built-in offers, a folder of SkyPilot catalogs, and 100,000 rows made from them.

python bench/rent_speed.py CATALOGS
"""

import csv
import itertools
import sys
import tempfile
from pathlib import Path

from plan_speed import measure

ROWS = 100_000
JOB = "rent qwen3-8b --tokens 10B --seq 4096 --global-batch 512 --json"


def inflate(catalogs: Path, folder: Path) -> None:
    """Repeats each catalog in made-up regions, so that every row is another offer."""
    tables = {path.parent.name: list(csv.reader(path.read_text().splitlines())) for path in catalogs.glob("*/vms.csv")}
    copies = -(-ROWS // sum(len(table) - 1 for table in tables.values()))
    for provider, (header, *rows) in tables.items():
        places = {i for i, name in enumerate(header) if name in ("Region", "AvailabilityZone")}
        (folder / provider).mkdir()
        with (folder / provider / "vms.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            for copy, row in itertools.product(range(copies), rows):
                # Azure's rows can have a field too many, which shifts the region.
                shift = len(row) - len(header)
                writer.writerow(
                    f"r{copy}-{cell}" if cell and i - shift in places else cell for i, cell in enumerate(row)
                )


def main() -> None:
    catalogs = Path(sys.argv[1])
    for job in ("deepseek-v3", f"qwen3-coder-480b-a35b --deadline 30d --offers {catalogs}"):
        seconds, mebibytes = measure(f"rent {job} --tokens 1T --global-batch 4096 --json".split())
        print(f"{seconds:6.2f} s {mebibytes:4.0f} MiB  {job}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        inflate(catalogs, Path(folder))
        for name, offers in (("the catalogs", str(catalogs)), (f"{ROWS:,} rows", folder)):
            for limit in ("", " --deadline 1d"):
                seconds, mebibytes = measure([*(JOB + limit).split(), "--offers", offers])
                print(f"{seconds:6.2f} s {mebibytes:4.0f} MiB  {name}{limit}", flush=True)


if __name__ == "__main__":
    main()
