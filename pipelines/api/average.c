/* One round of averaging over a caller's models. */
#include "core/model/view.h"
#include "pipelines/api/round_report.h"
#include "pipelines/api/server_optimizer.h"
#include "pipelines/api/snapshot.h"
#include "pipelines/rounds/combine/method.h"

static const double default_trim = 0.2;

/* Starts as {0}. */
typedef struct {
    fx_average_options how;
    fx_caller caller;
    fx_aggregation of;
    fx_model base;
    fx_model **over_arrays; /* For each site, or NULL if it is a snapshot. */
    fx_model *aggregate;
    fx_snapshot *result;
    fx_round_report *report;
} averaging;

static fx_status find_method(const fx_method **method, const char *name, fx_error *err)
{
    fx_line hint = {"use one of:"};
    for (const fx_named_method *row = fx_methods; row->name; row++) {
        *method = row->method;
        if (!name || fx_streq(name, row->name))
            return FX_OK;
        fx_line_add(&hint, row == fx_methods ? " " : ", ", "%s", row->name);
    }
    return fx_fail_with_hint(err, FX_ERR_USAGE, hint.text, "there is no method '%s'", name);
}

static fx_status take_method(averaging *self, fx_error *err)
{
    fx_aggregation *of = &self->of;
    FX_TRY(find_method(&of->method, self->how.method, err));
    bool has_trim = fx_is_given(self->how.trim);
    if (!of->method->takes_trim)
        return has_trim ? fx_fail(err, FX_ERR_USAGE, "this method takes no trim") : FX_OK;

    double trim = has_trim ? self->how.trim : default_trim;
    if (!(trim >= 0 && trim < 0.5))
        return fx_fail(err, FX_ERR_USAGE, "trim must be at least 0 and under 0.5, not %g", trim);
    of->trimmed = (size_t)(trim * (double)of->count);
    if (trim > 0 && of->trimmed == 0)
        fx_warn(&self->caller.ctx, "%g of %zu sites is less than one, so nothing is trimmed", trim,
                of->count);
    return FX_OK;
}

static fx_status take_base(averaging *self, fx_error *err)
{
    const fx_average_options *how = &self->how;
    if (fx_is_given(how->clip) && !(how->clip > 0 && isfinite(how->clip)))
        return fx_fail(err, FX_ERR_USAGE, "clip must be a number above 0, not %g", how->clip + 0.0);
    if (!how->base && (how->clip > 0 || how->optimizer))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give that model as the base",
                                 "%s needs the model that the round started from",
                                 how->optimizer ? "an optimizer" : "clip");
    if (how->base) {
        self->base = fx_model_alias(how->base->model, "base");
        self->of.base = &self->base;
    }
    self->of.clip = how->clip;
    return FX_OK;
}

static fx_status take_dtype(averaging *self, fx_error *err)
{
    self->of.has_dtype = self->how.dtype != NULL;
    if (!self->of.has_dtype)
        return FX_OK;
    FX_TRY(fx_take_dtype(self->how.dtype, &self->of.dtype, err));
    if (fx_dtype_is_float(self->of.dtype))
        return FX_OK;
    return fx_fail(err, FX_ERR_USAGE, "dtype must be a float, not '%s'", self->how.dtype);
}

static fx_status take_site(averaging *self, const fx_site *site, size_t index, fx_model *alias,
                           fx_error *err)
{
    const char *name = site->name;
    if (!name && !(name = fx_arena_printf(&self->caller.arena, "site %zu", index + 1)))
        return fx_out_of_memory(err);
    if (!(site->weight >= 0 && isfinite(site->weight)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "a weight is a number, and not negative",
                                 "the weight of '%s' cannot be %g", name, site->weight);
    if (!site->snapshot) {
        fx_status st =
            fx_model_over_arrays(&self->over_arrays[index], site->arrays, site->count, err);
        FX_TRY(fx_wrap(err, st, "cannot read '%s'", name));
    }
    *alias =
        fx_model_alias(site->snapshot ? site->snapshot->model : self->over_arrays[index], name);
    return alias->count ? FX_OK : fx_fail(err, FX_ERR_USAGE, "'%s' has no arrays", name);
}

static fx_status take_sites(averaging *self, const fx_site *sites, size_t count, fx_error *err)
{
    if (count == 0)
        return fx_fail(err, FX_ERR_USAGE, "an average needs at least one site");
    fx_arena *arena = &self->caller.arena;
    fx_model *aliases = FX_NEW(arena, fx_model, count);
    const fx_model **models = FX_NEW(arena, const fx_model *, count);
    double *weights = FX_NEW(arena, double, count), total = 0;
    self->over_arrays = FX_NEW(arena, fx_model *, count);
    if (!aliases || !models || !weights || !self->over_arrays)
        return fx_out_of_memory(err);
    self->of = (fx_aggregation){.sites = models, .weights = weights, .count = count};

    for (size_t i = 0; i < count; i++) {
        FX_TRY(take_site(self, &sites[i], i, &aliases[i], err));
        models[i] = &aliases[i];
        weights[i] = sites[i].weight;
        total += weights[i];
    }
    if (isnormal(total))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "give each site's number of samples, or 1",
                             "the weights add up to %g", total);
}

