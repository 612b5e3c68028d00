"""These are the ways in which a kernel fails to compile or to finish."""


class Untranslatable(Exception):
    """The kernel cannot be run here. That says nothing against the kernel."""


class KernelFault(Exception):
    """The kernel went wrong at this line of its source."""

    def __init__(self, message: str, file: str, line: int, function: str) -> None:
        super().__init__(message, file, line, function)
        self.message, self.file, self.line, self.function = message, file, line, function

    def __str__(self) -> str:
        return self.message


class WildPointer(KernelFault):
    """The kernel was about to load or store outside valid memory."""

    def __init__(self, message: str, file: str, line: int, function: str, is_store: bool) -> None:
        super().__init__(message, file, line, function)
        self.args = (*self.args, is_store)
        self.is_store = is_store


class Runaway(KernelFault):
    """A loop or the grid is so long that the launch would seem to hang."""


class FailedAssertion(KernelFault):
    """A `tl.device_assert` failed. As on a GPU, only a kernel with `debug=True` has any."""
