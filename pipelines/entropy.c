/* Interleaved rANS over tokens, beside a stream of plain bits. fx-pbuf(5) gives the layout. */
#include "pipelines/entropy.h"

#include <math.h>

enum {
    PRECISION = 13,
    SLOTS = 1 << PRECISION,
    STATES = 4,
    STATES_SIZE = STATES * sizeof(uint32_t),
    LOWEST_STATE = 1 << 16,
    TOKEN_BITS = 9,
    MAX_WEIGHT = 1023,
    MAX_LOW_BITS = 19,
    MAX_TABLE_SIZE = 3 * FX_TOKEN_COUNT,
};

double fx_log2(double x)
{
    uint64_t bits = fx_double_bits(x);
    double mantissa = fx_double_from_bits((bits << 12 >> 12) | fx_double_bits(1));
    double t = (mantissa - M_SQRT2) / (mantissa + M_SQRT2), t2 = t * t;
    double log = 2 * t * (1 + t2 * (1.0 / 3 + t2 * (1.0 / 5 + t2 * (1.0 / 7 + t2 / 9))));
    return (double)(bits >> 52) - 1022.5 + log * M_LOG2E;
}

static unsigned low_bit_count(unsigned token)
{
    return token < 16 ? 0 : token / 16 - 1;
}

static uint32_t least_magnitude(unsigned token)
{
    return token < 16 ? token / 2 : (8 + token / 2 % 8) << low_bit_count(token);
}

/* A count is known only to about its square root, so the table stores that root: the weight. */
typedef struct {
    unsigned used; /* Tokens from here on have no weight. */
    uint16_t weight[FX_TOKEN_COUNT], frequency[FX_TOKEN_COUNT], start[FX_TOKEN_COUNT];
} distribution;

/* Shares out the slots by the squares of the weights. Returns false if there is no weight. */
static bool share_slots(distribution *d)
{
    uint64_t total = 0, spare = SLOTS;
    unsigned heaviest = 0, given = 0;
    for (unsigned t = 0; t < d->used; t++) {
        total += (uint64_t)d->weight[t] * d->weight[t];
        spare -= d->weight[t] != 0;
        heaviest = d->weight[t] > d->weight[heaviest] ? t : heaviest;
    }
    if (total == 0)
        return false;
    for (unsigned t = 0; t < d->used; t++) {
        d->frequency[t] =
            (uint16_t)(d->weight[t] ? 1 + spare * d->weight[t] * d->weight[t] / total : 0);
        given += d->frequency[t];
    }
    d->frequency[heaviest] = (uint16_t)(d->frequency[heaviest] + SLOTS - given);
    for (unsigned t = 0, start = 0; t < d->used; start += d->frequency[t++])
        d->start[t] = (uint16_t)start;
    return true;
}

static bool fit_distribution(distribution *d, const fx_token_counts *counts)
{
    *d = (distribution){0};
    for (unsigned t = 0; t < FX_TOKEN_COUNT; t++) {
        if (counts->of[t]) {
            d->weight[t] = (uint16_t)lrint(sqrt(counts->of[t]));
            d->used = t + 1;
        }
    }
    return share_slots(d);
}

/* The change from the last weight of the same sign, as a positive number for Elias's gamma code. */
static unsigned weight_code(const distribution *d, unsigned token)
{
    int change = d->weight[token] - (token < 2 ? 0 : d->weight[token - 2]);
    return (unsigned)(change > 0 ? 2 * change : 1 - 2 * change);
}

static unsigned floor_log2(unsigned value)
{
    return 31 - (unsigned)__builtin_clz(value);
}

