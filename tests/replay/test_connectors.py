"""The kernels replay what a connector loads, and swap its transfers where a victim is known."""

import pytest

import sim
from tests import connector
from tests.connector import FAULTS, events_file

VERDICTS = {
    connector.wrong_token: "not-applicable",
    connector.load_under_row: "not-applicable",
    connector.kept_block: "not-applicable",
    connector.lost_block: "not-applicable",
}
OF_ANY_ENGINE = (connector.wild_write, connector.given_twice, connector.wrong_table)


def checked(folder, stream):
    return sim.audit(events_file(folder, stream), cross_check=True, keep_going=True).cross_check


@pytest.mark.parametrize("stream", [one for one in FAULTS if one not in OF_ANY_ENGINE])
def test_a_fault_is_confirmed_if_it_can_be_and_its_correction_is_clean(stream, tmp_path):
    faulty, sound = checked(tmp_path, stream(True)), checked(tmp_path, stream(False))
    assert faulty.verdict == VERDICTS.get(stream, "confirmed"), faulty.message
    assert sound.verdict == "clean", sound.message
