"""What the bytes of a cache say, and which events are made of their changes."""

import ctypes
from random import Random

import pytest
import torch

from sim.caches.groups import FullAttention, Mamba
from sim.engines.device.batch import Batch, Span
from sim.engines.device.kernels import Attended, Kernels, Recurrence
from sim.engines.device.layer import Layer
from sim.engines.device.log import Log
from sim.engines.device.pages import Pages
from sim.engines.device.vocabulary import Vocabulary
from sim.sanitizer import Sanitizer
from sim.trace.events import Allocate, Content, Copy, Load, Pool, Start, Transfer, Zero
from sim.trace.request import Request
from sim.trace.tokens import Tokens

BLOCKS, SIZE = 8, 4
R0 = Request("r0", 0, 0, Tokens([(100, 6)], 200), 6, 4)
LAYOUTS = {"head-major": (0, 1, 2, 3), "token-major": (0, 2, 1, 3), "heads outermost": (1, 0, 2, 3)}


class Cache:
    """One layer's tensor of [block, head, slot, key and value], stored in the order of `axes`."""

    def __init__(self, axes=LAYOUTS["head-major"], page=SIZE, kind=FullAttention):
        self.log = Log()
        self.pages = Pages(self.log)
        self.pages.is_watched_closely = True
        self.group = kind(block_size=SIZE, kernel_block_size=page, dtype="bf16")
        self.layer = Layer("layer", "device", 0, self.group, (), 1, BLOCKS)
        if kind is Mamba:
            self.tensor = torch.zeros(BLOCKS, 5, 1, 4)
            self.pages.add(self.layer, [self.tensor[:, 4:]], self.tensor[:, :4])
            return
        shape = BLOCKS * SIZE // page, 2, page, 16
        stored = torch.zeros([shape[axis] for axis in axes], dtype=torch.bfloat16)
        self.tensor = stored.permute([axes.index(axis) for axis in range(4)])
        self.pages.add(self.layer, self.tensor.transpose(1, 2).split(8, dim=-1))

    def kernels(self, start=0, stop=6, size=0, rejected_from=None):
        row = Span(R0, 0, start, stop, rejected_from or stop)
        return Kernels(self.log, "compute", Batch([row], size or stop - start, self.log.tags))

    def filled(self):
        self.kernels().store(self.layer, [4, 5, 6, 7, 8, 9], None)
        self.log.take()
        return self

    def changes(self):
        self.pages.compare("compute")
        return self.log.take()

    def findings(self):
        pool = Pool(name="device", num_blocks=BLOCKS, groups=(self.group,), tiles=(1,))
        sanitizer = Sanitizer(Start(0, "device", (pool,)))
        for event in (Allocate(0, "device", R0, 0, 0, (1, 2, 3)), *self.log.take()):
            sanitizer.apply(event)
        return [finding.kind for finding in sanitizer.findings]


@pytest.mark.parametrize(
    ("slots", "sequence", "kinds"),
    [
        ([4, 5, 6, 7, 8, 9], Attended(0, 6, 6, [1, 2]), []),
        ([4, 5, 6, 7, 8, 9, -1], Attended(0, 6, 6, [1, 2, 99]), []),
        ([4, 5, 6, 7, 8, 9, 20], Attended(0, 6, 6, [1, 2]), ["wild-write"]),
        ([4, 5, 7, 6, 8, 9], Attended(0, 6, 6, [1, 2]), ["wrong-read"]),
        ([4, 5, -1, 7, 8, 9], Attended(0, 6, 6, [1, 2]), ["wrong-read"]),
        ([4, 5, 6, 7, 8, 99], Attended(0, 6, 6, [1, 2]), ["wild-write", "wrong-read"]),
        ([4, 5, 6, 7, 8, 9], Attended(0, 6, 6, [2, 1]), ["wrong-read"]),
        ([4, 5, 6, 7, 8, 9], Attended(0, 6, 6, [1, 99]), ["wrong-read"]),
        ([4, 5, 6, 7, 8, 9], Attended(0, 6, 5, [1, 2]), ["wrong-read"]),
        ([4, 5, 6, 7, 8, 9], Attended(0, 5, 5, [1, 2]), ["wrong-read"]),
    ],
)
def test_the_kernels_follow_the_addresses_that_they_are_handed(slots, sequence, kinds):
    cache = Cache()
    kernels = cache.kernels(size=len(slots))
    kernels.store(cache.layer, slots, None)
    kernels.attend(cache.layer, [sequence], 0, (None, None))
    assert cache.findings() == kinds


