"""This module turns a recording's frames back into Steps.

A misuse of memory passes on to the sanitizer. A file that contradicts itself is bad input.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, tee

from sim.caches.groups import Mamba
from sim.config.requests import RequestSpec
from sim.engines.layout import Layout
from sim.engines.model import Drafter
from sim.engines.recording.gaps import accepted_in, implied_checkpoints
from sim.engines.recording.reader import Recording
from sim.engines.recording.schema import RecordedRow, RecordedStep
from sim.engines.step import Checkpoint, Row, Step
from sim.engines.tables import Tables
from sim.errors import CannotCheck, InputError
from sim.trace.request import Request
from sim.workload.listed import listed_request


@dataclass(slots=True)
class _Progress:
    request: Request
    known: int
    """It counts the tokens of prompt and output, with those that a row in flight will give."""
    position: int = 0
    known_before: int = 0
    """So many tokens were known before its last row."""
    rejected: int = 0
    last_step: int = -1


class Playback:
    too_long = empty = 0

    def __init__(self, recording: Recording, layout: Layout) -> None:
        scenario = recording.scenario
        self._recording = recording
        self._config = scenario.config
        self._layout = layout
        self._drafter = Drafter(scenario)
        self._frames = recording.frames()
        self._tables = Tables(len(scenario.config.groups))
        self._live: dict[str, _Progress] = {}
        self._ended: set[str] = set()
        self._in_flight: list[Row] = []
        self._last_queue: list[int] = []
        self._index = -1
        self._complaint: str | None = None
        self._breach: InputError | None = None
        """This is the first broken limit. It waits, since a later step may show the harm."""
        self.total = 0
        self.copies_outside_tables = 0
        self.has_rows = self.lacks_free_queue = False
        self.derived_acceptances = self.implied_checkpoints = 0
        for name, spec in zip(scenario.request_ids, scenario.requests, strict=True):
            self._introduce(name, spec)

    def steps(self, faults: Callable[[], int]) -> Iterator[Step]:
        """Yield the Steps. `faults` returns how many faults the sanitizer has found.

        A row at the wrong position may be a misuse of memory, so it is handed on first. It is bad
        input only if the sanitizer finds nothing in it.
        """
        while frame := next(self._frames, None):
            self._enter(frame.step)
            yield self._step(frame)
            if self._complaint and not faults():
                raise self._error(self._complaint)
        if not self._recording.stopped_early and (self._live or self._in_flight):
            name = next(iter(self._live), None)
            left = f"{name} has not ended" if name else "its batch is still in flight"
            raise self._error(f"the recording is cut off here: {left}")
        if self._breach and not faults():
            raise self._breach

    def _enter(self, index: int) -> None:
        last, self._index = self._index, index
        if index <= last:
            raise self._error(f"it comes after step {last}; steps must count upwards")
        if index > last + 1 and (self._tables.of or self._in_flight):
            self._index = last + 1
            raise self._error(f"it is missing, although requests run; next is step {index}")

    def _introduce(self, name: str, spec: RequestSpec) -> None:
        if name in self._live or name in self._ended:
            raise self._error(f"requests: {name!r} names two requests")
        request = listed_request(spec, name, self.total, step_us=1)
        self._live[name] = _Progress(request, known=request.prompt_length)
        self.total += 1

    def _step(self, frame: RecordedStep) -> Step:
        step, tables = Step(frame.step), self._tables
        for key, blocks in frame.named_blocks():
            if (highest := max(blocks, default=0)) >= self._config.num_blocks:
                raise self._error(
                    f"{key}: there is no block {highest}; num_blocks is "
                    f"{self._config.num_blocks}, and counts the null block 0"
                )
        for spec in frame.requests:
            name = spec.id or f"r{self.total}"
            self._introduce(name, replace(spec, arrival=frame.step, abort_step=None))
        step.aborted = [self._end(name, "aborted") for name in frame.aborted]
        for name in frame.preempted:
            step.preempted.append(self._running(name, "preempted"))
            tables.close(step.preempted[-1:])
        step.rows = [self._row(row, frame) for row in frame.scheduled]
        self.has_rows |= bool(step.rows)
        self._edit_tables(frame, step)
        step.checkpoints = tuple(self._checkpoints(frame, step.rows))
        step.zero, step.copies = frame.zero or [], frame.copies
        self.copies_outside_tables += sum(not tables.holds(block) for _, block in frame.copies)
        self._check_copies_were_allocated(frame, step)
        step.tokens = sum(row.tokens for row in step.rows)
        step.blocks_in_use = tables.blocks_in_use
        self._deliver(frame, step)
        if frame.free_queue is not None:
            step.free_queue = frame.free_queue
            if frame.num_free not in (None, len(frame.free_queue)):
                self._complain(f"num_free: free_queue lists {len(frame.free_queue)} blocks")
        elif frame.num_free is not None:
            step.num_free = frame.num_free
        elif step.rows:
            self.lacks_free_queue = True
        if frame.stalled:
            step.stalled = self._end(frame.stalled.id, "stalled"), frame.stalled.reason
        return step

    def _check_copies_were_allocated(self, frame: RecordedStep, step: Step) -> None:
        """A block that is taken, filled and cached within one step moves in the free queue."""
        before, after = self._last_queue, frame.free_queue or []
        self._last_queue = after
        if not frame.copies:
            return
        used = {*chain(*frame.copies), *(checkpoint.block for checkpoint in step.checkpoints)}
        free = {block for block in {*before} & {*after} if not self._tables.holds(block)}
        idle = free - used
        for block in free & {destination for _, destination in frame.copies} if idle else ():
            ahead = [idle.intersection(queue[: queue.index(block)]) for queue in (before, after)]
            if ahead[0] == ahead[1]:
                self._note_breach(f"copies: block {block} is written, but stays in the free queue")

    def _row(self, recorded: RecordedRow, frame: RecordedStep) -> Row:
        name, now = recorded.id, self._index
        progress = self._find(name, "scheduled")
        request = progress.request
        if progress.last_step == now:
            raise self._error(f"scheduled: {name} has two rows")
        if recorded.admitted == (request in self._tables.of):
            problem = "is admitted while running" if recorded.admitted else "was never admitted"
            raise self._error(f"scheduled: {name} {problem}")
        start, tokens, drafts = recorded.computed, recorded.tokens, recorded.drafts
        row = Row(request, start, tokens, drafts, recorded.admitted, recorded.samples)
        if recorded.accepted is not None:
            row.accepted = recorded.accepted
        elif row.admitted or not drafts or self._drafter.has_script(request):
            row.accepted = self._drafter.accepted(row, now)
        else:
            row.accepted = self._derive_acceptance(recorded, frame, progress)
        if row.admitted:
            self._tables.open(request)
            progress.position, progress.rejected = start, 0
        self._follow(row, progress, is_alone=len(frame.scheduled) == 1)
        return row

    def _derive_acceptance(self, row: RecordedRow, frame: RecordedStep, progress: _Progress) -> int:
        remaining = min(progress.request.full_length, self._config.max_model_len) - progress.known
        self._frames, later = tee(self._frames)
        accepted = accepted_in(row, chain([frame], later), self._config.async_scheduling, remaining)
        if accepted is None:
            raise CannotCheck(
                f"{self._recording.path}: step {self._index}: {row.id}'s row has drafts, and "
                "neither it nor a later step says how many were accepted",
                "give each such row its `accepted`, or each step its `emitted`",
            )
        self.derived_acceptances += 1
        return accepted

    def _checkpoints(self, frame: RecordedStep, rows: list[Row]) -> Iterator[Checkpoint]:
        groups = self._layout.groups
        for name, group, length, block in frame.checkpoints:
            row = next((row for row in rows if row.request.id == name), None)
            if not (row and row.computed < length <= row.computed + row.tokens - row.drafts):
                raise self._error(f"checkpoints: no row of {name!r} computes token {length}")
            if group >= len(groups) or not isinstance(groups[group], Mamba):
                raise self._error(f"checkpoints: group {group} is no Mamba group")
            yield Checkpoint(row.request, group, length, block)
        for row in () if frame.checkpoints else rows:
            tables = self._tables.of[row.request]
            for checkpoint in implied_checkpoints(row, tables, self._config, self._layout):
                self.implied_checkpoints += 1
                yield checkpoint

    def _follow(self, row: Row, progress: _Progress, is_alone: bool) -> None:
        name = row.request.id
        in_flight = self._config.async_scheduling and progress.last_step == self._index - 1
        unheard = progress.rejected if in_flight else 0
        end = row.computed - unheard + row.tokens - row.drafts
        if row.computed != progress.position + unheard:
            self._complain(
                f"scheduled: {name} has computed = {row.computed}, but its rows so far "
                f"come to {progress.position + unheard}"
            )
        elif end > progress.known or row.samples != (end == progress.known):
            self._complain(
                f"scheduled: {name}'s row ends at token {end} of {progress.known} known, "
                f"with samples = {str(row.samples).lower()}"
            )
        heard = progress.known_before if in_flight else progress.known
        if broken := self._broken_limit(row, heard, is_alone):
            self._note_breach(f"scheduled: {name} {broken}")
        progress.known_before = progress.known
        progress.position, progress.rejected = end + row.accepted, row.drafts - row.accepted
        progress.known = progress.position + 1 if row.samples else progress.known
        progress.last_step = self._index

    def _broken_limit(self, row: Row, heard: int, is_alone: bool) -> str | None:
        """Name a stated limit that the row breaks, if the scheduler knows of `heard` tokens."""
        config, request = self._config, row.request
        output, threshold = heard - request.prompt_length, config.long_prefill_token_threshold
        if config.speculative and row.drafts > config.max_drafts:
            return f"has {row.drafts} drafts, but speculative.k is {config.max_drafts}"
        if heard >= request.full_length:
            return f"runs on after token {output} of its output, which is its last"
        if "max_model_len" in self._recording.stated and output and heard >= config.max_model_len:
            return f"runs on, but max_model_len is {config.max_model_len}"
        if 0 < threshold < row.tokens and not is_alone:
            return f"has {row.tokens} tokens, but long_prefill_token_threshold is {threshold}"
        return None

    def _edit_tables(self, frame: RecordedStep, step: Step) -> None:
        num_groups = len(self._config.groups)
        for name, group, column, blocks in frame.changes:
            request = self._running(name, "changes")
            if group >= num_groups:
                raise self._error(f"changes: there is no group {group}")
            self._tables.edit(step, request, group, column, blocks)
        if frame.tables is None:
            if not self._recording.streamed and self._tables.of:
                raise self._error("tables: this key is required while requests run")
            return
        for request in self._tables.of:
            if request.id not in frame.tables:
                raise self._error(f"tables: {request.id} is running, but has none")
        for name, tables in frame.tables.items():
            request = self._running(name, "tables")
            if len(tables) != num_groups:
                raise self._error(f"tables: {name} has {len(tables)} for {num_groups} groups")
            for group, table in enumerate(tables):
                self._tables.replace(step, request, group, table)

    def _deliver(self, frame: RecordedStep, step: Step) -> None:
        rows = step.rows
        if self._config.async_scheduling:
            rows, self._in_flight = self._in_flight, rows
        returned = {
            row.request.id: 1 + row.accepted
            for row in rows
            if row.samples and row.request.id in self._live
        }
        emitted = returned if frame.emitted is None else frame.emitted
        for name in sorted({*returned, *emitted}):
            kept, due = emitted.get(name, 0), returned.get(name, 0)
            if kept > due or (kept < due and name not in frame.finished):
                self._complain(f"emitted: {name} keeps {kept} tokens, but its row returns {due}")
        for name in frame.finished:
            step.finished.append(self._end(name, "finished"))
            if name not in returned:
                self._complain(f"finished: {name} got no output in this step")

    def _find(self, name: str, key: str) -> _Progress:
        if name not in self._live:
            problem = "has already ended" if name in self._ended else "is not among the requests"
            raise self._error(f"{key}: {name!r} {problem}")
        progress = self._live[name]
        if progress.request.arrival_us > self._index:
            raise self._error(f"{key}: {name} arrives only at step {progress.request.arrival_us}")
        return progress

    def _running(self, name: str, key: str) -> Request:
        request = self._find(name, key).request
        if request not in self._tables.of:
            raise self._error(f"{key}: {name} is not running")
        return request

    def _end(self, name: str, key: str) -> Request:
        request = self._find(name, key).request
        del self._live[name]
        self._ended.add(name)
        self._tables.close([request])
        return request

    def _error(self, claim: str) -> InputError:
        step = f"step {self._index}" if self._index >= 0 else "before step 0"
        return InputError(f"{self._recording.path}: {step}: {claim}")

    def _complain(self, complaint: str) -> None:
        self._complaint = self._complaint or complaint

    def _note_breach(self, claim: str) -> None:
        self._breach = self._breach or self._error(claim)
