"""Conversations that are known only by an id and the lengths of their turns."""

from collections import OrderedDict
from hashlib import blake2b
from typing import Generic, TypeVar

from sim.workload.reading import Reading

MAX_SESSIONS = 1 << 17

State = TypeVar("State")


def stream_of(name: str | bytes) -> int:
    """The first token of what `name` stands for: above all hash ids, below requests' own tokens."""
    data = name.encode(errors="replace") if isinstance(name, str) else name
    return (1 << 47) + (int.from_bytes(blake2b(data, digest_size=6).digest()) >> 2)


class Recent(Generic[State]):
    """What is known of the sessions that were heard from last."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._states: OrderedDict[int, State] = OrderedDict()
        self.get = self._states.get

    def put(self, session: int, state: State) -> None:
        self._states[session] = state
        self._states.move_to_end(session)
        if len(self._states) > MAX_SESSIONS:
            self._states.popitem(last=False)
            self._reading.notes[
                f"a session's history, once {MAX_SESSIONS:,} others followed it"
            ] = 1


class Streams:
    """A session is one stream of tokens: each prompt quotes the turns before it, outputs too."""

    def __init__(self, reading: Reading) -> None:
        self._recent: Recent[tuple[int, int, int]] = Recent(reading)

    def first_token(self, session: int, prompt_length: int) -> int:
        opening, last, stream = self._recent.get(session) or (prompt_length, 0, session)
        if prompt_length == opening:
            stream = session  # A load generator plays its conversations again.
        elif prompt_length < last:
            stream = stream_of(str(stream))  # The history was cut, so its start is another.
        self._recent.put(session, (opening, prompt_length, stream))
        return stream
