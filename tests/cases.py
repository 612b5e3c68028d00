"""Random scenarios, small and tight, and random damage to their Steps."""

from contextlib import suppress
from dataclasses import replace

from hypothesis import strategies as st

from sim.caches.formats import FORMATS
from sim.config.load import parse
from sim.engines.layout import resolve
from sim.engines.step import Drop, NewBlocks
from sim.errors import Refusal

randoms = st.randoms(use_true_random=True)


def random_scenario(rng, sound=False):
    """With `sound`, no design is faulty and no known fault of vLLM's scheduler is in reach."""
    while True:
        scenario = parse(_document(rng, sound))
        try:
            if not resolve(scenario).unsettled or rng.random() < 0.3:
                return scenario
        except Refusal:
            continue


def decoding_scenario(rng):
    """One whose requests decode for long, in blocks large enough for decode runs."""
    while True:
        document = _document(rng, sound=False)
        config, drafting = document["config"], document["config"].get("speculative", {})
        config |= {"async_scheduling": rng.random() < 0.5, "max_model_len": rng.choice([90, 256])}
        config |= {"max_num_batched_tokens": rng.choice([8, 16, 64, 64]), "max_num_seqs": 6}
        drafting |= {"propose": None, "k": rng.randint(1, 3)}
        config["groups"] = [
            group | {name: 4 * group[name] for name in {"block_size", "window", "chunk"} & {*group}}
            for group in config["groups"]
        ]
        for request in document["requests"]:
            request["max_tokens"] *= 3
            request["arrival"] *= 2 * (request["abort_step"] is None)
            request["prompt"] = [[first, count * 2] for first, count in request["prompt"]]
            request["out_base"] = rng.choice([request["out_base"]] * 3 + [77_000])
        config["retention_interval"] = rng.choice([0, None])
        with suppress(Refusal):
            resolve(case := parse(document))
            return case


def scenario_for_vllm(rng):
    """One that vLLM 0.33.0 starts and does not crash on, under its own zeroing policy."""
    while True:
        scenario = random_scenario(rng)
        config = scenario.config
        if not config.chunked_prefill:
            config = replace(config, max_num_batched_tokens=config.max_model_len)
        only_rings = {group.kind for group in config.groups} == {"ring"}
        if not (
            config.max_num_batched_tokens <= config.lookahead_slots
            or 0 < config.long_prefill_token_threshold <= config.max_drafts
            or (only_rings and config.prefix_caching)
        ):
            design = replace(scenario.design, zeroing="mixed-precision")
            return replace(scenario, config=config, design=design)


