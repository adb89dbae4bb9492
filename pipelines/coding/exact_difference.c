/* A chunk as its changes from a base. Floats are read as integers of the same order, so a value
 * that moved a little has a small change. Only the length and the leading bits of a change
 * compress: they make its token, and the low bits are stored. Long chunks of the usual floats
 * go to float_steps.c instead. fx-pbuf(5) gives the layouts. */
#include "pipelines/coding/exact_difference.h"

#include "core/model/cast.h"
#include "pipelines/coding/float_steps.h"

/* The forms before these are lossless.c's. Each of these starts with its number and a shift. */
enum { FORM_CODED_TOKENS = 4, FORM_PACKED_TOKENS, FORM_CHANGES, FORM_FLOAT_STEPS };
enum { HEAD_SIZE = 2, PACKING_SIZE = 2, MAX_TOKEN_BITS = 7 };

/* Bits move a word at a time, so their buffers have this much to spare. */
enum { SLACK = 16, MAX_BITS_AT_ONCE = 56 };

/* The values of a chunk, a complex one counting as two. */
typedef struct {
    size_t count, width;
    unsigned shift; /* Low bits that no value uses, as in a float32 that was once a bfloat16. */
    uint64_t flip;  /* The bits to invert in a negative value: a float's magnitude, or none. */
} geometry;

#define INLINED __attribute__((always_inline)) static inline

/* Calls `loop` with a geometry whose width the compiler knows. */
#define OF_WIDTH(g, width) ((geometry){(g).count, width, (g).shift, (g).flip})
#define BY_WIDTH(loop, g, ...)                            \
    ((g).width == 1   ? loop(OF_WIDTH(g, 1), __VA_ARGS__) \
     : (g).width == 2 ? loop(OF_WIDTH(g, 2), __VA_ARGS__) \
     : (g).width == 4 ? loop(OF_WIDTH(g, 4), __VA_ARGS__) \
                      : loop(OF_WIDTH(g, 8), __VA_ARGS__))

static uint64_t low_mask(unsigned bits)
{
    return ((uint64_t)1 << bits) - 1;
}

static unsigned bit_length(uint64_t number)
{
    return number ? 64 - (unsigned)__builtin_clzll(number) : 0;
}

static geometry geometry_of(fx_dtype dtype, size_t size, unsigned shift)
{
    size_t count = size / fx_dtype_size(dtype);
    dtype = fx_real_parts(dtype, &count);
    size_t width = fx_dtype_size(dtype);
    uint64_t magnitude = low_mask(8 * (unsigned)width - 1) & ~low_mask(shift);
    return (geometry){count, width, shift, fx_dtype_is_float(dtype) ? magnitude : 0};
}

static fx_dtype dtype_of_changes(geometry g)
{
    return g.width == 1 ? FX_U8 : g.width == 2 ? FX_U16 : g.width == 4 ? FX_U32 : FX_U64;
}

INLINED int64_t as_signed(geometry g, uint64_t value)
{
    unsigned unused = 64 - 8 * (unsigned)g.width;
    return (int64_t)(value << unused) >> unused;
}

/* From a value's bits to its rank among all values, and back. */
INLINED uint64_t reorder(geometry g, uint64_t value)
{
    return value ^ ((uint64_t)(as_signed(g, value) >> 63) & g.flip);
}

/* Changes count 0, -1, 1, -2 and so on as 0, 1, 2, 3. */
INLINED uint64_t change_between(geometry g, uint64_t old, uint64_t value)
{
    int64_t steps = as_signed(g, reorder(g, value) - reorder(g, old)) >> g.shift;
    return (uint64_t)steps << 1 ^ (uint64_t)(steps >> 63);
}

INLINED uint64_t changed(geometry g, uint64_t old, uint64_t change)
{
    uint64_t steps = change >> 1 ^ -(change & 1);
    return reorder(g, reorder(g, old) + (steps << g.shift));
}

/* A token holds a change's two leading bits. A third would save 0.1%, and double the table. */
INLINED unsigned bits_below_token(uint64_t change)
{
    return 62 - (unsigned)__builtin_clzll(change | 2);
}

