import subprocess

import pytest
from driver import CARAVAN


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A prefix that `cmake --install` filled, and that was then moved."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", CARAVAN.parents[1], "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "the prefix")


@pytest.fixture
def planner(tmp_path):
    """A prefix of this test's own, without the trainer."""
    prefix = tmp_path / "planner"
    install = ["cmake", "--install", CARAVAN.parents[1], "--component", "planner", "--prefix", prefix]
    subprocess.run(install, check=True)
    return prefix


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for name in ("CARAVAN_PYTHON", "LD_LIBRARY_PATH", "PYTHONPATH", "CMAKE_ARGS"):
        monkeypatch.delenv(name, raising=False)
