/* Runs combine.c's arithmetic over the sites' columns. */
#include "pipelines/rounds/combine/sites.h"

#include "core/model/cast.h"
#include "core/model/patchwork.h"

bool fx_sites_has(const fx_sites *sites, size_t site)
{
    const fx_reader *reader = sites->columns->readers[site];
    return !fx_tensor_is_borrowed(reader->model, reader->tensor);
}

size_t fx_sites_holders(const fx_sites *sites)
{
    size_t count = 0;
    for (size_t i = 0; i < sites->of->count; i++)
        count += fx_sites_has(sites, i);
    return count;
}

fx_status fx_sites_average(const fx_sites *sites, const double *weights, double *result,
                           fx_error *err)
{
    double total = 0;
    for (size_t i = 0; i < sites->of->count; i++)
        total += fx_sites_has(sites, i) ? weights[i] : 0;
    if (total == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "leave those sites out, or give them a weight",
                                 "every site that has the tensor '%s' has a weight of 0",
                                 sites->tensor->name);
    double scale = fx_combine_scale(total);
    memset(result, 0, sites->count * sizeof *result);
    for (size_t i = 0; i < sites->of->count; i++) {
        fx_column column;
        if (!fx_sites_has(sites, i))
            continue;
        FX_TRY(fx_columns_get(sites->columns, i, &column, err));
        fx_combine_add(result, column, weights[i] * scale, sites->count);
    }
    fx_combine_divide(result, total * scale, sites->count);
    return FX_OK;
}

/* Points `slices` at `width` values of every site from `first` on; or else at copies in `slab`. */
static fx_status take_slices(const fx_sites *sites, size_t first, size_t width, uint8_t *slab,
                             fx_column *slices, fx_error *err)
{
    for (size_t i = 0; i < sites->of->count; i++) {
        if (!fx_sites_has(sites, i))
            continue;
        fx_column *slice = slices++;
        FX_TRY(fx_columns_get(sites->columns, i, slice, err));
        size_t size = fx_dtype_size(slice->dtype);
        slice->values = (const uint8_t *)slice->values + first * size;
        if (!sites->columns->kept[i]) {
            slice->values = memcpy(slab, slice->values, width * size);
            slab += fx_columns_size(sites->columns, i, width);
        }
    }
    return FX_OK;
}

/* Where the sites' chunks do not fit in memory together, each is read once for every slice. */
fx_status fx_sites_middle(const fx_sites *sites, size_t trimmed, double *result, fx_error *err)
{
    fx_columns *columns = sites->columns;
    size_t count = fx_sites_holders(sites), width = columns->slice;
    fx_column *slices = fx_scratch_push(columns->scratch, count * sizeof *slices);
    double *rows = fx_scratch_push(columns->scratch, count * FX_COMBINE_ROW * sizeof *rows);
    if (!slices || !rows)
        return fx_out_of_memory(err);
    for (size_t first = 0; first < sites->count; first += width) {
        size_t part = FX_MIN(width, sites->count - first);
        FX_TRY(take_slices(sites, first, part, columns->slab, slices, err));
        fx_combine_middle(result + first, slices, count, trimmed, part, rows);
    }
    return FX_OK;
}

size_t fx_sites_first_holder(const fx_sites *sites)
{
    size_t site = 0;
    while (site + 1 < sites->of->count && !fx_sites_has(sites, site))
        site++;
    return site;
}

fx_status fx_sites_take(const fx_sites *sites, size_t site, double *result, fx_error *err)
{
    fx_column column;
    FX_TRY(fx_columns_get(sites->columns, site, &column, err));
    fx_cast(result, FX_F64, column.values, column.dtype, sites->count);
    return FX_OK;
}

fx_status fx_sites_find_dissenter(const fx_sites *sites, size_t *dissenter, fx_error *err)
{
    double *first = fx_scratch_push(sites->columns->scratch, 2 * sites->count * sizeof *first);
    if (!first)
        return fx_out_of_memory(err);
    double *theirs = first + sites->count;
    *dissenter = 0;
    FX_TRY(fx_sites_take(sites, fx_sites_first_holder(sites), first, err));
    for (size_t site = 1; site < sites->of->count && !*dissenter; site++) {
        if (!fx_sites_has(sites, site))
            continue;
        FX_TRY(fx_sites_take(sites, site, theirs, err));
        for (size_t i = 0; i < sites->count && !*dissenter; i++)
            *dissenter = first[i] == theirs[i] ? 0 : site;
    }
    return FX_OK;
}
