/* Finds copies, then sites that are too large, then opposed ones. A site that one step marks has
 * no voice in the next. */
#include "pipelines/rounds/screen/marks.h"

#include <math.h>

#include "core/measure/fingerprint.h"
#include "core/measure/statistics.h"
#include "core/model/view.h"
#include "pipelines/rounds/screen/lineup.h"

/* Honest updates differ in size with the steps taken, but seldom leave a gap this wide. */
static const double widest_gap = 20;
/* They can, though: 100 steps with a momentum of 0.9 go up to 1,000 times as far as one. But
 * training that keeps up such a pace stays near the base. So the gap that honest work may leave is
 * this much for an update as long as the base itself, and falls with the square of its length. */
static const double widest_honest_gap = 1000, honest_gap_at_base_length = 500;
/* More samples mean more steps, so a greater weight excuses a gap up to this many times wider. */
static const double widest_excuse = 5;
/* Sites with unlike data pull against each other. So a site is marked only if it points well away
 * from the others while they, two by two, have a mean cosine that shows a common direction. */
static const double contrary_cosine = -0.5, least_agreement = 0.3;
/* A few noisy steps late in a run can do even that, but not this. */
static const double opposed_cosine = -0.9, firm_agreement = 0.5;

/* Leaves a checksum that is not zero as it is. */
static fx_status sum_up_weights(const fx_lineup *lineup, size_t site, uint64_t *checksum,
                                const fx_context *ctx, fx_error *err)
{
    if (*checksum)
        return FX_OK;
    const fx_model *model = lineup->of->sites[site];
    fx_model *weights = NULL;
    fx_status st = fx_view_new(&weights, model, err);
    if (st == FX_OK) {
        weights->count = 0;
        for (size_t t = 0; t < lineup->tensor_count; t++) {
            const char *name = lineup->updates->model->tensors[lineup->tensors[t]].name;
            fx_view_append(weights, fx_model_find(model, name));
        }
        st = fx_model_checksum(weights, checksum, ctx, err);
    }
    fx_model_free(weights);
    return st;
}

/* Only sites that look alike are read again, to make sure. */
static fx_status mark_unchanged_and_copies(fx_lineup *lineup, const fx_context *ctx, fx_error *err)
{
    uint64_t *checksums = FX_NEW(&lineup->arena, uint64_t, lineup->of->count);
    if (!checksums)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < lineup->of->count; i++) {
        fx_site_summary *report = &lineup->reports[i];
        if (lineup->of->base && report->norm == 0)
            report->unchanged = true;
        for (size_t earlier = 0; earlier < i && fx_lineup_has_voice(lineup, i); earlier++) {
            if (!fx_lineup_has_voice(lineup, earlier) || !fx_lineup_look_alike(lineup, earlier, i))
                continue;
            FX_TRY(sum_up_weights(lineup, earlier, &checksums[earlier], ctx, err));
            FX_TRY(sum_up_weights(lineup, i, &checksums[i], ctx, err));
            if (checksums[earlier] == checksums[i]) {
                report->copy = true;
                report->copy_of = earlier;
            }
        }
    }
    return FX_OK;
}

/* Of the weights that have moved. Leaves a norm that is not NaN as it is. */
static fx_status measure_base(fx_lineup *lineup, double *norm, const fx_context *ctx, fx_error *err)
{
    if (!isnan(*norm))
        return FX_OK;
    const fx_model *base = lineup->of->base;
    fx_statistics *each = FX_NEW(&lineup->arena, fx_statistics, base->count);
    if (!each)
        return fx_out_of_memory(err);
    FX_TRY(fx_model_statistics(base, each, ctx, err));
    *norm = 0;
    for (size_t t = 0; t < lineup->tensor_count; t++) {
        const char *name = lineup->updates->model->tensors[lineup->tensors[t]].name;
        const fx_statistics *own = &each[fx_model_find(base, name) - base->tensors];
        if (own->finite)
            *norm = hypot(*norm,
                          sqrt((double)own->squares + (double)own->finite * own->mean * own->mean));
    }
    return FX_OK;
}

