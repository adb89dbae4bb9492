/* Fits and stores the table that rANS codes by. fx-pbuf(5) gives the layout. */
#include "pipelines/coding/entropy.h"

#include <math.h>

enum { MAX_WEIGHT = 1023, LONGEST_CODE = 11, MAX_TABLE_SIZE = 1 + 3 * FX_TOKEN_COUNT };

double fx_exact_log2(double x)
{
    uint64_t bits = fx_double_bits(x);
    double mantissa = fx_double_from_bits((bits << 12 >> 12) | fx_double_bits(1));
    double t = (mantissa - M_SQRT2) / (mantissa + M_SQRT2), t2 = t * t;
    double log = 2 * t * (1 + t2 * (1.0 / 3 + t2 * (1.0 / 5 + t2 * (1.0 / 7 + t2 / 9))));
    return (double)(bits >> 52) - 1022.5 + log * M_LOG2E;
}

static unsigned floor_log2(uint64_t value)
{
    return 63 - (unsigned)__builtin_clzll(value);
}

/* More lanes are faster, and each costs three bytes. */
static size_t lanes_for(size_t count)
{
    return count < 4096 ? 2 : count < 32768 ? 8 : FX_RANS_MAX_LANES;
}

/* A count is known only to about its square root, so the table stores that root: the weight. */
typedef struct {
    unsigned used; /* Tokens from here on have no weight. */
    uint16_t weight[FX_TOKEN_COUNT], frequency[FX_TOKEN_COUNT];
} distribution;

/* Gives each token a slot, and shares the rest by the squares of the weights. Returns false if
 * there is no weight. */
static bool share_slots(distribution *d)
{
    uint64_t total = 0, spare = FX_RANS_SLOTS, so_far = 0, shared = 0;
    for (unsigned t = 0; t < d->used; t++) {
        total += (uint64_t)d->weight[t] * d->weight[t];
        spare -= d->weight[t] != 0;
    }
    for (unsigned t = 0; total && t < d->used; t++) {
        if (d->weight[t]) {
            so_far += (uint64_t)d->weight[t] * d->weight[t];
            d->frequency[t] = (uint16_t)(1 + spare * so_far / total - shared);
            shared += d->frequency[t] - 1U;
        }
    }
    return total != 0;
}

static distribution fit_distribution(const fx_token_counts *counts)
{
    distribution d = {0};
    for (unsigned t = 0; t < FX_TOKEN_COUNT; t++) {
        if (counts->of[t]) {
            d.weight[t] = (uint16_t)lrint(sqrt(counts->of[t]));
            d.used = t + 1;
        }
    }
    share_slots(&d);
    return d;
}

/* The change from two tokens before, which for indices has the same sign, as a positive number. */
static unsigned weight_code(const distribution *d, unsigned token)
{
    int change = d->weight[token] - (token < 2 ? 0 : d->weight[token - 2]);
    return (unsigned)(change > 0 ? 2 * change : 1 - 2 * change);
}

void fx_count_tokens(fx_symbols *symbols)
{
    /* Several tables, or a run of one token would wait on its own last increment. */
    enum { TABLES = 8 };
    uint32_t tables[TABLES][FX_TOKEN_COUNT + 1] = {{0}};
    const uint8_t *next = symbols->tokens, *end = next + symbols->count;
    for (; end - next >= TABLES; next += TABLES) {
#pragma GCC unroll 8
        for (size_t i = 0; i < TABLES; i++)
            tables[i][next[i]]++;
    }
    while (next < end)
        tables[0][*next++]++;
    symbols->counts = (fx_token_counts){0};
    for (size_t i = 0; i < TABLES; i++)
        for (size_t t = 0; t < FX_TOKEN_COUNT; t++)
            symbols->counts.of[t] += tables[i][t];
}

fx_entropy_cost fx_entropy_estimate(const fx_symbols *symbols)
{
    /* On average a state ends with a byte of payload in it. */
    fx_entropy_cost cost = {.overhead = 12 + 24 * (double)lanes_for(symbols->count)};
    distribution d = fit_distribution(&symbols->counts);
    for (unsigned t = 0; t < d.used; t++) {
        unsigned low_bits = symbols->indices ? fx_low_bit_count(t) : 0;
        cost.overhead += 2 * floor_log2(weight_code(&d, t)) + 1;
        if (symbols->counts.of[t])
            cost.payload += symbols->counts.of[t] *
                            (FX_RANS_PRECISION - fx_exact_log2(d.frequency[t]) + low_bits);
    }
    return cost;
}

