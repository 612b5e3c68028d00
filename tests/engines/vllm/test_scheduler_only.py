"""Against the installed vLLM's own scheduler. docs/vllm.md says how to run these."""

import json
import linecache
import os
import runpy
from collections import Counter
from importlib.util import find_spec
from random import Random

import pytest

import sim
from sim.caches.formats import FORMATS
from sim.engines.vllm.install import import_vllm, vllm_folder
from tests.cases import scenario_for_vllm
from tests.support import RECORDINGS, ROOT, command, full, mamba, ring, scenario, sliding

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

VERSION = import_vllm()
RELEASE = tuple(map(int, VERSION.split(".")[:2]))
CASES = int(os.environ.get("KVSAN_VLLM_CASES", "400"))
the_model = pytest.mark.skipif(VERSION != "0.33.0", reason="the built-in engine follows 0.33.0")


def test_the_stale_page_is_in_0_26_and_gone_from_0_27_on():
    ran = command("run stale-page-reuse --engine vllm-scheduler --json")
    result = json.loads(ran.out)
    faulty = RELEASE == (0, 26)
    assert [finding["kind"] for finding in result["findings"]] == ["stale-page"] * faulty
    assert (ran.status, result["engine"]) == (int(faulty), f"vllm-scheduler {VERSION}")
    assert any("design.zeroing" in entry for entry in result["not_checked"])


def test_a_search_names_the_folder_of_the_vllm_that_it_judged(tmp_path):
    search = "fuzz stale-page-reuse --engine vllm-scheduler --cases 1 --seed 1 --jobs 1"
    search += f" --out {tmp_path}"
    folder = find_spec("vllm").submodule_search_locations[0]
    assert (
        json.loads(command(f"{search} --set kernel.loads=exact --json").out)["vllm_path"] == folder
    )


def test_an_fp8_window_gets_stale_pages_up_to_0_27():
    traffic = [(length, 3) for length in (128, 9, 100, 40, 70, 20)]
    built = scenario([full(16), sliding(32, 8, "fp8")], traffic, num_blocks=16)
    kinds = [finding.kind for finding in sim.run(built, engine="vllm-scheduler").findings]
    assert kinds == ["stale-page"] * (RELEASE <= (0, 27))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_every_feature_runs_or_is_said_to_be_missing(path, tmp_path):
    try:
        result = sim.run(path, engine="vllm-scheduler", record=tmp_path / "out.json")
    except sim.InputError as error:
        result = str(error)
    if isinstance(result, str):
        lacking = "ring groups" if RELEASE < (0, 33) else "way to turn lookahead_hashes off"
        assert VERSION != "0.33.0"
        assert result.startswith(f"vLLM {VERSION} has no {lacking};")
        return
    assert {finding.kind for finding in result.findings} <= (
        {"stale-page"} if RELEASE == (0, 26) else set()
    )
    assert sim.audit(tmp_path / "out.json").findings == result.findings
    if VERSION == "0.33.0":
        ours, theirs = json.loads((tmp_path / "out.json").read_text()), json.loads(path.read_text())
        assert (ours["derived"], ours["steps"]) == (theirs["derived"], theirs["steps"])


@pytest.mark.parametrize("output", [{}, {"output": [7, 8, 7, 7]}])
def test_a_stop_token_ends_the_request_and_no_earlier_token_does(output):
    request = {"prompt": [[1, 5]], "max_tokens": 30, "stop_after": 4, **output}
    assert sim.run(scenario([full()], [request]), engine="vllm-scheduler").stats.steps == 4


def test_a_request_that_never_fits_is_a_stall():
    (found,) = sim.run(
        scenario([full()], [(40, 1)], num_blocks=4), engine="vllm-scheduler"
    ).findings
    assert (found.kind, "vLLM does not admit" in found.message) == ("stall", True)


@pytest.mark.parametrize(
    ("groups", "keys", "reason"),
    [
        ([full()], {"chunked_prefill": False}, "max_num_batched_tokens"),
        *[([full()], {"long_prefill_token_threshold": 99, "max_model_len": 9}, "long_prefill")]
        * (RELEASE >= (0, 27)),  # 0.26.0 checks this only with concurrent partial prefills.
        *[([full(), mamba(4)], {"prefix_caching": True, "retention_interval": 8}, "retention")]
        * (RELEASE >= (0, 36)),
        *[([mamba(4)], {"prefix_caching": True, "long_prefill_token_threshold": 2}, "long_prefill")]
        * (RELEASE == (0, 26)),
    ],
)
def test_a_configuration_that_vllm_rejects_is_refused_with_its_reason(groups, keys, reason):
    result = sim.run(scenario(groups, [(4, 1)], **keys), engine="vllm-scheduler")
    assert (result.status, result.exit_status, reason in result.refusal) == ("refused", 1, True)


