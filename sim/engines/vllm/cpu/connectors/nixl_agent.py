"""This stands in for the agent of the `nixl` package, and serves its calls in memory."""

from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from sim.engines.device.gpu import Gpu
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.connectors.network import End, Network, Read
from sim.errors import CannotDrive, EngineCrash

_OWN = "NIXL_INIT_AGENT"
"""NIXL's callers name their own agent so."""
_STRIDED = 5
"""A descriptor has an address, a size and a device, and with two more a stride and a count."""


@dataclass
class Agents:
    """These are all the agents on one network."""

    network: Network
    named: dict[str, "Agent"] = field(default_factory=dict)
    error: Exception | None = None
    """vLLM takes every exception for a failed load, so the first is kept to be raised later."""

    def fail(self, error: Exception) -> NoReturn:
        self.error = self.error or error
        raise error


class Descriptors(NamedTuple):
    agent: "Agent"
    runs: NDArray[np.int64]
    """Each row is an address and a size."""


class Agent:
    def __init__(self, agents: Agents, name: str, config: Any = None) -> None:
        self._agents, self._network, self._name, self._gpu = (
            agents,
            agents.network,
            name,
            Gpu.current,
        )
        self._registered: list[tuple[int, int]] = []
        self._inbox: list[tuple[str, bytes, Read | None]] = []
        agents.named[name] = self

    def __getattr__(self, name: str) -> NoReturn:
        what = f"vLLM calls {name} of NIXL's agent, for which kvsan has no stand-in"
        self._agents.fail(CannotDrive(what, "use a release that docs/vllm.md lists as tested"))

    def get_reg_descs(self, descriptors: Any, mem_type: str | None = None) -> Any:
        return descriptors

    get_xfer_descs = get_reg_descs

    def register_memory(self, descriptors: Any, backends: Any = None) -> None:
        self._registered += [(address, size) for address, size, *_ in descriptors]

    def _let_go(self, *what: Any) -> None:
        """Nothing has to be given back. A read that has begun cannot be called off."""

    deregister_memory = release_dlist_handle = release_xfer_handle = remove_remote_agent = _let_go

    def get_agent_metadata(self) -> bytes:
        return self._name.encode()

    def add_remote_agent(self, metadata: bytes) -> str:
        return metadata.decode()

    def check_remote_metadata(self, name: str) -> bool:
        return name in self._agents.named

    def prep_xfer_dlist(self, name: str, descriptors: Any, mem_type: Any = None) -> Descriptors:
        rows = np.array(descriptors, np.int64)
        if rows.shape[1] == _STRIDED:
            strides, counts = rows[:, 3], rows[:, 4]
            places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            rows = np.repeat(rows, counts, axis=0)
            rows[:, 0] += places * np.repeat(strides, counts)
        return Descriptors(self if name == _OWN else self._agents.named[name], rows[:, :2])

    def make_prepped_xfer(
        self,
        operation: str,
        local: Descriptors,
        local_indices: Any,
        remote: Descriptors,
        remote_indices: Any,
        notif_msg: bytes = b"",
    ) -> Read:
        """The message begins with vLLM's name for the request."""
        name = notif_msg.partition(b":")[0]
        if operation != "READ" or not name.isdigit():
            what = f"a {operation} over NIXL with the message {notif_msg!r}"
            self._agents.fail(CannotDrive(what, "use a release that docs/vllm.md lists as tested"))
        source, target = self._end(remote, remote_indices), self._end(local, local_indices)
        if [size for _, size in source.runs] != [size for _, size in target.runs]:
            self._reject("whose two sides differ in size")
        inbox = remote.agent._inbox
        return Read(
            int(name), source, target, lambda read: inbox.append((self._name, notif_msg, read))
        )

    def transfer(self, read: Read) -> str:
        self._network.post(read)
        return "PROC"

    def check_xfer_state(self, read: Read) -> str:
        if not read.has_landed:
            return "PROC"
        self._network.hear(read)
        return "ERR" if read.fails else "DONE"

    def get_xfer_telemetry(self, read: Read) -> SimpleNamespace:
        sizes = [size for _, size in read.target.runs]
        return SimpleNamespace(
            xferDuration=1, postDuration=1, totalBytes=sum(sizes), descCount=len(sizes)
        )

    def send_notif(self, name: str, notif_msg: bytes) -> None:
        self._agents.named[name]._inbox.append((self._name, notif_msg, None))

    def get_new_notifs(self) -> dict[str, list[bytes]]:
        messages = defaultdict(list)
        for sender, message, read in self._inbox:
            messages[sender].append(message)
            if read:
                self._network.hear(read)
        self._inbox.clear()
        return messages

    def _end(self, descriptors: Descriptors, indices: Any) -> End:
        agent, chosen = descriptors.agent, np.asarray(indices, np.int64)
        if ((chosen < 0) | (chosen >= len(descriptors.runs))).any():
            self._reject("of a descriptor that does not exist")
        runs = [(address, size) for address, size in descriptors.runs[chosen].tolist()]
        for address, size in runs:
            if not any(0 <= address - low <= room - size for low, room in agent._registered):
                self._reject(f"of memory that {agent._gpu.pool} has not registered")
        return End(agent._gpu, runs)

    def _reject(self, why: str) -> NoReturn:
        message = f"step {self._gpu.log.step}: vLLM asks NIXL for a read {why}"
        self._agents.fail(EngineCrash(message, Sources.caller() or "NIXL"))
