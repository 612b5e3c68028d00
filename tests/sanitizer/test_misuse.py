"""Schedulers that misuse memory: each misuse is named at its own step, with its cause."""

import pytest

from sim.engines.layout import resolve
from sim.engines.step import Drop
from sim.engines.worker import Worker
from sim.sanitizer.sanitizer import Sanitizer
from sim.sanitizer.story import tell
from tests.support import full, scenario, sliding, start_engine


def sanitize(built, at=None, tamper=None):
    layout = resolve(built)
    sanitizer, findings, requests = Sanitizer(layout.groups, layout.num_blocks), [], {}

    def observe(op):
        if fault := sanitizer.apply(op):
            findings.append(tell(fault, sanitizer))

    worker = Worker(layout, False, observe)
    for step in start_engine(built)[1]:
        requests.update({row.request.id: row.request for row in step.rows})
        if step.index == at:
            tamper(step, requests)
        worker.execute(step)
        if findings:
            break
    return findings, sanitizer


def release_early(step, requests):
    step.drops.append(Drop(requests["r0"], 0, 0, 1))


def zero_a_live_page(step, requests):
    step.zero.append(1)


def grant_a_live_block(step, requests):
    step.new_blocks[0].blocks = [2]


def grant_nothing(step, requests):
    step.new_blocks.clear()


def grant_the_null_block(step, requests):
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
            grant_a_live_block,
            [
                ("pool-accounting", "r1 is given block 2, which r0 still holds"),
                ("wild-write", "r1 writes position 8 into r0's block 2"),
                ("wrong-read", "r0 needs position 8, but block 2 holds r1's position 8"),
            ],
        ),
        (
            3,
            grant_nothing,
            [
                ("wild-write", "r1 writes position 8 past the end of its table"),
                ("wrong-read", "r1 needs position 8, but its table ends"),
            ],
        ),
        (
            3,
            grant_the_null_block,
            [
                ("wild-write", "r1 writes position 8 into the null block"),
                ("wrong-read", "r1 needs position 8, but its table has the null"),
            ],
        ),
    ],
)
def test_a_misuse_is_found_at_once_even_if_its_victim_dozes(at, tamper, claims):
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
    findings, sanitizer = sanitize(scenario([full()], twins, prefix_caching=True))
    assert findings == []
    assert sanitizer.shared_while_written == 4


@pytest.mark.parametrize("group", [full(16), sliding(16, 4096)])
def test_work_follows_writes_and_not_reads(group):
    _, sanitizer = sanitize(scenario([group], [(8000, 2000)], num_blocks=1000))
    assert sanitizer.slots_written == 9999
    assert sanitizer.slots_read > 800 * sanitizer.slots_written
    assert sanitizer.reads.pages_inspected < 2 * sanitizer.slots_written / 16


@pytest.mark.parametrize(
    ("group", "needed"),
    [
        (full(8), lambda p: p + 1),
        (sliding(8, 11), lambda p: min(p + 1, 11)),
        ({"kind": "chunked_local", "block_size": 8, "chunk": 12}, lambda p: p % 12 + 1),
    ],
)
def test_every_slot_read_is_counted(group, needed):
    _, sanitizer = sanitize(scenario([group], [(5, 40)]))
    assert sanitizer.slots_read == 5 + sum(needed(position) for position in range(5, 44))
