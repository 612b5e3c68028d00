"""The public faults: that each is there, and that policies outside the list are judged alike."""

import re

import pytest

import sim
from sim.config.bundled import bundled_scenarios
from sim.faults.decisions import DECISIONS
from sim.faults.presets import VLLM_PRESETS
from sim.search.batch import Batch, run_batch
from sim.search.space import load_base, space_around
from tests.support import ROOT, full, mamba, scenario, sliding


def test_the_public_faults_cover_every_invariant():
    reported = {name: path for name, path in bundled_scenarios().items() if sim.load(name).source}
    stated = [
        re.search(r"It breaks this invariant: (.*?)\.", path.read_text().replace("\n# ", " "))
        for path in reported.values()
    ]
    invariants = [found[1] for found in stated if found]
    assert (len(invariants), len(set(invariants))) == (33, 14)


def test_the_sanitizer_names_no_scenario_and_no_policy():
    source = "".join(path.read_text() for path in (ROOT / "sim/sanitizer").rglob("*.py"))
    names = {name for decision in DECISIONS.values() for name in decision.policies if "-" in name}
    names |= set(bundled_scenarios()) - {"ring-overwrite", "block-size-mismatch"}  # Also kinds.
    assert [name for name in names if f'"{name}"' in source] == []


UNSEEN = [
    ("window_count", lambda scheduled: scheduled + 1, "window-counts-drafts", "wrong-read"),
    (
        "lookahead",
        lambda phase, slots: slots if phase == "load" else 0,
        "lookahead-not-allocated",
        "wild-write",
    ),
    ("dummy_slot", lambda: 5, "dummy-step-null-block", "wild-write"),
    ("dummy_slot", lambda: 10**9, "dummy-step-null-block", "wild-write"),
    ("state_start", lambda: False, "mid-block-state-cached", "wrong-read"),
    ("state_chunks", lambda chunk: chunk.start, "mid-block-state-cached", "stall"),
    ("remote_pages", lambda: 1, "remote-pages-local-ratio", "wrong-read"),
    ("common_prefix", lambda: True, "cascade-from-reference-counts", "wrong-read"),
    ("zero_length", lambda page_bytes: page_bytes + 1, "zeroing-spills", "wild-write"),
    ("zero_length", lambda: 0, "stale-page-reuse", "stale-page"),
    ("offset_bits", lambda: 16, "stale-page-reuse", "index-overflow"),
    ("table_width", lambda content: content, "table-too-narrow", "index-overflow"),
    ("load_order", lambda channel: channel == "network", "zeroing-races-offload", "race"),
    ("preemption", lambda: False, "preemption-frees-nothing", "stall"),
    ("media_key", lambda: 0, "truncated-media-hash", "wrong-read"),
]


@pytest.mark.parametrize(("key", "policy", "name", "kind"), UNSEEN)
def test_a_plugins_fault_is_found_by_the_same_sanitizer(key, policy, name, kind):
    sim.policy(key, "mine")(policy)
    result = sim.run(sim.load(name, fixed=True, settings={f"design.{key}": "mine"}))
    assert result.findings[0].kind == kind


def test_keys_given_before_a_load_lands_let_another_request_race_it():
    requests = [{"prompt": [[100, 9]], "max_tokens": 1, "arrival": step} for step in (0, 1)]
    settings = {"requests": requests, "config.prefix_caching": True, "transfer.latency": 5}
    for policy, outcome in (("when-taken", "race"), ("when-landed", "clean")):
        mine = settings | {"design.load_keys": policy, "config.num_blocks": 8}
        assert (
            sim.run(sim.load("abort-during-transfer", fixed=True, settings=mine)).outcome == outcome
        )


def test_an_append_only_worker_table_is_harmless_until_a_dropped_column_is_loaded():
    def outcome(table, **kernel):
        groups = [full(4, "bf16"), sliding(4, 4, "fp8")]
        built = scenario(groups, [(6, 12)], design={"worker_table": table}, kernel=kernel)
        return sim.run(built).outcome

    assert outcome("append-only", loads="page") == outcome("mirror", loads="tile") == "clean"
    assert outcome("append-only", loads="tile") == "stale-page"


