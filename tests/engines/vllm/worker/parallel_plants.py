"""Faults that are planted in the last of several workers. They run in vLLM's process."""

import sys


def _worker():
    return sys.modules["sim.engines.vllm.cpu.worker"].StandInWorker.started[-1]


def withhold_new_blocks(scheduler):
    execute = _worker().execute_model

    def changed(output):
        cached = output.scheduled_cached_reqs
        cached.new_block_ids = [None] * len(cached.new_block_ids)
        return execute(output)

    _worker().execute_model = changed


def store_with_another_interleave(scheduler):
    runner = _worker().model_runner
    if hasattr(runner, "block_tables"):
        runner.block_tables.cp_interleave = 2
    else:
        runner.input_batch.block_table[0].cp_kv_cache_interleave_size = 2


def take_the_first_ranks_lengths(scheduler):
    _worker().model_runner.attn_groups[0][0].metadata_builders[0].dcp_rank = 0


def read_through_a_shifted_table(scheduler):
    builder = _worker().model_runner.attn_groups[0][0].metadata_builders[0]
    build = builder.build

    def changed(*arguments, **options):
        metadata = build(*arguments, **options)
        metadata.block_table = metadata.block_table.roll(-1, 1)
        return metadata

    builder.build = changed
