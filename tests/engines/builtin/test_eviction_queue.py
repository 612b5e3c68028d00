"""The eviction queue, against a plain list."""

from hypothesis import given

from sim.engines.builtin import eviction_queue
from tests.cases import randoms


@given(randoms)
def test_it_is_a_queue_that_can_lose_any_block(rng):
    queue, plain = eviction_queue.EvictionQueue(), []
    for _ in range(25):
        outside = [block for block in range(40) if block not in plain]
        entering = rng.sample(outside, rng.randint(0, len(outside)))
        queue.extend(entering)
        plain += entering
        for block in rng.sample(plain, rng.randint(0, len(plain))):
            queue.remove(block)
            plain.remove(block)
        count = rng.choice([0, 0, 1, 7])
        assert queue.pop(count) == plain[:count]
        del plain[:count]
        assert (list(queue), queue.size) == (plain, len(plain))