INLINED uint8_t token_of(uint64_t change)
{
    unsigned low_bits = bits_below_token(change);
    return (uint8_t)(2 * low_bits + (unsigned)(change >> low_bits));
}

static unsigned low_bit_count(unsigned token)
{
    return token < 2 ? 0 : token / 2 - 1;
}

static unsigned token_limit(geometry g)
{
    return 16 * (unsigned)g.width;
}

typedef struct {
    uint8_t *next;
    uint64_t pending;
    unsigned count;
} bit_writer;

/* The last byte is always in place, so there is nothing to flush. */
INLINED void put_bits(bit_writer *w, uint64_t bits, unsigned count)
{
    w->pending |= bits << w->count;
    w->count += count;
    fx_store(w->next, w->pending, 8);
    w->next += w->count / 8;
    w->pending >>= w->count & ~7U;
    w->count %= 8;
}

/* At least MAX_BITS_AT_ONCE of the result are valid. */
INLINED uint64_t bits_at(const uint8_t *bits, size_t position)
{
    return fx_load(bits + position / 8, 8) >> position % 8;
}

/* Stops at once for ordinary values, half of which are odd. */
static unsigned unused_low_bits(geometry g, const uint8_t *values, const uint8_t *base)
{
    uint64_t used = (uint64_t)1 << (8 * g.width - 1) % 64;
    for (size_t at = 0; at < g.count * g.width && used % 2 == 0; at += g.width)
        used |= fx_load_value(values + at, g.width) | fx_load_value(base + at, g.width);
    return (unsigned)__builtin_ctzll(used);
}

INLINED void find_changes(geometry g, const uint8_t *values, const uint8_t *base, uint8_t *changes,
                          uint8_t *tokens)
{
    for (size_t i = 0, at = 0; i < g.count; i++, at += g.width) {
        uint64_t change = change_between(g, fx_load_value(base + at, g.width),
                                         fx_load_value(values + at, g.width));
        fx_store_value(changes + at, change, g.width);
        tokens[i] = token_of(change);
    }
}

INLINED void put_low_bits(geometry g, const uint8_t *changes, bit_writer w)
{
    for (size_t i = 0; i < g.count; i++) {
        uint64_t change = fx_load_value(changes + i * g.width, g.width);
        unsigned count = bits_below_token(change);
        if (g.width == 8 && count > MAX_BITS_AT_ONCE) {
            put_bits(&w, change & UINT32_MAX, 32);
            change >>= 32;
            count -= 32;
        }
        put_bits(&w, change & low_mask(count), count);
    }
}

/* What the tokens of a chunk come to. */
typedef struct {
    unsigned lowest, packed_bits; /* Packed, a token is its distance from the lowest. */
    size_t commonest, low_bits;   /* The count of one token, and the low bits of all. */
} summary;

static summary summarize(const fx_token_counts *counts)
{
    summary s = {0};
    for (unsigned t = 0; t < FX_TOKEN_COUNT; t++) {
        if (!counts->of[t])
            continue;
        if (!s.commonest)
            s.lowest = t;
        s.packed_bits = bit_length(t - s.lowest);
        s.commonest = FX_MAX(s.commonest, (size_t)counts->of[t]);
        s.low_bits += (size_t)counts->of[t] * low_bit_count(t);
    }
    return s;
}

typedef struct {
    fx_span values;
    const uint8_t *base;
    fx_dtype dtype;
    int level;
    geometry g;
    const uint8_t *changes;
    fx_symbols symbols;
    summary summary;
    uint8_t *trial;     /* Has room for any form that may be kept. */
    fx_room best;       /* The smallest form so far, in the caller's output. */
    size_t least_alone; /* What the values take at least without the base; SIZE_MAX once tried. */
    fx_scratch *scratch;
} encoder;

static void keep_if_smaller(encoder *e, unsigned form, size_t size)
{
    if (HEAD_SIZE + size >= e->best.size)
        return;
    e->best.data[0] = (uint8_t)form;
    e->best.data[1] = (uint8_t)e->g.shift;
    memcpy(e->best.data + HEAD_SIZE, e->trial, size);
    e->best.size = HEAD_SIZE + size;
}

