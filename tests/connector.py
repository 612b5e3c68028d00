"""Streams of events as a real worker with a connector tells them, each with a fault or without."""

from sim.caches.codecs import Codec, LayerCache
from sim.caches.groups import FullAttention, Mamba
from sim.sanitizer import Sanitizer
from sim.trace import events as ev
from sim.trace.events import COMPUTE, COPY, DEVICE, SCHEDULER, Content
from sim.trace.request import Identity, Request
from sim.trace.tokens import Tokens
from sim.trace.writer import EventWriter

SIZE = 16
CODECS = (Codec("bf16"),)
GROUPS = (
    FullAttention(
        block_size=SIZE, kernel_block_size=SIZE, dtype="bf16", caches=(LayerCache(0, CODECS[0]),)
    ),
    Mamba(block_size=1024, kernel_block_size=1024, dtype="bf16"),
)
LAYER = "device layer 1"
START = ev.Start(
    0,
    DEVICE,
    tuple(
        ev.Pool(name=name, num_blocks=8, groups=GROUPS, tiles=(SIZE, 1)) for name in (DEVICE, LAYER)
    ),
    concurrent=True,
)
R0 = Request("r0", 0, 0, Tokens([(100, 20)], 900), 20, 4)
R1 = Request("r1", 1, 0, Tokens([(300, 20)], 950), 20, 4)
TWIN = Request("twin", 2, 0, Tokens([(100, 20)], 970), 20, 4)
TUNED = Request(
    "tuned", 3, 0, Tokens([(100, 20)], 990), 20, 4, identity=Identity("a", "s", 2, ((4, 3, 77),))
)


def take(step, blocks, request=R0, group=0, column=0, hit=False, pool=DEVICE):
    source = "pool.py:2 in hit" if hit else "pool.py:1 in take"
    return ev.Allocate(step, pool, request, group, column, blocks, hit, source=source)


def write(step, start, stop, base, blocks, request=R0, group=0, unit=0, pool=DEVICE):
    about = step, pool, COMPUTE, request, group, start, stop, stop, base, blocks
    return ev.Write(*about, () if group else CODECS, unit, source="slots.py:3 in write")


def read(step, start, stop, blocks, request=R0, length=None, pool=DEVICE):
    about = step, pool, COMPUTE, request, 0, start, stop, stop, 0, blocks
    return ev.Read(*about, CODECS, length or stop, SIZE, source="table.py:4 in read")


def read_state(step, start, block, request=R0):
    about = step, DEVICE, COMPUTE, request, 1, start, start + 1, start + 1, start - 1, (block,)
    return ev.Read(*about, (), start, source="table.py:4 in read")


def load(step, block, *contents, group=0, pool=DEVICE):
    return ev.Load(step, pool, COPY, group, block, contents, source="connector.py:5 in load")


def transfer(step, **blocks):
    return ev.Transfer(step, DEVICE, COPY, source="connector.py:6 in transfer", **blocks)


def zero(step, *blocks):
    return ev.Zero(step, DEVICE, COMPUTE, blocks, source="zero.py:7 in zero")


def wait(step, stream, waiter=SCHEDULER):
    return [ev.Record(step, DEVICE, stream, stream), ev.Wait(step, DEVICE, waiter, stream)]


def prefill(step, blocks, request=R0, pool=DEVICE):
    return [
        take(step, blocks, request, pool=pool),
        write(step, 0, 20, 0, blocks, request, pool=pool),
        read(step, 0, 20, blocks, request, pool=pool),
    ]


def after_load(*contents, pool=DEVICE):
    """The first block of r0 is loaded with these contents, and it computes the rest."""
    return [
        take(0, (1, 2), pool=pool),
        transfer(0, writes=(1,)),
        *wait(1, COPY),
        load(1, 1, *contents, pool=pool),
        write(2, 16, 20, 16, (2,), pool=pool),
        read(2, 16, 20, (1, 2), pool=pool),
    ]


def loaded_page(faulty):
    return after_load(Content(0, 16, R0, 16 if faulty else 0))


