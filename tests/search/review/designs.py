"""Sides that are designs of the built-in engine, so that a review needs no real one."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from sim.search import shrinker
from sim.search.batch import lacks_room
from sim.search.generate import generate
from sim.search.review.campaign import Campaign
from sim.search.review.corpus import Corpus
from sim.search.review.diff import Diff
from sim.search.review.pool import Pool
from sim.search.review.sides import Side
from sim.search.space import Space
from sim.search.trial import Trial, attempt
from sim.search.workers import Workers

MIXED = [
    {"kind": "full", "block_size": 8, "dtype": "fp8"},
    {"kind": "sliding", "block_size": 4, "window": 4},
]


@dataclass(frozen=True)
class Design(Side):
    design: dict = field(default_factory=dict)
    spare_blocks: int = 0
    """A larger pool is harmless, and moves an old fault to other cases."""

    def own(self, case):
        config = case["config"] | {"num_blocks": case["config"]["num_blocks"] + self.spare_blocks}
        return case | {"config": config, "design": {"preset": "sound", **self.design}}

    def attempt(self, case, watcher=None, confirms=True):
        trial = attempt(self.own(case), self.engine, watcher)
        return Trial() if trial.symptom and lacks_room(case, trial.symptom, self.engine) else trial

    def process(self):
        return SimpleNamespace(recent_blocks=dict)

    def replay_arguments(self, path):
        return f"run {path}"


def side(spare_blocks=0, **design):
    return Design("a design", "builtin", None, design=design, spare_blocks=spare_blocks)


def _at_once(plugins, function, job):
    (future := Future()).set_result(function(job))
    return future


class Bounded(Campaign):
    """It ends after a number of cases, so that a test does not depend on the machine's speed."""

    most_cases = 0

    def _is_before(self, share, until):
        return bool(self._kept)

    def _start_a_job(self, pool):
        self._spent.clear()  # Sorting never waits for its share of the time.
        is_over = self.tally.cases >= self.most_cases and not self.faults.waiting
        return not is_over and super()._start_a_job(pool)


def reviewed(base, change, cases=24, seed=0, groups=MIXED, corpus=None, runs=15):
    # As in any review, the space names a real engine, for which no policy is sought as a remedy.
    space, now = Space({"config.groups": groups}, "vllm"), time.time()
    campaign = Bounded((base, change), Diff(), generate, space, Corpus(corpus, "toy"), seed, now)
    campaign.most_cases = cases
    with patch.object(shrinker, "Shrinker", partial(shrinker.Shrinker, max_runs=runs)):
        campaign.run(Pool(Workers(1, _at_once)), now + 600, lambda: None)
    return campaign
