/* Checks a request, and takes it through its round. */
#include "pipelines/rounds/round.h"

#include <math.h>

#include "core/formats/shards/adapter.h"
#include "core/model/counterpart.h"
#include "core/model/metadata.h"
#include "core/model/view.h"
#include "core/model/walk.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/adapters/adapters.h"
#include "pipelines/rounds/agree/codes.h"
#include "pipelines/rounds/agree/meaning.h"
#include "pipelines/rounds/combine/spectral.h"
#include "pipelines/rounds/masks/sum.h"
#include "pipelines/rounds/screen/caveats.h"
#include "pipelines/rounds/screen/sieve.h"
#include "pipelines/rounds/sites/align.h"
#include "pipelines/rounds/step/step.h"

struct fx_open_round {
    const fx_round_request *request;
    fx_report *report;
    fx_context *ctx;
    fx_sieve *sieve;
    _Atomic bool met_not_finite;
    fx_aggregation of;
    fx_alignment alignment;
    fx_state state; /* The next. */
    fx_adapters adapters;
    fx_model *aggregate;
    fx_server_step step;
    fx_model *refitted, *next;
};

static fx_status take_weights(fx_open_round *round, fx_error *err)
{
    const fx_round_request *request = round->request;
    fx_report *report = round->report;
    double *weights = FX_NEW(&report->arena, double, request->count);
    if (!weights)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < request->count; i++) {
        report->total_weight += weights[i] = request->weights ? request->weights[i] : 1;
        if (!(weights[i] >= 0 && isfinite(weights[i])))
            return fx_fail_with_hint(err, FX_ERR_USAGE, "a weight is a number, and not negative",
                                     "the weight of '%s' cannot be %g", request->sites[i]->path,
                                     weights[i]);
    }
    round->of.weights = weights;
    if (isnormal(report->total_weight))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "give each site's number of samples, or 1",
                             "the weights add up to %g", report->total_weight);
}

static fx_status check_request(const fx_round_request *request, fx_error *err)
{
    const fx_strategy *strategy = &request->strategy;
    if (request->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "an average needs at least one site");
    const char *needs_base = strategy->optimizer                  ? "optimizer"
                             : strategy->settings[FX_CLIP] > 0    ? "clip"
                             : strategy->settings[FX_UPDATES] > 0 ? "updates"
                                                                  : NULL;
    if (request->base || !needs_base)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("give it with %s", fx_option("base")),
                             "%s needs the model that the round started from",
                             fx_option(needs_base));
}

/* A site without a round counts as round 0. */
static fx_status next_number(const fx_round_request *request, int32_t *number, fx_error *err)
{
    const fx_model *oldest = NULL, *newest = NULL;
    for (size_t i = 0; i < request->count; i++) {
        const fx_model *site = request->sites[i];
        if (site->has_round && (!oldest || site->round < oldest->round))
            oldest = site;
        if (site->has_round && (!newest || site->round > newest->round))
            newest = site;
    }
    if (oldest && newest && oldest->round != newest->round)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("leave out the stale site; to average them anyway, number the result with %s",
                    fx_option("round")),
            "the sites are at different rounds: %d in '%s', %d in '%s'", oldest->round,
            oldest->path, newest->round, newest->path);
    *number = newest ? fx_round_after(newest->round) : 1;
    return FX_OK;
}

/* It is that of the model beneath any views, whose file may state it. */
static fx_status add_checksum(uint64_t *sum, const fx_model *model, const fx_context *ctx,
                              fx_error *err)
{
    const fx_tensor *any = model->tensors;
    uint64_t checksum;
    if (model->count)
        fx_view_trace(&model, &any);
    FX_TRY(fx_checksum_of(model, &checksum, ctx, err));
    *sum += checksum;
    return FX_OK;
}

static fx_state_record numbered_step(const fx_round_request *request)
{
    fx_state_record step = {.has_round = request->has_number,
                            .round = request->has_number ? request->number : 0};
    if (request->base && request->counts_from_base)
        fx_state_infer_round(&step, request->base);
    return step;
}

fx_status fx_round_identify(fx_open_round *round, fx_state_record *step, fx_error *err)
{
    /* Skipped sites count, so that the same command again is a repeat before any site is judged. */
    const fx_round_request *request = round->sieve->given;
    *step = round->state.record;
    if (step->kind) /* The optimizer's state has read the checksums already. */
        return FX_OK;
    FX_TRY(add_checksum(&step->base, request->base, round->ctx, err));
    for (size_t i = 0; i < request->count; i++)
        FX_TRY(add_checksum(&step->inputs, request->sites[i], round->ctx, err));
    return FX_OK;
}

