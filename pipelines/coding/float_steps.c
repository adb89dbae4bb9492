/* A step is the distance from one float to the next, so an update takes twice as many of them where
 * the base's exponent is one less. Each exponent therefore has a table of its own. The steps are
 * coded as a quantizer's indices are. fx-pbuf(5) gives the layout. */
#include "pipelines/coding/float_steps.h"

#include <math.h>

#include "pipelines/coding/lossless.h"

/* The top exponent, the tables and the lanes; then the number and the size of the escapes. */
enum { HEAD_SIZE = 3, LENGTH_SIZE = 3 };

/* With fewer lanes, the entropy coder mostly waits for its own results. */
enum { FEWEST_LANES = 16, MOST_LANE_BITS = 5 };

/* The compiler turns loops into vectors if it knows their length, and the layout of the floats. */
enum { RUN = 32 };
enum { PART = 1024 }; /* So many values at a time stay in the nearest cache. */
#define INLINED __attribute__((always_inline)) static inline

typedef struct {
    size_t width;
    unsigned mantissa_bits;
} layout;

#define BY_LAYOUT(loop, dtype, ...)                            \
    ((dtype) == FX_F32    ? loop((layout){4, 23}, __VA_ARGS__) \
     : (dtype) == FX_BF16 ? loop((layout){2, 7}, __VA_ARGS__)  \
                          : loop((layout){2, 10}, __VA_ARGS__))

/* The compiler makes no vectors of fx_load, which goes through 64 bits. */
INLINED uint32_t bits_at(layout l, const uint8_t *values, size_t i)
{
    uint32_t word;
    uint16_t half;
    if (l.width == sizeof word) {
        memcpy(&word, values + i * sizeof word, sizeof word);
        return word;
    }
    memcpy(&half, values + i * sizeof half, sizeof half);
    return half;
}

INLINED void set_bits(layout l, uint8_t *values, size_t i, uint32_t word)
{
    uint16_t half = (uint16_t)word;
    if (l.width == sizeof word)
        memcpy(values + i * sizeof word, &word, sizeof word);
    else
        memcpy(values + i * sizeof half, &half, sizeof half);
}

INLINED uint32_t sign_bit(layout l)
{
    return 1U << (8 * l.width - 1);
}

INLINED uint8_t exponent_of(layout l, uint32_t bits)
{
    return (uint8_t)((bits & ~sign_bit(l)) >> l.mantissa_bits);
}

/* From a sample. The few that are greater, such as a mask's, share the first table. */
INLINED uint8_t top_exponent(layout l, fx_floats base)
{
    enum { SAMPLES = 512, ONE_IN = 64 };
    size_t stride = base.count / SAMPLES + 1, nonzero = 0, counts[UINT8_MAX + 1] = {0};
    for (size_t first = 0; first + stride <= base.count; first += stride) {
        uint8_t exponent = exponent_of(l, bits_at(l, base.values, fx_jittered(first, stride)));
        counts[exponent]++;
        nonzero += exponent != 0;
    }
    uint8_t top = UINT8_MAX;
    for (size_t seen = counts[top]; top && seen <= nonzero / ONE_IN; seen += counts[top])
        top--;
    return top;
}

INLINED void contexts_of_run(layout l, const uint8_t *restrict base, size_t count, uint8_t top,
                             uint8_t last, uint8_t *restrict contexts)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t exponent = exponent_of(l, bits_at(l, base, i));
        uint8_t below = (uint8_t)(top - (exponent < top ? exponent : top));
        contexts[i] = below < last ? below : last;
    }
}

INLINED void find_contexts(layout l, const uint8_t *base, size_t count, unsigned top, size_t tables,
                           uint8_t *contexts)
{
    size_t i = 0;
    for (; i + RUN <= count; i += RUN)
        contexts_of_run(l, base + i * l.width, RUN, (uint8_t)top, (uint8_t)(tables - 1),
                        contexts + i);
    contexts_of_run(l, base + i * l.width, count - i, (uint8_t)top, (uint8_t)(tables - 1),
                    contexts + i);
}

/* A value escapes if its sign changed, or its exponent by so much: its base then says little. */
enum { FAR_EXPONENTS = 4 };