/* Climbs from the middle site to ever larger ones, and marks those beyond a wide gap. */
static fx_status mark_large(fx_lineup *lineup, const fx_context *ctx, fx_error *err)
{
    double usual_weight = fx_lineup_middle(lineup, lineup->of->weights);
    size_t voices = fx_lineup_sort(lineup, lineup->sizes), middle = voices ? (voices - 1) / 2 : 0;
    if (voices < 2 || lineup->sorted[middle] == 0)
        return FX_OK;
    size_t last = middle;
    while (last + 1 < voices && lineup->sorted[last + 1] <= widest_gap * lineup->sorted[last])
        last++;
    double base_norm = NAN;
    for (size_t i = 0; i < lineup->of->count; i++) {
        double excuse = fmin(fmax(lineup->of->weights[i] / usual_weight, 1), widest_excuse);
        double gap = lineup->sizes[i] / lineup->sorted[last];
        /* Of two sites, the other one may just as well have hardly trained. */
        if (!(gap > widest_gap * (voices == 2 ? widest_excuse : excuse)))
            continue;
        FX_TRY(measure_base(lineup, &base_norm, ctx, err));
        double length = base_norm > 0 ? lineup->sizes[i] / base_norm : 1;
        double honest_gap = fmin(honest_gap_at_base_length / (length * length), widest_honest_gap);
        fx_site_summary *report = &lineup->reports[i];
        report->too_large = gap > excuse * honest_gap;
        report->large = !report->too_large;
        report->times_usual = lineup->sizes[i] / lineup->sorted[middle];
    }
    return FX_OK;
}

bool fx_clip_tames(const fx_site_summary *site, const fx_aggregation *of)
{
    return site->clipped && site->times_usual * (of->clip / site->norm) <= widest_gap;
}

static fx_status mark_opposed(fx_lineup *lineup, fx_error *err)
{
    double *agreements = FX_NEW(&lineup->arena, double, lineup->of->count);
    if (!agreements)
        return fx_out_of_memory(err);
    FX_TRY(fx_lineup_find_cosines(lineup, agreements, err));
    bool found = false;
    for (size_t i = 0; i < lineup->of->count; i++)
        if (lineup->reports[i].cosine < contrary_cosine && agreements[i] > least_agreement) {
            fx_site_summary *report = &lineup->reports[i];
            report->opposed = report->cosine < opposed_cosine && agreements[i] > firm_agreement;
            report->contrary = !report->opposed;
            found = true;
        }
    return found ? fx_lineup_find_cosines(lineup, agreements, err) : FX_OK;
}

static fx_status judge(fx_lineup *lineup, const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_lineup_init(lineup, err));
    if (!lineup->has_weights)
        return FX_OK;
    FX_TRY(mark_unchanged_and_copies(lineup, ctx, err));
    if (!lineup->of->base) /* Nothing then says how far training went, or which way. */
        return FX_OK;
    fx_lineup_find_sizes(lineup);
    FX_TRY(mark_large(lineup, ctx, err));
    return mark_opposed(lineup, err);
}

fx_status fx_mark_sites(fx_site_summary *reports, const fx_updates *updates,
                        const fx_aggregation *of, const fx_context *ctx, fx_error *err)
{
    for (size_t i = 0; i < of->count; i++) {
        double norm = fx_updates_norm(updates, i);
        reports[i] = (fx_site_summary){.weight = of->weights[i],
                                       .norm = norm,
                                       .cosine = NAN,
                                       .clipped = of->base && of->clip > 0 && norm > of->clip};
    }
    fx_lineup lineup = {.reports = reports, .updates = updates, .of = of};
    fx_status st = judge(&lineup, ctx, err);
    fx_arena_release(&lineup.arena);
    return st;
}