@pytest.mark.parametrize(("pages", "kinds"), [([2, 3, 4], []), ([1, 2, 3], ["wrong-read"])])
def test_a_kernels_pages_may_be_parts_of_blocks(pages, kinds):
    cache = Cache(page=2)
    kernels = cache.kernels()
    kernels.store(cache.layer, [4, 5, 6, 7, 8, 9], None)
    kernels.attend(cache.layer, [Attended(0, 6, 6, pages)], 0, (None, None))
    assert cache.findings() == kinds


@pytest.mark.parametrize("axes", LAYOUTS.values(), ids=LAYOUTS)
def test_a_change_is_told_by_what_the_bytes_then_hold(axes):
    cache = Cache(axes).filled()
    assert cache.changes() == []
    cache.tensor[5] = cache.tensor[2]
    assert cache.changes() == [Load(0, "device", "compute", 0, 5, (Content(0, 2, R0, 4),))]
    cache.tensor[6], cache.pages.expected_copies = cache.tensor[1], [(1, 6)]
    assert cache.changes() == [Copy(0, "device", "compute", "device", (1,), (6,))]
    cache.tensor[6] = 0
    assert cache.changes() == [Zero(0, "device", "compute", (6,))]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda page: page.flip(0),
        lambda page: page.roll(8, -1),
        lambda page: page * torch.tensor([1] * 14 + [0] * 2),
    ],
    ids=["heads swapped", "keys and values swapped", "cut short"],
)
def test_bytes_in_the_wrong_place_of_a_slot_are_junk(spoil):
    cache = Cache().filled()
    cache.tensor[5] = spoil(cache.tensor[1].view(torch.int16)).short().view(torch.bfloat16)
    assert [event.contents for event in cache.changes()] == [(Content(0, 4),)]


def test_a_transfer_is_told_when_it_is_issued_and_its_bytes_when_they_land():
    cache = Cache().filled()
    (source, size), target = (cache.tensor[1].data_ptr(), 256), cache.tensor[5].data_ptr()
    cache.pages.transfer("copy", [(source, size)], [(target, size), (1, 8)], None)
    assert cache.log.take() == [Transfer(0, "device", "copy", (1,), (5,))]
    ctypes.memmove(target, source, size)
    cache.pages.landed("copy", [(target, size)], None)
    assert cache.changes() == [Load(0, "device", "copy", 0, 5, (Content(0, 4, R0, 0),))]


@pytest.mark.parametrize(
    ("last", "kinds"),
    [
        (Recurrence(0, 1, [1, 2, 3], True, 2), []),
        (Recurrence(0, 1, [1, 2, 3], True, 1), ["wrong-read"]),
        (Recurrence(0, 1, [1, 2, 3], True, 3), ["wrong-read"]),
        (Recurrence(0, 1, [1], False), ["wrong-read"]),
        (
            Recurrence(0, 1, [2], True),
            ["wrong-read"],
        ),  # The state is right, but not the convolution.
    ],
)
def test_a_mamba_row_needs_the_state_and_the_inputs_of_its_last_accepted_token(last, kinds):
    cache = Cache(kind=Mamba)
    cache.kernels(0, 6).recur(cache.layer, [Recurrence(0, 6, [1], False)], None)
    drafts = Recurrence(0, 3, [1, 2, 3], True, 1)
    cache.kernels(6, 9, rejected_from=8).recur(cache.layer, [drafts], None)
    cache.kernels(8, 9).recur(cache.layer, [last], None)
    assert cache.findings() == kinds


@pytest.mark.parametrize("seed", range(20))
def test_ids_agree_exactly_as_far_as_tokens_do(seed):
    rng, vocabulary, requests = Random(seed), Vocabulary(Vocabulary.size_for(30)), []
    for index in range(30):
        runs = [
            (rng.choice((1, 3, 5, 1 << 48)), rng.randint(1, 4)) for _ in range(rng.randint(1, 3))
        ]
        tokens = Tokens(runs, rng.choice((3, 5, 7, 1000 + index)))
        requests.append(Request("r", index, 0, tokens, sum(count for _, count in runs), 8))
        vocabulary.add(requests[-1])
    spelled = [vocabulary.spell(request, 0, 20) for request in requests]
    for one, ids in zip(requests, spelled, strict=True):
        assert all(0 < token < vocabulary.stop for token in ids[one.prompt_length :])
        assert vocabulary.spell(one, 3, 9) == ids[3:9]
        for other, theirs in zip(requests, spelled, strict=True):
            shared = min(20, one.tokens.common_prefix(other.tokens))
            assert ids[:shared] == theirs[:shared]
            assert shared == 20 or ids[shared] != theirs[shared]