def raising_in_vllm(monkeypatch, statement):
    """Let `get_new_blocks` run this statement, in a file that passes for one of vLLM's."""
    from vllm.v1.core.block_pool import BlockPool

    name = f"{vllm_folder()}/planted.py"
    lines = ["def planted(pool, count, *rest, **options):\n", f"    {statement}\n"]
    lines.append("    return real(pool, count, *rest, **options)\n")
    monkeypatch.setitem(linecache.cache, name, (0, None, lines, name))
    exec(compile("".join(lines), name, "exec"), names := {"real": BlockPool.get_new_blocks})
    monkeypatch.setattr(BlockPool, "get_new_blocks", names["planted"])


@pytest.mark.parametrize(
    ("statement", "outcome"),
    [
        ("raise NotImplementedError('not with this layout')", "refused"),
        ("assert False, 'not with this layout'", "refused"),
        ("assert count < 2, 'too many blocks'", "crash"),
        ("assert False", "crash"),
        ("int('no number')", "crash"),
    ],
)
def test_a_rejection_at_the_first_request_is_told_from_a_crash(monkeypatch, statement, outcome):
    raising_in_vllm(monkeypatch, statement)
    assert sim.run(scenario([full()], [(9, 1)]), engine="vllm-scheduler").outcome == outcome


def test_a_search_in_which_kvsan_cannot_drive_vllm_is_unchecked(tmp_path, monkeypatch):
    from sim.engines.vllm.scheduler_only.driver import VllmCore

    monkeypatch.setattr(VllmCore, "_propose", lambda *_: None.renamed)
    keys = "--set config.prefix_caching=false --set config.groups=[{kind='\"full\"'}]"
    ran = command(
        f"fuzz --engine vllm-scheduler {keys} --cases 15 --jobs 1 --out {tmp_path} --json"
    )
    assert (ran.status, json.loads(ran.out)["status"]) == (2, "unchecked")


@pytest.mark.skipif(RELEASE < (0, 27), reason="these pages are not zeroed")
@pytest.mark.parametrize("other", [mamba(4), sliding(4, 4)])
def test_a_hybrid_is_zeroed_as_vllms_own_start_up_decides(other):
    built = scenario([full(4, "fp8"), other], [(9, 9), (5, 9), (7, 9)], num_blocks=14)
    result = sim.run(built, engine="vllm-scheduler")
    assert (result.status, result.paths["page-changed-format"] > 0) == ("clean", True)


@pytest.mark.parametrize("dtype", FORMATS)
def test_no_format_makes_the_stand_in_layers_look_like_a_refusal(dtype):
    built = scenario([full(6, dtype), sliding(4, 4)], [(3, 1)], kernel={"loads": "exact"})
    assert sim.run(built, engine="vllm-scheduler").status == "clean"


@pytest.mark.skipif(RELEASE < (0, 33), reason="they have no prefill checkpoints")
def test_a_hit_on_a_prefill_checkpoint_is_clean_live_and_recorded(tmp_path, monkeypatch):
    requests = [{"prompt": [[1, 10 + step]], "max_tokens": 2, "arrival": step} for step in (0, 1)]
    groups = [full(), mamba(4, checkpoint_alignment=1)]
    built, path = scenario(groups, requests, prefix_caching=True), tmp_path / "run.json"
    result = sim.run(built, engine="vllm-scheduler", record=path)
    assert (result.status, result.stats.prefix_hit_tokens) == ("clean", 8)
    assert result.paths["prefill-checkpoint"] > 0
    audited = sim.audit(path, cross_check=True)
    assert (audited.status, audited.cross_check.verdict) == ("clean", "clean")
    monkeypatch.setattr(
        "sim.engines.vllm.scheduler_only.driver.VllmCore._checkpoints", lambda *_: ()
    )
    assert sim.run(built, engine="vllm-scheduler").outcome == "wrong-read"


@pytest.fixture
def from_the_future(monkeypatch):
    if RELEASE < (0, 33):
        pytest.skip("the self-test is for later releases")
    monkeypatch.setattr("vllm.__version__", "9.0.0")
    yield
    sim.search.runner.trust._self_test.cache_clear()


