/* Solves the modules on the pool: once for the stand-ins, and again if a clip then gives the
 * sites other shares than their weights. Only the small mixes are kept, and the factors are
 * computed as they are read. */
#include "pipelines/rounds/adapters/adapters.h"

#include <math.h>

#include "core/base/pool.h"
#include "pipelines/rounds/adapters/overlay.h"
#include "pipelines/rounds/adapters/scales.h"
#include "pipelines/rounds/combine/aggregate.h"

/* For the stacks of all threads. Each has two modules in hand, and a copy of one stack. */
enum { MEMORY = 160 << 20, MODULES_OF_THREAD = 3 };

static fx_status load(void *modules, uint64_t job, void *slot, fx_scratch *scratch, fx_error *err)
{
    const fx_module *module = (fx_module *)modules + job;
    for (fx_side side = FX_LEFT; !module->is_plain && side <= FX_RIGHT; side++)
        FX_TRY(fx_stack_load((fx_stack *)slot + side, module, side, scratch, err));
    return FX_OK;
}

static fx_status solve(void *modules, uint64_t job, void *slot, fx_scratch *scratch, fx_error *err)
{
    fx_module *module = (fx_module *)modules + job;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = module->is_plain ? FX_OK : fx_module_solve(module, slot, scratch, err);
    fx_scratch_rewind(scratch, mark);
    return fx_wrap(err, st, "cannot average the products of '%s'", module->names[FX_RIGHT]);
}

static void release_stacks(void *slot)
{
    for (fx_side side = FX_LEFT; side <= FX_RIGHT; side++)
        fx_buf_release(&((fx_stack *)slot)[side].floats);
}

static fx_status solve_all(const fx_pairs *pairs, const fx_context *ctx, fx_error *err)
{
    size_t largest = 1;
    for (const fx_module *each = pairs->modules; each < pairs->modules + pairs->module_count;
         each++)
        largest = FX_MAX(largest, each->directions * sizeof(float) *
                                      (each->lengths[FX_LEFT] + each->lengths[FX_RIGHT]));
    size_t threads = FX_MIN((size_t)ctx->threads, MEMORY / MODULES_OF_THREAD / largest);
    fx_jobs jobs = {.count = pairs->module_count,
                    .slot_size = FX_SIDES * sizeof(fx_stack),
                    .start = load,
                    .work = solve,
                    .release_slot = release_stacks,
                    .user = pairs->modules};
    return fx_pool_run(&jobs, (unsigned)FX_MAX(threads, (size_t)1), err);
}

/* `kept`, if given, is how much of each site's update a clip leaves. True if a share changed. */
static bool share_out(fx_module *module, const double *weights, const double *kept, size_t sites)
{
    double total = 0, rest = 0;
    bool changed = false;
    for (size_t i = 0; i < sites; i++)
        total += module->members[i].rank ? weights[i] : 0;
    for (size_t i = 0; i < module->count; i++) {
        fx_member *member = &module->members[i];
        double whole = i < sites && member->rank && total > 0 ? weights[i] / total : 0;
        double share = whole > 0 && kept ? whole * kept[i] : whole;
        rest += whole - share;
        share = i < sites ? share : total > 0 ? rest : 1;
        changed |= member->share != share;
        member->share = share;
    }
    return changed;
}

/* Each of these works on single values, and a product's values are never formed. */
static fx_status check_strategy(const fx_adapters *self, const fx_strategy *strategy, fx_error *err)
{
    if (strategy->settings[FX_RANK] > 0 && !self->pairs.module_count)
        return fx_fail(err, FX_ERR_USAGE,
                       "%s is for LoRA adapters, and '%s' has no pair of factors",
                       fx_option("rank"), self->pairs.models[0]->path);
    if (!self->products ||
        (strategy->method == &fx_method_weighted_average && !strategy->optimizer))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("take the weighted average, with %s if need be; or freeze one factor at all sites",
                fx_option("clip")),
        "'%s' has LoRA factors, and %s has no meaning for their products",
        self->pairs.models[0]->path,
        strategy->optimizer ? strategy->optimizer->name : strategy->method->name);
}

static fx_status prepare_modules(fx_adapters *self, const double *weights, fx_error *err)
{
    const fx_pairs *pairs = &self->pairs;
    for (fx_module *each = pairs->modules; each < pairs->modules + pairs->module_count; each++) {
        if (each->is_plain)
            continue;
        size_t mix = each->rank * (each->directions + each->rank);
        each->places = FX_NEW(&self->arena, double, (each->count * each->count));
        each->mixes[FX_LEFT] = FX_NEW(&self->arena, double, mix);
        each->mixes[FX_RIGHT] = FX_NEW(&self->arena, double, mix);
        if (!each->places || !each->mixes[FX_LEFT] || !each->mixes[FX_RIGHT])
            return fx_out_of_memory(err);
        share_out(each, weights, NULL, pairs->sites);
    }
    return FX_OK;
}