/* The base may be of no use. This tries the values alone, if they may beat a form of that size. */
static fx_status try_alone(encoder *e, size_t rival, fx_error *err)
{
    if (rival < e->least_alone)
        return FX_OK;
    fx_room room = {e->trial, 0, e->values.size + 1};
    FX_TRY(fx_lossless_encode(e->values, e->dtype, e->level, &room, e->scratch, err));
    if (room.size <= e->best.size) {
        memcpy(e->best.data, room.data, room.size);
        e->best.size = room.size;
    }
    e->least_alone = SIZE_MAX;
    return FX_OK;
}

static size_t packed_size(const encoder *e)
{
    return PACKING_SIZE + (e->g.count * e->summary.packed_bits + e->summary.low_bits + 7) / 8;
}

/* For a chunk that is too small to pay for a table. */
static void try_packed_tokens(encoder *e)
{
    if (HEAD_SIZE + packed_size(e) >= e->best.size)
        return;
    bit_writer w = {.next = e->trial};
    put_bits(&w, e->summary.lowest, 8);
    put_bits(&w, e->summary.packed_bits, 8);
    for (size_t i = 0; i < e->g.count; i++)
        put_bits(&w, e->symbols.tokens[i] - e->summary.lowest, e->summary.packed_bits);
    BY_WIDTH(put_low_bits, e->g, e->changes, w);
    keep_if_smaller(e, FORM_PACKED_TOKENS, packed_size(e));
}

static fx_status try_coded_tokens(encoder *e, fx_error *err)
{
    fx_entropy_cost cost = fx_entropy_estimate(&e->symbols);
    size_t low_size = (e->summary.low_bits + 7) / 8;
    size_t size = (size_t)((cost.payload + cost.overhead) / 8) + low_size;
    FX_TRY(try_alone(e, size, err));
    size_t limit = FX_MIN(e->best.size, packed_size(e));
    if (size >= limit)
        return FX_OK;

    fx_room room = {e->trial, 0, limit - low_size};
    bool fits = false;
    FX_TRY(fx_entropy_encode(&e->symbols, &room, &fits, e->scratch, err));
    if (fits) {
        BY_WIDTH(put_low_bits, e->g, e->changes, (bit_writer){.next = room.data + room.size});
        keep_if_smaller(e, FORM_CODED_TOKENS, room.size + low_size);
    }
    return FX_OK;
}

/* Tokens see no runs or repeats. zstd does, but is slow, so it is kept for changes that are mostly
 * alike: those of counters, or of a chunk in which most values stayed as they were. */
static fx_status try_changes(encoder *e, fx_error *err)
{
    fx_room room = {e->trial, 0, e->g.count * e->g.width + 1};
    FX_TRY(fx_lossless_encode((fx_span){e->changes, e->g.count * e->g.width},
                              dtype_of_changes(e->g), e->level, &room, e->scratch, err));
    keep_if_smaller(e, FORM_CHANGES, room.size);
    return FX_OK;
}

static fx_status list_changes(encoder *e, fx_error *err)
{
    uint8_t *changes = fx_scratch_push(e->scratch, e->values.size);
    uint8_t *tokens = fx_scratch_push(e->scratch, e->g.count);
    if (!changes || !tokens)
        return fx_out_of_memory(err);
    BY_WIDTH(find_changes, e->g, e->values.data, e->base, changes, tokens);
    e->changes = changes;
    e->symbols = (fx_symbols){.tokens = tokens, .count = e->g.count};
    return FX_OK;
}

static bool is_most(const encoder *e, size_t count)
{
    return count > e->g.count / 4 * 3;
}

static fx_status try_tokens(encoder *e, fx_error *err)
{
    FX_TRY(list_changes(e, err));
    fx_count_tokens(&e->symbols);
    e->summary = summarize(&e->symbols.counts);
    FX_TRY(try_coded_tokens(e, err));
    try_packed_tokens(e);
    bool integers = !e->g.flip;
    return integers || is_most(e, e->summary.commonest) ? try_changes(e, err) : FX_OK;
}

/* A bit for each of eight bytes that is not zero. */
static uint8_t nonzero_bytes(uint64_t bytes)
{
    const uint64_t low_sevens = 0x7f7f7f7f7f7f7f7fU, gather_top_bits = 0x0002040810204081U;
    uint64_t top_bits = (((bytes & low_sevens) + low_sevens) | bytes) & ~low_sevens;
    return (uint8_t)(top_bits * gather_top_bits >> 56);
}

