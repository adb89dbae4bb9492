/* The formulas: Hsu et al. (2019) for momentum, and Reddi et al. (2021) for the adaptive ones. */
#include "pipelines/rounds/step/optimizer.h"

#include <math.h>

enum { NESTEROV = FX_DECAY + 1 };
enum { TAU = FX_DECAY + 1, BETA2 };

static const char rate_help[] = "the optimizer's learning rate",
                  decay_help[] = "the first moment's decay",
                  tau_help[] = "added to the second moment's root";

static const fx_setting sgd_settings[] = {
    [FX_RATE] = {"learning_rate", FX_SETTING_NUMBER, FX_POSITIVE, 1, .help = rate_help},
    [FX_DECAY] = {"momentum", FX_SETTING_NUMBER, FX_UNDER(1), 0, .help = "the momentum"},
    [NESTEROV] = {"nesterov", FX_SWITCH, .help = "sgd: look ahead along the momentum"},
};

static const fx_setting adam_settings[] = {
    [FX_RATE] = {"learning_rate", FX_SETTING_NUMBER, FX_POSITIVE, 0.01, .help = rate_help},
    [FX_DECAY] = {"beta1", FX_SETTING_NUMBER, FX_UNDER(1), 0.9, .help = decay_help},
    [TAU] = {"tau", FX_SETTING_NUMBER, FX_POSITIVE, 1e-3, .help = tau_help},
    [BETA2] = {"beta2", FX_SETTING_NUMBER, FX_UNDER(1), 0.99, .help = "the second moment's decay"},
};

static const fx_setting adagrad_settings[] = {
    [FX_RATE] = {"learning_rate", FX_SETTING_NUMBER, FX_POSITIVE, 0.01, .help = rate_help},
    [FX_DECAY] = {"beta1", FX_SETTING_NUMBER, FX_UNDER(1), 0, .help = decay_help},
    [TAU] = {"tau", FX_SETTING_NUMBER, FX_POSITIVE, 1e-3, .help = tau_help},
};

static void add_changes(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->m[i] = s[FX_DECAY] * r->m[i] + r->changes[i];
}

static void average_changes(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->m[i] = s[FX_DECAY] * r->m[i] + (1 - s[FX_DECAY]) * r->changes[i];
}

static void add_squares(const double *restrict s, fx_step_run *restrict r)
{
    (void)s;
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->v[i] += r->changes[i] * r->changes[i];
}

static void average_squares(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->v[i] = s[BETA2] * r->v[i] + (1 - s[BETA2]) * r->changes[i] * r->changes[i];
}

static void approach_squares(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++) {
        double square = r->changes[i] * r->changes[i];
        r->v[i] -= (1 - s[BETA2]) * square * ((r->v[i] > square) - (r->v[i] < square));
    }
}

static void move_plainly(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->moves[i] =
            s[FX_RATE] * (s[NESTEROV] != 0 ? r->changes[i] + s[FX_DECAY] * r->m[i] : r->m[i]);
}

static void move_adaptively(const double *restrict s, fx_step_run *restrict r)
{
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        r->moves[i] = s[FX_RATE] * r->m[i] / (sqrt(r->v[i]) + s[TAU]);
}

const fx_optimizer fx_optimizers[] = {
    {"sgd", 1, {add_changes}, move_plainly, FX_SETTINGS(sgd_settings)},
    {"adam", 2, {average_changes, average_squares}, move_adaptively, FX_SETTINGS(adam_settings)},
    {"yogi", 2, {average_changes, approach_squares}, move_adaptively, FX_SETTINGS(adam_settings)},
    {"adagrad", 2, {average_changes, add_squares}, move_adaptively, FX_SETTINGS(adagrad_settings)},
    {0},
};

bool fx_optimizer_remembers(const fx_optimizer *optimizer, const double *settings)
{
    return optimizer->moments > 1 || settings[FX_DECAY] > 0;
}
