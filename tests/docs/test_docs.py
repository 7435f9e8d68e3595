"""The manual's commands run, its answers are the program's, and its links lead somewhere."""

import functools
import itertools
import re

import pytest
from driver import ROOT, run
from manual import MANUAL, PAGES, agrees, anchors, blocks, caravan_words, links, outcomes, prose


def name_of(page):
    return str(page.relative_to(ROOT))


every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def slow_if_it_measures(page):
    measures = any(
        "measured" in block.marks or ("not run" not in block.marks and "caravan probe" in block.text)
        for block in blocks(page.read_text())
    )
    return pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] if measures else [])


@pytest.mark.parametrize("page", [slow_if_it_measures(page) for page in PAGES])
def test_commands_run_and_answer_as_shown(page, tmp_path):
    for outcome in outcomes(blocks(page.read_text()), tmp_path):
        if not outcome.ends_well:
            pytest.fail(str(outcome), pytrace=False)
        if not outcome.is_as_shown:
            remedy = "edit the page" if "measured" in outcome.block.marks else f"run scripts/renew-docs {name_of(page)}"
            pytest.fail(f"{outcome}\nThe page shows other output. If this is right, {remedy}", pytrace=False)


@functools.cache
def words_of_help(*command):
    text = run(*command, "--help").stdout
    text += " ".join(f" --{name} --no-{name}" for name in re.findall(r"--\[no-\]([\w-]+)", text))
    return set(re.findall(r"[\w-]+", text)) | {"help", "--help"}


def unknown_words(words):
    command = list(itertools.takewhile(re.compile("[a-z][a-z-]*").fullmatch, words[:2]))
    if command and command[0] not in words_of_help():
        return command[:1]
    flags = [word.partition("=")[0] for word in words if re.fullmatch(r"--?[a-z][\w-]*(=.*)?", word)]
    return [flag for flag in flags if flag not in words_of_help(*command)]


@every_page
def test_help_knows_every_command_and_flag(page):
    text = page.read_text()
    lines = [command.line for block in blocks(text) if "file" not in block.marks for command in block.commands]
    lines += re.findall(r"`(caravan [^`]*)`", prose(text))
    for line in (line for line in lines if re.search(r"\bcaravan ", line)):
        for words in caravan_words(line):
            assert unknown_words(words) == [], line


@every_page
def test_no_command_hides_in_an_indented_block(page):
    assert re.findall(r"^ {4,}(?:\$ )?caravan .*", prose(page.read_text()), re.M) == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    broken = []
    for link in links(page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    table = "\n".join(line for line in readme.read_text().splitlines() if line.startswith("|"))
    assert set(map(name_of, MANUAL)) - set(links(table)) == set()


def test_pages_that_the_code_names_exist():
    folders = ("bench", "examples", "presets", "python", "scripts", "src")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()]
    sources = [path for path in files if path.suffix not in (".so", ".pyc")]
    page = rb"(?<![\w/])(?:docs|bench)/[\w/-]+\.md"
    named = {name for path in sources for name in re.findall(page, path.read_bytes())}
    assert named
    assert [name for name in named if not (ROOT / name.decode()).exists()] == []


@pytest.mark.parametrize(
    ("shown", "exactly", "as_measured"),
    [
        ("Step 1.5 s\n\nfits\ndone", True, True),
        ("Step ...\n...\ndone", True, True),
        ("Step ... 1.5 s\n...\nfits\n...", True, True),
        ("Step   980 ms\n...", False, True),
        ("Step 1.5 s\n\nfits", False, False),
        ("...\ndone\nfits", False, False),
        ("Stop 1.5 s\n...", False, False),
    ],
)
def test_only_what_is_left_out_or_measured_may_differ(shown, exactly, as_measured):
    real = "Step 1.5 s\n\nfits\ndone\n"
    assert [agrees(shown.splitlines(), real, measured) for measured in (False, True)] == [exactly, as_measured]


def test_a_block_yields_its_marks_commands_and_output():
    (block,) = blocks("Text\n\n<!-- exit: 2 3 -->\n```console\n$ caravan a \\\n  b\nout \\\n  put\n\n$ ls\n```\n")
    assert block.marks == {"exit": "2 3"}
    assert [(each.line, each.shown, each.starts_caravan) for each in block.commands] == [
        ("caravan a b", ["out \\", "  put"], True),
        ("ls", [], False),
    ]


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("srun --mpi=pmix caravan probe --devise cuda  # or --other", ["--devise"]),
        ("zcat -f a.gz | caravan diagnos - > out", ["diagnos"]),
        ("caravan bench alltoall --uneven --top-k 8 | head -n 3", ["--top-k"]),
    ],
)
def test_a_wrong_word_is_found(line, unknown):
    assert [unknown_words(words) for words in caravan_words(line)] == [unknown]
