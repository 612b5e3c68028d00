"""Each kind of layer on vLLM's own builder: sound runs are clean, and wrong metadata is found."""

import os
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import pytest

import sim
from sim.errors import Lacking
from sim.search.runner import VLLM, trusted_vllm
from sim.search.runner.options import Options
from sim.search.runner.real_worker import on_the_real_worker
from sim.search.runner.shared import blank_result
from tests.support import full, mamba, ring, scenario, sliding

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

REQUESTS = [
    {"prompt": [[100, 21]], "max_tokens": 14},
    {"prompt": [[500, 45]], "max_tokens": 6, "arrival": 1},
    {"prompt": [[100, 19], [7, 3]], "max_tokens": 6, "arrival": 3},
]
EAGLE = {"method": "eagle", "k": 3, "accept": [1, 0, 2, 3]}
FLASHINFER = {"backend": "flashinfer", "block_sizes": [8]}
MLA = full(8) | {"mla": True}
CHECKPOINTS = [full(8), mamba(8, checkpoint_alignment=2)]


def case(groups, graphs=False, **config):
    limits = {"max_model_len": 64, "max_num_seqs": 3, "max_num_batched_tokens": 28}
    made = scenario(groups, REQUESTS, **limits | config)
    return replace(made, worker=replace(made.worker, cuda_graphs=graphs))


def run(made, change=None):
    """`change` is given all metadata that the builders make."""
    plant = change and partial(after_each_build, change)
    return on_the_real_worker(blank_result("layers", VLLM), made, None, Options(VLLM), plant)


def after_each_build(change, scheduler):
    """This runs in vLLM's process."""
    (worker,) = import_module("sim.engines.vllm.cpu.worker").StandInWorker.started
    for group in (group for groups in worker.model_runner.attn_groups for group in groups):
        for builder in group.metadata_builders:
            builder.build = partial(changed, builder.build, change)


def changed(build, change, *arguments, **options):
    change(metadata := build(*arguments, **options))
    return metadata


def kinds(result):
    return [finding.kind for finding in result.findings]


def assert_clean(result, *paths):
    assert (result.findings, result.unchecked) == ((), ())
    assert [path for path in paths if not result.paths[path]] == []


def release():
    return tuple(map(int, trusted_vllm(VLLM).version.split(".")[:2]))


def since(first, made):
    """An earlier release must say that it lacks the feature."""
    if release() < first:
        with pytest.raises(Lacking, match="does not have"):
            run(made)
        pytest.skip("this release lacks it, and says so")
    return made


def test_the_ring_that_vllm_sizes_survives_rejected_drafts():
    made = case([full(8), mamba(8), ring()], True, speculative=EAGLE, prefix_caching=True)
    assert_clean(run(since((0, 29), made)), "ring-wrap", "draft-rejected", "graph-replay")


def test_a_ring_of_one_group_is_overwritten():
    made = since((0, 29), case([full(8), ring(4)], speculative=EAGLE))
    assert kinds(run(made)) == ["ring-overwrite"]


def test_vllm_itself_refuses_a_ring_unless_the_scenario_sizes_it():
    many = EAGLE | {"k": 13}
    sized = since((0, 29), case([full(16), ring(20)], speculative=many))
    assert_clean(run(sized), "ring-wrap")
    assert (
        "QSA ring capacity"
        in sim.run(case([full(16), ring()], speculative=many), engine=VLLM).refusal
    )


def store_raw_keys_a_slot_aside(metadata):
    if getattr(metadata, "compress_ratio", None) == 1:
        metadata.slot_mapping[metadata.slot_mapping >= 0] ^= 1


def close_groups_late(metadata):
    if getattr(metadata, "compress_ratio", 1) > 1:
        metadata.slot_mapping = metadata.slot_mapping.roll(1)


@pytest.mark.parametrize(
    ("change", "kind"),
    [(store_raw_keys_a_slot_aside, "ring-overwrite"), (close_groups_late, "wrong-read")],
)
def test_the_ring_is_addressed_as_its_builder_says(change, kind):
    assert kinds(run(since((0, 29), case([full(8), ring()])), change)) == [kind]