def test_a_newer_release_that_passes_the_self_test_is_judged(from_the_future):
    assert command("run stale-page-reuse --engine vllm-scheduler").status == 0


@pytest.mark.parametrize(
    ("target", "stand_in", "failure"),
    [
        (
            "sim.engines.vllm.scheduler_only.driver.VllmCore._checkpoints",
            lambda *_: (),
            "the sound case",
        ),
        (
            "sim.engines.vllm.scheduler_only.driver.VllmCore.free_queue",
            lambda _: None,
            "does not find a leaked block",
        ),
    ],
)
def test_a_newer_release_that_fails_the_self_test_is_unchecked(
    from_the_future, monkeypatch, tmp_path, target, stand_in, failure
):
    monkeypatch.setattr(target, stand_in)
    for job in ("run stale-page-reuse", f"fuzz --out {tmp_path}"):
        ran = command(f"{job} --engine vllm-scheduler --json")
        assert (ran.status, json.loads(ran.out)["status"]) == (2, "unchecked")
        assert failure in ran.err
    monkeypatch.setenv("KVSAN_SKIP_SELF_TEST", "1")
    assert command("run stale-page-reuse --engine vllm-scheduler").status == 0


def test_a_fault_planted_in_vllm_is_found(monkeypatch):
    from vllm.v1.core.single_type_kv_cache_manager import SlidingWindowManager

    real = SlidingWindowManager.get_num_skipped_tokens
    monkeypatch.setattr(
        SlidingWindowManager, "get_num_skipped_tokens", lambda *args: real(*args) + 1
    )
    result = sim.run(ROOT / "tests/data/recordings/sliding-window-a.json", engine="vllm-scheduler")
    assert result.findings[0].kind == "wrong-read"
    assert "freed" in [event.event for event in result.findings[0].history]


def test_a_leak_planted_in_vllm_is_found(monkeypatch):
    from vllm.v1.core.block_pool import BlockPool

    real = BlockPool.free_blocks
    monkeypatch.setattr(
        BlockPool, "free_blocks", lambda pool, blocks, **_: real(pool, [*blocks][1:])
    )
    (found,) = sim.run(scenario([full()], [(6, 4)]), engine="vllm-scheduler").findings
    assert "has leaked" in found.message


def test_a_crash_in_vllm_names_the_step_and_the_line(monkeypatch):
    from vllm.v1.core.block_pool import BlockPool

    monkeypatch.setattr(BlockPool, "get_new_blocks", lambda *args, **options: 1 / 0)
    ran = command("run stale-page-reuse --engine vllm-scheduler")
    assert ran.status == 1
    assert f"error[crash]: step 0: vLLM {VERSION} crashed: ZeroDivisionError" in ran.out
    assert "test_scheduler_only.py:" in ran.out


def test_diff_counts_a_skipped_request_once():
    traffic = {"count": 12, "prompt": {"min": 5, "max": 80}, "output": 3}
    settings = {"requests": [], "workload.synthetic": traffic, "config.max_model_len": 50}
    built = sim.load("stale-page-reuse", fixed=True, settings=settings)
    plain = sim.run(built).stats
    assert plain.requests_too_long > 0
    assert sim.run(built, diff="vllm").stats == plain


def test_usage_reporting_is_off():
    from vllm.usage.usage_lib import is_usage_stats_enabled

    assert not is_usage_stats_enabled()


@the_model
def test_diff_shows_the_first_step_at_which_the_engines_part():
    ran = command("run stale-page-reuse --diff vllm --json")
    diff = json.loads(ran.out)["diff"]
    assert (ran.status, diff["step"]) == (1, 0)
    assert diff["differences"] == [{"key": "zero", "builtin": [], "vllm": [1, 2, 3]}]
    same = command("run stale-page-reuse --fixed --diff vllm")
    assert (same.status, "agree on all 12 steps" in same.out) == (0, True)


@the_model
def test_a_ring_that_the_design_sized_too_small_fails_on_vllm_too():
    drafts, design = {"k": 3, "accept": [0]}, {"ring_sizing": "one-group"}
    built = scenario([full(16), ring()], [(9, 20)], speculative=drafts, design=design)
    assert sim.run(built, engine="vllm-scheduler").findings == sim.run(built).findings != ()


