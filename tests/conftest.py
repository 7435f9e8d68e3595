import os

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


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("huggingface")))
        yield


@pytest.fixture(scope="session")
def users_environment():
    """With the user's own Hub, cache and token, which no other test sees."""
    return USERS_ENVIRONMENT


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
