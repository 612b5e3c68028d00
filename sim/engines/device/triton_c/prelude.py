"""This is the C that every kernel starts with, and the state that it shares with Python."""

import ctypes
from enum import IntEnum

from sim.engines.device.triton_c.origins import Kind

MAX_WORK = 1 << 32
"""A launch may go through this many elements, which takes a few seconds."""


class Status(IntEnum):
    DONE = 0
    TOUCHED = 1
    WILD = 2
    RUNAWAY = 3
    ASSERTION = 4
    NO_MEMORY = 5


Find = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_int)


class State(ctypes.Structure):
    """It mirrors `struct state`."""

    _fields_ = (
        ("watched", ctypes.POINTER(ctypes.c_uint64)),
        ("num_watched", ctypes.c_uint64),
        ("max_work", ctypes.c_int64),
        ("find", Find),
        ("found_low", ctypes.c_uint64),
        ("found_high", ctypes.c_uint64),
        ("log", ctypes.POINTER(ctypes.c_uint64)),
        ("log_length", ctypes.c_uint64),
        ("log_capacity", ctypes.c_uint64),
        ("first_load", ctypes.c_int64),
        ("first_store", ctypes.c_int64),
        ("site", ctypes.c_int64),
        ("address", ctypes.c_uint64),
    )


