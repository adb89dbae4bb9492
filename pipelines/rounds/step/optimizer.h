/* The server's optimizers. Each takes the average less the base as the direction to step in. */
#ifndef FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H
#define FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H

#include "pipelines/rounds/combine/method.h"

typedef enum { FX_FIRST_MOMENT, FX_SECOND_MOMENT, FX_MAX_MOMENTS } fx_moment;

/* Every optimizer's first two settings: the learning rate, and the first moment's decay. */
enum { FX_RATE, FX_DECAY };

typedef struct {
    const char *name;
    size_t moments; /* How many it keeps for each value. */
    /* Brings one value's moments up to date, and returns how far the value moves. */
    double (*move)(const double *settings, double change, double *m, double *v);
    const fx_setting *settings;
    size_t setting_count;
} fx_optimizer;

/* Ends with an empty row. */
extern const fx_optimizer fx_optimizers[];
/* False if the old moments have no effect on a step. */
bool fx_optimizer_remembers(const fx_optimizer *optimizer, const double *settings);

#endif
