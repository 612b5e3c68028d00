"""Draw the settings that are slow or seldom used, and that a change may yet be all about."""

from sim.caches.groups import Kind
from sim.config.schema import OTHER_DRAFT_MODELS
from sim.search.choices import Choices
from sim.search.space import Document


def draw_rare_setting(choose: Choices, document: Document) -> None:
    """Of a dozen cases, each of these is in about one, if the rest of the case allows it."""
    config, setting = document["config"], choose.between(0, 11)
    drafting = config.get("speculative") or {}
    is_plain = "transfer" not in document and drafting.get("method", "ngram") == "ngram"
    is_full = [(one["kind"], one.get("mla")) for one in config.get("groups", ())] == [
        (Kind.FULL, None)
    ]
    if setting >= 9:  # Releases differ in the runner that they take by themselves.
        document.setdefault("worker", {})["model_runner"] = "v2" if setting == 9 else "v1"
    elif setting == 8 and is_plain:
        config["pipeline_parallel_size"] = choose.between(2, 3)
    elif setting == 7 and is_plain and is_full:
        config["decode_context_parallel_size"] = 2
        document["kernel"] = {}
    elif setting == 6 and drafting:
        drafting["method"] = choose.pick(sorted(OTHER_DRAFT_MODELS))