/* Elias's gamma codes, from the lowest bit up. Returns the size. */
static size_t write_table(uint8_t to[static MAX_TABLE_SIZE], const distribution *d)
{
    uint64_t pending = d->used - 1;
    size_t size = 0;
    unsigned bits = 8;
    for (unsigned t = 0; t < d->used; t++) {
        unsigned code = weight_code(d, t), length = floor_log2(code);
        pending |= (uint64_t)(2 * (code - (1U << length)) + 1) << (bits + length);
        for (bits += 2 * length + 1; bits >= 8; bits -= 8, pending >>= 8)
            to[size++] = (uint8_t)pending;
    }
    if (bits)
        to[size++] = (uint8_t)pending;
    return size;
}

static void append(fx_room *out, const void *data, size_t size)
{
    memcpy(out->data + out->size, data, size);
    out->size += size;
}

fx_status fx_entropy_encode(const fx_symbols *symbols, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err)
{
    size_t room = FX_RANS_SLACK + 2 * symbols->count * (symbols->indices ? FX_RANS_STEPS : 1);
    fx_scratch_level mark = fx_scratch_mark(scratch);
    uint8_t *words = fx_scratch_push(scratch, room), table[MAX_TABLE_SIZE];
    if (!words)
        return fx_out_of_memory(err);

    distribution d = fit_distribution(&symbols->counts);
    uint32_t ranges[FX_TOKEN_COUNT];
    for (unsigned t = 0, start = 0; t < d.used; start += d.frequency[t++])
        ranges[t] = fx_rans_range(start, d.frequency[t]);
    fx_rans coder = {.lanes = lanes_for(symbols->count)};
    for (size_t lane = 0; lane < coder.lanes; lane++)
        coder.states[lane] = FX_RANS_LOWEST;
    const uint8_t *first = fx_kernel()->rans_encode(&coder, ranges, NULL, symbols->tokens,
                                                    symbols->indices, symbols->count, words + room);

    size_t table_size = write_table(table, &d), states_size = coder.lanes * sizeof *coder.states;
    size_t words_size = (size_t)(words + room - first);
    *fits = table_size + states_size + words_size <= out->capacity - out->size;
    if (*fits) {
        append(out, table, table_size);
        append(out, coder.states, states_size);
        append(out, first, words_size);
    }
    fx_scratch_rewind(scratch, mark);
    return FX_OK;
}

typedef struct {
    fx_cursor *bytes;
    uint64_t pending;
    unsigned count;
} bit_reader;

static unsigned take_bits(bit_reader *r, unsigned count)
{
    for (; r->count < count; r->count += 8)
        r->pending |= fx_take_number(r->bytes, 1) << r->count;
    unsigned bits = (unsigned)r->pending & ((1U << count) - 1);
    r->pending >>= count;
    r->count -= count;
    return bits;
}

static bool read_table(fx_cursor *stored, distribution *d)
{
    bit_reader r = {.bytes = stored};
    *d = (distribution){.used = take_bits(&r, 8) + 1};
    for (unsigned t = 0; t < d->used; t++) {
        unsigned length = 0;
        while (!take_bits(&r, 1))
            if (++length > LONGEST_CODE)
                return false;
        int code = (int)(1U << length | take_bits(&r, length));
        int weight = (t < 2 ? 0 : d->weight[t - 2]) + (code % 2 ? -(code / 2) : code / 2);
        if (weight < 0 || weight > MAX_WEIGHT)
            return false;
        d->weight[t] = (uint16_t)weight;
    }
    return share_slots(d);
}

static bool decode(fx_cursor *stored, const distribution *d, uint8_t *tokens, int32_t *indices,
                   size_t count)
{
    uint32_t slots[FX_RANS_SLOTS], *next = slots;
    for (unsigned t = 0; t < d->used; t++)
        for (unsigned offset = 0; offset < d->frequency[t]; offset++)
            *next++ = fx_rans_slot(t, offset, d->frequency[t]);

    fx_rans coder = {.lanes = lanes_for(count)};
    for (size_t lane = 0; lane < coder.lanes; lane++) {
        coder.states[lane] = (uint32_t)fx_take_number(stored, 4);
        if (coder.states[lane] < FX_RANS_LOWEST || coder.states[lane] > INT32_MAX)
            return false;
    }
    fx_kernel()->rans_decode(&coder, slots, NULL, stored, tokens, indices, count);
    for (size_t lane = 0; lane < coder.lanes; lane++)
        if (coder.states[lane] != FX_RANS_LOWEST)
            return false;
    return !stored->overrun;
}

bool fx_entropy_decode_bytes(fx_cursor *stored, uint8_t *bytes, size_t count)
{
    distribution d;
    return read_table(stored, &d) && decode(stored, &d, bytes, NULL, count);
}

bool fx_entropy_decode_indices(fx_cursor *stored, int32_t *indices, size_t count, bool *may_escape)
{
    distribution d;
    if (!read_table(stored, &d) || d.used > FX_INDEX_TOKENS)
        return false;
    *may_escape = d.weight[FX_TOKEN_ESCAPE] != 0;
    return decode(stored, &d, NULL, indices, count);
}
