/* Finds copies, then sites that are too large, then opposed ones. A site that one step marks has
 * no voice in the next. */
#include "pipelines/rounds/screen/report.h"

#include <math.h>

#include "core/model/cast.h"
#include "pipelines/rounds/screen/lineup.h"

/* Honest updates differ in size with the steps taken, but seldom leave a gap this wide. Seen from
 * their median, sites that took few steps are closer still, and the gap to the next is wider. */
static const double widest_gap_from_base = 20, widest_gap_from_median = 40;
/* More samples mean more steps, so a greater weight excuses a gap up to this many times wider. */
static const double widest_excuse = 5;
/* Training from one start does not make one site's weights this many times another's. */
static const double widest_gap_of_weights = 5;
/* Fewer values than this may differ that much by chance. */
static const uint64_t least_values_of_weights = 64;
/* Weights this many times the others' pull the result so far that the others round to the same. */
static const double swamping_gap = 1e9;
/* Sites with unlike data pull against each other. So a site is opposed only if it points well away
 * from the others while they, two by two, have a mean cosine that shows a common direction. */
static const double opposed_cosine = -0.5, least_agreement = 0.3;

static void mark_unchanged_and_copies(const fx_lineup *lineup)
{
    for (size_t i = 0; i < lineup->of->count; i++) {
        fx_site_report *report = &lineup->reports[i];
        if (lineup->of->base && report->norm == 0)
            report->marks = FX_SITE_UNCHANGED;
        for (size_t earlier = 0; earlier < i && !report->marks; earlier++)
            if (fx_lineup_has_voice(lineup, earlier) && fx_lineup_are_copies(lineup, earlier, i)) {
                report->marks = FX_SITE_COPY;
                report->copy_of = earlier;
            }
    }
}

/* Climbs from the middle site to ever larger ones, and marks those beyond a wide gap. */
static void mark_too_large(const fx_lineup *lineup)
{
    double widest_gap = lineup->of->base ? widest_gap_from_base : widest_gap_from_median;
    double usual_weight = fx_lineup_middle(lineup, lineup->of->weights);
    size_t voices = fx_lineup_sort(lineup, lineup->sizes), middle = voices ? (voices - 1) / 2 : 0;
    if (voices < 2 || lineup->sorted[middle] == 0)
        return;
    size_t last = middle;
    while (last + 1 < voices && lineup->sorted[last + 1] <= widest_gap * lineup->sorted[last])
        last++;
    for (size_t i = 0; i < lineup->of->count; i++) {
        double excuse = fmin(fmax(lineup->of->weights[i] / usual_weight, 1), widest_excuse);
        /* Of two sites, the other one may just as well have hardly trained. */
        if (lineup->sizes[i] >
            widest_gap * (voices == 2 ? widest_excuse : excuse) * lineup->sorted[last]) {
            lineup->reports[i].marks |= FX_SITE_TOO_LARGE;
            lineup->reports[i].times_usual = lineup->sizes[i] / lineup->sorted[middle];
        }
    }
}

/* The norm of the first chunk of a site's own tensor. */
static fx_status read_norm(const fx_model *site, const char *name, double *norm, fx_error *err)
{
    const fx_tensor *tensor = fx_model_find(site, name);
    fx_scratch scratch = {0};
    void *values = fx_scratch_push(&scratch, fx_chunk_size(tensor, 0));
    fx_status st = values ? fx_model_read_first_chunk(site, tensor, values, &scratch, err)
                          : fx_out_of_memory(err);
    if (st == FX_OK) {
        fx_blocks blocks = fx_blocks_over(values, tensor->dtype, fx_chunk_values(tensor, 0));
        double block[FX_BLOCK];
        for (size_t count; (count = fx_blocks_next(&blocks, block));)
            for (size_t k = 0; k < count; k++)
                *norm = hypot(*norm, isfinite(block[k]) ? block[k] : 0);
    }
    fx_scratch_release(&scratch);
    return st;
}

