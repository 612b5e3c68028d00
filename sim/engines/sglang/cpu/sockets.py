"""Play the tokenizer's side of the scheduler's sockets, and run its event loop a turn at a time."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from inspect import signature
from typing import Any

from sim.engines.device.patching import override, returning
from sim.engines.sglang.launch import srt

zmq, greenlet = import_module("zmq"), import_module("greenlet")


class Sockets:
    """Every zmq socket that is made after this object leads to it."""

    def __init__(self) -> None:
        self.inbox: deque[object] = deque()
        self._outbox: list[Any] = []
        self._loop: Any = None
        self._has_polled = False
        self.flushes = 0
        """SGLang has said so many times that it has flushed its cache."""
        override(zmq.Context, socket=lambda _, kind: _Socket(self, kind))

    def turn(self, run_event_loop: Callable[[], None]) -> None:
        """Let the loop take all that is in the inbox, and go on until it polls for more."""
        if self._loop is None:
            self._loop = greenlet.greenlet(run_event_loop)
        self._loop.switch()

    def close(self) -> None:
        if self._loop:
            self._loop.throw()

    def send(self, message: object) -> None:
        self._outbox.append(message)
        if isinstance(message, srt("managers.io_struct").FlushCacheReqOutput):
            self.flushes += message.success

    def receive(self) -> object:
        """Each turn of SGLang's loop polls until it finds nothing, so the poll after that waits."""
        if self._has_polled:
            self._has_polled = False
            self._loop.parent.switch()
        if self.inbox:
            return self.inbox.popleft()
        self._has_polled = True
        raise zmq.Again

    def endings(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each request that SGLang has said to be over, with its reason."""
        messages, self._outbox = self._outbox, []
        for message in messages:
            if isinstance(message, srt("managers.io_struct").AbortReq):
                yield message.rid, message.finished_reason or {"type": "abort"}
            elif hasattr(message, "finished_reasons"):
                reasons = zip(message.rids, message.finished_reasons, strict=True)
                yield from ((rid, reason) for rid, reason in reasons if reason)

    def generate(self, rid: str, ids: list[int], sampling: dict[str, Any], **fields: Any) -> None:
        kind = srt("managers.io_struct").TokenizedGenerateReqInput
        parameters = srt("sampling.sampling_params").SamplingParams(temperature=0, **sampling)
        parameters.normalize(None)
        known = _fields(kind)
        if (salt := fields.pop("salt")) is not None:
            fields["cache_salt" if "cache_salt" in known else "extra_key"] = salt
        fields |= {"rid": rid, "input_ids": array("q", ids), "sampling_params": parameters}
        fields |= {"return_logprob": False, "logprob_start_len": -1, "top_logprobs_num": 0}
        required = dict.fromkeys(name for name in known if known[name])
        self.inbox.append(kind(**required | fields | {"stream": False}))

    def control(self, kind: str, **fields: Any) -> None:
        """Send the message of this name."""
        self.inbox.append(getattr(srt("managers.io_struct"), kind)(**fields))


class _Socket:
    def __init__(self, sockets: Sockets, kind: int) -> None:
        self._sockets, self._kind = sockets, kind

    def __getattr__(self, name: str) -> Callable[..., None]:
        return returning(None)

    def send_pyobj(self, message: object, **options: Any) -> None:
        self._sockets.send(message)

    def recv_pyobj(self, flags: int = 0) -> object:
        if self._kind != zmq.PULL:
            raise zmq.Again
        return self._sockets.receive()


@cache
def _fields(kind: type) -> dict[str, bool]:
    """Say of each field of a message whether it is required."""
    return {name: one.default is one.empty for name, one in signature(kind).parameters.items()}
