"""How long a prefix counts as cached, or as shared."""

from sim.caches.groups import Group
from sim.faults.decision import YES_OR_NO, Decision

EAGLE_DROP = Decision("eagle_drop", (), YES_OR_NO, "match-one-more")
"""EAGLE recomputes a hit's last block. Does a window look for one more block, to make up for it?"""


@EAGLE_DROP.policy("after-the-match")
def after_the_match() -> bool:
    return False


@EAGLE_DROP.policy("match-one-more")
def match_one_more() -> bool:
    return True


HIT_VOTERS = Decision("hit_voters", ("group",), YES_OR_NO, "every-group")
"""Must a hit be a multiple of the size of this group, which is not in the prefix cache?"""


@HIT_VOTERS.policy("cached-groups")
def cached_groups(group: Group) -> bool:
    return False


@HIT_VOTERS.policy("every-group")
def every_group(group: Group) -> bool:
    return True


COMMON_PREFIX = Decision(
    "common_prefix", ("references", "requests", "held_back"), YES_OR_NO, "none-while-held-back"
)
"""For cascade attention: do all `requests` share a block that has so many `references`?

`held_back` says that a deferred free or a transfer holds references too.
"""


@COMMON_PREFIX.policy("reference-count")
def reference_count(references: int, requests: int, held_back: bool) -> bool:
    return references == requests


@COMMON_PREFIX.policy("none-while-held-back")
def none_while_held_back(references: int, requests: int, held_back: bool) -> bool:
    return references == requests and not held_back
