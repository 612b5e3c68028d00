"""The same three requests in every format, and ways to read them."""

import json
from contextlib import ExitStack

import sim
from sim.config.rules import table
from sim.config.workload import Workload
from sim.workload.trace import Trace

ROWS = [(0, 1200, 7), (25_000, 30, 12), (1_500_000, 45, 3)]
START_NS = 1_759_813_207_532_900_363


def json_lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def mooncake(*rows):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return json_lines(*(dict(zip(keys, row, strict=False)) for row in rows))


def bailian(seconds, prompt, output, ids):
    turn = {"chat_id": 1, "parent_chat_id": -1, "type": "text", "turn": 1, "hash_ids": ids}
    return {"timestamp": seconds, "input_length": prompt, "output_length": output, **turn}


def exported(time_us, prompt, output, error=None, **metadata):
    lengths = {"input_sequence_length": prompt, "output_sequence_length": output}
    return {
        "metadata": {"request_start_ns": START_NS + 1000 * time_us, **metadata},
        "metrics": {name: {"value": n, "unit": "tokens"} for name, n in lengths.items() if n},
        "error": error,
    }


def sharegpt(*conversations):
    speakers = ("human", "gpt")
    turns = [
        [{"from": speakers[n % 2], "value": v} for n, v in enumerate(c)] for c in conversations
    ]
    return json.dumps([{"id": "x", "conversations": each} for each in turns], indent=1)


BENCH = {
    "input_lens": [1200, 30, 45],
    "output_lens": [7, 12, 3],
    "start_times": [9000.5, 9000.525, 9002.0],
    "errors": ["", "", ""],
}
TIMED = {
    "azure-2023.csv": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2023-11-16 18:00:59.5000000,1200,7\n"
        "2023-11-16 18:00:59.5250000,30,12\n"
        "2023-11-16 18:01:01.0000000,45,3\n"
    ),
    "azure-2025.csv": (
        "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n"
        "2024-05-10 00:00:59.500000+00:00,0,1200,7\n"
        "2024-05-10 00:00:59.525000+00:00,2,30,12\n"
        "2024-05-10 00:01:01+00:00,0,45,3\n"
    ),
    "burstgpt.csv": (
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens\n"
        "5,a1,2,GPT-4,1200,7,1207\n5.025,,1,ChatGPT,30,12,42\n6.5,b2,1,ChatGPT,45,3,48\n"
    ),
    "vidur.csv": (
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,1200,7\n0.025,30,12\n1.5,45,3\n"
    ),
    "mooncake.jsonl": mooncake((0, 1200, 7, [0, 1, 2]), (25, 30, 12, [3]), (1500, 45, 3, [4])),
    "bailian.jsonl": json_lines(
        *(bailian(time / 1e6, n, out, [*range(-(-n // 16))]) for time, n, out in ROWS)
    ),
    "aiperf-input.jsonl": json_lines(
        {"timestamp": 0, "input_length": 1200, "output_length": 7, "session_id": "a"},
        {
            "timestamp": 25,
            "messages": [{"role": "user", "content": "x" * 120}],
            "output_length": 12,
        },
        {"timestamp": 1500, "payload": {"prompt": "y" * 180, "max_tokens": 3}},
    ),
    "aiperf-export.jsonl": json_lines(*(exported(*row) for row in reversed(ROWS))),
    "bench.json": json.dumps(BENCH),
}
UNTIMED = {
    "vidur-lengths.csv": "num_prefill_tokens,num_decode_tokens\n1200,7\n30,12\n45,3\n",
    "sharegpt.json": sharegpt(*(["q" * 4 * n, "a" * 4 * out] for _, n, out in ROWS)),
    "aiperf-text.jsonl": json_lines(
        *({"text_input": "q" * 4 * n, "output_length": out} for _, n, out in ROWS)
    ),
}


def read(path, **keys):
    """The arrivals, counted from the first, and the notes on what a run would not replay."""
    with ExitStack() as cleanup:
        trace = Trace(table(Workload)({"trace": path, **keys}), 0, cleanup)
        arrivals = list(trace.arrivals())
        from_zero = [each._replace(time_us=each.time_us - arrivals[0].time_us) for each in arrivals]
        return from_zero, [*trace.passed_over(), *map(str, trace.unchecked())]


def rows(path, limit=None, **keys):
    return [arrival[:3] for arrival in read(path, limit=limit, **keys)[0]]


def on_trace(path, **settings):
    base = {"config.num_blocks": 999, "config.groups": [{"kind": "full"}]}
    return sim.load("stale-page-reuse", trace=path, settings={**base, **settings})


def hits(path, **settings):
    exact = {"config.groups": [{"kind": "full", "block_size": 1}], "config.num_blocks": 9999}
    result = sim.run(on_trace(path, **exact, **{"config.prefix_caching": True}, **settings))
    assert result.status == "clean"
    return result.stats.prefix_hit_tokens