INLINED void steps_of_run(layout l, const uint8_t *restrict base, const uint8_t *restrict values,
                          size_t count, unsigned shift, float *restrict steps)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t old = bits_at(l, base, i), value = bits_at(l, values, i);
        int32_t step = (int32_t)(value - old) >> shift;
        int32_t flipped = -(int32_t)((old ^ value) >> (8 * l.width - 1));
        steps[i] = (float)((step & ~flipped) | (INT32_MAX & flipped));
    }
}

/* Floats hold these whole numbers exactly, so a grid with a step of 1 gives their tokens. */
INLINED void find_steps(layout l, fx_floats base, const uint8_t *values, int32_t *indices,
                        uint8_t *tokens)
{
    int32_t limit = FX_MIN((FAR_EXPONENTS << l.mantissa_bits) >> base.shift, FX_INDEX_LIMIT - 1);
    fx_grid grid = {.step = 1, .limit = (float)limit};
    for (size_t first = 0; first < base.count; first += PART) {
        float steps[PART];
        const uint8_t *from = base.values + first * l.width, *to = values + first * l.width;
        size_t count = FX_MIN(base.count - first, (size_t)PART), i = 0;
        for (; i + RUN <= count; i += RUN)
            steps_of_run(l, from + i * l.width, to + i * l.width, RUN, base.shift, steps + i);
        steps_of_run(l, from + i * l.width, to + i * l.width, count - i, base.shift, steps + i);
        fx_kernel()->quantize(&grid, steps, 0, count, indices + first, tokens + first);
    }
}

static double bits_with_table(const fx_token_counts *counts)
{
    fx_entropy_cost cost = fx_table_cost(counts, true);
    return cost.payload + cost.overhead;
}

/* The lowest exponents are too rare to pay for their tables, and share the last one that does.
 * Returns the bits that the symbols and their tables then take. */
static double share_last_table(fx_symbols *symbols)
{
    fx_token_counts rest = symbols->counts, last = rest;
    double before = 0, least = bits_with_table(&rest);
    symbols->layout.tables = 1;
    for (size_t k = 0; k + 1 < FX_MAX_CONTEXTS; k++) {
        before += bits_with_table(&symbols->counts_in[k]);
        for (size_t t = 0; t < FX_TOKEN_COUNT; t++)
            rest.of[t] -= symbols->counts_in[k].of[t];
        double bits = before + bits_with_table(&rest);
        if (bits < least) {
            least = bits;
            last = rest;
            symbols->layout.tables = k + 2;
        }
    }
    symbols->counts_in[symbols->layout.tables - 1] = last;
    return least;
}

/* Each token that occurs has a weight in the table, and takes a slot from the others. */
static bool exponents_tell(const fx_symbols *symbols, double bits)
{
    size_t occurring = 0;
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++)
        occurring += symbols->counts.of[t] != 0;
    double lost_slots = M_LOG2E * (double)(occurring * symbols->count) / FX_RANS_SLOTS;
    return bits + lost_slots < fx_table_cost(&symbols->counts, true).payload;
}

static void hold_contexts(uint8_t *contexts, size_t count, uint8_t last)
{
    for (; count >= RUN; count -= RUN, contexts += RUN)
        for (size_t i = 0; i < RUN; i++)
            contexts[i] = FX_MIN(contexts[i], last);
    for (size_t i = 0; i < count; i++)
        contexts[i] = FX_MIN(contexts[i], last);
}

static fx_status code_escapes(fx_float_steps *steps, fx_dtype dtype, const uint8_t *values,
                              fx_scratch *scratch, fx_error *err)
{
    const uint8_t *tokens = steps->symbols.tokens, *next = tokens;
    size_t width = fx_dtype_size(dtype), size = steps->symbols.counts.of[FX_TOKEN_ESCAPE] * width;
    if (!size)
        return FX_OK;
    uint8_t *escaped = fx_scratch_push(scratch, size);
    steps->escapes = (fx_room){fx_scratch_push(scratch, size + 1), 0, size + 1};
    if (!escaped || !steps->escapes.data)
        return fx_out_of_memory(err);
    for (size_t at = 0; at < size; at += width, next++) {
        next = memchr(next, FX_TOKEN_ESCAPE, steps->symbols.count - (size_t)(next - tokens));
        fx_store_value(escaped + at, fx_load_value(values + (size_t)(next - tokens) * width, width),
                       width);
    }
    return fx_lossless_encode((fx_span){escaped, size}, dtype, FX_LOSSLESS_DEFAULT_LEVEL,
                              &steps->escapes, scratch, err);
}

