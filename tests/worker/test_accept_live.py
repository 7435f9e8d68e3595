"""`accept` without --evidence. Speeds on a shared machine may fail a check, so no test relies on acceptance."""

import json
import os
import shutil
import subprocess

import pytest
from driver import answer, command, refusal, run

EXACT = ["memory_pattern", "gemm_checksum", "gemm_agreement", "training_loss", "checkpoint_restore"]


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


@pytest.fixture
def accept(tmp_path, any_cpu, monkeypatch):
    """The words of a quick run, which must leave no folder of its own behind."""
    storage = tmp_path / "storage"
    storage.mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield ["accept --threads 1 --memory-test 2MiB --cluster", any_cpu, "--storage", storage]
    assert not list(storage.iterdir())
    assert not list(tmp_path.glob("caravan-accept-*"))


@pytest.mark.slow
def test_sound_ranks_pass_what_is_exact_and_recover_from_a_kill(accept):
    checks = by_name(answer(*accept, "--ranks 2 --drill", code=(0, 1)))
    assert {checks[name]["status"] for name in [*EXACT, "recovery_time"]} == {"pass"}
    assert checks["recovery_time"]["measured"] > 0
    for name in ("step_time", "scaling_efficiency"):
        assert checks[name]["status"] in ("pass", "warn")
        assert min(checks[name]["measured"], checks[name]["expected"]) > 0
    assert {check["layer"] for check in checks.values()} == {"hardware", "network", "storage", "training"}


def test_flipped_bits_name_their_ranks_even_of_two(accept):
    checks = by_name(answer(*accept, "--ranks 2 --inject gemm:1 memory:0", code=1))
    for name, guilty in (("gemm_checksum", 1), ("gemm_agreement", 1), ("memory_pattern", 0)):
        assert (checks[name]["status"], checks[name]["measured"]) == ("fail", 1)
        assert f"rank {guilty} on" in checks[name]["detail"]
        assert f"rank {1 - guilty} on" not in checks[name]["detail"]
    assert f"1 word wrongly, first at byte {2**20} in bits 0x1" in checks["memory_pattern"]["detail"]


def test_a_burn_in_keeps_a_fault_of_its_first_round_and_one_rank_skips_comparisons(accept):
    done = run(*accept, "--ranks 1 --burn-in 1ms --inject gemm:0 --json", code=1)
    result = json.loads(done.stdout)
    checks = by_name(result)
    assert "Round 2" in done.stderr
    assert [check["name"] for check in result["checks"]].count("gemm_checksum") == 1
    assert checks["gemm_checksum"]["status"] == "fail"
    assert "round 1" in checks["gemm_checksum"]["detail"]
    assert checks["gemm_agreement"]["status"] == checks["scaling_efficiency"]["status"] == "skipped"


@pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no mpirun")
def test_under_mpirun_the_drill_is_skipped_and_a_spec_can_set_a_limit(accept, tmp_path):
    spec = tmp_path / "spec.toml"
    spec.write_text('version = 1\nceilings.step_time = "1us"\n')
    settings = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_btl": "self,vader"}
    settings |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_oob_tcp_if_include": "lo"}
    words = ["mpirun", "-n", "2", *command(*accept, "--drill --json --spec", spec)]
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 1, done.stderr
    checks = by_name(json.loads(done.stdout))
    assert checks["step_time"]["status"] == "fail"
    assert checks["recovery_time"]["status"] == "skipped"
    assert "inside mpirun" in checks["recovery_time"]["detail"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--inject gemm", "gemm:RANK"),
        ("--inject gemn:0", "gemm"),
        ("--ranks 2 --inject memory:2", "the last rank is 1"),
        ("--memory-test 10", "at least 1MiB"),
        ("--burn-in soon", "--burn-in"),
        ("--storage /no/such/folder", "/no/such/folder"),
    ],
)
def test_bad_flags_are_refused(flags, reason):
    assert reason in refusal("accept", flags)