@pytest.mark.parametrize("groups", [[full(8), sliding(8, 9)], [full(8, "fp8"), mamba(8)]])
@pytest.mark.parametrize("speculative", [None, EAGLE])
def test_flashinfer_is_clean_under_graphs(groups, speculative):
    made = case(groups, True, kernel=FLASHINFER, speculative=speculative, prefix_caching=True)
    assert_clean(run(made), "chunked-prefill", *([] if speculative else ["graph-replay"]))


def shorten_the_last_page(metadata):
    if metadata.decode:
        metadata.decode.wrapper._lists.last_page_len.sub_(1)


@pytest.mark.parametrize("graphs", [False, True])
def test_flashinfer_reads_through_the_lists_of_its_plan(graphs):
    made = case([full(8)], graphs, kernel=FLASHINFER)
    assert kinds(run(made, shorten_the_last_page)) == ["wrong-read"]


def must_not_be_flashinfer(metadata):
    assert type(metadata).__name__ == "FlashAttentionMetadata"


def test_flashinfer_does_not_become_the_default_once_it_has_run():
    assert_clean(run(case([full(8)], kernel=FLASHINFER)))
    assert_clean(run(case([full(8)]), must_not_be_flashinfer))


@pytest.mark.parametrize("groups", [[MLA], [MLA | {"dtype": "fp8"}, mamba(8)]])
def test_mla_is_clean(groups):
    assert_clean(run(case(groups, True, prefix_caching=True)), "prefix-hit", "graph-replay")


def test_mla_is_clean_with_drafts():
    assert_clean(run(case([MLA], True, speculative=EAGLE)), "draft-rejected")


def start_every_chunk_at_zero(metadata):
    if context := metadata.prefill and metadata.prefill.chunked_context:
        for chunk in getattr(context, "chunks", [context]):
            chunk.starts.zero_()


def shorten_the_chunks(metadata):
    if context := metadata.prefill and metadata.prefill.chunked_context:
        for chunk in getattr(context, "chunks", [context]):
            chunk.cu_seq_lens[..., -1] -= 1


def decode_through_the_null_block(metadata):
    if metadata.decode:
        metadata.decode.block_table = metadata.decode.block_table * 0


@pytest.mark.parametrize(
    "change", [start_every_chunk_at_zero, shorten_the_chunks, decode_through_the_null_block]
)
def test_mla_reads_what_its_builder_says(change):
    assert kinds(run(case([MLA], max_num_batched_tokens=12), change)) == ["wrong-read"]


def move_checkpoints_back(metadata):
    if planned := getattr(metadata, "checkpoint", None) or getattr(
        metadata, "checkpoint_meta", None
    ):
        planned.checkpoint_offsets.sub_(1).clamp_(min=0)


@pytest.mark.parametrize("backend", ["gdn", "mamba2"])
def test_a_prefix_hit_reads_the_checkpoint_that_the_builder_placed(backend):
    made = case(CHECKPOINTS, kernel={"mamba_backend": backend}, prefix_caching=True)
    assert_clean(run(since((0, 32), made)), "prefill-checkpoint", "prefix-hit")
    assert kinds(run(made, move_checkpoints_back)) == ["wrong-read"]


def start_prefills_afresh(metadata):
    if getattr(metadata, "prefill_has_initial_state", None) is not None:
        metadata.prefill_has_initial_state = metadata.prefill_has_initial_state & False
    elif hasattr(metadata, "prep_initial_states"):
        metadata.prep_initial_states = False


@pytest.mark.parametrize("backend", ["gdn", "mamba2"])
def test_a_prefill_loads_its_state_only_if_its_own_kernel_is_told_to(backend):
    made = case([full(8), mamba()], kernel={"mamba_backend": backend})
    assert_clean(run(made), "chunked-prefill")
    assert kinds(run(made, start_prefills_afresh)) == ["wrong-read"]


def test_a_layer_that_shares_a_cache_reads_it_and_writes_nothing():
    alone, shared = (run(case([full(8) | {"shared_layers": count}])) for count in (0, 1))
    assert_clean(shared)
    assert shared.stats.slots_written == alone.stats.slots_written
    assert shared.stats.slots_read == 2 * alone.stats.slots_read
