/* Fills in a round's request from a caller's models, settings and optimizer, and keeps the result.
 */
#include <math.h>
#include <stdlib.h>

#include "pipelines/api/party.h"
#include "pipelines/rounds/round.h"

struct fx_server_optimizer {
    fx_strategy strategy; /* It has no method. */
    fx_party party;
    fx_pipe *own_pipe; /* If the caller gave none. */
};

struct fx_round_report {
    fx_report report;
    fx_buf text;
};

/* Starts as {0}. */
typedef struct {
    fx_average_options how;
    fx_caller caller;
    fx_round_request request;
    fx_model base, like;
    fx_model **over_arrays; /* For each site, or NULL if it is a snapshot. */
    fx_snapshot *result;
    fx_round_report *report;
} averaging;

/* A field that is zero is not given, unless it is FX_ZERO. */
static fx_status take_field(fx_strategy *strategy, const char *name, double field, fx_error *err)
{
    if (field == 0 && !signbit(field))
        return FX_OK;
    return fx_strategy_set(strategy, name, fx_format_number(field + 0.0).text, name, err);
}

/* "name=value", ending with NULL. `words` may be NULL. */
static fx_status take_words(fx_strategy *strategy, const char *const *words, fx_error *err)
{
    for (; words && *words; words++) {
        const char *equals = strchr(*words, '=');
        if (!equals)
            return fx_fail(err, FX_ERR_USAGE, "a setting is name=value, not '%s'", *words);
        fx_label name = fx_label_printf("%.*s", (int)(equals - *words), *words);
        FX_TRY(fx_strategy_set(strategy, name.text, equals + 1, name.text, err));
    }
    return FX_OK;
}

static fx_status set_up(fx_server_optimizer *self, const fx_server_optimizer_options *options,
                        size_t options_size, fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_server_optimizer_options, pipe);
    fx_server_optimizer_options given;
    fx_strategy *strategy = &self->strategy;
    FX_TRY(fx_growing_copy(&given, type, options, options_size, err));
    FX_TRY(fx_strategy_choose_optimizer(strategy, given.name ? given.name : "", err));
    FX_TRY(take_field(strategy, "learning_rate", given.learning_rate, err));
    FX_TRY(take_field(strategy, "momentum", given.momentum, err));
    FX_TRY(take_field(strategy, "beta1", given.beta1, err));
    FX_TRY(take_field(strategy, "beta2", given.beta2, err));
    FX_TRY(take_field(strategy, "tau", given.tau, err));
    FX_TRY(take_words(strategy, given.settings, err));
    if (!given.pipe)
        FX_TRY(fx_pipe_new(&self->own_pipe, "zstd", NULL, err));
    fx_party_init(&self->party, given.pipe ? given.pipe : self->own_pipe,
                  strategy->optimizer->name);
    return FX_OK;
}

fx_status fx_server_optimizer_new_sized(size_t options_size, fx_server_optimizer **optimizer,
                                        const fx_server_optimizer_options *options, fx_error *err)
{
    *optimizer = calloc(1, sizeof **optimizer);
    if (!*optimizer)
        return fx_out_of_memory(err);
    fx_status st = set_up(*optimizer, options, options_size, err);
    if (st != FX_OK) {
        fx_server_optimizer_free(*optimizer);
        *optimizer = NULL;
    }
    return st;
}

fx_status fx_server_optimizer_save(fx_server_optimizer *optimizer, fx_bytes **state, fx_error *err)
{
    return fx_party_save(&optimizer->party, state, err);
}

fx_status fx_server_optimizer_restore(fx_server_optimizer *optimizer, fx_bytes state, fx_error *err)
{
    return fx_party_restore(&optimizer->party, state, err);
}

void fx_server_optimizer_free(fx_server_optimizer *optimizer)
{
    if (optimizer) {
        fx_party_release(&optimizer->party);
        fx_pipe_free(optimizer->own_pipe);
    }
    free(optimizer);
}

static fx_status take_site(averaging *self, const fx_site *site, size_t index, fx_model *alias,
                           fx_error *err)
{
    const char *name = site->name;
    if (!name && !(name = fx_arena_printf(&self->caller.arena, "site %zu", index + 1)))
        return fx_out_of_memory(err);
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
    fx_arena *arena = &self->caller.arena;
    fx_model *aliases = FX_NEW(arena, fx_model, count);
    const fx_model **models = FX_NEW(arena, const fx_model *, count);
    double *weights = FX_NEW(arena, double, count);
    self->over_arrays = FX_NEW(arena, fx_model *, count);
    if (!aliases || !models || !weights || !self->over_arrays)
        return fx_out_of_memory(err);
    self->request.sites = models;
    self->request.weights = self->how.unweighted ? NULL : weights;
    self->request.count = count;
    for (size_t i = 0; i < count; i++) {
        FX_TRY(take_site(self, &sites[i], i, &aliases[i], err));
        models[i] = &aliases[i];
        weights[i] = sites[i].weight;
    }
    return FX_OK;
}

