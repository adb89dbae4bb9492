/* Reads and checks a chunk from every site. combine.c has the arithmetic. */
#include "core/aggregate/sites.h"

#include <inttypes.h>
#include <math.h>

#include "core/aggregate/combine.h"
#include "core/kernels/kernels.h"
#include "core/model/cast.h"

static fx_status refuse_value(const fx_reader *site, uint64_t position, double value, fx_error *err)
{
    if (isfinite(value))
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the sites' models without that tensor",
                                 "'%s': tensor '%s' has an integer of 2^53 or more, which cannot "
                                 "be averaged exactly",
                                 site->model->path, site->tensor->name);
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "that site's training may have diverged; aggregate without it",
                             "'%s': value %" PRIu64 " of tensor '%s' is %s", site->model->path,
                             position, site->tensor->name, isnan(value) ? "NaN" : "infinite");
}

static fx_status read_column(fx_reader *site, uint64_t chunk, void *values, fx_column *column,
                             fx_scratch *scratch, fx_error *err)
{
    FX_TRY(fx_reader_read(site, chunk, values, scratch, err));
    fx_blocks blocks =
        fx_blocks_over(values, site->tensor->dtype, fx_chunk_values(site->tensor, chunk));
    *column = (fx_column){values, blocks.dtype};

    bool is_float = fx_dtype_is_float(blocks.dtype);
    double block[FX_BLOCK], limit = is_float ? INFINITY : 0x1p53;
    uint64_t position = chunk * FX_CHUNK_VALUES;
    for (size_t count; (count = fx_blocks_next(&blocks, block)); position += count)
        if (!is_float || !fx_kernel()->all_finite(block, count))
            for (size_t i = 0; i < count; i++)
                if (!(fabs(block[i]) < limit))
                    return refuse_value(site, position + i, block[i], err);
    return FX_OK;
}

/* Rounded up, to keep what follows it aligned. */
static size_t column_size(const fx_reader *site, uint64_t chunk)
{
    return (fx_chunk_size(site->tensor, chunk) + 63) & ~(size_t)63;
}

static fx_status read_all(const fx_sites *sites, fx_column **columns, fx_error *err)
{
    size_t room = 0;
    for (size_t i = 0; i < sites->of->count; i++)
        room += column_size(sites->readers[i], sites->chunk);
    uint8_t *values = fx_scratch_push(sites->scratch, room);
    *columns = fx_scratch_push(sites->scratch, sites->of->count * sizeof **columns);
    if (!values || !*columns)
        return fx_out_of_memory(err);

    for (size_t i = 0; i < sites->of->count; i++) {
        fx_reader *site = sites->readers[i];
        FX_TRY(read_column(site, sites->chunk, values, *columns + i, sites->scratch, err));
        values += column_size(site, sites->chunk);
    }
    return FX_OK;
}

static double total_weight(const fx_sites *sites, const double *weights)
{
    double total = 0;
    for (size_t i = 0; i < sites->of->count; i++)
        total += weights[i];
    return total;
}

fx_status fx_sites_average(const fx_sites *sites, const double *weights, double *result,
                           fx_error *err)
{
    size_t room = 0;
    for (size_t i = 0; i < sites->of->count; i++)
        room = FX_MAX(room, column_size(sites->readers[i], sites->chunk));
    void *values = fx_scratch_push(sites->scratch, room);
    if (!values)
        return fx_out_of_memory(err);

    double total = total_weight(sites, weights), scale = fx_combine_scale(total);
    memset(result, 0, sites->count * sizeof *result);
    for (size_t i = 0; i < sites->of->count; i++) {
        fx_column column;
        FX_TRY(read_column(sites->readers[i], sites->chunk, values, &column, sites->scratch, err));
        fx_combine_add(result, column, weights[i] * scale, sites->count);
    }
    fx_combine_divide(result, total * scale, sites->count);
    return FX_OK;
}

fx_status fx_sites_spread(const fx_sites *sites, const double *weights, double *result,
                          double *squared_distances, fx_error *err)
{
    fx_column *columns;
    FX_TRY(read_all(sites, &columns, err));

    double total = total_weight(sites, weights), scale = fx_combine_scale(total);
    memset(result, 0, sites->count * sizeof *result);
    for (size_t i = 0; i < sites->of->count; i++)
        fx_combine_add(result, columns[i], weights[i] * scale, sites->count);
    fx_combine_divide(result, total * scale, sites->count);
    for (size_t i = 0; i < sites->of->count; i++)
        squared_distances[i] = fx_combine_distance(result, columns[i], sites->count);
    return FX_OK;
}

fx_status fx_sites_middle(const fx_sites *sites, size_t trimmed, double *result, fx_error *err)
{
    fx_column *columns;
    FX_TRY(read_all(sites, &columns, err));
    double *rows =
        fx_scratch_push(sites->scratch, sites->of->count * FX_COMBINE_ROW * sizeof *rows);
    if (!rows)
        return fx_out_of_memory(err);
    fx_combine_middle(result, columns, sites->of->count, trimmed, sites->count, rows);
    return FX_OK;
}
