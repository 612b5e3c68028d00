"""Schedulers that misuse memory: each misuse is named at its own step, with its cause."""

import pytest

from sim.engines.layout import resolve
from sim.engines.step import Drop
from sim.engines.worker import Server
from sim.sanitizer import Sanitizer
from tests.support import full, scenario, sliding, start_engine


def sanitize(built, at=None, tamper=None):
    """Return the findings of the first faulty step, and what the sanitizer knows of the pool."""
    server, requests = Server(built, resolve(built)), {}
    sanitizer = Sanitizer(server.start)
    for step in start_engine(built, row_by_row=tamper is not None)[1]:
        requests.update({row.request.id: row.request for row in step.rows})
        if step.index == at:
            tamper(step, requests)
        for event in server.workers["device"].execute(step):
            sanitizer.apply(event)
        if sanitizer.findings:
            break
    return sanitizer.findings, sanitizer.memories["device"]


def release_early(step, requests):
    step.drops.append(Drop(requests["r0"], 0, 0, 1))


def zero_a_live_page(step, requests):
    step.zero.append(1)


def allocate_a_live_block(step, requests):
    step.new_blocks[0].blocks = [2]


def allocate_nothing(step, requests):
    step.new_blocks.clear()


def allocate_the_null_block(step, requests):
    step.new_blocks[0].blocks = [0]


@pytest.mark.parametrize(
    ("at", "tamper", "claims"),
    [
        (2, release_early, [("wrong-read", "r0 needs position 0, but its table has the null")]),
        (
            2,
            zero_a_live_page,
            [("wrong-read", "r0 needs position 0, but block 1 holds only zeros")],
        ),
        (
            3,
            allocate_a_live_block,
            [
                ("pool-accounting", "r1 is given block 2, which r0 still holds"),
                ("wild-write", "r1 writes position 8 into r0's block 2"),
                ("wrong-read", "r0 needs position 8, but block 2 holds r1's position 8"),
            ],
        ),
        (
            3,
            allocate_nothing,
            [
                ("wild-write", "r1 writes position 8 past the end of its table"),
                ("wrong-read", "r1 needs position 8, but its table ends"),
            ],
        ),
        (
            3,
            allocate_the_null_block,
            [
                ("wild-write", "r1 writes position 8 into the null block"),
                ("wrong-read", "r1 needs position 8, but its table has the null"),
            ],
        ),
    ],
)
def test_a_misuse_is_found_at_once(at, tamper, claims):
    findings, _ = sanitize(scenario([full(8)], [(9, 20), (6, 20)]), at, tamper)
    assert [(finding.step, finding.kind) for finding in findings] == [(at, k) for k, _ in claims]
    for finding, (_, claim) in zip(findings, claims, strict=True):
        assert finding.message.startswith(claim)


def test_a_hit_on_a_block_that_was_cached_but_never_computed():
    """vLLM 0.33.0 under the priority policy: a victim leaves the batch, but its keys stay."""
    requests = [
        {"prompt": [[100, 15]], "max_tokens": 1, "priority": 1},
        {"prompt": [[500, 2]], "max_tokens": 2, "priority": 0, "arrival": 1},
    ]
    config = {"policy": "priority", "prefix_caching": True, "long_prefill_token_threshold": 4}
    built = scenario([full(2)], requests, num_blocks=10, max_num_batched_tokens=8, **config)
    findings, _ = sanitize(built)
    assert [finding.kind for finding in findings] == ["wrong-read"]
    assert [event.event for event in findings[0].history][-2:] == ["hit", "read"]


def test_a_hit_on_a_block_written_in_the_same_step_is_sound():
    twins = [{"prompt": [[100, 20]], "max_tokens": 3}] * 2
    findings, memory = sanitize(scenario([full()], twins, prefix_caching=True))
    assert findings == []
    assert memory.shared_while_written == 4


@pytest.mark.parametrize("group", [full(16), sliding(16, 4096)])
def test_work_follows_writes_and_not_reads(group):
    _, memory = sanitize(scenario([group], [(8000, 2000)], num_blocks=1000))
    assert memory.slots_written == 9999
    assert memory.reads.slots_read > 800 * memory.slots_written
    assert memory.reads.pages_inspected < 2 * memory.slots_written / 16


@pytest.mark.parametrize(
    ("group", "needed"),
    [
        (full(8), lambda p: p + 1),
        (sliding(8, 11), lambda p: min(p + 1, 11)),
        ({"kind": "chunked_local", "block_size": 8, "chunk": 12}, lambda p: p % 12 + 1),
    ],
)
def test_every_slot_read_is_counted(group, needed):
    _, memory = sanitize(scenario([group], [(5, 40)]))
    assert memory.reads.slots_read == 5 + sum(needed(position) for position in range(5, 44))
