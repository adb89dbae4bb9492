/* Fits and stores the table that rANS codes by. fx-pbuf(5) gives the layout. */
#include "pipelines/coding/entropy.h"

#include <assert.h>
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
enum { SOME_LANES = 8, SOME_SYMBOLS = 4096, MANY_SYMBOLS = 32768 };

static size_t lanes_for(fx_entropy_layout layout, size_t count)
{
    if (layout.lanes)
        return layout.lanes;
    return count < SOME_SYMBOLS ? 2 : count < MANY_SYMBOLS ? SOME_LANES : FX_RANS_MAX_LANES;
}

/* They may take about 2% of the bytes, and more where a single lane would be slow. */
size_t fx_lanes_worth(size_t count, double bits)
{
    double bytes = (double)count * bits / 8;
    if (count < SOME_SYMBOLS)
        return bytes < 512 ? 1 : 2;
    if (count < MANY_SYMBOLS)
        return bytes < 1024 ? 1 : SOME_LANES;
    return bytes < 128 ? 1 : bytes < 4096 ? SOME_LANES : FX_RANS_MAX_LANES;
}

/* A count is known only to about its square root, so the table stores that root: the weight. */
typedef struct {
    unsigned first, used; /* Tokens before `first` and from `used` on have no weight. */
    uint16_t weight[FX_TOKEN_COUNT], frequency[FX_TOKEN_COUNT];
} distribution;

/* Gives each token a slot, and shares the rest by the squares of the weights. Returns false if
 * there is no weight. */
static bool share_slots(distribution *d)
{
    uint64_t total = 0, spare = FX_RANS_SLOTS, so_far = 0, shared = 0;
    for (unsigned t = d->first; t < d->used; t++) {
        total += (uint64_t)d->weight[t] * d->weight[t];
        spare -= d->weight[t] != 0;
    }
    for (unsigned t = d->first; total && t < d->used; t++) {
        if (d->weight[t]) {
            so_far += (uint64_t)d->weight[t] * d->weight[t];
            d->frequency[t] = (uint16_t)(1 + spare * so_far / total - shared);
            shared += d->frequency[t] - 1U;
        }
    }
    return total != 0;
}

static distribution weigh_tokens(const fx_token_counts *counts)
{
    distribution d = {.used = FX_TOKEN_COUNT};
    while (d.used > 2 && fx_load(&counts->of[d.used - 2], 2 * sizeof *counts->of) == 0)
        d.used -= 2;
    while (d.used > 1 && counts->of[d.used - 1] == 0)
        d.used--;
    while (d.first + 1 < d.used && counts->of[d.first] == 0)
        d.first++;
    for (unsigned t = d.first; t < d.used; t++)
        d.weight[t] = (uint16_t)lrint(sqrt(counts->of[t]));
    /* A context that nothing is in still needs a table. */
    d.weight[d.used - 1] = FX_MAX(d.weight[d.used - 1], (uint16_t)1);
    return d;
}

/* The change from two tokens before, which for indices has the same sign, as a positive number. */
static unsigned weight_code(const distribution *d, unsigned token)
{
    int change = d->weight[token] - (token < 2 ? 0 : d->weight[token - 2]);
    return (unsigned)(change > 0 ? 2 * change : 1 - 2 * change);
}

/* Both ways of counting keep several tallies, or a run of one token would wait on its own last
 * increment. */