def test_a_block_that_was_dropped_too_soon_is_found_although_the_worker_still_names_it():
    sim.policy("window_count", "early")(lambda scheduled: scheduled + 4)
    design = {"worker_table": "append-only", "window_count": "early"}
    (found,) = sim.run(scenario([sliding(4, 4)], [(6, 2)], design=design)).findings
    assert (found.kind, "has released block 1" in found.message) == ("wrong-read", True)


def test_a_corrected_capacity_check_refuses_the_pool_that_stalled():
    checked = sim.load("capacity-counts-null-block", settings={"design.capacity": "usable-blocks"})
    assert "needs 4 blocks, and the pool has 3" in sim.run(checked).refusal


def test_a_state_that_starts_from_fresh_memory_is_right_by_luck():
    built = scenario([mamba()], [(1, 3)], design={"state_start": "by-row-length"})
    assert sim.run(built).status == "clean"


@pytest.mark.parametrize(
    "name", ["zeroing-races-transfer", "leak-after-aborted-load", "truncated-media-hash"]
)
def test_the_fuzzer_needs_only_the_design_and_the_layout(name):
    faulty = sim.load(name)
    for number in range(40):
        batch = Batch(space_around(faulty, {}), 0, number, 25, (), float("inf"))
        if causes := run_batch(batch).failures:
            break
    assert faulty.expect.finding in {cause.symptom.kind for cause in causes}


def test_a_scale_that_flushes_every_value_to_zero_is_as_bad_as_one_that_clips():
    def outcome(warm_up):
        return sim.run(sim.load("scales-from-warm-up", settings={"worker.warm_up": warm_up}))

    assert "as zeros: its" in outcome(1e9).findings[0].message
    assert outcome(4).status == outcome(400).status == "clean"


def test_pages_that_are_equal_but_too_small_overlap():
    sim.policy("page_sizing", "half")(lambda largest: largest // 2)
    (found,) = sim.run(scenario([full()], [(1, 1)], design={"page_sizing": "half"})).findings
    assert (found.kind, "needs 16,384 bytes" in found.message) == ("block-size-mismatch", True)


def test_a_hit_is_whole_blocks_of_every_cached_group_whoever_votes():
    sim.policy("hit_voters", "nobody")(lambda: False)
    fixed = sim.load("adapter-salt-collision", fixed=True, settings={"design.hit_voters": "nobody"})
    assert sim.run(fixed).status == "clean"


def test_an_audit_finds_a_table_that_is_too_narrow(tmp_path):
    ran = sim.run("table-too-narrow", record=tmp_path / "steps.json")
    assert sim.audit(tmp_path / "steps.json").findings == ran.findings != ()


def test_a_search_needs_nothing_but_groups_and_design(tmp_path):
    groups = 'groups = [{ kind = "full", block_size = 4, drafter = true }]'
    rest = '[design]\nlookahead = "later-rows"\n[transfer]\nsource = "host"'
    (tmp_path / "design.toml").write_text(f"[config]\n{groups}\n{rest}")
    space = space_around(load_base(str(tmp_path / "design.toml")), {})
    causes = run_batch(Batch(space, 0, 0, 10, (), float("inf"))).failures
    assert {cause.symptom.kind for cause in causes} == {"wild-write"}


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("lookahead-not-allocated", "config.speculative.span"),
        ("adapter-salt-collision", "requests.0.adapter"),
        ("cascade-from-reference-counts", "worker.cascade"),
    ],
)
def test_vllm_is_not_judged_by_keys_that_it_was_never_given(name, key):
    with pytest.raises(sim.InputError, match=f"{key}: vLLM's scheduler alone does not"):
        sim.run(name, engine="vllm-scheduler")


@pytest.mark.parametrize("preset", VLLM_PRESETS)
def test_the_worker_of_every_vllm_preset_only_appends_to_its_tables(preset):
    sim.policy("window_count", "early")(lambda scheduled: scheduled + 4)
    design = {"preset": preset, "window_count": "early"}
    (found,) = sim.run(scenario([sliding(4, 8)], [(6, 12)], design=design)).findings
    assert "which the worker's table still names" in found.message
