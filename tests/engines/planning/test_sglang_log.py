"""SGLang's log says what was free before its weights and after them."""

import pytest

from sim.engines.planning.plan import GIB, Measured
from sim.engines.sglang.planning.memory import read_log
from sim.errors import InputError


def loading(model, *ranks):
    begins = (f"[TP{at}] Load weight begin. avail mem={one[0]} GB" for at, one in enumerate(ranks))
    end = "[TP{}] Load weight end. elapsed=1.5 s, type={}, avail mem={} GB, mem usage=1.00 GB."
    return [*begins, *(end.format(at, model, one[1]) for at, one in enumerate(ranks))]


def test_the_latest_start_up_and_its_tightest_rank_count_once_the_drafter_is_loaded(tmp_path):
    earlier = "server_args={}", *loading("Target", (30, 1)), "max_total_num_tokens=5, "
    target, drafter = loading("Target", (78, 40), (77.5, 39)), loading("Mtp", (40, 42), (39, 41.5))
    latest = "server_args={}", *target, *drafter, "max_total_num_tokens=1000, context_len=8"
    (log := tmp_path / "log").write_text("\n".join((*earlier, *latest, "server_args={}")))
    assert read_log(log) == Measured(41.5 * GIB, 1000, 77.5 * GIB)


@pytest.mark.parametrize("lines", [[], *([one] for one in loading("Target", (78, 40)))])
def test_a_log_without_both_lines_is_an_error_that_names_them(tmp_path, lines):
    (log := tmp_path / "log").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"log: no lines say .*begin.*end"):
        read_log(log)
