"""A side is one version of an engine: a release, a source folder, or a git revision."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sim.config.load import parse
from sim.config.overrides import assign
from sim.config.rules import BadValue
from sim.engines.real import checkouts
from sim.engines.real.checkouts import GitError, Source, commit_of, git_says
from sim.engines.real.child import package_folder
from sim.engines.real.process import EngineProcess
from sim.engines.real.project import Project
from sim.engines.real.releases import RELEASE, Checkout, Progress
from sim.errors import InputError, Refusal, excerpt
from sim.search.batch import NO_ROOM, lacks_room
from sim.search.failures import replay_arguments
from sim.search.room import needs_of
from sim.search.runner import Watcher, real_engine
from sim.search.runner.engine import RealEngine
from sim.search.space import Document
from sim.search.trial import Trial, attempt
from sim.status import Unchecked

BASE, CHANGE = 0, 1
"""These index a pair of sides, or of what each side did."""
_MAIN_BRANCHES = ("HEAD", "main", "master")

Named = str | Source
"""It is the version of a release, or a checkout."""


@dataclass(frozen=True)
class Side:
    name: str
    engine: str
    version: str | None
    """It is the release, or the one whose packages the checkout borrows."""
    checkout: Checkout | None = None
    variables: dict[str, str] = field(default_factory=dict)
    planned: dict[str, Any] = field(default_factory=dict)
    """This side plans a deployment with these values, and the other does not. None is no key."""

    @property
    def real(self) -> RealEngine:
        return real_engine(self.engine)

    @property
    def folder(self) -> Path:
        with self.in_force():
            folder = package_folder(self.real.project)
        assert folder
        return folder

    @contextmanager
    def in_force(self, progress: Progress | None = None) -> Iterator[None]:
        releases = self.real.project.releases
        with (
            patch.dict(os.environ, self.variables),
            releases.using(self.version, progress, self.checkout),
        ):
            yield

    def replay_arguments(self, path: Path) -> str:
        with self.in_force():
            return replay_arguments(path, self.engine)

    def process(self) -> EngineProcess:
        with self.in_force():
            return EngineProcess.shared(self.real.project)

    def close(self) -> None:
        with self.in_force():
            EngineProcess.close_shared(self.real.project)

    def own(self, case: Document) -> Document:
        """Return a case as this side plans it. Smaller blocks may need a larger pool."""
        for key, value in self.planned.items():
            table, name = key.split(".")
            others = {one: kept for one, kept in case.get(table, {}).items() if one != name}
            case = case | {table: others if value is None else others | {name: value}}
        if "config.groups" in self.planned:
            least = 1 + max(needs_of(case), default=0)
            case = assign(case, "config.num_blocks", max(least, case["config"]["num_blocks"]))
        return case

    def attempt(
        self, case: Document, watcher: Watcher | None = None, confirms: bool = True
    ) -> Trial:
        """A symptom is a finding on this side. Whatever else goes wrong has only a message."""
        try:
            scenario = parse(case := self.own(case))
            if beyond := self.real.out_of_reach(scenario):
                return Trial(message=f"kvsan cannot run {beyond[0]}")
        except (BadValue, Refusal) as error:
            return Trial(message=str(error))
        with self.in_force():
            trial = attempt(scenario, self.engine, watcher, confirms)
        if trial.symptom and not trial.result:
            return Trial(message=trial.message, undriven=Unchecked(trial.message, "report it"))
        if trial.symptom and lacks_room(case, trial.symptom, self.engine):
            return Trial(message=NO_ROOM)
        return trial


Sides = tuple[Side, Side]


def named(project: Project, word: str) -> Named:
    """A folder comes first. 0.36.0 is the release, and v0.36.0 the checkout's tag if it has one."""
    if source := checkouts.source_named(project, word):
        return source
    is_release, package = RELEASE.fullmatch(word), checkouts.package_here(project)
    if package and not (is_release and word[0].isdigit()):
        with suppress(*[GitError] * bool(is_release)):
            if commit := commit_of(package, word):
                return Source(package, commit)
    if is_release:
        return project.releases.spelled_out(word)
    if ".." in word and not os.path.exists(word) and package:
        raise InputError(f"{excerpt(word)}: give the two ends of a range as two words")
    if os.path.isdir(word):
        raise InputError(f"{word}: this folder holds no {project.package_in_checkout}/__init__.py")
    where = "of this checkout" if package else f"(you stand in no checkout of {project.title})"
    raise InputError(
        f"{excerpt(word)} is no release such as {project.releases.tested[-1]}, no folder, and no "
        f"git revision {where}"
    )


def working_tree(project: Project) -> Source:
    if not (package := checkouts.package_here(project)):
        raise InputError(
            f"{Path.cwd()} is in no checkout of {project.title}; go into one, or name both sides"
        )
    return Source(package)


def merge_base(package: Path) -> Source:
    """Return the latest commit that HEAD shares with a main branch, here or on any remote."""
    remotes = git_says(package, "remote").split()
    wanted = [f"refs/remotes/{remote}/{name}" for remote in remotes for name in _MAIN_BRANCHES]
    local = [f"refs/heads/{name}" for name in _MAIN_BRANCHES[1:]]
    found = git_says(package, "for-each-ref", "--format=%(refname)", *wanted, *local).split()
    own = git_says(package, "rev-parse", "--symbolic-full-name", "HEAD")
    # On the main branch itself, the commits that no remote has yet are part of the change.
    if branches := [one for one in found if one != own] or found:
        with suppress(GitError):
            return Source(package, git_says(package, "merge-base", "HEAD", *branches))
    raise InputError(
        "HEAD has no merge base with a branch main or master, as in a shallow clone; "
        "fetch the history, or name the base: review HEAD, for what is not yet committed"
    )


def opened(
    engine: str, code: Named, name: str, cleanup: ExitStack, progress: Progress | None
) -> Side:
    """Copy a checkout, and fetch whatever release is needed. It may raise `CannotCheck`."""
    project = real_engine(engine).project
    if isinstance(code, str):
        side = Side(code, engine, code)
    else:
        checkout = cleanup.enter_context(checkouts.copied(project, code))
        if code.commit and not code.commit.startswith(name):
            name = f"{name} ({code.commit[:12]})"
        side = Side(name, engine, checkouts.release_for(project, code), checkout)
    with side.in_force(progress):
        return side