static void count_in_contexts(fx_symbols *symbols)
{
    enum { TALLIES = 4, RUN = 64 };
    static_assert(FX_CHUNK_VALUES / TALLIES + RUN <= UINT16_MAX, "a tally must not overflow");
    uint16_t tallies[FX_MAX_TABLES * FX_INDEX_TOKENS][TALLIES];
    memset(tallies, 0, symbols->layout.tables * FX_INDEX_TOKENS * sizeof *tallies);
    const uint8_t *tokens = symbols->tokens, *contexts = symbols->layout.contexts;
    size_t done = 0;
    for (; done + RUN <= symbols->count; done += RUN) {
        uint16_t pairs[RUN];
        for (size_t i = 0; i < RUN; i++)
            pairs[i] = (uint16_t)(contexts[done + i] * FX_INDEX_TOKENS + tokens[done + i]);
#pragma GCC unroll 64
        for (size_t i = 0; i < RUN; i++)
            tallies[pairs[i]][i % TALLIES]++;
    }
    for (; done < symbols->count; done++)
        tallies[contexts[done] * FX_INDEX_TOKENS + tokens[done]][0]++;

    symbols->counts = (fx_token_counts){0};
    for (size_t k = 0; k < symbols->layout.tables; k++) {
        symbols->counts_in[k] = (fx_token_counts){0};
        for (size_t t = 0; t < FX_INDEX_TOKENS; t++) {
            const uint16_t *tally = tallies[k * FX_INDEX_TOKENS + t];
            symbols->counts_in[k].of[t] = (uint32_t)tally[0] + tally[1] + tally[2] + tally[3];
            symbols->counts.of[t] += symbols->counts_in[k].of[t];
        }
    }
}

static void count_together(fx_symbols *symbols)
{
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
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++) {
        uint32_t sum = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < TABLES; i++)
            sum += tables[i][t];
        symbols->counts.of[t] = sum;
    }
}

void fx_count_tokens(fx_symbols *symbols)
{
    (symbols->layout.contexts ? count_in_contexts : count_together)(symbols);
}

/* A token before the first takes one bit. */
static unsigned table_bits(const distribution *d)
{
    unsigned bits = 12 + d->first;
    for (unsigned t = d->first; t < d->used; t++)
        bits += 2 * floor_log2(weight_code(d, t)) + 1;
    return bits;
}

static double payload_bits(distribution *d, const fx_token_counts *counts, bool of_indices)
{
    double bits = 0;
    share_slots(d);
    for (unsigned t = d->first; t < d->used; t++) {
        unsigned low_bits = of_indices ? fx_low_bit_count(t) : 0;
        if (counts->of[t])
            bits += counts->of[t] * (FX_RANS_PRECISION - fx_exact_log2(d->frequency[t]) + low_bits);
    }
    return bits;
}

fx_entropy_cost fx_table_cost(const fx_token_counts *counts, bool of_indices)
{
    distribution d = weigh_tokens(counts);
    return (fx_entropy_cost){payload_bits(&d, counts, of_indices), table_bits(&d)};
}

/* On average a state ends with a byte of payload in it. */
double fx_states_cost(const fx_symbols *symbols)
{
    return 24 * (double)lanes_for(symbols->layout, symbols->count);
}

fx_entropy_cost fx_entropy_estimate(const fx_symbols *symbols)
{
    fx_entropy_cost cost = fx_table_cost(&symbols->counts, symbols->indices);
    cost.overhead += fx_states_cost(symbols);
    return cost;
}

/* Bounds on the bits of a token that need no table. */
typedef struct {
    double least, most;
} bounds;

/* No code takes fewer than -log2 of the chance that two tokens are equal, and none need take more
 * than it does to number those that occur. */
static bounds bounds_of(const fx_symbols *symbols)
{
    uint64_t squares = 0;
    uint32_t occurring = 0;
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++) {
        squares += (uint64_t)symbols->counts.of[t] * symbols->counts.of[t];
        occurring += symbols->counts.of[t] != 0;
    }
    double count = (double)symbols->count;
    return (bounds){fx_exact_log2(count * count / (double)squares), fx_exact_log2(occurring)};
}

/* A table of few tokens takes far less. */
static const double ample_table_bits = 1024;

