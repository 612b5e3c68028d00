"""Generate a case of full attention, for an engine that has no generator of its own."""

from sim.caches.groups import ceil_div
from sim.config.keys import is_followed
from sim.config.load import parse
from sim.search.choices import Choices
from sim.search.generate import Edges, draw_requests
from sim.search.room import end_of, groups_of
from sim.search.space import Document, Space


def generate_plain(choose: Choices, space: Space, follows: tuple[str, ...]) -> Document:
    """It sets only keys that the engine follows."""

    def followed(table: str, keys: Document) -> Document:
        kept = (key for key in keys if is_followed(f"{table}.{key}", keys[key], follows))
        return {key: keys[key] for key in kept}

    size = followed("config.groups.0", {"block_size": choose.part("groups").pick((4, 1, 2, 16))})
    switches = {
        "prefix_caching": choose.part("switches").odds(3, 4),
        "async_scheduling": choose.odds(1, 2),
        "max_num_batched_tokens": choose.pick((256, 64, 16)),
        "max_num_seqs": choose.pick((8, 4, 2)),
    }
    config = {"groups": [{"kind": "full", **size}], "num_blocks": 2, **followed("config", switches)}
    scenario = parse(space.pin({"config": config}))
    groups = groups_of(scenario)
    drawn = draw_requests(choose, Edges(groups, scenario.config.max_model_len), scenario.config)
    needs = [ceil_div(end_of(request), groups[0].block_size) for request in drawn]
    spare = sum(needs) - max(needs)
    config["num_blocks"] = 1 + max(needs) + choose.part("pool").pick((0, 1, spare // 3, spare))
    requests = [followed("requests.0", request) for request in drawn]
    return space.pin({"config": config, "requests": requests})
