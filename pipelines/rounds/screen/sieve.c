/* Decides for each bad site whether it is taken, is left out, or stops the round. */
#include "pipelines/rounds/screen/sieve.h"

#include <math.h>

#include "pipelines/rounds/screen/finite.h"
#include "pipelines/rounds/screen/marks.h"

/* With the rest of the message, so many sentences fit in an error. */
enum { MOST_NAMED = 5 };

fx_status fx_sieve_init(fx_sieve *sieve, const fx_round_request *request, fx_report *report,
                        fx_error *err)
{
    *sieve = (fx_sieve){.given = request,
                        .rest = *request,
                        .report = report,
                        .all = FX_NEW(&report->arena, fx_site_summary, request->count),
                        .sites = FX_NEW(&report->arena, const fx_model *, request->count),
                        .weights = FX_NEW(&report->arena, double, request->count),
                        .places = FX_NEW(&report->arena, size_t, request->count)};
    if (!sieve->all || !sieve->sites || !sieve->weights || !sieve->places)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < request->count; i++)
        sieve->places[i] = i;
    return FX_OK;
}

static fx_bad_sites policy_of(const fx_sieve *sieve)
{
    return (fx_bad_sites)sieve->given->strategy.settings[FX_BAD_SITES];
}

bool fx_sieve_may_skip(const fx_sieve *sieve, const fx_aggregation *of)
{
    for (size_t i = 0; i < of->count; i++)
        if (!fx_site_counts(of, i))
            return true;
    return policy_of(sieve) == FX_SKIP_BAD_SITES || of->method->withstands;
}

static bool does_harm(const fx_site_summary *site, const fx_aggregation *of, size_t index)
{
    return fx_site_counts(of, index) && (site->not_finite || site->unrelated || site->opposed ||
                                         (site->too_large && !fx_clip_tames(site, of)));
}

/* Sets `skipped` and `refused`. */
static void sentence(fx_sieve *sieve, fx_site_summary *sites, const fx_aggregation *of, bool strict)
{
    size_t harmful = 0, trained = 0, sound = 0;
    for (size_t i = 0; i < of->count; i++) {
        harmful += does_harm(&sites[i], of, i);
        trained += fx_site_counts(of, i) && !sites[i].unchanged && !sites[i].copy;
        sound += of->weights[i] > 0 && !does_harm(&sites[i], of, i);
    }
    bool skips = policy_of(sieve) == FX_SKIP_BAD_SITES;
    /* Under `partial`, a bad site may be the only one that has a tensor. */
    bool is_withstood = sieve->given->strategy.settings[FX_PARTIAL] == 0 &&
                        of->method->withstands && harmful <= of->method->withstands(of);
    for (size_t i = 0; i < of->count; i++) {
        fx_site_summary *site = &sites[i];
        bool is_harmful = does_harm(site, of, i);
        if (skips && is_harmful && !sound)
            sieve->reason = "no sound site would be left";
        else if (skips && is_harmful && site->too_large && trained == 2)
            sieve->reason = "of two sites, the other may as well have hardly trained";
        if (site->not_finite) /* It cannot be taken, even where it would make no difference. */
            site->skipped = skips || (!strict && (is_withstood || !is_harmful));
        else
            site->skipped = skips && is_harmful;
        site->skipped &= !sieve->reason;
        bool is_taken =
            !is_harmful || (!skips && is_withstood) || policy_of(sieve) == FX_KEEP_BAD_SITES;
        site->refused = !site->skipped && (site->not_finite || !is_taken);
    }
}

static bool is_out(const fx_site_summary *site)
{
    return site->skipped || site->refused;
}

/* Enters what a try has found of its sites in the report on all. */
static fx_status record(fx_sieve *sieve, fx_site_summary *sites, const fx_aggregation *of,
                        const fx_context *ctx, fx_error *err)
{
    size_t skipped = 0, not_finite = 0;
    double weight_left = 0;
    sentence(sieve, sites, of, ctx->strict);
    FX_TRY(fx_report_put_in_words(sieve->report, sites, of, err));
    for (size_t i = 0; i < of->count; i++) {
        sites[i].copy_of = sites[i].copy ? sieve->places[sites[i].copy_of] : 0;
        sieve->all[sieve->places[i]] = sites[i];
        skipped += sites[i].skipped;
        not_finite += sites[i].not_finite;
        weight_left += is_out(&sites[i]) ? 0 : sites[i].weight;
    }
    FX_TRY(fx_report_list(sieve->report, sieve->all, sieve->given->count, err));
    sieve->report->has_base = of->base != NULL;
    /* Even a round that has been stopped goes on to measure the finite sites, for the table. */
    sieve->tries_again = weight_left > 0 && (not_finite || (skipped && !sieve->report->refused));
    return FX_OK;
}

