import os
import sys
from pathlib import Path

import mock_hub
import pytest

pytest.register_assert_rewrite("driver")

HUB_PREFIXES = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_OFFLINE")
USERS_ENVIRONMENT = dict(os.environ)

# Set before any test is collected, because huggingface_hub reads it as it is imported.
for variable in [name for name in os.environ if name.startswith(HUB_PREFIXES)]:
    del os.environ[variable]
os.environ["HF_HUB_OFFLINE"] = "1"
# On a slow machine, a line of progress would land in any test's standard error.
os.environ["CARAVAN_PROGRESS"] = "off"
# A run takes a GPU if it sees one, so a test sees none unless a real one is being checked.
os.environ.pop("CARAVAN_GPU", None)
if "cuda" not in os.environ.get("CARAVAN_TEST_DEVICES", ""):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

# Each test here starts ranks, daemons, transformers or CMake, and takes about a second or more.
COSTLY = ["slurm", "worker", "preload", "simulation"]
COSTLY += ["cli/test_tokenize.py", "install/test_install_trainer.py", "python/test_torchrun.py"]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests, and sample the costly files")


def is_costly(item):
    return any(item.path.is_relative_to(Path(__file__).parent / place) for place in COSTLY)


def quick_selection(items):
    """A costly file is stood for by the last case of its first test that is not slow."""
    items = [item for item in items if not item.get_closest_marker("slow")]
    samples = {}
    for item in filter(is_costly, items):
        if samples.get(item.path, item).originalname == item.originalname:
            samples[item.path] = item
    return [item for item in items if samples.get(item.path, item) is item or item.get_closest_marker("quick")]


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        chosen = quick_selection(items)
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen
    # With the short files last, parallel workers finish together.
    items.sort(key=is_costly, reverse=True)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """A parallel worker inherits the environment after the Hub's variables have left it."""
    node.workerinput["users_environment"] = USERS_ENVIRONMENT


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("huggingface")))
        yield


@pytest.fixture(scope="session", autouse=True)
def oracle_on_one_thread():
    """Its models are tiny, and further threads would spin on cores that other tests need."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def users_environment(pytestconfig):
    """With the user's own Hub, cache and token, which no other test sees."""
    return getattr(pytestconfig, "workerinput", {}).get("users_environment", USERS_ENVIRONMENT)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub that ids lead to, with an empty cache in `tmp_path`/hf."""
    with mock_hub.serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.chdir(tmp_path)
        yield server