@the_model
def test_the_engines_agree_on_synthetic_traffic():
    tight = {"config.num_blocks": 400, "workload.synthetic.abort_share": 0.1}
    result = sim.run(
        sim.load(ROOT / "benchmarks/synthetic.toml", settings=tight, limit=40), diff="vllm"
    )
    assert result.diff.step is None
    assert min(result.stats.preemptions, result.stats.prefix_hit_tokens) > 0


@the_model
def test_the_engines_agree_on_random_scenarios():
    reached = Counter()
    for seed in range(CASES):
        built = scenario_for_vllm(Random(seed))
        result = sim.run(built, diff="vllm", keep_going=True)
        assert result.diff.step is None, f"seed {seed}: {result.diff}"
        config = built.config
        reached.update(name for name, count in result.paths.items() if count)
        reached.update({group.kind for group in config.groups})
        reached.update(name for name, value in vars(config).items() if value is True)
        reached.update([config.policy, config.speculative and config.speculative.method])
    features = "full sliding chunked_local mamba ring ngram eagle priority async_scheduling"
    paths = "defer_block_free preemption abort eviction prefix-hit same-step-hit draft-rejected"
    assert min(reached[name] for name in f"{features} {paths}".split()) >= CASES // 50


@pytest.mark.skipif(RELEASE < (0, 33), reason="they cut this prompt into other chunks")
def test_vllm_itself_hits_the_blocks_of_a_preempted_row():
    assert sim.run("preempted-prefix-hit", engine="vllm-scheduler").outcome == "wrong-read"


def test_the_reproductions_show_what_their_script_says():
    script = runpy.run_path(ROOT / "docs/vllm_faults.py")
    column = 1 + (RELEASE >= (0, 33)) + (RELEASE >= (0, 35))
    rows = [row.split() for row in script["__doc__"].splitlines() if row.startswith("    ")]
    for name, reproduce in script["FAULTS"].items():
        (said,) = (row[column] for row in rows if row[0] == name)
        assert bool(reproduce()) == (said == "yes"), name


@the_model
def test_a_crash_is_a_failure_that_fuzz_saves_and_shrink_takes(tmp_path):
    keys = "--set config.speculative.k=3 --set config.long_prefill_token_threshold=2"
    keys += " --set config.policy=fcfs --set config.groups=[{kind='\"full\"',block_size=4}]"
    limits = "--cases 1000 --max-failures 1 --jobs 1"  # About one case in fifty crashes.
    ran = command(f"fuzz --engine vllm-scheduler {keys} {limits} --json --out {tmp_path}")
    (crash,) = (one for one in json.loads(ran.out)["failures"] if one["kind"] == "crash")
    ran = command(
        f"shrink {crash['scenario']} --engine vllm-scheduler --json --out {tmp_path}/small.toml"
    )
    assert json.loads(ran.out)["requests"] <= crash["requests"] <= 3
    (found,) = sim.run(tmp_path / "small.toml", engine="vllm-scheduler").findings
    assert (found.kind, found.source.startswith("scheduler.py:")) == ("crash", True)


def test_a_deferred_free_that_does_not_wait_is_a_race(monkeypatch):
    from vllm.v1.core.sched.scheduler import Scheduler

    request = {"prompt": [[1, 5]], "max_tokens": 4, "stop_after": 1}
    built = scenario([full()], [request], async_scheduling=True, defer_block_free=True)
    assert sim.run(built, engine="vllm-scheduler").status == "clean"
    ignored = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(Scheduler, "defer_block_free", ignored, raising=False)
    assert sim.run(built, engine="vllm-scheduler").outcome == "race"


@pytest.mark.parametrize("engine", ["builtin", "vllm-scheduler"])
def test_a_preempted_decode_row_leaves_an_unwritten_block_too(engine):
    """r2 fills its block in step 2. r3 preempts it, still does not fit, and so takes no block."""
    short = [{"prompt": [[100 * (1 + at), 3]], "max_tokens": 4} for at in range(2)]
    victim = {"prompt": [[300, 2]], "max_tokens": 4, "out_base": 350, "priority": 2}
    long = {"prompt": [[400, 20]], "max_tokens": 1, "priority": 1, "arrival": 1}
    again = {"prompt": [[300, 2], [350, 3]], "max_tokens": 1, "arrival": 3}
    keys = {"policy": "priority", "prefix_caching": True, "max_num_batched_tokens": 15}
    built = scenario([full()], [*short, victim, long, again], num_blocks=9, **keys)
    (found,) = sim.run(built, engine=engine).findings
    assert (found.kind, found.request, found.position) == ("wrong-read", "r4", 3)