PRELUDE = (
    "".join(f"enum {{ {member.name} = {member} }};" for member in (*Status, *Kind))
    + r"""
typedef __UINT8_TYPE__ u8; typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32; typedef __UINT64_TYPE__ u64;
typedef __INT8_TYPE__ i8; typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32; typedef __INT64_TYPE__ i64;
typedef float f32; typedef double f64;
#define BITCAST(from, to, x) ((union { from before; to after; }){x}).after
#define AT(type, address) ((struct __attribute__((packed)) { type it; } *)(address))->it

/* The one format whose largest code has a full exponent, e4m3fn, has no infinity. */
static inline f32 widen(u32 code, int e, int m, int bias, u32 largest) {
    if (e == 8) return BITCAST(u32, f32, code << 16);
    u32 rest = code & ((1 << (e + m)) - 1);
    f32 x = BITCAST(u32, f32, rest << (23 - m)) * BITCAST(u32, f32, (254 - bias) << 23);
    if (rest > largest) x = rest == largest + 1 && e != 4 ? __builtin_inff() : __builtin_nanf("");
    return code >> (e + m) ? -x : x;
}

/* As on a GPU, a conversion to fp8 saturates. */
static inline u32 narrow(f64 x, int e, int m, int bias, u32 largest, int toward_zero) {
    if (x != x) return (1 << (e + m)) - 1;
    u64 bits = BITCAST(f64, u64, x), sign = bits >> 63 << (e + m);
    i64 exponent = (i64)(bits >> 52 & 2047) - 1023 + bias;
    u64 mantissa = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    i64 dropped = 52 - m + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 54) return sign;
    if (!toward_zero) mantissa += (1ULL << (dropped - 1)) - 1 + (mantissa >> dropped & 1);
    u64 code = (mantissa >> dropped) + (exponent < 1 ? 0 : (exponent - 1) << m);
    int saturates = e + m == 7 || (toward_zero && !__builtin_isinf(x));
    return sign | (code > largest ? largest + !saturates : code);
}

static inline i64 to_signed(f64 x, int bits) {
    i64 most = bits == 64 ? __INT64_MAX__ : __INT32_MAX__;
    return x != x ? 0 : x >= (f64)most ? most : x <= -(f64)most - 1 ? -most - 1 : (i64)x;
}

static inline u64 to_unsigned(f64 x, int bits) {
    u64 most = bits == 64 ? __UINT64_MAX__ : __UINT32_MAX__;
    return x >= (f64)most ? most : x > 0 ? (u64)x : 0;
}

struct range { u64 low, high; };
struct entry { u64 site, low, high; };
struct state {
    struct range *watched; u64 num_watched; i64 max_work;
    int (*find)(u64, int); struct range found;
    struct entry *log; u64 log_length, log_capacity;
    i64 first_load, first_store, site; u64 address;
};

/* Each load or store remembers a window of valid addresses, so that most checks are one test.
   A window is watched as a whole or not at all. `run` is the part touched and not yet logged. */
struct window { u64 low, span, is_watched; struct range run; };
struct origin { int kind, number; };
struct site { int width, is_store, num_origins; const struct origin *origins; };
static const struct site sites[NUM_SITES];
static struct window windows[NUM_SITES];
static struct state *state;
static const struct range *storages;
static struct range found[64];
static u64 landings[NUM_HOPS + 1], num_found, status;
static i64 work;
u8 blocks_run[NUM_BLOCKS];

static int fail(int why, int site) { state->site = site; return status = why; }
static int holds(struct range range, u64 address, int width) {
    return range.low <= address && address < range.high && range.high - address >= width;
}

static int valid_range(const struct site *site, u64 address, struct range *range) {
    for (int i = 0; i < site->num_origins; i++) {
        struct origin origin = site->origins[i];
        if (origin.kind == ARGUMENT) *range = storages[origin.number];
        else if (origin.kind == HOP) {
            if (!state->find(landings[origin.number], 1)) continue;
            *range = state->found;
        } else {
            for (u64 j = 0; j < num_found && j < 64; j++)
                if (holds(*range = found[j], address, site->width)) return 1;
            if (!state->find(address, 0)) continue;
            *range = found[num_found++ % 64] = state->found;
        }
        if (holds(*range, address, site->width)) return 1;
    }
    return 0;
}

static __attribute__((noinline)) int move_window(int site, u64 address) {
    int width = sites[site].width;
    u64 next = 0, end = state->num_watched;
    while (next < end) {
        u64 middle = (next + end) / 2;
        if (state->watched[middle].high <= address) next = middle + 1; else end = middle;
    }
    struct range range, above = {-1, -1};
    if (next < state->num_watched) above = state->watched[next];
    int is_watched = holds(above, address, width);
    if (is_watched) range = above;
    else if (!valid_range(&sites[site], address, &range)) {
        state->address = address;
        return fail(WILD, site);
    } else if (address + width > above.low) {
        is_watched = 1;
        range = (struct range){address, address + width};
    } else {
        if (range.high > above.low) range.high = above.low;
        if (next && range.low < state->watched[next - 1].high)
            range.low = state->watched[next - 1].high;
    }
    i64 *first = sites[site].is_store ? &state->first_store : &state->first_load;
    if (is_watched && *first < 0) *first = site;
    windows[site].low = range.low;
    windows[site].span = range.high - range.low - width + 1;
    windows[site].is_watched = is_watched;
    return 0;
}

static __attribute__((noinline)) int start_run(int site, u64 address) {
    struct range run = windows[site].run;
    windows[site].run = (struct range){address, address};
    if (run.low == run.high) return 0;
    if (state->log_length == state->log_capacity) {
        u64 capacity = 2 * state->log_capacity + 64;
        void *log = capacity >> 24 ? 0 : __builtin_realloc(state->log, capacity * 24);
        if (!log) return fail(NO_MEMORY, site);
        state->log = log;
        state->log_capacity = capacity;
    }
    state->log[state->log_length++] = (struct entry){site, run.low, run.high};
    return 0;
}

#define CHECK(site, address, width) \
    if (address - windows[site].low >= windows[site].span && move_window(site, address)) return; \
    if (windows[site].is_watched) { \
        if (windows[site].run.high != address && start_run(site, address)) return; \
        windows[site].run.high += width; \
    }
#define ENTER(block, site, cost) \
    blocks_run[block] = 1; \
    if ((work -= cost) < 0) { fail(RUNAWAY, site); return; }

static void program(const u64 *arguments, u32 x, u32 y, u32 z);

int run(struct state *shared, const u64 *arguments, const struct range *bounds) {
    state = shared, storages = bounds, work = state->max_work;
    status = num_found = state->log_length = 0;
    state->first_load = state->first_store = -1;
    __builtin_memset(windows, 0, sizeof windows);
    for (u64 z = 0; z < arguments[2]; z++)
        for (u64 y = 0; y < arguments[1]; y++)
            for (u64 x = 0; x < arguments[0]; x++) {
                program(arguments, x, y, z);
                if (status) return status;
            }
    if (state->first_load < 0 && state->first_store < 0) return DONE;
    for (int site = 0; site < NUM_SITES; site++)
        if (start_run(site, 0)) return status;
    return TOUCHED;
}
"""
)
