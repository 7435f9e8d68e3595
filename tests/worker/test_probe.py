"""The full probe on one machine. tests/probe/ covers several nodes."""

import resource
import shutil
import signal
import subprocess

import pytest
import tomllib
from driver import answer, command, refusal


@pytest.mark.slow
def test_every_part_is_reported_and_the_storage_is_left_as_it_was(tmp_path):
    storage = tmp_path / "storage"
    storage.mkdir()
    (storage / "shard").write_text("mine")
    found = answer("probe --ranks 3 --storage", storage, "-o", tmp_path / "here.toml")
    assert [(path.name, path.read_text()) for path in storage.iterdir()] == [("shard", "mine")]
    assert (len(found["by_rank"]), len(found["gemm_by_shape"]), len(found["attention_by_seq"])) == (3, 8, 4)
    assert (found["pairs"], found["oversubscription"]) == ([], None)

    # The factors are those of nccl-tests' doc/PERFORMANCE.md.
    factors = {"all_reduce": 4 / 3, "all_gather": 2 / 3, "alltoall": 2 / 3}
    assert [curve["name"] for curve in found["collectives"]] == list(factors)
    for curve in found["collectives"]:
        assert (curve["level"], curve["wrong_values"]) == ("node", 0)
        assert len(curve["points"]) >= 3
        for point in curve["points"]:
            expected = point["size_bytes"] / point["time_s"] * factors[curve["name"]]
            assert point["bus_bytes_per_s"] == pytest.approx(expected)

    text = (tmp_path / "here.toml").read_text()
    written = float(tomllib.loads(text)["storage_bandwidth"].removesuffix(" GB/s")) * 1e9
    assert written == pytest.approx(found["storage"]["read_bytes_per_s"], rel=1e-5)
    marks = {line.split()[0]: line.split("# ")[-1].split(":")[0] for line in text.splitlines() if " = " in line}
    assert {marks[key] for key in ("storage_bandwidth", "fp32", "bandwidth", "memory_bandwidth")} == {"measured"}
    assert {marks[key] for key in ("straggling", "host_link", "point_to_point")} == {"assumed"}


def test_a_write_that_fails_is_named_and_leaves_nothing(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    words = command("probe --quick --ranks 1 --storage", tmp_path)
    done = subprocess.run(words, preexec_fn=limit_files, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1
    assert "cannot write a file: File too large" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_nearly_full_folder_is_refused(tmp_path):
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=8m small "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True, check=False).returncode:
        pytest.skip("a file system cannot be mounted here")
    words = [*mounted, *command("probe --storage", tmp_path)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    assert "has 8.00 MiB free, but needs 64.0 MiB for 2 ranks" in done.stderr


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--storage absent", "is not a folder"),
        ("--precision bf16", "a CPU is probed in fp32"),
        ("--device cuda", "GPU"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_measured(flags, reason, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "-1")
    message = refusal("probe", flags)
    assert reason in message
    assert "Probing" not in message
