"""Find the release or the commit at which a scenario begins, or ceases, to show its finding."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sim.config.schema import Scenario
from sim.engines.real.checkouts import GitError, Source, commit_of, git, git_says
from sim.engines.real.releases import numbers_of
from sim.errors import CannotCheck, InputError
from sim.findings import Finding
from sim.search.review.sides import Named, opened
from sim.search.runner import Progress, real_engine
from sim.search.trial import attempt
from sim.status import Status

_SHORT = 12


class Tried(NamedTuple):
    name: str
    outcome: str
    """It is clean, refused, unchecked, or a kind of finding."""
    message: str = ""
    finding: Finding | None = None
    replay: str = ""
    """These are the arguments of the command that runs it again."""


@dataclass
class Bisection:
    good: Tried
    bad: Tried
    """These two are as near each other as any that could be judged."""
    is_fix: bool
    """The good one is the later."""
    between: list[str] = field(default_factory=list)
    """These lie between the two, and could not be judged."""
    tried: list[Tried] = field(default_factory=list)

    @property
    def first(self) -> Tried:
        return self.good if self.is_fix else self.bad

    def to_json(self) -> dict[str, Any]:
        assert self.bad.finding
        return {
            "status": Status.UNCHECKED if self.between else Status.FINDINGS,
            "first": self.first.name,
            "is_fix": self.is_fix,
            "good": self.good.name,
            "bad": self.bad.name,
            "kind": self.bad.finding.kind,
            "message": self.bad.finding.message,
            "source": self.bad.finding.source,
            "between": self.between,
            "tried": [{"name": one.name, "outcome": one.outcome} for one in self.tried],
        }


class Bisector:
    def __init__(self, scenario: Scenario, engine: str, progress: Progress | None = None) -> None:
        self._scenario, self._engine, self._progress = scenario, engine, progress
        self._real, self._tried = real_engine(engine), dict[Named, Tried]()

    def bisect(self, good: Named, bad: Named) -> Bisection:
        """It raises `InputError` unless `bad` shows a finding, and `good` does not show that."""
        if beyond := self._real.out_of_reach(self._scenario):
            raise CannotCheck(
                f"{self._scenario.name}: kvsan cannot run {beyond[0]}", "leave it out"
            )
        line, is_fix = self._line(good, bad)
        for end in (bad, good):
            if (tried := self._try(end)).outcome == Status.UNCHECKED:
                raise CannotCheck(f"{tried.name}: {tried.message}", "choose another end")
            if not (finding := self._tried[bad].finding):
                raise InputError(
                    f"BAD must show a finding, but on {tried.name} the run is {tried.outcome}"
                )
        assert finding
        if tried.outcome == finding.kind:
            raise InputError(f"GOOD must not show the {finding.kind}, but {tried.name} does")
        while True:
            line = self._narrowed(line, finding.kind)
            early, late = (line[-1], line[0]) if is_fix else (line[0], line[-1])
            if len(line) > 2 or not (inner := self._merged_by(late, early, is_fix, finding.kind)):
                break
            line = inner
        between = [self._try(one).name for one in line[1:-1]]
        ends = self._tried[line[0]], self._tried[line[-1]]
        return Bisection(*ends, is_fix, between, list(self._tried.values()))

    def _narrowed(self, line: list[Named], kind: str) -> list[Named]:
        """The line runs from good to bad. A version that cannot tell is passed over."""
        while due := [at for at, one in enumerate(line) if one not in self._tried]:
            at = due[len(due) // 2]
            if self._progress:
                self._progress(
                    f"{len(due):,} left; runs",
                    len(self._tried),
                    len(self._tried) + len(due).bit_length(),
                )
            if (outcome := self._try(line[at]).outcome) == kind:
                line = line[: at + 1]
            elif outcome == Status.CLEAN:
                line = line[at:]
        return line

    def _merged_by(self, late: Named, early: Named, is_fix: bool, kind: str) -> list[Named] | None:
        """Where a merge makes the difference, go on among the commits that it brought in."""
        if not (isinstance(late, Source) and late.commit and isinstance(early, Source)):
            return None
        if not (branch := commit_of(late.package, f"{late.commit}^2")):
            return None
        tip = late._replace(commit=branch)
        if self._try(tip).outcome != (Status.CLEAN if is_fix else kind):
            return None
        line = _commits(early, tip)
        return line[::-1] if is_fix else line

    def _line(self, good: Named, bad: Named) -> tuple[list[Named], bool]:
        """Return the versions from good to bad, and whether that is back in time."""
        if isinstance(good, str) and isinstance(bad, str):
            early, late = sorted((good, bad), key=_numbers)
            tested = self._real.project.releases.tested
            inner = [one for one in tested if _numbers(early) < _numbers(one) < _numbers(late)]
            return [good, *(inner if early == good else inner[::-1]), bad], early != good
        if isinstance(good, str) or isinstance(bad, str):
            raise InputError(
                "give two releases, or two git revisions; a release's tag is like v1.2.3"
            )
        if not good.package.samefile(bad.package):
            raise InputError("GOOD and BAD must be revisions of one checkout")
        with suppress(GitError):
            if bad.commit:
                git(good.package, "merge-base", "--is-ancestor", bad.commit, good.commit or "HEAD")
                return _commits(bad, good)[::-1], True
        return _commits(good, bad), False

    def _try(self, code: Named) -> Tried:
        if code not in self._tried:
            self._tried[code] = self._run(code, _name(code))
        return self._tried[code]

    def _run(self, code: Named, name: str) -> Tried:
        with ExitStack() as cleanup:
            try:
                side = opened(self._engine, code, name, cleanup, self._progress)
            except CannotCheck as error:
                return Tried(name, Status.UNCHECKED, error.unchecked.what)
            cleanup.callback(side.close)
            with side.in_force():
                trial = attempt(self._scenario, self._engine)
            replay = side.replay_arguments(Path(self._scenario.path or self._scenario.name))
        if not trial.result:
            return Tried(
                name, Status.REFUSED if trial.is_refused else Status.UNCHECKED, trial.message
            )
        finding = next(iter(trial.result.findings), None)
        return Tried(name, finding.kind if finding else Status.CLEAN, "", finding, replay)


def _numbers(version: str) -> tuple[int, ...]:
    return numbers_of(version) or ()


def _name(code: Named) -> str:
    if isinstance(code, str):
        return code
    if not code.commit:
        return "the working tree"
    return git_says(code.package, "show", "-s", f"--abbrev={_SHORT}", "--format=%h %s", code.commit)


def _commits(early: Source, late: Source) -> list[Named]:
    """Follow first parents, and pass over the commits that leave the package as it is."""
    package, start, end = late.package, early.commit or "HEAD", late.commit or "HEAD"
    options = "--first-parent", "--reverse", f"{start}..{end}", "--", "."
    inner = git_says(package, "rev-list", *options).split()
    # A release's tag may lie on a branch of its own.
    inner.insert(0, git_says(package, "merge-base", start, end))
    return list(dict.fromkeys([early, *(late._replace(commit=one) for one in inner), late]))
