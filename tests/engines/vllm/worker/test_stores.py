"""Connectors that keep KV outside the pool, on the installed vLLM's own worker."""

import json
import linecache
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

import sim
from sim.config.load import parse
from sim.errors import CannotCheck, InputError
from sim.search.runner import trusted_vllm
from sim.status import NO_LOAD
from tests.support import ROOT, command

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

RELEASE = tuple(map(int, trusted_vllm("vllm").version.split(".")[:2]))
CONFIG = {
    "groups": [{"kind": "full", "block_size": 4, "layers": 2}],
    "num_blocks": 7,
    "max_model_len": 24,
    "max_num_batched_tokens": 24,
    "max_num_seqs": 2,
    "prefix_caching": True,
}
HOSTS = ["offloading", "simple"]


@pytest.fixture(autouse=True)
def connectors_can_be_found(monkeypatch):
    monkeypatch.chdir(ROOT)


def request(arrival, *prompt, **keys):
    return {"prompt": list(prompt), "max_tokens": 2, "arrival": arrival, **keys}


def returning(**last):
    """The second prompt pushes the first out of the pool, and the third asks for it again."""
    return [request(0, [100, 14]), request(10, [200, 22]), request(30, [100, 14], **last)]


def offload(requests, config=None, events=None, **transfer):
    document = {"config": CONFIG | (config or {}), "requests": requests}
    scenario = parse(document | {"transfer": {"source": "host", **transfer}})
    return sim.run(scenario, engine="vllm", events=events)


def option(name, **keys):
    module = "docs.guides.host_store" if name == "HostStore" else "tests.engines.vllm.worker.twins"
    return {"kv_connector": name, "kv_connector_module_path": module, "kv_role": "kv_both"} | keys


def run(given, requests=None, events=None, **config):
    scenario = parse({"config": CONFIG | config, "requests": requests or returning()})
    given = option(given) if isinstance(given, str) else given
    return sim.run(scenario, engine="vllm", kv_transfer_config=given, events=events)


def lines(path, event):
    return [one for one in map(json.loads, path.read_text().splitlines()) if one["event"] == event]


def blamed(finding):
    """Return the text of the line that a finding names."""
    file, number = finding.source.split()[0].split(":")
    return linecache.getline(str(ROOT / file), int(number))


@pytest.mark.parametrize("connector", HOSTS)
def test_an_evicted_prompt_comes_back_from_the_host_alike_each_time(connector, tmp_path):
    before = set(Path("/dev/shm").glob("vllm_offload*"))
    paths = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    for path in paths:
        result = offload(returning(), events=path, connector=connector)
        assert (result.status, result.stats.tokens_loaded) == ("clean", 12)
    assert paths[0].read_text() == paths[1].read_text()
    assert set(Path("/dev/shm").glob("vllm_offload*")) <= before


def test_the_host_has_as_many_blocks_as_asked_for():
    """The two prompts have eight full blocks between them."""
    loaded = [offload(returning(), num_blocks=count).stats.tokens_loaded for count in (8, 7)]
    assert loaded[0] == 12 > loaded[1]


@pytest.mark.parametrize("connector", HOSTS)
def test_a_load_takes_as_long_as_its_request_says(connector, tmp_path):
    offload(returning(latency=9), events=(path := tmp_path / "run.jsonl"), connector=connector)
    (issued,) = {line["step"] for line in lines(path, "transfer") if line.get("writes")}
    assert {line["step"] for line in lines(path, "load")} == {issued + 8}


def test_a_load_fails_if_vllm_can_survive_that():
    if RELEASE < (0, 34):
        with pytest.raises(CannotCheck, match=r"requests\.2\.load_fails: the OffloadingConnector"):
            offload(returning(load_fails=True))
        return
    for result in offload(returning(load_fails=True)), offload(returning(), failure_share=1):
        assert (result.status, result.paths["failed-load"]) == ("clean", 1)


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"remote_share": 0.5}, "remote_share"),
        ({"connector": "simple", "failure_share": 1}, "fail"),
    ],
)
def test_a_key_that_offloading_cannot_follow_is_not_passed_over(keys, key):
    with pytest.raises(CannotCheck, match=f"transfer.{key}"):
        offload(returning(), **keys)


def test_a_page_may_be_stored_while_its_tail_is_being_filled():
    groups = [{"kind": "full", "block_size": 8}, {"kind": "mamba", "block_size": 8}]
    config = {"groups": groups, "prefix_match_unit": 2, "num_blocks": 20}
    result = offload([request(0, [100, 19], max_tokens=4)], config, latency=6)
    assert result.status == "clean"
    assert result.paths["offload"]


@pytest.mark.parametrize(
    "name",
    ["HostStore", "WaitsByBlockingCopies", "LoadsInAPool", "PollsItsPool", "SavesInAThread"],
)
def test_a_sound_connector_is_clean(name):
    result = run(name, async_scheduling=True)
    assert (result.status, result.paths["load"] > 0) == ("clean", True)


def test_an_index_touches_only_the_slots_that_it_selects():
    requests = [request(0, [100, 6], max_tokens=6), request(20, [100, 6])]
    result = run("IndexesBySlot", requests, prefix_caching=False, num_blocks=20)
    assert (result.status, result.paths["load"] > 0) == ("clean", True)


