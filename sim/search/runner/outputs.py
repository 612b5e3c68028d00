"""The files that a run writes as it goes. A write that fails does not end the run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Generic, Protocol, TextIO, TypeVar

from sim.atomic import atomic_text
from sim.errors import WriteError

Item = TypeVar("Item")
Written = TypeVar("Written", contravariant=True)


class Format(Protocol[Written]):
    def write(self, item: Written, /) -> None: ...

    def finish(self, complete: bool) -> None: ...


class Output(Generic[Item]):
    """The file appears only if `finish` is reached before `cleanup` closes."""

    def __init__(
        self, path: Path, begin: Callable[[TextIO], Format[Item]], cleanup: ExitStack
    ) -> None:
        self.failure: WriteError | None = None
        self._open = ExitStack()
        cleanup.push(lambda *error: self._open.__exit__(*error) and False)
        with self._giving_up_on_failure():
            self._format = begin(self._open.enter_context(atomic_text(path)))

    def tap(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self.failure:
                with self._giving_up_on_failure():
                    self._format.write(item)
            yield item

    def finish(self, complete: bool) -> None:
        if not self.failure:
            with self._giving_up_on_failure():
                self._format.finish(complete)
                self._open.close()

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            with self._open as files:  # An error passes through them, which removes the draft.
                yield
                kept = files.pop_all()
            self._open = kept
        except WriteError as failure:
            self.failure = failure