/* Finds the moments to start from; and for a repeat whose result has replaced it, the base. */
static fx_status follow_state(fx_open_round *round, fx_error *err)
{
    const fx_round_request *request = round->request;
    fx_state *state = &round->state;
    FX_TRY(fx_round_identify(round, &state->record, err));
    state->record.kind = request->strategy.optimizer->name;
    state->before[FX_PART_BASE] = request->replaces_base ? request->base : NULL;
    FX_TRY(fx_state_follow(state, request->state, round->ctx, err));
    if (request->replaces_base)
        round->of.base = state->before[FX_PART_BASE];
    round->report->step = state->record.step;
    round->report->is_repeat = state->is_repeat;
    return FX_OK;
}

/* Reads the sites, unless the whole aggregate has been read already. */
static fx_status screen(fx_open_round *round, fx_error *err)
{
    const fx_updates *updates;
    if (round->report->sites)
        return FX_OK;
    FX_TRY(fx_aggregate_updates(round->aggregate, &updates, round->ctx, err));
    return fx_sieve_judge(round->sieve, updates, &round->of, round->ctx, err);
}

static fx_status line_up(fx_open_round *round, fx_error *err)
{
    const fx_round_request *request = round->request;
    const double *settings = request->strategy.settings;
    round->of.adds_updates = settings[FX_UPDATES] > 0;
    round->alignment =
        (fx_alignment){request->like, request->rest, .is_partial = settings[FX_PARTIAL] > 0,
                       .checks_origins = settings[FX_BAD_SITES] != FX_KEEP_BAD_SITES};
    fx_status st = fx_align_sites(&round->alignment, &round->of, err);
    if (st == FX_ERR_DATA && round->alignment.unrelated)
        return fx_sieve_skip_unrelated(round->sieve, round->alignment.unrelated, &round->of,
                                       round->ctx, err);
    return st;
}

static fx_status combine(fx_open_round *round, fx_error *err)
{
    const fx_round_request *request = round->request;
    FX_TRY(fx_aggregate_new(&round->aggregate, &round->of, round->ctx, err));
    round->aggregate->has_round |= request->has_number;
    int32_t after_sites = 0;
    if (!request->has_number)
        FX_TRY(next_number(request, &after_sites, err));
    round->report->round = round->aggregate->round = FX_MAX(round->state.record.round, after_sites);
    return FX_OK;
}

static fx_status step(fx_open_round *round, fx_error *err)
{
    const fx_strategy *strategy = &round->request->strategy;
    fx_step_request request = {.optimizer = strategy->optimizer,
                               .settings = strategy->optimizer_settings,
                               .aggregate = round->aggregate,
                               .base = round->of.base};
    if (!round->request->state && fx_optimizer_remembers(request.optimizer, request.settings))
        return fx_fail_with_hint(
            err, FX_ERR_USAGE,
            FX_HINT("give the same file with %s every round", fx_option("state")),
            "%s needs a place to keep its moments", request.optimizer->name);
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++) {
        request.moments[i] = round->state.before[FX_PART_FIRST_MOMENT + i];
        FX_TRY(fx_state_check_part(request.moments[i], round->aggregate, err));
    }
    FX_TRY(fx_server_step_init(&round->step, &request, round->ctx, err));
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++)
        round->state.after[FX_PART_FIRST_MOMENT + i] = round->step.moments[i];
    return FX_OK;
}

/* Counters and indices are integers by nature, which a narrow float would spoil. */
static fx_status cast(fx_open_round *round, const fx_model *model, fx_error *err)
{
    FX_TRY(fx_spectral_refit(&round->refitted, model, round->of.sites[0], err));
    model = round->refitted ? round->refitted : model;
    FX_TRY(fx_align_complete(&round->alignment, &model, err));
    FX_TRY(fx_view_new(&round->next, model, err));
    fx_model *next = round->next;
    FX_TRY(fx_metadata_set(next, FX_ADAPTER_CONFIG, round->report->adapters.config, err));
    FX_TRY(fx_metadata_set(next, FX_METADATA_MAP, round->request->map, err));
    for (size_t t = 0; round->of.has_dtype && t < next->count; t++)
        if (fx_dtype_is_float(next->tensors[t].dtype) && next->tensors[t].role != FX_ROLE_COUNTER &&
            next->tensors[t].role != FX_ROLE_OPAQUE)
            next->tensors[t].dtype = round->of.dtype;
    fx_view_refuse_overflow(next);
    return fx_model_index_names(next, err);
}

/* A kill among several files leaves some tensors as they were. */
static fx_status check_chunk_is_ours(void *base, const fx_chunk *chunk, fx_error *err)
{
    if (!fx_counterpart_exists(chunk->peer) || fx_span_equal(chunk->values, chunk->peer_values) ||
        fx_span_equal(chunk->values, chunk->second_peer_values))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        "to take the step anew, restore the state from before it, or name a new one",
        "the state has taken a step for these sites already, and '%s' is neither "
        "the model that it started from nor the result of this command",
        ((const fx_model *)base)->path);
}