void fx_count_tokens(fx_token_counts *counts, const uint16_t *tokens, size_t count)
{
    /* Several tables, or a run of one token would wait on its own last increment. */
    uint32_t tables[4][FX_TOKEN_COUNT] = {{0}};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        tables[0][tokens[i]]++;
        tables[1][tokens[i + 1]]++;
        tables[2][tokens[i + 2]]++;
        tables[3][tokens[i + 3]]++;
    }
    for (; i < count; i++)
        tables[0][tokens[i]]++;
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++)
        counts->of[t] = tables[0][t] + tables[1][t] + tables[2][t] + tables[3][t];
}

fx_entropy_cost fx_entropy_estimate(const fx_token_counts *counts)
{
    /* On average a state ends with a byte of payload in it. */
    fx_entropy_cost cost = {.overhead = TOKEN_BITS + 8 * (STATES_SIZE - STATES + 3)};
    distribution d;
    fit_distribution(&d, counts);
    for (unsigned t = 0; t < d.used; t++) {
        cost.overhead += 2 * floor_log2(weight_code(&d, t)) + 1;
        if (counts->of[t])
            cost.payload +=
                counts->of[t] * (PRECISION - fx_log2(d.frequency[t]) + low_bit_count(t));
    }
    return cost;
}

/* Bits go in from the lowest. Each write stores eight bytes, so the buffer needs that to spare. */
typedef struct {
    uint8_t *next;
    uint64_t pending;
    unsigned count;
} bit_writer;

static inline void put_bits(bit_writer *w, uint64_t bits, unsigned count)
{
    w->pending |= bits << w->count;
    w->count += count;
    fx_store(w->next, w->pending, 8);
    w->next += w->count / 8;
    w->pending >>= w->count & ~7U;
    w->count %= 8;
}

static size_t write_bits(uint8_t *to, const distribution *d, const int32_t *indices,
                         const uint16_t *tokens, size_t count)
{
    bit_writer w = {.next = to};
    uint8_t widths[FX_TOKEN_COUNT];
    put_bits(&w, d->used, TOKEN_BITS);
    for (unsigned t = 0; t < d->used; t++) {
        unsigned code = weight_code(d, t), length = floor_log2(code);
        put_bits(&w, (uint64_t)1 << length, length + 1);
        put_bits(&w, code - (1U << length), length);
        widths[t] = (uint8_t)low_bit_count(t);
    }
    for (size_t i = 0; low_bit_count(d->used - 1) && i < count; i++) {
        uint32_t magnitude = indices[i] < 0 ? -(uint32_t)indices[i] : (uint32_t)indices[i];
        unsigned width = widths[tokens[i]];
        put_bits(&w, magnitude & ((1U << width) - 1), width);
    }
    return (size_t)(w.next - to) + (w.count != 0);
}

typedef struct {
    uint64_t reciprocal; /* Gives the exact quotient of a 32-bit state. */
    uint32_t highest;    /* A state above this must shed a word first. */
    uint16_t start, others;
} token_encoding;

static inline uint32_t encode_token(uint32_t state, const token_encoding *e, uint8_t **next)
{
    bool shed = state > e->highest;
    fx_store(*next - 2, state, 2);
    *next -= 2 * (size_t)shed;
    state >>= 16 * shed;
    /* The state is now under frequency * 2^19, so the product stays within 64 bits. */
    uint32_t quotient = (uint32_t)(state * e->reciprocal >> 45);
    return state + e->start + quotient * e->others;
}

