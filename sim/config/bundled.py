"""Find the scenarios that ship with kvsan."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def bundled_scenarios() -> dict[str, Path]:
    """Return their files by name. A wheel has them inside the package, a checkout beside it."""
    folder = _PACKAGE / "bundled"
    if not folder.is_dir():
        folder = _PACKAGE.parent / "scenarios"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}