fx_status fx_sieve_judge(fx_sieve *sieve, const fx_updates *updates, const fx_aggregation *of,
                         const fx_context *ctx, fx_error *err)
{
    fx_site_summary *sites = FX_NEW(&sieve->report->arena, fx_site_summary, of->count);
    if (!sites)
        return fx_out_of_memory(err);
    FX_TRY(fx_mark_sites(sites, updates, of, ctx, err));
    FX_TRY(record(sieve, sites, of, ctx, err));
    if (sieve->tries_again || sieve->report->refused)
        return fx_fail(err, FX_ERR_DATA, "some sites are bad");
    return fx_report_complain(sieve->report, ctx, err);
}

fx_status fx_sieve_judge_finiteness(fx_sieve *sieve, const fx_aggregation *of,
                                    const fx_context *ctx, fx_error *err)
{
    fx_site_summary *sites = FX_NEW(&sieve->report->arena, fx_site_summary, of->count);
    if (!sites)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < of->count; i++)
        sites[i] = (fx_site_summary){.weight = of->weights[i], .norm = NAN, .cosine = NAN};
    FX_TRY(fx_mark_not_finite(sites, of, ctx, err));
    bool found = false;
    for (size_t i = 0; i < of->count; i++)
        found |= sites[i].not_finite;
    if (found)
        FX_TRY(record(sieve, sites, of, ctx, err));
    return FX_ERR_DATA;
}

fx_status fx_sieve_skip_unrelated(fx_sieve *sieve, const bool *unrelated, const fx_aggregation *of,
                                  const fx_context *ctx, fx_error *err)
{
    fx_site_summary *sites = FX_NEW(&sieve->report->arena, fx_site_summary, of->count);
    if (!sites)
        return fx_out_of_memory(err);
    bool found = false, leaves_any = false;
    for (size_t i = 0; i < of->count; i++) {
        sites[i] = (fx_site_summary){
            .weight = of->weights[i], .norm = NAN, .cosine = NAN, .unrelated = unrelated[i]};
        found |= does_harm(&sites[i], of, i);
        leaves_any |= !unrelated[i] && of->weights[i] > 0;
    }
    if (found && leaves_any && policy_of(sieve) == FX_SKIP_BAD_SITES)
        FX_TRY(record(sieve, sites, of, ctx, err));
    return FX_ERR_DATA;
}

bool fx_sieve_shake(fx_sieve *sieve)
{
    if (!sieve->tries_again)
        return false;
    fx_round_request *rest = &sieve->rest;
    rest->sites = sieve->sites;
    rest->weights = sieve->weights;
    rest->count = 0;
    for (size_t i = 0; i < sieve->given->count; i++) {
        if (is_out(&sieve->all[i]))
            continue;
        sieve->sites[rest->count] = sieve->given->sites[i];
        sieve->weights[rest->count] = sieve->all[i].weight;
        sieve->places[rest->count++] = i;
    }
    if (sieve->report->refused)
        rest->store = NULL;
    *sieve->report = (fx_report){.arena = sieve->report->arena};
    sieve->tries_again = false;
    return true;
}

static fx_line advice_for(const fx_sieve *sieve, bool are_finite)
{
    fx_line advice = {""};
    if (sieve->reason)
        fx_line_add(&advice, "", "%s, so none is skipped; check the sites", sieve->reason);
    else
        fx_line_add(&advice, "", "set %s to skip, to leave such sites out", fx_option("bad_sites"));
    if (are_finite)
        fx_line_add(&advice, "", "; if they are sound, set %s to keep", fx_option("bad_sites"));
    return advice;
}

fx_status fx_sieve_outcome(const fx_sieve *sieve, fx_status st, fx_error *err)
{
    fx_report *report = sieve->report;
    if (st != FX_OK && !report->sites && sieve->rest.count < sieve->given->count) {
        /* A later try has failed before it could judge, perhaps for want of sites. */
        FX_TRY(fx_report_list(report, sieve->all, sieve->given->count, err));
        if (!report->refused) {
            st = st == FX_ERR_USAGE ? FX_ERR_DATA : st;
            return fx_wrap(err, st, "%s", report->sites[report->order[0]].warning);
        }
    }
    if (!report->sites || !report->refused)
        return st;
    fx_buf faults = {0};
    bool are_finite = true;
    for (size_t i = 0; i < report->refused; i++) {
        const fx_site_summary *site = &report->sites[report->order[i]];
        are_finite &= !site->not_finite;
        if (i < MOST_NAMED)
            fx_buf_printf(&faults, "%s%s", i ? "; " : "", site->warning);
    }
    if (report->refused > MOST_NAMED)
        fx_buf_printf(&faults, "; and %zu more", report->refused - MOST_NAMED);
    st = faults.failed ? fx_out_of_memory(err)
                       : fx_fail_with_hint(err, FX_ERR_DATA, advice_for(sieve, are_finite).text,
                                           "%.*s", (int)faults.size, (const char *)faults.data);
    fx_buf_release(&faults);
    return st;
}
