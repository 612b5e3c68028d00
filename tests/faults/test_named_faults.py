"""`design.faults`, and how it agrees with the keys of the same hooks."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields

import pytest

import sim
from sim.config.design import Design
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.engines.layout.policies import Policies, policies_of
from sim.faults.decisions import DECISIONS, FAULTS
from sim.search.designs import aims_at
from sim.search.space import space_around
from tests.support import ROOT, full

CONFIG = {"groups": [full()], "num_blocks": 4}


def design(**table):
    return parse({"config": CONFIG, "design": table}).design


def test_the_sound_preset_is_the_default_of_every_hook():
    assert policies_of(design(preset="sound")) == Policies()


def test_every_key_of_a_design_is_a_hook():
    assert {field.name for field in fields(Design)} - set(DECISIONS) == {"preset", "faults"}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_replaces_its_hook_alone_under_either_spelling(name):
    hook, policy, mechanism = FAULTS[name]
    listed = design(preset="sound", faults=[name])
    assert listed == design(preset="sound", **{hook: policy})
    assert listed == design(preset="sound", faults=name)
    assert policies_of(listed) == Policies(**{hook: mechanism})
    assert mechanism.__doc__


@pytest.mark.parametrize(
    ("table", "key", "cause"),
    [
        ({"faults": ["window-count-drafts"]}, "faults.0", "did you mean 'window-counts-drafts'?"),
        ({"faults": 3}, "faults", "expected a string"),
        ({"faults": [{}]}, "faults.0", "expected a string"),
        ({"faults": ["key-omits-salt", "key-omits-weights"]}, "faults.1", "the hook cache_key"),
        ({"faults": ["key-omits-salt"], "cache_key": "tagged"}, "faults.0", "design.cache_key"),
    ],
)
def test_a_bad_list_of_faults_is_refused(table, key, cause):
    with pytest.raises(BadValue, match=re.escape(cause)) as caught:
        design(**table)
    assert caught.value.key == f"design.{key}"


def test_a_key_that_is_set_later_replaces_the_fault_on_its_hook():
    def outcome(**settings):
        settings = {f"design.{key}": value for key, value in settings.items()}
        return sim.run(sim.load("window-counts-drafts", settings=settings)).outcome

    assert outcome(window_count="settled") == outcome(faults=[]) == "clean"
    assert outcome(window_count="scheduled") == outcome(media_key="whole") == "wrong-read"


def test_a_list_that_is_given_later_replaces_the_faults_that_keys_select(tmp_path):
    (tmp_path / "keys.toml").write_text(
        'config = { groups = [{ kind = "full" }], num_blocks = 4 }\n'
        'design = { zeroing = "never", dummy_slot = "zero", media_key = "whole" }\n'
        'fix.design.faults = ["media-hash-truncated"]'
    )
    fixed = sim.load(tmp_path / "keys.toml", fixed=True)
    assert fixed.design == design(zeroing="never", faults=["media-hash-truncated"])


def test_a_search_draws_what_a_listed_fault_needs():
    space = space_around(None, {"design.faults": ["key-omits-salt"]})
    assert (aims_at(space.pinned, "identity"), aims_at(space.pinned, "media")) == (True, False)


NEW_HOOK = "    extra_tokens: Callable[[int], int] = lambda count: 0\n\n\nSOUND = "
NEW_FAULT = """
@fault("one-too-many", SOUND.extra_tokens)
def one_too_many(count: int) -> int:
    return 1
"""
USE = """
import sim
from sim.search.causes import cause_of
from sim.search.comparison import compare
from sim.search.trial import Symptom

faults = {"settings": {"design.faults": ["one-too-many"]}}
faulty = sim.load("window-counts-drafts", **faults)
print(cause_of(faulty, Symptom("wrong-read"), "builtin").remedy.key)
for row in compare("window-counts-drafts", "design.extra_tokens", faults).rows:
    print(row.policy, row.result.outcome)
"""


def test_a_new_hook_takes_one_field_and_its_fault_one_function(tmp_path):
    shutil.copytree(ROOT / "sim", tmp_path / "sim")
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    hooks, worker = tmp_path / "sim/faults/hooks.py", tmp_path / "sim/faults/named.py"
    hooks.write_text(hooks.read_text().replace("\n\nSOUND = ", NEW_HOOK))
    worker.write_text(worker.read_text() + NEW_FAULT)
    with open(tmp_path / "sim/engines/layout/policies.py", "a") as caller:
        # The engine has to call the hook. Here its fault makes the window count drafts.
        caller.write(
            "from dataclasses import replace\n"
            "def policies_of(design, plain=policies_of):\n"
            "    hooks = plain(design)\n"
            "    counts_drafts = lambda scheduled, in_flight: scheduled\n"
            "    faulty = replace(hooks, window_count=counts_drafts)\n"
            "    return faulty if hooks.extra_tokens(0) else hooks\n"
        )
    ran = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    expected = ["extra_tokens", "one-too-many wrong-read", "sound clean"]
    assert ran.stdout.splitlines() == expected, ran.stderr
