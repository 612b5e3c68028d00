"""A diff says which lines of KV code have changed, and what it takes to reach them."""

import pytest

from sim.engines.vllm.project import PROJECT
from sim.errors import CannotCheck
from sim.search.review.diff import Block, compare, taken_back
from sim.search.review.sides import BASE, CHANGE
from tests.engines.real.repos import write

POOL = "v1/core/pool.py"
SOURCE = '''\
import os

LIMIT = 3


def take(count, rare):
    """Take blocks."""
    blocks = list(
        range(count)
    )
    if rare:
        blocks.reverse()
    return blocks


def free(blocks):
    return blocks[:LIMIT]
'''
TAKE, RARE, FREE = 8, 12, 17


def diff_of(tmp_path, old, new, file=POOL, others=({}, {})):
    texts = SOURCE, SOURCE.replace(old, new)
    assert texts[0] != texts[1] or others[1]
    return compare(
        PROJECT,
        [
            write(tmp_path / str(side), {f"vllm/{file}": texts[side], **others[side]}) / "vllm"
            for side in (BASE, CHANGE)
        ],
    )


def ran(*lines, file=POOL):
    return {Block(side, file, line) for side in (BASE, CHANGE) for line in lines}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Take blocks.", "Take some blocks."),
        ("    if rare:", "    # Seldom.\n\n    if rare:  # So."),
        ("list(\n        range(count)\n    )", "list(range(count))"),
        ("\n", "\r\n"),
    ],
)
def test_comments_docstrings_and_layout_are_no_change(old, new, tmp_path):
    diff = diff_of(tmp_path, old, new)
    assert (diff.hunks, diff.other_files, diff.is_exercised(set())) == ([], [], True)


@pytest.mark.parametrize(
    ("old", "new", "not_enough", "enough"),
    [
        ("range(count)", "range(count + 1)", [FREE], TAKE),
        ("blocks.reverse()", "blocks.sort()", [TAKE, FREE], RARE),
        ("    if rare:\n        blocks.reverse()\n", "", [TAKE], RARE),
        (
            "    return blocks\n",
            "    if count > 9:\n        blocks.pop()\n    return blocks\n",
            [TAKE],
            14,
        ),
        ("    return blocks\n", "        return blocks\n", [FREE], RARE),
        ("LIMIT = 3", "LIMIT = 4", [0, TAKE], FREE),
        ("def free(blocks)", "def free(blocks=())", [0, TAKE], FREE),
        ("import os\n", "import sys\ndef new():\n    return sys\n", [0, 10, 19], 3),
    ],
    ids=["line", "branch", "removed", "guarded", "indented", "constant", "signature", "function"],
)
def test_a_change_counts_as_reached_only_once_its_effect_has_run(
    old, new, not_enough, enough, tmp_path
):
    diff = diff_of(tmp_path, old, new)
    assert not diff.is_exercised(ran(*not_enough))
    assert diff.is_exercised(ran(enough))


def test_a_new_check_is_reached_without_its_error(tmp_path):
    check = "    if count < 0:\n        logger.error('no')\n        raise ValueError\n    if rare:"
    diff = diff_of(tmp_path, "    if rare:", check)
    assert [(one.side, one.lines) for one in diff.statements] == [(CHANGE, (11,))]
    assert diff.is_exercised(ran(TAKE))


def test_outside_the_kv_files_only_what_touches_the_cache_is_kv_code(tmp_path):
    model = "model_executor/models/llama.py"
    plain = diff_of(tmp_path / "a", "range(count)", "range(2)", model)
    assert (plain.statements, plain.other_files) == ([], [model])
    about_kv = diff_of(tmp_path / "b", "range(count)", "slot_mapping", model)
    assert (about_kv.files, about_kv.is_exercised(set())) == ([model], False)


def test_kernels_are_never_reached_and_what_a_build_adds_is_no_change(tmp_path):
    old = {"csrc/cache_kernels.cu": "a"}
    new = {"csrc/cache_kernels.cu": "b", "vllm/_version.py": "version = 1"}
    diff = diff_of(tmp_path, "", "", others=(old, new))
    assert (diff.kernels, diff.other_files) == (["csrc/cache_kernels.cu"], [])
    assert not diff.is_exercised(ran(TAKE))


def test_a_syntax_error_is_named_with_its_side_and_line(tmp_path):
    with pytest.raises(CannotCheck, match=rf"the change, whose {POOL}:11 is not Python"):
        diff_of(tmp_path, "if rare:", "if rare")


def test_each_hunk_can_be_taken_back_by_itself(tmp_path):
    diff = diff_of(
        tmp_path, "return blocks", "blocks = [*blocks]\n    return list(blocks) or blocks"
    )
    folders = [tmp_path / str(side) / "vllm" for side in (BASE, CHANGE)]
    assert taken_back(diff.hunks, folders) == {POOL: SOURCE.encode()}
    for hunk in diff.hunks:
        assert taken_back([hunk], folders)[POOL].count(b"or blocks") == len(diff.hunks) - 1 == 1


def test_the_way_to_a_line_leads_through_its_conditions_their_setters_and_its_callers(tmp_path):
    code = """\
def take(rare, odd):
    flag = False
    if odd:
        flag = True
    if rare:
        print()
    elif flag:
        return {}

def serve(some):
    if some:
        take(0, 0)
"""
    others = [{"vllm/v1/core/other.py": code.format(number)} for number in (1, 2)]
    _, added = diff_of(tmp_path, "", "", others=others).statements
    assert {one.line for one in added.approach} == {2, 4, 7, 8, 11, 12}


def test_an_assertion_that_is_taken_out_does_not_vouch_for_the_rest_of_the_change(tmp_path):
    old = SOURCE.replace("    return blocks[", "    assert blocks\n    return blocks[")
    new = SOURCE.replace("reverse", "sort")
    diff = diff_of(tmp_path, "", "", others=[{f"vllm/{POOL}": one} for one in (old, new)])
    assert (diff.is_exercised(ran(TAKE, FREE)), diff.is_exercised(ran(RARE))) == (False, True)


@pytest.mark.parametrize(
    ("old", "new", "is_a_gap"),
    [("LIMIT", "MOST", False), (":LIMIT", ":os", True), ("[:LIMIT]", "[1:LIMIT]", True)],
)
def test_a_file_that_never_ran_is_a_gap_beside_one_that_did_unless_it_only_renames(
    old, new, is_a_gap, tmp_path
):
    others = [{"vllm/v1/core/other.py": text} for text in (SOURCE, SOURCE.replace(old, new))]
    diff = diff_of(tmp_path, "reverse", "clear or blocks.sort", others=others)
    assert diff.is_exercised(ran(RARE))
    assert diff.files_never_run(ran(RARE)) == ["v1/core/other.py"] * is_a_gap
