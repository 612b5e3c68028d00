"""Tell the JSON formats apart by their keys, without importing their readers."""

from sim.workload.reading import Entry

MEDIA = ("image", "images", "image_uuids", "audio", "audios", "video", "videos")
CONTENT = ("text", "texts", *MEDIA)
"""These hold the prompt in AIPerf's single-turn and multi-turn formats."""
OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
MODES = ("context_mode", "message_mode", "assistant_responses")
AIPERF = frozenset(
    ("session_id", "delay", "text_input", "messages", "payload", "payloads", "turns", "extra")
).union(CONTENT, MODES)
"""A row that has one of these is AIPerf's input, and not just a row of Mooncake's."""


def is_bench_result(entry: Entry) -> bool:
    """Tell whether this is the result that `vllm bench serve` saves."""
    return any(key in entry for key in ("input_lens", "output_lens", "total_input_tokens"))


def is_inputs_file(entry: Entry) -> bool:
    """Tell whether this is the `inputs.json` that AIPerf saves beside its results."""
    data = entry.get("data")
    return isinstance(data, list) and any(type(one) is dict and "payloads" in one for one in data)


def conversation_field(entry: Entry) -> str | None:
    """Return the key of a whole conversation. `messages` is one only if it ends with an answer."""
    messages = entry.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    is_answered = isinstance(last, dict) and last.get("role") == "assistant"
    if is_answered and entry.keys().isdisjoint(("output_length", *OUTPUT_LIMITS, *MODES)):
        return "messages"
    return next((name for name in ("conversations", "conversation") if name in entry), None)
