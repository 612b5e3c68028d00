from itertools import chain
from operator import eq

from hypothesis import given
from hypothesis import strategies as st

from sim.engines.vllm.scheduler_only.vocabulary import Vocabulary
from sim.trace.request import Request
from sim.trace.tokens import Tokens, stable_hash

LENGTH = 30
sequences = st.tuples(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), max_size=5), st.integers(0, 6)
)


def spell(runs, out_base):
    return [first + n for first, count in (*runs, (out_base, LENGTH)) for n in range(count)][
        :LENGTH
    ]


def ids(tokens, *where):
    return list(chain.from_iterable(tokens.prefix_ids(*where)))


@given(sequences, sequences)
def test_prefixes_are_equal_exactly_when_their_tokens_are(a, b):
    same = [spell(*a)[: n + 1] == spell(*b)[: n + 1] for n in range(LENGTH)]
    assert min(Tokens(*a).common_prefix(Tokens(*b)), LENGTH) == sum(same)
    pairs = zip(ids(Tokens(*a), 0, LENGTH), ids(Tokens(*b), 0, LENGTH), strict=True)
    assert [x == y for x, y in pairs] == same


@given(sequences, st.integers(0, LENGTH), st.integers(1, 9))
def test_strided_ids_are_a_slice_of_all_ids(sequence, start, stride):
    tokens = Tokens(*sequence)
    assert ids(tokens, start, LENGTH, stride) == ids(tokens, 0, LENGTH)[start::stride]


def test_the_hash_is_pinned_so_that_seeds_replay_everywhere():
    assert stable_hash(1, 2, 3) == 366732334704240532


@given(sequences, sequences)
def test_ids_for_vllm_are_small_and_equal_where_the_tokens_are(a, b):
    vocabulary = Vocabulary()
    far = [Tokens([(first + 2**50, n) for first, n in runs], out + 2**50) for runs, out in (a, b)]
    x, y = (vocabulary.spell(Request("r", 0, 0, tokens, 1, 1), 0, LENGTH) for tokens in far)
    assert max(x + y) < 2**31
    assert list(map(eq, x, y)) == list(map(eq, spell(*a), spell(*b)))


def test_small_ids_reach_vllm_as_they_are():
    request = Request("r", 0, 0, Tokens([(7, 2), (7, 1), (2**30 - 1, 2)], 0), 5, 1)
    *small, large = Vocabulary().spell(request, 0, 5)
    assert (small, 2**30 <= large < 2**31) == ([7, 8, 7, 2**30 - 1], True)
