"""This topic says what the counts of dangerous paths in a run's summary mean."""

from sim.explain.entries import Entry

_COUNTS = {
    "page-reused": "Pages that were handed out again.",
    "page-changed-group": "Reused pages that went to another group.",
    "page-changed-format": "Reused pages that went to another format.",
    "leftovers-loaded": "Pages in which a kernel loaded, masked, what an earlier owner had left.",
    "window-release": "Blocks that a request released while it ran on.",
    "ring-wrap": "Times that a ring came round.",
    "draft-rejected": "Drafts that were rejected.",
    "full-rejection": "Rows that lost all of their drafts.",
    "prefix-hit": "Admissions with a prefix hit.",
    "same-step-hit": "Blocks that were written while another request already held them as a hit.",
    "eviction": "Blocks that the prefix cache gave up, on the built-in engine or in a log.",
    "chunked-prefill": "Rows that ended inside a prompt.",
    "prefill-checkpoint": "Mamba states that were stored from inside a prefill row.",
    "preemption": "Requests that were preempted.",
    "mid-batch-preemption": "Victims that stood ahead of a survivor, and so had a row taken back.",
    "mid-prefill-preemption": "Victims that had computed only a part of their prompt.",
    "hit-after-preemption": "Preempted requests that came back with a prefix hit.",
    "abort": "Requests that were aborted.",
    "model-length": "Requests that were cut short at max_model_len.",
    "load": "Loads from another pool that were begun.",
    "failed-load": "Loads that failed.",
    "abort-during-load": "Loads whose request was aborted.",
    "offload": "Stores to host memory, or by a connector.",
    "graph-replay": "Replays of a CUDA graph by vLLM's worker.",
    "cache-reset": "Resets of the prefix cache that the engine carried out.",
    "sleep": "Times that the engine went to sleep.",
    "weight-update": "Updates of the weights that the engine carried out.",
    "adapter-reload": "Times that vLLM loaded another version of an adapter.",
}


def paths() -> Entry:
    about = (
        "A run's summary counts how often it reached each dangerous path that its configuration "
        "has. A clean run says nothing about a path that it did not reach."
    )
    parts = tuple(Entry(f"paths.{name}", text) for name, text in _COUNTS.items())
    return Entry("paths", about, parts=parts)
