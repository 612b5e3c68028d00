"""These functions put numbers and outcomes into words."""

from sim.result import Result
from sim.status import Status

_STYLES: dict[str, str] = {
    Status.CLEAN: "green",
    Status.REFUSED: "yellow",
    Status.UNCHECKED: "yellow",
}


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{plural}"


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def reason_for(refused: Result) -> str:
    return refused.refusal or "with an empty message, so the user is told nothing"


def outcome_style(status: str) -> str:
    return _STYLES.get(status, "bold red")
