"""The kernels show junk, uneven zeroing, lost states, a drafter's hits and faults at start-up."""

import pytest
import torch

import sim
from kvsan_reference import codecs
from sim.caches.formats import FORMATS
from sim.config.load import parse
from sim.replay import recorder
from sim.replay.device import Target
from sim.replay.launcher import Launcher
from sim.replay.script import Wipe
from tests.support import full, mamba, scenario, sliding


@pytest.fixture(params=["at the end", "as it goes"])
def at_both_times(request, monkeypatch, device):
    room = 1 << 30 if request.param == "as it goes" else 0
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, room)


def judged(built, **settings):
    built = sim.load(built, settings=settings) if isinstance(built, str) else built
    result = sim.run(built, cross_check=True)
    return result.outcome, result.cross_check.verdict


def test_junk_is_nan_in_every_format_that_has_one():
    pool = torch.zeros(2, 36, dtype=torch.uint8)
    Launcher(Target("interpreter"), []).wipe(pool, [Wipe("device", 1, junk=True)])
    finite = {name for name in FORMATS if codecs.decode(pool[1], name).isfinite().all()}
    assert (finite, pool[0].any()) == ({"int8"}, False)


@pytest.mark.usefixtures("at_both_times")
class TestWheneverItIsReplayed:
    def test_warm_up_harms_only_if_it_leaves_nan(self):
        assert judged("warm-up-residue") == ("stale-page", "confirmed")
        assert judged("warm-up-residue", **{"worker.warm_up": 2.0}) == ("clean", "clean")

    def test_a_dummy_token_in_a_requests_block_spoils_its_read(self):
        sim.policy("dummy_slot", "in-block-1")(lambda: 5)
        late = [{"prompt": [[100, 5]], "max_tokens": 1, "arrival": step} for step in (0, 4)]
        document = {
            "config": {"num_blocks": 4, "prefix_caching": True, "groups": [full()]},
            "worker": {"dummy_steps": True},
            "design": {"dummy_slot": "in-block-1"},
            "requests": late,
        }
        result = sim.run(parse(document), cross_check=True, keep_going=True)
        assert result.cross_check.verdict == "confirmed"
        assert "NaN" in result.cross_check.message

    @pytest.mark.parametrize("share", [0.5, 0.9])
    def test_zeroing_that_stops_short_leaves_stale_bytes(self, share):
        sim.policy("zero_length", "short")(lambda page_bytes: int(page_bytes * share))
        settings = {"design.zeroing": "always", "design.zero_length": "short"}
        assert judged("warm-up-residue", **settings) == ("stale-page", "confirmed")

    def test_zeroing_that_runs_off_the_pool_is_refused(self):
        design = {"zeroing": "always", "zero_length": "block-stride"}
        built = scenario([full() | {"layers": 2}], [(3, 1)], num_blocks=2, design=design)
        assert judged(built) == ("wild-write", "confirmed")

    def test_a_row_that_forgets_its_state_is_confirmed(self):
        sim.policy("state_start", "never")(lambda: False)
        built = scenario([mamba()], [(3, 2)], design={"state_start": "never"})
        assert judged(built) == ("wrong-read", "confirmed")

    def test_a_first_token_may_load_a_state_of_zeros(self):
        built = scenario([mamba()], [(1, 2)], design={"state_start": "by-row-length"})
        assert judged(built) == ("clean", "clean")

    @pytest.mark.parametrize(
        ("drafter", "due"), [(True, ("wrong-read", "confirmed")), (False, ("clean", "clean"))]
    )
    def test_a_drafters_cache_depends_on_the_next_token(self, drafter, due, tmp_path):
        requests = [
            {"prompt": [[100, 4], [other, 2]], "max_tokens": 1, "arrival": step}
            for other, step in ((500, 0), (900, 2))
        ]
        sim.run(scenario([full()], requests, prefix_caching=True), record=tmp_path / "hit.json")
        settings = {
            "config.groups.0.drafter": drafter,
            "config.speculative": {"k": 1, "method": "eagle"},
        }
        result = sim.audit(tmp_path / "hit.json", settings=settings, cross_check=True)
        assert (result.outcome, result.cross_check.verdict) == due


def test_a_hit_across_a_salt_has_no_numeric_effect():
    settings = {"design.cache_key": "without-salt", "requests.0.adapter": None}
    assert judged("adapter-salt-collision", **settings) == ("wrong-read", "not-applicable")


def test_a_released_block_that_nobody_has_overwritten_is_latent():
    settings = {"design.worker_table": "append-only", "config.num_blocks": 64}
    assert judged("window-counts-drafts", **settings) == ("wrong-read", "latent")


@pytest.mark.parametrize(("blocks", "due"), [(7767, "clean"), (7768, "confirmed")])
def test_offsets_go_wrong_with_the_first_block_past_their_range(blocks, due):
    assert judged("int32-page-offset", **{"config.num_blocks": blocks})[1] == due


def test_pages_of_three_sizes_overlap():
    groups = [full(4), full(5), sliding(6)]
    built = scenario(groups, [(3, 1)], design={"page_sizing": "unpadded"})
    assert judged(built) == ("block-size-mismatch", "confirmed")
