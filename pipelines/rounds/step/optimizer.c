/* The formulas: Hsu et al. (2019) for momentum, and Reddi et al. (2021) for the adaptive ones. */
#include "pipelines/rounds/step/optimizer.h"

#include <math.h>

static double move_sgd(const fx_step_settings *s, double change, double *m, double *v)
{
    *m = s->momentum * *m + change;
    *v = 0;
    return s->rate * *m;
}

static double move_adaptively(const fx_step_settings *s, double change, double *m, double v)
{
    *m = s->beta1 * *m + (1 - s->beta1) * change;
    return s->rate * *m / (sqrt(v) + s->tau);
}

static double move_adam(const fx_step_settings *s, double change, double *m, double *v)
{
    *v = s->beta2 * *v + (1 - s->beta2) * change * change;
    return move_adaptively(s, change, m, *v);
}

static double move_yogi(const fx_step_settings *s, double change, double *m, double *v)
{
    double square = change * change;
    *v -= (1 - s->beta2) * square * ((*v > square) - (*v < square));
    return move_adaptively(s, change, m, *v);
}

static double move_adagrad(const fx_step_settings *s, double change, double *m, double *v)
{
    *v += change * change;
    return move_adaptively(s, change, m, *v);
}

const fx_optimizer fx_optimizers[] = {
    {"sgd", 1, {.rate = 1, .momentum = 0, .beta1 = NAN, .beta2 = NAN, .tau = NAN}, move_sgd},
    {"adam",
     2,
     {.rate = 0.01, .momentum = NAN, .beta1 = 0.9, .beta2 = 0.99, .tau = 1e-3},
     move_adam},
    {"yogi",
     2,
     {.rate = 0.01, .momentum = NAN, .beta1 = 0.9, .beta2 = 0.99, .tau = 1e-3},
     move_yogi},
    {"adagrad",
     2,
     {.rate = 0.01, .momentum = NAN, .beta1 = 0, .beta2 = NAN, .tau = 1e-3},
     move_adagrad},
    {0},
};

const fx_optimizer *fx_optimizer_find(const char *name)
{
    for (const fx_optimizer *row = fx_optimizers; row->name; row++)
        if (fx_streq(row->name, name))
            return row;
    return NULL;
}

bool fx_optimizer_remembers(const fx_optimizer *optimizer, const fx_step_settings *settings)
{
    return optimizer->moments > 1 || settings->momentum > 0;
}
