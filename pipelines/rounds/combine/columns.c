/* Reads the sites' chunks for a method. */
#include "pipelines/rounds/combine/columns.h"

#include <inttypes.h>
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"

/* From here on a double, in which the average is taken, skips integers. */
static const double least_inexact_integer = 0x1p53;

static size_t aligned(size_t size)
{
    enum { CACHE_LINE = 64 };
    return size + -size % CACHE_LINE;
}

static fx_dtype dtype_at(const fx_columns *c, size_t site)
{
    return fx_real_dtype(c->readers[site]->tensor->dtype);
}

static bool is_clipped(const fx_columns *c, size_t site)
{
    return c->scales && c->scales[site] < 1;
}

size_t fx_columns_size(const fx_columns *c, size_t site, size_t count)
{
    return aligned(count *
                   (is_clipped(c, site) ? sizeof(double) : fx_dtype_size(dtype_at(c, site))));
}

/* A sequential reader gives each chunk only once. */
static bool is_kept(const fx_columns *c, size_t site)
{
    return c->keeps_all || c->readers[site]->sequential;
}

static size_t size_of_all(const fx_columns *c, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < c->of->count; i++)
        size += fx_columns_size(c, i, count);
    return size;
}

/* The chunks and the slab share one buffer, since the scratch keeps each at its greatest size. */
fx_status fx_columns_open(fx_columns *c, fx_error *err)
{
    size_t sites = c->of->count, widest = aligned(c->count * sizeof(double));
    c->keeps_all = size_of_all(c, c->count) <= c->room;
    c->slice = c->count;
    while (c->wants_slab && c->slice > FX_COMBINE_ROW && size_of_all(c, c->slice) > c->room)
        c->slice = (c->slice + 1) / 2;
    size_t needed = 0, in_slab = c->wants_slab ? c->slice : 0;
    for (size_t i = 0; i < sites; i++)
        needed += fx_columns_size(c, i, is_kept(c, i) ? c->count : in_slab);

    uint8_t *memory = fx_scratch_push(c->scratch, needed + 3 * widest);
    c->kept = fx_scratch_push(c->scratch, sites * (sizeof *c->kept + sizeof *c->was_read));
    if (!memory || !c->kept)
        return fx_out_of_memory(err);
    c->was_read = memset(c->kept + sites, 0, sites * sizeof *c->was_read);
    for (size_t i = 0; i < sites; i++) {
        c->kept[i] = is_kept(c, i) ? memory : NULL;
        memory += is_kept(c, i) ? fx_columns_size(c, i, c->count) : 0;
    }
    c->spare = memory;
    c->unclipped = memory + widest;
    c->first = memory + 2 * widest;
    c->slab = memory + 3 * widest;
    return FX_OK;
}

static bool has_average(long double value, fx_dtype dtype)
{
    return fx_dtype_is_float(dtype) ? isfinite(value) : fabsl(value) < least_inexact_integer;
}

/* In whole runs, which the compiler turns into vectors. */
static bool floats_are_finite(const uint32_t *bits, size_t count)
{
    enum { RUN = 16, EXPONENT = 0x7f800000, ONE_MORE = 0x800000 };
    uint32_t lanes[RUN] = {0}, carries = 0;
    size_t done = 0;
    for (; done + RUN <= count; done += RUN)
#pragma GCC unroll 16
        for (size_t i = 0; i < RUN; i++)
            lanes[i] |= (bits[done + i] & EXPONENT) + ONE_MORE;
    for (size_t i = 0; i < RUN; i++)
        carries |= lanes[i];
    for (; done < count; done++)
        carries |= (bits[done] & EXPONENT) + ONE_MORE;
    return carries <= INT32_MAX;
}

static bool all_have_averages(const void *values, fx_dtype dtype, size_t count)
{
    if (dtype == FX_F32)
        return floats_are_finite(values, count);
    double block[FX_BLOCK];
    for (fx_blocks blocks = fx_blocks_over(values, dtype, count);
         (count = fx_blocks_next(&blocks, block));) {
        if (!fx_kernel()->all_finite(block, count))
            return false;
        for (size_t i = 0; !fx_dtype_is_float(dtype) && i < count; i++)
            if (fabs(block[i]) >= least_inexact_integer)
                return false;
    }
    return true;
}

static fx_status refuse_value(const fx_columns *c, size_t site, size_t index, long double value,
                              fx_error *err)
{
    const fx_reader *reader = c->readers[site];
    if (isfinite(value))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 FX_HINT("leave that tensor out with %s", fx_option("exclude")),
                                 "'%s': tensor '%s' has an integer of 2^53 or more that differs "
                                 "between the sites, and cannot be averaged exactly",
                                 reader->model->path, reader->tensor->name);
    if (c->of->met_not_finite)
        *c->of->met_not_finite = true;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "that site's training may have diverged; aggregate without it",
                             "'%s': value %" PRIu64 " of tensor '%s' is %s", reader->model->path,
                             c->chunk * FX_CHUNK_VALUES + index, reader->tensor->name,
                             isnan(value) ? "NaN" : "infinite, and not the same at every site");
}

