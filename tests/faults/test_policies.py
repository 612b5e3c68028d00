import pytest

import sim
from sim.config.backends import BACKENDS
from sim.engines.layout import resolve
from tests.support import full, mamba, ring, scenario, sliding


@pytest.mark.parametrize(
    ("groups", "zeroing"),
    [
        ([full(), sliding()], {"always"}),
        ([full(dtype="fp8"), sliding(dtype="fp8")], {"always", "dropping-quantized"}),
        ([full(dtype="fp8"), full()], {"always", "mixed-precision"}),
        ([full(dtype="fp8"), ring()], {"always", "mixed-precision"}),
        ([full(dtype="fp8"), sliding()], {"always", "dropping-quantized", "mixed-precision"}),
    ],
)
def test_which_policies_zero(groups, zeroing):
    policies = ["never", "mamba", "dropping-quantized", "mixed-precision", "always"]
    layouts = {name: resolve(scenario(groups, design={"zeroing": name})) for name in policies}
    assert {name for name, layout in layouts.items() if layout.needs_zeroing} == zeroing


@pytest.mark.parametrize(
    ("policy", "asked", "status", "sizes"),
    [
        ("fixed-16", None, "findings", (16, 32)),
        ("fixed-16", 48, "findings", (48, 32)),
        ("fixed-16", 64, "clean", (64, 64)),
        ("lcm", None, "clean", (32, 32)),
        ("lcm", 48, "clean", (96, 32)),
        ("negotiate", None, "clean", (32, 32)),
        ("negotiate", 128, "clean", (128, 64)),
        ("negotiate", 16, "refused", None),
    ],
)
def test_block_sizing_against_a_kernel_of_32_and_64(policy, asked, status, sizes):
    design, kernel = {"block_sizing": policy}, {"block_sizes": [32, 64]}
    result = sim.run(scenario([full(asked)], [(40, 4)], design=design, kernel=kernel))
    assert result.status == status
    resolved = [(group.block_size, group.kernel_block_size) for group in result.groups]
    assert resolved == ([sizes] if sizes else [])


def test_without_a_backend_any_size_is_taken_as_written():
    built = scenario([full(7)], [(20, 4)], design={"block_sizing": "lcm"})
    assert [(g.block_size, g.kernel_block_size) for g in sim.run(built).groups] == [(7, 7)]


def test_a_backend_of_any_multiple_does_not_split_blocks():
    (group,) = resolve(scenario([full(48)], kernel={"backend": "flash-attn"})).groups
    assert group.kernel_block_size == 48


def test_fp8_beside_bf16_doubles_a_block_size_that_was_left_open():
    groups = resolve(scenario([full(None, "fp8"), sliding(None)])).groups
    assert [group.block_size for group in groups] == [32, 16]


@pytest.mark.parametrize(
    ("groups", "config", "cause"),
    [
        ([full(8), sliding(4)], {"retention_interval": 12}, "retention_interval 12"),
        ([{"kind": "chunked_local", "block_size": 8, "chunk": 12}], {}, "chunk of 12"),
        ([full(8), {"kind": "chunked_local", "block_size": 4, "chunk": 8}], {}, "block size 4"),
    ],
)
def test_prefix_caching_refuses_sizes_that_do_not_line_up(groups, config, cause):
    assert cause in sim.run(scenario(groups, prefix_caching=True, **config)).refusal


def sizes(groups, policy="negotiate", **kernel):
    result = sim.run(scenario(groups, [(9, 2)], design={"block_sizing": policy}, kernel=kernel))
    return (
        [group.block_size for group in result.groups]
        if result.status == "clean"
        else result.outcome
    )


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_negotiation_serves_a_hybrid_on_every_backend_and_device(backend):
    groups = [full(None) | {"mla": backend.mla, "head_size": 256}, mamba(state_bytes=1_234_567)]
    for device in backend.devices:
        assert sizes(groups, backend=backend.name, device=device)[0] % backend.smallest == 0


def test_flashinfers_16_is_bad_only_on_blackwell_at_head_size_256():
    def outcomes(device, head_size):
        group, kernel = full(None) | {"head_size": head_size}, {"backend": "flashinfer"}
        tries = [([group], "fixed-16"), ([group], "negotiate"), ([group | {"block_size": 16}],)]
        return [sizes(*one, device=device, **kernel) for one in tries]

    assert outcomes("b200", 256) == ["block-size-mismatch", [32], "refused"]
    assert outcomes("h100", 256) == outcomes("b200", 128) == [[16]] * 3


def test_a_backend_is_refused_where_it_cannot_run():
    latent = full(None) | {"mla": True}
    assert sizes([latent], backend="flashmla", device="h100") == [64]
    assert sizes([latent], backend="flashmla", device="a100") == "refused"
    assert sizes([latent], backend="flash-attn") == sizes([full()], backend="flashmla") == "refused"


def test_pages_are_unified_by_a_tokens_bytes():
    wide, narrow = {"kv_heads": 8, "head_size": 256}, {"kv_heads": 2, "head_size": 512}
    assert sizes([full(None) | narrow, sliding(None) | wide]) == [32, 16]
    assert sizes([full(None, "nvfp4"), full(None)]) == [48, 16]


@pytest.mark.parametrize(("dtype", "block_size"), [("bf16", 544), ("fp8", 1072)])
def test_a_page_grows_until_it_holds_a_mamba_state(dtype, block_size):
    attention = full(None, dtype) | {"kv_heads": 2, "head_size": 256}
    state = mamba(state_bytes=536 * 2048)
    assert sizes([attention, state], backend="flash-attn")[0] == block_size
    assert sizes([attention, state])[0] == block_size
    assert sizes([attention | {"block_size": block_size - 16}, state]) == "block-size-mismatch"


@pytest.mark.parametrize(
    ("device", "checkpoint", "words"),
    [
        ("ascend", None, "is missing"),
        ("ascend", "fp8", "is for fp8"),
        ("ascend", "int8", None),
        ("h100", None, None),
    ],
)
def test_only_ascend_demands_a_static_config(device, checkpoint, words):
    built = scenario(
        [full(dtype="int8")], kernel={"device": device}, checkpoint_kv_dtype=checkpoint
    )
    refusal = sim.run(built).refusal
    assert words in refusal if words else refusal is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_key_beside_a_preset_stands_over_it(order):
    settings = dict([("design.preset", "0.33.0"), ("design.zeroing", "never")][::order])
    design = sim.load("ring-overwrite", settings=settings).design
    assert (design.zeroing, design.ring_sizing) == ("never", "assert-divides")


def test_bytes_zeroed_count_every_layer():
    group = full(16) | {"layers": 3, "kv_heads": 2, "head_size": 64}
    stats = sim.run(scenario([group], [(40, 1)], design={"zeroing": "always"})).stats
    assert (stats.pages_zeroed, stats.bytes_zeroed) == (3, 3 * 3 * 16 * 2 * 2 * 64 * 2)
