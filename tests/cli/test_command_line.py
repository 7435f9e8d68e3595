"""What all commands share: help, suggestions, presets, colour, progress and Ctrl-C."""

import os
import pty
import re
import signal
import subprocess

import pytest
from driver import answer, command, refusal, run

SECTIONS = {
    "Plan": {"size", "model", "estimate", "plan", "export", "diagnose", "balance"},
    "Price": {"rent", "offers", "own", "inference", "ways"},
    "Check": {"probe", "calibrate", "accept", "monitor", "bench alltoall", "bench dispatch"},
    "Run": {"tokenize", "train", "tune", "evaluate", "upcycle", "checkpoint verify", "checkpoint export"},
}
CONFIG = '{"model_type": "llama"}'


def test_help_lists_the_commands_by_job():
    blocks = [block.splitlines() for block in run("--help").stdout.split("\n\n")]
    listed = {lines[0]: {re.split(r"  +", line.strip())[0] for line in lines[1:]} for lines in blocks}
    assert {title: listed[title] for title in SECTIONS} == SECTIONS
    assert run("help").stdout == run("-h").stdout == run("--help").stdout
    assert "Price" in refusal()


@pytest.mark.parametrize("name", sorted(set().union(*SECTIONS.values(), {"presets", "completion"})))
def test_each_command_has_an_example_with_flags_that_it_takes(name):
    page = run(name, "--help").stdout
    example = re.search(r"\nExample\n  (.*)\n", page)[1]
    assert f"caravan {name}" in example
    assert all(re.search(rf"^  (\S+, )?{flag}\b", page, re.M) for flag in re.findall(r" (--?[a-z][\w-]*)", example))
    assert run("help", name).stdout == page


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("plna", "did you mean 'plan'"),
        ("alltoall", "did you mean 'bench alltoall'"),
        ("bench dispach", "did you mean 'bench dispatch'"),
        ("bench", "bench alltoall or bench dispatch"),
        ("--verison", "did you mean '--version'"),
        ("plan qwen3-8b --clutser dgx-h100", "did you mean '--cluster'"),
        ("plan qwen3-8b --global_batch=8", "did you mean '--global-batch'"),
        ("plan qwen3-8b --cluster dgx-h10", "did you mean 'dgx-h100'"),
        ("model qwen3-235b", "did you mean 'qwen3-235b-a22b'"),
        ("estimate qwen3-8b --cluster dgx-h100 --gpus 8 --framework megatorn", "did you mean 'megatron'"),
        ("presets fronteir", "did you mean 'frontier'"),
        ("model llama-8b", "'llama-3.1-8b'"),
        ("plan qwen3-8b --cluster h100", "did you mean 'dgx-h100'"),
        ("plan qwen3-8b --gpu 8", "did you mean '--gpus'"),
        ("plan qwen3-8b --batch 8", "'--micro-batch' or '--global-batch'"),
        ("plan --model qwen3-8b", "give MODEL without a flag"),
        ("rent --offers a.csv qwen3-8b", "MODEL is required, and must come before --offers"),
        ("plan qwen3-8b --overlap=false", "write --overlap or --no-overlap"),
        ("plan qwen3-8b --cluster dgx-h100 -o --json", "-o needs a value"),
        ("plan qwen3-8b --cluster= --gpus 8", "--cluster needs a value"),
        ("plan qwen3-8b --cluster", "--cluster needs a value"),
        ("plan", "--cluster is required. For example"),
        ("plan --cluster dgx-h100", "MODEL is required, unless --from names a launch"),
        ("inference", "MODEL, --cluster, --context are required. For example"),
        ("model qwen3-8b qwen3-32b", "does not take 'qwen3-32b'"),
    ],
)
def test_a_slip_is_named(typed, message):
    assert message in refusal(typed)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "plan.json").touch(mode=0o600)
    run("estimate qwen3-0.6b --cluster dgx-h100 --gpus 8 -o", tmp_path / "plan.json")
    assert (tmp_path / "plan.json").stat().st_mode & 0o777 == 0o600


def test_version():
    assert re.fullmatch(r"caravan \d+\.\d+\.\d+\n", run("--version").stdout)


def test_presets_are_listed_with_their_figures():
    listed = {kind: {row["name"]: row for row in rows} for kind, rows in answer("presets").items()}
    assert listed["models"]["llama-3.1-8b"]["parameters"] == 8_030_261_248
    assert listed["clusters"]["frontier"]["gpus_per_node"] == 8
    assert listed["accelerators"]["a100-sxm-80g"]["peak_flops_per_s"] == 312e12
    assert listed["frameworks"]["megatron"]["schedules"] == ["1f1b", "interleaved"]
    text = run("presets clusters").stdout
    assert all(name in text for name in listed["clusters"])
    assert "llama" not in text


def test_a_printed_preset_is_a_file_that_gives_the_same_answer(tmp_path):
    (tmp_path / "ours.toml").write_text(run("presets DGX-H100").stdout)
    job = "estimate qwen3-0.6b --gpus 16 --global-batch 16 --cluster"
    assert answer(job, tmp_path / "ours.toml")["step_time_s"] == answer(job, "dgx-h100")["step_time_s"]
    assert answer("presets accelerators/rtx4090")["kind"] == "accelerators"


def on_terminal(words, stream, **variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "CARAVAN_PROGRESS": "", **variables}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, stream: theirs}
    process = subprocess.Popen(command(words), env=environment, **streams)
    os.close(theirs)
    return process, ours


def read_until(terminal, wanted=None):
    text = b""
    while wanted is None or wanted not in text:
        try:
            text += os.read(terminal, 4096)
        except OSError:
            break
    return text


@pytest.mark.parametrize(("variables", "styled"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_only_a_willing_terminal_is_styled(variables, styled):
    process, terminal = on_terminal("--help", "stdout", **variables)
    assert (b"\x1b[" in read_until(terminal)) == styled
    process.communicate()
    assert "\x1b" not in run("--help").stdout


# In these the program waits for its input, which is as slow as the test wants.


def test_progress_on_a_terminal_is_erased_at_the_end():
    process, terminal = on_terminal("model /dev/stdin", "stderr")
    assert b"reading the model" in read_until(terminal, b" s)")
    process.communicate(CONFIG.encode())
    assert read_until(terminal).endswith(b"\r\x1b[K")
    assert process.returncode == 0


def test_progress_in_a_log_is_plain_and_ctrl_c_ends_cleanly():
    with subprocess.Popen(
        command("model /dev/stdin --json"),
        env={**os.environ, "CARAVAN_PROGRESS": ""},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        assert re.fullmatch(r"caravan: reading the model \(\d+ s\)\n", process.stderr.readline())
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        assert (process.stdout.read(), process.stderr.read()) == ("", "caravan: interrupted\n")
