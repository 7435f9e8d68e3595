"""The child process that src/model/hub.cpp and src/data/hub_files.cpp start.

The answer or the error goes to standard output, and warnings and progress to the other.
"""

import json
import logging
import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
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
#: As kMaxTextBytes of src/base/files.h.
MAX_CONFIG_BYTES = 32 << 20
COMMIT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class FetchError(Exception):
    def __init__(self, message: str, code: int = 2) -> None:
        super().__init__(message)
        self.code = code


def warn(message: str) -> None:
    print(f"caravan: warning: {message}", file=sys.stderr)


def response_of(error: BaseException | None) -> Any:
    return None if error is None else getattr(error, "response", None) or response_of(error.__cause__)


def status_of(error: Exception) -> int | None:
    return getattr(response_of(error), "status_code", None)


def first_set(*variables: str) -> str | None:
    return next((name for name in variables if os.environ.get(name, "").strip()), None)


def public_url(url: str) -> str:
    """Without a user and password, which reach to the last '@'."""
    return re.sub(r"^([^@]*?://)?.*@", r"\1", url, flags=re.DOTALL)


def token_source(hub: Any) -> str | None:
    """The variable or file that holds the token, if one is sent. An endpoint's own password takes its place."""
    if "@" in hub.constants.ENDPOINT or hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN or not hub.get_token():
        return None
    return first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN") or str(hub.constants.HF_TOKEN_PATH)


def explained(hub: Any, repository: str, error: Exception) -> FetchError:
    """In our own words, since the library's hold the endpoint's password and whatever the server said."""
    if isinstance(error, FetchError):
        return error
    if isinstance(error, OSError) and error.errno:
        return FetchError(os.strerror(error.errno), 1)
    url = public_url(hub.constants.ENDPOINT)
    if (response := response_of(error)) is None:
        return FetchError(f"no answer came from {url} ({type(error.__cause__ or error).__name__})", 1)
    status, code, source = response.status_code, response.headers.get("X-Error-Code"), token_source(hub)
    access = f"check that the token in {source} may read it" if source else "set HF_TOKEN, or run hf auth login"
    if code == "GatedRepo":
        return FetchError(f"it is gated ({status}): accept its terms at {url}/{repository}, and {access}")
    if status == 403:
        return FetchError(f"{url} forbids access to it (403): it may be gated or private; {access}")
    if status == 401 and source and not code:
        cause = "it is wrong or has expired, or the id is misspelt or private"
        return FetchError(f"{url} refuses the token in {source} (401): {cause}")
    if status in (401, 404):
        cause = f"the id is misspelt, or if it is private or gated, {access}"
        return FetchError(f"it is not found at {url} ({status}): {cause}")
    if status == 429:
        return FetchError(f"{url} has had too many requests (429); try again later", 1)
    return FetchError(f"{url} answered {status}", 1)


def confine_token(hub: Any) -> None:
    """The library trusts a few other hosts with the token, and a redirect from http to https."""
    usual = hub.get_session()
    home = usual.build_request("GET", hub.constants.ENDPOINT).url

    def confine(request: Any) -> None:
        if (request.url.scheme, request.url.host, request.url.port) != (home.scheme, home.host, home.port):
            request.headers.pop("authorization", None)

    hooks = usual.event_hooks | {"request": [*usual.event_hooks["request"], confine]}
    hub.set_client_factory(lambda: type(usual)(event_hooks=hooks, follow_redirects=True, timeout=None))


def connect() -> Any:
    import huggingface_hub.constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    hub: Any = huggingface_hub
    if not sys.stderr.isatty():
        disable_progress_bars()
    if hub.constants.HF_HUB_OFFLINE:
        return hub
    if not re.match("https?://", endpoint := hub.constants.ENDPOINT, re.IGNORECASE):
        raise FetchError(f"HF_ENDPOINT is {public_url(endpoint)!r}, but must start with https:// or http://")
    if (source := token_source(hub)) and not re.fullmatch("[ -~]*", hub.get_token()):
        raise FetchError(f"the token in {source} holds a character that is not printable ASCII; copy it again")
    confine_token(hub)
    return hub