def loaded_for_another(faulty):
    return after_load(Content(0, 16, R1 if faulty else TWIN), pool=LAYER)


def loaded_junk(faulty):
    return after_load(Content(0, 8, R0), Content(8, 8, None if faulty else R0, 8))


def loaded_in_part(faulty):
    return after_load(Content(0, 12 if faulty else 16, R0))


def loaded_draft(faulty):
    return after_load(Content(0, 15, R0), Content(15, 1, R0, 15, rejected=faulty))


def loaded_state(faulty):
    state = Content(0, 1, R0, 14 if faulty else 15)
    return [take(0, (3,), group=1), load(0, 3, state, group=1), read_state(1, 16, 3)]


def late_load(faulty):
    """Junk lands in a block that r0 has read, or else in a free one and in the null block."""
    loads = [load(1, block, Content(0, 16)) for block in ((1,) if faulty else (0, 5))]
    return [*prefill(0, (1, 2)), *loads, write(2, 20, 21, 16, (2,)), read(2, 20, 21, (1, 2))]


def masked_junk(faulty):
    kept = 3 if faulty else 4
    landing = load(1, 2, Content(0, kept, R0, 16), Content(kept, SIZE - kept))
    return [*prefill(0, (1, 2)), landing, write(2, 20, 21, 16, (2,)), read(2, 20, 21, (1, 2))]


def failed_load(faulty):
    start = 16 if faulty else 0
    return [
        take(0, (1, 2)),
        transfer(0, writes=(1,), failed=True),
        *wait(1, COPY),
        write(2, start, 20, 0, (1, 2)),
        read(2, start, 20, (1, 2)),
    ]


def split_row(faulty):
    """One row has three Writes, of which one counts in single slots."""
    return [
        take(0, (1, 2)),
        zero(0, 1, 2),
        write(0, 0, 10, 0, (1,)),
        write(0, 10, 12, 10, (26, 40 if faulty else 27), unit=1),
        write(0, 12, 20, 0, (1, 2)),
        read(0, 0, 20, (1, 2)),
    ]


def write_left_out(faulty):
    stream = split_row(False)
    return stream[:3] + stream[3 + faulty :]


def read_before_load(faulty):
    stream = after_load(Content(0, 16, R0))
    return [one for one in stream if not (faulty and isinstance(one, ev.Wait))]


def load_under_row(faulty):
    order = [] if faulty else wait(1, COMPUTE, COPY)
    return [
        *prefill(0, (1, 2)),
        ev.Free(0, DEVICE, R0, 0, 0, (1, 2), ev.Cause.PREEMPTED),
        take(1, (1,), R1),
        *order,
        transfer(1, writes=(0, 1)),
    ]


def store_before_write(faulty):
    order = [] if faulty else wait(0, COMPUTE, COPY)
    return [*prefill(0, (1, 2)), *order, transfer(0, reads=(1,))]


def zero_over_load(faulty):
    """The race is found when the load is issued, and its victim is known only once it lands."""
    stream = after_load(Content(0, 16, R0))
    return [stream[0], zero(0, 1), *([] if faulty else wait(0, COMPUTE, COPY)), *stream[1:]]


def load_into_reused_block(faulty):
    release = ev.Free(0, DEVICE, R1, 0, 0, (1,), ev.Cause.ABORTED)
    order = [] if faulty else wait(1, COPY)
    return [take(0, (1,), R1), transfer(0, writes=(1,)), release, *order, *prefill(1, (1, 2))]


def write_under_store(faulty):
    return [
        *store_before_write(False),
        ev.Free(0, DEVICE, R0, 0, 0, (1, 2)),
        *([] if faulty else wait(1, COPY, COMPUTE)),
        *prefill(1, (1, 2), R1),
    ]


def wrong_token(faulty):
    given = ev.Input(0, DEVICE, R0, 3, 3, 303 if faulty else 103, source="runner.py:8 in gather")
    return [given, *prefill(0, (1, 2))]


