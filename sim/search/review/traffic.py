"""Draw requests and a pool for a deployment, and leave all else as it is."""

from dataclasses import dataclass

from sim.config.load import parse
from sim.search.check import workloads
from sim.search.check.sglang import stress as sglang
from sim.search.check.vllm.stress import sized_for, with_pool
from sim.search.choices import Choices
from sim.search.generate import Edges, draw_requests
from sim.search.review.behaviour import chats
from sim.search.room import end_of, groups_of, needs_of
from sim.search.runner import SGLANG
from sim.search.space import Document, Space


@dataclass(frozen=True)
class VllmTraffic:
    planned: Document

    def __call__(self, choose: Choices, space: Space) -> Document:
        scenario = parse(self.planned)
        config = scenario.config
        edges = Edges(groups_of(scenario), min(config.max_model_len, workloads.most_tokens(config)))
        case = self._with(draw_requests(choose, edges, config, 2))
        needs = needs_of(case) or [1]
        least, ample = 1 + max(needs), 1 + sum(needs)
        pool = choose.part("traffic pool").pick((ample, least + 1, choose.between(least, ample)))
        return with_pool(case, pool) | {"seed": choose.part("timing").between(0, 99)}

    def standard_case(self, block_size: int) -> Document:
        case = self._with(chats(max(block_size, 8)))
        return with_pool(case, 1 + 2 * max(needs_of(case), default=1))

    def _with(self, requests: list[Document]) -> Document:
        fitting = workloads.within(requests, parse(self.planned).config)
        return sized_for(self.planned, workloads.Workload("", fitting))


@dataclass(frozen=True)
class SglangTraffic:
    planned: Document

    def __call__(self, choose: Choices, space: Space) -> Document:
        requests = sglang.drawn(choose, parse(self.planned).config, "transfer" in self.planned)
        ample = 2 * sum(map(end_of, requests))
        spare = choose.part("traffic pool").pick((ample, 0, choose.between(0, ample // 2)))
        case = sglang.sized_for(self.planned, requests, spare)
        return case | {"seed": choose.part("timing").between(0, 99)}

    def standard_case(self, block_size: int) -> Document:
        requests = sglang.within(chats(max(block_size, 8)), parse(self.planned).config)
        return sglang.sized_for(self.planned, requests, max(map(end_of, requests)))


def traffic_for(planned: Document, engine: str) -> VllmTraffic | SglangTraffic:
    return SglangTraffic(planned) if engine == SGLANG else VllmTraffic(planned)
