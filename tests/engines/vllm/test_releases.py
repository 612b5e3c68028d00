"""Releases are fetched from a folder of made-up wheels here."""

import json
import os
from zipfile import ZipFile

import pytest

from sim.engines.real.releases import home
from sim.engines.vllm.project import releases
from sim.errors import CannotCheck, InputError
from tests.support import command

NEEDS = "compressed-tensors==1.0", "transformers<3", "flashinfer-python==9", "torch==9"


def wheel(folder, name, version, files, needs=()):
    stem = f"{name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    about = {
        "METADATA": "\n".join([*lines, *(f"Requires-Dist: {one}" for one in needs)]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "RECORD": "",
    }
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as archive:
        for file, text in (files | {f"{stem}.dist-info/{k}": v for k, v in about.items()}).items():
            archive.writestr(file, text)


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    (wheels := tmp_path / "wheels").mkdir()
    wheel(wheels, "vllm", "0.99.0", {"vllm/__init__.py": "", "vllm/_C.so": "binary"}, NEEDS)
    wheel(wheels, "compressed-tensors", "1.0", {"compressed_tensors.py": ""}, ["torch==9"])
    wheel(wheels, "small", "1.0", {"small.py": ""})
    for version in ("1.0", "2.0", "3.0"):
        wheel(wheels, "transformers", version, {"transformers.py": version})
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "PIP_CONFIG_FILE": os.devnull}
    for name, value in (variables | {"XDG_CACHE_HOME": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    small = dict.fromkeys(("common", "torch", "triton"), ("small",)) | {"common_alone": ()}
    monkeypatch.setattr(releases, "table", releases.table | small)


def test_a_release_is_fetched_without_its_gpu_libraries_and_then_listed_and_removed():
    with releases.using("v0.99"):
        own = home() / "vllm-0.99.0"
        assert releases.folders()[0] == str(own)
    assert (releases.chosen(), (own / "vllm/_C.so").read_text()) == (None, "")
    assert (own / "transformers.py").read_text() == "2.0"
    listed = json.loads(command("engines --json").out)["engines"]
    assert [(row["version"], row["path"]) for row in listed] == [("0.99.0", str(own))]
    assert "vLLM 0.99.0" in command("engines").out
    assert command("engines remove 0.99.0").status == 0
    assert (releases.cached(), home().exists()) == ({}, False)


def test_a_tested_release_gets_the_transformers_that_it_was_tested_with(monkeypatch):
    monkeypatch.setitem(releases.table, "transformers", {"0.99.0": "1.0"})
    assert command("engines fetch 0.99.0").status == 0
    assert (releases.cached()["0.99.0"] / "transformers.py").read_text() == "1.0"


def test_a_release_that_cannot_be_had_leaves_nothing_and_names_the_command():
    ran = command("run stale-page-reuse --vllm-version 0.98.0")
    assert (ran.status, "`kvsan engines fetch 0.98.0`" in ran.err) == (2, True)
    assert list(home().iterdir()) == []


@pytest.mark.parametrize(
    ("version", "error"),
    [
        ("0.25.0", CannotCheck),
        ("main", InputError),
        ("../0.33.0", InputError),
        ("--pre", InputError),
    ],
)
def test_what_is_no_supported_release_never_reaches_pip(version, error):
    with pytest.raises(error):
        releases.spelled_out(version)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run stale-page-reuse --engine builtin --vllm-version 0.99.0", "has no use"),
        ("engines remove", "name the versions"),
        ("engines remove 0.33.0", "is not in"),
    ],
)
def test_a_senseless_request_is_bad_input(arguments, cause):
    ran = command(arguments)
    assert (ran.status, cause in ran.err) == (2, True)
