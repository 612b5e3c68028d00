"""The newest release of SGLang runs on a CPU, in one process. .ci/sglang runs these."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import sim
from benchmarks.sglang_faults import rows_of
from sim.config.calls import CallSpec
from sim.engines.sglang.project import releases
from sim.search.bounds import Bounds
from sim.search.prove import prove
from sim.search.runner import watched_run
from sim.search.workers import Workers
from tests.manual.pages import PAGES
from tests.manual.reader import follow, wanted
from tests.report.page.pages import document_of
from tests.support import ROOT, command, full, mamba, scenario, sliding

pytestmark = pytest.mark.usefixtures("newest")
FAULTS = ROOT / "docs" / "sglang-faults"
SHARING = [
    {"prompt": [[100, 70]], "max_tokens": 6},
    {"prompt": [[100, 66], [300, 5]], "max_tokens": 6, "arrival": 8},
    {"prompt": [[500, 9]], "max_tokens": 12, "arrival": 8, "abort_step": 12},
]
LIMITS = {
    "prefix_caching": True,
    "max_model_len": 128,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 64,
}
PYTHON_TREE = {"SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python"}


def run(groups, requests=SHARING, **config):
    return sim.run(scenario(groups, requests, **LIMITS | config), engine="sglang")


def drafts(method, **options):
    keys = {"speculative": {"k": 3, "method": method}, "async_scheduling": True}
    return keys | {"engine_args": {"speculative_num_draft_tokens": 5, **options}}


@pytest.mark.parametrize(
    ("groups", "config", "paths"),
    [
        ([full(1)], {"engine_args": PYTHON_TREE}, "prefix-hit chunked-prefill abort"),
        ([full(16), sliding(16, 16)], {"async_scheduling": True}, "prefix-hit window-release"),
        ([full(4), mamba(16)], {"async_scheduling": True}, "prefix-hit prefill-checkpoint"),
        ([full(4) | {"mla": True}], {}, "prefix-hit"),
        ([full(1)], drafts("ngram", speculative_ngram_max_bfs_breadth=3), "draft-tree draft-moved"),
        ([full(4)], drafts("eagle", speculative_eagle_topk=2), "draft-tree draft-rejected"),
    ],
)
def test_a_sound_scenario_is_clean_and_reaches_its_paths(groups, config, paths):
    result = run(groups, num_blocks=256, **config)
    assert result.outcome == "clean"
    assert [path for path in paths.split() if not result.paths[path]] == []


def test_a_retracted_request_goes_on_cleanly():
    eager = {"schedule_conservativeness": 0.01}
    result = run(
        [full(1)],
        [{"prompt": [[100 * at, 4]], "max_tokens": 24, "arrival": at} for at in (1, 2)],
        num_blocks=45,
        engine_args=eager,
    )
    assert (result.outcome, result.paths["preemption"] > 0) == ("clean", True)


AGAIN = [{"prompt": [[100, 20]], "max_tokens": 8, "arrival": step} for step in (0, 20)]
WAKE_UP = {"step": 6, "call": "wake_up"}


@pytest.mark.parametrize(
    ("calls", "paths"),
    [
        ([{"step": 3, "call": "reset_prefix_cache"}], "prefix-hit"),
        ([{"step": 15, "call": "reset_prefix_cache"}], "cache-reset"),
        (
            [{"step": 3, "call": "reset_prefix_cache", "reset_running_requests": True}],
            "cache-reset preemption prefix-hit",
        ),
        ([{"step": 3, "call": "sleep"}, WAKE_UP], "sleep abort"),
        ([{"step": 3, "call": "sleep", "mode": "wait"}, WAKE_UP], "sleep"),
        ([{"step": 3, "call": "sleep", "mode": "keep", "level": 0}, WAKE_UP], "sleep prefix-hit"),
    ],
)
def test_a_flush_or_a_pause_does_what_its_call_says(calls, paths):
    document = scenario([full(4)], AGAIN, **LIMITS, async_scheduling=True)
    result = sim.run(
        replace(document, calls=tuple(CallSpec(**one) for one in calls)), engine="sglang"
    )
    told = "cache-reset", "sleep", "abort", "preemption", "prefix-hit"
    assert (result.outcome, {*filter(result.paths.get, told)}) == ("clean", {*paths.split()})


@pytest.mark.parametrize("other", [{}, {"adapter": "x"}, {"salt": "x"}, {"weights": 1}])
def test_no_hit_crosses_an_identity(other):
    result = run([full(4)], [AGAIN[0], AGAIN[1] | other])
    assert (result.outcome, result.paths["prefix-hit"]) == ("clean", int(not other))


@pytest.mark.parametrize(("second", "hit"), [("a", 16), ("b", 8)])
def test_a_hit_goes_as_far_as_the_media_are_the_same(second, hit):
    media = ([{"start": 9, "count": 4, "id": item}] for item in ("a", second))
    result = run([full(4)], [one | {"media": own} for one, own in zip(AGAIN, media, strict=True)])
    assert (result.outcome, result.stats.prefix_hit_tokens) == ("clean", hit)


@pytest.mark.parametrize("path", sorted(FAULTS.glob("fixed/*")), ids=lambda path: path.stem)
def test_a_fault_that_is_fixed_is_gone(path):
    result = sim.run(path, engine="sglang")
    assert result.outcome == "clean"
    assert "load" not in path.stem or result.paths["load"]


@pytest.mark.parametrize("path", sorted(FAULTS.glob("open/*")), ids=lambda path: path.stem)
def test_an_open_fault_shows_as_its_file_says_and_its_twin_is_clean(path):
    fault, twin = rows_of(path)
    assert (fault.cell(newest := releases.tested[-1]), twin.cell(newest)) == (
        (fault.stated(newest), True),
        ("clean", True),
    )
    assert fault.stated(newest) != "clean"


def test_a_stall_is_not_shrunk_into_a_pool_that_is_too_small(tmp_path):
    options = f"--engine sglang --seconds 4 --out {tmp_path}/small.toml"
    assert command(f"shrink {FAULTS}/open/pending-write.toml {options}").status != 2
    assert sim.load(tmp_path / "small.toml").transfer


def test_each_verify_takes_the_next_entry_of_a_script():
    """A prefill in chunks takes none, or a listed run would differ from the one that it lists."""
    request = {"prompt": [[100, 70]], "max_tokens": 8, "accept": [3, 0, 2]}
    keys, accepted = LIMITS | {"speculative": {"k": 3}}, []
    watched_run(
        scenario([full(1)], [request], num_blocks=256, **keys),
        "sglang",
        lambda step: accepted.extend(row.accepted for row in step.rows if row.drafts),
    )
    assert accepted[:3] == [3, 0, 2]


def test_a_proof_ends_though_a_tree_accepts_fewer_than_its_drafts():
    tree = scenario([full(1)], [], **LIMITS, **drafts("eagle", speculative_eagle_topk=2))
    proof = prove(tree, [Bounds(1, 1, 2, 0)], "sglang", Workers(1), lambda done, total: None)
    assert (proof.status, proof.workloads) == ("clean", 2)


def test_the_page_names_sglang_and_draws_a_row_once(tmp_path):
    hybrid = FAULTS / "fixed" / "39342-mixed-chunk.toml"
    command(f"run {hybrid} --engine sglang --html {tmp_path}/page.html")
    side = document_of(tmp_path / "page.html")["sides"][0]
    assert side["label"].startswith("SGLang")
    assert [row["pool"] for row in side["frames"][0]["rows"]] == ["device"]


def test_an_abort_names_the_line_that_gave_it():
    (finding,) = sim.run(FAULTS / "open" / "pending-write.toml", engine="sglang").findings
    assert finding.source.endswith("in retract_decode")


def test_emptying_the_tree_in_search_of_leaks_is_no_eviction():
    assert not run([full(4)], AGAIN).paths.get("eviction")


def test_a_load_has_ended_once_the_pass_that_reads_it_has():
    """Or its slots would stay locked, and SGLang would abort a request for want of them."""
    assert sim.run(Path(__file__).with_name("slow-load.toml"), engine="sglang").outcome == "clean"


def test_what_sglang_refuses_or_turns_away_is_not_clean():
    assert run([full(16)], max_num_batched_tokens=24).status == "refused"
    assert "turns away" in run([full(1)], [(100, 2)], num_blocks=32).unchecked[0].what


def test_a_trace_is_replayed(tmp_path):
    (trace := tmp_path / "trace.jsonl").write_text(
        "".join(
            json.dumps(
                {"timestamp": at, "input_length": 600, "output_length": 2, "hash_ids": [0, at]}
            )
            + "\n"
            for at in (1, 200)
        )
    )
    loaded = sim.load(ROOT / "benchmarks" / "mooncake-hybrid.toml", trace=str(trace))
    result = sim.run(loaded, engine="sglang")
    assert (result.outcome, result.paths["prefix-hit"]) == ("clean", 1)


def test_the_fuzzer_raises_no_alarm(tmp_path):
    ran = command(f"fuzz --engine sglang --cases 10 --jobs 1 --json --out {tmp_path}")
    assert (ran.status, json.loads(ran.out)["cases"]) == (0, 10)


@pytest.mark.parametrize("page", [one for one in PAGES if any(wanted(one, "sglang"))], ids=repr)
def test_a_page_runs_on_sglang_as_shown(page, tmp_path):
    follow(page, wanted(page, "sglang"), tmp_path)
