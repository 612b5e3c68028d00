"""Open a recording of either form, and hand out its frames one by one."""

from collections.abc import Iterator, Mapping
from itertools import repeat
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
        self._steps: Any = document.get("steps")
        self._end = None if self.streamed else document.get("end", "complete")
        if not self.streamed and not isinstance(self._steps, list):
            advice = "for a scenario, use the run command"
            raise self._error(f"steps: a recording needs this list; {advice}")
        self.scenario = interpret(document, path, settings=settings)
        for name, value in (settings or {}).items():
            document = assign(document, name, value)
        self.is_of_vllm = "vllm" in document
        self.stated: dict[str, Any] = document["config"]
        """It holds the keys of `config` that were given, without the defaults of the others."""

    def frames(self) -> Iterator[RecordedStep]:
        after = "at the first step"
        for line, frame in self._lines() if self.streamed else zip(repeat(""), self._steps):
            try:
                step = _read_step(frame)
            except BadValue as bad:
                index = frame.get("step") if isinstance(frame, dict) else None
                name = f"step {index}" if type(index) is int else after
                raise self._error(f"{line}{name}: {bad.key or 'the step'}: {bad.cause}") from None
            except RecursionError:
                raise self._error(f"{after}: nested too deep") from None
            after = f"after step {step.step}"
            yield step
        if self._end is None:
            last_line = '{"end": "complete"}'
            raise self._error(f"{after}: the recording is cut off; it has no last line {last_line}")
        if self._end not in ("complete", "stopped"):
            raise self._error(f"end: expected 'complete' or 'stopped', not {excerpt(self._end)}")

    @property
    def stopped_early(self) -> bool:
        """This is known only once the frames have run out."""
        return bool(self._end == "stopped")

    def _lines(self) -> Iterator[tuple[str, Any]]:
        for number, frame in stream_lines(self.path):
            if self._end is not None:
                raise self._error(f"line {number}: there is more after the end")
            if "end" not in frame:
                yield f"line {number}: ", frame
            elif len(frame) > 1:
                raise self._error(f"line {number}: end needs a line of its own")
            self._end = frame.get("end")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}")
