/* Runs each kernel at every short length and a few long ones, off alignment, on awkward values. */
#include "tests/unit/kernel_check.h"

#include <float.h>
#include <math.h>

#include "core/base/error.h"

enum { SHORT = 140, LONGEST = 1 << 16, ROOM = LONGEST + 40, TABLES = 16 };

static struct {
    uint32_t words[2 * ROOM];
    uint16_t halves[ROOM];
    uint8_t tokens[ROOM], contexts[ROOM];
    int32_t indices[ROOM];
    float any_floats[ROOM], floats[ROOM];
    double any_doubles[ROOM], doubles[2 * ROOM];
} in;

/* Compared with its spare room, which catches a write past the end. */
typedef struct {
    union {
        uint8_t bytes[8 * ROOM];
        uint16_t halves[ROOM];
        int32_t indices[ROOM];
        float floats[ROOM];
        double doubles[ROOM];
    } a, b;
} output;

static void make_inputs(void)
{
    static const float edges[] = {0.0F,       -0.0F,      INFINITY,  -INFINITY, NAN,
                                  FLT_MAX,    FLT_MIN,    0x1p-149F, 65504.0F,  65520.0F,
                                  0x1p-25F,   0x1.8p-24F, 0x1.01p0F, 0x1.03p0F, 0x1.002p0F,
                                  0x1.006p0F, 0.125F,     -0.375F};
    for (size_t i = 0; i < FX_COUNT(in.words); i++) {
        in.words[i] = fx_random_at(1, i);
        in.doubles[i] = i % 7   ? ldexp((int32_t)in.words[i], (int)(i % 23) - 45)
                        : i % 2 ? 0.0
                                : -0.0;
    }
    for (size_t i = 0; i < ROOM; i++) {
        in.halves[i] = (uint16_t)(i * 40503); /* Odd, so every pattern comes up. */
        in.floats[i] = (float)in.doubles[i];
        in.any_floats[i] = i % 3 == 0   ? in.floats[i]
                           : i % 3 == 1 ? fx_float_from_bits(in.words[i])
                                        : edges[i / 3 % FX_COUNT(edges)];
        in.any_doubles[i] =
            i % 2 ? in.doubles[i] : fx_double_from_bits(fx_load(in.words + 2 * i, sizeof(double)));
    }
}

static void planes(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    size_t width = (size_t)1 << variant % 4;
    bool rotate = variant >= 4 && width > 1;
    const uint8_t *bytes = (const uint8_t *)in.words + 1, *sources[8];
    for (size_t i = 0; i < width; i++)
        sources[i] = bytes + i * length;
    k->split_planes(out->a.bytes + 1, length + 1, bytes, length, width, rotate);
    k->join_planes(out->b.bytes + 1, sources, length, width, rotate);
}

static fx_grid grid_for(unsigned variant)
{
    float step = variant & 1 ? 0.25F : 1.7e-4F;
    bool shaped = variant % 3 == 1;
    return (fx_grid){
        .step = step,
        .limit = step * FX_INDEX_LIMIT / 2,
        .centre = variant & 2 ? -77 : 0,
        .dithered = variant & 4,
        .dither_key = 0xfeedU,
        .dead_zone = shaped ? 0.1F : 0,
        .pulls = {shaped ? 0.125F : 0, shaped ? -0.03F : 0},
    };
}

static void quantize(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    fx_grid grid = grid_for(variant);
    k->quantize(&grid, in.any_floats + 1, 5, length, out->a.indices + 1, out->b.bytes + 1);
}

static void dequantize(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    fx_grid grid = grid_for(variant);
    k->dequantize(&grid, (const int32_t *)in.words + 1, 5, length, out->a.floats + 1);
    for (size_t i = 0; i < length; i++)
        in.indices[i] = (int32_t)(in.words[i] % 7) - 3;
    k->dequantize(&grid, in.indices, 5, length, out->b.floats + 1);
}

static void trellis(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    fx_grid grid = grid_for(variant);
    size_t lanes = variant % 3 ? FX_FEWEST_TRELLISES : FX_MOST_TRELLISES;
    size_t count = length / 2 - length / 2 % lanes;
    uint32_t prices[2 * TABLES * FX_PRICED_MAGNITUDES];
    int32_t states[FX_MOST_TRELLISES] = {0};
    for (size_t i = 0; i < FX_COUNT(prices); i++)
        prices[i] = fx_random_at(variant, i) >> (32 - 3 * FX_PRICE_BITS);
    for (size_t i = 0; i < count; i++)
        in.contexts[i] = in.words[i] % TABLES;
    k->trellis_search(&grid, lanes, prices,
                      (fx_trellis_run){in.any_floats + 1, variant % 2 ? in.contexts : NULL, count,
                                       out->a.indices, out->b.bytes, out->b.bytes + count});
    k->trellis_levels(states, lanes, out->a.indices, count, out->a.indices + count);
}

