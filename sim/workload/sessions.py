"""Give tokens to conversations that are known only by an id and the lengths of their turns."""

from collections import OrderedDict
from hashlib import blake2b
from typing import Generic, TypeVar

from sim.workload.reading import Reading

MAX_SESSIONS = 1 << 17
_FORGOTTEN = f"a session's history, once {MAX_SESSIONS:,} others followed it"

State = TypeVar("State")


def first_token_of(name: str | bytes) -> int:
    """Hash a name or a text to a token id above all hash ids and below requests' own tokens."""
    data = name.encode(errors="replace") if isinstance(name, str) else name
    return (1 << 47) + (int.from_bytes(blake2b(data, digest_size=6).digest()) >> 2)


class Recent(Generic[State]):
    """This keeps a state for each of the sessions that had a turn most recently."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._states: OrderedDict[int, State] = OrderedDict()
        self.get = self._states.get

    def put(self, session: int, state: State) -> None:
        self._states[session] = state
        self._states.move_to_end(session)
        if len(self._states) > MAX_SESSIONS:
            self._states.popitem(last=False)
            self._reading.notes[_FORGOTTEN] = 1


class Conversations:
    """A session is one run of tokens, since each prompt quotes the earlier turns and answers."""

    def __init__(self, reading: Reading) -> None:
        self._recent: Recent[tuple[int, int, int]] = Recent(reading)

    def first_token(self, session: int, prompt_length: int) -> int:
        """Return the first token of the next prompt of this session."""
        opening, last, base = self._recent.get(session) or (prompt_length, 0, session)
        if prompt_length == opening:
            base = session  # A load generator plays its conversations again.
        elif prompt_length < last:
            base = first_token_of(str(base))  # The history was cut, so its start is another.
        self._recent.put(session, (opening, prompt_length, base))
        return base
