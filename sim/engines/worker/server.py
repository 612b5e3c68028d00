"""The pools of a scenario, each with its worker, as one stream of events."""

from collections.abc import Iterable, Iterator

from sim.config.schema import Scenario
from sim.engines.layout import Layout
from sim.engines.layout.peers import host_blocks, prefill_node
from sim.engines.step import Step
from sim.engines.worker.worker import Worker
from sim.errors import EngineCrash
from sim.trace.events import COMPUTE, DEVICE, HOST, PREFILL, Crash, Event, Pool, Start, Tier


class Server:
    def __init__(self, scenario: Scenario, layout: Layout, tells_of_cache: bool = False) -> None:
        """`tells_of_cache` says that the Steps list the blocks that are cached and evicted."""
        config, transfer = scenario.config, scenario.transfer

        def pool(name: str, its_layout: Layout, tier: Tier, stream: str) -> Pool:
            return Pool(
                name=name,
                num_blocks=its_layout.num_blocks,
                groups=its_layout.groups,
                tier=tier,
                stream=stream,
                tiles=its_layout.tiles,
                max_num_seqs=config.max_num_seqs,
                max_num_batched_tokens=config.max_num_batched_tokens,
                cached_are_free=tells_of_cache,
                defers_frees=config.defer_block_free and tier is Tier.DEVICE,
            )

        pools = [pool(DEVICE, layout, Tier.DEVICE, COMPUTE)]
        self.workers = {DEVICE: Worker(layout, config.async_scheduling)}
        if transfer and transfer.source == HOST:
            room = host_blocks(scenario)
            pools.append(Pool(name=HOST, num_blocks=room, groups=layout.groups, tier=Tier.HOST))
        elif transfer:
            _, theirs = prefill_node(scenario, layout)
            pools.append(pool(PREFILL, theirs, Tier.REMOTE, f"{COMPUTE} {PREFILL}"))
            self.workers[PREFILL] = Worker(theirs, False, PREFILL, pools[-1].stream)
        self.start = Start(0, DEVICE, tuple(pools), concurrent=transfer is not None)

    def events(self, steps: Iterable[Step]) -> Iterator[list[Event]]:
        """Yield the events that follow `start`, a step at a time."""
        try:
            for step in steps:
                yield self.workers[step.pool].execute(step)
        except EngineCrash as crash:
            index = getattr(crash.step, "index", -1)
            yield [Crash(index, DEVICE, crash.message, source=crash.source)]
