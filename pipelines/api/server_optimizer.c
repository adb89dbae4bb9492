/* An optimizer with its moments. They are a party's two models, which gives them a lock and a saved
 * state: the first moment is the base, and the second the residual. */
#include "pipelines/api/server_optimizer.h"

#include <stdlib.h>

#include "pipelines/api/party.h"
#include "pipelines/rounds/step/optimizer.h"

struct fx_server_optimizer {
    fx_party party;
    const fx_optimizer *optimizer;
    fx_step_settings settings;
    fx_label state_subject;
    fx_pipe *own_pipe; /* If the caller gave none. */
    /* From `begin` to `end`. */
    fx_server_step step;
    fx_model old_moments[FX_MAX_MOMENTS];
};

static fx_status find_optimizer(const fx_optimizer **optimizer, const char *name, fx_error *err)
{
    *optimizer = name ? fx_optimizer_find(name) : NULL;
    if (*optimizer)
        return FX_OK;
    fx_line hint = {"use one of:"};
    for (const fx_optimizer *row = fx_optimizers; row->name; row++)
        fx_line_add(&hint, row == fx_optimizers ? " " : ", ", "%s", row->name);
    return fx_fail_with_hint(err, FX_ERR_USAGE, hint.text, "there is no optimizer '%s'",
                             name ? name : "");
}

static fx_status take_settings(fx_server_optimizer *self, const fx_server_optimizer_options *given,
                               fx_error *err)
{
    fx_step_settings *settings = &self->settings;
    const struct {
        const char *name;
        double given, *setting;
        bool is_share;
    } rows[] = {
        {"learning_rate", given->learning_rate, &settings->rate, false},
        {"momentum", given->momentum, &settings->momentum, true},
        {"beta1", given->beta1, &settings->beta1, true},
        {"beta2", given->beta2, &settings->beta2, true},
        {"tau", given->tau, &settings->tau, false},
    };
    *settings = self->optimizer->defaults;
    for (size_t i = 0; i < FX_COUNT(rows); i++) {
        double value = rows[i].given;
        if (!fx_is_given(value))
            continue;
        if (isnan(*rows[i].setting))
            return fx_fail_with_hint(err, FX_ERR_USAGE, "leave it out", "%s has no setting '%s'",
                                     self->optimizer->name, rows[i].name);
        if (rows[i].is_share ? !(value >= 0 && value < 1) : !(value > 0 && isfinite(value)))
            return fx_fail(err, FX_ERR_USAGE, "%s must be %s, not %g", rows[i].name,
                           rows[i].is_share ? "at least 0 and under 1" : "a number above 0",
                           value + 0.0);
        *rows[i].setting = fabs(value);
    }
    return FX_OK;
}

static fx_status set_up(fx_server_optimizer *self, const fx_server_optimizer_options *options,
                        size_t options_size, fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_server_optimizer_options, pipe);
    fx_server_optimizer_options given;
    FX_TRY(fx_growing_copy(&given, type, options, options_size, err));
    FX_TRY(find_optimizer(&self->optimizer, given.name, err));
    FX_TRY(take_settings(self, &given, err));
    if (!given.pipe)
        FX_TRY(fx_pipe_new(&self->own_pipe, "zstd", NULL, err));
    self->state_subject = fx_label_printf("the state of fx's %s", self->optimizer->name);
    fx_party_init(&self->party, given.pipe ? given.pipe : self->own_pipe, self->state_subject.text);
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

static fx_snapshot **moment_of(fx_server_optimizer *self, size_t moment)
{
    return moment == FX_FIRST_MOMENT ? &self->party.base : &self->party.residual;
}

fx_status fx_server_optimizer_begin(fx_server_optimizer *optimizer, fx_model *aggregate,
                                    const fx_model *base, const fx_model **stepped,
                                    const fx_context *ctx, fx_error *err)
{
    fx_server_step_request request = {.optimizer = optimizer->optimizer,
                                      .settings = optimizer->settings,
                                      .aggregate = aggregate,
                                      .base = base};
    pthread_mutex_lock(&optimizer->party.lock);
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++) {
        const fx_snapshot *old = *moment_of(optimizer, i);
        if (!old)
            continue;
        optimizer->old_moments[i] = fx_model_alias(old->model, "the optimizer's state");
        request.moments[i] = &optimizer->old_moments[i];
    }
    FX_TRY(fx_server_step_init(&optimizer->step, &request, ctx, err));
    *stepped = optimizer->step.model;
    return FX_OK;
}

fx_status fx_server_optimizer_end(fx_server_optimizer *optimizer, fx_status st,
                                  const fx_context *ctx, fx_error *err)
{
    fx_snapshot *next[FX_MAX_MOMENTS] = {0};
    bool remembers = fx_optimizer_remembers(optimizer->optimizer, &optimizer->settings);
    for (size_t i = 0; st == FX_OK && remembers && i < optimizer->optimizer->moments; i++)
        st = fx_snapshot_of(&next[i], optimizer->step.moments[i], fx_span_of(""), ctx, err);
    fx_server_step_release(&optimizer->step);
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++) {
        if (st == FX_OK)
            fx_snapshot_hold(moment_of(optimizer, i), next[i]);
        fx_snapshot_free(next[i]);
    }
    pthread_mutex_unlock(&optimizer->party.lock);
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
