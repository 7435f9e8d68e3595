"""Completion, in the real shells."""

import os
import pty
import shlex
import shutil
import subprocess

import pytest
from driver import CARAVAN


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("p", ["plan", "presets", "probe"]),
        ("bench ''", ["alltoall", "dispatch"]),
        ("plan --gpus 8 mixtral", ["mixtral-8x22b", "mixtral-8x7b"]),
        ("plan qwen3-8b --cluster fro", ["frontier"]),
        ("plan qwen3-8b --cluster = fro", ["frontier"]),
        ("plan qwen3-8b --recompute ''", ["full", "none", "selective"]),
        ("plan qwen3-8b --no-o", ["--no-overlap"]),
        ("export plan.json --to t", ["torchtitan", "trl"]),
        ("train tiny-moe --data ''", []),
    ],
)
def test_bash_completes(line, expected):
    script = f"""source <("$0" completion bash); COMP_WORDS=("$0" {line}); COMP_CWORD={len(shlex.split(line))}
        $(complete -p caravan | grep -o '_caravan') "$0"; echo "${{COMPREPLY[@]}}" """
    done = subprocess.run(["bash", "-c", script, CARAVAN], capture_output=True, text=True, check=True)
    assert done.stdout.split() == expected


def in_zsh(line, folder):
    """Types the line and a tab on a terminal, and gives the last word that results."""
    (folder / ".zshrc").write_text("bindkey -e; autoload -U compinit; compinit -uD; source <(caravan completion zsh)")
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "wb", buffering=0) as keyboard, os.fdopen(theirs) as terminal:
        keyboard.write(f"{line}\t\x01print -l >words -- \nexit\n".encode())
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        subprocess.run(["zsh", "-di"], cwd=folder, start_new_session=True, timeout=60, check=True, **streams)
    return (folder / "words").read_text().splitlines()[-1:]


def in_fish(line, folder):
    script = "caravan completion fish | source; complete -C $argv[1]"
    offered = subprocess.check_output(["fish", "--no-config", "-c", script, line], cwd=folder, text=True)
    return [row.partition("\t")[0] for row in offered.splitlines()]


@pytest.mark.parametrize(("shell", "complete"), [("zsh", in_zsh), ("fish", in_fish)])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pl", "plan"),
        ("checkpoint v", "verify"),
        ("plan qwen3-8b --fram", "--framework"),
        ("plan qwen3-8b --cluster fro", "frontier"),
        ("plan qwen3-8b --cluster=fro", "--cluster=frontier"),
        ("plan --job my", "my job.toml"),
        ("plan --job my\\ j", "my job.toml"),
        ("plan --job=my", "--job=my job.toml"),
        ("plan --job=~/my", "--job=~/my job.toml"),
    ],
)
def test_other_shells_complete(tmp_path, monkeypatch, shell, complete, line, expected):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("PATH", str(CARAVAN.parent), prepend=os.pathsep)
    for folder in ("HOME", "ZDOTDIR"):
        monkeypatch.setenv(folder, str(tmp_path))
    (tmp_path / "my job.toml").touch()
    assert complete(f"caravan {line}", tmp_path) == [expected]
