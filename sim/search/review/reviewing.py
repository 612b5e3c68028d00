"""Take a review from two named sides to its verdict."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sim.engines.real.child import ALSO_TRACED
from sim.engines.vllm.install import SKIP_SELF_TEST
from sim.errors import CannotCheck, WriteError
from sim.search.review.behaviour import MEASURES, Behaviour, measure, standard_cases
from sim.search.review.campaign import Campaign
from sim.search.review.corpus import Corpus
from sim.search.review.diff import Diff, compare
from sim.search.review.exploring import replay
from sim.search.review.pool import Pool
from sim.search.review.saving import Saver
from sim.search.review.sides import BASE, CHANGE, Named, Side, Sides, opened
from sim.search.review.sorting import Standing
from sim.search.review.verdict import SIDE_NAMES, Review
from sim.search.runner import Progress, real_engine
from sim.search.space import Document, space_around
from sim.search.workers import cores, process_pool
from sim.status import Unchecked

if TYPE_CHECKING:
    from sim.search.check.deployment import Deployment

ENOUGH_CASES = 30
"""No change is called clean on fewer cases than this."""
BYTES_FOR_A_JOB = 2 << 30
"""A job has a process of the engine for each side."""


@dataclass(frozen=True)
class Request:
    engine: str
    code: tuple[Named, Named]
    names: tuple[str, str]
    seconds: float
    folder: Path
    """Scenarios and tests are written here."""
    program: str = "kvsan"
    """Replay commands begin with it."""
    seed: int = 0
    jobs: int | None = None
    max_failures: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    corpus: Path | None = None
    deployment: "Deployment | None" = None


class Reviewer:
    """The copies of the checkouts last until `cleanup` ends."""

    def __init__(
        self, request: Request, cleanup: ExitStack, progress: Progress | None = None
    ) -> None:
        self._request, self._cleanup = request, cleanup
        self._progress = progress or (lambda stage, done, total: None)
        self._project = real_engine(request.engine).project
        self._space = replace(space_around(None, request.settings, request.engine), wide=True)
        self._corpus = Corpus(request.corpus, self._project.package)
        self._review = Review(request.engine, self._project.package, request.names, request.seed)
        self._campaign: Campaign | None = None
        self._started = time.time()
        self.sides: Sides | None = None

    def review(self) -> Review:
        """Bad input raises `InputError`. What was found is kept whatever else ends the review."""
        review = self._review
        try:
            self._run()
        except CannotCheck as error:
            review.unchecked.append(error.unchecked)
        except KeyboardInterrupt:
            review.interrupted = True
            review.unchecked.append(
                Unchecked("the rest, as the review was interrupted", "run it again")
            )
        if self._campaign:
            self._conclude(self._campaign)
        review.seconds = time.time() - self._started
        return review

    def _run(self) -> None:
        request, review = self._request, self._review
        base, change = (
            opened(request.engine, code, name, self._cleanup, self._progress)
            for code, name in zip(request.code, request.names, strict=True)
        )
        review.names, self._started = (base.name, change.name), time.time()
        self._progress("starting both sides", 0, 1)
        review.jobs = request.jobs or max(1, min(cores(), _memory() // BYTES_FOR_A_JOB))
        with process_pool(review.jobs) as workers:
            pool = Pool(workers)
            if request.deployment:
                self._prepare_deployment(pool, (base, change), request.deployment)
            else:
                self._prepare_change(pool, (base, change))
            if self._campaign:
                # However slowly the sides start, the search itself gets half of the time.
                until = max(self._started + request.seconds, time.time() + request.seconds / 2)
                self._campaign.run(pool, until, lambda: self._show_progress(until))

    def _prepare_change(self, pool: Pool, sides: Sides) -> None:
        request, review = self._request, self._review
        review.diff = diff = compare(self._project, [side.folder for side in sides])
        beyond = [file for file in diff.files if not self._project.part_of(file)]
        sides = _with_variables(sides, {ALSO_TRACED: os.pathsep.join(beyond)})
        self.sides = quiet = _with_variables(sides, {SKIP_SELF_TEST: "1"})
        pool.map(start_both, [quiet] * pool.size)
        pool.start(_self_test, sides[CHANGE], review.unchecked.extend)
        about = self._space, self._corpus, request.seed, self._started, request.max_failures
        self._campaign = Campaign(quiet, diff, sides[CHANGE].real.generate, *about)
        self._measure(pool, self._campaign, standard_cases(sides[CHANGE]), MEASURES)
        while pool:
            pool.collect()

    def _prepare_deployment(self, pool: Pool, sides: Sides, deployment: "Deployment") -> None:
        from sim.search.review import deployment as planning  # These import all of `check`.
        from sim.search.review.traffic import traffic_for

        request, review = self._request, self._review
        review.deployment = " ".join(filter(None, (deployment.model, deployment.shown_flags)))
        sides = _with_variables(sides, deployment.variables)
        old, new = examined = pool.map(planning.examine_side, [(one, deployment) for one in sides])
        review.unchecked += new.unchecked
        review.notes += new.notes
        for standing, entry in planning.faults_at_start_up(
            sides, examined, deployment, request.program
        ):
            review.entries[standing].append(entry)
        for name in ("block_size", "token_capacity"):
            review.behaviour.append(
                Behaviour("deployment", name, getattr(old, name), getattr(new, name))
            )
        if not new.planned:
            return
        self.sides = sides = _with_variables(
            planning.as_planned(sides, examined), {SKIP_SELF_TEST: "1"}
        )
        pool.map(start_both, [sides] * pool.size)
        traffic = traffic_for(new.planned, new.engine)
        space = planning.space_of(new.planned, new.engine)
        about = request.seed, self._started, request.max_failures
        self._campaign = Campaign(sides, Diff(), traffic, space, self._corpus, *about, False)
        if old.planned:
            standard = {"deployment": traffic.standard_case(new.block_size or 0)}
            self._measure(pool, self._campaign, standard, MEASURES[:3])
        failing = [
            (sides, [(one.failing, dict[str, list[int]]())], float("inf"))
            for one in examined
            if one.failing
        ]
        pairs = pool.map(replay, failing)
        if new.failing and not pairs[-1][0].outcomes[CHANGE].finding:
            what = "a finding of `check` on the change, which did not show again"
            review.unchecked.append(Unchecked(what, "run `kvsan check` on that side"))
        self._campaign.count([pair for (pair,) in pairs])

    def _measure(
        self, pool: Pool, campaign: Campaign, cases: dict[str, Document], measures: Sequence[str]
    ) -> None:
        jobs = [(campaign.sides, model, case, measures) for model, case in cases.items()]
        for pair, rows in pool.map(measure, jobs):
            self._review.behaviour += rows
            campaign.count([pair])

    def _show_progress(self, until: float) -> None:
        assert self._campaign
        new = len(self._campaign.faults.of(Standing.NEW))
        total, spent = int(until - self._started), int(time.time() - self._started)
        diff = self._review.diff
        lead = "both sides have the same code: " * bool(diff and diff == Diff())
        self._progress(
            f"{lead}{self._campaign.tally.cases:,} cases, {new} new; seconds",
            min(spent, total),
            total,
        )

    def _conclude(self, campaign: Campaign) -> None:
        review, (found, unsorted) = self._review, campaign.close()
        saver = Saver(review, campaign.sides, self._request.folder, self._request.program)
        review.tally = campaign.tally
        for standing, faults in found.items():
            review.entries[standing] += map(saver.entry, faults)
        review.unchecked += campaign.tally.unchecked.values()
        for entry in map(saver.entry, unsorted[:1]):
            what = (
                f"a {entry.finding.kind} that only the change showed, with no time left to sort it"
            )
            review.unchecked.append(Unchecked(what, f"give more --seconds, or run {entry.replay}"))
        if review.diff and not review.entries[Standing.NEW]:
            review.unchecked += gaps_in(review, review.diff, bool(campaign.sides[CHANGE].checkout))
        try:
            self._corpus.save(fault.case for faults in found.values() for fault in faults)
        except WriteError as error:
            review.write_errors.append(str(error))


def gaps_in(review: Review, diff: Diff, is_checkout: bool = True) -> list[Unchecked]:
    """Say why a search that has found nothing new proves nothing.

    Every release changes code for other hardware, so only a checkout answers for each of its files.
    """
    tally, has_changed = review.tally, bool(diff.hunks or diff.other_files)
    if tally.cases < (ENOUGH_CASES if has_changed else 1):
        what = (
            f"only {tally.cases} of the {ENOUGH_CASES} cases that a verdict needs ran on both sides"
        )
        if tally.skipped.total() > tally.cases:
            return [
                Unchecked(what, f"mend what stops the others: {tally.skipped.most_common(1)[0][0]}")
            ]
        return [Unchecked(what, "give more --seconds")]
    advice = (
        "if kvsan runs that code, pin what it needs with --set or --kv-transfer-config, or give "
    )
    advice += (
        "more --seconds; it never runs attention's kernels or compiled ones, so test those on a GPU"
    )
    if not diff.is_exercised(tally.reached):
        return [Unchecked("the change's KV code, which no case reached", advice)]
    if is_checkout and (files := diff.files_never_run(tally.reached)):
        more = f" and {len(files) - 1:,} more" * (len(files) > 1)
        return [Unchecked(f"the change to {files[0]}{more}, which no case reached", advice)]
    return []


def _with_variables(sides: Sides, variables: dict[str, str]) -> Sides:
    base, change = (replace(side, variables=side.variables | variables) for side in sides)
    return base, change


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def start_both(sides: Sides) -> None:
    for place, process in zip((BASE, CHANGE), [side.process() for side in sides], strict=True):
        try:
            assert process.ready
        except CannotCheck as error:
            what = f"the {SIDE_NAMES[place]} cannot run: {error.unchecked.what}"
            advice = f"mend that, or install what it lacks for {sys.executable}"
            raise CannotCheck(what, advice) from None


def _self_test(side: Side) -> list[Unchecked]:
    """The base need not pass it, since only a fault that goes unseen on the change is a miss."""
    with side.in_force():
        return side.real.self_test()
