"""Loads, transfers and inputs are judged, and a finding names the line that is to blame."""

import pytest

from sim.trace.events import DEVICE, UNKNOWN_TOKEN, Input
from tests import connector
from tests.connector import FAULTS, TUNED, findings_of


@pytest.mark.parametrize("stream", FAULTS)
def test_a_fault_is_found_and_blamed_and_its_correction_is_clean(stream):
    (found,) = findings_of(stream(True))
    assert (found.kind, found.source.rpartition(" ")[2]) == FAULTS[stream]
    assert findings_of(stream(False)) == []


@pytest.mark.parametrize(
    ("stream", "held", "brought"),
    [
        (connector.loaded_page, "r0's position 16 there", "r0's positions 16-31"),
        (
            connector.late_load,
            "bytes there that belong to no position",
            "bytes that belong to no position",
        ),
        (connector.loaded_in_part, "only zeros there", "r0's positions 0-11"),
    ],
)
def test_a_wrong_read_tells_of_the_load(stream, held, brought):
    (found,) = findings_of(stream(True))
    assert found.message.endswith(f"block 1 holds {held}, loaded in step 1")
    assert found.history[-2].message == f"block 1 is loaded with {brought}"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"position": 6}, "position 6 instead of position 5"),
        ({"token": UNKNOWN_TOKEN}, "an unknown token instead of token 105"),
        ({"adapter": None}, "no adapter instead of adapter a"),
        ({"weights": 1}, "weights version 1 instead of weights version 2"),
        ({"media": ((4, 3, 78),)}, "media item 78 instead of media item 77"),
        ({"media": ((4, 1, 77),)}, "no media item instead of media item 77"),
        ({"media": ((5, 1, 77),), "salt": None}, None),
    ],
)
def test_an_input_is_compared_in_all_but_its_salt(change, words):
    change = dict(change)
    given = change.pop("position", 5), change.pop("token", 105)
    event = Input(0, DEVICE, TUNED, 5, *given, TUNED.identity._replace(**change))
    expected = [f"for tuned's position 5, the model is given {words}"] if words else []
    assert [found.message for found in findings_of([event, event])] == expected
