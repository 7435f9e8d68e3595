import shutil

import pytest
from installing import VERSION, call, make_torch, write, write_script


@pytest.fixture
def torch(tmp_path):
    return make_torch(tmp_path / "site packages/torch", "2.9.1+cu128")


@pytest.fixture
def probe(planner, torch):
    """Runs a command that hands over, to a worker built against `torch`."""
    write_script(planner / "bin/caravan-worker", 'echo "the worker ran $1"')
    record = f"caravan {VERSION}\ntorch 2.9.1+cu128\ntorch-package {torch}\ntorch-library {torch}/lib/libtorch_cpu.so\n"
    write(planner / "lib/caravan/trainer.txt", record)
    return lambda code: call(planner / "bin/caravan", "probe", code=code)


def test_without_the_trainer_it_names_the_command_that_adds_it(planner):
    assert "Run caravan install-trainer" in call(planner / "bin/caravan", "probe", code=1)


def test_the_same_pytorch_is_accepted(probe):
    assert probe(0) == "the worker ran probe\n"


@pytest.mark.parametrize("other", ["2.10.0+cu128", "2.9.1+cpu", "2.9.1"])
def test_another_pytorch_is_named_with_the_remedy(probe, torch, other):
    make_torch(torch, other)
    said = probe(1)
    assert "built against PyTorch 2.9.1+cu128" in said
    assert f"now has PyTorch {other}. Run caravan install-trainer" in said


def test_a_removed_pytorch_is_named(probe, torch):
    shutil.rmtree(torch)
    assert "is gone. Install PyTorch, then run caravan install-trainer" in probe(1)


def test_a_pytorch_that_the_loader_would_prefer_must_be_the_same(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/nothing:{tmp_path}/module/torch/lib")
    make_torch(tmp_path / "module/torch", "2.7.0")
    assert "LD_LIBRARY_PATH puts PyTorch 2.7.0 before it" in probe(1)
    make_torch(tmp_path / "module/torch", "2.9.1+cu128")
    assert probe(0) == "the worker ran probe\n"


def test_a_trainer_of_another_caravan_is_named(probe, planner):
    record = planner / "lib/caravan/trainer.txt"
    record.write_text(record.read_text().replace(f"caravan {VERSION}", "caravan 0.0.7"))
    assert f"Caravan {VERSION}, but its trainer is of Caravan 0.0.7. Run caravan install-trainer" in probe(1)


def test_the_builds_own_record_names_the_pytorch_that_python_imports(installed):
    import torch

    lines = (installed / "lib/caravan/trainer.txt").read_text().splitlines()
    assert lines[:2] == [f"caravan {VERSION}", f"torch {torch.__version__}"]
