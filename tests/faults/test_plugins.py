import json

import pytest

from tests.support import command

MINE = """
import sim

@sim.policy("ring_sizing")
def just_enough(ratio, drafts):
    if drafts > 8:
        raise sim.Refusal(f"{drafts} drafts are too many")
    return ratio + drafts - 1
"""


@pytest.fixture
def plugin(tmp_path):
    def write(source, encoding="utf-8"):
        (tmp_path / "mine.py").write_bytes(source.encode(encoding))
        return f"--plugin {tmp_path / 'mine.py'}"

    return write


def test_a_policy_is_selected_by_name_wherever_the_flag_stands(plugin):
    ran = command(f"run ring-overwrite --set design.ring_sizing=just-enough {plugin(MINE)} --json")
    assert (ran.status, json.loads(ran.out)["stats"]["ring_slots"]) == (0, 6)


def test_it_becomes_a_row_of_the_comparison(plugin):
    ran = command(f"run ring-overwrite {plugin(MINE)} --compare design.ring_sizing --json")
    row = json.loads(ran.out)["rows"][-1]
    assert (row["policy"], row["outcome"]) == ("just-enough", "clean")
    assert row["variants"]["13-drafts-on-848"]["refusal"] == "13 drafts are too many"


def test_a_file_saved_on_windows_works(plugin):
    flag = plugin(MINE.replace("\n", "\r\n"), "utf-8-sig")
    assert command(f"run ring-overwrite {flag} --set design.ring_sizing=just-enough").status == 0


def test_a_scenario_alone_cannot_load_one(plugin, tmp_path):
    plugin(MINE)
    ran = command(f"run ring-overwrite --set design.ring_sizing={tmp_path / 'mine.py'}")
    assert (ran.status, "unknown value" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("- 1", "-", "line 8: not Python"),
        ("- 1", "// 0", "line 8: ZeroDivisionError"),
        ("- 1", "/ 2", "returned 5.5; it must return a whole number"),
        ("- 1", "- 7", "returned 0"),
        ("return ratio", "ratio", "returned None"),
        ("import sim", "import simm", "line 2: ModuleNotFoundError"),
        ("import sim", "raise SystemExit(0)", "line 2: SystemExit"),
        ('"ring_sizing"', '"ring_size"', "did you mean 'ring_sizing'?"),
        ('("ring_sizing")', "", "sim.policy needs a key"),
        ("(ratio, drafts)", "(r, k)", "takes 'r', but it can be given only ratio, drafts"),
        ("just_enough", "widen", "already has a policy 'widen'"),
        ('@sim.policy("ring_sizing")', "", "adds no policy"),
    ],
)
def test_a_broken_plugin_gets_a_message_with_its_place(plugin, old, new, words):
    flag = plugin(MINE.replace(old, new))
    ran = command(f"run ring-overwrite {flag} --set design.ring_sizing=just-enough")
    assert (ran.status, "mine.py" in ran.err) == (2, True)
    assert words in ran.err


def test_a_missing_plugin_is_named():
    assert "nowhere.py: cannot read the plugin" in command("run x --plugin nowhere.py").err