static void changes(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    const float *values = variant % 2 ? in.any_floats : in.floats;
    uint32_t peaks[] = {k->peak(values + variant, length),
                        k->subtract(out->a.floats + 3, values + variant, in.floats + 9, length),
                        k->subtract(out->a.floats + 3, in.floats + 1, in.floats + variant, length)};
    memcpy(out->a.bytes, peaks, sizeof peaks);
    k->add_changes(out->b.floats + 1, in.any_floats + 1, values + variant,
                   variant < 4 ? FLT_MAX : 1, length);
}

static void lines(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    const float *values = (variant % 2 ? in.any_floats : in.floats) + 1;
    float centre = (float)(variant & 2);
    memset(out->a.floats, 0, (length + 1) * sizeof(float));
    memset(out->b.doubles, 0, (length + 1) * sizeof(double));
    out->a.floats[0] = k->sum_magnitudes(values, centre, length);
    k->add_magnitudes(out->a.floats + 1, values, centre, 0.3F, length);
    out->b.doubles[0] = k->add_squares(out->b.doubles + 1, values, length);
}

static void casts(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    if (variant < 2) {
        (variant ? k->f16_to_f32 : k->bf16_to_f32)(out->a.floats + 1, in.halves + 1, length);
        (variant ? k->f32_to_f16 : k->f32_to_bf16)(out->b.halves + 1, in.any_floats + 1, length);
        fx_float8 type = variant ? (fx_float8){2, 15, 0x7b, 0x7f} : (fx_float8){3, 8, 0x7f, 0x80};
        k->f32_to_f8((uint8_t *)(out->b.halves + 1 + length), type, in.any_floats + 1, length);
    } else {
        k->f32_to_f64(out->a.doubles + 1, in.any_floats + 1, length);
        k->f64_to_f32(out->b.floats + 1, in.any_doubles + 1, length);
    }
}

static void hadamard(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    memcpy(out->a.floats + 1, in.floats, length * sizeof(float));
    k->scale_with_signs(out->a.floats + 1, in.words + 1, variant * 31 / 7, 0.3F, length);
    if (length >= 8)
        k->hadamard(out->a.floats + 1, (size_t)1 << ilogb((double)length));
}

static void statistics(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    size_t whole = length - length % FX_LANES;
    fx_pair_sums sums = k->compare(in.doubles + 1, in.doubles + 1 + variant, whole);
    fx_moments moments = k->moments(in.doubles + variant, in.doubles[variant], whole);
    memcpy(out->a.bytes, &sums, sizeof sums);
    memcpy(out->a.bytes + sizeof sums, &moments, sizeof moments);
}

static void finiteness(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    static const double odd_ones[] = {DBL_MAX, NAN, INFINITY, -INFINITY};
    double *values = out->b.doubles + 1;
    memcpy(values, in.doubles, length * sizeof *values);
    values[length - FX_MIN(length, (size_t)variant)] = odd_ones[length / 4 % 4];
    out->a.bytes[0] = k->all_finite(values, length);
    out->a.bytes[1] =
        isfinite(k->compare(values, values, length - length % FX_LANES).error_squares) != 0;
}

static void sums_and_order(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    memcpy(out->a.doubles + 1, in.doubles, length * sizeof(double));
    memcpy(out->b.doubles + 1, in.doubles + variant, length * sizeof(double));
    k->order(out->a.doubles + 1, out->b.doubles + 1, length);
    k->add_scaled(out->a.doubles + 1, in.doubles + 9, variant / 3.0, length);
}

static void tiles(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    bool wide = variant & 1, transposed = variant & 2;
    size_t width = wide ? sizeof(double) : sizeof(float), step = FX_TILE_BYTES / width + 1;
    size_t depth = length % 300;
    const uint8_t *values = wide ? (const void *)in.doubles : (const void *)in.floats;
    fx_tile tile = {.a = values + width,
                    .b = values + 9 * width,
                    .c = out->a.bytes + width,
                    .a_row_step = transposed ? 1 : depth,
                    .a_column_step = transposed ? FX_TILE_ROWS : 1,
                    .b_row_step = step,
                    .c_row_step = step,
                    .depth = depth,
                    .adds = variant & 4};
    memcpy(tile.c, values, FX_TILE_ROWS * step * width);
    (wide ? k->multiply_doubles : k->multiply_floats)(&tile);

    memcpy(out->b.doubles, in.doubles, length * sizeof(double));
    k->turn(out->b.doubles, out->b.doubles + length / 2, 0.6, variant / 7.0, length / 2);
}

/* Frequencies from 1 to nearly all, and different in each table. */
static void make_table(unsigned table, unsigned used, uint32_t *ranges, uint32_t *slots)
{
    for (unsigned t = used, start = 0, frequency; t--; start += frequency) {
        frequency = t ? 1 + (t * t + table * t) % (13 + table) : FX_RANS_SLOTS - start;
        ranges[t] = fx_rans_range(start, frequency);
        for (unsigned offset = 0; offset < frequency; offset++)
            slots[start + offset] = fx_rans_slot(t, offset, frequency);
    }
}

