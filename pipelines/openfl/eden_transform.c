/* Encodes and decodes one slice of EDEN. */
#include "pipelines/openfl/eden_transform.h"

#include <math.h>

#include "core/base/error.h"
#include "core/kernels/kernels.h"

enum { ROTATIONS = 2, MAX_LEVELS = 1 << FX_EDEN_MAX_BITS, GROUP = 8 };

#define LOW_BIT_OF_EACH_BYTE 0x0101010101010101U

/* OpenFL's generator, to the bit. Its one addition is not reduced, so the shift sees 33 bits. */
static uint32_t sign_word(uint32_t mixed_seed, uint32_t position)
{
    uint32_t r = position + mixed_seed;
    r = 1103515245 * r + 12345 + mixed_seed;
    r = 1140671485 * r + 12820163 + mixed_seed;
    uint64_t wide = (uint64_t)r + 2654435769;
    r = (uint32_t)(wide ^ wide >> 16) * 2246822507U;
    r = (r ^ r >> 13) * 3266489909U;
    return r ^ r >> 16;
}

/* Multiplies by random signs, and by `factor`. A word has a sign for each eighth of the slice. */
static void flip_signs(float *values, size_t length, uint32_t seed, float factor)
{
    enum { BATCH = 256 };
    uint32_t mixed_seed = (seed * 1664525 + 1013904223) * 8121 + 28411, words[BATCH];
    size_t eighth = length / 8, batch = FX_MIN(eighth, (size_t)BATCH);
    for (size_t first = 0; first < eighth; first += batch) {
        for (size_t j = 0; j < batch; j++)
            words[j] = sign_word(mixed_seed, (uint32_t)(first + j));
        for (unsigned part = 0; part < 8; part++)
            fx_kernel()->scale_with_signs(values + part * eighth + first, words, 4 * part + 3,
                                          factor, batch);
    }
}

/* Both halves, ascending. */
static size_t load_levels(float *levels, unsigned bits)
{
    size_t half = (size_t)1 << (bits - 1);
    for (size_t i = 0; i < half; i++) {
        levels[half + i] = fx_eden_centroids[half - 1 + i];
        levels[half - 1 - i] = -levels[half + i];
    }
    return 2 * half;
}

/* Cells are narrower than the closest two levels, so a look-up and a comparison find one. */
enum { CELLS = 1024, CELLS_PER_UNIT = 100 };

typedef struct {
    float levels[MAX_LEVELS], upper_bound[MAX_LEVELS];
    uint8_t lowest_in_cell[CELLS];
} quantizer;

static int cell_of(float value)
{
    int cell = (int)(value * CELLS_PER_UNIT + CELLS / 2.0F);
    return FX_MAX(0, FX_MIN(cell, CELLS - 1));
}

static void prepare_quantizer(quantizer *q, unsigned bits)
{
    *q = (quantizer){0};
    size_t count = load_levels(q->levels, bits), level = 0;
    for (size_t i = 0; i < count; i++)
        q->upper_bound[i] = i + 1 < count ? (q->levels[i] + q->levels[i + 1]) / 2 : INFINITY;
    for (int cell = 0; cell < CELLS; cell++) {
        while (level + 1 < count && cell_of(q->upper_bound[level]) < cell)
            level++;
        q->lowest_in_cell[cell] = (uint8_t)level;
    }
}

/* Returns the dot product of the values and their levels. */
static double quantize(const float *values, size_t first, size_t length,
                       const fx_eden_planes *planes)
{
    quantizer q;
    prepare_quantizer(&q, planes->bits);
    double product = 0;
    for (size_t i = 0; i < length; i += GROUP) {
        uint64_t indices = 0;
        float group_product = 0;
        for (size_t j = 0; j < GROUP; j++) {
            uint64_t level = q.lowest_in_cell[cell_of(values[i + j])];
            level += values[i + j] > q.upper_bound[level];
            group_product += values[i + j] * q.levels[level];
            indices |= level << 8 * j;
        }
        product += group_product;
        /* The multiplication gathers one bit from each byte into the top byte. */
        for (unsigned bit = 0; bit < planes->bits; bit++)
            planes->bytes[bit * planes->plane_size + (first + i) / GROUP] =
                (uint8_t)((indices >> bit & LOW_BIT_OF_EACH_BYTE) * 0x0102040810204080U >> 56);
    }
    return product;
}

float fx_eden_encode(float *values, size_t first, size_t length, uint32_t seed,
                     const fx_eden_planes *planes)
{
    fx_lanes squares = {0};
    for (size_t i = 0; i < length; i++)
        squares.of[i % FX_LANES] += (double)values[i] * values[i];
    /* A rotation keeps the norm, so scaling to unit variance can come first. Then nothing
     * overflows. */
    double deviation = sqrt(fx_lanes_sum(squares) / (double)length), root = sqrt((double)length);
    if (deviation < 0x1p-127)
        return 0;
    for (uint32_t turn = 0; turn < ROTATIONS; turn++) {
        flip_signs(values, length, seed + turn, (float)(1 / root / (turn ? 1 : deviation)));
        fx_kernel()->hadamard(values, length);
    }
    return (float)(deviation * (double)length / quantize(values, first, length, planes));
}

void fx_eden_decode(float *values, size_t first, size_t length, uint32_t seed, float scale,
                    const fx_eden_planes *planes)
{
    float levels[MAX_LEVELS] = {0};
    load_levels(levels, planes->bits);
    for (size_t i = 0; i < length; i += GROUP) {
        uint64_t indices = 0;
        for (unsigned bit = 0; bit < planes->bits; bit++) {
            /* Copies the byte to all eight, keeps bit j in byte j, and carries it to that byte's
             * top. */
            uint64_t spread = planes->bytes[bit * planes->plane_size + (first + i) / GROUP] *
                                  LOW_BIT_OF_EACH_BYTE &
                              0x8040201008040201U;
            indices |= ((spread + 0x7f * LOW_BIT_OF_EACH_BYTE) >> 7 & LOW_BIT_OF_EACH_BYTE) << bit;
        }
        for (size_t j = 0; j < GROUP; j++)
            values[i + j] = levels[indices >> 8 * j & 0xff];
    }
    for (uint32_t turn = ROTATIONS; turn--;) {
        fx_kernel()->hadamard(values, length);
        flip_signs(values, length, seed + turn, (float)((turn ? 1 : scale) / sqrt((double)length)));
    }
}
