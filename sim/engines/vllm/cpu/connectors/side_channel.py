"""Serve the handshake of NIXL's connector in memory, where vLLM would use ZeroMQ's sockets.

The prefill node's listener keeps its thread. It only runs while the one who asked it waits.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

import zmq

PATIENCE_SECONDS = 30


class Line:
    """This is both ends of one address. An empty question means that the line is closed."""

    def __init__(self) -> None:
        self.questions: SimpleQueue[bytes] = SimpleQueue()
        self.answers: SimpleQueue[Sequence[bytes]] = SimpleQueue()


class Socket:
    def __init__(self, line: Line, is_listener: bool) -> None:
        self._line, self._is_listener = line, is_listener

    def setsockopt(self, option: int, value: int) -> None:
        """No answer is ever late."""

    def send(self, question: bytes) -> None:
        self._line.questions.put(question)

    def send_multipart(self, frames: Sequence[bytes]) -> None:
        self._line.answers.put(frames[2:])  # The first two say who has asked.

    def recv_multipart(self) -> Sequence[bytes]:
        if not self._is_listener:
            try:
                return self._line.answers.get(timeout=PATIENCE_SECONDS)
            except Empty:
                raise TimeoutError("the prefill node does not answer the handshake") from None
        if question := self._line.questions.get():
            return b"decode", b"", question
        self._line.questions.put(b"")
        time.sleep(0.001)  # The listener asks again until it is told to stop.
        raise zmq.Again


class SideChannel:
    def __init__(self) -> None:
        self._lines: defaultdict[str, Line] = defaultdict(Line)
        self.error: Exception | None = None
        """The first handshake that failed raised this."""

    @contextmanager
    def socket(self, kind: int, address: str) -> Iterator[Socket]:
        yield Socket(self._lines[address], is_listener=kind == zmq.ROUTER)

    def close(self) -> None:
        for line in self._lines.values():
            line.questions.put(b"")

    def submit(self, handshake: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """This stands in for the worker's pool of threads. A handshake takes no time."""
        future = Future[Any]()
        try:
            future.set_result(handshake(*arguments))
        except Exception as error:
            self.error = self.error or error
            future.set_exception(error)
        return future

    def shutdown(self, wait: bool = True) -> None:
        """The pool has no thread to end."""
