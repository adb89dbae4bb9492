/* The kernels of core/matrix/, in the compiler's vectors. Each version of the kernels includes
 * this as it does trellis.h, whose width and target it shares. */
#ifndef FX_CORE_KERNELS_TILE_H
#define FX_CORE_KERNELS_TILE_H

#include "core/kernels/trellis.h"

typedef double doubles __attribute__((vector_size(sizeof(floats))));

enum { TILE_VECTORS = FX_TILE_BYTES / sizeof(floats), DOUBLES = sizeof(doubles) / sizeof(double) };

/* a * b + sum, rounded once. A version may define both in a quicker way. */
#ifndef fuse_floats
VECTOR_FUNCTION floats fuse_floats(float a, floats b, floats sum)
{
    for (int lane = 0; lane < TRELLIS_WIDTH; lane++)
        sum[lane] = fmaf(a, b[lane], sum[lane]);
    return sum;
}

VECTOR_FUNCTION doubles fuse_doubles(double a, doubles b, doubles sum)
{
    for (int lane = 0; lane < DOUBLES; lane++)
        sum[lane] = fma(a, b[lane], sum[lane]);
    return sum;
}
#endif

/* Unrolled, so that the whole tile stays in registers. */
#define EACH_SUM(row, v)                                                        \
    _Pragma("GCC unroll 8") for (size_t row = 0; (row) < FX_TILE_ROWS; (row)++) \
        _Pragma("GCC unroll 8") for (size_t v = 0; (v) < TILE_VECTORS; (v)++)

#define DEFINE_MULTIPLY(type)                                                                     \
    TRELLIS_TARGET static void multiply_##type##s(const fx_tile *tile)                            \
    {                                                                                             \
        typedef type##s unaligned __attribute__((aligned(sizeof(type)), may_alias));              \
        const fx_tile t = *tile;                                                                  \
        const type *a = t.a, *b = t.b;                                                            \
        type##s sums[FX_TILE_ROWS][TILE_VECTORS];                                                 \
        EACH_SUM (row, v)                                                                         \
            sums[row][v] = t.adds ? (type##s)((unaligned *)((type *)t.c + row * t.c_row_step))[v] \
                                  : (type##s){0};                                                 \
        for (size_t k = 0; k < t.depth; k++) {                                                    \
            EACH_SUM (row, v)                                                                     \
                sums[row][v] =                                                                    \
                    fuse_##type##s(a[row * t.a_row_step + k * t.a_column_step],                   \
                                   ((const unaligned *)(b + k * t.b_row_step))[v], sums[row][v]); \
        }                                                                                         \
        EACH_SUM (row, v)                                                                         \
            ((unaligned *)((type *)t.c + row * t.c_row_step))[v] = sums[row][v];                  \
    }

DEFINE_MULTIPLY(float)
DEFINE_MULTIPLY(double)

TRELLIS_TARGET static void turn(double *x, double *y, double cosine, double sine, size_t count)
{
    typedef doubles unaligned __attribute__((aligned(sizeof(double)), may_alias));
    size_t i = 0;
    for (; i + DOUBLES <= count; i += DOUBLES) {
        doubles a = *(unaligned *)(x + i), b = *(unaligned *)(y + i);
        *(unaligned *)(x + i) = cosine * a + sine * b;
        *(unaligned *)(y + i) = cosine * b - sine * a;
    }
    for (; i < count; i++) {
        double a = x[i], b = y[i];
        x[i] = cosine * a + sine * b;
        y[i] = cosine * b - sine * a;
    }
}

#endif
