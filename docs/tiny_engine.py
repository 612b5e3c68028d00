"""A whole engine for kvsan: a paged cache that serves one request at a time, and keeps the last.

A package registers it in its pyproject.toml:

    [project.entry-points."kvsan.engines"]
    tiny = "tiny_engine:Tiny"
"""

from sim import Refusal
from sim.engine import Codec, Engine, FullAttention, LayerCache, events

POOL, STREAM = events.DEVICE, events.COMPUTE
CODECS = (Codec("bf16"),)


class Tiny(Engine):
    # A scenario that sets any other key is `unchecked`, and `fuzz` draws only these.
    follows = (
        "config.num_blocks",
        "config.prefix_caching",
        "config.groups.0.kind=full",
        "config.groups.0.block_size",
    )

    def events(self, scenario, requests):
        config = scenario.config
        size = config.groups[0].block_size or 16
        if config.num_blocks < 2:
            raise Refusal("tiny needs a block besides the null block")
        layers = (LayerCache(0, CODECS[0]),)
        group = FullAttention(block_size=size, kernel_block_size=size, dtype="bf16", caches=layers)
        pool = events.Pool(name=POOL, num_blocks=config.num_blocks, groups=(group,), tiles=(1,))
        yield [events.Start(0, POOL, (pool,))]

        free, cached, last, step = list(range(1, config.num_blocks)), [], None, 0
        for arrival, request in requests:
            step = max(step, arrival)
            log = [events.Arrive(step, POOL, request)]
            if request.full_length > (config.num_blocks - 1) * size:
                yield [*log, events.Stall(step, POOL, request, "it is longer than the pool")]
                continue

            # Take the blocks that it shares with the last request, and evict the others.
            hits = self.shared_blocks(request, last, size) if cached else 0
            table, evicted = cached[:hits], cached[hits:]
            free += evicted
            log += [
                events.Evict(step, POOL, tuple(evicted)),
                events.Admit(step, POOL, request, hit=len(table) * size),
                events.Allocate(step, POOL, request, 0, 0, tuple(table), hit=True),
            ]

            # One row computes the rest of the prompt, and each later row one token.
            start = len(table) * size
            for stop in range(request.prompt_length, request.full_length):
                while len(table) * size < stop:
                    log.append(events.Allocate(step, POOL, request, 0, len(table), (free[0],)))
                    table.append(free.pop(0))
                row = step, POOL, STREAM, request, 0, start, stop, stop
                counts = {"rows": 1, "tokens": stop - start, "blocks_in_use": len(table)}
                yield [
                    *log,
                    events.Row(step, POOL, request, start, stop),
                    events.Write(*row, *group.write_address(tuple(table), start, stop), CODECS),
                    events.Read(*row, base=0, blocks=tuple(table), codecs=CODECS, length=stop),
                    events.EndStep(step, POOL, **counts),
                ]
                log, start, step = [], stop, step + 1

            # Its full blocks stay in the prefix cache, and the others go back to the pool.
            full = start // size if config.prefix_caching else 0
            cached, last = table[:full], request
            free += table[full:]
            yield [
                events.Cache(step, POOL, tuple(cached)),
                events.Free(step, POOL, request, 0, 0, tuple(table)),
                events.Finish(step, POOL, request),
                events.FreeQueue(step, POOL, tuple(free)),
            ]

    def shared_blocks(self, request, last, size):
        """The last token of a prompt is always computed, since its logits are needed."""
        return min(request.tokens.common_prefix(last.tokens), request.prompt_length - 1) // size
