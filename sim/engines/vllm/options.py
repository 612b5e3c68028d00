"""vLLM's releases differ in the options that their dataclasses take."""

from dataclasses import fields
from typing import Any


def known_to(cls: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Keep the options for which this release's dataclass has a field."""
    return {field.name: options[field.name] for field in fields(cls) if field.name in options}
