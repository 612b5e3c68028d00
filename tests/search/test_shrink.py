"""Any failing run becomes a few requests with the same finding, and a trace for vLLM."""

import json
import os
import subprocess
import sys
from dataclasses import fields

import pytest

import sim
from sim.config.bundled import bundled_scenarios
from sim.config.load import parse
from sim.config.requests import RequestSpec
from sim.search.causes import cause_of
from sim.search.export import BEYOND_A_TRACE, export_trace
from sim.search.shrink import with_listed_requests
from sim.search.shrinker import Shrinker
from sim.search.space import Space
from sim.search.trial import attempt
from tests.support import command, full, scenario

TRAFFIC = "--set requests=[] --set config.num_blocks=600 --set workload.synthetic.count=300"


def shrink(arguments, folder):
    ran = command(f"shrink {arguments} --json --out {folder}/small.toml")
    expects_it = str(arguments).split()[0] in bundled_scenarios() and "--set" not in arguments
    assert ran.status == (0 if expects_it else 1), ran.err
    return json.loads(ran.out), sim.load(folder / "small.toml")


@pytest.mark.parametrize(
    ("name", "most"), [("stale-page-reuse", 2), ("ring-overwrite", 1), ("kv-scales-ignored", 1)]
)
def test_traffic_shrinks_to_a_few_requests_on_the_same_groups(name, most, tmp_path):
    told, small = shrink(f"{name} {TRAFFIC}", tmp_path)
    original = sim.load(name)
    assert (told["before"]["requests"], told["complete"]) == (300, True)
    assert len(small.requests) == told["requests"] <= most
    assert told["after"]["steps"] <= 12
    assert sim.run(small).outcome == told["kind"] == original.expect.finding
    assert (small.config.groups, small.design) == (original.config.groups, original.design)
    assert sim.run(sim.load(tmp_path / "small.toml", fixed=True)).status == "clean"


def test_a_fault_that_needs_a_full_pool_survives_losing_the_bystanders(tmp_path):
    late = {"prompt": [[900, 3]], "max_tokens": 2}
    crowd = [late | {"id": f"b{n}", "arrival": 3 * n} for n in range(40)]
    pair = [
        {"prompt": [[100, 15]], "max_tokens": 1, "priority": 1, "arrival": 200},
        {"prompt": [[500, 2]], "max_tokens": 2, "arrival": 201},
    ]
    document = with_listed_requests(sim.load("preempted-prefix-hit"), "builtin")
    (tmp_path / "big.json").write_text(json.dumps(document | {"requests": crowd + pair}))
    told, small = shrink(tmp_path / "big.json", tmp_path)
    assert (told["kind"], len(small.requests)) == ("wrong-read", 2)
    assert told["after"]["steps"] <= 5


def test_a_fault_at_start_up_needs_no_request(tmp_path):
    told, small = shrink("block-size-mismatch", tmp_path)
    assert (told["requests"], sim.run(small).outcome) == (0, "block-size-mismatch")


def test_listed_requests_run_as_the_traffic_did():
    traffic = {"count": 40, "prefixes": 3, "abort_share": 0.2, "prompt": 200, "output": 20}
    keys = {"config.speculative": {"k": 3}, "config.prefix_caching": True, "requests": []}
    keys |= {"workload.synthetic": traffic, "config.num_blocks": 90}
    original = sim.load("stale-page-reuse", fixed=True, settings=keys)
    listed = parse(with_listed_requests(original, "builtin"))
    assert sim.run(original).stats.drafts_rejected > 0
    assert sim.run(listed).stats == sim.run(original).stats


def test_when_time_is_up_the_best_so_far_is_written(tmp_path):
    told, small = shrink(f"stale-page-reuse {TRAFFIC} --seconds 0.000001", tmp_path)
    assert (told["complete"], sim.run(small).outcome) == (False, "stale-page")


