/* zlib finds matches by their first three bytes, which nearly all keys share, and so is very slow
 * here. This searches whole keys. Its output alternates a literal key and a match, which covers
 * that key's tail and any number of words after it. */
#include "pipelines/openfl/key_deflate.h"

#include <stdlib.h>

enum { WORD = 4, TAIL = 3, KEYS = 256, WINDOW = 32768 / WORD };
enum { BUCKET_BITS = 9, MOST_TRIES = 24 };
enum { END_OF_BLOCK = 256, SYMBOLS = 288, DISTANCES = 30, SHORTEST = 3, LONGEST = 258 };
/* A match of more words is sent in parts, and each pays for the distance. Only runs may be so long,
 * since theirs costs next to nothing. */
enum { ONE_PART = (LONGEST - TAIL) / WORD };
enum { STORED, FIXED, DYNAMIC };
enum { FEW_KEYS = 48 }; /* Up to so many, a code of their own costs more than it saves. */

/* Both are in words. */
typedef struct {
    uint32_t length, distance;
} match;

typedef struct {
    uint32_t counts[SYMBOLS];
    uint16_t bits[SYMBOLS];
    uint8_t lengths[SYMBOLS];
} code;

/* It only counts symbols until it has a place to write. */
typedef struct {
    code symbols, distances;
    uint8_t *next;
    uint64_t pending;
    unsigned pending_bits;
} writer;

static unsigned log2_of(uint32_t number)
{
    return 31 - (unsigned)__builtin_clz(number | 1);
}

/* Links each place to the last one in its bucket, or to 0. The bucket is the start of the
 * arithmetic code of the keys from there on. So buckets fill evenly, and their members agree in
 * many common keys or in a few rare ones. Returns about what a matched key saves, in 1/16 bits. */
static int link_places(const uint8_t *keys, size_t count, uint32_t *links)
{
    uint32_t counts[KEYS] = {0}, shares[KEYS], starts[KEYS], last[1 << BUCKET_BITS] = {0};
    uint64_t start = 0, bits = 0;
    for (size_t i = 0; i < count; i++)
        counts[keys[i]]++;
    for (size_t key = 0; key < KEYS; start += shares[key++]) {
        starts[key] = (uint32_t)start;
        shares[key] = (uint32_t)((uint64_t)counts[key] * UINT32_MAX / count);
        bits += counts[key] ? counts[key] * log2_of((uint32_t)(8 * count / counts[key])) : 0;
    }
    /* The fewer the places, the wider a bucket must be to hold some. */
    unsigned bucket_bits = FX_MIN(log2_of((uint32_t)count / 32), (unsigned)BUCKET_BITS);
    uint32_t point = 0;
    for (size_t i = count; i--;) {
        point = starts[keys[i]] + (uint32_t)((uint64_t)point * shares[keys[i]] >> 32);
        links[i] = point >> (32 - BUCKET_BITS) >> (BUCKET_BITS - bucket_bits);
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bucket = links[i];
        links[i] = last[bucket];
        last[bucket] = i;
    }
    return (int)(16 * bits / count);
}

static uint32_t common_length(const uint8_t *a, const uint8_t *b, size_t most)
{
    size_t length = 0;
    uint64_t differences = 0;
    for (; length < most && !differences; length += 8)
        differences = fx_load_value(a + length, 8) ^ fx_load_value(b + length, 8);
    length -= differences ? 8 - (size_t)__builtin_ctzll(differences) / 8 : 0;
    return (uint32_t)FX_MIN(length, most);
}

