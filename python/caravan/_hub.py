"""The child process that src/cli/hub_files.cpp starts. An error goes to standard output, and progress to the other."""

import json
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

TOKENIZERS = ("tokenizer.model", "vocab.json", "tokenizer.json")
COMPANIONS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
)
SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
WEIGHT_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".nemo")
ANNOUNCED_BYTES = 10**8


class FetchError(Exception):
    def __init__(self, message: str, code: int = 2) -> None:
        super().__init__(message)
        self.code = code


def status_of(error: BaseException | None) -> int | None:
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or status_of(error.__cause__)


def explained(error: Exception) -> FetchError:
    """In our own words, since the library's hold the endpoint's password and whatever the server said."""
    status = status_of(error)
    if status in (401, 403):
        advice = "accept the model's terms on its page, and set HF_TOKEN to a token that may read it"
        return FetchError(f"it is gated or private ({status}): {advice}")
    if status:
        return FetchError(f"the Hub answered {status}", 2 if status == 404 else 1)
    if isinstance(error, OSError) and error.errno:
        return FetchError(os.strerror(error.errno), 1)
    return FetchError(f"the download failed ({type(error).__name__})", 1)


def confine_token(hub: Any) -> None:
    """The library trusts a few other hosts with the token, and a redirect from http to https."""
    usual = hub.get_session()
    home = usual.build_request("GET", hub.constants.ENDPOINT).url

    def confine(request: Any) -> None:
        if (request.url.scheme, request.url.host, request.url.port) != (home.scheme, home.host, home.port):
            request.headers.pop("authorization", None)

    hooks = usual.event_hooks | {"request": [*usual.event_hooks["request"], confine]}
    hub.set_client_factory(lambda: type(usual)(event_hooks=hooks, follow_redirects=True, timeout=None))


class Snapshot:
    """One commit of a repository. After the Hub has failed to answer, the cache alone is asked."""

    def __init__(self, hub: Any, repository: str, commit: str, cache: str) -> None:
        self.hub, self.repository, self.commit, self.cache = hub, repository, commit, cache
        self.failure = FetchError("HF_HUB_OFFLINE is set") if hub.constants.HF_HUB_OFFLINE else None

    def get(self, name: str) -> Path | None:
        """None if the repository has no such file, or if the Hub has failed and the cache has none."""
        hub = self.hub
        cached = hub.try_to_load_from_cache(self.repository, name, self.cache, self.commit)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None or self.failure:
            return None
        try:
            # Unlike a download, this does not try again for a minute.
            size = hub.get_hf_file_metadata(hub.hf_hub_url(self.repository, name, revision=self.commit)).size
        except Exception as error:
            if status_of(error) != 404:
                self.failure = explained(error)
            return None
        if (size or 0) >= ANNOUNCED_BYTES:
            print(f"Fetching {name!r} of {self.repository}: {size / 1e9:.1f} GB", file=sys.stderr, flush=True)
        try:
            return Path(hub.hf_hub_download(self.repository, name, revision=self.commit, cache_dir=self.cache))
        except Exception as error:
            why = explained(error)
            raise FetchError(f"cannot fetch {name!r} of {self.repository} into {self.cache}: {why}", why.code) from None

    def lack(self, what: str, advice: str = "") -> FetchError:
        if self.failure is None:
            return FetchError(f"{self.repository} has no {what}{advice}")
        return FetchError(
            f"the cache has no {what} of {self.repository}, and {self.failure}{advice}", self.failure.code
        )

    def other_templates(self) -> list[str]:
        """transformers saves them in a folder, beside the default one. Some mirrors serve no lists of files."""
        if self.failure or not self.get("chat_template.jinja"):
            return []
        try:
            names = self.hub.list_repo_files(self.repository, revision=self.commit)
        except Exception as error:
            if status_of(error) != 404:
                self.failure = explained(error)
            return []
        return [name for name in names if name.startswith("additional_chat_templates/")]

    def fetch_tokenizer(self) -> bool:
        # The companions come first, so that a tokenizer in the cache is a whole one.
        for name in COMPANIONS:
            self.get(name)
        for name in self.other_templates():
            self.get(name)
        found = [self.get(name) for name in TOKENIZERS]
        return any(found)

    def shards(self, index: Path) -> list[str]:
        try:
            names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
            if names and all(name.endswith(".safetensors") and "/" not in name for name in names):
                return names
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise FetchError(f"{INDEX} of {self.repository} must map each tensor to a .safetensors file beside it")

    def other_weights(self) -> list[str]:
        try:
            names = self.hub.list_repo_files(self.repository, revision=self.commit)
            return [name for name in names if name.endswith(WEIGHT_ENDINGS)]
        except Exception as error:
            if status_of(error) != 404:
                self.failure = explained(error)
                return []
        # Some mirrors serve files, but no lists of them.
        urls = {name: self.hub.hf_hub_url(self.repository, name, revision=self.commit) for name in PICKLES}
        return [name for name, url in urls.items() if self.hub.get_session().head(url, timeout=10).status_code != 404]

    def fetch_weights(self) -> None:
        if self.get("config.json") is None:
            raise self.lack("config.json")
        if self.get(SINGLE_FILE):
            return
        if index := self.get(INDEX):
            for name in self.shards(index):
                if not self.get(name):
                    raise self.lack(repr(name))
            return
        advice = ". To start from random weights, add --from-scratch"
        if self.failure is None and (others := self.other_weights()):
            raise self.lack(SINGLE_FILE, f" or index of shards, and the trainer does not read {others[0]!r}{advice}")
        if self.failure:
            raise self.lack("weights", advice)


def fetch(repository: str, commit: str, cache: str, *parts: str) -> None:
    import huggingface_hub.constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    confine_token(huggingface_hub)
    snapshot = Snapshot(huggingface_hub, repository, commit, cache)
    has_tokenizer = "tokenizer" in parts and snapshot.fetch_tokenizer()
    if "weights" in parts:
        snapshot.fetch_weights()
    elif not has_tokenizer and ("required" in parts or snapshot.failure):
        raise snapshot.lack("tokenizer.json, tokenizer.model or vocab.json")
    if snapshot.failure and not huggingface_hub.constants.HF_HUB_OFFLINE:
        print(f"caravan: warning: only cached files of {repository} are used: {snapshot.failure}", file=sys.stderr)


def end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    threading.Thread(target=end_with, args=(os.getppid(),), daemon=True).start()
    # The library's log has whole URLs.
    logging.disable()
    try:
        fetch(*sys.argv[1:])
        return
    except FetchError as error:
        message, code = str(error), error.code
    except ImportError as error:
        message, code = f"an id needs a package: {error}. Run {sys.executable} -m pip install transformers", 1
    except Exception as error:
        message, code = f"cannot fetch {sys.argv[1]}: {explained(error)}", 1
    sys.stdout.buffer.write(message.encode(errors="replace"))
    sys.exit(code)
