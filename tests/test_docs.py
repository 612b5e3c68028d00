"""The manual's examples run, and say what the program says. tests/manual has the rules."""

import os
import re
import sys
import tomllib
from dataclasses import fields, is_dataclass
from importlib import metadata
from importlib.util import find_spec

import click
import pytest

import sim
from sim.caches.codecs import Codec, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import GROUPS, Group
from sim.cli.program import cli
from sim.config import schema
from sim.config.load import parse
from sim.engines.recording.schema import RecordedRow, RecordedStep
from sim.faults.decisions import DECISIONS, FAULTS
from sim.faults.presets import PRESETS
from sim.result import Stats
from sim.textfile import MAX_LINE_CHARS
from sim.trace import declarations, events
from sim.trace.events import NAMES
from sim.trace.lines import LINES
from tests.manual.pages import PAGES, Page, matches
from tests.manual.reader import follow, wanted
from tests.support import ROOT, full

MANUAL = "\n".join(page.text for page in PAGES)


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
        pytest.skip("set KVSAN_DOCS_TOOLS=1 to run the benchmarks and scripts that the docs name")
    follow(page, wanted(page, "tools"), tmp_path)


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
    pages = {ROOT / page.name: page for page in PAGES}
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


@snippets("toml")
def test_a_scenario_snippet_is_valid(snippet):
    scenario = parse({"config": {"groups": [full()], "num_blocks": 9}, **tomllib.loads(snippet)})
    assert scenario.requests or scenario.workload.synthetic


@snippets("python")
def test_a_python_snippet_runs_and_checks_itself(snippet):
    assert "assert" in snippet
    exec(snippet, {})


@snippets("json", "jsonl")
def test_an_example_of_a_recording_or_of_events_is_clean(snippet, tmp_path):
    (tmp_path / "example").write_text(snippet)
    result = sim.audit(tmp_path / "example")
    assert (result.status, result.stats.requests_finished) == ("clean", 1)


_SCHEMA_MODULES = {
    f"sim.config.{name}"
    for name in ("schema", "calls", "design", "requests", "transfer", "worker", "workload")
}


def _tables_under(root):
    """Every table of keys that a scenario file can hold."""
    modules = [module for name, module in sys.modules.items() if name.startswith("sim.config.")]
    tables = {value for module in modules for value in vars(module).values() if _has_keys(value)}
    return tables - {root}


def _has_keys(value):
    is_table = isinstance(value, type) and is_dataclass(value)
    return is_table and value.__module__ in _SCHEMA_MODULES


def test_every_key_policy_and_count_is_documented():
    tables = [*_tables_under(schema.Scenario), Stats, RecordedRow, RecordedStep]
    names = {field.name for table in tables for field in fields(table)}
    names |= {name for decision in DECISIONS.values() for name in decision.policies}
    names |= {*PRESETS, *FORMATS, *FAULTS}
    assert [name for name in names if not re.search(f"[`.]{name}`", MANUAL)] == []


EVENTS = next(page.text for page in PAGES if page.name == "docs/events.md")


def _keys_of(record):
    if is_dataclass(record):
        return {field.name for field in fields(record)}
    return set(record.__struct_fields__)


def _section(title):
    """Return the sections of the page on events whose heading has these words."""
    sections = EVENTS.split("\n## ")[1:]
    return "\n".join(text for text in sections if title in text.partition("\n")[0])


def _unnamed(names, text):
    return sorted(name for name in names if f"`{name}`" not in text)


@pytest.mark.parametrize("name", LINES)
def test_every_line_of_an_event_file_is_documented_with_its_keys(name):
    """A line has a section that is named for it, or else a row in a table of lines."""
    records = {name: kind for kind, name in NAMES.items()} | {
        "start": declarations.StartLine,
        "end": declarations.EndLine,
        "request": declarations.RequestLine,
        "accept": declarations.AcceptLine,
        "codecs": declarations.CodecsLine,
    }
    tables = re.findall(r"^\| Line \|.*\n(?:\|.*\n)+", EVENTS, re.MULTILINE)
    rows = re.findall(rf"^\| `{name}` \|(.*?)\|", "".join(tables), re.MULTILINE)
    text = _section(f"`{name}`") or "".join(rows)
    assert text
    common = {"step", "pool", "stream", "source"}
    assert _unnamed(common, _section("Every line")) == []
    assert _unnamed(_keys_of(records[name]) - common, text) == []


@pytest.mark.parametrize(
    ("title", "names"),
    [
        ("Every line", {"event", *_keys_of(events.Work)}),
        ("Pools", {*_keys_of(events.Pool), *events.Tier}),
        ("Groups", {*_keys_of(Group), *GROUPS}),
        ("Requests", _keys_of(declarations.Media)),
        ("Owners", set(events.Cause)),
        ("Accesses", {"slots", "drafts", *_keys_of(events.Tree)}),
        ("Formats and scales", _keys_of(Codec) | _keys_of(LayerCache)),
    ],
)
def test_every_key_and_value_inside_an_event_is_documented(title, names):
    assert _unnamed(names, _section(title)) == []


def test_the_limits_of_an_event_file_are_the_reader_s():
    limits = declarations.MAX_BLOCKS, declarations.MAX_POSITION, declarations.MAX_LAYERS
    stated = re.findall(r"\d+(?:,\d{3})+", _section("Limits"))
    assert stated == [f"{limit:,}" for limit in (*limits, MAX_LINE_CHARS)]
    assert f"The version is {declarations.FORMAT_VERSION}," in EVENTS


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("sim/**/__init__.py")
    }
    assert found <= set(listed)