static size_t size_before_steps(const fx_float_steps *steps)
{
    return HEAD_SIZE + LENGTH_SIZE + (steps->escapes.size ? LENGTH_SIZE + steps->escapes.size : 0);
}

fx_status fx_float_steps_find(fx_float_steps *steps, fx_floats base, const uint8_t *values,
                              fx_scratch *scratch, fx_error *err)
{
    int32_t *indices = fx_scratch_push(scratch, base.count * sizeof *indices);
    uint8_t *tokens = fx_scratch_push(scratch, base.count);
    uint8_t *contexts = fx_scratch_push(scratch, base.count);
    fx_token_counts *counts_in = fx_scratch_push(scratch, FX_MAX_CONTEXTS * sizeof *counts_in);
    if (!indices || !tokens || !contexts || !counts_in)
        return fx_out_of_memory(err);

    *steps = (fx_float_steps){.symbols = {tokens, indices, base.count, .counts_in = counts_in,
                                          .layout = {0, contexts, FX_MAX_CONTEXTS}},
                              .top_exponent = BY_LAYOUT(top_exponent, base.dtype, base),
                              .size = SIZE_MAX};
    fx_symbols *symbols = &steps->symbols;
    BY_LAYOUT(find_steps, base.dtype, base, values, indices, tokens);
    BY_LAYOUT(find_contexts, base.dtype, base.values, base.count, steps->top_exponent,
              FX_MAX_CONTEXTS, contexts);
    fx_count_tokens(symbols);
    /* Against an unrelated base, half of the signs differ. */
    if (symbols->counts.of[FX_TOKEN_ESCAPE] > base.count / 3)
        return FX_OK;

    double bits = share_last_table(symbols);
    steps->exponents_tell = exponents_tell(symbols, bits);
    hold_contexts(contexts, base.count, (uint8_t)(symbols->layout.tables - 1));
    symbols->layout.lanes =
        FX_MAX(fx_lanes_worth(base.count, bits / (double)base.count), (size_t)FEWEST_LANES);
    FX_TRY(code_escapes(steps, base.dtype, values, scratch, err));
    steps->size = size_before_steps(steps) + (size_t)((bits + fx_states_cost(symbols)) / 8);
    return FX_OK;
}

fx_status fx_float_steps_write(const fx_float_steps *steps, fx_room *out, bool *fits,
                               fx_scratch *scratch, fx_error *err)
{
    *fits = size_before_steps(steps) <= out->capacity - out->size;
    if (!*fits)
        return FX_OK;
    uint8_t *head = out->data + out->size, *lengths = head + HEAD_SIZE;
    head[0] = (uint8_t)steps->top_exponent;
    head[1] = (uint8_t)steps->symbols.layout.tables;
    head[2] = (uint8_t)__builtin_ctzll(steps->symbols.layout.lanes);
    fx_store(lengths, steps->symbols.counts.of[FX_TOKEN_ESCAPE], LENGTH_SIZE);
    if (steps->escapes.size) {
        fx_store(lengths + LENGTH_SIZE, steps->escapes.size, LENGTH_SIZE);
        memcpy(lengths + 2 * LENGTH_SIZE, steps->escapes.data, steps->escapes.size);
    }
    out->size += size_before_steps(steps);
    return fx_entropy_encode(&steps->symbols, out, fits, scratch, err);
}

static fx_status malformed(fx_error *err)
{
    return fx_reject(err, "its steps from the base are malformed");
}