def folder_of(repository: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, "models--" + repository.replace("/", "--"))


class Revision:
    """A branch, a tag or a commit of a repository, and its small JSON files."""

    def __init__(self, hub: Any, repository: str, name: str) -> None:
        self.hub, self.repository, self.name, self.folder = hub, repository, name, folder_of(repository)
        self.id = repository if name == "main" else f"{repository}@{name}"
        #: For the files of a server that names no commit, which the library's cache has no place for.
        self.loose = Path(hub.constants.HF_ASSETS_CACHE, "caravan", self.folder.name, name)

    def url(self, file: str) -> str:
        return str(self.hub.hf_hub_url(self.repository, file, revision=self.name))

    def cached_commit(self) -> str | None:
        ref = self.folder / "refs" / self.name
        return ref.read_text().strip() if ref.is_file() else None

    def may_move_to(self, commit: str) -> bool:
        """Not if programs that run offline would lose weights or a tokenizer by it."""

        def worth(commit: str) -> int:
            names = [path.name for path in (self.folder / "snapshots" / commit).glob("*")]
            return max((2 if name.endswith(WEIGHT_ENDINGS) else name in TOKENIZERS for name in names), default=0)

        before = self.cached_commit()
        return before is None or worth(before) <= worth(commit)

    def move_to(self, commit: str) -> None:
        """The library moves a cached branch when it is asked for one of its files, and only to where the Hub has it."""
        if commit in (self.name, self.cached_commit()) or not self.may_move_to(commit):
            return
        with suppress(Exception):
            file = next(path.name for path in (self.folder / "snapshots" / commit).iterdir() if path.is_file())
            if self.hub.get_hf_file_metadata(self.url(file)).commit_hash == commit:
                self.hub.hf_hub_download(self.repository, file, revision=self.name)

    def from_cache(self, files: tuple[str, ...]) -> tuple[str, bytes] | None:
        for file in files:
            if isinstance(path := self.hub.try_to_load_from_cache(self.repository, file, revision=self.name), str):
                return Path(path).parent.name, Path(path).read_bytes()
            if (self.loose / file).is_file():
                return "", (self.loose / file).read_bytes()
        return None

    def check_size(self, size: int) -> None:
        if size > MAX_CONFIG_BYTES:
            raise FetchError(f"the answer is larger than {MAX_CONFIG_BYTES >> 20} MiB", 1)

    def past_the_cache(self, file: str) -> bytes:
        hub, data = self.hub, b""
        options = {"headers": hub.utils.build_hf_headers(), "timeout": hub.constants.HF_HUB_DOWNLOAD_TIMEOUT}
        with hub.get_session().stream("GET", self.url(file), **options) as response:
            hub.utils.hf_raise_for_status(response)
            for block in response.iter_bytes(1 << 20):
                self.check_size(len(data := data + block))
        # A proxy's page of errors comes with a good status too.
        if not data.decode(json.detect_encoding(data), "replace").lstrip().startswith("{"):
            url = public_url(hub.constants.ENDPOINT)
            raise FetchError(f"what came from {url} is not a JSON object; check HF_ENDPOINT and any proxy", 1)
        try:
            self.loose.mkdir(parents=True, exist_ok=True)
            (draft := self.loose / f"{file}.{os.getpid()}").write_bytes(data)
            draft.replace(self.loose / file)
        except OSError as error:
            warn(f"{self.id} is not cached: {error.strerror}")
        return data

    def download(self, file: str) -> tuple[str, bytes]:
        # Unlike a download, this does not try again for a minute, and does not hide why it failed.
        facts = self.hub.get_hf_file_metadata(self.url(file))
        self.check_size(facts.size or 0)
        if not COMMIT.fullmatch(commit := facts.commit_hash or ""):
            return self.name if COMMIT.fullmatch(self.name) else "", self.past_the_cache(file)
        try:
            revision = self.name if self.may_move_to(commit) else commit
            path = Path(self.hub.hf_hub_download(self.repository, file, revision=revision))
            return path.parent.name, path.read_bytes()
        except OSError:
            return commit, self.past_the_cache(file)

    def read(self, files: tuple[str, ...]) -> tuple[str, bytes]:
        """The commit, if the server names it, and the first of `files` that it has."""
        cached, offline = self.from_cache(files), self.hub.constants.HF_HUB_OFFLINE
        if cached and (offline or COMMIT.fullmatch(self.name)):
            return cached
        absent = f"'{self.id}' is no file or folder, and as a Hugging Face id"
        if offline:
            advice = f"{first_set('HF_HUB_OFFLINE', 'TRANSFORMERS_OFFLINE')} is set: unset it to download {files[0]}"
            raise FetchError(f"{absent} it is not in the cache, {self.folder.parent}. {advice}")
        for file in files:
            try:
                return self.download(file)
            except Exception as error:
                failure = error
            if status_of(failure) != 404:
                break
        code = getattr(response_of(failure), "headers", {}).get("X-Error-Code")
        if code == "RevisionNotFound":
            raise FetchError(f"{self.repository} has no branch, tag or commit '{self.name}' (404)")
        if code == "EntryNotFound":
            advice = "name a repository in the format of transformers"
            raise FetchError(f"{self.id} has no {' or '.join(files)} (404); {advice}")
        why = explained(self.hub, self.repository, failure)
        if not cached:
            raise FetchError(f"{absent}: {why}", why.code)
        warn(f"the cached copy of {self.id} is used, because {why}")
        return cached