def test_another_process_gets_the_same_file_and_leaves_nothing_else(tmp_path):
    arguments = f"stale-page-reuse {TRAFFIC}"
    told, _ = shrink(arguments, tmp_path)
    (folder := tmp_path / "fresh").mkdir()
    ran = subprocess.run(
        [sys.executable, "-m", "sim", "shrink", *arguments.split(), "--json", "--out=small.toml"],
        cwd=folder,
        env={name: v for name, v in os.environ.items() if not name.startswith("HYPOTHESIS")},
        capture_output=True,
        check=False,
    )
    assert (json.loads(ran.stdout)["runs"], ran.stderr) == (told["runs"], b"")
    assert os.listdir(folder) == ["small.toml"]
    assert (folder / "small.toml").read_text() == (tmp_path / "small.toml").read_text()


def cluttered_shrinker(pinned, **limits):
    groups = [{"kind": "sliding", "window": 9}, {"kind": "full", "dtype": "fp8"}, {"kind": "full"}]
    document = {
        "config": {"groups": groups, "num_blocks": 90, "policy": "priority", "max_num_seqs": 7},
        "design": {"scale_calibration": "ignored"},
        "requests": [{"prompt": [[n, 40]], "max_tokens": 9, "arrival": 5} for n in (1, 500, 900)],
    }
    document["config"]["calculate_kv_scales"] = True
    cause = cause_of(parse(document), attempt(document, "builtin").symptom, "builtin")
    return Shrinker(document, cause, Space(pinned), **limits)


def test_all_that_the_fault_does_not_need_goes_unless_it_is_pinned():
    small = cluttered_shrinker({"config.max_num_seqs": 7}).shrink()
    groups = [{"kind": "full", "dtype": "fp8"}]
    needed = {"groups": groups, "num_blocks": 2, "calculate_kv_scales": True}
    assert small["config"] == needed | {"max_num_seqs": 7}
    assert small["requests"] == [{"prompt": [[10, 1]], "max_tokens": 1}]


def test_shrinking_keeps_to_its_number_of_runs():
    shrinker = cluttered_shrinker({}, max_runs=3)
    assert sim.run(parse(shrinker.shrink())).outcome == "bad-scale"
    assert (shrinker.runs, shrinker.timed_out) == (3, True)


def test_an_exported_trace_gives_the_finding_again(tmp_path):
    shrink(f"stale-page-reuse {TRAFFIC} --export-trace {tmp_path}/t.jsonl", tmp_path)
    again = sim.load(tmp_path / "small.toml", trace=tmp_path / "t.jsonl")
    assert sim.run(again).outcome == "stale-page"


def test_an_exported_trace_shares_exactly_what_the_prompts_share(tmp_path):
    prompts = [[[1, 40]], [[1, 24], [700, 9]], [[300, 8]], [[1, 40]]]
    built = scenario([full()], [{"prompt": prompt, "max_tokens": 2} for prompt in prompts])
    export = export_trace(tmp_path / "t.jsonl", built, None)
    ids = [json.loads(line)["hash_ids"] for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert "--timed-trace-chunk-hash-size 8 " in export.command
    assert ids == [[0, 1, 2, 3, 4], [0, 1, 2, 5, 6], [7], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stale-page-reuse --fixed", "nothing to shrink: the run is clean"),
        ("ring-overwrite --set design.ring_sizing=widen --set config.speculative.k=13", "refused"),
        ("scenarios/ring-overwrite.toml --out scenarios/ring-overwrite.toml", "reads that file"),
        ("ring-overwrite --out no/folder/x.toml", "there is no folder"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    ran = command(f"shrink {arguments}")
    assert (ran.status, cause in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("adapter-salt-collision", "adapters"),
        ("adapter-salt-collision", "salts"),
        ("truncated-media-hash", "media"),
    ],
)
def test_an_exported_trace_names_what_it_leaves_out(tmp_path, name, lost):
    assert lost in export_trace(tmp_path / "trace.jsonl", sim.load(name), None).lost


def test_every_key_of_a_request_is_exported_or_said_to_be_left_out():
    exported = {"id", "prompt", "max_tokens", "arrival", "out_base", "output"}
    assert {field.name for field in fields(RequestSpec)} == exported | BEYOND_A_TRACE.keys()
