"""A wheel holds the data files that the code reads."""

import tomllib

from tests.support import ROOT


def test_every_table_under_sim_is_package_data():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    shipped = {
        path
        for package, patterns in project["tool"]["setuptools"]["package-data"].items()
        for pattern in patterns
        for path in ROOT.joinpath(*package.split(".")).glob(pattern)
    }
    tables = set((ROOT / "sim").rglob("*.toml"))
    assert tables
    assert tables <= shipped
