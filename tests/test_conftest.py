"""A mistake in conftest.py would fail no test: it would only run fewer."""

import os
import shutil
import subprocess
import sys

import pytest
from driver import ROOT

FILE = """
import pytest
@pytest.mark.slow
def test_slow(): pass
@pytest.mark.parametrize("case", [1, 2])
def test_first(case): pass
def test_second(): pass
@pytest.mark.quick
def test_marked(): pass
"""


@pytest.fixture
def run_pytest(tmp_path):
    """On a checkout that has the settings and no tests."""
    (tmp_path / "tests").mkdir()
    for name in ("pyproject.toml", "tests/conftest.py", "tests/mock_hub.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    return lambda *flags, **variables: subprocess.check_output(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, env=os.environ | variables, text=True, timeout=300
    )


def test_quick_samples_costly_files_and_leaves_out_slow_tests(run_pytest, tmp_path):
    for folder in ("cli", "worker"):
        (tmp_path / "tests" / folder).mkdir()
        (tmp_path / "tests" / folder / f"test_{folder}.py").write_text(FILE)
    assert [line for line in run_pytest("--quick", "--collect-only").splitlines() if "::" in line] == [
        *(f"tests/worker/test_worker.py::test_{name}" for name in ("first[2]", "marked")),
        *(f"tests/cli/test_cli.py::test_{name}" for name in ("first[1]", "first[2]", "second", "marked")),
    ]
    assert "10 tests collected" in run_pytest("--collect-only")


def test_a_parallel_worker_gets_the_users_own_hub(run_pytest, tmp_path):
    pytest.importorskip("xdist")
    test = "def test_hub(users_environment): assert users_environment['HF_HUB_OFFLINE'] == 'mine'"
    (tmp_path / "tests/test_hub.py").write_text(test)
    assert "1 passed" in run_pytest("-n", "1", HF_HUB_OFFLINE="mine")