/* Zeroes the values that have no average, after checking that the first site has the same. */
static fx_status set_aside(fx_columns *c, size_t site, uint8_t *values, fx_error *err)
{
    fx_dtype dtype = dtype_at(c, site), first_dtype = dtype_at(c, 0);
    size_t width = fx_dtype_size(dtype);
    if (site == 0) {
        memcpy(c->first, values, c->count * width);
        c->has_first = true;
    }
    for (size_t i = 0; i < c->count; i++) {
        long double value = fx_value_at(values, dtype, i),
                    first = c->has_first ? fx_value_at(c->first, first_dtype, i) : 0;
        bool is_apart = !has_average(value, dtype),
             first_is_apart = !has_average(first, first_dtype);
        if (is_apart && !(first_is_apart && value == first))
            return refuse_value(c, site, i, value, err);
        if (first_is_apart && !is_apart)
            return refuse_value(c, 0, i, first, err);
        if (is_apart)
            memset(values + i * width, 0, width);
    }
    return FX_OK;
}

static fx_status load(fx_columns *c, size_t site, void *to, fx_error *err)
{
    void *values = is_clipped(c, site) ? c->unclipped : to;
    FX_TRY(fx_reader_read(c->readers[site], c->chunk, values, c->scratch, err));
    if (c->has_first ||
        (!c->was_read[site] && !all_have_averages(values, dtype_at(c, site), c->count)))
        FX_TRY(set_aside(c, site, values, err));
    if (!is_clipped(c, site))
        return FX_OK;
    double *clipped = to;
    fx_cast(clipped, FX_F64, values, dtype_at(c, site), c->count);
    for (size_t i = 0; i < c->count; i++)
        clipped[i] = c->base[i] + (clipped[i] - c->base[i]) * c->scales[site];
    return FX_OK;
}

fx_status fx_columns_get(fx_columns *c, size_t site, fx_column *column, fx_error *err)
{
    void *values = c->kept[site] ? c->kept[site] : c->spare;
    if (!c->kept[site] || !c->was_read[site])
        FX_TRY(load(c, site, values, err));
    c->was_read[site] = true;
    *column = (fx_column){values, is_clipped(c, site) ? FX_F64 : dtype_at(c, site)};
    return FX_OK;
}

/* Keeps, and counts, those of the ascending `places` where the column has the agreed value. */
static size_t keep_equal(uint32_t *places, size_t left, const double *agreed, fx_column column,
                         size_t count)
{
    size_t kept = 0;
    for (size_t next = 0; next < left;) {
        double block[FX_BLOCK];
        size_t first = places[next], end = FX_MIN(first + FX_BLOCK, count);
        fx_cast(block, FX_F64, (const uint8_t *)column.values + first * fx_dtype_size(column.dtype),
                column.dtype, end - first);
        for (; next < left && places[next] < end; next++)
            if (block[places[next] - first] == agreed[places[next]])
                places[kept++] = places[next];
    }
    return kept;
}

/* A narrower type rounds a mean of equal values back to that value. A double may not. */
static fx_status restore_equal_doubles(fx_columns *c, double *values, fx_error *err)
{
    double *agreed = fx_scratch_push(c->scratch, c->count * sizeof *agreed);
    uint32_t *places = fx_scratch_push(c->scratch, c->count * sizeof *places);
    if (!agreed || !places)
        return fx_out_of_memory(err);
    fx_column column;
    FX_TRY(fx_columns_get(c, 0, &column, err));
    fx_cast(agreed, FX_F64, column.values, column.dtype, c->count);
    size_t left = c->count;
    for (uint32_t i = 0; i < left; i++)
        places[i] = i;
    for (size_t site = 1; left && site < c->of->count; site++) {
        FX_TRY(fx_columns_get(c, site, &column, err));
        left = keep_equal(places, left, agreed, column, c->count);
    }
    for (size_t i = 0; i < left; i++)
        values[places[i]] = agreed[places[i]];
    return FX_OK;
}

fx_status fx_columns_finish(fx_columns *c, const double *result, void *values, fx_dtype dtype,
                            fx_error *err)
{
    fx_cast(values, dtype, result, FX_F64, c->count); /* It lies among the sites' values. */
    if (dtype == FX_F64 && !c->is_whole)
        FX_TRY(restore_equal_doubles(c, values, err));
    fx_dtype first_dtype = dtype_at(c, 0);
    for (size_t i = 0; c->has_first && i < c->count; i++) {
        long double first = fx_value_at(c->first, first_dtype, i);
        if (!has_average(first, first_dtype) &&
            !fx_cast((uint8_t *)values + i * fx_dtype_size(dtype), dtype,
                     c->first + i * fx_dtype_size(first_dtype), first_dtype, 1))
            return refuse_value(c, 0, i, first, err);
    }
    return FX_OK;
}