/* A repeat that starts from the state's copy of the base may only replace what it wrote itself. */
static fx_status check_base_is_ours(const fx_open_round *round, fx_error *err)
{
    const fx_model *base = round->request->base;
    fx_model *result = NULL, *start = NULL;
    fx_status st = fx_counterpart_new(&result, base, round->next, err);
    if (st == FX_OK)
        st = fx_counterpart_new(&start, base, round->of.base, err);
    fx_visitor visitor = {
        .finish = check_chunk_is_ours, .user = (void *)base, .peer = result, .second_peer = start};
    if (st == FX_OK)
        st = fx_walk(base, &visitor, round->ctx, err);
    fx_model_free(start);
    fx_model_free(result);
    return st;
}

fx_status fx_round_conclude(fx_open_round *round, fx_error *err)
{
    const fx_updates *updates;
    FX_TRY(screen(round, err));
    FX_TRY(fx_aggregate_updates(round->aggregate, &updates, round->ctx, err));
    FX_TRY(fx_codes_check(updates, &round->of, err));
    fx_warn_of_caveats(&round->of, round->ctx);
    if (round->next)
        fx_view_report_casts(round->next, round->ctx);
    return FX_OK;
}

static bool must_screen_first(const fx_open_round *round)
{
    const fx_round_request *request = round->request;
    return round->ctx->strict || request->stores_for_good ||
           (request->stores_once && fx_sieve_may_skip(round->sieve, &round->of));
}

/* The models are computed only as `store` reads them, and the sites are measured on the way. To
 * screen them first costs a reading of its own, so that is done only where `store` needs it. */
static fx_status run(fx_open_round *round, fx_error *err)
{
    const fx_round_request *request = round->request;
    bool steps = request->store && request->strategy.optimizer, keeps = steps && request->state;
    FX_TRY(check_request(request, err));
    FX_TRY(fx_meaning_check(request->sites, request->count, err));
    FX_TRY(take_weights(round, err));
    if (keeps)
        FX_TRY(follow_state(round, err));

    FX_TRY(line_up(round, err));
    FX_TRY(fx_adapters_stand_in(&round->adapters, &round->of, request, round->ctx, err));
    FX_TRY(fx_align_fill(&round->alignment, &round->of, err));
    FX_TRY(combine(round, err));
    if (request->store && must_screen_first(round))
        FX_TRY(screen(round, err));
    fx_model *combined = round->aggregate;
    FX_TRY(fx_adapters_combine(&round->adapters, &combined, &round->of, &round->report->adapters,
                               &round->report->arena, round->ctx, err));
    if (!request->store)
        return fx_round_conclude(round, err);
    if (steps)
        FX_TRY(step(round, err));
    FX_TRY(cast(round, steps ? round->step.model : combined, err));
    if (keeps && request->replaces_base && round->state.before[FX_PART_BASE] != request->base)
        FX_TRY(check_base_is_ours(round, err));
    return request->store(request->user, round, round->next, keeps ? &round->state : NULL, err);
}

static fx_status try_round(fx_sieve *sieve, fx_context *ctx, fx_error *err)
{
    const fx_round_request *request = &sieve->rest;
    const fx_strategy *strategy = &request->strategy;
    fx_open_round round = {request,
                           sieve->report,
                           ctx,
                           .sieve = sieve,
                           .state.record = numbered_step(request),
                           .of = {.method = strategy->method,
                                  .settings = strategy->method_settings,
                                  .sites = request->sites,
                                  .count = request->count,
                                  .base = request->base,
                                  .roles = request->roles,
                                  .role_count = request->role_count,
                                  .clip = strategy->settings[FX_CLIP],
                                  .has_dtype = strategy->has_dtype,
                                  .dtype = strategy->dtype}};
    round.of.met_not_finite = &round.met_not_finite;
    fx_status st = run(&round, err);
    if (st == FX_ERR_DATA && round.met_not_finite)
        st = fx_sieve_judge_finiteness(sieve, &round.of, ctx, err);
    fx_model_free(round.next);
    fx_model_free(round.refitted);
    fx_server_step_release(&round.step);
    fx_model_free(round.aggregate);
    fx_adapters_release(&round.adapters);
    fx_alignment_release(&round.alignment);
    fx_state_release(&round.state);
    return st;
}

static fx_status sift(const fx_round_request *request, fx_report *report, fx_context *ctx,
                      fx_error *err)
{
    fx_sieve sieve;
    fx_status st;
    FX_TRY(fx_sieve_init(&sieve, request, report, err));
    do
        st = try_round(&sieve, ctx, err);
    while (fx_sieve_shake(&sieve));
    return fx_sieve_outcome(&sieve, st, err);
}

fx_status fx_round_run(const fx_round_request *request, fx_report *report, fx_context *ctx,
                       fx_error *err)
{
    if (!fx_round_is_masked(request))
        return sift(request, report, ctx, err);
    fx_masked_sum sum = {0};
    fx_status st = fx_masked_sum_init(&sum, request, ctx, err);
    if (st == FX_OK)
        st = sift(&sum.request, report, ctx, err);
    fx_masked_sum_release(&sum);
    return st;
}
