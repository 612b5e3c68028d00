"""An engine runs in processes of its own, since a stand-in for the GPU changes torch for good."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from importlib.machinery import PathFinder
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NoReturn

from sim.cache import cache_folder
from sim.engines.real.messages import Ready, loads
from sim.engines.real.project import Project
from sim.errors import CannotCheck, CannotDrive
from sim.trace.request import Request

PATIENCE_SECONDS = 600
"""A process that says nothing for so long is taken to hang."""
ALSO_TRACED = "KVSAN_ALSO_TRACED"
"""This variable names files beside the KV code whose lines are to be traced."""
_SCRATCH = "kvsan-"


class Died(Exception):
    """The process has ended, or hangs, as the message says."""


def import_path(project: Project) -> tuple[str, ...]:
    """A child imports the chosen code, or else the package that this process would."""
    project.releases.require_installed()
    return *project.releases.folders(), *map(os.path.abspath, sys.path)


def package_folder(project: Project, package: str | None = None) -> Path | None:
    """Return the folder from which a child imports the engine, or another package."""
    name = package or project.package
    spec = PathFinder.find_spec(name, list(import_path(project))) or find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def variables_of(project: Project) -> tuple[tuple[str, str], ...]:
    """A child reads some of them only as it starts."""
    leads = *project.variables, ALSO_TRACED
    return tuple(sorted(one for one in os.environ.items() if one[0].startswith(leads)))


def fingerprint(project: Project) -> str:
    """Name the code that is judged. An edited checkout keeps its version, so its files count."""
    digest = blake2b(repr(variables_of(project)).encode(), digest_size=16)
    for package, pattern in ((project.package, "**/*.py"), ("transformers", "__init__.py")):
        if folder := package_folder(project, package):
            for file in sorted(folder.glob(pattern)):
                digest.update(bytes(file.relative_to(folder)) + file.read_bytes())
    return digest.hexdigest()


class Child:
    """It starts at once, and is waited for only when it is first needed."""

    def __init__(
        self,
        project: Project,
        module: str,
        variables: Mapping[str, str],
        log: IO[Any] | int = 2,
        *words: str,
    ) -> None:
        self.project = project
        (self._inbox, its_outbox), (its_inbox, self._outbox) = Pipe(False), Pipe(False)
        ends = its_inbox.fileno(), its_outbox.fileno()
        self._scratch, self._owner = TemporaryDirectory(prefix=_SCRATCH), os.getpid()
        own = {
            "PYTHONPATH": os.pathsep.join(import_path(project)),
            "PYTHONHASHSEED": "0",  # Set order would follow a random seed.
            "TMPDIR": self._scratch.name,
            project.releases.variable: "",
            project.releases.checkout_variable: "",
        }
        if sys.dont_write_bytecode:  # Compiling afresh would triple the time of each start.
            own |= {
                "PYTHONDONTWRITEBYTECODE": "",
                "PYTHONPYCACHEPREFIX": str(cache_folder("python")),
            }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, ends), *words],
            pass_fds=ends,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **variables, **own},
            process_group=0,
        )
        its_inbox.close()
        its_outbox.close()
        atexit.register(self.close)
        self._ready: Ready | None = None
        self.is_in_step = True
        """It can take a job. An interrupt in the middle of a message would leave this unset."""

    @property
    def ready(self) -> Ready:
        """Importing an engine takes about ten seconds."""
        if self._ready is None:
            try:
                self._ready = self.receive({})
            except BaseException as error:
                self.close()
                if isinstance(error, Died):
                    what = f"{self.project.title}'s process {error} as it started"
                    raise CannotDrive(what, self.project.log_advice) from None
                raise
        return self._ready

    @property
    def is_usable(self) -> bool:
        return self.is_in_step and self._owner == os.getpid()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, message: object) -> None:
        assert self.ready
        self.is_in_step = False
        try:
            self._outbox.send(message)
        except BrokenPipeError:
            raise self._death() from None

    def receive(self, requests: dict[int, Request]) -> Any:
        if not self._inbox.poll(PATIENCE_SECONDS):
            raise Died(f"made no step in {PATIENCE_SECONDS} seconds")
        try:
            message = loads(self._inbox.recv_bytes(), requests.__getitem__)
        except EOFError:
            raise self._death() from None
        if isinstance(message, Exception):
            self.is_in_step = True
            raise message
        return message

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._owner == os.getpid():
            self.is_in_step = False
            with suppress(ProcessLookupError):
                if self._process.returncode is None:
                    os.killpg(self.pid, signal.SIGKILL)  # It may have children too.
            self._process.wait()
            self._scratch.cleanup()

    def _death(self) -> Died:
        status = self._process.wait()
        return Died(
            f"was ended by {signal.Signals(-status).name}"
            if status < 0
            else f"exited with {status}"
        )


def pipes_without_network() -> tuple[Connection, Connection]:
    """A child calls this first. Return the pipe that it reads, and the one that it writes."""
    sys.addaudithook(_refuse_the_network)
    inbox, outbox = map(int, sys.argv[1:3])
    return Connection(inbox, writable=False), Connection(outbox, readable=False)


def leave() -> NoReturn:
    """A child ends with this. Its parent may have been killed before it could clear up."""
    if os.path.basename(scratch := os.environ["TMPDIR"]).startswith(_SCRATCH):
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # An engine's clean-up expects a GPU, and Triton would print pages about leaks.


def _refuse_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        what = f"a connection to {arguments[1][0]}, which the engine or a connector tried to open"
        raise CannotCheck(what, "configure it to need no server: kvsan allows it no network")
