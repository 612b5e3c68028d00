"""The engine `vllm-scheduler` runs vLLM's scheduler in front of kvsan's own worker.

It runs in kvsan's process, takes the scenario's groups as they are, and follows the worker's
policies in `[design]`. It passes over `preset`, `zeroing`, `worker_table` and the policies of the
scheduler, of cache keys and of transfers. It has no transfers, adapters, salts or media. Under
`defer_block_free`, a block that is free while a step in flight writes it is a race.

`--record` and `--diff vllm` take their steps from such a run. The latter compares rows, tables,
zeroed pages, outputs and, in a pool of up to 1,024 blocks, free queues. The built-in engine follows
0.33.0, so differences are normal against another release or under another `zeroing`.

The built-in engine also runs what 0.33.0 rejects: `chunked_prefill = false` with a budget below
`max_model_len`, EAGLE with a budget of `k` or less, and prefix caching with only rings.
"""
