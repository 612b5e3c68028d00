"""Open a recording of either form, and hand out its frames one by one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sim.config.document import read_document, stream_head, stream_lines
from sim.config.load import interpret
from sim.config.overrides import assign
from sim.config.rules import BadValue, table
from sim.engines.recording.schema import RecordedStep
from sim.errors import InputError, excerpt

_read_step = table(RecordedStep)


class Recording:
    def __init__(self, path: Path, settings: Mapping[str, Any] | None) -> None:
        self.path = path
        head = stream_head(path)
        self.streamed = head is not None
        document = head or read_document(path)
        self._steps = document.get("steps")
        self._end = None if self.streamed else document.get("end", "complete")
        if not self.streamed and not isinstance(self._steps, list):
            raise InputError(
                f"{path}: steps: a recording needs this list; for a scenario, use the run command"
            )
        self.scenario = interpret(document, path, settings=settings)
        for name, value in (settings or {}).items():
            document = assign(document, name, value)
        self.is_of_vllm = "vllm" in document
        self.stated: dict[str, Any] = document["config"]
        """It holds the keys of `config` that were given, without the defaults of the others."""

    def frames(self) -> Iterator[RecordedStep]:
        last = None
        for place, frame in self._documents():
            try:
                step = _read_step(frame)
            except BadValue as bad:
                index = frame.get("step") if isinstance(frame, dict) else None
                name = f"step {index}" if type(index) is int else _after(last)
                raise InputError(
                    f"{self.path}: {place}{name}: {bad.key or 'the step'}: {bad.cause}"
                ) from None
            except RecursionError:
                raise InputError(f"{self.path}: {_after(last)}: nested too deep") from None
            last = step.step
            yield step
        if self._end is None:
            raise InputError(
                f"{self.path}: {_after(last)}: the recording is cut off; it has no last line "
                '{"end": "complete"}'
            )
        if self._end not in ("complete", "stopped"):
            raise InputError(
                f"{self.path}: end: expected 'complete' or 'stopped', not {excerpt(self._end)}"
            )

    @property
    def stopped_early(self) -> bool:
        """This is known only once the frames have run out."""
        return bool(self._end == "stopped")

    def _documents(self) -> Iterator[tuple[str, Any]]:
        if not self.streamed:
            yield from (("", frame) for frame in self._steps or ())
            return
        for number, frame in stream_lines(self.path):
            if self._end is not None:
                raise InputError(f"{self.path}: line {number}: there is more after the end")
            if "end" in frame:
                if len(frame) > 1:
                    raise InputError(f"{self.path}: line {number}: end needs a line of its own")
                self._end = frame["end"]
            else:
                yield f"line {number}: ", frame


def _after(last: int | None) -> str:
    return "at the first step" if last is None else f"after step {last}"
