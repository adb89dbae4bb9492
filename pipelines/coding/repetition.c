/* The sample is a few runs of neighbours, and a comb whose teeth are one run's length apart.
 * Whatever the distance between two copies, a tooth falls on the copy of some value in a run. */
#include "pipelines/coding/repetition.h"

#include "core/base/bytes.h"
#include "pipelines/coding/entropy.h"

enum {
    RUNS = 4,
    RUN_LENGTH = 251,        /* A prime, so that the comb does not follow a column of a matrix. */
    LEAST_TEETH_PER_RUN = 8, /* Keeps the sample of a small chunk small. */
    SLOT_BITS = 12,          /* About four slots for each value of the runs. */
    ENOUGH_REPEATS = 3,      /* One or two may be chance. */
};

/* A key is the bytes that start at a value. Inlined, so that their sizes can be constants. */
__attribute__((always_inline)) static inline bool keys_recur(fx_span values, size_t width,
                                                             size_t key_size)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;
    if (values.size < key_size)
        return false;
    size_t keys = (values.size - key_size) / width + 1, repeats = 0;
    size_t teeth_per_run = FX_MAX(keys / RUNS / RUN_LENGTH, (size_t)LEAST_TEETH_PER_RUN);
    uint32_t fingerprints[1 << SLOT_BITS] = {0}; /* Zero in a free slot. */

    for (size_t tooth = 0; tooth * RUN_LENGTH < keys && repeats < ENOUGH_REPEATS; tooth++) {
        bool in_run = tooth % teeth_per_run == 0;
        size_t first = tooth * RUN_LENGTH, end = FX_MIN(first + (in_run ? RUN_LENGTH : 1), keys);
        for (size_t i = first; i < end; i++) {
            uint64_t hash = fx_load(values.data + i * width, key_size) * golden_ratio;
            uint32_t *slot = &fingerprints[hash >> (64 - SLOT_BITS)];
            uint32_t fingerprint = (uint32_t)(hash >> (32 - SLOT_BITS)) | 1;
            repeats += *slot == fingerprint;
            /* Copies are recognised by the keys of runs, so a tooth takes only a free slot. */
            if (in_run || *slot == 0)
                *slot = fingerprint;
        }
    }
    return repeats >= ENOUGH_REPEATS;
}

/* Many a float32 model was trained in 16 bits, and has zeros where float16 has no digits. */
static bool looks_widened(fx_span values)
{
    enum { SPARE_BITS = 13 };
    uint64_t used = 0;
    for (size_t at = 0; at + sizeof(float) <= values.size; at += RUN_LENGTH * sizeof(float))
        used |= fx_load(values.data + at, sizeof(float));
    return used % (1 << SPARE_BITS) == 0;
}

bool fx_looks_repetitive(fx_span values, size_t width)
{
    /* Values of under four bytes recur by chance, so several make up one key. */
    return width == 4 && !looks_widened(values) ? keys_recur(values, 4, 4)
                                                : keys_recur(values, width, 8);
}

static double bits_to_order(size_t count)
{
    return count ? (double)count * fx_exact_log2((double)count) : 0;
}

/* A change costs its sign and its digits, and its length has an entropy. That is taken apart for
 * each exponent, and for whether the value before changed, since whole rows may stay as they were.
 * So many small counts make it err on the low side. */
double fx_bits_of_distance(fx_span values, const uint8_t *base, size_t width)
{
    enum { EXPONENTS = 16, LENGTHS = 16 };
    uint32_t counts[2 * EXPONENTS][LENGTHS] = {0};
    uint64_t used = 0;
    size_t samples = 0, changed = 0, digits = 0;
    for (size_t at = width; at < values.size; at += RUN_LENGTH * width, samples++) {
        uint64_t value = fx_load_value(values.data + at, width),
                 old = fx_load_value(base + at, width);
        uint64_t distance = FX_MAX(value, old) - FX_MIN(value, old);
        size_t length = distance ? 64 - (size_t)__builtin_clzll(distance) : 0;
        size_t exponent = (old << 1 >> (8 * width - 8)) % EXPONENTS;
        bool follows_change = fx_load_value(values.data + at - width, width) !=
                              fx_load_value(base + at - width, width);
        counts[2 * exponent + follows_change][length % LENGTHS]++;
        digits += length;
        used |= distance;
        changed += distance != 0;
    }
    if (!changed)
        return 0;

    /* Low bits that no distance uses are not stored. */
    double bits = (double)(digits - changed * (size_t)__builtin_ctzll(used));
    for (size_t context = 0; context < FX_COUNT(counts); context++) {
        size_t total = 0;
        for (size_t length = 0; length < LENGTHS; length++) {
            total += counts[context][length];
            bits -= bits_to_order(counts[context][length]);
        }
        bits += bits_to_order(total);
    }
    return bits / (double)samples;
}
