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

static double move_sgd(const double *s, double change, double *m, double *v)
{
    *m = s[FX_DECAY] * *m + change;
    *v = 0;
    return s[FX_RATE] * (s[NESTEROV] != 0 ? change + s[FX_DECAY] * *m : *m);
}

static double move_adaptively(const double *s, double change, double *m, double v)
{
    *m = s[FX_DECAY] * *m + (1 - s[FX_DECAY]) * change;
    return s[FX_RATE] * *m / (sqrt(v) + s[TAU]);
}

static double move_adam(const double *s, double change, double *m, double *v)
{
    *v = s[BETA2] * *v + (1 - s[BETA2]) * change * change;
    return move_adaptively(s, change, m, *v);
}

static double move_yogi(const double *s, double change, double *m, double *v)
{
    double square = change * change;
    *v -= (1 - s[BETA2]) * square * ((*v > square) - (*v < square));
    return move_adaptively(s, change, m, *v);
}

static double move_adagrad(const double *s, double change, double *m, double *v)
{
    *v += change * change;
    return move_adaptively(s, change, m, *v);
}

const fx_optimizer fx_optimizers[] = {
    {"sgd", 1, move_sgd, FX_SETTINGS(sgd_settings)},
    {"adam", 2, move_adam, FX_SETTINGS(adam_settings)},
    {"yogi", 2, move_yogi, FX_SETTINGS(adam_settings)},
    {"adagrad", 2, move_adagrad, FX_SETTINGS(adagrad_settings)},
    {0},
};

bool fx_optimizer_remembers(const fx_optimizer *optimizer, const double *settings)
{
    return optimizer->moments > 1 || settings[FX_DECAY] > 0;
}