/* Where few values changed, zstd wins only if their places have a pattern, as whole rows do. A mask
 * of the places shows that in a small share of the time. */
static fx_status estimate_few_changes(encoder *e, const fx_symbols *steps, size_t *size,
                                      fx_error *err)
{
    size_t mask_size = steps->count / 8;
    uint8_t *mask = fx_scratch_push(e->scratch, mask_size);
    if (!mask)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < mask_size; i++)
        mask[i] = nonzero_bytes(fx_load(steps->tokens + 8 * i, 8));
    fx_room places = {e->trial, 0, mask_size + 1};
    FX_TRY(fx_lossless_encode_bytes((fx_span){mask, mask_size}, 1, &places, e->scratch, err));

    fx_token_counts moved = steps->counts;
    moved.of[0] = 0;
    *size = places.size + (size_t)(fx_table_cost(&moved, true).payload / 8);
    return FX_OK;
}

static fx_status try_float_steps(encoder *e, fx_error *err)
{
    fx_float_steps steps;
    FX_TRY(fx_float_steps_find(&steps, (fx_floats){e->dtype, e->base, e->g.count, e->g.shift},
                               e->values.data, e->scratch, err));
    size_t with_zstd = SIZE_MAX;
    if (!steps.exponents_tell)
        FX_TRY(try_tokens(e, err));
    else if (is_most(e, steps.symbols.counts.of[0]))
        FX_TRY(estimate_few_changes(e, &steps.symbols, &with_zstd, err));
    else if (is_most(e, summarize(&steps.symbols.counts).commonest))
        with_zstd = 0;
    if (with_zstd < steps.size) {
        FX_TRY(list_changes(e, err));
        FX_TRY(try_changes(e, err));
    }

    fx_room room = {e->trial, 0, e->best.size};
    bool fits = false;
    if (steps.size < e->best.size)
        FX_TRY(fx_float_steps_write(&steps, &room, &fits, e->scratch, err));
    if (fits)
        keep_if_smaller(e, FORM_FLOAT_STEPS, room.size);
    return FX_OK;
}

/* A shorter chunk does not pay for a table for each exponent. */
enum { FEWEST_FLOAT_STEPS = 8192 };

static fx_status try_forms(encoder *e, fx_error *err)
{
    e->trial = fx_scratch_push(e->scratch, e->values.size + SLACK);
    if (!e->trial)
        return fx_out_of_memory(err);
    bool has_steps = fx_has_float_steps(e->dtype) && e->g.count >= FEWEST_FLOAT_STEPS;
    FX_TRY((has_steps ? try_float_steps : try_tokens)(e, err));
    return try_alone(e, e->best.size, err);
}

fx_status fx_exact_encode(fx_span values, const void *base, fx_dtype dtype, int level, fx_room *out,
                          fx_scratch *scratch, fx_error *err)
{
    if (!base || !values.size)
        return fx_lossless_encode(values, dtype, level, out, scratch, err);

    unsigned shift = unused_low_bits(geometry_of(dtype, values.size, 0), values.data, base);
    /* Until a form is kept, the size is that of the values as they are. */
    encoder e = {.values = values,
                 .base = base,
                 .dtype = dtype,
                 .level = level,
                 .g = geometry_of(dtype, values.size, shift),
                 .best = {.data = out->data + out->size, .size = values.size + 1},
                 .least_alone = fx_lossless_least_size(values, dtype, level),
                 .scratch = scratch};
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = try_forms(&e, err);
    fx_scratch_rewind(scratch, mark);
    out->size += e.best.size;
    return st;
}

static fx_status malformed(fx_error *err)
{
    return fx_reject(err, "its difference from the base is malformed");
}

/* What each token stands for. One that is too great for the dtype has no bits. */
typedef struct {
    uint64_t leading[FX_TOKEN_COUNT], mask[FX_TOKEN_COUNT];
    uint8_t low_bits[FX_TOKEN_COUNT];
} token_table;