/* rANS codes in reverse: this writes down from `end`, and returns where the result starts. */
static uint8_t *write_tokens(uint8_t *end, const distribution *d, const uint16_t *tokens,
                             size_t count)
{
    token_encoding table[FX_TOKEN_COUNT];
    for (unsigned t = 0; t < d->used; t++) {
        uint64_t frequency = FX_MAX(d->frequency[t], 1);
        table[t] = (token_encoding){(((uint64_t)1 << 45) + frequency - 1) / frequency,
                                    (uint32_t)((frequency << (32 - PRECISION)) - 1), d->start[t],
                                    (uint16_t)(SLOTS - frequency)};
    }
    uint32_t states[STATES] = {LOWEST_STATE, LOWEST_STATE, LOWEST_STATE, LOWEST_STATE};
    for (; count % STATES; count--)
        states[(count - 1) % STATES] =
            encode_token(states[(count - 1) % STATES], &table[tokens[count - 1]], &end);

    uint32_t a = states[0], b = states[1], c = states[2], e = states[3];
    for (; count; count -= STATES) {
        e = encode_token(e, &table[tokens[count - 1]], &end);
        c = encode_token(c, &table[tokens[count - 2]], &end);
        b = encode_token(b, &table[tokens[count - 3]], &end);
        a = encode_token(a, &table[tokens[count - 4]], &end);
    }
    return memcpy(end - STATES_SIZE, (uint32_t[]){a, b, c, e}, STATES_SIZE);
}

fx_status fx_entropy_encode(const int32_t *indices, const uint16_t *tokens, size_t count,
                            const fx_token_counts *counts, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err)
{
    size_t words_room = 2 * count + STATES_SIZE;
    uint8_t *bits = fx_scratch_push(scratch, MAX_TABLE_SIZE + count * MAX_LOW_BITS / 8 + 16);
    uint8_t *words = fx_scratch_push(scratch, words_room);
    if (!bits || !words)
        return fx_out_of_memory(err);

    distribution d;
    fit_distribution(&d, counts);
    size_t bits_size = write_bits(bits, &d, indices, tokens, count);
    const uint8_t *coded = write_tokens(words + words_room, &d, tokens, count);
    size_t coded_size = (size_t)(words + words_room - coded);

    *fits = 3 + bits_size + coded_size <= out->capacity - out->size;
    if (*fits) {
        fx_store(out->data + out->size, bits_size, 3);
        memcpy(out->data + out->size + 3, bits, bits_size);
        memcpy(out->data + out->size + 3 + bits_size, coded, coded_size);
        out->size += 3 + bits_size + coded_size;
    }
    return FX_OK;
}

/* The states follow the bits, so a load that starts within them or at their end is in bounds.
 * Reading past the end is harmless, and is found out afterwards. */
typedef struct {
    fx_span bytes;
    size_t position;
} bit_reader;

static inline uint64_t peek_bits(const bit_reader *r)
{
    return fx_load(r->bytes.data + FX_MIN(r->position / 8, r->bytes.size), 8) >> r->position % 8;
}

static inline uint32_t take_bits(bit_reader *r, unsigned count)
{
    uint32_t bits = (uint32_t)peek_bits(r) & ((1U << count) - 1);
    r->position += count;
    return bits;
}

static bool read_distribution(bit_reader *r, distribution *d)
{
    *d = (distribution){.used = take_bits(r, TOKEN_BITS)};
    if (d->used > FX_TOKEN_COUNT)
        return false;
    for (unsigned t = 0; t < d->used; t++) {
        unsigned length = (unsigned)__builtin_ctzll(peek_bits(r) | 1U << 16);
        r->position += length + 1;
        int code = (int)(1U << length | take_bits(r, length));
        int weight = (t < 2 ? 0 : d->weight[t - 2]) + (code % 2 ? -(code / 2) : code / 2);
        if (weight < 0 || weight > MAX_WEIGHT)
            return false;
        d->weight[t] = (uint16_t)weight;
    }
    return share_slots(d);
}

/* For each slot: its token, and the two numbers that take a state past it. */
typedef struct {
    uint16_t token[SLOTS];
    struct {
        uint16_t frequency, start;
    } of[FX_TOKEN_COUNT];
} decoding_table;

static inline uint32_t decode_token(uint32_t state, const decoding_table *table, uint16_t *token)
{
    uint32_t slot = state % SLOTS;
    *token = table->token[slot];
    return table->of[*token].frequency * (state >> PRECISION) + slot - table->of[*token].start;
}

