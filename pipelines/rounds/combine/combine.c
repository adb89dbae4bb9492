/* Weighted sums, distances and order statistics across sites. */
#include "pipelines/rounds/combine/combine.h"

#include <math.h>

#include "core/base/error.h"
#include "core/model/cast.h"
#include "core/model/distance.h"

/* In whole runs, which the compiler turns into vectors. */
enum { RUN = 16 };

static void add_floats(double *restrict sums, const float *restrict values, double weight,
                       size_t count)
{
    for (; count >= RUN; count -= RUN, sums += RUN, values += RUN)
#pragma GCC unroll 16
        for (size_t i = 0; i < RUN; i++)
            sums[i] += values[i] * weight;
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i] * weight;
}

void fx_combine_add(double *sums, fx_column column, double weight, size_t count)
{
    if (column.dtype == FX_F32) {
        add_floats(sums, column.values, weight, count);
        return;
    }
    double block[FX_BLOCK];
    fx_blocks blocks = fx_blocks_over(column.values, column.dtype, count);
    for (; (count = fx_blocks_next(&blocks, block)); sums += count)
        fx_kernel()->add_scaled(sums, block, weight, count);
}

/* Batcher's merge exchange. A network has no branch that depends on the values, so it sorts a
 * whole row of positions at once. */
static void sort_rows(double *rows, size_t sites, size_t width)
{
    const fx_kernels *kernel = fx_kernel();
    size_t top = 1;
    while (2 * top < sites)
        top *= 2;
    for (size_t bit = top; bit; bit /= 2) {
        for (size_t next = top, wanted = 0, distance = bit; distance;
             distance = next - bit, next /= 2, wanted = bit) {
            for (size_t i = 0; i + distance < sites; i++)
                if ((i & bit) == wanted)
                    kernel->order(rows + i * FX_COMBINE_ROW, rows + (i + distance) * FX_COMBINE_ROW,
                                  width);
        }
    }
}

void fx_combine_middle(double *means, const fx_column *columns, size_t sites, size_t trimmed,
                       size_t count, double *rows)
{
    size_t kept = sites - 2 * trimmed;
    double scale = fx_combine_scale((double)kept);
    for (size_t done = 0; done < count; done += FX_COMBINE_ROW) {
        size_t width = FX_MIN(count - done, (size_t)FX_COMBINE_ROW);
        for (size_t site = 0; site < sites; site++) {
            fx_column column = columns[site];
            fx_cast(rows + site * FX_COMBINE_ROW, FX_F64,
                    (const uint8_t *)column.values + done * fx_dtype_size(column.dtype),
                    column.dtype, width);
        }
        sort_rows(rows, sites, width);
        memset(means + done, 0, width * sizeof *means);
        for (size_t site = trimmed; site < trimmed + kept; site++)
            fx_kernel()->add_scaled(means + done, rows + site * FX_COMBINE_ROW, scale, width);
    }
    fx_combine_divide(means, (double)kept * scale, count);
}

double fx_combine_scale(double total_weight)
{
    return ldexp(1, -ilogb(total_weight) - 1);
}

void fx_combine_divide(double *sums, double divisor, size_t count)
{
    for (; count >= RUN; count -= RUN, sums += RUN)
        for (size_t i = 0; i < RUN; i++)
            sums[i] /= divisor;
    for (size_t i = 0; i < count; i++)
        sums[i] /= divisor;
}
