"""The installer's own steps, on a stand-in for the sources. scripts/check-install builds the real ones."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from driver import CARAVAN
from installing import VERSION, call, make_torch, write, write_script

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(StandIn NONE)
add_custom_target(compile ALL sh ${PROJECT_SOURCE_DIR}/compile.sh)
install(PROGRAMS caravan-worker DESTINATION bin COMPONENT trainer)
install(FILES trainer.txt DESTINATION lib/caravan COMPONENT trainer)
if(CARAVAN_MPI)
  install(FILES libcaravan_mpi.so DESTINATION lib COMPONENT trainer)
endif()
"""


@pytest.fixture
def site(planner, tmp_path, monkeypatch):
    """Makes the prefix a virtual environment, as a wheel leaves it, and gives its site-packages."""
    call(sys.executable, "-m", "venv", "--without-pip", planner)
    (planner / "lib/caravan/interpreter").unlink()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    (packages,) = planner.glob("lib/python*/site-packages")
    return packages


@pytest.fixture
def source(planner, site):
    torch = make_torch(site / "torch", "2.10.0")
    folder = planner / "lib/caravan/source"
    shutil.rmtree(folder)
    write(folder / "CMakeLists.txt", PROJECT)
    write(folder / "compile.sh", "")
    write(folder / "libcaravan_mpi.so", "")
    write_script(folder / "caravan-worker", "echo first")
    facts = f"torch 2.10.0\ntorch-package {torch}\ntorch-library {torch}/lib/libtorch_cpu.so\nno-gpu-because \n"
    write(folder / "trainer.txt", f"caravan {VERSION}\n{facts}")
    return folder


def files(prefix):
    return {path for path in prefix.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_all_that_is_missing_is_named_at_once(planner, site, monkeypatch):
    monkeypatch.setenv("PATH", str(planner / "bin"))
    monkeypatch.delenv("CXX", raising=False)
    said = call(planner / "bin/caravan", "install-trainer", code=1)
    for need in (f"{planner}/bin/python3 -m pip install torch", "C++20 compiler", "CMake 3.22", "Ninja or Make"):
        assert need in said


def test_an_old_pytorch_is_named(planner, site):
    make_torch(site / "torch", "2.6.0+cu124")
    said = call(planner / "bin/caravan", "install-trainer", code=1)
    assert "PyTorch 2.7 or later" in said
    assert "has 2.6.0+cu124" in said
    assert "compiler" not in said


def test_a_build_folder_points_to_its_own_script():
    assert "scripts/setup" in call(CARAVAN, "install-trainer", code=1)


@pytest.mark.quick
def test_installing_again_replaces_the_whole_trainer(planner, source, tmp_path):
    caravan = planner / "bin/caravan"
    assert "for PyTorch 2.10.0" in call(caravan, "install-trainer")
    assert call(caravan, "probe") == "first\n"
    assert (planner / "lib/libcaravan_mpi.so").exists()

    write_script(source / "caravan-worker", "echo second")
    assert "ranks are threads" in call(caravan, "install-trainer", "--no-mpi")
    assert call(caravan, "probe") == "second\n"
    assert not (planner / "lib/libcaravan_mpi.so").exists()
    assert not any((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("broken", "cause"),
    [("CMakeLists.txt", "cannot set up"), ("compile.sh", "does not compile"), ("caravan-worker", "does not start")],
)
def test_a_failure_leaves_the_earlier_trainer(planner, source, broken, cause):
    call(planner / "bin/caravan", "install-trainer")
    before = files(planner)
    write_script(source / broken, "exit 1")
    assert cause in call(planner / "bin/caravan", "install-trainer", code=1)
    assert call(planner / "bin/caravan", "probe") == "first\n"
    assert files(planner) == before


def test_ending_the_command_ends_the_compilers_and_leaves_nothing(planner, source, tmp_path):
    os.mkfifo(tmp_path / "compiling")
    write(source / "compile.sh", f"exec sleep 600 >{tmp_path}/compiling")
    before = files(planner)
    with subprocess.Popen([planner / "bin/caravan", "install-trainer"], stderr=subprocess.PIPE) as installer:
        compiling = os.open(tmp_path / "compiling", os.O_RDONLY | os.O_NONBLOCK)
        while not has_writer(compiling):
            assert installer.poll() is None
            time.sleep(0.05)
        installer.terminate()
        installer.communicate(timeout=120)
    assert not has_writer(compiling)
    os.close(compiling)
    assert files(planner) == before
    assert not any((tmp_path / "tmp").iterdir())


def has_writer(pipe):
    try:
        return os.read(pipe, 1) != b""
    except BlockingIOError:
        return True


def test_pip_uninstall_takes_the_trainer_too(planner, source, site):
    info = site / f"caravan_ml-{VERSION}.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: caravan-ml\nVersion: {VERSION}\n")
    write(info / "RECORD", f"../../../bin/caravan,,\n{info.name}/METADATA,,\n{info.name}/RECORD,,\n")
    left = files(planner) - {planner / "bin/caravan", *info.iterdir()}
    call(planner / "bin/caravan", "install-trainer")
    call(sys.executable, "-m", "pip", "--python", planner / "bin/python", "uninstall", "--yes", "caravan-ml")
    assert files(planner) == left