/* As indices, magnitudes of every width. */
static void make_symbols(size_t length, bool with_indices)
{
    for (size_t i = 0; i < length; i++) {
        in.contexts[i] = (uint8_t)(in.words[i + 2] % TABLES);
        uint32_t shift = i / 64 % 2 ? 28 : 9 + in.words[i] % 23;
        int32_t magnitude = (int32_t)(in.words[i + 1] >> shift);
        in.indices[i] = i % 97 == 5 ? FX_ESCAPE : in.words[i] >> 31 ? -magnitude : magnitude;
        in.tokens[i] = with_indices ? fx_token_of(in.indices[i]) : (uint8_t)magnitude;
    }
}

static void round_trip(const fx_kernels *k, output *out, size_t length, unsigned variant,
                       const uint8_t *contexts)
{
    static const size_t lanes[] = {1, 4, 8, 32};
    static uint32_t ranges[TABLES * FX_TOKEN_COUNT], slots[TABLES * FX_RANS_SLOTS];
    bool with_indices = variant >= 4;
    make_symbols(length, with_indices);
    for (size_t t = 0; t < (contexts ? TABLES : 1); t++)
        make_table((unsigned)t, with_indices ? FX_INDEX_TOKENS : FX_TOKEN_COUNT,
                   ranges + t * FX_TOKEN_COUNT, slots + t * FX_RANS_SLOTS);

    fx_rans coder = {.lanes = FX_MAX(lanes[variant % 4], contexts ? 1U : 2U)};
    for (size_t lane = 0; lane < coder.lanes; lane++)
        coder.states[lane] = FX_RANS_LOWEST;
    uint8_t *end = out->a.bytes + FX_RANS_SLACK + 2 * length * FX_RANS_STEPS;
    uint8_t *first = k->rans_encode(&coder, ranges, contexts, in.tokens,
                                    with_indices ? in.indices : NULL, length, end);
    memset(first - FX_RANS_SLACK, 0, FX_RANS_SLACK);
    memcpy(end, coder.states, sizeof coder.states);

    fx_cursor words = {first, (size_t)(end - first), false};
    k->rans_decode(&coder, slots, contexts, &words, with_indices ? NULL : out->b.bytes,
                   with_indices ? out->b.indices : NULL, length);
    bool restored = with_indices ? memcmp(out->b.indices, in.indices, length * sizeof(int32_t)) == 0
                                 : memcmp(out->b.bytes, in.tokens, length) == 0;
    if (!restored || !fx_cursor_done(&words))
        out->a.bytes[0] = k == &fx_kernels_portable ? 1 : 2;
}

static void rans(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    round_trip(k, out, length, variant, NULL);
}

static void rans_by_context(const fx_kernels *k, output *out, size_t length, unsigned variant)
{
    round_trip(k, out, length, variant, in.contexts);
}

typedef struct {
    const char *name;
    void (*run)(const fx_kernels *k, output *out, size_t length, unsigned variant);
} trial;

static bool agrees(const trial *t, const fx_kernels *table, size_t length, uint64_t *digest)
{
    static output want, got;
    size_t size = 8 * (length + 40);
    for (unsigned variant = 0; variant < 8; variant++) {
        for (output *out = &want; out; out = out == &want ? &got : NULL) {
            memset(out->a.bytes, 0xa5, size);
            memset(out->b.bytes, 0xa5, size);
            t->run(out == &want ? &fx_kernels_portable : table, out, length, variant);
        }
        for (size_t i = 0; i < size; i++) {
            if (got.a.bytes[i] != want.a.bytes[i] || got.b.bytes[i] != want.b.bytes[i])
                return false;
            *digest = (*digest * 31 + got.a.bytes[i]) * 31 + got.b.bytes[i];
        }
    }
    return true;
}

/* Past the short ones: each power of two, and the length just under it. */
static size_t next_length(size_t length)
{
    return length < SHORT || length % 2 ? length + 1 : ((size_t)2 << ilogb((double)length)) - 1;
}

kernel_verdict check_kernels(const fx_kernels *table)
{
    static const trial trials[] = {{"planes", planes},
                                   {"quantize", quantize},
                                   {"trellis", trellis},
                                   {"dequantize", dequantize},
                                   {"changes", changes},
                                   {"lines", lines},
                                   {"casts", casts},
                                   {"hadamard", hadamard},
                                   {"statistics", statistics},
                                   {"finiteness", finiteness},
                                   {"sums and order", sums_and_order},
                                   {"tiles", tiles},
                                   {"rans", rans},
                                   {"rans by context", rans_by_context}};
    kernel_verdict verdict = {0};
    make_inputs();
    for (const trial *t = trials; t < trials + FX_COUNT(trials); t++) {
        for (size_t length = 0; length <= LONGEST; length = next_length(length)) {
            if (!agrees(t, table, length, &verdict.digest))
                return (kernel_verdict){t->name, length, 0};
        }
    }
    return verdict;
}
