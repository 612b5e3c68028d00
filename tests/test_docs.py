"""The manual's examples run, and say what the program says. tests/manual has the rules."""

import os
import re
import tomllib
from importlib import metadata
from importlib.util import find_spec

import click
import pytest

import sim
from scripts import write_reference
from sim.cli.program import cli
from sim.explain import look_up
from tests.manual.pages import PAGES, Page, matches
from tests.manual.reader import follow, wanted
from tests.support import ROOT

MOST_PAGES, MOST_WORDS = 12, 10_500


def pages_with(job):
    return pytest.mark.parametrize("page", [p for p in PAGES if any(wanted(p, job))], ids=repr)


def snippets(*languages):
    """The blocks that are no file."""
    found = [
        pytest.param(block.text, id=f"{page}:{block.line}")
        for page in PAGES
        for block in page.blocks
        if block.language in languages and not block.file
    ]
    return pytest.mark.parametrize("snippet", found)


@pages_with("pages")
def test_a_page_runs_as_shown(page, tmp_path, device):
    if not device and any("cross-check" in command.typed for command in page.commands):
        pytest.skip("needs torch and Triton")
    follow(page, wanted(page, "pages"), tmp_path)


@pages_with("vllm")
def test_a_page_runs_on_vllm_as_shown(page, tmp_path):
    if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
        pytest.skip("vLLM is not installed; see docs/vllm.md")
    commands = list(wanted(page, "vllm", metadata.version("vllm")))
    if not commands:
        pytest.skip("the page is about another version of vLLM")
    follow(page, commands, tmp_path)


@pages_with("tools")
def test_the_tools_of_a_page_run(page, tmp_path):
    if not os.environ.get("KVSAN_DOCS_TOOLS"):
        pytest.skip("set KVSAN_DOCS_TOOLS=1 to run the slow scripts that the docs name")
    follow(page, wanted(page, "tools"), tmp_path)


@pages_with("releases")
def test_a_page_compares_releases_as_shown(page, tmp_path):
    if not os.environ.get("KVSAN_DOCS_RELEASES"):
        pytest.skip("set KVSAN_DOCS_RELEASES=1 to fetch the releases that the docs compare")
    follow(page, wanted(page, "releases"), tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ kvsan run ring-overwrite\nclean: ...\n...\n```", "something else"),
        ("```sh\nkvsan run ring-overwrite --set seed=0\n```", "exits 1"),
        ("```sh\nkvsan run ring-overwrite  # exits 1\n```", "exits 0"),
        ("```console\n$ kvsan run not-shown.toml\n...\n```", "exits 2"),
        ("```console\n$ echo a | cat\nb\n```", "something else"),
    ],
)
def test_a_page_that_is_wrong_fails(text, complaint, tmp_path):
    page = Page("wrong.md", text)
    with pytest.raises(AssertionError, match=complaint):
        follow(page, wanted(page, "pages"), tmp_path)


def test_only_dots_elide():
    printed = "a\ntook 3 s\nc\nd\n"
    assert all(matches(shown, printed) for shown in ("a\ntook ... s\n...", "...\nc\n...\nd"))
    assert not any(matches(shown, printed) for shown in ("a", "a...d", "...\nc", "...\nd\nc"))


def test_no_command_hides_in_a_block_that_is_not_run():
    typed = re.compile(r"^(\$ |kvsan |python |pip |scripts/|\.venv)", re.MULTILINE)
    hidden = [
        f"{page}:{block.line}"
        for page in PAGES
        for block in page.blocks
        if (block.language not in ("sh", "console") and typed.search(block.text))
        or (block.language == "console" and not block.text.startswith("$ "))
    ]
    assert hidden == []


def test_every_command_named_has_its_options():
    """This also covers commands in prose, and those that are left out."""
    context = click.Context(cli)
    for page in PAGES:
        for text in page.code_spans + [command.typed for command in page.commands]:
            if named := re.search(r"(?:^|bin/)(?:kvsan|python -m sim) ([a-z][a-z-]*)(.*)", text):
                command = cli.get_command(context, named[1])
                assert command, f"{page}: {text}"
                known = {name for option in command.get_params(context) for name in option.opts}
                own = re.sub("'.*?'", "", named[2]).partition(" -- ")[0]
                assert set(re.findall(r"--[a-z][a-z-]*", own)) <= known, f"{page}: {text}"


def test_a_file_in_the_clone_is_as_its_page_shows_it():
    shown = [b for page in PAGES for b in page.blocks if b.file and b.file.startswith("docs/")]
    assert shown
    assert [block.file for block in shown if (ROOT / block.file).read_text() != block.text] == []


def test_every_link_leads_somewhere_and_every_page_has_one():
    changelog = Page("CHANGELOG.md", (ROOT / "CHANGELOG.md").read_text())
    pages = {ROOT / page.name: page for page in (*PAGES, changelog)}
    linked = {ROOT / "README.md"}
    for path, page in pages.items():
        for link in page.links:
            name, _, anchor = link.partition("#")
            if "://" not in link:
                target = (path.parent / name).resolve() if name else path
                assert target.exists(), f"{page}: {link}"
                assert not anchor or anchor in pages[target].anchors, f"{page}: {link}"
                linked |= {target} - {path}
    assert set(pages) - linked == set()


@snippets("python")
def test_a_python_snippet_runs_and_checks_itself(snippet):
    assert "assert" in snippet
    exec(snippet, {})


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/events/*")), ids=lambda path: path.stem)
def test_an_example_of_events_is_clean(path):
    assert sim.audit(path).status == "clean"


@pytest.mark.parametrize(
    ("name", "line", "kind"), [("offload", "wait", "race"), ("draft-tree", "copy", "wrong-read")]
)
def test_an_example_of_events_needs_the_line_that_it_says(name, line, kind, tmp_path):
    lines = (ROOT / f"docs/events/{name}.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "less.jsonl").write_text("".join(x for x in lines if f'"event": "{line}"' not in x))
    assert sim.audit(tmp_path / "less.jsonl").outcome == kind


def test_ci_runs_the_commands_that_set_up():
    run = re.findall(r"^(?:nice )?(scripts/\w+)(?: #.*)?$", (ROOT / ".ci/run").read_text(), re.M)
    typed = {command.typed for page in PAGES for command in wanted(page, "set-up")}
    assert typed == set(run) == {"scripts/demo", "scripts/test"}


def test_the_generated_reference_is_current():
    page = write_reference.PAGE.read_text()
    assert page == write_reference.regenerated(page), "run: python scripts/write_reference.py"


def test_the_manual_stays_short():
    assert len(PAGES) <= MOST_PAGES
    assert sum(len(page.text.split()) for page in PAGES) <= MOST_WORDS


def test_every_page_and_topic_that_is_named_exists():
    """Docstrings, comments and messages name them too."""
    folders = "sim", "kernels", "reference", "benchmarks", "scripts", "scenarios", ".ci", "docs"
    files = [path for name in (*folders, "tests") for path in (ROOT / name).rglob("*")]
    texts = [
        path for path in files if path.suffix in ("", ".py", ".toml", ".md") and path.is_file()
    ]
    text = "\n".join(path.read_text() for path in (*texts, ROOT / "README.md"))
    pages = set(re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text))
    assert [name for name in pages if not (ROOT / name).exists()] == []
    for name in set(re.findall(r"kvsan\sexplain\s([a-z][a-z_.-]*)`", text)):
        assert look_up(name)[0].name == name


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("sim/**/__init__.py")
    }
    assert found <= set(listed)
