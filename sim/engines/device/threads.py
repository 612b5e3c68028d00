"""Let a connector's threads take turns with the engine's, so that a run can be repeated.

One thread runs at a time, until it waits for a lock, a queue, the clock or the GPU. Python builds
its queues, events and futures on the lock that is replaced here. The clock is a simulated one.
"""

import _thread
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import inf
from typing import ClassVar
from unittest.mock import patch

from sim.engines.device.sources import Sources
from sim.errors import EngineCrash

STEP_SECONDS = 0.008
PATIENCE_SECONDS = 2.0
"""A thread that computes for so long without a pause is taken to spin until another has run."""
IDLE_SECONDS = 0.002
"""One that computes less than this in a real second waits for something that kvsan cannot see."""
MOST_LEFT_OVER = 32
"""So many threads outlive their runs, since a pool of them may belong to a module."""

_sleep, _start, _join = time.sleep, threading.Thread.start, threading.Thread.join


class Turn:
    """This is a thread's place in the round."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread = thread
        self.is_ready: Callable[[], bool] = lambda: True
        self.deadline = inf
        self.waits_for_the_gpu = False
        self.is_loose = False
        """It runs whenever it likes, since it waits for something that kvsan cannot see."""
        self.must_end = self.has_ended = False
        self._go, self._back = _thread.allocate_lock(), _thread.allocate_lock()
        self._go.acquire()
        self._back.acquire()

    def may_run(self) -> bool:
        is_waiting = not (self.is_loose or self.has_ended)
        return is_waiting and (self.deadline <= Threads.now or self.is_ready())

    def give(self) -> None:
        began = before = time.process_time()
        self._go.release()
        while not (self.is_loose or self._back.acquire(timeout=1)):
            now = time.process_time()
            self.is_loose = now - before < IDLE_SECONDS or now - began > PATIENCE_SECONDS
            before = now

    def give_back(self) -> None:
        if not self.is_loose:
            self._back.release()

    def wait(self) -> None:
        while not self._go.acquire(timeout=PATIENCE_SECONDS):
            is_awaited = time.process_time() - Threads.call_began > PATIENCE_SECONDS
            if is_awaited and (self.waits_for_the_gpu or self.may_run()):
                self.is_loose = True
                break
        if self.must_end:
            raise SystemExit


class Threads:
    now: ClassVar[float] = 0.0
    call_began: ClassVar[float] = inf
    """Since this time of the process, the engine's thread has been in the connector's code."""
    _engine: ClassVar[int | None] = None
    """While threads take turns, this one gives them out."""
    _turns: ClassVar[dict[int, Turn]] = {}
    """They stand under their threads' idents, the one that ran longest ago first."""
    _errors: ClassVar[list[Exception]] = []

    @classmethod
    @contextmanager
    def taking_turns(cls, around: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
        """Adopt the threads that start meanwhile. Each does its work inside `around`."""
        stand_ins = (
            (threading, {"Lock": Lock, "_allocate_lock": Lock, "_CRLock": None}),
            (threading.Thread, {"start": lambda one: cls._adopt(one, around), "join": _joined}),
            (queue, {"SimpleQueue": vars(queue)["_PySimpleQueue"]}),
            (time, {"sleep": _slept}),
        )
        with ExitStack() as patches:
            for owner, attributes in stand_ins:
                patches.enter_context(patch.multiple(owner, **attributes))
            cls._engine = _thread.get_ident()
            try:
                yield
            finally:
                for turn in [one for one in cls._turns.values() if not one.is_loose][
                    :-MOST_LEFT_OVER
                ]:
                    turn.must_end = True
                    turn.give()
                cls._engine = None
                cls._errors.clear()

    @classmethod
    @contextmanager
    def in_call(cls) -> Iterator[None]:
        cls.call_began = time.process_time()
        try:
            yield
        finally:
            cls.call_began = inf

    @classmethod
    def run_ready(cls, seconds: float = 0.0) -> bool:
        """Let time pass, and the threads run until all wait. Say whether any has run."""
        cls.now += seconds
        has_run = False
        while turn := next((one for one in list(cls._turns.values()) if one.may_run()), None):
            cls._give(turn)
            has_run = True
        if cls._errors:
            raise cls._errors.pop(0)
        return has_run

    @classmethod
    def is_in_one(cls) -> bool:
        return _thread.get_ident() in cls._turns

    @classmethod
    def is_orderly(cls) -> bool:
        """Say whether the calling thread takes turns."""
        turn = cls._turns.get(ident := _thread.get_ident())
        return not turn.is_loose if turn else ident == cls._engine

    @classmethod
    def loose(cls) -> list[str]:
        return [turn.thread.name for turn in list(cls._turns.values()) if turn.is_loose]

    @classmethod
    def wait_for_the_gpu(cls, has_ended: Callable[[], bool]) -> None:
        """A connector's thread waits until the work has ended, or until the engine needs it."""
        if cls.is_in_one() and cls.is_orderly() and not has_ended():
            turn = cls._turns[_thread.get_ident()]
            turn.waits_for_the_gpu = True
            cls.wait(has_ended, inf)
            turn.waits_for_the_gpu = False

    @classmethod
    def wait(cls, is_ready: Callable[[], bool], seconds: float) -> None:
        """Let the others run until `is_ready` holds, or until the time is up."""
        deadline = cls.now + max(seconds, 1e-6)
        if turn := cls._turns.get(_thread.get_ident()):
            turn.is_ready, turn.deadline = is_ready, deadline
            turn.give_back()
            turn.wait()
            return
        while not is_ready() and cls.now < deadline:
            if not cls.run_ready():
                cls._idle(deadline)

    @classmethod
    def _idle(cls, deadline: float) -> None:
        """Every thread waits, so the GPU's work ends, or else time passes."""
        turns = [turn for turn in list(cls._turns.values()) if not turn.is_loose]
        deadline = min([deadline, *(turn.deadline for turn in turns)])
        if turn := next((one for one in turns if one.waits_for_the_gpu), None):
            cls._give(turn)
        elif cls.loose():
            _sleep(STEP_SECONDS)
            cls.now += STEP_SECONDS
        elif deadline < inf:
            cls.now = deadline
        else:
            raise EngineCrash("deadlock: every thread waits for another", Sources.caller() or "")

    @classmethod
    def _give(cls, turn: Turn) -> None:
        assert turn.thread.ident
        cls._turns[turn.thread.ident] = cls._turns.pop(turn.thread.ident)
        turn.give()

    @classmethod
    def _adopt(
        cls, thread: threading.Thread, around: Callable[[], AbstractContextManager[None]]
    ) -> None:
        turn, run, is_listed = Turn(thread), thread.run, _thread.allocate_lock()

        def run_in_turn() -> None:
            cls._turns[ident := _thread.get_ident()] = turn
            is_listed.release()
            try:
                turn.wait()
                with around():
                    run()
            except Exception as error:
                cls._errors.append(error)
            finally:
                del cls._turns[ident]
                turn.has_ended = True
                turn.give_back()

        vars(thread).update(run=run_in_turn, turn=turn)
        vars(thread)["_started"].wait = is_listed.acquire  # `start` must not give up its turn.
        is_listed.acquire()
        _start(thread)


class Lock:
    """This stands in for `threading.Lock`. For a thread that takes no turns, it is a plain one."""

    def __init__(self) -> None:
        self._real = real = _thread.allocate_lock()
        self.release, self.locked = real.release, real.locked

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        while not self._real.acquire(False):
            if not (blocking and Threads.is_orderly()):
                return self._real.acquire(blocking, timeout)
            Threads.wait(lambda: not self.locked(), inf if timeout < 0 else timeout)
            blocking = timeout < 0 or not Threads.is_orderly()
            timeout = timeout if blocking else -1
        return True

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        if self.locked():
            self.release()


def _slept(seconds: float) -> None:
    if Threads.is_orderly():
        Threads.wait(lambda: False, seconds)
    else:
        _sleep(seconds)


def _joined(thread: threading.Thread, timeout: float | None = None) -> None:
    turn = vars(thread).get("turn")
    if turn and Threads.is_orderly():
        Threads.wait(lambda: turn.has_ended, inf if timeout is None else timeout)
        timeout = None if turn.has_ended else 0
    _join(thread, timeout)