/* Returns the position after the last low bits, or SIZE_MAX if a token is too great. */
INLINED size_t apply_tokens(geometry g, const uint8_t *tokens, const uint8_t *bits, size_t position,
                            const uint8_t *base, uint8_t *values)
{
    token_table table = {0};
    for (unsigned t = 0; t < token_limit(g); t++) {
        unsigned count = low_bit_count(t);
        table.leading[t] = (uint64_t)(t - 2 * count) << count;
        table.mask[t] = low_mask(count);
        table.low_bits[t] = (uint8_t)count;
    }
    unsigned seen = 0; /* The limit is a power of two, so or-ing the tokens is enough. */
    for (size_t i = 0; i < g.count; i++) {
        unsigned t = tokens[i];
        uint64_t low = bits_at(bits, position), old = fx_load_value(base + i * g.width, g.width);
        if (g.width == 8)
            low = (low & UINT32_MAX) | bits_at(bits, position + 32) << 32;
        fx_store_value(values + i * g.width,
                       changed(g, old, table.leading[t] | (low & table.mask[t])), g.width);
        position += table.low_bits[t];
        seen |= t;
    }
    return seen < token_limit(g) ? position : SIZE_MAX;
}

static fx_status take_tokens(fx_cursor *stored, bool packed, geometry g, const uint8_t *base,
                             uint8_t *values, fx_scratch *scratch, fx_error *err)
{
    /* Whatever the tokens are, they cannot lead past the end of this copy of the bits. */
    size_t most = g.count * (g.width + 1);
    uint8_t *tokens = fx_scratch_push(scratch, g.count);
    uint8_t *bits = fx_scratch_push(scratch, most + SLACK);
    if (!tokens || !bits)
        return fx_out_of_memory(err);

    unsigned lowest = packed ? (unsigned)fx_take_number(stored, 1) : 0;
    unsigned token_bits = packed ? (unsigned)fx_take_number(stored, 1) : 0;
    if (!packed && !fx_entropy_decode_bytes(stored, tokens, g.count))
        return malformed(err);
    if (stored->overrun || stored->left > most || lowest >= token_limit(g) ||
        token_bits > MAX_TOKEN_BITS)
        return malformed(err);
    memcpy(bits, stored->data, stored->left);
    memset(bits + stored->left, 0, SLACK);

    for (size_t i = 0; packed && i < g.count; i++)
        tokens[i] = (uint8_t)(lowest + (bits_at(bits, i * token_bits) & low_mask(token_bits)));
    size_t end = BY_WIDTH(apply_tokens, g, tokens, bits, g.count * token_bits, base, values);
    return end != SIZE_MAX && (end + 7) / 8 == stored->left ? FX_OK : malformed(err);
}

INLINED void apply_changes(geometry g, const uint8_t *base, uint8_t *values)
{
    for (size_t at = 0; at < g.count * g.width; at += g.width) {
        uint64_t change = fx_load_value(values + at, g.width);
        fx_store_value(values + at, changed(g, fx_load_value(base + at, g.width), change), g.width);
    }
}

fx_status fx_exact_decode(fx_span stored, const void *base, fx_dtype dtype, fx_room *out,
                          fx_scratch *scratch, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(stored);
    uint64_t form = fx_take_number(&rest, 1), shift = fx_take_number(&rest, 1);
    if (!base || form < FORM_CODED_TOKENS)
        return fx_lossless_decode(stored, dtype, out, scratch, err);

    geometry g = geometry_of(dtype, out->capacity, 0);
    if (rest.overrun || form > FORM_FLOAT_STEPS || shift >= 8 * g.width || !g.count)
        return malformed(err);
    g = geometry_of(dtype, out->capacity, (unsigned)shift);
    out->size = out->capacity;
    if (form == FORM_FLOAT_STEPS)
        return fx_float_steps_read(&rest, (fx_floats){dtype, base, g.count, g.shift}, out->data,
                                   scratch, err);
    if (form != FORM_CHANGES)
        return take_tokens(&rest, form == FORM_PACKED_TOKENS, g, base, out->data, scratch, err);
    FX_TRY(fx_lossless_decode((fx_span){rest.data, rest.left}, dtype_of_changes(g), out, scratch,
                              err));
    if (out->size != out->capacity)
        return malformed(err);
    BY_WIDTH(apply_changes, g, base, out->data);
    return FX_OK;
}
