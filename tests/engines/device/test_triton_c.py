"""Each family of Triton's operations gives in C what the interpreter, or torch, gives."""

import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from sim.engines.device.triton_c import Untranslatable, bind, formulas
from tests.engines.device.compiling import compiling
from tests.engines.device.interpreter import interpreted

N = tl.constexpr(16)


@triton.jit
def put(out, rows):
    for i in tl.static_range(len(rows)):
        tl.store(out + i * N + tl.arange(0, N), rows[i].to(out.dtype.element_ty))


@triton.jit
def pair(x):
    return tl.load(x + tl.arange(0, N)), tl.load(x + N + tl.arange(0, N))


@triton.jit
def integers(x, out):
    a, b = pair(x)
    shift, odd = b & 7, (b >> 4) | 1
    put(out, (a + b, a - b, a * b, a // odd, a % odd, a & b, a | b, a ^ b, ~(a > b), a << shift))
    put(out + 10 * N, (a >> shift, tl.minimum(a, b), tl.maximum(a, b), tl.abs(a), a < b, a >= b))
    put(out + 16 * N, (a == b, a != b, a > b, a <= b, tl.where(a > b, a, shift), a.to(tl.int8)))
    put(out + 22 * N, (a.to(tl.uint16), a.to(tl.float32) > 9, (a > 0) & (b > 0), a.to(tl.int1)))


@triton.jit
def floats(x, out):
    a, b = pair(x)
    put(out, (a + b, a - b, a * b, a / b, tl.where(a < b, a, b), a == b, a != b, a >= b))
    a, b = a.to(tl.float32), b.to(tl.float32)
    put(out + 8 * N, (tl.minimum(a, b), tl.maximum(a, b), (a * 9).to(tl.int32), a % b, -a))


@triton.jit
def functions(x, out):
    a, b = pair(x)
    size = tl.abs(a)
    put(out, (tl.exp(a), tl.exp2(a), tl.log(size), tl.log2(size), tl.sqrt(size), tl.rsqrt(size)))
    put(out + 6 * N, (tl.sin(a), tl.cos(a), tl.floor(a), tl.ceil(a), tl.sigmoid(a), tl.erf(a)))
    put(out + 12 * N, (tl.fma(a, b, a), tl.clamp(a, -0.5, 0.5), tl.div_rn(a, b), tl.sqrt_rn(size)))
    put(out + 16 * N, (libdevice.log1p(size), libdevice.tanh(a), libdevice.rint(a * 4)))
    put(out + 19 * N, (libdevice.isnan(tl.log(a)), tl.where(a > 0, float("-inf"), 1e-20)))
    put(out + 21 * N, (tl.log(size.to(tl.float64)),))


@triton.jit
def affine(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def folds(x, out):
    a, b = pair(x)
    a, zero = a & 3, tl.zeros([N], tl.int32)
    square = a[:, None] * b[None, :]
    put(out, (tl.sum(square, 0), tl.max(square, 1), tl.argmin(square, 0), zero + a.sum()))
    put(out + 4 * N, (zero + tl.argmax(a, 0), tl.cumsum(b, 0), tl.cumsum(b, 0, reverse=True)))
    put(out + 7 * N, (tl.min(tl.cumsum(square, 0), 1), tl.associative_scan((a, b), 0, affine)[1]))
    put(out + 9 * N, (tl.histogram(b & 15, N), tl.histogram(a, N, mask=b > 0), tl.sort(b)))


@triton.jit
def moves(x, out):
    a, b = pair(x)
    left, right = tl.split(tl.reshape(tl.load(x + tl.arange(0, 2 * N)), (N, 2)))
    cube = tl.permute(tl.reshape(a, (2, 4, 2)), (1, 2, 0))
    rows = tl.gather(tl.reshape(a, (4, 4)), tl.reshape(b & 3, (4, 4)), 0)
    put(out, (left, right, tl.reshape(cube, (N,)), tl.gather(a, b & 15, 0), tl.ravel(rows)))
    put(out + 5 * N, (tl.ravel(tl.trans(tl.reshape(b, (2, 8)))),))
    tl.store(out + 6 * N + tl.arange(0, 2 * N), tl.interleave(a, b))
    tl.store(out + 8 * N + tl.arange(0, 2 * N), tl.cat(a >> 8, b >> 8, can_reorder=True).sum())


@triton.jit
def product(x, out):
    places = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    a, b = tl.load(x + places), tl.load(x + N * N + places)
    tl.store(out + places, tl.dot(a, b, input_precision="ieee"))


@triton.jit
def atomics(x, out):
    a, b = pair(x)
    places = tl.arange(0, N) % 4
    tl.atomic_add(out + places, a, mask=b > 0)
    tl.atomic_max(out + 4 + places, a)
    tl.atomic_min(out + 8 + places, a)
    if a.dtype.is_int():
        put(out + N, (tl.atomic_xchg(out + 2 * N + tl.arange(0, N), b),))
        tl.atomic_or(out + 12 + places, a & 0x101)
        tl.atomic_and(out + 3 * N + places, a | b)
        tl.atomic_xor(out + 4 * N + places, a)
        tl.store(out + 5 * N, tl.atomic_cas(out + 6 * N, 7, tl.program_id(0) + 40))


@triton.jit
def random(x, out):
    seed, places = tl.load(x), tl.arange(0, N) + tl.program_id(0)
    put(out, (tl.randint(seed, places), tl.rand(seed, places) * 2**24))


@triton.jit
def first_multiple(start, of):
    if of == 0:
        return start * 0 - 1
    while start % of != 0:
        start += 1
    return start


@triton.jit
def branches(x, out):
    program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + 2 * tl.program_id(2))
    if program == 2:
        return
    tl.extra.cuda.gdc_wait()
    a, b = pair(x)
    place = out + program * 2 * N
    for i in range(program, 0, -2):
        a, b = b, a + first_multiple(i, program % 4)
        if i % 3 == 0:
            place += 1
    tl.debug_barrier()
    tl.store(place + tl.arange(0, N), a, mask=tl.arange(0, N) < 12)
    tl.store(place + N, tl.sum(tl.load(x + tl.arange(0, N), mask=b > 0, other=-300) >> 8))
    tl.extra.cuda.gdc_launch_dependents()


def seeded(dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point:
        return torch.randn(512, generator=generator).to(dtype)
    return torch.randint(256, (4096,), generator=generator, dtype=torch.uint8).view(dtype)


@pytest.mark.parametrize(
    ("name", "source", "target", "grid"),
    [
        ("integers", "int8", "int64", (1,)),
        ("integers", "int32", "int64", (1,)),
        ("integers", "uint32", "int64", (1,)),
        ("integers", "int64", "int64", (1,)),
        ("floats", "bfloat16", "float32", (1,)),
        ("floats", "float16", "float32", (1,)),
        ("floats", "float32", "float64", (1,)),
        ("functions", "float32", "float32", (1,)),
        ("folds", "int32", "int32", (1,)),
        ("moves", "int32", "int32", (1,)),
        ("product", "float32", "float32", (1,)),
        ("atomics", "int32", "int32", (2,)),
        ("atomics", "float32", "float32", (2,)),
        ("random", "int64", "int64", (1,)),
        ("branches", "int32", "int32", (3, 2, 2)),
    ],
)
@compiling
def test_c_agrees_with_the_interpreter(name, source, target, grid):
    for seed in range(2):
        x = seeded(getattr(torch, source), seed)
        x[N.value] = x[0]
        out = torch.full((512,), 7, dtype=getattr(torch, target))
        launch = bind(globals()[name], (x, out), {}, grid)
        differences = interpreted(launch)
        assert not differences, differences
        assert (out == 7).all()
        launch.run()
        assert (out != 7).sum() >= 8


@triton.jit
def through_table(table, amount):
    place = tl.load(table).to(tl.pointer_type(tl.int32))
    tl.store(place, tl.load(place) ^ amount)


@compiling
def test_the_comparison_sees_a_wrong_formula_through_an_integer_pointer():
    target = torch.tensor([6], dtype=torch.int32)
    right, formulas._FORMULAS["xori"] = formulas._FORMULAS["xori"], "a | b"
    try:
        launch = bind(through_table, (torch.tensor([target.data_ptr()]), 3), {}, (1,))
    finally:
        formulas._FORMULAS["xori"] = right
    (difference,) = interpreted(launch)
    assert difference.endswith("C gives 7 and the interpreter 5")
    assert target.item() == 6


@triton.jit
def convert(wide, narrowed, codes, widened, copied):
    places = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(narrowed + places, tl.load(wide + places).to(narrowed.dtype.element_ty))
    tl.store(widened + places, tl.load(codes + places).to(tl.float32))
    tl.store(copied + places, tl.load(codes + places, mask=places >= 0, other=0.0))


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
@compiling
def test_narrow_floats_convert_as_in_torch_and_move_unchanged(name):
    dtype = getattr(torch, name)
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    upper = torch.arange(1 << 19, dtype=torch.int32)[:, None] << 13
    wide = (upper + torch.tensor([0, 1, 0xFFF, 0x1000, 0x1001])).int().view(torch.float32).ravel()
    codes = torch.arange(len(wide)).to(bits).view(dtype)
    narrowed, widened, copied = map(torch.empty_like, (codes, wide, codes))
    bind(convert, (wide, narrowed, codes, widened, copied), {}, (len(wide) // 256,)).run()
    if dtype.itemsize == 1:  # A GPU saturates.
        wide = wide.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    for ours, theirs in ((narrowed.float(), wide.to(dtype).float()), (widened, codes.float())):
        assert torch.equal(ours.isnan(), theirs.isnan())
        assert torch.equal(*(x[~x.isnan()].view(torch.int32) for x in (ours, theirs)))
    assert torch.equal(copied.view(bits), codes.view(bits))


@triton.jit
def corners(out, least, minus_one, zero, huge):
    tl.store(out, least // minus_one)
    tl.store(out + 1, least % minus_one)
    tl.store(out + 2, (least // zero + least % zero) * zero)
    tl.store(out + 3, minus_one << (zero + 32))
    tl.store(out + 4, least >> (zero + 40))
    tl.store(out + 5, huge.to(tl.int32))
    tl.store(out + 6, (huge * huge * zero).to(tl.int32))
    tl.store(out + 7, tl.maximum(huge * huge * zero, 3.0))


@compiling
def test_what_would_trap_or_be_undefined_in_c_ends_as_on_a_gpu():
    out = torch.full((8,), 7)
    bind(corners, (out, -(2**31), -1, 0, 1e30), {}, (1,)).run()
    assert out.tolist() == [-(2**31), 0, 0, 0, -1, 2**31 - 1, 0, 3], out


@triton.jit(do_not_specialize=["plain"])
def scalars(out, number, wide: tl.int64, plain, flag, real, nested, absent, KIND: tl.constexpr):
    byte = tl.full([], 127, tl.int8)
    tl.store(out, number + number)
    tl.store(out + 1, wide + wide)
    tl.store(out + 2, byte + plain)
    tl.store(out + 3, byte + nested[1][0])
    tl.store(out + 4, tl.where(flag, real, 0).to(tl.float64) * 2**40)
    tl.store(out + 5, tl.load(nested[0]).to(KIND) + nested[1][1])
    tl.store(out + 6, absent is None)


@compiling
def test_scalars_are_typed_as_on_a_gpu():
    out, nested = torch.zeros(7, dtype=torch.int64), (torch.tensor([258]), (1, 10))
    tenth = int(torch.tensor(0.1).item() * 2**40)
    options = {"absent": None, "KIND": tl.int8, "num_warps": 8, "launch_pdl": True}
    for number, doubled in ((2**30, -(2**31)), (2**40, 2**41)):
        bind(scalars, (out, number, 2**30, 1, True, 0.1, nested), options, (1,)).run()
        assert out.tolist() == [doubled, 2**31, 128, -128, tenth, 12, 1], out


@triton.jit
def unknown(out, WHICH: tl.constexpr):
    x = tl.load(out + tl.arange(0, N))
    if WHICH == 0:
        tl.inline_asm_elementwise("trap;", "=r,r", [x], tl.float32, is_pure=False, pack=1)
    else:
        tl.store(out + tl.arange(0, N), libdevice.j0(x))


@pytest.mark.parametrize(("which", "what"), [(0, "inline assembly"), (1, "function __nv_j0f")])
@compiling
def test_an_unknown_operation_is_refused_with_its_line(which, what):
    with pytest.raises(Untranslatable, match=rf"test_triton_c.py:\d+: unknown uses .*{what}"):
        bind(unknown, (torch.zeros(16), which), {}, (1,))
