"""Another engine might write this file. It has every kind of cache, and no optional event."""

import json

GROUPS = [
    {"kind": "full", "block_size": 4},
    {"kind": "sliding", "block_size": 4, "window": 4},
    {"kind": "chunked_local", "block_size": 4, "chunk": 4},
    {"kind": "mamba", "block_size": 64},
    {"kind": "ring", "block_size": 8, "compress_ratio": 4},
    {"kind": "encoder", "block_size": 4},
    {"kind": "cross_attention", "block_size": 4},
]
TABLES = [[1, 2], [3, 4], [5, 6], [7], [8], [9], [10]]


def access(event, group, start, stop, blocks, **more):
    who = {"request": "image" if group > 4 else "a", "group": group}
    return {"event": event, **who, "start": start, "stop": stop, "blocks": blocks, **more}


def row(start, stop):
    for group, table in enumerate(TABLES[:3]):
        yield access("write", group, start, stop, table[start // 4 :])
        yield access("read", group, start, stop, table)
    for group in (3, 4):
        yield from [access("read", group, start, stop, TABLES[group])] * (start > 0)
        yield access("write", group, start, stop, TABLES[group])
    for group in (5, 6):
        yield from [access("write", group, 0, 4, TABLES[group])] * (start == 0)
        yield access("read", group, 0, 4, TABLES[group])


SPARSE = [
    {
        "event": "start",
        "version": 1,
        "pools": [
            {"name": "gpu0", "num_blocks": 16, "groups": GROUPS},
            {"name": "cpu", "num_blocks": 4, "groups": GROUPS, "tier": "host"},
        ],
    },
    {"event": "request", "id": "a", "prompt": [1, 2, 3]},
    {"event": "request", "id": "image", "prompt": [[50, 4]]},
    *(
        {"event": "allocate", "request": "image" if n > 4 else "a", "group": n, "blocks": table}
        for n, table in enumerate(TABLES)
    ),
    *row(0, 3),
    *(line | {"step": 1} for line in row(3, 4)),
    # The second of two drafts is kept, and moved to the first one's slot.
    {"event": "accept", "step": 2, "request": "a", "nodes": [1]},
    access("write", 0, 4, 7, [2], parents=[-1, -1]),
    access("read", 0, 4, 7, [1, 2], parents=[-1, -1]),
    {"event": "copy", "request": "a", "unit": 1, "sources": [10], "destinations": [9]},
    {"event": "record", "step": 3, "marker": 1},
    {"event": "wait", "stream": "scheduler", "marker": 1},
    {"event": "copy", "stream": "pcie", "pool": "cpu", "source_pool": "gpu0"}
    | {"sources": [1], "destinations": [2]},
    {"event": "zero", "stream": "side", "blocks": [1]},
    {"event": "free", "step": 4, "request": "a"},
    {"event": "end"},
]


def events_file(folder, lines):
    (path := folder / "engine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return path
