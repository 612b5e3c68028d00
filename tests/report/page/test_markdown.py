"""--format markdown, read back by a Markdown parser."""

import json
import re
import shlex
from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt

import sim
from sim.report.markdown import LARGEST_SCENARIO_BYTES
from tests.support import ROOT, command, full, sliding

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def rendered(arguments, status=0):
    ran = command(f"{arguments} --format markdown")
    assert ran.status == status, ran.err
    return PARSER.render(ran.out)


def words(html):
    return unescape(re.sub("<[^>]+>", "", html.replace("<br>", " / ")))


def table_of(html):
    rows = re.findall("<tr>(.*?)</tr>", html, re.DOTALL)
    return [list(map(words, re.findall("<t[dh]>(.*?)</t[dh]>", row))) for row in rows]


def test_a_finding_has_its_claim_its_story_its_map_and_its_command():
    html, (finding,) = rendered("run ring-overwrite"), sim.run("ring-overwrite").findings
    assert words(html).startswith(f"error[ring-overwrite] {finding.message}\n")
    assert table_of(html)[1:] == [[f"step {one.step}", one.message] for one in finding.history]
    assert f"[{finding.slots}]" in html
    assert 'language-sh">python -m sim run ring-overwrite\n' in html


def test_a_clean_run_and_a_refusal_say_so():
    assert "<h3>clean: ring-overwrite has no finding" in rendered("run ring-overwrite --fixed")
    refused = rendered("run ring-overwrite --fixed --variant 13-drafts-on-848", status=1)
    assert "<h3>refused: " in refused


def test_a_comparison_is_one_table_that_agrees_with_the_json():
    arguments = "run ring-overwrite --compare design.ring_sizing"
    html, rows = rendered(arguments), json.loads(command(f"{arguments} --json").out)["rows"]
    head, *body = table_of(html)
    assert head == ["design.ring_sizing", "as written", *rows[0]["variants"]]
    for line, row in zip(body, rows, strict=True):
        outcomes = [one["outcome"] for one in (row, *row["variants"].values())]
        assert [cell.split()[0] for cell in line] == [row["policy"], *outcomes]
    assert "<ol>\n<li>refused: " in html


def test_an_audit_is_told_too():
    assert "error[ring-overwrite]" in rendered("audit tests/data/version-1/ring-overwrite.json", 1)


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x> <b>",
        "a|b | c",
        "`x` ``y`` `",
        "**bold** _it_ ~~no~~",
        "[link](http://example.org) www.example.org",
        "@someone #12 :smile: $x$ &amp; a\\",
    ],
)
def test_a_users_name_stays_text(name, tmp_path):
    document = {
        "config": {"num_blocks": 16, "groups": [full(32, "fp8"), sliding(16, 16)]},
        "design": {"zeroing": "never"},
        "requests": [{"id": name, "prompt": [[100, 30]], "max_tokens": 12}],
    }
    (tmp_path / "s.json").write_text(json.dumps(document))
    html = rendered(f"run {shlex.quote(str(tmp_path / 's.json'))}", status=1)
    (finding,) = sim.run(tmp_path / "s.json").findings
    assert [row[1] for row in table_of(html)[1:]] == [one.message for one in finding.history]
    assert words(html).startswith(f"error[stale-page] {finding.message}\n")
    outside_code = re.sub("<code.*?</code>", "", html, flags=re.DOTALL)
    assert not re.search(r"<(img|a|b|em|s)\b|[@#$]|:smile:|www\.", outside_code)


def test_one_format_at_a_time():
    ran = command("run ring-overwrite --format markdown --json")
    assert (ran.status, "--json or --format" in ran.err) == (2, True)


def test_a_finding_carries_a_small_scenario_that_replays_it(tmp_path):
    text = (ROOT / "docs/course/ring.toml").read_text().replace(
        " = ", "\t= "
    ) + "# ``` </details>\n"
    path = tmp_path / "own.toml"
    path.write_text(text)
    out = command(f"run {path} --format markdown").out
    assert [one.content for one in PARSER.parse(out) if one.info == "toml"] == [text]
    path.write_text(text + "#" * LARGEST_SCENARIO_BYTES)
    assert "The scenario" not in rendered(f"run {path}", status=1)
    assert "The scenario" not in rendered("run ring-overwrite")


def test_a_changed_vllm_is_named_by_its_folder_and_replayed_from_it(monkeypatch):
    changed = {"engine": "vllm 0.33.0", "vllm_path": "/src/vllm-pr/vllm"}
    result = replace(sim.run("ring-overwrite"), **changed)
    monkeypatch.setattr(sim, "run", lambda *given, **options: result)
    monkeypatch.setenv("PYTHONPATH", "vllm pr")
    unfolded = words(rendered("run ring-overwrite --engine vllm").partition("<details>")[0])
    assert "Judged: the vLLM in /src/vllm-pr/vllm" in unfolded
    assert "PYTHONPATH='vllm pr' python -m sim run ring-overwrite --engine vllm" in unfolded
    assert "PYTHONPATH" not in rendered("run ring-overwrite")