static fx_status take_options(averaging *self, fx_error *err)
{
    const fx_average_options *how = &self->how;
    fx_round_request *request = &self->request;
    if (how->base) {
        self->base = fx_model_alias(how->base->model, "base");
        request->rest = request->base = &self->base;
    }
    if (how->like) {
        self->like = fx_model_alias(how->like->model, "like");
        request->like = &self->like;
    }
    if (how->optimizer) {
        request->strategy = how->optimizer->strategy;
        request->state = &how->optimizer->party.state;
    }
    for (request->roles = how->roles; how->roles && how->roles[request->role_count];)
        request->role_count++;
    request->has_number = how->heading.round > 0;
    request->number = how->heading.round;
    self->caller.ctx.strict = how->strict;
    FX_TRY(fx_check_round(how->heading.round, err));
    FX_TRY(fx_strategy_choose_method(&request->strategy, how->method, err));
    FX_TRY(fx_strategy_choose_dtype(&request->strategy, how->dtype, err));
    FX_TRY(take_field(&request->strategy, "trim", how->trim, err));
    FX_TRY(take_field(&request->strategy, "clip", how->clip, err));
    return take_words(&request->strategy, how->settings, err);
}

static fx_status render(fx_round_report *self, fx_error *err)
{
    fx_table table = fx_report_table(&self->report, SIZE_MAX);
    if (self->report.adapters.sentence)
        fx_buf_printf(&self->text, "%s\n", self->report.adapters.sentence);
    return fx_table_render(&table, 0, true, &self->text, err);
}

/* The state comes last, so that a call which fails leaves it as it was. */
static fx_status store(void *user, fx_open_round *round, fx_model *next, const fx_state *state,
                       fx_error *err)
{
    averaging *self = user;
    fx_snapshot_free(self->result); /* Of a try with a site that is now left out. */
    self->result = NULL;
    next->round = self->how.heading.round;
    FX_TRY(fx_snapshot_of(&self->result, next, fx_subject_of(self->how.heading), &self->caller.ctx,
                          err));
    FX_TRY(fx_round_conclude(round, err));
    FX_TRY(render(self->report, err));
    return state ? fx_party_keep(&self->how.optimizer->party, state, err) : FX_OK;
}

static fx_status run(averaging *self, bool wants_model, fx_error *err)
{
    fx_server_optimizer *optimizer = self->how.optimizer;
    self->report = calloc(1, sizeof *self->report);
    if (!self->report)
        return fx_out_of_memory(err);
    if (!wants_model) {
        self->caller.ctx.warn = NULL;
        fx_status st = fx_round_run(&self->request, &self->report->report, &self->caller.ctx, err);
        if (st != FX_OK && (self->how.strict || !self->report->report.refused))
            return st;
        return render(self->report, err);
    }
    self->request.store = store;
    self->request.user = self;
    if (optimizer)
        pthread_mutex_lock(&optimizer->party.lock);
    fx_status st = fx_round_run(&self->request, &self->report->report, &self->caller.ctx, err);
    if (optimizer)
        pthread_mutex_unlock(&optimizer->party.lock);
    if (self->report->report.refused)
        FX_TRY(render(self->report, err));
    return st;
}

static bool is_about_bad_sites(const fx_round_report *report)
{
    return report && report->report.refused && report->text.size;
}

static void release(averaging *self)
{
    fx_round_report_free(self->report);
    fx_snapshot_free(self->result);
    for (size_t i = 0; i < self->request.count; i++)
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
        st = take_sites(&self, sites, count, err);
    if (st == FX_OK)
        st = take_options(&self, err);
    if (st == FX_OK)
        st = run(&self, model != NULL, err);

    if (model)
        *model = st == FX_OK ? fx_snapshot_share(self.result) : NULL;
    if (report)
        *report = st == FX_OK || is_about_bad_sites(self.report) ? self.report : NULL;
    if (report && *report)
        self.report = NULL;
    release(&self);
    return st;
}

const fx_site_summary *fx_round_report_site(const fx_round_report *report, size_t index)
{
    return index < report->report.count ? &report->report.sites[index] : NULL;
}

size_t fx_round_report_lora(const fx_round_report *report, double *lost)
{
    *lost = report->report.adapters.lost;
    return report->report.adapters.rank;
}

const char *fx_round_report_text(const fx_round_report *report)
{
    return (const char *)report->text.data;
}

void fx_round_report_free(fx_round_report *report)
{
    if (report) {
        fx_arena_release(&report->report.arena);
        fx_buf_release(&report->text);
    }
    free(report);
}
