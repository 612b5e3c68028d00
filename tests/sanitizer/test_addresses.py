"""A finding with a source has the address that the engine computed, and the right one."""

import json

import pytest

from sim.findings import Place
from tests import connector
from tests.support import command


@pytest.mark.parametrize(
    ("stream", "access", "position", "computed", "right"),
    [
        (connector.wrong_table, "read", 0, Place(2, 0), Place(1, 0)),
        (connector.split_row, "write", 11, Place(2, 8), Place(1, 11)),
        (connector.wild_write, "write", 16, Place(5, 0), Place(2, 0)),
        (connector.loaded_page, "load", 16, Place(1, 0), Place(2, 0)),
        (connector.wrong_state_block, "read", 15, Place(4, 0), Place(3, 0)),
        (connector.wrong_hit, "read", 0, Place(1, 0), Place(1, 0)),
        (connector.zeroed_in_use, "read", 0, Place(1, 0), Place(1, 0)),
    ],
)
def test_it_is_the_address_of_the_blamed_access(stream, access, position, computed, right):
    address = connector.findings_of(stream(True))[0].address
    assert (address.access, address.position) == (access, position)
    assert (address.computed, address.right) == (computed, right)


@pytest.mark.parametrize(
    "stream", [connector.wrong_length, connector.wrong_token, connector.zero_over_load]
)
def test_a_fault_that_is_in_no_address_has_none(stream):
    assert connector.findings_of(stream(True))[0].address is None


def test_the_terminal_markdown_and_json_give_both(tmp_path):
    audit = f"audit {connector.events_file(tmp_path, connector.split_row(True))}"
    for told in (command(audit).out, command(f"{audit} --format markdown").out):
        assert "block 2, slot 8, for the write of r0's position 11 in step 0" in told
        assert "block 1, slot 11, by its block table" in told
    address = json.loads(command(f"{audit} --json").out)["findings"][0]["address"]
    assert address["right"] == {"block": 1, "slot": 11}