static fx_status take_escapes(fx_cursor *stored, fx_floats base, fx_cursor *escapes,
                              fx_scratch *scratch, fx_error *err)
{
    size_t count = fx_take_number(stored, LENGTH_SIZE), size = count * fx_dtype_size(base.dtype);
    if (!count)
        return stored->overrun ? malformed(err) : FX_OK;
    fx_span coded = fx_take(stored, fx_take_number(stored, LENGTH_SIZE));
    if (stored->overrun || count > base.count)
        return malformed(err);
    fx_room room = {fx_scratch_push(scratch, size), 0, size};
    if (!room.data)
        return fx_out_of_memory(err);
    FX_TRY(fx_lossless_decode(coded, base.dtype, &room, scratch, err));
    *escapes = fx_cursor_over((fx_span){room.data, room.size});
    return room.size == size ? FX_OK : malformed(err);
}

INLINED void apply_run(layout l, const uint8_t *restrict base, const int32_t *restrict indices,
                       size_t count, unsigned shift, fx_cursor *escapes, uint8_t *restrict values)
{
    unsigned escaped = 0;
    for (size_t i = 0; i < count; i++) {
        set_bits(l, values, i, bits_at(l, base, i) + ((uint32_t)indices[i] << shift));
        escaped += indices[i] == FX_ESCAPE;
    }
    for (size_t i = 0; escaped; escaped--, i++) {
        while (indices[i] != FX_ESCAPE)
            i++;
        set_bits(l, values, i, (uint32_t)fx_take_number(escapes, l.width));
    }
}

INLINED void take_steps(layout l, fx_index_decoder *decoder, fx_floats base, unsigned top,
                        size_t tables, fx_cursor *escapes, uint8_t *values)
{
    for (size_t first = 0; first < base.count; first += PART) {
        int32_t indices[PART];
        uint8_t contexts[PART], *to = values + first * l.width;
        const uint8_t *from = base.values + first * l.width;
        size_t count = FX_MIN(base.count - first, (size_t)PART), i = 0;
        find_contexts(l, from, count, top, tables, contexts);
        fx_index_decoder_take(decoder, contexts, indices, count);
        for (; i + RUN <= count; i += RUN)
            apply_run(l, from + i * l.width, indices + i, RUN, base.shift, escapes,
                      to + i * l.width);
        apply_run(l, from + i * l.width, indices + i, count - i, base.shift, escapes,
                  to + i * l.width);
    }
}

fx_status fx_float_steps_read(fx_cursor *stored, fx_floats base, uint8_t *values,
                              fx_scratch *scratch, fx_error *err)
{
    unsigned top = (unsigned)fx_take_number(stored, 1);
    size_t tables = fx_take_number(stored, 1), lane_bits = fx_take_number(stored, 1);
    if (!fx_has_float_steps(base.dtype) || !tables || tables > FX_MAX_CONTEXTS ||
        lane_bits > MOST_LANE_BITS)
        return malformed(err);
    fx_cursor escapes = {0};
    FX_TRY(take_escapes(stored, base, &escapes, scratch, err));

    /* The decoder has vectors only while a row's worth of words is left. Where few values changed,
     * that would leave out a good share of the chunk. */
    enum { PADDING = 2 * FX_RANS_MAX_LANES * FX_RANS_STEPS };
    uint8_t *words = fx_scratch_push(scratch, stored->left + PADDING);
    uint32_t *slots = fx_scratch_push(scratch, tables * FX_RANS_SLOTS * sizeof *slots);
    if (!words || !slots)
        return fx_out_of_memory(err);
    memcpy(words, stored->data, stored->left);
    memset(words + stored->left, 0, PADDING);
    fx_cursor padded = fx_cursor_over((fx_span){words, stored->left + PADDING});

    fx_index_decoder decoder = {.stored = &padded, .slots = slots};
    fx_entropy_layout coded = {.lanes = (size_t)1 << lane_bits, .tables = tables};
    if (!fx_index_decoder_begin(&decoder, coded, base.count))
        return malformed(err);
    BY_LAYOUT(take_steps, base.dtype, &decoder, base, top, tables, &escapes, values);
    return fx_index_decoder_end(&decoder) && padded.left == PADDING && fx_cursor_done(&escapes)
               ? FX_OK
               : malformed(err);
}
