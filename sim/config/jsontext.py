"""Say what is wrong with a JSON text."""

import json

from sim.errors import excerpt


def json_fault(error: ValueError | RecursionError) -> str:
    """Return the cause in words for a user. The caller adds the place."""
    if not isinstance(error, json.JSONDecodeError):
        return "a value is too long or nested too deep"
    before = error.doc[max(0, error.pos - 999) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 999].strip()
    if not rest:
        return "it ends too early" if before else "it is empty"
    if before.endswith(",") and rest[0] in "]}":
        return f"a comma may not come before {rest[0]}"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    return f"{error.msg.removesuffix(' at')} at {excerpt(rest.splitlines()[0][:24])}"