class Snapshot:
    """One commit of a repository. After the Hub has failed to answer, the cache alone is asked."""

    def __init__(self, hub: Any, repository: str, commit: str) -> None:
        self.hub, self.repository, self.commit, self.cache = hub, repository, commit, hub.constants.HF_HUB_CACHE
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
                self.failure = explained(self.hub, self.repository, error)
            return None
        if (size or 0) >= ANNOUNCED_BYTES:
            print(f"Fetching {name!r} of {self.repository}: {size / 1e9:.1f} GB", file=sys.stderr, flush=True)
        try:
            return Path(hub.hf_hub_download(self.repository, name, revision=self.commit, cache_dir=self.cache))
        except Exception as error:
            why = explained(self.hub, self.repository, error)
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
                self.failure = explained(self.hub, self.repository, error)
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
                self.failure = explained(self.hub, self.repository, error)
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


def fetch(repository: str, revision: str, commit: str, *parts: str) -> bytes:
    hub = connect()
    snapshot = Snapshot(hub, repository, commit)
    has_tokenizer = "tokenizer" in parts and snapshot.fetch_tokenizer()
    if "weights" in parts:
        snapshot.fetch_weights()
    elif not has_tokenizer and ("required" in parts or snapshot.failure):
        raise snapshot.lack("tokenizer.json, tokenizer.model or vocab.json")
    if not snapshot.failure:
        Revision(hub, repository, revision).move_to(commit)
    elif not hub.constants.HF_HUB_OFFLINE:
        warn(f"only cached files of {repository} are used: {snapshot.failure}")
    return os.fsencode(folder_of(repository) / "snapshots" / commit)


def answer(action: str, repository: str, *words: str) -> bytes:
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if not re.fullmatch(r"\s*0*[1-9]\d*\s*", value := os.environ.get(name, "10")):
            raise FetchError(f"{name} is {value!r}, but must be whole seconds, from 1")
    if action == "folder":
        return os.fsencode(folder_of(repository))
    if action == "fetch":
        return fetch(repository, *words)
    # A config comes too quickly for a progress bar.
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    commit, data = Revision(connect(), repository, words[0]).read(words[1:])
    return commit.encode() + b"\n" + data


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
        sys.stdout.buffer.write(answer(*sys.argv[1:]))
        return
    except FetchError as error:
        message, code = str(error), error.code
    except ImportError as error:
        message, code = f"an id needs a package: {error}. Run {sys.executable} -m pip install huggingface_hub", 1
    except Exception as error:
        message, code = f"cannot fetch {sys.argv[2]}: {getattr(error, 'strerror', None) or type(error).__name__}", 1
    sys.stdout.buffer.write(message.encode(errors="replace"))
    sys.exit(code)