/* Leaves in `matches` the one that follows each literal key but the first. */
static void find_matches(const uint8_t *keys, size_t count, uint32_t *links, match *matches)
{
    int worth = link_places(keys, count, links);
    for (uint32_t at = 2; at <= count; at += matches++->length + 1) {
        match best = {common_length(keys + at - 1, keys + at, count - at), 1};
        int best_gain = (int)best.length * worth;
        bool starts_run =
            at + ONE_PART < count && common_length(keys + at, keys + at + 1, ONE_PART) == ONE_PART;
        uint32_t from = at < count && !starts_run ? links[at] : 0;
        for (int tries = 0; tries < MOST_TRIES && from && at - from <= WINDOW; tries++) {
            match next = {
                common_length(keys + from, keys + at, FX_MIN(count - at, (size_t)ONE_PART)),
                at - from};
            int gain = (int)next.length * worth - 16 * (int)log2_of(WORD * next.distance);
            best = gain > best_gain ? next : best;
            best_gain = FX_MAX(gain, best_gain);
            from = links[from];
        }
        *matches = best;
    }
}

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Huffman's method, with no count taken as less than `floor`. Returns the greatest length. */
static unsigned find_lengths(code *c, uint32_t floor)
{
    uint64_t leaves[SYMBOLS], weights[2 * SYMBOLS];
    size_t parents[2 * SYMBOLS], count = 0;
    for (size_t s = 0; s < SYMBOLS; s++)
        if (c->counts[s])
            leaves[count++] = (uint64_t)FX_MAX(c->counts[s], floor) * SYMBOLS + s;
    for (size_t s = 0; count < 2; s++) /* Readers want a complete code. */
        if (!c->counts[s])
            leaves[count++] = s;
    qsort(leaves, count, sizeof *leaves, compare_numbers);
    for (size_t i = 0; i < count; i++)
        weights[i] = leaves[i] / SYMBOLS;

    size_t root = 2 * count - 2;
    for (size_t leaf = 0, inner = count, node = count; node <= root; node++) {
        weights[node] = 0;
        for (int side = 0; side < 2; side++) {
            bool takes_leaf = leaf < count && (inner == node || weights[leaf] <= weights[inner]);
            size_t child = takes_leaf ? leaf++ : inner++;
            weights[node] += weights[child];
            parents[child] = node;
        }
    }
    unsigned greatest = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t length = 0;
        for (size_t node = i; node != root; node = parents[node])
            length++;
        c->lengths[leaves[i] % SYMBOLS] = length;
        greatest = FX_MAX(greatest, (unsigned)length);
    }
    return greatest;
}

/* The canonical code for its lengths, reversed since it is sent from the top bit down. */
static void assign_bits(code *c)
{
    uint32_t next[17] = {0};
    for (size_t s = 0; s < SYMBOLS; s++)
        next[c->lengths[s] + 1] += c->lengths[s] ? 2 : 0;
    for (size_t length = 2; length < FX_COUNT(next); length++)
        next[length] += 2 * next[length - 1];
    for (size_t s = 0; s < SYMBOLS; s++)
        for (uint32_t bit = 0, bits = next[c->lengths[s]]++; bit < c->lengths[s]; bit++)
            c->bits[s] = (uint16_t)(2U * c->bits[s] + (bits >> bit & 1));
}

static void build_code(code *c, unsigned most_bits)
{
    for (uint32_t floor = 1; find_lengths(c, floor) > most_bits;)
        floor *= 2;
    assign_bits(c);
}

static inline void put_bits(writer *w, uint64_t bits, unsigned count)
{
    w->pending |= bits << w->pending_bits;
    w->pending_bits += count;
    memcpy(w->next, &w->pending, sizeof w->pending);
    w->next += w->pending_bits / 8;
    w->pending >>= w->pending_bits & ~7U;
    w->pending_bits %= 8;
}

static inline void put(writer *w, code *c, unsigned symbol, uint64_t extra, unsigned extra_bits)
{
    if (w->next)
        put_bits(w, c->bits[symbol] | extra << c->lengths[symbol], c->lengths[symbol] + extra_bits);
    else
        c->counts[symbol]++;
}

/* Lengths and distances have a symbol for their size and `kept` bits after the top one. */
static inline void put_number(writer *w, code *c, unsigned first, uint32_t number, unsigned kept)
{
    unsigned extra_bits = log2_of(number >> kept);
    put(w, c, first + (extra_bits << kept) + (number >> extra_bits),
        number & ((1U << extra_bits) - 1), extra_bits);
}

static void put_match(writer *w, match m)
{
    for (uint32_t left = WORD * m.length + TAIL, size; left; left -= size) {
        size = left <= LONGEST ? left : FX_MIN(left - SHORTEST, (uint32_t)LONGEST);
        if (size == LONGEST)
            put(w, &w->symbols, 285, 0, 0);
        else
            put_number(w, &w->symbols, END_OF_BLOCK + 1, size - SHORTEST, 2);
        put_number(w, &w->distances, 0, WORD * m.distance - 1, 1);
    }
}

