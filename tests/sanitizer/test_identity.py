"""Equal tokens are not equal content: adapter, weights and media count, and a salt fences hits."""

import pytest

import sim
from tests.support import full, scenario


def image(identifier, start=4):
    return {"media": [{"start": start, "count": 2, "id": identifier}]}


def second_after_first(first, second, **design):
    request = {"prompt": [[100, 9]], "max_tokens": 1}
    requests = [request | first, request | second | {"arrival": 2}]
    return sim.run(scenario([full()], requests, design=design, prefix_caching=True))


@pytest.mark.parametrize(
    ("first", "second", "hit"),
    [
        ({"adapter": "x"}, {"adapter": "x"}, 8),
        ({"adapter": "x"}, {}, 0),
        ({"adapter": ""}, {}, 0),
        ({"adapter": "x"}, {"salt": "x"}, 0),
        ({"salt": "x"}, {"salt": "x"}, 8),
        ({"salt": "x"}, {"salt": "y"}, 0),
        ({"weights": 0}, {}, 8),
        ({"weights": 1}, {}, 0),
        (image(0xABC), image("0abc"), 8),
        (image(1), image(2), 4),
        (image(0), {}, 4),
        (image(1, start=7), image(1, start=6), 4),
    ],
)
def test_a_sound_key_shares_exactly_what_is_equal(first, second, hit):
    result = second_after_first(first, second)
    assert (result.status, result.stats.prefix_hit_tokens) == ("clean", hit)


@pytest.mark.parametrize(
    ("first", "second", "design", "position", "why"),
    [
        ({"salt": "x"}, {"salt": "y"}, {"cache_key": "without-salt"}, 0, "another salt"),
        ({}, {"weights": 1}, {"cache_key": "without-weights"}, 0, "other weights"),
        (image(1), image(0x10001), {"media_key": "low-16-bits"}, 4, "other media"),
    ],
)
def test_a_key_that_leaves_something_out_is_a_wrong_read(first, second, design, position, why):
    (found,) = second_after_first(first, second, **design).findings
    assert (found.kind, found.position) == ("wrong-read", position)
    assert found.message.endswith(f"the same tokens, with {why}")


def test_a_plugin_that_forgets_the_adapter_is_found():
    @sim.policy("cache_key")
    def salt_alone(salt):
        return salt

    result = second_after_first({"adapter": "x"}, {"adapter": "y"}, cache_key="salt-alone")
    assert result.outcome == "wrong-read"


def test_a_drafters_cache_depends_on_the_next_token_too():
    """Without lookahead hashes, equal keys name two blocks whose last slots differ."""

    def outcome(lookahead_hashes):
        requests = [
            {"prompt": [[100, 4], [first, 5]], "max_tokens": 1, "arrival": step}
            for step, first in ((0, 500), (2, 700), (4, 700))
        ]
        drafts = {"k": 1, "method": "eagle", "lookahead_hashes": lookahead_hashes}
        groups = [full() | {"drafter": True}]
        return sim.run(scenario(groups, requests, prefix_caching=True, speculative=drafts)).outcome

    assert (outcome(True), outcome(False)) == ("clean", "wrong-read")


def test_a_recording_keeps_identities(tmp_path):
    for name in ("adapter-salt-collision", "truncated-media-hash"):
        ran = sim.run(name, record=tmp_path / "steps.json")
        assert sim.audit(tmp_path / "steps.json").findings == ran.findings != ()
