"""Ranks that die or freeze, signals, and files that change under a run."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from driver import command, read_lines, run
from jobs import ENDLESS, SHORT, TEXT, running_job, state, wait_until

TWO_RANKS = "--ranks 2 --ep 2"


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [(signal.SIGKILL, "", " died of signal 9"), (signal.SIGSTOP, "--timeout 5s", "no answer within 5")],
)
def test_a_rank_that_dies_or_freezes_ends_the_job(train, tmp_path, fault, flags, message):
    with running_job(train("tiny-moe", ENDLESS, TWO_RANKS, flags), tmp_path / "out/metrics.jsonl") as (job, ranks):
        os.kill(ranks[1], fault)
        assert message in job.communicate(timeout=120)[1]
        assert job.returncode == 1


def test_ranks_do_not_outlive_the_command(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS, TWO_RANKS), tmp_path / "out/metrics.jsonl") as (job, ranks):
        assert len(ranks) == 2
        job.kill()


@pytest.mark.parametrize(("call", "stage"), [("MPI_Init_thread", "start"), ("MPI_Finalize", "finish")])
def test_a_rank_frozen_inside_mpi_ends_the_job(train, tmp_path, monkeypatch, call, stage):
    source = f"""
        #include <signal.h>
        #include <stdlib.h>
        int P{call}(void*, void*, int, void*);
        int {call}(void* a, void* b, int c, void* d) {{
            if (atoi(getenv("OMPI_COMM_WORLD_RANK")) == 1) raise(SIGSTOP);
            return P{call}(a, b, c, d);
        }}"""
    library = tmp_path / "freeze.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    assert f"all ranks to {stage}" in run(*train("tiny-moe", SHORT, TWO_RANKS, "--timeout 5s"), code=1).stderr


def test_a_fault_of_mpi_itself_is_not_silent(train, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_pml", "absent")
    assert "the job failed" in run(*train("tiny-moe", SHORT, TWO_RANKS), code=1).stderr


def test_time_spent_suspended_does_not_count(train, tmp_path):
    metrics = tmp_path / "out/metrics.jsonl"
    with running_job(train("tiny-moe", ENDLESS, TWO_RANKS, "--timeout 5s"), metrics) as (job, ranks):
        # The first rank is suspended in the middle of a wait, and wakes before its peer.
        for rank, fault, pause in [(1, signal.SIGSTOP, 0.5), (0, signal.SIGSTOP, 5), (0, signal.SIGCONT, 0.5)]:
            os.kill(ranks[rank], fault)
            time.sleep(pause)
        size = metrics.stat().st_size
        os.kill(ranks[1], signal.SIGCONT)
        wait_until(lambda: job.poll() is not None or metrics.stat().st_size > size + 1000)
        assert job.poll() is None
        job.terminate()
        job.wait()


def test_ctrl_z_suspends_the_ranks(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS, TWO_RANKS), tmp_path / "out/metrics.jsonl") as (job, ranks):
        os.killpg(job.pid, signal.SIGTSTP)
        wait_until(lambda: all(state(pid) == "T" for pid in [job.pid, *ranks]))
        os.killpg(job.pid, signal.SIGCONT)
        wait_until(lambda: all(state(pid) != "T" for pid in ranks))
        job.terminate()
        job.wait()


@pytest.mark.parametrize("flags", ["", TWO_RANKS])
@pytest.mark.parametrize(
    ("interruption", "code"),
    [(signal.SIGINT, -signal.SIGINT), (signal.SIGHUP, 143)],
)
def test_an_interruption_saves_and_leaves_nothing_else(train, tmp_path, monkeypatch, flags, interruption, code):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with running_job(train("tiny-moe", ENDLESS, flags), tmp_path / "out/metrics.jsonl") as (job, ranks):
        mapped = [Path(word) for rank in ranks for word in Path(f"/proc/{rank}/maps").read_text().split()]
        os.killpg(job.pid, interruption)
        errors = job.communicate(timeout=120)[1]
        assert errors.count("the same command resumes it") == errors.count("the run was") == 1
        assert job.returncode == code
        assert not any(scratch.iterdir())
        assert not any(path.exists() for path in mapped if path.is_relative_to("/dev/shm"))
    last = read_lines(tmp_path / "out/metrics.jsonl")[-1]["step"]
    assert (tmp_path / f"out/checkpoints/step-{last:010}").is_dir()


def test_a_second_ctrl_c_ends_a_run_that_cannot_save(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS, TWO_RANKS), tmp_path / "out/metrics.jsonl") as (job, ranks):
        os.kill(ranks[1], signal.SIGSTOP)
        os.killpg(job.pid, signal.SIGINT)
        assert any("another Ctrl-C ends the run at once" in line for line in job.stderr)
        time.sleep(0.1)
        os.killpg(job.pid, signal.SIGINT)
        assert "the run was interrupted" in job.communicate(timeout=120)[1]
        assert job.returncode == -signal.SIGINT


@pytest.mark.parametrize("flags", ["", TWO_RANKS])
def test_a_closed_pipe_does_no_harm(train, tmp_path, flags):
    reader, writer = os.pipe()
    os.close(reader)
    words = command(*train("tiny-moe", SHORT, "--steps 40 --threads 1", flags))
    assert subprocess.run(words, stdout=writer, stderr=writer, timeout=120, check=False).returncode == 0
    os.close(writer)
    assert len(read_lines(tmp_path / "out/metrics.jsonl")) == 40
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize("flags", ["", TWO_RANKS])
def test_data_that_is_cut_short_is_reported_without_a_banner(train, tmp_path, flags):
    data = Path(shutil.copy(TEXT, tmp_path))
    with running_job(train("tiny-moe", ENDLESS, flags, "--data", data), tmp_path / "out/metrics.jsonl") as (job, _):
        os.truncate(data, 0)
        errors = job.communicate(timeout=120)[1]
        assert f"{data} changed during the run" in errors
        assert "-----" not in errors
        assert job.returncode == 1