fx_status fx_adapters_stand_in(fx_adapters *self, fx_aggregation *of,
                               const fx_round_request *request, const fx_context *ctx,
                               fx_error *err)
{
    size_t count = of->count + (of->base != NULL);
    const fx_model **models = FX_NEW(&self->arena, const fx_model *, count);
    self->configs = FX_NEW(&self->arena, fx_adapter_config, count);
    self->stand_ins = FX_NEW(&self->arena, fx_model *, count);
    if (!models || !self->configs || !self->stand_ins)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        models[i] = i < of->count ? of->sites[i] : of->base;
    self->pairs = (fx_pairs){.models = models, .count = count, .sites = of->count};
    FX_TRY(fx_adapters_read_configs(self, request, err));
    FX_TRY(fx_pairs_find(&self->pairs, &self->arena, err));
    FX_TRY(fx_adapters_settle(self, &request->strategy, err));
    FX_TRY(check_strategy(self, &request->strategy, err));
    if (!self->products)
        return FX_OK;

    FX_TRY(prepare_modules(self, of->weights, err));
    FX_TRY(solve_all(&self->pairs, ctx, err));
    for (size_t i = 0; i < count; i++)
        FX_TRY(fx_overlay_places(&self->stand_ins[i], self->pairs.modules, self->pairs.module_count,
                                 i, err));
    of->sites = (const fx_model *const *)self->stand_ins;
    of->base = of->base ? self->stand_ins[of->count] : NULL;
    return FX_OK;
}

static fx_status find_kept(fx_model *aggregate, const fx_aggregation *of, double *kept,
                           const fx_context *ctx, fx_error *err)
{
    const fx_updates *updates;
    FX_TRY(fx_aggregate_updates(aggregate, &updates, ctx, err));
    for (size_t i = 0; i < of->count; i++)
        kept[i] = of->clip > 0 ? of->clip / fmax(fx_updates_norm(updates, i), of->clip) : 1;
    return FX_OK;
}

static fx_status combine_products(fx_adapters *self, fx_model **model, const fx_aggregation *of,
                                  const fx_context *ctx, fx_error *err)
{
    const fx_pairs *pairs = &self->pairs;
    fx_module *end = pairs->modules + pairs->module_count;
    double *kept = FX_NEW(&self->arena, double, of->count), squares = 0, lost_squares = 0;
    FX_TRY(kept ? find_kept(*model, of, kept, ctx, err) : fx_out_of_memory(err));
    bool changed = false;
    for (fx_module *each = pairs->modules; each < end; each++)
        changed |= !each->is_plain && share_out(each, of->weights, kept, pairs->sites);
    if (changed)
        FX_TRY(solve_all(pairs, ctx, err));
    for (const fx_module *each = pairs->modules; each < end; each++) {
        squares += each->squares;
        lost_squares += each->lost_squares;
    }
    self->summary.lost = squares > 0 ? sqrt(lost_squares / squares) : 0;
    FX_TRY(fx_overlay_factors(&self->result, *model, pairs->modules, pairs->module_count, err));
    *model = self->result;
    return FX_OK;
}

static bool copy_text(const char **text, fx_arena *arena)
{
    return !*text || (*text = fx_arena_strdup(arena, *text));
}

fx_status fx_adapters_combine(fx_adapters *self, fx_model **model, const fx_aggregation *of,
                              fx_adapter_summary *summary, fx_arena *arena, const fx_context *ctx,
                              fx_error *err)
{
    if (self->products)
        FX_TRY(combine_products(self, model, of, ctx, err));
    *summary = self->summary;
    fx_label sentence = fx_label_printf(
        summary->lost > 0 ? "LoRA: rank %zu, which leaves out %.3g%% of the exact average"
                          : "LoRA: rank %zu, which holds the exact average",
        summary->rank, 100 * summary->lost);
    summary->sentence = summary->rank ? sentence.text : NULL;
    bool copied = copy_text(&summary->sentence, arena) && copy_text(&summary->config, arena) &&
                  copy_text(&summary->like_config, arena);
    return copied ? FX_OK : fx_out_of_memory(err);
}

void fx_adapters_release(fx_adapters *self)
{
    fx_model_free(self->result);
    for (size_t i = 0; i < self->pairs.count; i++) {
        fx_model_free(self->stand_ins[i]);
        json_decref(self->configs[i].root);
    }
    fx_arena_release(&self->arena);
}
