/* NaN is always a fault. An infinity may belong to the model, as in an attention mask, so a site is
 * at fault only for having more of them in a tensor than another site, and than the base. */
#include "pipelines/rounds/screen/finite.h"

#include <math.h>

#include "core/measure/statistics.h"

typedef struct {
    const fx_model *model; /* NULL for a base that was not given. */
    fx_statistics *tensors;
} census;

static const fx_statistics *look_up(const census *in, const char *name)
{
    const fx_tensor *found = in->model ? fx_model_find(in->model, name) : NULL;
    return found ? &in->tensors[found - in->model->tensors] : NULL;
}

/* The base's census follows those of the sites. */
static uint64_t rightful_infinities(const census *all, size_t sites, const char *name)
{
    uint64_t fewest = UINT64_MAX;
    for (size_t i = 0; i < sites; i++) {
        const fx_statistics *theirs = look_up(&all[i], name);
        if (theirs && !theirs->nans)
            fewest = FX_MIN(fewest, theirs->infinities);
    }
    const fx_statistics *base = look_up(&all[sites], name);
    return FX_MAX(fewest, base ? base->infinities : 0);
}

static void find_fault(fx_site_summary *summary, const census *all, size_t sites, size_t site)
{
    for (size_t t = 0; !summary->not_finite && t < all[site].model->count; t++) {
        const char *name = all[site].model->tensors[t].name;
        const fx_statistics *own = &all[site].tensors[t];
        if (own->nans ||
            (own->infinities && own->infinities > rightful_infinities(all, sites, name))) {
            summary->not_finite = true;
            summary->norm = own->nans ? NAN : INFINITY;
            summary->tensor = name;
        }
    }
}

static fx_status mark(fx_site_summary *sites, const fx_aggregation *of, fx_arena *arena,
                      const fx_context *ctx, fx_error *err)
{
    census *all = FX_NEW(arena, census, of->count + 1);
    if (!all)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < of->count + (of->base != NULL); i++) {
        all[i].model = i < of->count ? of->sites[i] : of->base;
        all[i].tensors = FX_NEW(arena, fx_statistics, all[i].model->count);
        if (!all[i].tensors)
            return fx_out_of_memory(err);
        FX_TRY(fx_model_statistics(all[i].model, all[i].tensors, ctx, err));
    }
    for (size_t i = 0; i < of->count; i++)
        find_fault(&sites[i], all, of->count, i);
    return FX_OK;
}

fx_status fx_mark_not_finite(fx_site_summary *sites, const fx_aggregation *of,
                             const fx_context *ctx, fx_error *err)
{
    fx_arena arena = {0};
    fx_status st = mark(sites, of, &arena, ctx, err);
    fx_arena_release(&arena);
    return st;
}