/* Two sites are equally far from their centre, so only their own weights can tell them apart. */
static fx_status mark_larger_of_two(const fx_lineup *lineup, fx_error *err)
{
    const fx_tensor *largest = NULL;
    for (size_t t = 0; t < lineup->tensor_count; t++) {
        const fx_tensor *tensor = &lineup->updates->model->tensors[lineup->tensors[t]];
        largest = !largest || tensor->count > largest->count ? tensor : largest;
    }
    if (!largest || largest->count < least_values_of_weights)
        return FX_OK;
    size_t pair[2] = {0, 1};
    double norms[2] = {0, 0};
    while (!fx_lineup_has_voice(lineup, pair[1]))
        pair[1]++;
    for (size_t i = 0; i < 2; i++)
        FX_TRY(read_norm(lineup->of->sites[pair[i]], largest->name, &norms[i], err));
    size_t larger = norms[1] > norms[0];
    double gap = norms[!larger] > 0 ? norms[larger] / norms[!larger] : 0;
    if (gap > widest_gap_of_weights) {
        lineup->reports[pair[larger]].marks |= FX_SITE_TOO_LARGE;
        lineup->reports[pair[larger]].times_usual = gap;
    }
    for (size_t i = 0; gap > swamping_gap && i < lineup->of->count; i++)
        if (lineup->reports[i].copy_of == pair[!larger])
            lineup->reports[i].marks &= ~(unsigned)FX_SITE_COPY;
    return FX_OK;
}

static fx_status mark_opposed(fx_lineup *lineup, fx_error *err)
{
    double *agreements = FX_NEW(&lineup->arena, double, lineup->of->count);
    if (!agreements)
        return fx_out_of_memory(err);
    FX_TRY(fx_lineup_find_cosines(lineup, agreements, err));
    bool found = false;
    for (size_t i = 0; lineup->of->base && i < lineup->of->count; i++)
        if (lineup->reports[i].cosine < opposed_cosine && agreements[i] > least_agreement) {
            lineup->reports[i].marks |= FX_SITE_OPPOSED;
            found = true;
        }
    return found ? fx_lineup_find_cosines(lineup, agreements, err) : FX_OK;
}

static fx_status judge(fx_lineup *lineup, fx_error *err)
{
    FX_TRY(fx_lineup_init(lineup, err));
    if (!lineup->has_weights)
        return FX_OK;
    mark_unchanged_and_copies(lineup);
    FX_TRY(fx_lineup_find_sizes(lineup, err));
    if (!lineup->of->base && fx_lineup_sort(lineup, lineup->sizes) == 2)
        return mark_larger_of_two(lineup, err);
    mark_too_large(lineup);
    return mark_opposed(lineup, err);
}

fx_status fx_report_sites(fx_site_report *reports, const fx_updates *updates,
                          const fx_aggregation *of, fx_error *err)
{
    for (size_t i = 0; i < of->count; i++) {
        double norm = fx_updates_norm(updates, i);
        reports[i] = (fx_site_report){.weight = of->weights[i],
                                      .norm = norm,
                                      .cosine = NAN,
                                      .clipped = of->base && of->clip > 0 && norm > of->clip};
    }
    fx_lineup lineup = {.reports = reports, .updates = updates, .of = of};
    fx_status st = judge(&lineup, err);
    fx_arena_release(&lineup.arena);
    return st;
}

fx_line fx_report_sentence(const fx_site_report *reports, size_t site, const fx_aggregation *of)
{
    const fx_site_report *report = &reports[site];
    fx_line faults = {""}, sentence = {""};
    if (report->marks & FX_SITE_TOO_LARGE)
        fx_line_add(&faults, ", and ",
                    "is far too large (%.3g times the usual, most of all in '%s')",
                    report->times_usual, report->tensor ? report->tensor : "");
    if (report->marks & FX_SITE_OPPOSED)
        fx_line_add(&faults, ", and ", "is opposed to the other sites (cosine %.2f)",
                    report->cosine);
    if (report->marks & FX_SITE_UNCHANGED)
        fx_line_add(&faults, ", and ", "is unchanged from the base");
    if (report->marks & FX_SITE_COPY)
        fx_line_add(&faults, ", and ", "is a copy of '%s'", of->sites[report->copy_of]->path);
    if (report->marks)
        fx_line_add(&sentence, "", "'%s' %s", of->sites[site]->path, faults.text);
    return sentence;
}