bool fx_entropy_likely_fits(const fx_symbols *symbols, size_t size)
{
    double count = (double)symbols->count, room = 8 * (double)size - fx_states_cost(symbols);
    /* The bounds are quick, and settle the cases of exponents and of what is nearly noise. */
    bounds each = bounds_of(symbols);
    if (count * each.most + ample_table_bits < room)
        return true;
    distribution d = weigh_tokens(&symbols->counts);
    room -= table_bits(&d);
    return count * each.least < room && payload_bits(&d, &symbols->counts, false) < room;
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
    uint8_t *words = fx_scratch_push(scratch, room), table[FX_MAX_TABLES * MAX_TABLE_SIZE];
    if (!words)
        return fx_out_of_memory(err);

    const uint8_t *contexts = symbols->layout.contexts;
    uint32_t ranges[FX_MAX_TABLES * FX_TOKEN_COUNT];
    size_t table_size = 0;
    for (size_t k = 0; k < fx_tables_in(symbols->layout); k++) {
        distribution d = weigh_tokens(fx_counts_in(symbols, k));
        share_slots(&d);
        for (unsigned t = 0, start = 0; t < d.used; start += d.frequency[t++])
            ranges[k * FX_TOKEN_COUNT + t] = fx_rans_range(start, d.frequency[t]);
        table_size += write_table(table + table_size, &d);
    }
    fx_rans coder = {.lanes = lanes_for(symbols->layout, symbols->count)};
    for (size_t lane = 0; lane < coder.lanes; lane++)
        coder.states[lane] = FX_RANS_LOWEST;
    const uint8_t *first = fx_kernel()->rans_encode(&coder, ranges, contexts, symbols->tokens,
                                                    symbols->indices, symbols->count, words + room);

    size_t states_size = coder.lanes * sizeof *coder.states;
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

static inline unsigned take_bits(bit_reader *r, unsigned count)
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
        d->first += d->first == t && weight == 0;
    }
    return share_slots(d);
}

/* In whole runs where it can, which the compiler turns into vectors. */
static void fill_slots(uint32_t *slots, const distribution *d)
{
    enum { RUN = 16 };
    for (unsigned t = d->first; t < d->used; slots += d->frequency[t++]) {
        uint32_t frequency = d->frequency[t], offset = 0;
        for (uint32_t *run = slots; offset + RUN <= frequency; offset += RUN, run += RUN) {
            uint32_t first = fx_rans_slot(t, offset, frequency);
#pragma GCC unroll 16
            for (uint32_t i = 0; i < RUN; i++)
                run[i] = first + fx_rans_slot(0, i, 1);
        }
        for (; offset < frequency; offset++)
            slots[offset] = fx_rans_slot(t, offset, frequency);
    }
}

static bool read_states(fx_cursor *stored, fx_rans *coder, size_t lanes)
{
    *coder = (fx_rans){.lanes = lanes};
    for (size_t lane = 0; lane < lanes; lane++) {
        coder->states[lane] = (uint32_t)fx_take_number(stored, 4);
        if (coder->states[lane] < FX_RANS_LOWEST || coder->states[lane] > INT32_MAX)
            return false;
    }
    return true;
}

/* Decoding must end in the states that encoding began with. */
static bool ended_well(const fx_cursor *stored, const fx_rans *coder)
{
    for (size_t lane = 0; lane < coder->lanes; lane++)
        if (coder->states[lane] != FX_RANS_LOWEST)
            return false;
    return !stored->overrun;
}

bool fx_entropy_decode_bytes(fx_cursor *stored, uint8_t *bytes, size_t count)
{
    distribution d;
    fx_rans coder;
    uint32_t slots[FX_RANS_SLOTS];
    if (!read_table(stored, &d) ||
        !read_states(stored, &coder, lanes_for((fx_entropy_layout){0}, count)))
        return false;
    fill_slots(slots, &d);
    fx_kernel()->rans_decode(&coder, slots, NULL, stored, bytes, NULL, count);
    return ended_well(stored, &coder);
}

bool fx_index_decoder_begin(fx_index_decoder *d, fx_entropy_layout layout, size_t count)
{
    d->may_escape = false;
    for (size_t k = 0; k < fx_tables_in(layout); k++) {
        distribution table;
        if (!read_table(d->stored, &table) || table.used > FX_INDEX_TOKENS)
            return false;
        d->may_escape |= table.weight[FX_TOKEN_ESCAPE] != 0;
        fill_slots(d->slots + k * FX_RANS_SLOTS, &table);
    }
    return read_states(d->stored, &d->coder, lanes_for(layout, count));
}

void fx_index_decoder_take(fx_index_decoder *d, const uint8_t *tables, int32_t *indices,
                           size_t count)
{
    fx_kernel()->rans_decode(&d->coder, d->slots, tables, d->stored, NULL, indices, count);
}

bool fx_index_decoder_end(const fx_index_decoder *d)
{
    return ended_well(d->stored, &d->coder);
}