def kept_block(faulty):
    release = [] if faulty else [ev.Free(1, DEVICE, R0, 0, 0, (1, 2))]
    queue = tuple(range(3 if faulty else 1, 8))
    return [
        *store_before_write(False),
        ev.Finish(1, DEVICE, R0),
        *release,
        ev.FreeQueue(1, DEVICE, queue, drained=True),
    ]


def lost_block(faulty):
    return [
        *kept_block(False)[:-1],
        ev.FreeQueue(1, DEVICE, tuple(range(1 + faulty, 8)), drained=True),
    ]


def wrong_length(faulty):
    return [*prefill(0, (1, 2))[:2], read(0, 0, 20, (1, 2), length=20 - faulty)]


def wrong_table(faulty):
    return [*prefill(0, (1, 2))[:2], read(0, 0, 20, (2, 1) if faulty else (1, 2))]


def wrong_hit(faulty):
    request = R1 if faulty else TWIN
    return [
        take(0, (1, 2)),
        zero(0, 1, 2),
        take(0, (1,), request, hit=True),
        take(0, (3,), request, column=1),
        *prefill(0, (1, 2))[1:],
        write(0, 16, 20, 16, (3,), request),
        read(0, 16, 20, (1, 3), request),
    ]


def zeroed_in_use(faulty):
    rest = [write(1, 20, 21, 16, (2,)), read(1, 20, 21, (1, 2))]
    return [*prefill(0, (1, 2)), zero(1, 1 if faulty else 3), *rest]


def copied_in_use(faulty):
    stream, onto = zeroed_in_use(faulty), (1 if faulty else 3,)
    stream[3] = ev.Copy(1, DEVICE, COMPUTE, DEVICE, (2,), onto, source="copy.py:9 in copy")
    return stream


def given_twice(faulty):
    return [*prefill(0, (1, 2)), take(1, (2 if faulty else 3,), R1)]


def wild_write(faulty):
    return [take(0, (1, 2)), write(0, 0, 20, 0, (1, 5 if faulty else 2))]


def wrong_state_block(faulty):
    """The states after two tokens lie in two blocks of r0, and it goes on from the first."""
    return [
        take(0, (3, 4), group=1),
        write(0, 15, 17, 15, (3, 4), group=1),
        read_state(1, 16, 4 if faulty else 3),
    ]


FAULTS = {
    loaded_page: ("wrong-read", "load"),
    loaded_for_another: ("wrong-read", "load"),
    loaded_junk: ("wrong-read", "load"),
    loaded_in_part: ("wrong-read", "load"),
    loaded_draft: ("wrong-read", "load"),
    loaded_state: ("wrong-read", "load"),
    late_load: ("wrong-read", "load"),
    masked_junk: ("wrong-read", "load"),
    failed_load: ("wrong-read", "transfer"),
    split_row: ("wrong-read", "write"),
    write_left_out: ("wrong-read", "write"),
    wrong_length: ("wrong-read", "read"),
    wrong_table: ("wrong-read", "read"),
    wrong_state_block: ("wrong-read", "read"),
    wrong_hit: ("wrong-read", "hit"),
    zeroed_in_use: ("wrong-read", "zero"),
    copied_in_use: ("wrong-read", "copy"),
    wild_write: ("wild-write", "write"),
    read_before_load: ("race", "transfer"),
    load_under_row: ("race", "transfer"),
    store_before_write: ("race", "transfer"),
    zero_over_load: ("race", "transfer"),
    load_into_reused_block: ("race", "transfer"),
    write_under_store: ("race", "transfer"),
    wrong_token: ("wrong-input", "gather"),
    given_twice: ("pool-accounting", "take"),
    kept_block: ("pool-accounting", "take"),
    lost_block: ("pool-accounting", "take"),
}
"""Each stream has the kind of its one finding, and the function that is to blame."""


def findings_of(stream):
    sanitizer = Sanitizer(START)
    for event in stream:
        sanitizer.apply(event)
    return sanitizer.findings


def events_file(folder, stream):
    """Write the stream as a file of events, and return its path."""
    path = folder / "events.jsonl"
    with path.open("w") as file:
        writer = EventWriter(START, file)
        writer.write(stream)
        writer.finish(complete=True)
    return path
