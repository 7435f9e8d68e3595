import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from driver import CARAVAN, ROOT, answer
from installing import VERSION, call, write, write_script

needs_mpi = pytest.mark.skipif(not (CARAVAN.parents[1] / "lib/libcaravan_mpi.so").exists(), reason="needs MPI")


def test_it_plans_as_the_build_does(installed):
    words = "plan qwen3-8b --cluster dgx-h100 --gpus 8 --global-batch 64 --top 1"
    assert json.loads(call(installed / "bin/caravan", *words.split(), "--json"))["plans"] == answer(words)["plans"]


def test_it_tokenizes_and_trains_through_a_symbolic_link(installed, tmp_path):
    (tmp_path / "link").symlink_to(installed / "bin/caravan")
    write(Path("a.jsonl"), '{"text": "the caravan moves on"}\n' * 50)
    cluster = write(
        tmp_path / "cpu.toml",
        """version = 1
        accelerator = { name = "a CPU", kind = "cpu", memory = "2GiB", memory_bandwidth = "10GB/s", peak.fp32 = 5e10 }
        links.memory = { kind = "direct", bandwidth = "5GB/s", latency = "20us" }""",
    )
    words = "train tiny-moe --data a.jsonl --out run --steps 2 --seq 16 --global-batch 2 --ranks 2 --ep 2"
    call(tmp_path / "link", *words.split(), "--cluster", cluster)
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 2


def test_no_file_names_the_sources_or_the_build(installed):
    folders = [bytes(folder) for folder in (ROOT / "src", ROOT / "python", CARAVAN.parents[1])]
    for path in installed.rglob("*"):
        assert not path.is_symlink()
        if path.is_file():
            content = path.read_bytes()
            assert not [folder for folder in folders if folder + b"/" in content or folder + b"\0" in content], path


def test_the_module_runs_the_program_that_was_installed_with_it(installed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed / "lib/caravan/python"))
    code = "import caravan._native, caravan._program as p; print(p.program())"
    assert call(sys.executable, "-c", code) == f"{installed}/bin/caravan\n"
    assert call(sys.executable, "-m", "caravan", "--version").split()[:2] == ["caravan", VERSION]
    call(sys.executable, "-m", "caravan", "model", "no-such-preset", code=2)


@pytest.mark.parametrize("site", ["lib/python3.11/site-packages", "lib64/python3.13/site-packages", "."])
def test_the_module_finds_the_program_wherever_pip_puts_it(planner, monkeypatch, site):
    shutil.copytree(planner / "lib/caravan/python/caravan", planner / site / "caravan")
    monkeypatch.setenv("PYTHONPATH", str(planner / site))
    write_script(planner / "bin/caravan", 'echo "$0 with $CARAVAN_PYTHON"')
    assert call(sys.executable, "-m", "caravan") == f"{planner}/bin/caravan with {sys.executable}\n"
    (planner / "bin/caravan").unlink()
    assert "install caravan-ml again" in call(sys.executable, "-m", "caravan", code=1)


def test_python_is_the_named_one_then_the_builds_then_the_neighbour_then_the_paths(planner, tmp_path, monkeypatch):
    places = ["named/python", "built/python", "planner/bin/python3", "path/python3"]
    named, built, *_ = [write_script(tmp_path / place, f"echo ran {place}; exit 1") for place in places]
    write(planner / "lib/caravan/interpreter", f"{built}\n")
    monkeypatch.setenv("CARAVAN_PYTHON", str(named))
    monkeypatch.setenv("PATH", f"{tmp_path}/path:{os.environ['PATH']}")
    for place in places:
        assert f"ran {place}" in call(planner / "bin/caravan", "install-trainer", code=1)
        (tmp_path / place).unlink()
        monkeypatch.delenv("CARAVAN_PYTHON", raising=False)


def configure(prefix, body, languages="NONE", code=0):
    write(Path("CMakeLists.txt"), f"cmake_minimum_required(VERSION 3.22)\nproject(user {languages})\n{body}\n")
    return " ".join(call("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", code=code).split())


def test_find_package_gives_the_program(planner):
    use = "add_custom_target(ask ALL Caravan::caravan --version)"
    configure(planner, f"find_package(Caravan {VERSION} REQUIRED OPTIONAL_COMPONENTS mpi)\n{use}")
    assert f"caravan {VERSION}" in call("cmake", "--build", "build")


def test_find_package_names_a_missing_component_and_refuses_another_version(planner):
    assert "no component 'mpi'" in configure(planner, "find_package(Caravan REQUIRED COMPONENTS mpi)", code=1)
    assert f"version: {VERSION}" in configure(planner, "find_package(Caravan 99 REQUIRED)", code=1)


@needs_mpi
def test_a_program_that_links_the_mpi_library_gets_its_all_to_all(installed, monkeypatch):
    program = """#include <mpi.h>
        int main(void) {
          int rank, got[2];
          MPI_Init(0, 0);
          MPI_Comm_rank(MPI_COMM_WORLD, &rank);
          int sent[2] = {10 * rank, 10 * rank + 1};
          MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
          MPI_Finalize();
          return got[0] != rank || got[1] != 10 + rank;
        }"""
    write(Path("user.c"), program)
    body = """find_package(Caravan REQUIRED COMPONENTS mpi trainer)
        find_package(MPI REQUIRED)
        add_executable(user user.c)
        target_link_libraries(user Caravan::mpi MPI::MPI_C)"""
    configure(installed, body, "C")
    call("cmake", "--build", "build")
    monkeypatch.setenv("CARAVAN_VERBOSE", "1")
    said = call("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", "build/user")
    assert "caravan: all-to-all among 2 ranks" in said


def test_every_missing_library_is_named_with_its_packages(planner):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    said = " ".join(call("cmake", "-GNinja", "-S", planner / "lib/caravan/source", "-B", ".", *hidden, code=1).split())
    assert "libfmt-dev" in said
    assert "libhwy-dev" in said
    assert "libpugixml-dev" not in said