def _document(rng, sound):
    groups = [_group(rng, sound) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    caching = rng.random() < 0.6
    if rng.random() < 0.3:
        _add_mamba(rng, groups, caching)
    config = {
        "groups": groups,
        "num_blocks": rng.randint(4, 25) * len(groups),
        "max_num_batched_tokens": rng.choice([2, 3, 5, 8, 16, 24, 64]),
        "max_num_seqs": rng.randint(1, 6),
        "max_model_len": rng.choice([40, 64, 128]),
        "prefix_caching": caching,
        "retention_interval": rng.choice([0, 0, None, 8, 24]),
        "chunked_prefill": rng.random() < 0.95,
        "long_prefill_token_threshold": rng.choice([0, 0, 0, 3, 7, 10]),
        "reserve_full_isl": rng.random() < 0.6,
        "watermark": rng.choice([0, 0, 0.1]),
        "policy": "fcfs" if (sound and caching) or rng.random() < 0.6 else "priority",
        "async_scheduling": rng.random() < 0.25,
        "defer_block_free": rng.random() < 0.2,
    }
    if rng.random() < 0.4:
        config["speculative"] = {
            "method": rng.choice(["ngram", "eagle"]),
            "k": rng.randint(1, 5),
            "lookahead_hashes": [g["kind"] for g in groups] not in (["full"], ["sliding"])
            or rng.random() < 0.5,
            "propose": rng.choice([None, [3, 0, 1, 5]]),
        }
    design = {"zeroing": rng.choice(["never", "mixed-precision", "dropping-quantized"])}
    design["ring_sizing"] = rng.choice(["one-group", "widen"])
    return {
        "seed": rng.randrange(1000),
        "config": config,
        "design": {} if sound else design,
        "kernel": {
            "loads": rng.choice(["page", "page", "tile", "exact"]),
            "tile": rng.choice([2, 4, 8, 16]),
            "block_sizes": rng.choice([None, None, None, [2]]),
        },
        "workload": {"acceptance": rng.choice([0, 0.5, 0.9])},
        "requests": _requests(rng),
    }


def _group(rng, sound):
    kind = rng.choice(["full", "full", "full", "sliding", "sliding", "chunked_local", "ring"])
    group = {
        "kind": kind,
        "block_size": rng.choice([1, 2, 3, 4, 4, 8, 8, 12]),
        "dtype": rng.choice(["bf16", "fp8"] if rng.random() < 0.7 else list(FORMATS)),
    }
    if kind != "ring":
        group["mla"] = rng.random() < 0.1
    elif group["dtype"] == "nvfp4":
        group["dtype"] = "fp32"
    if kind == "sliding":
        group["window"] = rng.randint(1, 16)
    elif kind == "chunked_local":
        group["chunk"] = rng.choice([4, 6, 8, 16])
    elif kind == "ring":
        group["compress_ratio"] = rng.choice([1, 2, 4])
        if sound or rng.random() < 0.5:
            del group["block_size"]
    return group


def _add_mamba(rng, groups, caching):
    state = {"kind": "mamba"}
    if caching:
        size = state["block_size"] = rng.choice([2, 4, 4, 8])
        groups[:] = [g if g["kind"] == "ring" else g | {"block_size": size} for g in groups]
    for _ in range(rng.choice([1, 1, 2])):
        groups.insert(rng.randint(0, len(groups)), state)
    if rng.random() < 0.1:
        groups[:] = [state]


def _requests(rng):
    requests = []
    for index in range(rng.randint(1, 8)):
        prompt = [[rng.choice([100, 100, 200]), rng.randint(1, 24)]]
        if requests and rng.random() < 0.2:  # The next turn of a conversation.
            earlier = rng.choice(requests)
            prompt = [*earlier["prompt"], [earlier["out_base"], rng.randint(1, 8)]]
        if rng.random() < 0.5:
            prompt.append([1000 * (index + 1), rng.randint(1, 10)])
        if sum(count for _, count in prompt) >= 40:
            prompt = prompt[:1]
        arrival = rng.choice([0, 0, rng.randint(0, 30)])
        request = {
            "prompt": prompt,
            "arrival": arrival,
            "max_tokens": rng.randint(1, 30),
            "out_base": 1000 * (index + 1) + 500,
            "priority": rng.randint(0, 2),
            "stop_after": rng.randint(1, 20) if rng.random() < 0.2 else None,
            "abort_step": arrival + rng.randint(0, 20) if rng.random() < 0.15 else None,
        }
        requests.append(request)
    return requests


def damage(rng, step, tables, num_blocks):
    """Misuse memory in one of the ways that a scheduler can. `tables` are those before the step."""
    ended = {*step.aborted, *step.preempted}
    running = [request for request in tables if request not in ended]
    how = rng.choice(["unzeroed", "zeroed", "early", "other", "other", "short", "hit", "rewind"])
    if how == "unzeroed":
        step.zero.clear()
    elif how == "zeroed":
        step.zero.append(rng.randrange(1, num_blocks))
    elif how == "early" and running:
        request = rng.choice(running)
        group = rng.randrange(len(tables[request]))
        if length := len(tables[request][group]):
            column = rng.randrange(length)
            step.drops.append(Drop(request, group, column, column + 1))
    elif how == "other" and step.new_blocks:
        new = rng.choice(step.new_blocks)
        blocks = list(new.blocks)
        blocks[rng.randrange(len(blocks))] = rng.randrange(num_blocks)
        step.new_blocks[step.new_blocks.index(new)] = NewBlocks(
            new.request, new.group, new.column, blocks
        )
    elif how == "short" and step.new_blocks:
        step.new_blocks.remove(rng.choice(step.new_blocks))
    elif how in ("hit", "rewind") and step.rows:
        row = rng.choice(step.rows)
        if how == "hit" and row.admitted and row.tokens - row.drafts > 1:
            skipped = rng.randint(1, row.tokens - row.drafts - 1)
            row.computed, row.tokens = row.computed + skipped, row.tokens - skipped
        elif how == "rewind" and not row.admitted and row.computed > 6:
            again = rng.randint(1, row.computed - 6)
            row.computed, row.tokens = row.computed - again, row.tokens + again
