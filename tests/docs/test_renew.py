"""scripts/renew-docs brings a page's shown output up to date, and touches nothing else."""

import subprocess
import textwrap
from pathlib import Path

import pytest
from driver import ROOT, run
from manual import agrees, blocks, outcomes
from renew import renewed_output

REAL = """\
A title

  Phase     Time  Share
  forward   2 s   40%
  backward  3 s   60%

It fits, with 9 GiB to spare on each of the GPUs.
Assumed: nothing
"""


def renew_docs(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([ROOT / "scripts/renew-docs", *words], capture_output=True, text=True, check=False)


def session(command: str, *shown: str, mark: str = "") -> str:
    return "\n".join([f"{mark}```console", f"$ caravan {command}", *shown, "```\n\n"])


@pytest.mark.parametrize(
    ("stale", "renewed"),
    [
        ("...\n  backward  1 s   55%\n...", "...\n  backward  3 s   60%\n..."),
        ("...\n  Phase  Time\n  forward  1 s\n...", "...\n  Phase     Time  Share\n  forward   2 s   40%\n..."),
        ("Another heading\n\n...", "A title\n\n..."),
        ("...\n  Phase  Time  Share\n  backward  3 s  60%\n...", "\n".join(["...", *REAL.splitlines()[2:5], "..."])),
        ("A title\n...\nWas once printed\n...\nAssumed: little", "A title\n...\nAssumed: nothing"),
        ("...\nIt fits, with 7 GiB to spare ...\n...", "...\nIt fits, with 9 GiB to spare ...\n..."),
        ("...\nIt fits, ... on all of the GPUs.\n...", "...\nIt fits, ... on each of the GPUs.\n..."),
        ("The title\n...\nIt ... GPUs.\n...", "A title\n...\nIt ... GPUs.\n..."),
        ("A title", REAL.rstrip()),
    ],
)
def test_the_same_parts_stay_shown_and_left_out(stale: str, renewed: str) -> None:
    assert not agrees(stale.splitlines(), REAL)
    assert renewed_output(stale.splitlines(), REAL) == renewed.splitlines()
    assert agrees(renewed.splitlines(), REAL)


def test_a_stale_page_is_renewed_and_a_fresh_one_is_left(tmp_path: Path) -> None:
    title, *rest = run("model tiny-moe").stdout.splitlines()
    parameters = next(line for line in rest if "Parameters" in line)

    def page_with(*shown: str) -> str:
        example = session("model \\\n  tiny-moe", *shown)
        return f"# Prose\n\n{example}- In a list:\n\n{textwrap.indent(example, '  ')}The end\n"

    page = tmp_path / "page.md"
    page.write_text(page_with(title + " once", "A line that has gone", "...", "  Parameters  1 (1)", "..."))
    assert renew_docs(page).stdout == f"renewed {page}\n"
    fresh = page.read_text()
    assert fresh == page_with(title, "...", parameters, "...")
    assert [outcome.is_as_shown for outcome in outcomes(blocks(fresh), tmp_path)] == [True, True]

    again = renew_docs(page)
    assert (again.returncode, again.stdout, page.read_text()) == (0, "", fresh)


def test_measured_output_is_left(tmp_path: Path) -> None:
    version = run("--version").stdout.strip()
    measured = session("--version", "took 3 s", mark="<!-- measured -->\n")
    page = tmp_path / "page.md"
    page.write_text(measured + session("--version", "caravan 0.0.0"))
    assert renew_docs(page).returncode == 0
    assert page.read_text() == measured + session("--version", version)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (session("model no-such-model", "a model"), "another exit code"),
        (session("model tiny-moe", "...", "Quite other words", "..."), "nothing that the page shows is left"),
    ],
)
def test_what_cannot_be_renewed_is_named_and_left(text: str, cause: str, tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text(text)
    done = renew_docs(page)
    assert (done.returncode, page.read_text()) == (1, text)
    assert cause in done.stderr


def test_help_and_a_missing_page(tmp_path: Path) -> None:
    helped, refused = renew_docs("--help"), renew_docs(tmp_path / "none.md")
    assert (helped.returncode, refused.returncode) == (0, 2)
    assert "scripts/renew-docs [PAGE...]" in helped.stdout
    assert "no such page" in refused.stderr