static inline uint32_t refill(uint32_t state, const uint8_t **next)
{
    bool low = state < LOWEST_STATE;
    state = state << 16 * low | ((uint32_t)fx_load(*next, 2) & -(uint32_t)low);
    *next += 2 * (size_t)low;
    return state;
}

static bool read_tokens(fx_cursor *stored, const distribution *d, uint16_t *tokens, size_t count)
{
    decoding_table table;
    for (unsigned t = 0; t < d->used; t++) {
        table.of[t].frequency = d->frequency[t];
        table.of[t].start = d->start[t];
        for (unsigned slot = d->start[t]; slot < d->start[t] + d->frequency[t]; slot++)
            table.token[slot] = (uint16_t)t;
    }
    uint32_t a = (uint32_t)fx_take_number(stored, 4), b = (uint32_t)fx_take_number(stored, 4);
    uint32_t c = (uint32_t)fx_take_number(stored, 4), e = (uint32_t)fx_take_number(stored, 4);

    size_t i = 0;
    const uint8_t *next = stored->data, *end = next + stored->left;
    for (; i + STATES <= count && end - next >= 2 * (ptrdiff_t)STATES; i += STATES) {
        a = refill(decode_token(a, &table, &tokens[i]), &next);
        b = refill(decode_token(b, &table, &tokens[i + 1]), &next);
        c = refill(decode_token(c, &table, &tokens[i + 2]), &next);
        e = refill(decode_token(e, &table, &tokens[i + 3]), &next);
    }
    fx_take(stored, (size_t)(next - stored->data));

    uint32_t states[STATES] = {a, b, c, e};
    for (; i < count; i++) {
        uint32_t state = decode_token(states[i % STATES], &table, &tokens[i]);
        states[i % STATES] =
            state < LOWEST_STATE ? state << 16 | (uint32_t)fx_take_number(stored, 2) : state;
    }
    for (size_t lane = 0; lane < STATES; lane++)
        if (states[lane] != LOWEST_STATE)
            return false;
    return !stored->overrun;
}

static void read_indices(bit_reader *reader, const distribution *d, const uint16_t *tokens,
                         int32_t *indices, size_t count)
{
    struct {
        int32_t least;
        int16_t sign;
        uint16_t width;
    } table[FX_TOKEN_COUNT];
    for (unsigned t = 0; t < d->used; t++) {
        table[t].sign = t % 2 ? -1 : 1;
        table[t].least =
            t == FX_TOKEN_ESCAPE ? FX_ESCAPE : table[t].sign * (int32_t)least_magnitude(t);
        table[t].width = (uint16_t)low_bit_count(t);
    }
    bit_reader r = *reader;
    if (low_bit_count(d->used - 1) == 0)
        for (size_t i = 0; i < count; i++)
            indices[i] = table[tokens[i]].least;
    else
        for (size_t i = 0; i < count; i++)
            indices[i] = table[tokens[i]].least +
                         table[tokens[i]].sign * (int32_t)take_bits(&r, table[tokens[i]].width);
    *reader = r;
}

fx_status fx_entropy_decode(fx_cursor *stored, int32_t *indices, size_t count, bool *may_escape,
                            fx_scratch *scratch, fx_error *err)
{
    uint16_t *tokens = fx_scratch_push(scratch, count * sizeof *tokens);
    if (!tokens)
        return fx_out_of_memory(err);

    distribution d;
    bit_reader bits = {.bytes = fx_take(stored, fx_take_number(stored, 3))};
    if (stored->left >= STATES_SIZE && read_distribution(&bits, &d) &&
        read_tokens(stored, &d, tokens, count)) {
        read_indices(&bits, &d, tokens, indices, count);
        *may_escape = d.weight[FX_TOKEN_ESCAPE] != 0;
        if ((bits.position + 7) / 8 == bits.bytes.size)
            return FX_OK;
    }
    return fx_reject(err, "its quantized data is malformed");
}
