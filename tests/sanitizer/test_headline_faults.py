"""The bundled faults: what is found, where, and when it is not."""

from itertools import product

import pytest

import sim
from sim.config.bundled import bundled_scenarios
from tests.support import full, ring, scenario, sliding

MIXED = [full(32, "fp8"), sliding(16, 16)]
UNZEROED = {"zeroing": "mamba"}


@pytest.mark.parametrize("name", bundled_scenarios())
def test_each_bundled_fault_is_found_and_its_fix_is_clean(name):
    faulty = sim.load(name)
    assert sim.run(faulty).findings[0].kind == faulty.expect.finding
    fixed = sim.run(sim.load(name, fixed=True), keep_going=True)
    assert fixed.status == "clean"
    assert fixed.stats.requests_finished > 0
    assert fixed.stats.requests_finished + fixed.stats.requests_aborted == len(faulty.requests)


def test_the_stale_page_has_its_whole_story():
    (found,) = sim.run(sim.load("stale-page-reuse")).findings
    where = found.step, found.request, found.group, found.position, found.block
    assert where == (3, "r0", 0, 33, 2)
    history = [(event.step, event.event) for event in found.history]
    assert history == [(0, "written"), (2, "freed"), (3, "taken"), (3, "read")]
    assert "positions 0-15" in found.history[0].message
    assert "not zeroed" in found.history[2].message
    assert found.slots == "w" + "!" * 31


def test_the_name_and_the_expectation_do_not_matter():
    disguise = {"name": "ring-overwrite", "expect.finding": "stall"}
    disguised = sim.run(sim.load("stale-page-reuse", settings=disguise))
    assert disguised.findings == sim.run(sim.load("stale-page-reuse")).findings


@pytest.mark.parametrize("dtype", ["fp8", "bf16"])
@pytest.mark.parametrize("zeroing", ["mamba", "mixed-precision"])
def test_a_uniform_cache_is_clean_and_zeroes_nothing(dtype, zeroing):
    settings = {f"config.groups.{index}.dtype": dtype for index in (0, 1)}
    result = sim.run(sim.load("stale-page-reuse", settings={**settings, "design.zeroing": zeroing}))
    assert (result.status, result.stats.pages_zeroed) == ("clean", 0)
    assert result.paths["leftovers-loaded"] > 0


def test_exact_loads_make_the_faulty_design_clean():
    result = sim.run(sim.load("stale-page-reuse", settings={"kernel.loads": "exact"}))
    assert (result.status, result.stats.pages_zeroed) == ("clean", 0)
    assert result.paths["page-changed-format"] > 0


def test_fp8_leftovers_are_harmless_to_bf16():
    result = sim.run(scenario([full(16), sliding(32, 8, "fp8")], [(40, 12)], design=UNZEROED))
    assert result.status == "clean"
    assert result.paths["page-changed-format"] > 0


def test_the_faulty_design_is_clean_while_no_page_is_freed():
    groups = [full(32, "fp8"), sliding(16, 4096)]
    result = sim.run(scenario(groups, [(30, 100), (50, 100)], design=UNZEROED))
    assert (result.status, result.paths["page-reused"]) == ("clean", 0)


@pytest.mark.parametrize(
    ("requests", "num_blocks", "words"),
    [
        ([(30, 40), (40, 2)], 32, "r1 finishes"),
        ([(30, 40), {"prompt": [[9, 40]], "max_tokens": 9, "abort_step": 1}], 32, "r1 is aborted"),
        ([(30, 40), (30, 40)], 7, "r1 is preempted"),
    ],
)
def test_any_freed_page_can_cause_it(requests, num_blocks, words):
    groups = [sliding(16, 4096), full(32, "fp8")]
    built = scenario(groups, requests, design=UNZEROED, num_blocks=num_blocks)
    (found,) = sim.run(built).findings
    assert found.kind == "stale-page"
    assert [words in event.message for event in found.history if event.event == "freed"] == [True]


def test_a_stale_page_that_is_filled_before_it_is_read_is_no_fault():
    later = {"prompt": [[7, 64]], "max_tokens": 1, "arrival": 5}
    result = sim.run(scenario(MIXED, [(64, 1), later], design=UNZEROED))
    assert result.status == "clean"
    assert result.paths["page-changed-format"] > 0


def test_a_page_is_judged_one_kernel_block_at_a_time():
    """The prompt fills the first half of a stale page, so the fault waits for the second."""
    later = {"prompt": [[7, 48]], "max_tokens": 9, "arrival": 5}
    kernel = {"block_sizes": [16]}
    built = scenario(MIXED[::-1], [(64, 1), later], design=UNZEROED, kernel=kernel)
    (found,) = sim.run(built).findings
    assert (found.step, found.position) == (6, 49)
    assert found.slots == "w" * 17 + "!" * 15


def test_the_overwritten_key_and_its_overwriter_are_named():
    (found,) = sim.run(sim.load("ring-overwrite")).findings
    assert (found.step, found.group, found.position) == (2, 1, 8)
    assert "rejected draft at 12" in found.message
    assert [event.event for event in found.history] == ["taken", "written", "written", "read"]


@pytest.mark.parametrize(("ratio", "drafts"), [(2, 2), (4, 1), (4, 2), (4, 3), (4, 5), (8, 3)])
def test_the_least_safe_ring_is_ratio_plus_drafts_minus_one(ratio, drafts):
    def kinds(capacity):
        found = set()
        for prompt, accept in product(range(1, ratio + 1), ([0], [1], [0, drafts, 1])):
            speculative = {"k": drafts, "accept": accept}
            groups = [full(16), ring(capacity, ratio)]
            built = scenario(groups, [(prompt, 40)], speculative=speculative)
            found |= {finding.kind for finding in sim.run(built).findings}
        return found

    assert kinds(ratio + drafts - 2) == {"ring-overwrite"}
    assert kinds(ratio + drafts - 1) == set()


def test_a_narrow_ring_is_clean_while_every_draft_is_accepted():
    settings = {"config.speculative.accept": [3]}
    assert sim.run(sim.load("ring-overwrite", settings=settings)).status == "clean"


def test_a_start_up_finding_has_no_place():
    (found,) = sim.run(sim.load("block-size-mismatch")).findings
    assert (found.step, found.request, found.position, found.block) == (None,) * 4
    assert found.group == 0


@pytest.mark.parametrize(("ratio", "kinds"), [(3, ["wrong-read"]), (4, [])])
def test_a_prefix_hit_inside_a_rings_group_is_blamed_on_the_hit(ratio, kinds):
    twins = [{"prompt": [[100, 20]], "max_tokens": 9, "arrival": at} for at in (0, 20)]
    findings = sim.run(scenario([full(16), ring(8, ratio)], twins, prefix_caching=True)).findings
    assert [finding.kind for finding in findings] == kinds
    for finding in findings:
        assert "prefix hit of 16 tokens" in finding.message
        assert [event.event for event in finding.history] == ["hit", "read"]
