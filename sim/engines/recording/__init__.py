"""A recording is a scenario with `steps`, which say what an engine's scheduler decided.

kvsan's own worker supplies the addresses. Give every group's `block_size` and `dtype`, a ring's
`compress_ratio`, `kernel.loads`, and `async_scheduling` if a step is scheduled before the last
one's output is known. Give a request's `output` if a later prompt can hit it, and never use an id
again. Every request must end, unless the top level has `"end": "stopped"`. `derived` and `vllm` say
what the engine made of its configuration, and its version.

One JSON object holds 256 MiB at most. A longer run takes JSON Lines, gzipped or not. Their first
line has `"streamed": true` and the scenario's keys, each further line is a step, and the last has
`end`, which is `complete` or `stopped`.

`audit` exits 2 on a file that is cut off or at odds with itself. If it finds no fault, it also does
so for a step that breaks a stated limit: `speculative.k`, `max_model_len`,
`long_prefill_token_threshold` in a batch of several rows, or a request's `max_tokens` or
`stop_after`. Async scheduling may run one row past a request's end.

`run` schedules a recording's requests afresh. If nothing is overridden and that run is clean, it
audits the recorded steps too. `--record` writes every key resolved, and stops after the faulty
step. A refused run writes no file.
"""