static fx_status prepare(averaging *self, const fx_site *sites, size_t count, fx_error *err)
{
    FX_TRY(take_sites(self, sites, count, err));
    FX_TRY(take_method(self, err));
    FX_TRY(take_base(self, err));
    FX_TRY(take_dtype(self, err));
    return fx_aggregate_new(&self->aggregate, &self->of, &self->caller.ctx, err);
}

static fx_status keep_result(averaging *self, const fx_model *model, fx_error *err)
{
    fx_model *view = NULL;
    FX_TRY(fx_check_round(self->how.heading.round, err));
    fx_status st = fx_view_new(&view, model, err);
    if (st == FX_OK) {
        view->round = self->how.heading.round;
        for (size_t i = 0; self->of.has_dtype && i < view->count; i++)
            if (fx_dtype_is_float(view->tensors[i].dtype))
                view->tensors[i].dtype = self->of.dtype;
        fx_view_refuse_overflow(view);
        st = fx_snapshot_of(&self->result, view, fx_subject_of(self->how.heading),
                            &self->caller.ctx, err);
    }
    fx_model_free(view);
    return st;
}

static fx_status judge_sites(averaging *self, fx_error *err)
{
    FX_TRY(fx_round_report_new(&self->report, self->aggregate, &self->of, &self->caller.ctx, err));
    for (size_t i = 0; self->how.strict && i < self->of.count; i++) {
        const char *warning = fx_round_report_site(self->report, i)->warning;
        if (warning)
            return fx_fail_with_hint(err, FX_ERR_DATA, "leave that site out, or turn strict off",
                                     "%s", warning);
    }
    return FX_OK;
}

/* The report comes second, because the sites are measured while they are averaged. */
static fx_status make_model(averaging *self, fx_error *err)
{
    const fx_context *ctx = &self->caller.ctx;
    fx_server_optimizer *optimizer = self->how.optimizer;
    const fx_model *model = self->aggregate;
    fx_status st = FX_OK;
    if (optimizer)
        st = fx_server_optimizer_begin(optimizer, self->aggregate, self->of.base, &model, ctx, err);
    if (st == FX_OK)
        st = keep_result(self, model, err);
    if (st == FX_OK)
        st = judge_sites(self, err);
    if (optimizer)
        st = fx_server_optimizer_end(optimizer, st, ctx, err);

    for (size_t i = 0; st == FX_OK && i < self->of.count; i++) {
        const char *warning = fx_round_report_site(self->report, i)->warning;
        if (warning)
            fx_warn(ctx, "%s", warning);
    }
    return st;
}

static void release(averaging *self)
{
    fx_round_report_free(self->report);
    fx_snapshot_free(self->result);
    fx_model_free(self->aggregate);
    for (size_t i = 0; i < self->of.count; i++)
        fx_model_free(self->over_arrays[i]);
    fx_caller_release(&self->caller);
}

fx_status fx_average_sized(size_t average_options_size, size_t options_size, const fx_site *sites,
                           size_t count, const fx_average_options *options, fx_snapshot **model,
                           fx_round_report **report, fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_average_options, options);
    averaging self = {0};
    fx_status st = fx_growing_copy(&self.how, type, options, average_options_size, err);
    if (st == FX_OK)
        st = fx_caller_init(&self.caller, self.how.options, options_size, err);
    if (st == FX_OK)
        st = prepare(&self, sites, count, err);
    if (st == FX_OK)
        st = model ? make_model(&self, err) : judge_sites(&self, err);

    if (model)
        *model = st == FX_OK ? fx_snapshot_share(self.result) : NULL;
    if (report)
        *report = st == FX_OK ? self.report : NULL;
    if (report && *report)
        self.report = NULL;
    release(&self);
    return st;
}
