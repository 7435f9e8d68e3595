"""The limits of the readers of prices, sites, accounts and traces."""

import resource
import subprocess

import pytest
from driver import CARAVAN, ROOT, command, refusal

OWN = ("own", ROOT / "examples/own/h100-1024.toml", "--sacct-gpus 10 --sacct")
RUN = "estimate tiny-moe --cluster dgx-h100 --gpus 8 --tokens 1B"
CATALOG = "InstanceType,AcceleratorName,AcceleratorCount,Price\n"
TOO_MUCH = {
    "columns": (["offers"], lambda: "gpu," + "price," * 1000, "more than 1,000 cells"),
    "cell": (["offers"], lambda: "gpu,price " + "x " * 5000, "more than 10,000 bytes"),
    "rows": (["offers"], lambda: "gpu,price\n" + "x\n" * 500_000, "more than 500,000 rows"),
    "commitment": (["offers"], lambda: f"gpu,term,price\nH200,{'9' * 305} years,2", "more than 100 years"),
    "hosts": (["offers"], lambda: CATALOG + "n1-big,,,1\n" * 501, "more than 500 hosts"),
    "quotes": (["own"], lambda: "version = 1\n" + "[[quote]]\n" * 65, "at most 64"),
    "nested site": (["own"], lambda: "version = 1\nname = " + "[\n" * 100_000, "nest"),
    "titles": (OWN, lambda: "title\n" * 1001 + "JobID|State|Start|Elapsed|AllocTRES", "first 1000 lines"),
    "fields": (OWN, lambda: "JobID|State" + "|x" * 999, "more than 1000 columns"),
    "nested faults": ([RUN, "--fault-trace-nodes 1 --fault-trace"], lambda: "[" * 1_000_000, "nested"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_too_much_is_refused(tmp_path, kind):
    words, text, cause = TOO_MUCH[kind]
    (tmp_path / "input").write_text(text())
    assert cause in refusal(*words, tmp_path / "input")


@pytest.mark.parametrize(
    "words", ["offers", "own", f"{RUN} --spot-trace", f"{RUN} --fault-trace-nodes 1 --fault-trace"]
)
def test_an_endless_file_is_refused_in_a_gibibyte(words):
    if b"__asan_init" in CARAVAN.read_bytes():
        pytest.skip("AddressSanitizer reserves terabytes of addresses")
    done = subprocess.run(
        command(words, "/dev/zero"),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert (done.returncode, "limit" in done.stderr) == (2, True), done.stderr