@pytest.mark.parametrize(
    ("name", "kind", "text"),
    [
        ("SwapsKeysAndValues", "wrong-read", "[values, keys]"),
        ("LoadsTheWrongLayer", "wrong-read", "min(self.caches)"),
        ("RunsBeforeItsLoad", "race", ".copy_("),
        ("SavesBeforeTheStep", "race", '.to("cpu"'),
        ("ForgetsItsPool", "race", ".copy_("),
        ("SavesTooSoonInAThread", "race", '.to("cpu"'),
        ("CrashesInItsPool", "crash", "block + 1000"),
        ("CrashesAtStartUp", "crash", "no such layer"),
        ("WaitsForEver", "crash", "Event().wait()"),
    ],
)
def test_a_fault_is_found_at_its_line(name, kind, text):
    finding = run(name).findings[0]
    assert finding.kind == kind
    assert text in blamed(finding)


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("IgnoresTheSalt", returning(salt="other")),
        (
            "IgnoresThePrefix",
            [request(0, [1, 4], [100, 5]), request(5, [9, 5]), request(9, [9, 4], [100, 5])],
        ),
    ],
)
def test_a_key_that_leaves_something_out_is_found(name, requests):
    assert not run("HostStore", requests, prefix_caching=False).findings
    finding = run(name, requests, prefix_caching=False).findings[0]
    assert finding.request == "r2"
    assert ".copy_(" in blamed(finding)


@pytest.mark.parametrize("policy", ["recompute", "fail"])
def test_a_failed_load_does_harm_only_if_it_is_not_reported(policy):
    assert run(option("LosesLoads", kv_load_failure_policy=policy)).status == "findings"
    result = run(option("ReportsLostLoads", kv_load_failure_policy=policy))
    # Before 0.36, the V2 runner's count of computed tokens is not set back with the scheduler's.
    kinds = {"wrong-input"} if policy == "recompute" and RELEASE < (0, 36) else set()
    assert {finding.kind for finding in result.findings[:1]} == kinds
    assert result.paths["failed-load"] == 1


def test_a_module_is_found_in_the_working_folder(tmp_path, monkeypatch):
    text = (ROOT / "docs/guides/host_store.py").read_text()
    (tmp_path / "my_store.py").write_text(text.replace("self.pages[layer, key],", "self.page,"))
    monkeypatch.chdir(tmp_path)
    finding = run(option("HostStore", kv_connector_module_path="my_store")).findings[0]
    assert finding.kind == "crash"
    assert finding.source.startswith("my_store.py:")


def test_a_run_with_threads_is_alike_each_time(tmp_path):
    paths = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    for path in paths:
        run("LoadsInAPool", events=path)
    assert paths[0].read_text() == paths[1].read_text()


def test_a_connector_that_never_loads_is_unchecked(tmp_path):
    result = run("HostStore", returning()[:2])
    assert (result.status, list(result.unchecked)) == ("unchecked", [NO_LOAD])
    search = (
        f"fuzz --engine vllm --cases 10 --jobs 1 --seed 1 --json --out {tmp_path} "
        f"--kv-transfer-config '{json.dumps(option('HostStore'))}' "
        """--set 'config.groups=[{kind="full", block_size=4}]'"""
    )
    loading = json.loads(command(search).out)
    assert (loading["status"], loading["paths"]["load"] > 0) == ("clean", True)
    idle = json.loads(command(f"{search} --set config.max_model_len=4").out)
    assert (idle["cases"], idle["unchecked"][0]["what"]) == (10, NO_LOAD.what)


def test_the_example_connector_is_not_misled_by_earlier_runs(tmp_path):
    example = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
    keeping = example | {"kv_connector_extra_config": {"shared_storage_path": str(tmp_path)}}
    both = {"connectors": [example, option("HostStore")]}
    multi = {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": both,
    }
    for given in (example, multi, keeping):
        assert run(given).status == "clean"
    assert run(keeping, [request(0, [7, 3]), request(5, [100, 14])]).status == "unchecked"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kv_rol": "kv_both"}, "unknown key 'kv_rol'; did you mean 'kv_role'"),
        ({"kv_role": "both"}, "kv_role"),
        ({"kv_connector_module_path": "absent.store"}, "no module 'absent.store' lies on"),
        ({"kv_connector_module_path": "host_store.py"}, "expected the name of a module"),
        ({"kv_connector": "HostStor"}, "has no connector 'HostStor'; did you mean 'HostStore'"),
        ({"kv_connector_module_path": None}, "vLLM has no 'HostStore'"),
    ],
)
def test_a_bad_option_is_an_input_error(keys, message):
    with pytest.raises(InputError, match=f"^--kv-transfer-config: .*{message}") as raised:
        run(option("HostStore") | keys)
    assert not isinstance(raised.value, CannotCheck)


def test_lmcache_is_not_judged_by_its_fallback():
    with pytest.raises(CannotCheck, match="CUDA kernels of its own"):
        run({"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"})


def test_what_the_worker_raises_for_any_request_is_a_refusal():
    """Without the hybrid manager, one of FlashInfer's builders gets layers of two windows."""
    if trusted_vllm("vllm").version.startswith("0.26."):
        pytest.skip("this release serves them")
    groups = [{"kind": "full", "block_size": 4}, {"kind": "sliding", "block_size": 4, "window": 6}]
    kernel = {"backend": "flashinfer", "block_sizes": [4]}
    scenario = parse(
        {"config": CONFIG | {"groups": groups}, "kernel": kernel, "requests": returning()}
    )
    given = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
    result = sim.run(scenario, engine="vllm", kv_transfer_config=given)
    assert "serves no request: Window left is not the same" in result.refusal


def test_what_a_connector_raises_on_purpose_is_its_refusal():
    result = run("HostStore", speculative={"k": 1}, async_scheduling=False)
    assert "it keeps no KV of a drafter" in result.refusal