static void put_keys(writer *w, const fx_key_piece *piece, const match *matches)
{
    for (unsigned byte = 0; piece->count && byte < WORD; byte++)
        put(w, &w->symbols, (piece->tail << 8 | piece->keys[0]) >> 8 * byte & 0xff, 0, 0);
    for (size_t at = 1; at < piece->count; at += matches++->length + 1) {
        put(w, &w->symbols, piece->keys[at], 0, 0);
        put_match(w, *matches);
    }
    put(w, &w->symbols, END_OF_BLOCK, 0, 0);
}

/* Symbols 17 and 18 stand for runs of zeros. */
static void put_lengths(writer *w, code *c, const uint8_t *lengths, size_t count)
{
    for (size_t i = 0, zeros; i < count; i += zeros < 3 ? 1 : zeros) {
        for (zeros = 0; zeros < 138 && i + zeros < count && !lengths[i + zeros];)
            zeros++;
        if (zeros >= 11)
            put(w, c, 18, zeros - 11, 7);
        else if (zeros >= 3)
            put(w, c, 17, zeros - 3, 3);
        else
            put(w, c, lengths[i], 0, 0);
    }
}

static void put_own_codes(writer *w)
{
    enum { SENT = 286 };
    static const uint8_t order[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                    11, 4,  12, 3, 13, 2, 14, 1, 15};
    build_code(&w->symbols, 15);
    build_code(&w->distances, 15);
    uint8_t lengths[SENT + DISTANCES];
    memcpy(lengths, w->symbols.lengths, SENT);
    memcpy(lengths + SENT, w->distances.lengths, DISTANCES);
    code of_lengths = {0};
    put_lengths(&(writer){0}, &of_lengths, lengths, sizeof lengths);
    build_code(&of_lengths, 7);

    put_bits(w, DYNAMIC, 2);
    put_bits(w, SENT - 257, 5);
    put_bits(w, DISTANCES - 1, 5);
    put_bits(w, sizeof order - 4, 4);
    for (size_t i = 0; i < sizeof order; i++)
        put_bits(w, of_lengths.lengths[order[i]], 3);
    put_lengths(w, &of_lengths, lengths, sizeof lengths);
}

static void put_fixed_codes(writer *w)
{
    for (size_t s = 0; s < SYMBOLS; s++)
        w->symbols.lengths[s] = s < 144 || s >= 280 ? 8 : s < 256 ? 9 : 7;
    memset(w->distances.lengths, 5, DISTANCES);
    assign_bits(&w->symbols);
    assign_bits(&w->distances);
    put_bits(w, FIXED, 2);
}

fx_status fx_deflate_keys(const fx_key_piece *piece, fx_buf *out, fx_scratch *scratch,
                          fx_error *err)
{
    enum { MOST_FOR_A_KEY = 8, MOST_FOR_THE_REST = 512 }; /* In bytes. */
    uint32_t *links = fx_scratch_push(scratch, (piece->count + 1) * sizeof *links);
    match *matches = fx_scratch_push(scratch, (piece->count + 1) * sizeof *matches);
    out->size = 0;
    if (!links || !matches || !fx_buf_room(out, MOST_FOR_A_KEY * piece->count + MOST_FOR_THE_REST))
        return fx_out_of_memory(err);
    if (piece->count)
        find_matches(piece->keys, piece->count, links, matches);

    writer w = {0};
    put_keys(&w, piece, matches);
    w.next = out->data;
    put_bits(&w, piece->is_last, 1);
    (piece->count <= FEW_KEYS ? put_fixed_codes : put_own_codes)(&w);
    put_keys(&w, piece, matches);
    if (!piece->is_last) { /* An empty stored block reaches a byte boundary. */
        put_bits(&w, STORED, 3);
        put_bits(&w, 0, -w.pending_bits % 8);
        put_bits(&w, 0xffff0000, 32);
    }
    out->size = (size_t)(w.next - out->data) + (w.pending_bits > 0);
    return FX_OK;
}
